"""The commands that use gold answers: prune, fit, eval and tune."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from topla_lc.cli import options as opt
from topla_lc.cli.output import accounted_run, note, say, say_json, say_plan, say_table
from topla_lc.cli.scores import say_coverage, say_report
from topla_lc.data.record import Record
from topla_lc.data.record_files import read_records
from topla_lc.decide.abstention import Abstention
from topla_lc.errors import UsageError
from topla_lc.fitting.briefing import brief_for
from topla_lc.fitting.evaluate import Evaluation
from topla_lc.fitting.examples import judge_within, labelled
from topla_lc.fitting.fit import Fitting, choose_recipe
from topla_lc.fitting.paper import top_teams
from topla_lc.fitting.settings import FitSettings
from topla_lc.fitting.splits import check_enough
from topla_lc.fitting.tuning import Tuning
from topla_lc.local.summary.settings import DEFAULT_BASE_MODEL, SummarySettings
from topla_lc.members.build import named_members
from topla_lc.members.panel import Panel
from topla_lc.members.replay import chosen, mismatches, recorded_members
from topla_lc.members.spec import Member
from topla_lc.pipeline import saved
from topla_lc.pipeline.collecting import samples_beside
from topla_lc.pipeline.fusers.chat import ChatFuser
from topla_lc.pipeline.state import Fitted
from topla_lc.report import write_page
from topla_lc.report.findings import percent
from topla_lc.tasks import Choice, Text

Records = Annotated[Path, Argument(metavar="RECORDS", help="Rows with gold answers.")]
CostPerQuestion = Annotated[float | None, Option(min=0, help="The dearest team, in dollars for an average question.")]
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
    if method not in ("auto", "paper"):
        raise UsageError(f"unknown method {method!r}; the methods are auto, paper")
    settings = FitSettings(method, max_models, max_cost_per_question, seed=seed, progress=True, min_models=min_models)
    framing = opt.framing_of(task, choices, opt.judge_spec(judge, pool, None))
    records, panel = _rows_and_panel(source, task, subset, None, pool, None, k=k)
    framing = framing.with_choices_from(records)
    settings.check(framing, panel)
    examples = [
        example for example in labelled(records, framing, settings.priced(panel, records)) if example.is_replayed
    ]
    brief = brief_for(examples, examples, panel.members, settings)
    teams: Sequence[Any]
    with accounted_run(samples or samples_beside(source), max_cost, None) as run:
        judge_within(examples, framing, run)
        if method == "paper":
            teams = top_teams(examples, brief, top)
        else:
            check_enough(examples, "prune")
            recipe = choose_recipe(settings, examples, brief, Fitted.untrained(framing, panel).decider)
            teams = recipe.teams[:top]
            for remark in recipe.notes:
                note(remark)
    if as_json:
        say_json(teams)
    else:
        columns = ("diversity", "accuracy", "score")
        header = ["team", "diversity", "central reply's F1" if task == Text.name else "accuracy", "score"]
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
    """Prune, train, save, and score on rows kept apart. With -m or --pool, rows without outputs are asked."""
    checkpoint = Path(f"{out.resolve()}.checkpoint") if method == "summary" else None
    chat_fuser = opt.helper_spec(fuser, pool, api_base)
    settings = FitSettings(
        method=method,
        min_models=min_models,
        fuser=ChatFuser(chat_fuser, max_tokens=max_tokens, timeout=timeout) if chat_fuser else None,
        summary=SummarySettings(base_model, epochs, learning_rate, max_input_tokens, checkpoint),
        max_models=max_models,
        max_cost_per_question=max_cost_per_question,
        adaptive=adaptive,
        max_error=max_error,
        error_confidence=error_confidence,
        pool_fraction=pool_fraction,
        seed=seed,
        quorum=quorum,
        abstention=Abstention(min_confidence, max_entropy, min_margin, max_support),
        progress=True,
    )
    framing = opt.framing_of(task, choices, opt.judge_spec(judge, pool, api_base))
    saved.check_destination(out)
    _check_page(page)
    sampling = {"k": k, "temperature": temperature, "max_tokens": max_tokens, "probabilities": probabilities}
    records, panel = _rows_and_panel(source, task, subset, models, pool, api_base, timeout=timeout, **sampling)
    fitting = Fitting(records, framing, panel, settings)
    if page and not fitting.examples:
        raise UsageError("no row has a `gold` answer, so there is no report to write")
    _note_unlabelled(records)
    with accounted_run(samples or samples_beside(out), max_cost, deadline) as run:
        if dry_run:
            say_plan(fitting.plan(run))
            return
        fitted = fitting.run(run)
        team = [panel.members[name] for name in fitted.decider.team]
        saved.save(saved.Saved(team, fitted, deadline), out)
        if checkpoint:
            checkpoint.unlink(missing_ok=True)
        (say_json if as_json else say_report)(fitted.report)
        called = [*team, *([settings.fuser.member] if isinstance(settings.fuser, ChatFuser) else [])]
        places = (" at ".join(filter(None, (member.name, member.describe().get("api_base")))) for member in called)
        note(f"saved to {out}; it calls {', '.join(places)}")
        if page:
            write_page(page, fitting.rows.test, fitted, fitted.report)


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
    _check_page(page)
    stored = opt.load_ensemble(folder, pool, api_base, timeout)
    records = list(read_records(source))
    evaluation = Evaluation(records, stored.fitted, Panel(named_members(stored.members)))
    _note_unlabelled(records)
    with accounted_run(samples or samples_beside(folder), max_cost, stored.deadline) as run:
        if dry_run:
            say_plan(evaluation.plan(run))
            return
        report = evaluation.run(run, progress=True)
        if report["left_out"]:
            note(f"left out {report['left_out']} rows that the ensemble was fitted on")
        if as_json:
            say_json(report)
        else:
            say_report(report)
            say_coverage(report)
        if page:
            write_page(page, evaluation.examples, stored.fitted, report)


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
    framing = opt.framing_of(task, choices, opt.judge_spec(judge, pool, api_base))
    sampling = {"k": k, "max_tokens": max_tokens, "probabilities": probabilities, "timeout": timeout}
    records, panel = _rows_and_panel(source, task, subset, models, pool, api_base, **sampling)
    tuning = Tuning(records, Fitted.untrained(framing, panel), panel, temperatures or (), wrong_cost, seed)
    with accounted_run(samples or samples_beside(source), max_cost, None) as run:
        if dry_run:
            say_plan(tuning.plan(run))
            return
        lines = tuning.run(run, progress=True)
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


def _rows_and_panel(
    source: Path,
    task: str,
    subset: str | None,
    models: Sequence[str] | None,
    pool: Path | None,
    api_base: str | None,
    **settings: Any,
) -> tuple[list[Record], Panel]:
    """The members that the user gave, or else those of the records and the rows that have their outputs."""
    records = list(read_records(source))
    recorded = recorded_members(records)
    members: Sequence[Member]
    if models or pool:
        given = [_like_recorded(m, recorded, settings) for m in opt.given_members(models, pool, api_base)]
        members = list(
            chosen({str(m.name): m for m in named_members(given, **settings)}, opt.names_in(subset)).values()
        )
    elif recorded:
        recorded = chosen(recorded, opt.names_in(subset))
        members = named_members(opt.overridden(list(recorded.values()), api_base, **settings))
        answered = [r for r in records if any(name in r.outputs and r.outputs[name].samples for name in recorded)]
        if not answered:
            raise UsageError(f"no row of {source} has a sample of these models: run `topla collect` on it again")
        if len(answered) < len(records):
            note(f"left out {len(records) - len(answered)} rows with no outputs")
        records = answered
    else:
        raise UsageError(f"{source} has no `outputs`: run `topla collect` on it first, or name the models with -m")
    for member in members:
        twin = recorded.get(str(member.name))
        for setting, value in mismatches(member, twin, task == Choice.name).items() if twin else ():
            was = f"at most {value} samples" if setting == "k" else f"{setting} {value}"
            raise UsageError(f"{member.name} was recorded with {was}; run `topla collect` with the new setting first")
    return records, Panel(members)


def _like_recorded(member: Member, recorded: dict[str, Member], settings: dict[str, Any]) -> Member:
    """A member that is named only to give it a price or a key is otherwise as it was recorded."""
    twin = recorded.get(member.name or member.model)
    return member.with_defaults(**settings).over(twin) if twin else member


def _check_page(page: Path | None) -> None:
    if page and (page.suffix.lower() not in (".html", ".htm") or page.is_dir()):
        raise UsageError(f"the report is a web page: name an .html file, not {page}")
    if page and not page.parent.is_dir():
        raise UsageError(f"cannot write {page}: there is no folder {page.parent}")


def _note_unlabelled(records: Sequence[Record]) -> None:
    unlabelled = [record for record in records if record.gold is None]
    if 0 < len(unlabelled) < len(records):
        note(f"left out {len(unlabelled)} rows with no gold answer; the first is {unlabelled[0].where}")
