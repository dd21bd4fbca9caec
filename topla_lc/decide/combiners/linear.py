"""The terms of the weighted vote."""

from dataclasses import dataclass, fields

import numpy as np

from topla_lc._util.arrays import Bools, Floats

# Every member keeps a voice, so that it can decide when the others are down.
LEAST_WEIGHT = 1e-3
_FARTHEST = 4.0
TRAITS = "option_traits"


def softmax_over(logits: Floats, real: Bools) -> Floats:
    """(rows, candidates): probabilities over the real candidates, and 0 elsewhere."""
    logits = np.where(real, logits, -1e30)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True) * real)


def log_shares(shares: Floats, real: Bools, floor: Floats) -> Floats:
    """(..., candidates, members): log-shares less their mean over the real candidates. 0 for a silent member."""
    logs, count = np.log(shares + floor) * real[..., None], np.maximum(real.sum(axis=-1), 1)
    return np.asarray((logs - logs.sum(axis=-2, keepdims=True) / count[..., None, None]) * real[..., None])


def standardised(logs: Floats, shares: Floats, centre: Floats, scale: Floats) -> Floats:
    """Log-shares with each member's own leaning and spread taken out. A silent member says nothing either way."""
    voted = shares.any(axis=-2, keepdims=True)
    return np.asarray(((logs - centre) / scale).clip(-_FARTHEST, _FARTHEST) * voted)


@dataclass(frozen=True, eq=False)
class VoteWeights:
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
    trait_weights: Floats | None = None
    """(traits, members): how each weight moves with the kind of question."""
    usual_traits: Floats | None = None

    def logits(self, shares: Floats, real: Bools, traits: Floats | None = None) -> Floats:
        """(..., candidates) from shares (..., candidates, members), which are real, and traits (..., traits)."""
        if traits is None or self.trait_weights is None or self.usual_traits is None:
            scores = shares @ self.weights
        else:
            weights = np.maximum(self.weights + (traits - self.usual_traits) @ self.trait_weights, LEAST_WEIGHT)
            scores = (shares @ weights[..., None])[..., 0]
        if self.log_weights is not None:
            assert self.floor is not None and self.centre is not None and self.scale is not None
            logs = standardised(log_shares(shares, real, self.floor), shares, self.centre, self.scale)
            scores = scores + logs @ self.log_weights
            if self.bias is not None:
                scores = scores + self.bias
            if self.confusion is not None:
                scores = scores + logs.reshape(*logs.shape[:-2], -1) @ self.confusion
        return np.where(real, scores, -np.inf)

    def tensors(self) -> dict[str, Floats]:
        return {part.name: tensor for part in fields(self) if (tensor := getattr(self, part.name)) is not None}
