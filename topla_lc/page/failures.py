"""Who fails together."""

from dataclasses import dataclass

import numpy as np

from topla_lc.page.study import Study

MOST_MEMBERS = 12


@dataclass(frozen=True)
class Failures:
    names: list[str]
    also_wrong: list[list[float | None]]
    """[a][b]: the share of the rows that a fails on which b fails too. None if a never fails, or is b."""
    wrong: list[float]
    """Each one's share of all rows, which its column would show if failures were independent."""
    all_wrong: float
    """The share of rows on which every member fails, shown or not."""


def failures_of(study: Study) -> Failures | None:
    if len(study.members) < 2:
        return None
    shown = sorted(study.ranked, key=lambda name: name not in study.team)[:MOST_MEMBERS]
    names = [name for name in study.ranked if name in shown]
    failed = np.array([~study.alone[name].right for name in names], dtype=np.float64)
    both = (failed @ failed.T).tolist()
    also_wrong = [[n / row[a] if row[a] and a != b else None for b, n in enumerate(row)] for a, row in enumerate(both)]
    some_right = np.any([marks.right for marks in study.alone.values()], axis=0)
    return Failures(names, also_wrong, failed.mean(axis=1).tolist(), float(1 - some_right.mean()))
