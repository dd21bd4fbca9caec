"""Votes whose confidence is a share of what was cast."""

from collections.abc import Mapping
from typing import Self

from topla_lc._util.arrays import Floats
from topla_lc.data.ballot import Ballot
from topla_lc.decide.combiners.base import Combiner


class PlainVote(Combiner):
    """Members count equally, whatever their K."""

    kind = "vote"

    def support(self, ballot: Ballot) -> Floats:
        totals: Floats = ballot.shares.sum(axis=1)
        return totals / float(totals.sum())


class ShareVote(Combiner):
    """Members count by weights that were never checked against gold, so no probability is claimed."""

    kind = "share-vote"

    def __init__(self, weights: Floats) -> None:
        self._weights = weights

    def support(self, ballot: Ballot) -> Floats:
        totals: Floats = ballot.shares @ self._weights
        return totals / float(totals.sum())

    def tensors(self) -> dict[str, Floats]:
        return {"weights": self._weights}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Floats]) -> Self:
        return cls(tensors["weights"])
