"""95% confidence intervals."""

from collections.abc import Sequence
from math import sqrt

import numpy as np

Z_95 = 1.959964


def mean_interval(shares: Sequence[float]) -> tuple[float, float]:
    """For the mean of values from 0 to 1. One made-up 0 and one made-up 1 keep a few like rows from looking certain."""
    mean, reach = float(np.mean(shares)), Z_95 * float(np.std([0, 1, *shares])) / sqrt(len(shares))
    return max(0.0, mean - reach), min(1.0, mean + reach)


def wilson_interval(right: float, rows: float) -> tuple[float, float]:
    """The counts need not be whole."""
    share, pull = right / rows, Z_95**2 / rows
    middle, reach = share + pull / 2, sqrt(pull * share * (1 - share) + pull**2 / 4)
    return max(0.0, min(share, (middle - reach) / (1 + pull))), min(1.0, max(share, (middle + reach) / (1 + pull)))
