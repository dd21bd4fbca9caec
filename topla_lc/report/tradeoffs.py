"""Accuracy against cost, and against diversity."""

from collections.abc import Mapping, Sequence
from typing import Any

from topla_lc.report.axis import Axis, linear_axis, log_axis, percent_axis
from topla_lc.report.findings import percent
from topla_lc.report.plot import Chart, Line, Plot, Point
from topla_lc.report.study import Study
from topla_lc.report.wording import counted, dollars, shortened

_RATIO_FOR_LOG = 30
# More labels than this are hard to trace to their points.
_MOST_NAMES = 7


def cost_chart(study: Study) -> Chart:
    report, measure = study.report, study.measure
    names = sorted(study.ranked, key=lambda name: (name not in (study.baseline, study.top), name not in study.team))
    lines = [("ensemble", "ensemble", report["ensemble"]), (study.vote_title, "vote", report["vote"])]
    if study.recalibrated:
        lines.append(("recalibrated", "alone", study.recalibrated))
    lines += [(name, "team" if name in study.team else "other", study.members[name]) for name in names]
    costs = [line["cost"] for _, _, line in lines]
    is_priced = None not in costs and any(costs)
    points = [
        Point(
            line["cost" if is_priced else "calls"],
            line[measure],
            kind,
            f"{shortened(name)}: {percent(line[measure])}%, {counted(line['calls'], 'call')}, "
            f"cost {dollars(line['cost'])}",
            _short_name(name, names) if place < _MOST_NAMES else "",
        )
        for place, (name, kind, line) in enumerate(lines)
    ]
    spent = [point.x for point in points]
    x = _dollar_axis(spent) if is_priced else linear_axis("calls per question", [0, *spent], 1)
    y = percent_axis(study.measure_name, [point.y for point in points])
    level = study.members[study.baseline][measure]
    key = {"ensemble": "ensemble", "vote": study.vote_title, "alone": "one model recalibrated"}
    key |= {"team": "in the team", "other": "not in the team"}
    caption = "Up and to the left is better." + " Hover over a point for its name." * (len(points) > _MOST_NAMES)
    if not is_priced:
        caption += f" {'A price is unknown' if None in costs else 'These calls are free'}, so calls stand for cost."
    plot = Plot(x, y, points, [Line([(x.low, level), (x.high, level)], "guide")], key | {"guide": study.baseline_title})
    return Chart(f"{study.measure_name[0].upper()}{study.measure_name[1:]} against cost", caption, plot)


def _short_name(name: str, names: Sequence[str]) -> str:
    """Without its provider, unless only that tells it from another."""
    tail = name.rpartition("/")[2]
    return tail if tail and sum(other.rpartition("/")[2] == tail for other in names) == 1 else name


def _dollar_axis(costs: Sequence[float]) -> Axis:
    if min(costs) > 0 and max(costs) > _RATIO_FOR_LOG * min(costs):
        return log_axis("cost per 1,000 questions", costs, _per_thousand)
    return linear_axis("cost per 1,000 questions", [0, *costs], 1e-9, _per_thousand, steps=4)


def _per_thousand(cost: float) -> str:
    return dollars(1000 * cost)


def teams_weighed(study: Study) -> Sequence[Mapping[str, Any]]:
    return study.report.get("teams") or study.state.report.get("teams") or ()


def teams_chart(study: Study) -> Chart:
    title = f"Diversity against {study.measure_name}"
    teams = [team for team in teams_weighed(study) if len(team["models"]) > 1]
    if not teams:
        return Chart(title, "No teams of two or more were weighed when this ensemble was made.")
    measure = study.team_measure
    points = [
        Point(
            team["diversity"],
            team[measure],
            "ensemble" if set(team["models"]) == set(study.team) else "other",
            f"{percent(team[measure])}%: {shortened(', '.join(team['models']), 300)}",
            str(len(team["models"])),
        )
        for team in teams
    ]
    x = linear_axis("focal diversity", [point.x for point in points], 0.01)
    y = percent_axis(f"{study.measure_name} on the training rows", [p.y for p in points])
    caption = (
        "The teams weighed at fitting, each with its size. Further right, they fail together less. "
        "These figures are from the training rows, not the table's."
    )
    caption += " They are those of the members' own replies, without the fuser." * bool(study.state.decider.fuser)
    chosen = next((point for point in points if point.kind == "ensemble"), None)
    if chosen and any(point.y > chosen.y for point in points):
        by_paper = study.state.report.get("method") in ("paper", "summary")
        caption += f" The choice also weighs {'diversity' if by_paper else 'cost, and how much of a lead may be luck'}."
    return Chart(title, caption, Plot(x, y, points, [], {"ensemble": "the chosen team", "other": "another team"}))
