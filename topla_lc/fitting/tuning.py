"""Tunes abstention thresholds by cross-validation, and compares temperatures."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from topla_lc._util import Bools, Floats
from topla_lc.data import Record, fold_numbers
from topla_lc.decide import RULES, Abstention, sureness
from topla_lc.errors import UsageError
from topla_lc.fitting.evaluate import Trial
from topla_lc.fitting.examples import question_numbers, require_right_and_wrong
from topla_lc.fitting.graders import Score
from topla_lc.fitting.metrics import auroc, coverage_curve
from topla_lc.fitting.outcomes import Outcome, outcomes_of
from topla_lc.fitting.sampling import sample_all
from topla_lc.fitting.splits import FOLDS, check_enough
from topla_lc.members.panel import Panel
from topla_lc.pipeline.ensemble import Ensemble
from topla_lc.pipeline.job import Job
from topla_lc.tasks import Counting


def best_threshold(sure: Floats, right: Bools, wrong_cost: float) -> float:
    """The least sureness worth answering at. It is infinite if no answer is."""
    if not len(right):
        return np.inf
    thresholds, coverage, error = coverage_curve(sure, right)
    gains = coverage * (1 - error - wrong_cost * error)
    return float(thresholds[gains.argmax()]) if gains.max() > 0 else np.inf


def tune(
    job: Job,
    ensemble: Ensemble,
    records: Sequence[Record],
    temperatures: Sequence[float],
    wrong_cost: float,
    seed: int,
    score: Score | None = None,
) -> list[dict[str, Any]]:
    if not 0 < wrong_cost < np.inf:
        raise UsageError(f"the cost of a wrong answer must be above 0, not {wrong_cost}")
    decider = replace(ensemble.decider, abstention=Abstention(min_confidence=0.0), outages=None)
    ensemble, team = replace(ensemble, decider=decider), ensemble.panel.members
    trials: dict[float | None, Trial] = {} if temperatures else {None: Trial.on_new_rows(ensemble, records, score)}
    for heat in temperatures:
        if objects := [name for name, member in team.items() if not member.abilities.takes_sampling]:
            raise UsageError(f"the temperature of {objects[0]} cannot be set from here")
        heated = replace(ensemble, members=Panel([replace(member, temperature=heat) for member in team.values()]))
        # Recorded outputs were drawn at one temperature only.
        trials[heat] = Trial.on_new_rows(heated, [replace(record, outputs={}) for record in records], score)
    require_right_and_wrong(next(iter(trials.values())).cases, "tuning")
    check_enough(next(iter(trials.values())).cases, "tune")
    sample_all(job, *((trial.ensemble, trial.cases) for trial in trials.values()))
    lines = []
    for temperature, trial in trials.items():
        outcomes = outcomes_of(decider, trial.cases)
        folds = fold_numbers(question_numbers(trial.cases), FOLDS, np.random.default_rng(seed))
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
        "rule": Counting.of(outcomes[0].example.task).confidence_rule if rule == "min_confidence" else rule,
        "threshold": None if threshold == np.inf else int(threshold) if rule == "max_support" else threshold,
        "gain": float(given.sum() - wrong_cost * (~given).sum()) / len(claims),
        "answered": len(given) / len(claims),
        "error": float(1 - given.mean()) if len(given) else None,
        "accuracy": float(np.mean([claim.is_right for claim in claims])),
        "auroc": auroc(sure, right),
    }
