"""Scores members, their plain vote and the ensemble on the same rows. docs/formats.md describes the result."""

from collections.abc import Sequence
from math import sqrt
from typing import Any

import numpy as np

from topla_lc.decider import Decider
from topla_lc.fitted import plain_combiner
from topla_lc.fitting.examples import Example, answer_matrix
from topla_lc.fitting.outcomes import Outcome, answered, outcome_of
from topla_lc.labels.learning import label_scores
from topla_lc.labels.task import Labels
from topla_lc.prune.plurality import RIGHT
from topla_lc.samples import Output, Usage
from topla_lc.uncertainty import metrics

_Z_95 = 1.959964
_COVERAGES = (0.1, 0.25, 0.5, 0.75, 0.9, 1.0)


def wilson_interval(right: int, rows: int) -> tuple[float, float]:
    """A 95% interval for an accuracy."""
    centre = (right + _Z_95**2 / 2) / (rows + _Z_95**2)
    reach = _Z_95 * sqrt(right * (rows - right) / rows + _Z_95**2 / 4) / (rows + _Z_95**2)
    return max(0.0, centre - reach), min(1.0, centre + reach)


def score(examples: Sequence[Example], decider: Decider, pool: Sequence[str], best: str | None) -> dict[str, Any]:
    """Members of `pool` that were not asked on most of these rows are left out, also of the plain vote."""
    asked = [n for n in pool if n in decider.team or 2 * sum(n in e.outputs for e in examples) > len(examples)]
    plain = plain_combiner(examples[0].task.name)
    outcomes = [outcome_of(decider, example) for example in examples]

    def line_of(team: Sequence[str]) -> dict[str, Any]:
        vote = Decider(tuple(team), plain)
        return _line(examples, [outcome_of(vote, example) for example in examples])

    if isinstance(examples[0].task, Labels):
        members = {name: line_of([name]) for name in asked}
    else:  # One member's vote is its most frequent answer, and one ballot a row gives them all.
        columns = (answer_matrix(examples, asked) == RIGHT).T
        members = {
            name: _member_line(examples, name, int(right.sum())) for name, right in zip(asked, columns, strict=True)
        }
    return {
        "rows": len(examples),
        "team": list(decider.team),
        "best_member": best,
        "members": members,
        "not_asked": [name for name in pool if name not in asked],
        "vote": line_of(asked),
        "ensemble": _line(examples, outcomes) | _rounds(outcomes),
        "uncertainty": _uncertainty(outcomes),
        "without": {
            name: float(np.mean([outcome_of(decider, e, name).is_right for e in examples]))
            for name in (decider.team if len(decider.team) > 1 else ())
        },
    }


def _member_line(examples: Sequence[Example], name: str, right: int) -> dict[str, Any]:
    outputs = [example.outputs.get(name) or Output() for example in examples]
    return _figures(right, [(len(output.samples), output.usage) for output in outputs])


def _line(examples: Sequence[Example], outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """Accuracy is that of the leading answer on every row, so that lines compare whether or not they abstain."""
    line = _figures(sum(outcome.is_right for outcome in outcomes), list(map(Outcome.spending, outcomes, examples)))
    if isinstance(examples[0].task, Labels):
        line |= label_scores(examples, [outcome.answer for outcome in outcomes])
    return line


def _figures(right: int, spending: Sequence[tuple[int, Usage]]) -> dict[str, Any]:
    calls, usages = zip(*spending, strict=True)
    rows, cost = len(calls), Usage.total(usages).cost
    return {
        "accuracy": right / rows,
        "interval": list(wilson_interval(right, rows)),
        "calls": sum(calls) / rows,
        "cost": None if cost is None else cost / rows,
        "missing": calls.count(0),
    }


def _rounds(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    rounds = [outcome.rounds for outcome in outcomes]
    return {"rounds": float(np.mean(rounds)), "most_rounds": max(rounds)}


def _uncertainty(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    confidence = np.array([outcome.verdict.confidence for outcome in outcomes])
    right = np.array([outcome.is_right for outcome in outcomes])
    given = answered(outcomes).right
    thresholds, coverage, error = metrics.coverage_curve(confidence, right)
    return {
        "answered": len(given) / len(right),
        "error": float(1 - given.mean()) if len(given) else None,
        "auroc": metrics.auroc(confidence, right),
        "aurac": metrics.aurac(confidence, right),
        "calibration_error": metrics.calibration_error(confidence, right),
        "coverage": [
            {"min_confidence": float(thresholds[at]), "answered": float(coverage[at]), "error": float(error[at])}
            for at in np.unique(np.searchsorted(coverage, _COVERAGES))
        ],
    }
