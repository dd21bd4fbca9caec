"""Learns in which order to ask, and when to stop."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from topla_lc._util.progress import progress_bar
from topla_lc.decide.combiners.linear import WeightedVote
from topla_lc.decide.combiners.linear_training import Shape, fit_weighted_vote
from topla_lc.decide.decider import Decider
from topla_lc.decide.stopping import Pacer
from topla_lc.fitting.examples import Example, table_of
from topla_lc.fitting.outcomes import outcome_of
from topla_lc.fitting.recipe import Brief

# Halving the spending is worth half this much accuracy.
ACCURACY_FOR_ALL_CALLS = 0.045
_MOST_ROWS = 1000
_THRESHOLDS = (0.05, 0.08, 0.11, 0.15, 0.19, 0.24, 0.3, 0.38, 0.5, 0.65, 0.85)
"""As shares of the lead that a unanimous team has after one sample each."""
_FURTHER_THRESHOLDS = (1.2, 2.0, 3.0, 4.5)


def learn_pacer(decider: Decider, examples: Sequence[Example], samples: Sequence[int], brief: Brief) -> Pacer:
    """The rule with the best trade between the accuracy that stopping early gives up and the spending that it saves.

    The loss is what the whole team's weighted vote expects of the early answer against that of its own, as a count of
    the few rows that change would be mostly noise.
    """
    vote = decider.combiner
    if not isinstance(vote, WeightedVote):
        vote = fit_weighted_vote(table_of(examples, decider.team, decider.labels), Shape(pull=15.0))
    rows = examples[:_MOST_ROWS]
    whole = replace(decider, combiner=vote, pacer=None)
    beliefs = [outcome_of(whole, example).verdict for example in rows]
    prices = np.array([brief.prices[name] for name in decider.team])
    strengths = np.array(Pacer(vote, tuple(samples), prices, 0.0).strengths)
    worths = [strengths, strengths * samples / (prices + 1e-12)][: 1 + (np.ptp(prices / samples) > 0)]
    shares = (*_THRESHOLDS, *(share for share in _FURTHER_THRESHOLDS if share < max(samples)))
    pacers = [Pacer(vote, tuple(samples), worth, share * strengths.sum()) for worth in worths for share in shares]

    def loss(pacer: Pacer) -> float:
        paced, total = replace(decider, pacer=pacer), 0.0
        for example, belief in zip(rows, beliefs, strict=True):
            outcome = outcome_of(paced, example)
            if belief.leader is not None:
                early = belief.ballot.position.get(outcome.answer or "")
                total += belief.support[belief.leader] - (0.0 if early is None else belief.support[early])
            votes = example.votes_of(decider.team)
            used = [
                min(1.0, asked / (len(v.answers) or 1)) for asked, v in zip(outcome.asked.values(), votes, strict=True)
            ]
            total += ACCURACY_FOR_ALL_CALLS * float(np.average(used, weights=prices + 1e-12))
        step()
        return total

    with progress_bar("Learning when to stop", len(pacers), brief.progress) as step:
        return min(pacers, key=loss)
