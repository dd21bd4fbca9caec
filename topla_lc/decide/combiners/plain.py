"""Votes in which members count equally, whatever their K. A score is a share of the votes cast."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from topla_lc._util import Floats
from topla_lc.data import BallotTable
from topla_lc.decide.combiners.base import Combiner


def normalised(totals: Floats) -> Floats:
    """Each row of (rows, candidates) divided by its sum. A row of zeros stays so."""
    return np.asarray(totals / np.maximum(totals.sum(axis=1, keepdims=True), 1e-300))


@dataclass(frozen=True)
class PlainVote(Combiner):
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
