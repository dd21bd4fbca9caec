"""The weighted vote: a softmax over candidates of a non-negative sum of the members' shares."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from topla_lc.ballot import Ballot, Floats
from topla_lc.combine.base import Combiner

Bools = NDArray[np.bool_]

_FARTHEST = 4.0


def log_shares(shares: Floats, real: Bools, floor: Floats) -> Floats:
    """(..., candidates, members): log-shares less their mean over the real candidates. 0 for a silent member."""
    logs = np.log(shares + floor) * real[..., None]
    return np.asarray((logs - logs.sum(axis=-2, keepdims=True) / real.sum(axis=-1)[..., None, None]) * real[..., None])


def standardised(logs: Floats, shares: Floats, centre: Floats, scale: Floats) -> Floats:
    """Log-shares with each member's own leaning and spread taken out. A silent member says nothing either way."""
    voted = shares.any(axis=-2, keepdims=True)
    return np.asarray(((logs - centre) / scale).clip(-_FARTHEST, _FARTHEST) * voted)


@dataclass(frozen=True, eq=False)
class WeightedVote(Combiner):
    kind = "weighted-vote"

    weights: Floats
    """(members,)"""
    log_weights: Floats | None = None
    """(members,): for standardised log-shares, in which a small probability still says something."""
    floor: Floats | None = None
    centre: Floats | None = None
    scale: Floats | None = None
    bias: Floats | None = None
    """(labels,), where labels are fixed."""
    confusion: Floats | None = None
    """(labels * members, labels): what each member's word on each label says about every label."""

    def scores(self, shares: Floats, real: Bools) -> Floats:
        """(..., candidates) from shares (..., candidates, members) and which candidates are real."""
        scores = shares @ self.weights
        if self.log_weights is not None:
            assert self.floor is not None and self.centre is not None and self.scale is not None
            logs = standardised(log_shares(shares, real, self.floor), shares, self.centre, self.scale)
            scores = scores + logs @ self.log_weights
            if self.bias is not None:
                scores = scores + self.bias
            if self.confusion is not None:
                scores = scores + logs.reshape(*logs.shape[:-2], -1) @ self.confusion
        return np.where(real, scores, -np.inf)

    def support(self, ballot: Ballot) -> Floats:
        scores = self.scores(ballot.shares, np.ones(len(ballot.shares), dtype=bool))
        odds: Floats = np.exp(scores - scores.max())
        return odds / float(odds.sum())

    def tensors(self) -> dict[str, Floats]:
        return {part.name: tensor for part in fields(self) if (tensor := getattr(self, part.name)) is not None}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Floats]) -> Self:
        return cls(**tensors)
