"""The commands that use gold answers: prune, fit, eval and tune."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from topla_lc.chat.ensemble import ChatEnsemble
from topla_lc.cli import options as opt
from topla_lc.cli.output import accounted_run, note, say, say_json, say_table
from topla_lc.cli.scores import say_coverage, say_report
from topla_lc.data.record import Record
from topla_lc.data.record_files import read_records
from topla_lc.errors import UsageError
from topla_lc.local.summary.settings import DEFAULT_BASE_MODEL
from topla_lc.members.build import named_members
from topla_lc.members.replay import chosen, mismatches, overridden, recorded_members
from topla_lc.members.spec import Member
from topla_lc.pipeline.collecting import samples_beside
from topla_lc.report.findings import percent
from topla_lc.tasks.spec import TaskSpec

Records = Annotated[Path, Argument(metavar="RECORDS", help="Rows with gold answers.")]
CostPerQuestion = Annotated[
    float | None, Option(min=0, help="The most that the team may cost, in dollars for an average question.")
]
Report = Annotated[Path | None, Option("--report", metavar="FILE.html", help="Also write the report as a web page.")]


def prune(
    source: Records,
    task: opt.TaskName,
    subset: opt.Subset = None,
    method: Annotated[str, Option(help="auto or paper.")] = "auto",
    min_models: opt.MinModels = None,
    max_models: opt.MaxModels = None,
    max_cost_per_question: CostPerQuestion = None,
    top: Annotated[int, Option(min=1, help="How many teams to list.")] = 5,
    choices: opt.Choices = None,
    k: opt.K = None,
    pool: opt.Pool = None,
    judge: opt.Judge = None,
    seed: opt.Seed = 0,
    samples: opt.Samples = None,
    max_cost: opt.MaxCost = None,
    as_json: opt.AsJson = False,
) -> None:
    """List the best teams. The figures are from the rows that chose them: fit scores on others."""
    records, members = _rows_and_members(source, task, subset, None, pool, None, k=k)
    ensemble = ChatEnsemble(models=members, task=task, choices=choices or None, judge=opt.judge_spec(judge, pool, None))
    with accounted_run(samples or samples_beside(source), max_cost, None) as run:
        teams = ensemble.prune(
            _with_outputs(source, records, ensemble.team),
            method=method,
            top=top,
            min_models=min_models,
            max_models=max_models,
            max_cost_per_question=max_cost_per_question,
            seed=seed,
            samples=run,
        )
    if as_json:
        say_json(teams)
    else:
        columns = ("diversity", "accuracy", "score")
        header = [
            "team",
            "diversity",
            "central reply's F1" if TaskSpec(task).kind.is_free_text else "accuracy",
            "score",
        ]
        say_table(header, [[", ".join(t["models"]), *(f"{t[key]:.4f}" for key in columns)] for t in teams])


def fit(
    source: Records,
    task: opt.TaskName,
    out: Annotated[Path, Option(help="The folder to save the ensemble in.")],
    subset: opt.Subset = None,
    k: opt.K = None,
    method: Annotated[str, Option(help="auto, paper, vote or summary.")] = "auto",
    min_models: opt.MinModels = None,
    max_models: opt.MaxModels = None,
    max_cost_per_question: CostPerQuestion = None,
    adaptive: opt.Adaptive = False,
    max_error: Annotated[float | None, Option(help="Answer only where the error rate is at most this.")] = None,
    error_confidence: Annotated[float, Option(help="The chance that --max-error holds.")] = 0.9,
    base_model: Annotated[
        str | None, Option(help=f"For summary: the LED or BART to start from, {DEFAULT_BASE_MODEL} by default.")
    ] = None,
    epochs: Annotated[int | None, Option(min=1, help="For summary: the most passes over the rows.")] = None,
    learning_rate: Annotated[float | None, Option(help="For summary: the highest learning rate.")] = None,
    max_input_tokens: Annotated[int | None, Option(min=1, help="For summary: cut its input to this length.")] = None,
    seed: opt.Seed = 0,
    choices: opt.Choices = None,
    judge: opt.Judge = None,
    fuser: opt.Fuser = None,
    quorum: opt.Quorum = 1,
    deadline: opt.Deadline = None,
    min_confidence: opt.MinConfidence = None,
    max_entropy: opt.MaxEntropy = None,
    min_margin: opt.MinMargin = None,
    max_support: opt.MaxSupport = None,
    models: opt.Models = None,
    pool: opt.Pool = None,
    pool_fraction: Annotated[float, Option(help="Ask the whole pool only this share of the rows.")] = 1.0,
    api_base: opt.ApiBase = None,
    temperature: opt.Temperature = None,
    max_tokens: opt.MaxTokens = None,
    timeout: opt.Timeout = None,
    probabilities: opt.Probabilities = None,
    samples: opt.Samples = None,
    max_cost: opt.MaxCost = None,
    dry_run: opt.DryRun = False,
    page: Report = None,
    as_json: opt.AsJson = False,
) -> None:
    """Prune, train, save, and score on test rows. With -m or --pool, rows without outputs are asked."""
    if method == "summary" and fuser:
        raise UsageError("the summary method reads every reply itself, so it takes no adaptive asking or fuser")
    checkpoint = Path(f"{out.resolve()}.checkpoint") if method == "summary" else None
    sampling = {"k": k, "temperature": temperature, "max_tokens": max_tokens, "probabilities": probabilities}
    records, members = _rows_and_members(source, task, subset, models, pool, api_base, timeout=timeout, **sampling)
    ensemble = ChatEnsemble(
        models=members,
        task=task,
        choices=choices or None,
        judge=opt.judge_spec(judge, pool, api_base),
        fuser=(chat_fuser := opt.helper_spec(fuser, pool, api_base)),
        max_tokens=max_tokens,
        timeout=timeout,
        quorum=quorum,
    )
    ensemble = opt.with_given(ensemble, deadline, min_confidence, max_entropy, min_margin, max_support)
    with accounted_run(samples or samples_beside(out), max_cost, deadline, dry_run) as run:
        fitted = ensemble.fit(
            records,
            method=method,
            min_models=min_models,
            max_models=max_models,
            max_cost_per_question=max_cost_per_question,
            adaptive=adaptive,
            max_error=max_error,
            error_confidence=error_confidence,
            pool_fraction=pool_fraction,
            base_model=base_model,
            epochs=epochs,
            learning_rate=learning_rate,
            max_input_tokens=max_input_tokens,
            checkpoint=checkpoint,
            seed=seed,
            out=out,
            report=page,
            samples=run,
        )
        if checkpoint:
            checkpoint.unlink(missing_ok=True)
        _note_unlabelled(records)
        (say_json if as_json else say_report)(fitted.report or {})
        called = filter(None, (*fitted.models, chat_fuser))
        places = (" at ".join(filter(None, (one.name or one.model, one.describe().get("api_base")))) for one in called)
        note(f"saved to {out}; it calls {', '.join(places)}")


def evaluate(
    folder: opt.Folder,
    source: Records,
    pool: opt.Pool = None,
    api_base: opt.ApiBase = None,
    timeout: opt.Timeout = None,
    samples: opt.Samples = None,
    max_cost: opt.MaxCost = None,
    dry_run: opt.DryRun = False,
    page: Report = None,
    as_json: opt.AsJson = False,
) -> None:
    """Score a saved ensemble beside its members and their plain vote, on rows that it was not fitted on."""
    ensemble, records = opt.load_ensemble(folder, pool, api_base, timeout), list(read_records(source))
    with accounted_run(samples or samples_beside(folder), max_cost, ensemble.deadline, dry_run) as run:
        report = ensemble.evaluate(records, report=page, samples=run)
    _note_unlabelled(records)
    if report["left_out"]:
        note(f"left out {report['left_out']} rows that the ensemble was fitted on")
    if as_json:
        say_json(report)
    else:
        say_report(report)
        say_coverage(report)


def tune(
    source: Records,
    task: opt.TaskName,
    temperatures: Annotated[
        list[float] | None, Option("--temperature", help="A temperature to ask the members at. Repeatable.")
    ] = None,
    wrong_cost: Annotated[float, Option(help="What a wrong answer costs, where a right one earns 1.")] = 1.0,
    subset: opt.Subset = None,
    k: opt.K = None,
    choices: opt.Choices = None,
    judge: opt.Judge = None,
    seed: opt.Seed = 0,
    models: opt.Models = None,
    pool: opt.Pool = None,
    api_base: opt.ApiBase = None,
    max_tokens: opt.MaxTokens = None,
    timeout: opt.Timeout = None,
    probabilities: opt.Probabilities = None,
    samples: opt.Samples = None,
    max_cost: opt.MaxCost = None,
    dry_run: opt.DryRun = False,
    as_json: opt.AsJson = False,
) -> None:
    """Find a plain vote's abstention thresholds by cross-validation, and compare temperatures."""
    sampling = {"k": k, "max_tokens": max_tokens, "probabilities": probabilities, "timeout": timeout}
    records, members = _rows_and_members(source, task, subset, models, pool, api_base, **sampling)
    judging = opt.judge_spec(judge, pool, api_base)
    ensemble = ChatEnsemble(models=members, task=task, choices=choices or None, judge=judging)
    with accounted_run(samples or samples_beside(source), max_cost, None, dry_run) as run:
        lines = ensemble.tune(records, temperatures=temperatures or (), wrong_cost=wrong_cost, seed=seed, samples=run)
    if as_json:
        say_json(lines)
        return
    say("Best first. Each threshold is from all rows, and its results are cross-validated.\n")
    plain, shares = ("temperature", "threshold", "gain", "auroc"), ("answered", "error", "accuracy")
    say_table(
        ["rule", *plain, *(f"{key} %" for key in shares)],
        [
            [
                line["rule"],
                *("-" if line[key] is None else f"{line[key]:.4g}" for key in plain),
                *(percent(line[key]) for key in shares),
            ]
            for line in lines
        ],
    )


