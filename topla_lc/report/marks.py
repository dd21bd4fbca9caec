"""Marks answers row by row, so that two ways of answering can be compared on the same rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np

from topla_lc._util.arrays import Bools, Floats
from topla_lc._util.intervals import Z_95
from topla_lc.tasks.base import Grade


@dataclass(frozen=True)
class Marks:
    """The score is the sum of `earned` over that of `possible`: accuracy, F1 for text, micro F1 for labels."""

    right: Bools
    credit: Floats
    earned: Floats
    possible: Floats

    @classmethod
    def of(cls, grades: Sequence[Grade]) -> "Marks":
        right, *others = np.array(grades, float).T
        return cls(right > 0, *others)

    @property
    def score(self) -> float:
        return float(self.earned.sum() / (self.possible.sum() or 1.0))

    @property
    def influence(self) -> Floats:
        """(rows,): how far each pulls the score, times the number of rows."""
        return (self.earned - self.score * self.possible) / float(self.possible.mean() or 1.0)


def noise(first: Marks, second: Marks, rows: int) -> float:
    """Half of a 95% interval for the gap between two scores on `rows` rows, of which the marks may be a sample."""
    return _half_interval(float(((first.influence - second.influence) ** 2).mean()), rows)


def unpaired_noise(first: float, second: float, rows: int) -> float:
    """The same from two accuracies alone. It is wider, as it cannot tell that both fail on the same rows."""
    return _half_interval(first * (1 - first) + second * (1 - second), rows)


def _half_interval(spread: float, rows: int) -> float:
    # One made-up win and one made-up loss keep a handful of lucky rows from looking like proof.
    return Z_95 * sqrt(spread * rows + 2) / rows
