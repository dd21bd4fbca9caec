"""What a run may still spend."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from topla_lc._util import background
from topla_lc.data import Output
from topla_lc.errors import BudgetError, UsageError
from topla_lc.members.panel import Panel


@dataclass(eq=False)
class Stake:
    """A question in flight: who is asked, and what they have cost so far."""

    names: tuple[str, ...]
    paid: float = 0.0
    least: float = 0.0
    """What it is expected to cost in all, once it needs a second try."""


class Budget:
    """A member's next question is taken to cost as much as its most expensive one so far."""

    def __init__(self, limit: float | None) -> None:
        if limit is not None and not limit >= 0:
            raise UsageError(f"the most that a run may cost must be 0 or more, not {limit}")
        self.limit = limit
        self.paid = 0.0
        self.is_spent = False
        self._highest_cost: dict[str, float] = {}
        self._stakes: set[Stake] = set()

    def check(self) -> None:
        if self.is_spent:
            raise BudgetError(f"stopped at the cost limit of ${self.limit:g}, with ${self.paid:.4g} spent")

    def check_prices(self, panel: Panel, names: Iterable[str]) -> None:
        if self.limit is not None:
            background.run(panel.prepare(names := list(names)))
            if unpriced := panel.unpriced(names):
                raise UsageError(f"a cost limit needs every member's price; give {unpriced[0]} a `price`")

    def can_foresee(self, names: Iterable[str]) -> bool:
        return self.limit is None or all(name in self._highest_cost for name in names)

    def covers(self, names: Iterable[str], times: int = 1) -> bool:
        """Whether these members can be asked besides the questions in flight. Any thread may ask.

        One of unseen price can while anything is left.
        """
        if self.limit is None:
            return True
        names = list(names)
        fits = self._has_room(times * self._price_of(names), list(self._stakes))
        return fits and (self.can_foresee(names) or self.paid < self.limit)

    def stake(self, names: Iterable[str]) -> Stake:
        self._stakes.add(stake := Stake(tuple(names)))
        return stake

    def extend(self, stake: Stake, outputs: Mapping[str, Output]) -> bool:
        """Whether a question may ask these members again, at the cost of their first try. If not, the run is over."""
        dollars = sum(output.usage.cost or 0.0 for output in outputs.values())
        if fits := self._has_room(dollars, self._stakes - {stake}):
            stake.least = stake.paid + dollars
        else:
            self.is_spent = True
        return fits

    def pay(self, stake: Stake, dollars: float) -> None:
        self.paid += dollars
        stake.paid += dollars

    def release(self, stake: Stake) -> None:
        self._stakes.discard(stake)

    def learn_prices(self, panel: Panel, outputs: Mapping[str, Output]) -> None:
        for name, output in outputs.items():
            if output.samples:  # A member that failed or was not needed has not shown its price.
                whole = 1 if output.samples[0].probs else (panel.members[name].k or 1) / len(output.samples)
                self._highest_cost[name] = max(self._highest_cost.get(name, 0.0), (output.usage.cost or 0.0) * whole)

    def _has_room(self, dollars: float, stakes: Iterable[Stake]) -> bool:
        owed = sum(max(0.0, max(self._price_of(stake.names), stake.least) - stake.paid) for stake in stakes)
        return self.limit is None or self.paid + owed + dollars <= self.limit + 1e-12

    def _price_of(self, names: Iterable[str]) -> float:
        return sum(self._highest_cost.get(name, 0.0) for name in names)
