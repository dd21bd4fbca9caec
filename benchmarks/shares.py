"""How often the shares' intervals hold the true share, and how wide they are, over draws of 200 checked rows.

The true share is that of the gold labels of all the rows.

python -m benchmarks.shares DATA
"""

import numpy as np

from benchmarks.pools import load, print_header, print_row
from topla_lc import ChatEnsemble
from topla_lc._util.intervals import Z_95
from topla_lc.report.shares.estimate import corrected_share, wilson

DRAWS, CHECKED = 500, 200


def labels(name: str, models: list[str] | None) -> tuple[np.ndarray, np.ndarray]:
    """The gold and the plain vote's option on each row."""
    records = load(name)
    options = list(records[0].choices)
    decisions = ChatEnsemble.from_records(records, models, task="choice").predict(records, progress=False)
    gold = [one.gold[0] if one.gold[0] in options else options[ord(one.gold[0]) - ord("A")] for one in records]
    return np.array(gold), np.array([decision["answer"] or "" for decision in decisions])


def measure(name: str, models: list[str] | None = None) -> None:
    gold, said = labels(name, models)
    rng = np.random.default_rng(0)
    orders = [rng.permutation(len(gold)) for _ in range(DRAWS)]
    for topic in sorted(set(gold)):
        true, found = gold == topic, said == topic
        truth, draws = true.mean(), []
        for order in orders:
            checked, others = order[:CHECKED], order[CHECKED:]
            share, (low, high) = corrected_share(true[checked], found[checked], found[others])
            alone = true[checked].mean()
            widths = high - low, np.ptp(wilson(alone, CHECKED)), 2 * Z_95 * np.sqrt(alone * (1 - alone) / CHECKED)
            draws.append([abs(share - truth), abs(alone - truth), low <= truth <= high, *widths])
        figures = 100 * np.array([truth, found.mean() - truth, *np.mean(draws, axis=0)])
        print_row(f"`{name}`, {models[0] if models else 'vote of all'}", topic, *figures)


if __name__ == "__main__":
    errors = ("Error: uncorrected", "corrected", "checked alone")
    print_header("Labels", "Class", "True share", *errors, "Held", "Width: corrected", "alone, Wilson", "alone, normal")
    measure("emotion")
    measure("cebab_stars")
