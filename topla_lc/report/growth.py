"""What more calls buy: more samples of each member, or else more members."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from topla_lc.fitting.examples import Example
from topla_lc.fitting.outcomes import outcome_of
from topla_lc.fitting.scores import wilson_interval
from topla_lc.report.axis import linear_axis, percent_axis
from topla_lc.report.findings import percent
from topla_lc.report.marks import Marks
from topla_lc.report.plot import Chart, Line, Plot, Point
from topla_lc.report.study import Study, sample_of
from topla_lc.report.wording import counted
from topla_lc.tasks import Short
from topla_lc.tasks.meaning.task import ByMeaning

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


def _with_first(row: Example, k: int) -> Example:
    # A judge could charge for comparing answers that it has not yet seen side by side.
    task = Short() if isinstance(row.task, ByMeaning) else row.task
    return replace(row, task=task, votes={name: cast.first(k) for name, cast in row.votes.items()})


def _k_chart(study: Study, most: int) -> Chart:
    rows = sample_of(study.rows, _MOST_ROWS_FOR_K)
    deciders = {"ensemble": replace(study.fitted.decider, pacer=None, calibration=None, fuser=None)}
    if study.team != (study.baseline,):
        deciders["team"] = study.plain_vote([study.baseline])
    key = {"ensemble": "ensemble", "team": study.baseline_title}
    points = []
    for k in _steps(most):
        cut = [_with_first(row, k) for row in rows]
        for kind, decider in deciders.items():
            marks = Marks.of(cut, [outcome_of(decider, row) for row in cut])
            has_bar = kind == "ensemble" and not study.is_sets
            interval = wilson_interval(int(marks.right.sum()), len(cut)) if has_bar else None
            tip = f"{key[kind]}, K = {k}: {percent(marks.score)}%"
            points.append(Point(k, marks.score, kind, tip, interval=interval))
    lines = [Line([(point.x, point.y) for point in points if point.kind == kind], kind) for kind in deciders]
    x = linear_axis("K, samples of each member", [0, most], 1)
    caption = [
        "Each member is cut to its first K samples. The ensemble is not fitted again.",
        "Bars are 95% intervals." * (not study.is_sets),
        "Here every sample is asked for, with no early stop." * (study.fitted.decider.pacer is not None),
        "Here the team votes, without the fuser." * (study.fitted.decider.fuser is not None),
        "Here answers are equal by spelling, without the judge." * isinstance(rows[0].task, ByMeaning),
        study.sampling_note(len(rows)),
    ]
    y = percent_axis(study.measure_name, [end for point in points for end in (point.y, *(point.interval or ()))])
    plot = Plot(x, y, points, lines, key)
    return Chart("The effect of K", " ".join(filter(None, caption)), plot)


def _members_chart(study: Study) -> Chart:
    curve = _label_votes_by_size(study) if study.is_sets else _votes_by_size(study)
    dots = curve if len(curve) <= _MOST_DOTS else [curve[0], curve[-1]]
    points = [Point(size, score, "vote", f"{counted(size, 'model')}: {percent(score)}%") for size, score in dots]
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


def _votes_by_size(study: Study) -> Sequence[tuple[int, float]]:
    """The plain vote of the best 1, 2, 3... members, all sizes from one ballot."""
    pool = list(study.members)
    order = [pool.index(name) for name in study.ranked]
    has_joined = np.argsort(order)[:, None] <= np.arange(len(pool))
    rights = np.zeros(len(pool))
    for ballot, right in study.ballots:
        if ballot.named:
            totals = ballot.shares[:, order].cumsum(axis=1)
            is_top = (totals >= totals.max(axis=0) - 1e-12) & (totals > 0)
            # As in `Ballot.winner`, a tie goes to the earliest member's pick.
            backs_top = is_top[ballot.picks] & has_joined & (ballot.picks >= 0)[:, None]
            winners = np.where(backs_top.any(axis=0), ballot.picks[backs_top.argmax(axis=0)], is_top.argmax(axis=0))
            rights += right[winners] & is_top.any(axis=0)
    return list(enumerate((rights / len(study.rows)).tolist(), 1))


def _label_votes_by_size(study: Study) -> Sequence[tuple[int, float]]:
    curve = []
    for size in _steps(len(study.members)):
        vote = study.plain_vote([name for name in study.members if name in study.ranked[:size]])
        curve.append((size, Marks.of(study.rows, study.replayed(vote)).score))
    return curve
