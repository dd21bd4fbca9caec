"""Prints the scores of `fit` and `eval`."""

from collections.abc import Mapping
from typing import Any

from topla_lc.cli.output import dollars, say, say_table
from topla_lc.report.findings import findings, percent, vote_title
from topla_lc.tasks.text_scores import TITLES

# The interval is that of the first one that a report has.
_TITLES = {"accuracy": "accuracy %", "micro_f1": "micro F1", "macro_f1": "macro F1", "f1": "F1"} | TITLES


def say_report(report: Mapping[str, Any]) -> None:
    if "estimates" in report:
        rows = [[name, percent(one["accuracy"]), f"{one['weight']:.3f}"] for name, one in report["estimates"].items()]
        say_table(["", "estimated accuracy %", "weight"], rows)
        say()
    elif report["rows"]:
        _say_scores(report)
        say()
    for sentence in findings(report):
        say(sentence)


def say_coverage(report: Mapping[str, Any]) -> None:
    key, title = ("f1", "F1") if "f1" in report["ensemble"] else ("error", "error %")
    say()
    say_table(
        ["least confidence", "answered %", title],
        [
            [f"{point['min_confidence']:.3f}", percent(point["answered"]), percent(point[key])]
            for point in report["uncertainty"]["coverage"]
        ],
    )


def _say_scores(report: Mapping[str, Any]) -> None:
    members, team = report["members"], report["team"]
    lines = {f"{name}{' *' if name in team else ''}": line for name, line in members.items()}
    lines |= {f"{vote_title(report)} of {len(members)}": report["vote"], "ensemble": report["ensemble"]}
    titles = {key: title for key, title in _TITLES.items() if key in report["ensemble"]}
    first, *others = titles
    say(f"Scores on {report['rows']} unseen rows; calls and cost are per question; * is in the team.")
    say()
    say_table(
        ["", titles[first], "95% interval", *(titles[key] for key in others), "calls", "cost"],
        [
            [
                name,
                percent(line[first]),
                "-".join(map(percent, line["interval"])),
                *(percent(line[key]) for key in others),
                f"{round(line['calls'], 2):g}",
                dollars(line["cost"]),
            ]
            for name, line in lines.items()
        ],
    )
