"""When no assistants, whatever they say, can change the greedy token. docs/core.md has the derivation."""

import torch

from topla_lc.local.core.equations import kernel
from topla_lc.local.core.settings import FusionMethod

_MASSES = torch.linspace(0, 1, 257, device="cpu")
_ROUNDING = 1e-4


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
    """Whether the main model's token of probability `best` surely beats all those of at most `rival`."""
    main_weight = method.main_weight_floor if method.consistency in ("both", "model") else 1 / (assistants + 1)
    return main_weight * (best - rival) > (1 - main_weight) * most_added(rival, assistants, method) + _ROUNDING
