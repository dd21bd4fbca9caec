"""Tunes abstention thresholds by cross-validation, and compares temperatures."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from topla_lc._util import Bools, Floats
from topla_lc.data import Record, fold_numbers
from topla_lc.decide import RULES, Abstention, sureness
from topla_lc.errors import UsageError
from topla_lc.fitting.evaluate import Evaluation
from topla_lc.fitting.examples import question_numbers, require_right_and_wrong
from topla_lc.fitting.graders import Score
from topla_lc.fitting.metrics import auroc, coverage_curve
from topla_lc.fitting.outcomes import Outcome, outcomes_of
from topla_lc.fitting.splits import FOLDS, check_enough
from topla_lc.members.panel import Panel
from topla_lc.pipeline.runs import Plan, Run
from topla_lc.pipeline.state import EnsembleState


def best_threshold(sure: Floats, right: Bools, wrong_cost: float) -> float:
    """The least sureness worth answering at. It is infinite if no answer is."""
    if not len(right):
        return np.inf
    thresholds, coverage, error = coverage_curve(sure, right)
    gains = coverage * (1 - error - wrong_cost * error)
    return float(thresholds[gains.argmax()]) if gains.max() > 0 else np.inf


def tune(
    records: Sequence[Record],
    state: EnsembleState,
    panel: Panel,
    temperatures: Sequence[float],
    wrong_cost: float,
    seed: int,
    run: Run,
    progress: bool,
    score: Score | None = None,
) -> list[dict[str, Any]]:
    if not 0 < wrong_cost < np.inf:
        raise UsageError(f"the cost of a wrong answer must be above 0, not {wrong_cost}")
    state = replace(state, decider=replace(state.decider, abstention=Abstention(min_confidence=0.0), outages=None))
    trials: dict[float | None, Evaluation] = {} if temperatures else {None: Evaluation(records, state, panel, score)}
    for heat in temperatures:
        if objects := [name for name, member in panel.members.items() if not member.abilities.takes_sampling]:
            raise UsageError(f"the temperature of {objects[0]} cannot be set from here")
        heated = Panel([replace(member, temperature=heat) for member in panel.members.values()])
        # Recorded outputs were drawn at one temperature only.
        trials[heat] = Evaluation([replace(record, outputs={}) for record in records], state, heated, score)
    require_right_and_wrong(next(iter(trials.values())).examples, "tuning")
    check_enough(next(iter(trials.values())).examples, "tune")
    run.stop_if_dry(lambda _: reduce(Plan.plus, (evaluation.plan(run) for evaluation in trials.values())))
    lines = []
    for temperature, evaluation in trials.items():
        evaluation.sample(run, progress)
        outcomes = outcomes_of(state.decider, evaluation.examples)
        folds = fold_numbers(question_numbers(evaluation.examples), FOLDS, np.random.default_rng(seed))
        lines += [{"temperature": temperature, **_tuned(rule, outcomes, folds, wrong_cost)} for rule in RULES]
    return sorted(lines, key=lambda line: -line["gain"])


def _tuned(rule: str, outcomes: Sequence[Outcome], folds: Any, wrong_cost: float) -> dict[str, Any]:
    """The threshold is from all rows. Its results are from thresholds that had not seen the row."""
    claims = [claim for outcome in outcomes for claim in outcome.claims]
    can_answer = np.array([not claim.verdict.objection for claim in claims])
    sure = np.array([sureness(rule, claim.verdict) for claim in claims if not claim.verdict.objection])
    right = np.array([claim.is_right for claim in claims])[can_answer]
    folds = np.repeat(folds, [len(outcome.claims) for outcome in outcomes])[can_answer]
    cuts = np.array([best_threshold(sure[folds != f], right[folds != f], wrong_cost) for f in range(FOLDS)])
    given = right[sure >= cuts[folds]]
    threshold = abs(best_threshold(sure, right, wrong_cost))
    return {
        "rule": outcomes[0].example.task.confidence_rule if rule == "min_confidence" else rule,
        "threshold": None if threshold == np.inf else int(threshold) if rule == "max_support" else threshold,
        "gain": float(given.sum() - wrong_cost * (~given).sum()) / len(claims),
        "answered": len(given) / len(claims),
        "error": float(1 - given.mean()) if len(given) else None,
        "accuracy": float(np.mean([claim.is_right for claim in claims])),
        "auroc": auroc(sure, right),
    }
