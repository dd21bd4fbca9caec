"""Equations 1 to 4 of the paper, and a bound on what the assistants can change.

`probs` is always (positions, models, tokens): aligned distributions, the main model's first. It may leave out tokens
to which no model gives mass.
"""

import torch
from torch import Tensor

from topla_lc.local.core.settings import FusionMethod

# A certain model has no entropy, and equation 3 divides by it.
LEAST_ENTROPY = 1e-6
_MASSES = torch.linspace(0, 1, 257, device="cpu")
_ROUNDING = 1e-4


def reference(probs: Tensor) -> Tensor:
    """Equation 1, the plain average: (positions, 1, tokens)."""
    return probs.mean(1, keepdim=True)


def kernel(disparity: Tensor, method: FusionMethod) -> Tensor:
    """The paper's f, element by element. It never rises with the disparity, which the skip bound relies on."""
    if method.kernel == "rbf":
        return torch.exp(-disparity / method.sigma)
    if method.kernel == "power":
        return method.alpha * (1 - disparity).clamp(min=0) ** method.beta
    return torch.sigmoid(method.gamma * (0.5 - disparity))


def token_consistency(probs: Tensor, method: FusionMethod) -> Tensor:
    """Equation 2: (positions, models, tokens)."""
    return kernel((probs - reference(probs)).abs(), method)


def entropy(probs: Tensor) -> Tensor:
    """In nats: (positions, models)."""
    return -torch.xlogy(probs, probs).sum(-1)


def model_consistency(probs: Tensor, consistency: Tensor, vocabulary: int, method: FusionMethod) -> Tensor:
    """Equation 3 for a vocabulary of that size: (positions, models). A model with no aligned mass scores 0."""
    has_mass = probs > 0
    if method.sum_over_support:
        agreement = (consistency * (has_mass | has_mass[:, :1])).sum(-1)
    else:
        agreement = consistency.sum(-1) + (vocabulary - probs.shape[2]) * kernel(probs.new_zeros(()), method)
    scores = agreement * has_mass.any(-1)
    return scores / entropy(probs).clamp(min=LEAST_ENTROPY) if method.entropy_term else scores


def model_weights(scores: Tensor, floor: float) -> Tensor:
    """Scores (positions, models) as weights that sum to 1, the main model's raised to `floor` at the others' cost."""
    tiny = torch.finfo(scores.dtype).tiny
    others = scores[:, 1:].sum(1, keepdim=True)
    others_weight = (others / (scores[:, :1] + others).clamp(min=tiny)).clamp(max=1 - floor)
    return torch.cat([1 - others_weight, others_weight * (scores[:, 1:] / others.clamp(min=tiny))], dim=1)


def ensemble_terms(probs: Tensor, vocabulary: int, method: FusionMethod) -> tuple[Tensor, Tensor]:
    """Equation 4 before its sum over models, (positions, models, tokens), and its weights, (positions, models)."""
    consistency = token_consistency(probs, method)
    if method.consistency in ("both", "model"):
        weights = model_weights(model_consistency(probs, consistency, vocabulary, method), method.main_weight_floor)
    else:
        weights = probs.new_full(probs.shape[:2], 1 / probs.shape[1])
    if method.consistency in ("both", "token"):
        probs = torch.cat([probs[:, :1], consistency[:, 1:] * probs[:, 1:]], dim=1)
    return weights[..., None] * probs, weights


def most_added(rival: float, assistants: int, method: FusionMethod) -> float:
    """An upper bound on an assistant's filtered mass for a token to which the main model gives at most `rival`.

    The filter keeps the most of mass q when all other assistants give the token 1, and the disparity is then still
    (N q - rival - N + 1) / (N + 1). Each grid cell pairs its largest q with its least disparity, so the bound holds
    between the grid's points too.
    """
    if method.consistency not in ("both", "token"):
        return 1.0
    least_disparity = (assistants * (_MASSES[:-1] - 1) + 1 - rival) / (assistants + 1)
    return float((_MASSES[1:] * kernel(least_disparity.clamp(min=0), method)).max())


def is_safe(best: float, rival: float, assistants: int, method: FusionMethod) -> bool:
    """Whether the main model's token of probability `best` surely beats all those of at most `rival`.

    Then no assistants, whatever they say, can change the greedy token. The main model's weight is at least w, so its
    token leads by at least w (best - rival), and the assistants add at most (1 - w) `most_added` to a rival. With
    `keep_main_prefix`, a prefix or an extension of the best token is no rival. Sampling and `deepen` have no
    such bound.
    """
    main_weight = method.main_weight_floor if method.consistency in ("both", "model") else 1 / (assistants + 1)
    return main_weight * (best - rival) > (1 - main_weight) * most_added(rival, assistants, method) + _ROUNDING
