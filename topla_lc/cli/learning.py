"""The commands that use gold answers: prune, fit, frontier, eval and tune, and the demo of a fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, Exit, Option

from topla_lc._util import require_local
from topla_lc.chat.ensemble import ChatEnsemble
from topla_lc.chat.rows import LabelledRows, Reading
from topla_lc.chat.sheet_samples import paid_for
from topla_lc.cli import options as opt
from topla_lc.cli.output import (
    accounted_run,
    log_or,
    note,
    say,
    say_coverage,
    say_frontier,
    say_json,
    say_report,
    say_table,
)
from topla_lc.cli.topic_options import Topics
from topla_lc.data import Record
from topla_lc.data.late_labels import with_labels
from topla_lc.data.record_files import read_records
from topla_lc.demo import EXAMPLES, MODELS, NEW_MESSAGE, ROWS
from topla_lc.errors import UsageError
from topla_lc.local.summary.settings import DEFAULT_BASE_MODEL
from topla_lc.members.addresses import check_addresses
from topla_lc.members.build import name_of, named_members
from topla_lc.members.replay import chosen, is_asked, is_replaced, mismatches, overridden, owed, recorded_members
from topla_lc.members.spec import Member
from topla_lc.pipeline.collecting import samples_beside
from topla_lc.report.findings import percent
from topla_lc.tasks import TASK_NAMES
from topla_lc.tasks.choice import Choice

Records = Annotated[Path, Argument(metavar="RECORDS", help="Rows with gold answers.")]
Subset = Annotated[str | None, Option("--models", help="Only these models of the records, separated by commas.")]
Seed = Annotated[int, Option(min=0, help="Fixes the split, the search and the training.")]
Report = Annotated[Path | None, Option("--report", metavar="FILE.html", help="Also write the report as a web page.")]
Match = Annotated[
    str | None,
    Option(metavar="best|MODEL", help="The cheapest point of the frontier that is as accurate as this member."),
]
MinAccuracy = Annotated[
    float | None, Option(help="The cheapest point of the frontier with this accuracy, from 0 to 1.")
]
ONLY_FOR_ASKING = ("models", "api_base", "temperature", "max_tokens", "timeout", "probabilities", "dry_run")
"""The options that `prune` lacks, as it only replays records."""


@dataclass(frozen=True)
class TeamLimits:
    min_models: Annotated[int | None, Option(min=1, help="The smallest team.")] = None
    max_models: Annotated[int | None, Option(min=1, help="The largest team.")] = None
    max_cost_per_question: Annotated[
        float | None, Option(min=0, help="The most that the team may cost, in dollars for an average question.")
    ] = None


@dataclass(frozen=True)
class Training:
    """Arguments of `ChatEnsemble.fit`."""

    method: Annotated[str, Option(help="auto, paper, vote or summary.")] = "auto"
    adaptive: opt.Adaptive = False
    match: Match = None
    min_accuracy: MinAccuracy = None
    max_rounds: Annotated[int | None, Option(min=1, help="Adaptive, with at most these rounds of calls.")] = None
    read_question: Annotated[bool, Option(help="Whether to learn from the questions' text.")] = True
    max_error: Annotated[float | None, Option(help="Answer only where the error rate is at most this.")] = None
    error_confidence: Annotated[float, Option(help="The chance that --max-error holds.")] = 0.9
    pool_fraction: Annotated[float, Option(help="Ask the whole pool only this share of the rows.")] = 1.0
    base_model: Annotated[
        str | None, Option(help=f"For summary: the LED or BART to start from, {DEFAULT_BASE_MODEL} by default.")
    ] = None
    epochs: Annotated[int | None, Option(min=1, help="For summary: the most passes over the rows.")] = None
    learning_rate: Annotated[float | None, Option(help="For summary: the highest learning rate.")] = None
    max_input_tokens: Annotated[int | None, Option(min=1, help="For summary: cut its input to this length.")] = None
    cross_validate: Annotated[
        bool, Option("--cross-validate", help="Repeat the fit on five splits, to score every row. No further calls.")
    ] = False
    seed: Seed = 0


def prune(
    source: Records,
    task: opt.TaskName,
    answers: opt.Answers,
    limits: TeamLimits,
    members: opt.Members,
    spending: opt.Spending,
    reading: opt.LabelReading,
    binding: opt.Binding,
    subset: Subset = None,
    method: Annotated[str, Option(help="auto or paper.")] = "auto",
    top: Annotated[int, Option(min=1, help="How many teams to list.")] = 5,
    seed: Seed = 0,
    as_json: opt.AsJson = False,
) -> None:
    """List the best teams. The figures are from the rows that chose them: fit scores on others."""
    bound = binding.arguments()
    records, pool = rows_and_pool(source, task, subset, members, reading)
    ensemble = ChatEnsemble(models=pool, **answers.settings(task, members))
    if members.allow or _makes_calls(records, ensemble):
        check_recorded_addresses(source, pool, members)
    with accounted_run(spending, source) as run:
        records = _with_outputs(source, records, ensemble.team)
        teams = ensemble.prune(records, method=method, top=top, seed=seed, samples=run, **vars(limits), **bound)
    if as_json:
        say_json(teams)
        return
    rows_read = LabelledRows.read(records, ensemble.team, False, cast(Reading, bound), None)
    is_by_overlap = rows_read.spec_for(ensemble._state).kind.is_free_text and not rows_read.judges_wholes
    measure = "central reply's F1" if is_by_overlap else "accuracy"
    rows = [[", ".join(t["models"]), *(f"{t[key]:.4f}" for key in ("diversity", "accuracy", "score"))] for t in teams]
    say_table(["team", "diversity", measure, "score"], rows)


def fit(
    source: Records,
    *,
    task: Annotated[str | None, Option(help=f"What an answer is: {', '.join(TASK_NAMES)}.")] = None,
    of_topics: Topics,
    answers: opt.Answers,
    out: Annotated[Path, Option(help="The folder to save the ensemble in.")],
    training: Training,
    limits: TeamLimits,
    policy: opt.Policy,
    members: opt.Members,
    spending: opt.Spending,
    reading: opt.LabelReading,
    binding: opt.Binding,
    subset: Subset = None,
    fuser: opt.Fuser = None,
    quorum: opt.Quorum = 1,
    page: Report = None,
    as_json: opt.AsJson = False,
) -> None:
    """Prune, train, save, and score on test rows. With -m or --pool, rows without outputs are asked."""
    if training.method == "summary" and fuser:
        raise UsageError("the summary method reads every reply itself, so it takes no adaptive asking or fuser")
    checkpoint = Path(f"{out.resolve()}.checkpoint") if training.method == "summary" else None
    records, pool = rows_and_pool(source, task := of_topics.task_name(task), subset, members, reading)
    own_task, spending = of_topics.as_labelled(task, source, reading.encoding, records, pool, spending)
    ensemble = ChatEnsemble(
        models=pool,
        **answers.settings(task, members) | ({} if isinstance(own_task, str) else {"task": own_task}),
        fuser=(chat_fuser := members.helper(fuser)),
        max_tokens=members.max_tokens,
        timeout=members.timeout,
        quorum=quorum,
    )
    ensemble = policy.applied_to(ensemble)
    if members.allow or _makes_calls(records, ensemble):
        check_recorded_addresses(source, pool, members)
    with accounted_run(spending, log_or(source, out), policy.deadline) as run:
        settings = vars(training) | vars(limits) | binding.arguments()
        settings["adaptive"] = training.adaptive or None  # So that a target can turn it on.
        fitted = ensemble.fit(records, checkpoint=checkpoint, out=out, report=page, samples=run, **settings)
        if checkpoint:
            checkpoint.unlink(missing_ok=True)
        (say_json if as_json else say_report)(fitted.report or {})
        called = filter(None, (*fitted.models, chat_fuser))
        places = (" at ".join(filter(None, (one.name or one.model, one.describe().get("api_base")))) for one in called)
        note(f"saved to {out}; it calls {', '.join(places)}")


def frontier(
    folder: opt.Folder,
    connection: opt.Connection,
    match: Match = None,
    min_accuracy: MinAccuracy = None,
    max_cost_per_question: Annotated[
        float | None, Option(min=0, metavar="DOLLARS", help="The most accurate point within this mean cost.")
    ] = None,
    out: Annotated[Path | None, Option(help="The folder to save the ensemble at that point in.")] = None,
    as_json: opt.AsJson = False,
) -> None:
    """List an adaptive fit's points of accuracy against cost, or choose another. It makes no calls."""
    ensemble = connection.load(folder, makes_calls=False)
    has_target = (match, min_accuracy, max_cost_per_question) != (None, None, None)
    if has_target:
        ensemble = ensemble.at(match=match, accuracy=min_accuracy, cost=max_cost_per_question)
    points = ensemble.frontier
    if out:
        ensemble.save(out)
    if as_json:
        say_json(points)
    else:
        say_frontier(ensemble.report or {}, points)
    if out or has_target:
        note(f"saved to {out}" if out else "nothing was saved; add --out DIR to keep this point")


