"""Scores the terms that a fit no longer learns, for the saved ensembles that hold them."""

from collections.abc import Mapping

import numpy as np

from topla_lc._util import Floats
from topla_lc.data import SAMPLE_SIGNALS, BallotTable
from topla_lc.decide.combiners.terms import FARTHEST, TRAITS

RETIRED_TENSORS = ("samples_terms", "usual_samples", "trait_weights", "usual_traits")
_MOST_DISCOUNT = 0.9


def trait_logits(tensors: Mapping[str, Floats], table: BallotTable, most_loss: Floats) -> Floats | float:
    """(rows, candidates): each member's weight moves with the kind of question, and falls by `most_loss` at most."""
    if "trait_weights" not in tensors or TRAITS not in table.features:
        return 0.0
    shifts = np.maximum((table.features[TRAITS] - tensors["usual_traits"]) @ tensors["trait_weights"], -most_loss)
    return np.asarray((table.shares @ shifts[:, :, None])[:, :, 0])


def sample_logits(tensors: Mapping[str, Floats], table: BallotTable, strengths: Floats) -> Floats:
    """(rows, candidates): a vote's weight moves with how unusual its sample is, but stays above 0."""
    (centre, precision), shares = tensors["usual_samples"], table.shares
    signals = np.stack([table.features.get(name, 0 * shares) for name in SAMPLE_SIGNALS], axis=2)
    unusual = ((signals - centre) * precision).clip(-FARTHEST, FARTHEST) * (signals > 0) * shares[:, :, None]
    inputs = np.concatenate([unusual.reshape(*table.real.shape, -1), unusual.sum(axis=3)], axis=2)
    least = -_MOST_DISCOUNT * (shares @ strengths[:, :, None])[:, :, 0]
    return np.asarray(np.maximum(inputs @ tensors["samples_terms"][0], least))
