"""Log an ensemble's decisions, notice that a member has gone wrong, and fit again from the log.

python cookbook/production.py

The members are simulated, so that one of them can be made to fail. With your own, only `member` changes.
"""

import random
import re
import tempfile
from pathlib import Path

from langchain_core.runnables import RunnableLambda

from topla_lc import ChatEnsemble, Member, decision_of

skills = {"large": 0.95, "medium": 0.7, "small": 0.65, "new": 0.95}


def member(name):
    def reply(messages):
        number = int(re.search(r"\d+", messages[-1].text)[0])
        luck = random.Random(f"{name} {number}")
        return str(2 * number + (0 if luck.random() < skills[name] else luck.randint(1, 9)))

    return Member(RunnableLambda(reply), name=name)


def rows(start, count):
    return [{"question": f"What is twice {n}?", "gold": 2 * n} for n in range(start, start + count)]


with tempfile.TemporaryDirectory() as folder:
    pool = [member(name) for name in ("large", "medium", "small")]
    fitted = ChatEnsemble(models=pool, task="number").fit(rows(0, 150), min_models=3, progress=False)

    for week, skills["large"] in enumerate([0.95, 0.3], 1):
        log, traffic = Path(folder, f"week-{week}.jsonl"), rows(1000 * week, 120)
        replies = fitted.model_copy(update={"log": log}).batch([row["question"] for row in traffic])
        found = fitted.drift(log, progress=False)
        print(f"week {week}: drifted {found['drifted']}, members {found['members']}")

    # A person would fill in the sheet that `out=` writes.
    truth = {decision_of(reply)["id"]: row["gold"] for reply, row in zip(replies, traffic, strict=True)}
    labels = [row | {"gold": truth[row["id"]]} for row in fitted.suggest_labels(log, n=80, progress=False)]

    # Only the new member is asked: the log has the others' replies.
    refitted = ChatEnsemble(models=[*pool, member("new")], task="number").fit(log, labels=labels, progress=False)
    result = fitted.compare(refitted, rows(5000, 60), progress=False)
    print(
        f"the new fit is better: {result['better']} ({result['first']['score']:.2f} to {result['second']['score']:.2f})"
    )
