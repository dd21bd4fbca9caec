"""Who fails together."""

from dataclasses import dataclass

import numpy as np

from topla_lc.report.study import Study

MOST_MEMBERS = 12
_SHADES = 5


@dataclass(frozen=True)
class Failures:
    names: list[str]
    also_wrong: list[list[float | None]]
    """[a][b]: the share of the rows that a fails on which b fails too. None if a never fails, or is b."""
    mistakes: list[int]
    """How many rows each one fails."""
    wrong: list[float]
    """Each one's share of all rows, which its column would show if failures were independent."""
    all_wrong: float
    """The share of rows on which every member fails, shown or not."""

    def shade(self, share: float, column: int) -> int:
        """From 0, for no more than the column's usual error rate, to 4, for near always."""
        usual = self.wrong[column]
        return min(int(_SHADES * (share - usual) / (1 - usual)), _SHADES - 1) if share > usual else 0


def failures_of(study: Study) -> Failures | None:
    if len(study.members) < 2:
        return None
    shown = sorted(study.ranked, key=lambda name: name not in study.team)[:MOST_MEMBERS]
    names = [name for name in study.ranked if name in shown]
    failed = np.array([~study.alone[name].right for name in names], dtype=np.float64)
    both = (failed @ failed.T).tolist()
    also_wrong = [[n / row[a] if row[a] and a != b else None for b, n in enumerate(row)] for a, row in enumerate(both)]
    mistakes = [int(count) for count in failed.sum(axis=1)]
    some_right = np.any([marks.right for marks in study.alone.values()], axis=0)
    return Failures(names, also_wrong, mistakes, failed.mean(axis=1).tolist(), float(1 - some_right.mean()))
