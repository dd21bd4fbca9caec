"""What every combiner provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Self

from topla_lc._util import Floats, Ints
from topla_lc.data import BallotTable


class Combiner(ABC):
    """A combiner never changes. Its constructor takes settings, and `fit` returns a trained copy."""

    kind: ClassVar[str]
    """Its name in a saved ensemble."""
    title: ClassVar[str] = "plain vote"
    """Its name in a report."""
    width: int | None = None
    """The most candidates that it can weigh, if there is a limit."""
    rule: tuple[float, ...] | None = None
    """If set, the task makes the answer from the scores by this rule of its own. Otherwise the top score wins."""

    def fit(self, table: BallotTable) -> Self:
        return self

    @abstractmethod
    def scores(self, table: BallotTable) -> Floats:
        """(rows, candidates): each candidate's support from 0 to 1, and 0 for padding. Rows do not affect each other.

        Divided by their sum, a row's scores are the decision's distribution.
        """

    def winners(self, table: BallotTable) -> Ints:
        return table.winners(self.scores(table))

    def tensors(self) -> dict[str, Floats]:
        """All that it has learned."""
        return {}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Floats]) -> Self:
        return cls()
