"""Scores members, their plain vote and the ensemble on the same rows. docs/formats.md describes the result."""

from collections.abc import Sequence
from math import sqrt
from typing import Any

import numpy as np

from topla_lc.data.samples import Output, Usage
from topla_lc.decide.decider import Decider
from topla_lc.fitting import metrics
from topla_lc.fitting.examples import Example, answer_matrix
from topla_lc.fitting.outcomes import Outcome, answered, outcome_of
from topla_lc.fitting.prune.plurality import RIGHT
from topla_lc.fitting.texts import TextPool
from topla_lc.fitting.topics import label_scores
from topla_lc.pipeline.fusers.base import Fuser
from topla_lc.pipeline.state import plain_combiner
from topla_lc.tasks import Text
from topla_lc.tasks.labels.task import Labels
from topla_lc.tasks.meaning.task import ByMeaning
from topla_lc.tasks.text_scores import TITLES, all_scores

Z_95 = 1.959964
_COVERAGES = (0.1, 0.25, 0.5, 0.75, 0.9, 1.0)


def wilson_interval(right: int, rows: int) -> tuple[float, float]:
    """A 95% interval for an accuracy."""
    centre = (right + Z_95**2 / 2) / (rows + Z_95**2)
    reach = Z_95 * sqrt(right * (rows - right) / rows + Z_95**2 / 4) / (rows + Z_95**2)
    return max(0.0, centre - reach), min(1.0, centre + reach)


def score(examples: Sequence[Example], decider: Decider, pool: Sequence[str], best: str | None) -> dict[str, Any]:
    """Members of `pool` that were not asked on most of these rows are left out, also of the plain vote."""
    asked = [n for n in pool if n in decider.team or 2 * sum(n in e.outputs for e in examples) > len(examples)]
    plain = plain_combiner(examples[0].task.name)
    outcomes = [outcome_of(decider, example) for example in examples]

    def line_of(team: Sequence[str]) -> dict[str, Any]:
        vote = Decider(tuple(team), plain)
        return _line(examples, [outcome_of(vote, example) for example in examples])

    if isinstance(examples[0].task, Labels | Text):
        members = {name: line_of([name]) for name in asked}
    else:  # One member's vote is its most frequent answer, and one ballot a row gives them all.
        columns = (answer_matrix(examples, asked) == RIGHT).T
        members = {
            name: _member_line(examples, name, int(right.sum())) for name, right in zip(asked, columns, strict=True)
        }
    report = {
        "rows": len(examples),
        "team": list(decider.team),
        "best_member": best,
        "members": members,
        "not_asked": [name for name in pool if name not in asked],
        "vote": line_of(asked),
        "ensemble": _line(examples, outcomes) | _rounds(outcomes),
        "uncertainty": (_text_uncertainty if isinstance(examples[0].task, Text) else _uncertainty)(outcomes),
        "without": {
            name: float(np.mean([outcome_of(decider, e, name).credit for e in examples]))
            # A fuser would have to write every answer again.
            for name in (decider.team if len(decider.team) > 1 and not decider.fuser else ())
        },
    }
    if decider.fuser:
        report["fuser"] = _fuser(decider.fuser, outcomes)
    if judged := [example.task for example in examples if isinstance(example.task, ByMeaning)]:
        report["judge"] = _judge(judged)
    return report


def best_member(examples: Sequence[Example], pool: Sequence[str]) -> str:
    if isinstance(examples[0].task, Text):
        return TextPool(examples, pool).best_member()
    if isinstance(examples[0].task, Labels):
        alone = {name: Decider((name,), plain_combiner(Labels.name)) for name in pool}
        answers = {name: [outcome_of(alone[name], example).answer for example in examples] for name in pool}
        return max(pool, key=lambda name: label_scores(examples, answers[name])["micro_f1"])
    return pool[int((answer_matrix(examples, pool) == RIGHT).sum(axis=0).argmax())]


def _fuser(fuser: Fuser, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    errors = [outcome.written.error for outcome in outcomes if outcome.written and outcome.written.error]
    return {"name": fuser.name, "failed": len(errors), "first_error": str(errors[0]) if errors else None}


def _judge(tasks: Sequence[ByMeaning]) -> dict[str, Any]:
    """The lines share their verdicts, so no one line can be charged for them."""
    cost, errors = Usage.total(task.usage for task in tasks).cost, [task.errors[0] for task in tasks if task.errors]
    return {
        "calls": sum(task.calls for task in tasks) / len(tasks),
        "cost": None if cost is None else cost / len(tasks),
        "failed": len(errors),
        "first_error": str(errors[0]) if errors else None,
    }


def _member_line(examples: Sequence[Example], name: str, right: int) -> dict[str, Any]:
    outputs = [example.outputs.get(name) or Output() for example in examples]
    return _figures(right, [(len(output.samples), output.usage) for output in outputs])


def _line(examples: Sequence[Example], outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """Accuracy is that of the leading answer on every row, so that lines compare whether or not they abstain."""
    line = _figures(sum(outcome.is_right for outcome in outcomes), list(map(Outcome.spending, outcomes, examples)))
    if isinstance(examples[0].task, Labels):
        line |= label_scores(examples, [outcome.answer for outcome in outcomes])
    if isinstance(examples[0].task, Text):
        del line["accuracy"]
        line |= _text_figures(examples, outcomes)
    return line


def _text_figures(examples: Sequence[Example], outcomes: Sequence[Outcome]) -> dict[str, Any]:
    rows = [all_scores(outcome.answer, example.gold) for example, outcome in zip(examples, outcomes, strict=True)]
    means = {key: float(np.mean([row[key] for row in rows])) for key in TITLES}
    # One made-up 0 and one made-up 1 keep a few like rows from looking certain.
    reach = Z_95 * float(np.std([0, 1, *(row["f1"] for row in rows)])) / sqrt(len(rows))
    return means | {"interval": [max(0.0, means["f1"] - reach), min(1.0, means["f1"] + reach)]}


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


def _text_uncertainty(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """A text is not right or wrong, so its confidence is held against its F1."""
    confidence = np.array([outcome.verdict.confidence for outcome in outcomes])
    credit = np.array([outcome.credit for outcome in outcomes])
    given = credit[[not outcome.verdict.objection for outcome in outcomes]]
    cuts = np.unique(np.quantile(confidence, 1 - np.array(_COVERAGES), method="lower"))[::-1]
    return {
        "answered": len(given) / len(credit),
        "f1": float(given.mean()) if len(given) else None,
        "calibration_error": metrics.calibration_error(confidence, credit),
        "coverage": [
            {"min_confidence": float(cut), "answered": float(kept.mean()), "f1": float(credit[kept].mean())}
            for cut, kept in zip(cuts, confidence >= cuts[:, None], strict=True)
        ],
    }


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
