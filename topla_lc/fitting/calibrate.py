"""Fits the confidence on rows that the combiner has not seen."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from topla_lc.ballot import Votes
from topla_lc.combine.calibration import evidence, fit_calibration
from topla_lc.decision import Decider
from topla_lc.fitting.examples import Example

# Each row is also seen with one member down, at this weight, so that the confidence holds in an outage.
_OUTAGE_WEIGHT = 0.2


def calibrated(decider: Decider, examples: Sequence[Example]) -> Decider:
    seen, right, counts = [], [], []
    for number, example in enumerate(examples):
        votes = example.votes_of(decider.team)
        one_down = [Votes() if member == number % len(votes) else cast for member, cast in enumerate(votes)]
        for team, count in ((votes, 1.0), (one_down, _OUTAGE_WEIGHT)):
            verdict = decider.judge(example.task, team)
            if verdict.winner is not None:
                seen.append(evidence(verdict.ballot, verdict.support, verdict.winner))
                right.append(example.right_on(verdict.ballot)[verdict.winner])
                counts.append(count)
    return replace(decider, calibration=fit_calibration(np.reshape(seen, (-1, 4)), np.array(right), np.array(counts)))
