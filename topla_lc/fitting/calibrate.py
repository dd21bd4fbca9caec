"""Fits the confidence, and bounds the error, on rows that the combiner has not seen."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from topla_lc._util.arrays import Floats
from topla_lc.decide.calibration import evidence, fit_calibration
from topla_lc.decide.decider import Decider
from topla_lc.errors import UsageError
from topla_lc.fitting.examples import Example
from topla_lc.fitting.guarantee import certified_threshold, lowest_certified_error
from topla_lc.fitting.outcomes import answered, outcome_of

Unseen = Sequence[tuple[Decider, Example]]
"""Rows, each with a decider that was not trained on it."""

# Rows are also seen with one member down, at this weight, so that the confidence holds in an outage.
_OUTAGE_WEIGHT = 0.1


def calibration_from(unseen: Unseen) -> Floats:
    seen, right, counts = [], [], []
    for number, (decider, example) in enumerate(unseen):
        outage = [] if decider.fuser else [(decider.team[number % len(decider.team)], _OUTAGE_WEIGHT)]
        for down, count in ((None, 1.0), *outage):
            outcome = outcome_of(decider, example, down)
            if outcome.verdict.leader is not None and not decider.lacks_its_fuser(outcome.written):
                seen.append(evidence(outcome.verdict))
                right.append(outcome.credit)
                counts.append(count)
    return fit_calibration(np.array(seen), np.array(right), np.array(counts))


def with_error_bound(
    decider: Decider, pilot: Unseen, proof: Sequence[Example], max_error: float, level: float
) -> tuple[Decider, dict[str, Any]]:
    """The decider with the threshold that `proof` certifies, and the guarantee for the report."""
    # Repeats of a question are not independent evidence.
    distinct = {example.question_key: example for example in proof}.values()
    first = answered([outcome_of(replace(own, calibration=decider.calibration), example) for own, example in pilot])
    # Votes give few distinct confidences, and a fold's combiner may put one just above where the final one does.
    first = first.on_the_scale_of(answered([outcome_of(decider, example) for _, example in pilot]).confidence)
    second = answered([outcome_of(decider, example) for example in distinct])
    threshold = certified_threshold(first, second, max_error, level)
    if threshold is None:
        lowest = lowest_certified_error(first, second, max_error, level)
        kept = f"the {len(distinct)} questions kept for it"
        remedy = f"the lowest that {kept} can is {lowest:g}; allow that, or" if lowest else f"{kept} support no rate;"
        raise UsageError(
            f"the labels cannot support an error rate of {max_error:g} at {level:.0%} confidence: {remedy} "
            "label more rows"
        )
    threshold = max(threshold, decider.abstention.min_confidence or 0.0)
    guarantee = {"max_error": max_error, "confidence": level, "min_confidence": threshold, "rows": len(distinct)}
    return replace(decider, abstention=decider.abstention.updated(min_confidence=threshold)), guarantee
