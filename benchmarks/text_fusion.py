"""TOPLA-Summary on `evouna`, beside the same network with one member's reply and with none.

    python -m benchmarks.text_fusion DATA ROWS [VARIANT ...]

ROWS is how many labelled rows `fit` is given, or "all". Each variant trains for minutes.
"""

import sys
from dataclasses import replace
from time import monotonic

from benchmarks.pools import load, print_header, print_row, seen_and_unseen
from topla_lc.data.record_files import read_records
from topla_lc.fitting.evaluate import Trial, evaluate
from topla_lc.fitting.examples import labelled
from topla_lc.fitting.fit import Fitting
from topla_lc.fitting.settings import FitSettings
from topla_lc.members.panel import Panel
from topla_lc.members.spec import Member
from topla_lc.pipeline.job import Job
from topla_lc.tasks.spec import TaskSpec
from topla_lc.tasks.text_scores import TITLES, closest_reference

MODELS = ["gpt35", "chatgpt", "gpt4", "newbing"]
VARIANTS = {"pruned": {}, "whole": {"min_models": len(MODELS)}, "best": {"max_models": 1}, "none": {}}
TEXT = TaskSpec("text")


def panel_of(names):
    return Panel([Member(name, name=name, k=1) for name in names])


def without_replies(records):
    return list(
        read_records(
            {"question": r.question, "gold": r.gold, "outputs": {"nobody": {"samples": ["?"]}}} for r in records
        )
    )


def with_one_spelling(records):
    """Replies choose which accepted spelling is taught. Without them it would be the first, often an odd one."""
    rows = labelled(records, TEXT, panel_of(MODELS).members)
    said = [[answer for votes in row.votes_of(MODELS) for answer in votes.answers if answer] for row in rows]
    return [replace(row.record, gold=(closest_reference(row.gold, own),)) for row, own in zip(rows, said, strict=True)]


def print_line(title, line, *rest):
    interval = "-".join(f"{100 * end:.1f}" for end in line["interval"])
    print_row(title, *(100 * line[key] for key in TITLES), interval, *rest)


def main():
    seen, unseen = seen_and_unseen(load("evouna"), seed=0)
    seen = seen if sys.argv[2] == "all" else seen[: int(sys.argv[2])]
    print(f"{len(seen)} labelled rows, {len(unseen)} unseen")
    print_header("", *TITLES.values(), "F1's interval", "minutes to fit", "training")
    for variant in sys.argv[3:] or VARIANTS:
        panel, given, scored = panel_of(MODELS), seen, unseen
        if variant == "none":
            panel, given, scored = (
                panel_of(["nobody"]),
                without_replies(with_one_spelling(seen)),
                without_replies(unseen),
            )
        settings, started = FitSettings("summary", progress=True, **VARIANTS[variant]), monotonic()
        with Job(panel.scratch) as run:
            fitted = Fitting(given, TEXT, panel, settings).run(run)
            minutes = (monotonic() - started) / 60
            report = evaluate(run, Trial.on_new_rows(fitted, scored))
        if variant == "pruned":
            for name, line in (*report["members"].items(), ("central reply", report["vote"])):
                print_line(name, line, "", "")
        print_line(f"{variant}: {', '.join(report['team'])}", report["ensemble"], minutes, fitted.report["training"])
        print(report["uncertainty"], file=sys.stderr)


if __name__ == "__main__":
    main()
