"""What a fitting method is told, and what it gives back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from topla_lc._util.arrays import Bools
from topla_lc.decide.decider import Decider
from topla_lc.errors import UsageError
from topla_lc.fitting.examples import Example
from topla_lc.fitting.prune.diversity import FocalDiversity

EQUAL_WITHIN = 0.001
"""Teams whose scores are this close are equal, and the cheapest is taken."""


@dataclass(frozen=True)
class Brief:
    pool: tuple[str, ...]
    prices: Mapping[str, float]
    """What a question costs with each member: in dollars if `is_priced`, else in calls."""
    is_priced: bool = False
    min_models: int = 1
    max_models: int | None = None
    max_price: float | None = None
    labels: tuple[str, ...] | None = None
    """The options, if every question has the same."""
    options: int | None = None
    """The most options that a question has. None for open answers."""
    seed: int = 0
    progress: bool = False

    def allows(self, team: Sequence[str]) -> bool:
        fits_size = self.min_models <= len(team) <= (self.max_models or len(team))
        return fits_size and (self.max_price is None or self.price_of(team) <= self.max_price + 1e-15)

    def price_of(self, team: Sequence[str]) -> float:
        return sum(self.prices[name] for name in team)

    def too_dear(self) -> UsageError:
        cheapest = sum(sorted(self.prices.values())[: self.min_models])
        return UsageError(f"no team fits the cost per question; the cheapest costs ${cheapest:.3g}")

    def listing(self, teams: Iterable[tuple[Sequence[str], float, float]], failures: Bools) -> list[dict[str, Any]]:
        """Teams with their accuracy and score, as `prune` lists them. `failures` is (episodes, the pool)."""
        diversity = FocalDiversity(failures)
        return [
            {
                "models": list(team),
                "diversity": float(diversity(np.isin(self.pool, team)[None])[0]) if len(team) > 1 else 0.0,
                "accuracy": accuracy,
                "score": score,
                "cost": self.price_of(team) if self.is_priced else None,
            }
            for team, accuracy, score in teams
        ]

    def notes_on(self, team: Sequence[str]) -> list[str]:
        if len(team) > 1 or len(self.pool) == 1:
            return []
        within = " that the limits allow" if self.max_models or self.max_price is not None else ""
        return [f"One model is as good as any team{within}, so the ensemble calls {team[0]} alone."]


@dataclass(frozen=True)
class Recipe:
    """A chosen team and kind of combiner."""

    team: tuple[str, ...]
    name: str
    """The combiner, in the report's words."""
    train: Callable[[Sequence[Example]], Decider]
    """Trains it on these rows alone. It is run once for each fold too, to calibrate on rows that it has not seen."""
    teams: Sequence[Mapping[str, Any]] = field(default_factory=list)
    """The teams that were weighed, best first."""
    notes: Sequence[str] = ()
    facts: Mapping[str, Any] = field(default_factory=dict)
    """Further keys for the report, which `train` may fill."""