def _rows_and_members(
    source: Path,
    task: str,
    subset: str | None,
    models: Sequence[str] | None,
    pool: Path | None,
    api_base: str | None,
    **settings: Any,
) -> tuple[list[Record], Sequence[Member]]:
    """The members that the user gave, or else those of the records and the rows that have their outputs."""
    lists_options, records = TaskSpec(task).lists_options, list(read_records(source))
    recorded = recorded_members(records)
    members: Sequence[Member]
    if models or pool:
        given = [_like_recorded(m, recorded, settings) for m in opt.given_members(models, pool, api_base)]
        members = list(
            chosen({str(m.name): m for m in named_members(given, **settings)}, opt.names_in(subset)).values()
        )
    elif recorded:
        recorded = chosen(recorded, opt.names_in(subset))
        members = named_members([overridden(member, api_base, **settings) for member in recorded.values()])
        records = _with_outputs(source, records, list(recorded))
    else:
        raise UsageError(f"{source} has no `outputs`: run `topla collect` on it first, or name the models with -m")
    for member in members:
        twin = recorded.get(str(member.name))
        for setting, value in mismatches(member, twin, lists_options).items() if twin else ():
            was = f"at most {value} samples" if setting == "k" else f"{setting} {value}"
            raise UsageError(f"{member.name} was recorded with {was}; run `topla collect` with the new setting first")
    return records, members


def _like_recorded(member: Member, recorded: dict[str, Member], settings: dict[str, Any]) -> Member:
    """A member that is named only to give it a price or a key is otherwise as it was recorded."""
    twin = recorded.get(member.name or member.model)
    return member.with_defaults(**settings).over(twin) if twin else member


def _with_outputs(source: Path, records: Sequence[Record], names: Sequence[str]) -> list[Record]:
    answered = [r for r in records if any(name in r.outputs and r.outputs[name].samples for name in names)]
    if not answered:
        raise UsageError(f"no row of {source} has a sample of these models: run `topla collect` on it again")
    if len(answered) < len(records):
        note(f"left out {len(records) - len(answered)} rows with no outputs")
    return answered


def _note_unlabelled(records: Sequence[Record]) -> None:
    unlabelled = [record for record in records if record.gold is None]
    if 0 < len(unlabelled) < len(records):
        note(f"left out {len(unlabelled)} rows with no gold answer; the first is {unlabelled[0].where}")
