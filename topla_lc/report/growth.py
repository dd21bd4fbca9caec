"""What more calls gain: more samples of each member, or else more members."""

from dataclasses import replace

import numpy as np

from topla_lc._util.intervals import wilson_interval
from topla_lc.decide.decider import Decider, plain_combiner
from topla_lc.fitting.examples import Example
from topla_lc.fitting.outcomes import outcomes_of
from topla_lc.report.axis import linear_axis, percent_axis
from topla_lc.report.findings import percent
from topla_lc.report.marks import Marks
from topla_lc.report.plot import Chart, Line, Plot, Point
from topla_lc.report.study import Study, sample_of
from topla_lc.report.wording import counted
from topla_lc.tasks.spec import TaskSpec

_MOST_STEPS = 6
_MOST_ROWS_FOR_K = 400
_MOST_DOTS = 30


def growth_chart(study: Study) -> Chart:
    most = max(len(cast.answers) for row in study.rows for cast in row.votes_of(study.team))
    if most > 1:
        return _k_chart(study, most)
    if len(study.members) == 1:
        return Chart("The effect of K", "There is no K to vary, and no other member: one model gave one sample a row.")
    return _members_chart(study)


def _steps(most: int) -> list[int]:
    """From 1 to `most`, closer together where the gains are."""
    if most <= _MOST_STEPS:
        return list(range(1, most + 1))
    return sorted({round(step) for step in np.geomspace(1, most, _MOST_STEPS).tolist()})


def _with_first(row: Example, k: int, spec: TaskSpec) -> Example:
    # A judge could charge for comparing answers that it has not yet seen side by side.
    task = replace(spec, judge=None).task_of(row.record) if spec.judge else row.task
    return replace(row, task=task, votes={name: cast.first(k) for name, cast in row.votes.items()})


def _k_chart(study: Study, most: int) -> Chart:
    rows = sample_of(study.rows, _MOST_ROWS_FOR_K)
    deciders = {
        "ensemble": replace(study.state.decider, stopping=None, calibration=None, part_calibration=None, fuser=None)
    }
    if study.team != (study.baseline,):
        deciders["team"] = Decider((study.baseline,), plain_combiner(rows[0].task))
    key = {"ensemble": "ensemble", "team": study.baseline_title}
    points = []
    for k in _steps(most):
        cut = [_with_first(row, k, study.state.spec) for row in rows]
        for kind, decider in deciders.items():
            marks = Marks.of([outcome.grade for outcome in outcomes_of(decider, cut)])
            has_bar = kind == "ensemble" and not study.scores_overlap
            interval = wilson_interval(int(marks.right.sum()), len(cut)) if has_bar else None
            tip = f"{key[kind]}, K = {k}: {percent(marks.score)}%"
            points.append(Point(k, marks.score, kind, tip, interval=interval))
    lines = [Line([(point.x, point.y) for point in points if point.kind == kind], kind) for kind in deciders]
    x = linear_axis("K, samples of each member", [0, most], 1)
    caption = [
        "Each member is cut to its first K samples. The ensemble is not fitted again.",
        "Bars are 95% intervals." * (not study.scores_overlap),
        "Here every sample is asked for, with no early stop." * (study.state.decider.stopping is not None),
        "Here the team votes, without the fuser." * (study.state.decider.fuser is not None),
        "Here answers are equal by spelling, without the judge." * (study.state.spec.judge is not None),
        study.sampling_note(len(rows)),
    ]
    y = percent_axis(study.measure_name, [end for point in points for end in (point.y, *(point.interval or ()))])
    plot = Plot(x, y, points, lines, key)
    return Chart("The effect of K", " ".join(filter(None, caption)), plot)


def _members_chart(study: Study) -> Chart:
    count = len(study.members)
    sizes = range(1, count + 1) if count <= _MOST_DOTS and not study.scores_overlap else _steps(count)
    curve = [(size, study.plain_vote(study.ranked[:size]).score) for size in sizes]
    points = [Point(size, score, "vote", f"{counted(size, 'model')}: {percent(score)}%") for size, score in curve]
    score, size = study.ensemble.score, len(study.team)
    points.insert(0, Point(size, score, "ensemble", f"ensemble of {size}: {percent(score)}%"))
    x = linear_axis("number of models", [0, len(study.members)], 1)
    y = percent_axis(study.measure_name, [score, *(score for _, score in curve)])
    caption = (
        "Each member of the team gave one sample a row, so there is no K to vary. This is the plain vote as models "
        "join it, best first. They are ranked on these same rows, which flatters small votes. A tie goes to the "
        f"earliest in the pool. {study.sampling_note()}"
    )
    plot = Plot(x, y, points, [Line(curve, "vote")], {"ensemble": "ensemble", "vote": "plain vote"})
    return Chart("The effect of more models", caption.strip(), plot)
