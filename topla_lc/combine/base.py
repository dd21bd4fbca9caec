"""What every combiner provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Self

from topla_lc.ballot import Ballot, Floats


class Combiner(ABC):
    kind: ClassVar[str]
    """Its name in a saved ensemble."""
    width: int | None = None
    """The most candidates that it can weigh, if there is a limit."""

    @abstractmethod
    def support(self, ballot: Ballot) -> Floats:
        """(candidates,): each one's share of the vote, from 0 to 1, for a ballot with at least one vote.

        Divided by their sum, the shares are the decision's distribution.
        """

    def tensors(self) -> dict[str, Floats]:
        """All that it has learned."""
        return {}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Floats]) -> Self:
        return cls()
