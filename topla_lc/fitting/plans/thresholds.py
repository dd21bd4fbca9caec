"""When a cascade should stop, at a given exchange rate between accuracy and cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from topla_lc._util import Floats, Ints

_STEPS = 30


@dataclass(frozen=True)
class Trial:
    """One stage on every example, as if the cascade had stopped there."""

    chance: Floats
    merit: Floats
    cost: Floats
    """With that of the stages before it."""

    @cached_property
    def thresholds(self) -> Floats:
        """Those worth trying, each between two chances. The first is above 0, and the last is never met."""
        chances = self.chance.round(7)
        values = np.unique(np.append(chances, 0.0))
        above = np.searchsorted(values, np.sort(chances)[np.arange(_STEPS) * len(chances) // _STEPS])
        above = np.arange(1, len(values)) if len(values) <= _STEPS else np.unique(np.maximum(above, 1))
        return np.append((values[above] + values[above - 1]) / 2, 2.0)

    @cached_property
    def passed(self) -> Ints:
        """How many thresholds each example meets."""
        return np.searchsorted(self.thresholds, self.chance, side="right")


def best_thresholds(trials: Sequence[Trial], rate: float) -> list[int]:
    """A threshold's place for each stage but the last, for the highest mean of merit less `rate` times cost.

    Each is set in turn from the last to the first, as if every example reached its stage.
    """
    places: list[int] = []
    going_on = trials[-1].merit - rate * trials[-1].cost
    for trial in reversed(trials[:-1]):
        stopping = trial.merit - rate * trial.cost
        by_step = np.bincount(trial.passed, stopping - going_on, len(trial.thresholds) + 1)
        places.insert(0, int(by_step[:0:-1].cumsum()[::-1].argmax()))
        going_on = np.where(trial.passed > places[0], stopping, going_on)
    return places


def last_stages(trials: Sequence[Trial], places: Sequence[int]) -> Ints:
    """(examples,): the stage at which each one stops."""
    stops = [trial.passed > place for trial, place in zip(trials, places, strict=False)]
    return np.asarray(np.argmax([*stops, np.ones(len(trials[0].chance), bool)], axis=0))
