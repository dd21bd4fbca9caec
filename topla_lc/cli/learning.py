"""The commands that use gold answers: prune, fit and eval."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from topla_lc import saved
from topla_lc.cli import options as opt
from topla_lc.cli.output import accounted_run, note, say_json, say_plan, say_report, say_table
from topla_lc.collecting import samples_beside
from topla_lc.errors import UsageError
from topla_lc.fitting.evaluate import Evaluation
from topla_lc.fitting.examples import labelled
from topla_lc.fitting.fit import FitSettings, Fitting
from topla_lc.fitting.paper import top_teams
from topla_lc.framing import Framing
from topla_lc.members.build import named_members
from topla_lc.members.spec import Member
from topla_lc.panel import Panel
from topla_lc.records.files import read_records
from topla_lc.records.record import Record
from topla_lc.replay import chosen, recorded_members

Records = Annotated[Path, Argument(metavar="RECORDS", help="Rows with gold answers.")]


def prune(
    source: Records,
    task: opt.TaskName,
    subset: opt.Subset = None,
    method: opt.Method = "paper",
    max_models: opt.MaxModels = None,
    top: Annotated[int, Option(min=1, help="How many teams to list.")] = 5,
    choices: opt.Choices = None,
    k: opt.K = None,
    seed: opt.Seed = 0,
    as_json: opt.AsJson = False,
) -> None:
    """List the best teams. The figures are from the rows that chose them: fit scores on others."""
    if method != "paper":
        raise UsageError(f"unknown method {method!r}; prune has paper")
    framing = Framing(task, tuple(choices) if choices else None)
    records, members = _recorded(source, subset, k)
    examples = labelled(records, framing.with_choices_from(records), {str(member.name): member for member in members})
    teams = top_teams(examples, [str(member.name) for member in members], max_models, top, seed, progress=True)
    if as_json:
        return say_json(teams)
    columns = ("diversity", "accuracy", "score")
    say_table(["team", *columns], [[", ".join(t["models"]), *(f"{t[key]:.4f}" for key in columns)] for t in teams])


def fit(
    source: Records,
    task: opt.TaskName,
    out: Annotated[Path, Option(help="The folder to save the ensemble in.")],
    subset: opt.Subset = None,
    k: opt.K = None,
    method: opt.Method = "paper",
    max_models: opt.MaxModels = None,
    seed: opt.Seed = 0,
    choices: opt.Choices = None,
    quorum: opt.Quorum = 1,
    deadline: opt.Deadline = None,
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
    as_json: opt.AsJson = False,
) -> None:
    """Prune, train, save, and score on rows kept apart. With -m or --pool, rows without outputs are asked."""
    settings = FitSettings(method, max_models, pool_fraction, seed, quorum, progress=True)
    framing = Framing(task, tuple(choices) if choices else None)
    saved.check_destination(out)
    sampling = {"temperature": temperature, "max_tokens": max_tokens, "probabilities": probabilities}
    if models or pool:
        records = list(read_records(source))
        given = named_members(opt.given_members(models, pool, api_base), k=k, timeout=timeout, **sampling)
        members = list(chosen({str(member.name): member for member in given}, opt.names_in(subset)).values())
    else:
        records, members = _recorded(source, subset, k)
        members = named_members(opt.overridden(members, api_base, timeout=timeout, **sampling))
    panel = Panel(members)
    panel.check_quorum(quorum)
    fitting = Fitting(records, framing, panel, settings)
    _note_unlabelled(records)
    with accounted_run(samples or samples_beside(out), max_cost, deadline) as run:
        if dry_run:
            return say_plan(fitting.plan(run))
        fitted = fitting.run(run)
    saved.save(saved.Saved([panel.members[name] for name in fitted.decider.team], fitted, deadline), out)
    (say_json if as_json else say_report)(fitted.report)
    team = (
        f"{name} at {base}" if (base := panel.members[name].describe().get("api_base")) else name
        for name in fitted.decider.team
    )
    note(f"saved to {out}; it calls {', '.join(team)}")


def evaluate(
    folder: opt.Folder,
    source: Records,
    pool: opt.Pool = None,
    api_base: opt.ApiBase = None,
    timeout: opt.Timeout = None,
    samples: opt.Samples = None,
    max_cost: opt.MaxCost = None,
    dry_run: opt.DryRun = False,
    as_json: opt.AsJson = False,
) -> None:
    """Score a saved ensemble beside its members and their plain vote, on rows that it was not fitted on."""
    stored = opt.load_ensemble(folder, pool, api_base, timeout)
    records = list(read_records(source))
    evaluation = Evaluation(records, stored.fitted, Panel(named_members(stored.members)))
    _note_unlabelled(records)
    with accounted_run(samples or samples_beside(folder), max_cost, stored.deadline) as run:
        if dry_run:
            return say_plan(evaluation.plan(run))
        report = evaluation.run(run, progress=True)
    if report["left_out"]:
        note(f"left out {report['left_out']} rows that the ensemble was fitted on")
    (say_json if as_json else say_report)(report)


def _recorded(source: Path, subset: str | None, k: int | None) -> tuple[list[Record], list[Member]]:
    """The rows that have outputs, and the members that gave them."""
    records = list(read_records(source))
    members = recorded_members(records)
    if not members:
        raise UsageError(f"{source} has no `outputs`: run `topla collect` on it first, or give fit models with -m")
    members = chosen(members, opt.names_in(subset))
    for name, member in members.items():
        if k and k > (member.k or 1) and member.probabilities is False:
            raise UsageError(f"-k is {k}, but the records have at most {member.k} samples of {name}")
    answered = [r for r in records if any(name in r.outputs and r.outputs[name].samples for name in members)]
    if len(answered) < len(records):
        note(f"left out {len(records) - len(answered)} rows with no outputs")
    return answered, opt.overridden(list(members.values()), None, k=k)


def _note_unlabelled(records: Sequence[Record]) -> None:
    if unlabelled := [record for record in records if not record.gold]:
        note(f"left out {len(unlabelled)} rows with no gold answer; the first is {unlabelled[0].where}")