def evaluate(
    folder: opt.Folder,
    source: Records,
    connection: opt.Connection,
    spending: opt.Spending,
    reading: opt.LabelReading,
    binding: opt.Binding,
    page: Report = None,
    task: opt.SavedTask = None,
    as_json: opt.AsJson = False,
) -> None:
    """Score a saved ensemble on rows that it was not fitted on. The exit status is 1 if they refute its error bound."""
    ensemble = connection.load(folder, task)
    usual = samples_beside(folder)
    if file := paid_for(source, ensemble._state, ensemble._panel, vars(spending) | vars(reading), usual):
        spending = replace(spending, samples=file)
    with accounted_run(spending, log_or(source, folder), ensemble.deadline) as run:
        report = ensemble.evaluate(source, report=page, samples=run, **vars(reading), **binding.arguments())
        if report["left_out"]:
            note(f"left out {report['left_out']} rows that the ensemble was fitted on")
        (say_json if as_json else say_report)(report)
        if not as_json:
            say_coverage(report)
    raise Exit(int(report.get("guarantee", {}).get("refuted", False)))


def tune(
    source: Records,
    task: opt.TaskName,
    answers: opt.Answers,
    members: opt.Members,
    spending: opt.Spending,
    reading: opt.LabelReading,
    binding: opt.Binding,
    temperatures: Annotated[
        list[float] | None, Option("--temperature", help="A temperature to ask the members at. Repeatable.")
    ] = None,
    wrong_cost: Annotated[float, Option(help="What a wrong answer costs, where a right one earns 1.")] = 1.0,
    subset: Subset = None,
    seed: Seed = 0,
    as_json: opt.AsJson = False,
) -> None:
    """Find a plain vote's abstention thresholds by cross-validation, and compare temperatures."""
    bound = binding.arguments()
    records, pool = rows_and_pool(source, task, subset, members, reading)
    ensemble = ChatEnsemble(models=pool, **answers.settings(task, members))
    if members.allow or temperatures or _makes_calls(records, ensemble):
        check_recorded_addresses(source, pool, members)
    with accounted_run(spending, source) as run:
        lines = ensemble.tune(
            records, temperatures=temperatures or (), wrong_cost=wrong_cost, seed=seed, samples=run, **bound
        )
    if as_json:
        say_json(lines)
        return
    say("Best first. Each threshold is from all rows, and its results are cross-validated.\n")
    plain, shares = ("temperature", "threshold", "gain", "auroc"), ("answered", "error", "accuracy")
    rows = []
    for line in lines:
        figures = ["-" if line[key] is None else f"{line[key]:.4g}" for key in plain]
        rows.append([line["rule"], *figures, *(percent(line[key]) for key in shares)])
    say_table(["rule", *plain, *(f"{key} %" for key in shares)], rows)


