"""What a run may still spend."""

from collections.abc import Iterable, Mapping

from topla_lc import background
from topla_lc.errors import BudgetError, UsageError
from topla_lc.panel import Panel
from topla_lc.samples import Output


class Budget:
    """A member's next question is taken to cost what its dearest so far did."""

    def __init__(self, limit: float | None) -> None:
        if limit is not None and not limit >= 0:
            raise UsageError(f"the most that a run may cost must be 0 or more, not {limit}")
        self.limit = limit
        self.paid = 0.0
        self.is_spent = False
        self._dearest: dict[str, float] = {}

    def check(self) -> None:
        if self.is_spent:
            raise BudgetError(f"stopped at the cost limit of ${self.limit:g}, with ${self.paid:.4g} spent")

    def check_prices(self, panel: Panel, names: Iterable[str]) -> None:
        if self.limit is not None:
            background.run(panel.prepare(names := list(names)))
            if unpriced := panel.unpriced(names):
                raise UsageError(f"a cost limit needs every member's price; give {unpriced[0]} a `price`")

    def can_foresee(self, names: Iterable[str]) -> bool:
        return self.limit is None or all(name in self._dearest for name in names)

    def price_of(self, names: Iterable[str]) -> float:
        return sum(self._dearest.get(name, 0.0) for name in names)

    def covers(self, dollars: float, is_foreseen: bool) -> bool:
        """A question of unseen price may go ahead while anything is left."""
        if self.limit is None:
            return True
        return self.paid + dollars <= self.limit + 1e-12 and (is_foreseen or self.paid < self.limit)

    def learn_prices(self, panel: Panel, outputs: Mapping[str, Output]) -> None:
        for name, output in outputs.items():
            if output.samples:  # A member that failed or was not needed has not shown its price.
                whole = 1 if output.samples[0].probs else (panel.members[name].k or 1) / len(output.samples)
                self._dearest[name] = max(self._dearest.get(name, 0.0), (output.usage.cost or 0.0) * whole)
