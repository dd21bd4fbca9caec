"""Estimates members' weights with no gold answers, from how they agree."""

import numpy as np
from scipy.special import softmax

from topla_lc._util.arrays import Floats
from topla_lc.data.ballot_table import Table
from topla_lc.decide.combiners.linear import WeightedVote

_STEPS = 30
_LEAST_WEIGHT = 0.05


def estimate_by_agreement(table: Table) -> tuple[WeightedVote, Floats]:
    """The vote, and each member's estimated accuracy (members,).

    This is Dawid and Skene's expectation-maximisation with one accuracy for each member. It takes members' errors to
    be independent, so models that err alike are overrated.
    """
    table = table.rows(table.shares.any(axis=(1, 2)))
    cast = table.shares.sum(axis=(0, 1))
    wrong_answers = max(1.0, float(table.real.sum(axis=1).mean()) - 1)
    weights = np.ones(len(cast))
    for _ in range(_STEPS):
        beliefs = softmax(WeightedVote(weights).scores(table.shares, table.real), axis=1)
        hits = np.einsum("rc,rcm->m", beliefs, table.shares)
        weights = np.maximum(np.log(wrong_answers * (hits + 1) / (cast - hits + 1)), _LEAST_WEIGHT)
    return WeightedVote(weights), hits / len(table)
