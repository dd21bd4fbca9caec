"""The commands for an ensemble in production: drift, compare and suggest."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from topla_lc.chat.ensemble import ChatEnsemble
from topla_lc.cli import options as opt
from topla_lc.cli.output import note, say, say_json, say_table
from topla_lc.cli.recorded import Records
from topla_lc.cli.rows import Reading, Spending, log_or
from topla_lc.report.findings import dollars, percent

Log = Annotated[Path, Argument(metavar="RECORDS", help="A log, or other records. They need no labels.")]


def drift(
    folder: opt.Folder,
    source: Log,
    connection: opt.Connection,
    spending: Spending,
    reading: Reading,
    reference: Annotated[Path | None, Option(help="Records to compare with, in place of the fit's baseline.")] = None,
    as_json: opt.AsJson = False,
) -> None:
    """Compare the ensemble's behaviour on these records with that at its fit. The exit status is 1 if it drifted."""
    ensemble = connection.load(folder)
    with spending.job(folder, ensemble.deadline) as job:
        found = ensemble.drift(source, reference=reference, samples=job, **reading.arguments())
    if as_json:
        say_json(found)
    else:
        shown = [one for one in found["changes"] if one["moved"] or one["member"] is None]
        rows = [
            [one["measure"], one["member"] or "", f"{one['then']:.3g}", f"{one['now']:.3g}", "yes" * one["moved"]]
            for one in shown
        ]
        say_table(["measure", "member", "then", "now", "moved"], rows)
        against = f"on {found['rows']} questions, against {found['baseline_rows']} of the {found['baseline']}"
        cause = f"What moved most: {', '.join(found['members'])}." if found["members"] else "No one member stands out."
        say(f"\nIt has drifted {against}. {cause}" if found["drifted"] else f"\nNo drift shows {against}.")
    raise Exit(int(found["drifted"]))


def compare(
    first: opt.Folder,
    second: opt.Folder,
    source: Records,
    connection: opt.Connection,
    spending: Spending,
    reading: Reading,
    as_json: opt.AsJson = False,
) -> None:
    """Score two ensembles on the same rows. The exit status is 1 if the second is worse beyond noise."""
    old, new = connection.load(first, shares_pool=True), connection.load(second, shares_pool=True)
    with spending.job(log_or(source, second), old.deadline) as job:
        found = old.compare(new, source, samples=job, **reading.arguments())
    if as_json:
        say_json(found)
    else:
        lines = ((first, found["first"]), (second, found["second"]))
        rows = [
            [str(name), percent(one["score"]), percent(one["answered"]), f"{one['calls']:.2f}", dollars(one["cost"])]
            for name, one in lines
        ]
        say_table(["", "score %", "answered %", "calls", "cost"], rows)
        verdict = "is worse" if found["worse"] else "is better" if found["better"] else "differs by no more than noise"
        span = " to ".join(map(percent, found["interval"]))
        say(
            f"\nOn {found['rows']} rows that are new to both, the second {verdict}: "
            f"{percent(found['difference'])} points (95% interval {span}, p = {found['p']:.2g})."
        )
    raise Exit(int(found["worse"]))


def suggest(
    source: Log,
    task: opt.TaskName,
    out: Annotated[Path, Option(help="The sheet to write: a new .csv, .tsv or .xlsx file.")],
    answers: opt.Answers,
    reading: Reading,
    count: Annotated[int, Option("-n", min=1, help="How many rows to draw.")] = 50,
    seed: Annotated[int, Option(min=0, help="Fixes the draw.")] = 0,
) -> None:
    """Write a sheet of random rows to label. Fill its `gold` column, and give it to fit as --labels."""
    records = reading.records(source)
    # No member is called, so any name will do for rows that have no outputs.
    names = list(dict.fromkeys(name for record in records for name in record.outputs)) or ["none"]
    ensemble = ChatEnsemble(models=names, **answers.settings(task, opt.Members()))
    rows = ensemble.suggest_labels(records, count, out=out, seed=seed, **reading.beyond_the_file())
    note(f"wrote {len(rows)} rows to {out}; fill its `gold` column, and pass it to `topla fit` as --labels")
