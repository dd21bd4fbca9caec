"""Entropy over meanings."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def soft_entropy(shares: Floats, similarity: Floats) -> float:
    """-sum_i p_i log(sum_j K_ij p_j) in nats, for shares p (answers,) that sum to 1 and K (answers, answers).

    With K the identity it is the entropy of the answers. With K one inside classes and zero between them, it is the
    entropy of the classes: discrete semantic entropy.
    """
    voted = shares > 0
    return max(0.0, float(-shares[voted] @ np.log((similarity @ shares)[voted])))
