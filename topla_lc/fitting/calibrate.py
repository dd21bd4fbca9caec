"""Fits the confidence, and bounds the error, on rows that the combiner has not seen."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from topla_lc._util import Floats
from topla_lc.data import Verdict
from topla_lc.decide import Decider, evidence, fit_calibration
from topla_lc.errors import UsageError
from topla_lc.fitting.examples import Example, weight_of_a_part
from topla_lc.fitting.guarantee import certified_threshold, lowest_certified_error, questions_needed
from topla_lc.fitting.outcomes import Outcome, answered, outcomes_of
from topla_lc.fitting.splits import PROOF_SHARE
from topla_lc.tasks import gold_of_parts, task_of_part

Unseen = Sequence[tuple[Decider, Sequence[Example]]]
"""Folds of rows, each with a decider that was not trained on it."""

# Rows are also seen with one member down, at this weight, so that the confidence holds in an outage.
_OUTAGE_WEIGHT = 0.1


def calibrated(decider: Decider, unseen: Unseen) -> Decider:
    """Where answers have several parts, the parts' confidences are fitted first, and the whole's on top of them."""
    outcomes = list(_weighted_outcomes(unseen))
    if parts := [row for outcome, weight in outcomes for row in _graded_parts(outcome, weight)]:
        decider = replace(decider, part_calibration=_fitted(parts))
        if any(outcome.verdict.fields for outcome, _ in outcomes):
            return decider
        outcomes = list(_weighted_outcomes(_like(decider, unseen)))
    return replace(decider, calibration=_fitted([(o.verdict, o.grade.credit, weight) for o, weight in outcomes]))


def _weighted_outcomes(unseen: Unseen) -> Iterator[tuple[Outcome, float]]:
    for decider, examples in unseen:
        down = [decider.team[number % len(decider.team)] for number in range(len(examples))]
        for failed, weight in (([], 1.0), (down, _OUTAGE_WEIGHT))[: 1 if decider.fuser else 2]:
            for outcome in outcomes_of(decider, examples, failed):
                if outcome.verdict.leader is not None and not decider.lacks_its_fuser(outcome.written):
                    yield outcome, weight


def _graded_parts(outcome: Outcome, weight: float) -> Iterator[tuple[Verdict, float, float]]:
    task, parts = outcome.example.task, {} if outcome.example.own_grader else outcome.verdict.parts
    golds = gold_of_parts(task, outcome.votes, outcome.example.gold) if parts else {}
    for name, part in parts.items():
        (grade,) = task_of_part(task, name).grade_answers([part.answer], golds.get(name, ()))
        yield part, grade.credit, weight * weight_of_a_part(len(parts))


def _fitted(rows: Sequence[tuple[Verdict, float, float]]) -> Floats:
    """From verdicts, each with its credit and its weight."""
    credit, weights = np.array([row[1:] for row in rows]).reshape(-1, 2).T
    return fit_calibration(np.array([evidence(row[0]) for row in rows]), credit, weights)


def _like(decider: Decider, unseen: Unseen) -> Unseen:
    """Each fold's combiner with this decider's calibration."""
    return [(replace(decider, combiner=own.combiner), examples) for own, examples in unseen]


def with_error_bound(
    decider: Decider, pilot: Unseen, proof: Sequence[Example], max_error: float, level: float
) -> tuple[Decider, dict[str, Any]]:
    """The decider with the threshold that `proof` certifies, and the guarantee for the report."""
    # Repeats of a question are not independent evidence.
    distinct, rule = list({example.repeat_key: example for example in proof}.values()), proof[0].task.confidence_rule
    least = decider.abstention.under(rule).min_confidence or 0.0
    decider = replace(decider, abstention=decider.abstention.updated(**{rule: least}))
    questions = len({example.question_key for example in distinct})
    first = answered([outcome for fold in _like(decider, pilot) for outcome in outcomes_of(*fold)])
    # Votes give few distinct confidences, and a fold's combiner may put one just above where the final one does.
    first = first.on_the_scale_of(answered(outcomes_of(decider, [e for _, fold in pilot for e in fold])).confidence)
    second = answered(outcomes_of(decider, distinct))
    threshold = certified_threshold(first, second, max_error, level)
    if threshold is None:
        lowest = lowest_certified_error(first, second, max_error, level)
        kept = f"the {questions} questions kept for it"
        remedy = f"the lowest that {kept} can is {lowest:g}; allow that, or" if lowest else f"{kept} support no rate;"
        raise UsageError(
            f"the labels cannot support an error rate of {max_error:g} at {level:.0%} confidence: {remedy} "
            f"label more rows{_more_labels(decider, pilot, distinct, max_error, level)}"
        )
    threshold = max(threshold, least)
    guarantee = {"max_error": max_error, "confidence": level, "min_confidence": threshold, "rows": questions}
    return replace(decider, abstention=decider.abstention.updated(**{rule: threshold})), guarantee


def _more_labels(decider: Decider, pilot: Unseen, proof: Sequence[Example], max_error: float, level: float) -> str:
    folds = [*_like(decider, pilot), (decider, proof)]
    outcomes = [one for fold in folds for one in outcomes_of(*fold) if not one.example.record.is_picked]
    needed = questions_needed(answered(outcomes), len({one.example.question_key for one in outcomes}), max_error, level)
    if needed is None:
        return ", though so far not even its surest answers look that good, and better members may help more"
    had = len({example.question_key for example in proof})
    more = max(needed - had, had / 4) / PROOF_SHARE
    return f": about {float(f'{more:.2g}'):,.0f} more random ones would probably do"
