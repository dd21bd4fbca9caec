"""Scores two ensembles on the same rows, and tests the difference in pairs."""

from collections.abc import Sequence
from math import sqrt
from typing import Any

import numpy as np
from scipy.special import bdtr, stdtr, stdtrit

from topla_lc._util import Floats
from topla_lc.errors import UsageError
from topla_lc.fitting.evaluate import Trial
from topla_lc.fitting.examples import question_numbers
from topla_lc.fitting.outcomes import Outcome, outcomes_of
from topla_lc.fitting.sampling import sample_all
from topla_lc.fitting.scores import own_scores
from topla_lc.pipeline.job import Job

_LEVEL = 0.05


def compare(job: Job, first: Trial, second: Trial) -> dict[str, Any]:
    """On the rows that neither was fitted on."""
    one, other = ensembles = first.ensemble, second.ensemble
    if one.spec.name != other.spec.name:
        raise UsageError(f"one ensemble has the {one.spec.name} task and the other {other.spec.name}")
    twins = {id(case.record): case for case in second.cases}
    shared = [(case, twins[id(case.record)]) for case in first.cases if id(case.record) in twins]
    if len({case.question_key for case, _ in shared}) < 2:
        raise UsageError("fewer than 2 of these rows are new to both ensembles, so they cannot be compared")
    sample_all(job, *zip(ensembles, zip(*shared, strict=True), strict=True))
    heard = [(a, b) for a, b in shared if a.has_reply_of(one.decider.team) and b.has_reply_of(other.decider.team)]
    if len({case.question_key for case, _ in heard}) < 2:
        raise UsageError("both ensembles got replies on fewer than 2 of these rows, so they cannot be compared")
    if unheard := len(shared) - len(heard):
        job.note(f"left out {unheard} rows on which one of the ensembles got no reply")
    rows = list(zip(*heard, strict=True))
    outcomes = [outcomes_of(one.decider, rows[0]), outcomes_of(other.decider, rows[1])]
    difference, interval, chance = paired_test(_marks(outcomes[1]) - _marks(outcomes[0]), question_numbers(rows[0]))
    return {
        "rows": len(rows[0]),
        "left_out": len(first.cases) + first.left_out - len(shared),
        **dict(zip(("first", "second"), map(_line, outcomes), strict=True)),
        "difference": difference,
        "interval": interval,
        "p": chance,
        "worse": chance < _LEVEL and difference < 0,
        "better": chance < _LEVEL and difference > 0,
    }


def _line(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    scores = own_scores(outcomes)
    return {
        "score": float(_marks(outcomes).mean()),
        **scores["ensemble"],
        "answered": scores["uncertainty"]["answered"],
    }


def _marks(outcomes: Sequence[Outcome]) -> Floats:
    """1 or 0 for a right or wrong answer, or the task's partial credit."""
    grades = (outcome.grade for outcome in outcomes)
    return np.array([one.earned / one.possible if one.possible else one.credit for one in grades])


def paired_test(gains: Floats, questions: Any) -> tuple[float, list[float], float]:
    """The mean gain, its 95% interval and the two-sided p. The rows of one question or group count as one witness.

    For plain wins and losses p is McNemar's exact one, and otherwise that of a t test with clustered errors.
    """
    totals, sizes, mean = np.bincount(questions, gains), np.bincount(questions), float(gains.mean())
    count = len(totals)
    is_plain = bool(np.isin(totals, (-1, 0, 1)).all())
    # As in the report, one made-up win and one made-up loss keep a few like rows from looking certain.
    noise = sqrt(((totals - mean * sizes) ** 2).sum() * count / (count - 1) + 2 * is_plain) / len(gains)
    margin = float(stdtrit(count - 1, 1 - _LEVEL / 2)) * noise
    if is_plain:
        chance = 2 * bdtr(min((totals > 0).sum(), (totals < 0).sum()), np.count_nonzero(totals), 0.5)
    else:
        chance = 2 * stdtr(count - 1, -abs(mean) / noise) if noise else float(not mean)
    return mean, [max(-1.0, mean - margin), min(1.0, mean + margin)], min(1.0, float(chance))