def rows_and_pool(
    source: Path, task: str, subset: str | None, members: opt.Members, reading: opt.LabelReading
) -> tuple[list[Record], Sequence[Member]]:
    """The members that the user gave, or else those of the records and the rows that have their outputs."""
    options = dict(vars(reading))
    labels = options.pop("labels")
    lists_options, records = task == Choice.name, list(read_records(source, **options))
    records = records if labels is None else with_labels(records, labels)
    names = None if subset is None else [name.strip() for name in subset.split(",") if name.strip()]
    recorded, defaults = recorded_members(records), members.defaults
    pool: Sequence[Member]
    if members.models or members.pool:
        given = [_like_recorded(member, recorded, defaults) for member in members.given()]
        pool = list(chosen({str(one.name): one for one in named_members(given, **defaults)}, names).values())
    elif recorded:
        recorded = chosen(recorded, names)
        pool = named_members([overridden(member, members.api_base, **defaults) for member in recorded.values()])
        records = _with_outputs(source, records, list(recorded))
    else:
        raise UsageError(f"{source} has no `outputs`: run `topla collect` on it first, or name the models with -m")
    for member in pool:
        twin = None if records[0].is_logged else recorded.get(str(member.name))
        for setting, value in (
            mismatches(member, twin, lists_options).items() if twin and not is_replaced(twin, member) else ()
        ):
            was = f"at most {value} samples" if setting == "k" else f"{setting} {value}"
            raise UsageError(f"{member.name} was recorded with {was}; run `topla collect` with the new setting first")
    return records, pool


