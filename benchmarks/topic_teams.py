"""The time of a fit on topics as the pool grows, and the micro F1 of its team on the test rows.

No recording has many models' topics, so the members are simulated on GoEmotions' gold labels. Each finds a right topic
with its own chance. Its wrong topics are partly those that mislead the others on that row too.

python -m benchmarks.topic_teams DATA
"""

import time

import numpy as np

from benchmarks.pools import load, print_header, print_row
from topla_lc import ChatEnsemble


def simulated(members: int, seed: int) -> list[dict]:
    rng, records = np.random.default_rng(seed), load("goemotions")
    topics = sorted({topic for record in records for topic in record.gold})
    recall, credulity = rng.uniform(0.35, 0.75, members), rng.uniform(0.1, 0.5, members)
    rows = []
    for record in records:
        gold, lures = np.isin(topics, record.gold), rng.random(len(topics)) < 0.06
        chances = np.where(gold, recall[:, None] * rng.uniform(0.3, 1.3), np.where(lures, credulity[:, None], 0.01))
        said = rng.random(chances.shape) < chances
        outputs = {f"m{at}": {"answers": [[topics[i] for i in np.flatnonzero(own)]]} for at, own in enumerate(said)}
        rows.append({"question": record.question, "choices": topics, "gold": list(record.gold), "outputs": outputs})
    return rows


def fit(members: int, seed: int = 0) -> None:
    rows = simulated(members, seed)
    llm, started = ChatEnsemble.from_records(rows, task="labels"), time.process_time()
    report = llm.fit(rows, read_question=False, progress=False).report
    seconds, read = time.process_time() - started, llm.fit(rows, progress=False).report
    scores = (
        100 * line["micro_f1"]
        for line in (report["members"][report["best_member"]], report["vote"], report["ensemble"], read["ensemble"])
    )
    print_row(members, seconds, len(report["team"]), *scores)


if __name__ == "__main__":
    print_header("Members", "CPU seconds", "Team", "Best member", "Plain vote", "Fitted", "With a student")
    for size in (3, 10, 30):
        fit(size)
