"""What every combiner provides, and the votes in which members count equally, whatever their K."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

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

    @property
    def answers_unasked(self) -> bool:
        """Whether its scores for a ballot that no member replied to are an answer."""
        return False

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


def normalised(totals: Floats) -> Floats:
    """Each row of (rows, candidates) divided by its sum. A row of zeros stays so."""
    return np.asarray(totals / np.maximum(totals.sum(axis=1, keepdims=True), 1e-300))


@dataclass(frozen=True)
class PlainVote(Combiner):
    """A score is a share of the votes cast."""

    kind = "vote"

    def scores(self, table: BallotTable) -> Floats:
        return normalised(table.shares.sum(axis=2))


class CentralVote(PlainVote):
    """Each reply votes for every reply by their overlap. With no partial overlaps, that is the plain vote."""

    kind = "central"
    title = "most central reply"

    def scores(self, table: BallotTable) -> Floats:
        backing = table.features.get("overlap", table.shares).sum(axis=2) * table.real
        return np.asarray(backing / np.maximum(table.shares.sum(axis=(1, 2)), 1e-300)[:, None])


@dataclass(frozen=True)
class RuleVote(PlainVote):
    """The task makes the answer from the plain shares, by the rule that `fit` chose or else by its default."""

    kind = "label-vote"

    rule: tuple[float, ...] = ()

    def tensors(self) -> dict[str, Floats]:
        return {"rule": np.array(self.rule, float)} if self.rule else {}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Floats]) -> Self:
        return cls(tuple(map(float, tensors.get("rule", ()))))
