"""Learns in which order to ask, and when to stop."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from topla_lc._util import progress_bar
from topla_lc.data import Verdict, Votes
from topla_lc.decide import Decider, Poll, StoppingRule
from topla_lc.decide.combiners import WeightedVote
from topla_lc.fitting.context import FitContext
from topla_lc.fitting.examples import Example, table_of

ACCURACY_FOR_ALL_CALLS = 0.045
"""The accuracy that we give up to save the whole team's cost."""
_MOST_ROWS = 1000
_THRESHOLDS = (0.05, 0.08, 0.11, 0.15, 0.19, 0.24, 0.3, 0.38, 0.5, 0.65, 0.85)
"""As shares of the lead that a unanimous team has after one sample each."""
_FURTHER_THRESHOLDS = (1.2, 2.0, 3.0, 4.5)


def learn_stopping(
    decider: Decider, examples: Sequence[Example], samples: tuple[int, ...], context: FitContext
) -> StoppingRule:
    """The rule with the best trade between the accuracy that stopping early loses and the cost that it saves.

    The loss is how much less the whole team's weighted vote believes in the early answer than in its own. A count of
    the few rows that change would be mostly noise.
    """
    vote = decider.combiner
    if not isinstance(vote, WeightedVote):
        vote = WeightedVote().fit(table_of(examples, decider.team, decider.labels))
    # The rule adds up single votes, which the signals' terms do not do.
    adding = WeightedVote().fit(table_of(examples, decider.team)) if vote.shape.signals else vote
    assert adding.learned is not None
    prices = np.array([context.prices[name] for name in decider.team]) + 1e-12
    strengths = np.array(StoppingRule(adding.learned, samples, prices, 0.0).strengths)
    worths = [strengths, strengths * samples / prices][: 1 + (np.ptp(prices / samples) > 0)]
    shares = (*_THRESHOLDS, *(share for share in _FURTHER_THRESHOLDS if share < max(samples)))
    rules = [StoppingRule(adding.learned, samples, one, share * strengths.sum()) for one in worths for share in shares]
    polls = [Poll(example.task, example.votes_of(decider.team)) for example in examples[:_MOST_ROWS]]
    losses, paced = np.zeros(len(rules)), replace(decider, stopping=rules[0])
    with progress_bar("Learning when to stop", len(polls), context.progress) as step:
        beliefs = replace(decider, combiner=vote).judge_all(polls)
        for (task, votes, _), belief, example in zip(polls, beliefs, examples, strict=False):
            lead_after = cache(paced.lead_on(task, votes))  # The rules share their weights, and so their leads.
            stops = [rule.replay(lead_after, votes, decider.quorum)[0] for rule in rules]
            distinct = list(dict.fromkeys(stops))
            early = decider.judge_all([Poll(task, list(map(Votes.first, votes, asked))) for asked in distinct])
            used = np.minimum(1.0, np.array(stops) / [len(cast.answers) or 1 for cast in votes])
            losses += np.array([_regret(belief, verdict, example) for verdict in early])[
                list(map(distinct.index, stops))
            ]
            losses += ACCURACY_FOR_ALL_CALLS * np.average(used, axis=1, weights=prices)
            step()
    return rules[losses.argmin()]


def _regret(belief: Verdict, early: Verdict, example: Example) -> float:
    # The vote takes its candidates for rivals, but a question may have several right answers.
    if early.answer == belief.answer or all(example.grade(one.answer).is_right for one in (belief, early)):
        return 0.0
    regret = 0.0
    for name, part in belief.by_part.items():
        if part.leader is not None:
            given = part.ballot.position.get((name in early.by_part and early.by_part[name].answer) or "")
            regret += part.support[part.leader] - (0.0 if given is None else part.support[given])
    return regret / len(belief.by_part) if belief.fields else regret
