"""Nested cross-validation: the whole fit is repeated, so that every row is scored by a fit that did not see it."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from topla_lc._util import progress_bar, wilson_interval
from topla_lc.decide.frontier import Frontier
from topla_lc.errors import ToplaWarning, UsageError
from topla_lc.fitting.fit import Fitting
from topla_lc.fitting.outcomes import outcomes_of
from topla_lc.fitting.scores import Fold, own_scores, score_folds
from topla_lc.fitting.settings import FitSettings
from topla_lc.fitting.splits import FOLDS
from topla_lc.pipeline.case import Case
from topla_lc.pipeline.ensemble import Ensemble
from topla_lc.pipeline.job import Job
from topla_lc.tasks import Grading, aids_of, with_aids


def check_repeatable(settings: FitSettings, fitting: Fitting) -> None:
    """Refuses a fit whose repeats would cost more, or would have nothing to score."""
    if settings.pool_fraction < 1:
        raise UsageError("cross-validation needs every member's answer on every row, so it takes no pool fraction")
    if settings.fuser or settings.method == "summary":
        raise UsageError("cross-validation takes no fuser: it would have to write, or be trained, again for each fold")
    if not fitting.rows.test:
        raise UsageError("no row has a `gold` answer, so there is nothing to cross-validate")


def cross_validated(
    ensemble: Ensemble,
    first: Fitting,
    fitting_with: Callable[[FitSettings], Fitting],
    settings: FitSettings,
    job: Job,
) -> tuple[Ensemble, list[Fold]]:
    """`ensemble` is what `first` made. Only its report changes."""
    fits = [(first.rows.test, ensemble)]
    with progress_bar("Cross-validating", FOLDS - 1, settings.progress) as step:
        for fold in range(1, FOLDS):
            try:
                fits.append(_repeated(first, fitting_with, replace(settings, fold=fold, progress=False), job))
            except UsageError as error:  # The first fit is paid for, and is no worse for this.
                note = f"Only the test rows are scored, as the fit failed on fold {fold + 1} of {FOLDS}: {error}"
                warnings.warn(note, ToplaWarning, stacklevel=3)
                return replace(ensemble, report={**ensemble.report, "notes": [*ensemble.report["notes"], note]}), []
            step()
    folds = [Fold(rows, own.decider, own.report["best_member"]) for rows, own in fits]
    report = {key: value for key, value in ensemble.report.items() if key != "recalibrated"}
    report |= score_folds(folds, list(ensemble.pool)) | _recalibrated([own.report for _, own in fits])
    if ensemble.frontier:
        pooled = _pooled([(rows, own.require_frontier()) for rows, own in fits])
        report["frontier"] = pooled.as_json()
        # The shared notes lack those on a missed target, which belong to the chosen point.
        ensemble = replace(
            ensemble,
            frontier=pooled.scored(
                report | {"notes": pooled.shared_report["notes"]},
                ("without", Grading.of_kind(ensemble.spec.kind).section_name),
            ),
        )
    return replace(ensemble, report=report), folds


def _pooled(fits: Sequence[tuple[Sequence[Case], Frontier]]) -> Frontier:
    """The first fit's points, scored on every row. In each other fit, the point nearest in price stands for one."""
    (_, first), points = fits[0], []
    for place, point in enumerate(first.points):
        outcomes = []
        for rows, own in fits:
            gaps = [abs(other.estimate.spending - point.estimate.spending) for other in own.points]
            twin = point if own is first else own.points[own.chosen if place == first.chosen else int(np.argmin(gaps))]
            outcomes += outcomes_of(twin.decider, rows)
        points.append(replace(point, report={**point.report, **own_scores(outcomes)}))
    return replace(first, points=points)


def _repeated(
    first: Fitting, fitting_with: Callable[[FitSettings], Fitting], settings: FitSettings, job: Job
) -> tuple[list[Case], Ensemble]:
    """Its test rows, and the fit. Each fit has its own examples, as it marks them with what it read in their text."""
    told = job.note, job.shows_progress
    job.note, job.shows_progress = lambda _: None, False  # The first fit has said it all.
    try:
        with warnings.catch_warnings(action="ignore", category=ToplaWarning):
            fitting = fitting_with(settings)
            asked = {id(example.record): example for example in first.examples}
            for example in fitting.examples:
                # No member is called again, and a grader only on an answer that is new to it.
                twin, example.owed = asked.get(id(example.record), example), set()
                example.outputs, example.votes, example.own_grader = twin.outputs, twin.votes, twin.own_grader
                example.inform(with_aids(example.task, verifying=aids_of(twin.task).verifying))
            ensemble = fitting.run(job)
            return fitting.rows.test, ensemble
    finally:
        job.note, job.shows_progress = told


def _recalibrated(reports: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    if not all("recalibrated" in report for report in reports):
        return {}
    lines, rows = [report["recalibrated"] for report in reports], [report["rows"] for report in reports]

    def mean(key: str) -> Any:
        values = [line[key] for line in lines]
        return None if None in values else float(np.average(values, weights=rows))

    pooled = {key: mean(key) for key in ("accuracy", "calls", "cost")}
    pooled["interval"] = list(wilson_interval(round(pooled["accuracy"] * sum(rows)), sum(rows)))
    pooled["missing"] = sum(line["missing"] for line in lines)
    return {"recalibrated": lines[0] | pooled | {"name": " or ".join(dict.fromkeys(one["name"] for one in lines))}}
