"""What every combiner provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from topla_lc._util.arrays import Floats
from topla_lc.data.ballot import Ballot
from topla_lc.tasks import Task


def entropy_of(support: Floats) -> float:
    """In nats."""
    probs = support[support > 0] / support.sum()
    return abs(float(probs @ np.log(probs)))


@dataclass(frozen=True)
class Verdict:
    """What a ballot comes to."""

    ballot: Ballot
    support: Floats
    """(candidates,)"""
    leader: int | None
    """The top candidate. None if there is no vote."""
    confidence: float = 0.0
    entropy: float | None = None
    objection: str | None = None
    """Why the leader is not given as the answer."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """Further keys for the decision."""
    written: str | None = None
    """A fuser's text, which is given in the leader's place."""
    written_backing: float | None = None
    """The share of its words that a member's reply has, on average."""

    @property
    def answer(self) -> str | None:
        """The leading answer, given or not."""
        return None if self.leader is None else self.written or self.ballot.candidates[self.leader]

    @property
    def distribution(self) -> Floats:
        return self.support / float(self.support.sum() or 1.0)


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

    def verdict(self, task: Task, ballot: Ballot) -> Verdict:
        """For a ballot with at least one vote. The verdict's ballot may have other candidates, such as merged ones."""
        support = self.support(ballot)
        leader = ballot.winner(support)
        entropy = entropy_of(support)
        return Verdict(ballot, support, leader, min(1.0, float(support[leader])), entropy)

    def tensors(self) -> dict[str, Floats]:
        """All that it has learned."""
        return {}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Floats]) -> Self:
        return cls()