def _makes_calls(records: Sequence[Record], ensemble: ChatEnsemble) -> bool:
    members, recorded = ensemble._panel.members, {name for record in records for name in record.outputs}
    return any(is_asked(record, members) or owed(record, members, recorded) for record in records)


def check_recorded_addresses(source: Path, pool: Sequence[Member], members: opt.Members) -> None:
    own = members.given() if members.models or members.pool else ()
    check_addresses(pool, source, members.allow or None, own, members.api_base)


def _like_recorded(member: Member, recorded: dict[str, Member], settings: dict[str, Any]) -> Member:
    """A member that is named only to give it a price or a key is otherwise as it was recorded."""
    twin = recorded.get(name_of(member))
    return member.with_defaults(**settings).over(twin) if twin else member


def _with_outputs(source: Path, records: Sequence[Record], names: Sequence[str]) -> list[Record]:
    answered = [r for r in records if any(name in r.outputs and r.outputs[name].samples for name in names)]
    if not answered:
        raise UsageError(f"no row of {source} has a sample of these models: run `topla collect` on it again")
    if len(answered) < len(records):
        note(f"left out {len(records) - len(answered)} rows with no outputs")
    return answered


def demo(
    message: Annotated[str, Argument(help="A tenant's message to route at the end.")] = NEW_MESSAGE,
    out: Annotated[Path | None, Option(help="Also save the ensemble to this folder.")] = None,
    page: Report = None,
) -> None:
    """Fit a small local model, under two prompts, to route tenants' messages. It needs no key, and downloads 310 MB."""
    require_local("the demo")
    note("Asking a small local model, under two prompts, to route tenants' messages (a model-labelled example set).")
    fitted = ChatEnsemble(models=MODELS, task="choice").fit(
        list(read_records(EXAMPLES))[:ROWS], adaptive=True, cross_validate=True, out=out, report=page
    )
    say_report(fitted.report or {})
    decision = fitted.invoke(message).response_metadata["ensemble"]
    say()
    say(f"New message: {message}")
    say(f"Answer: {decision['answer']} (confidence {decision['confidence']:.2f}, {decision['calls']} calls)")
    if out:
        note(f"saved to {out}")
