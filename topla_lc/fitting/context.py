"""What a fitting method is told, and what it gives back."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from topla_lc._util import Ints
from topla_lc.decide import Decider
from topla_lc.errors import UsageError
from topla_lc.fitting.prune.criteria import RIGHT, FocalDiversity
from topla_lc.fitting.settings import FitSettings
from topla_lc.pipeline.case import Case
from topla_lc.tasks import shared_options


@dataclass(frozen=True)
class FitContext:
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

    def can_grow_from(self, team: Collection[str]) -> bool:
        """Whether it keeps to the limits once the cheapest of the others make up the fewest members."""
        others = sorted((name for name in self.pool if name not in team), key=self.prices.__getitem__)
        return self.allows([*team, *others[: max(0, self.min_models - len(team))]])

    @property
    def allows_pairs(self) -> bool:
        return min(len(self.pool), self.max_models or 2) >= 2

    def names(self, members: Iterable[int]) -> list[str]:
        return [self.pool[member] for member in members]

    def price_of(self, team: Sequence[str]) -> float:
        return sum(self.prices[name] for name in team)

    def too_expensive(self) -> UsageError:
        cheapest = sum(sorted(self.prices.values())[: self.min_models])
        return UsageError(f"no team fits the cost per question; the cheapest costs ${cheapest:.3g}")

    def listing(self, teams: Iterable[tuple[Sequence[str], float, float]], episodes: Ints) -> list[dict[str, Any]]:
        """Teams with their accuracy and score, as `prune` lists them."""
        diversity = FocalDiversity(episodes != RIGHT)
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
    train: Callable[[Sequence[Case]], Decider]
    """Trains it on these rows alone. It is run once for each fold too, to calibrate on rows that it has not seen."""
    teams: Sequence[Mapping[str, Any]] = field(default_factory=list)
    """The teams that were weighed, best first."""
    notes: Sequence[str] = ()
    facts: Mapping[str, Any] = field(default_factory=dict)
    """Further keys for the report, which `train` may fill."""


def context_for(
    judged: Sequence[Case], every_row: Sequence[Case], members: Sequence[str], settings: FitSettings
) -> FitContext:
    """`judged` are the rows that choose the team. Of the others, only the options are looked at."""
    dollars: dict[str, float] = {}
    calls: dict[str, float] = {}
    for name in members:
        outputs = [example.outputs[name] for example in judged if name in example.outputs]
        replied = [output for output in outputs if output.samples]
        if not replied:
            cause = next((f": {output.errors[0]}" for output in outputs if output.errors), "")
            raise UsageError(f"{name} has no output on any row to learn from; leave it out or collect it{cause}")
        calls[name] = float(np.mean([len(output.samples) for output in replied]))
        if costs := [cost for output in replied if (cost := output.usage.cost) is not None]:
            dollars[name] = float(np.mean(costs))
    is_priced = len(dollars) == len(members)
    if settings.max_cost_per_question is not None and not is_priced:
        unpriced = next(name for name in members if name not in dollars)
        raise UsageError(f"a cost per question needs every member's price; give {unpriced} a `price` in a pool file")
    is_priced = is_priced and any(dollars.values())  # Free calls still take time.
    return FitContext(
        pool=tuple(members),
        prices=dollars if is_priced else calls,
        is_priced=is_priced,
        min_models=min(settings.fewest_models, len(members)),
        max_models=settings.max_models,
        max_price=settings.max_cost_per_question if is_priced and not settings.learns_frontier else None,
        labels=shared_options([example.task for example in every_row]),
        options=max(len(example.task.fixed_options) for example in every_row) or None,
        seed=settings.seed,
        progress=settings.progress,
    )
