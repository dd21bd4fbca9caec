"""From a sheet of comments to shares with intervals, and to a classifier for the next survey.

Run it once to label the sheet. Fill in `checked` on the rows that are marked `random`, and run it again.

python cookbook/survey_shares.py TABLE COLUMN TOPICS MODEL [MODEL ...] [--where CONDITION] [--sample N]
"""

import argparse
from pathlib import Path

from topla_lc import TopicClassifier, shares

parser = argparse.ArgumentParser()
parser.add_argument("table")
parser.add_argument("column")
parser.add_argument("topics", type=Path, help="a file with a topic's name on each line")
parser.add_argument("models", nargs="+")
parser.add_argument("--where", action="append", default=[])
parser.add_argument("--sample", type=int, default=200)
parser.add_argument("-k", type=int, default=3)
parser.add_argument("--max-tokens", type=int)
given = parser.parse_args()

topics = [line for line in given.topics.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
classifier = TopicClassifier(given.models, topics, multi_label=True, k=given.k, orders=1, max_tokens=given.max_tokens)

# The second time this makes no calls, and keeps what was checked.
labelled = classifier.label(given.table, "labelled.xlsx", column=given.column, where=given.where, sample=given.sample)
if labelled["checked"] < labelled["random"]:
    print(f"Check the {labelled['random']} random rows of labelled.xlsx, and run this again.")
else:
    result = shares("labelled.xlsx", topics=topics, out="shares.xlsx", report="shares.html")
    for topic, one in result["shares"].items():
        low, high = one["interval"]
        print(f"{topic}: {one['share']:.1%} ({low:.1%} to {high:.1%}); the models said {one['uncorrected']:.1%}")
    fitted = classifier.fit("labelled.xlsx", column=given.column, out="our-topics")
    print(f"Fitted: micro F1 {fitted.report['ensemble']['micro_f1']:.2f} on {fitted.report['rows']} unseen rows")
