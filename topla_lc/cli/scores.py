"""Prints the scores of `fit` and `eval`."""

from collections.abc import Mapping
from typing import Any

from topla_lc.cli.output import dollars, say, say_table
from topla_lc.fitting.findings import findings, percent


def say_report(report: Mapping[str, Any]) -> None:
    if "estimates" in report:
        rows = [[name, percent(one["accuracy"]), f"{one['weight']:.3f}"] for name, one in report["estimates"].items()]
        say_table(["", "estimated accuracy %", "weight"], rows)
    else:
        _say_scores(report)
    say()
    for sentence in findings(report):
        say(sentence)


def say_coverage(report: Mapping[str, Any]) -> None:
    say()
    say_table(
        ["least confidence", "answered %", "error %"],
        [
            [f"{point['min_confidence']:.3f}", percent(point["answered"]), percent(point["error"])]
            for point in report["uncertainty"]["coverage"]
        ],
    )


def _say_scores(report: Mapping[str, Any]) -> None:
    members, team = report["members"], report["team"]
    lines = {f"{name}{' *' if name in team else ''}": line for name, line in members.items()}
    lines |= {f"plain vote of {len(members)}": report["vote"], "ensemble": report["ensemble"]}
    f1_scores = [key for key in ("micro_f1", "macro_f1") if key in report["ensemble"]]
    say(f"Scores on {report['rows']} unseen rows; calls and cost are per question; * is in the team.")
    say()
    say_table(
        ["", "accuracy %", "95% interval", *(key.replace("_f", " F") for key in f1_scores), "calls", "cost"],
        [
            [
                name,
                percent(line["accuracy"]),
                "-".join(map(percent, line["interval"])),
                *(percent(line[key]) for key in f1_scores),
                f"{round(line['calls'], 2):g}",
                dollars(line["cost"]),
            ]
            for name, line in lines.items()
        ],
    )
