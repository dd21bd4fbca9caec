"""When a cascade should stop, for a given price of accuracy."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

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


def best_thresholds(trials: Sequence[Trial], price: float) -> tuple[list[int], float]:
    """A threshold's place for each stage but the last, and the mean of merit less `price` times cost under them.

    Each is set in turn from the last to the first, on the examples that reach its stage. That is done twice.
    """
    gains = [trial.merit - price * trial.cost for trial in trials]
    places, going_on = [len(trial.thresholds) - 1 for trial in trials[:-1]], gains[-1]
    for sweep in range(min(2, len(places))):
        reached: list[Any] = [1.0]
        for trial, place in zip(trials, places[:-1], strict=False):
            reached.append(reached[-1] * (trial.passed <= place) if sweep else 1.0)
        going_on = gains[-1]
        for at in reversed(range(len(places))):
            trial = trials[at]
            by_step = np.bincount(trial.passed, (gains[at] - going_on) * reached[at], len(trial.thresholds) + 1)
            places[at] = int(by_step[:0:-1].cumsum()[::-1].argmax())
            going_on = np.where(trial.passed > places[at], gains[at], going_on)
    return places, float(going_on.mean())


def last_stages(trials: Sequence[Trial], places: Sequence[int]) -> Ints:
    """(examples,): the stage at which each one stops."""
    stops = [trial.passed > place for trial, place in zip(trials, places, strict=False)]
    return np.asarray(np.argmax([*stops, np.ones(len(trials[0].chance), bool)], axis=0))
