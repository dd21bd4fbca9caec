"""The commands that put questions to members: ask, collect and predict."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from topla_lc.chat.ensemble import ChatEnsemble
from topla_lc.cli import options as opt
from topla_lc.cli.output import accounted_run, failures_in, name_addresses, note, say_decision, say_json
from topla_lc.data import Record
from topla_lc.errors import ToplaError, UsageError
from topla_lc.report.findings import counted
from topla_lc.tasks import TASK_NAMES


def ask(
    question: Annotated[list[str], Argument(metavar="[DIR] QUESTION")],
    *,
    task: Annotated[str | None, Option(help=f"What an answer is: {', '.join(TASK_NAMES)}. By default, text.")] = None,
    choices: opt.Choices = None,
    binding: opt.Binding,
    members: opt.Members,
    policy: opt.Policy,
    quorum: opt.Quorum = 1,
    adaptive: opt.Adaptive = False,
    judge: opt.Judge = None,
    fuser: opt.Fuser = None,
    as_json: opt.AsJson = False,
) -> None:
    """Put one question to a plain vote, or to the ensemble that is saved in DIR."""
    *folders, text = question
    if folders and (len(folders) > 1 or not Path(folders[0]).is_dir()):
        raise UsageError(f"there is no saved ensemble {' '.join(folders)!r:.80}; put a question in quotes")
    if not text.strip():
        raise UsageError("the question is empty")
    if folders:
        fixed = {"-m": members.models, "-k": members.k, "--temperature": members.temperature, "--judge": judge}
        fixed |= {"--max-tokens": members.max_tokens, "--probabilities": members.probabilities, "--fuser": fuser}
        if given := [option for option, value in fixed.items() if value is not None]:
            raise UsageError(f"a saved ensemble has its own models and settings; leave out {given[0]}")
        ensemble = members.load(Path(folders[0]), task)
    else:
        ensemble = ChatEnsemble(
            models=members.given(),
            task=task or "text",
            choices=choices,
            judge=members.judge(judge),
            fuser=members.helper(fuser),
            **members.defaults,
        )
    rules = {"quorum": max(quorum, ensemble.quorum), "adaptive": adaptive or ensemble.adaptive}
    ensemble = policy.applied_to(ensemble.model_copy(update=rules))
    row = Record(None, "the question", text, tuple(choices or ()) or None)
    decisions = ensemble.predict([row], progress=False, **binding.arguments())
    name_addresses()
    (decision,) = decisions
    if decision["status"] == "error":
        raise ToplaError(decision["reason"])
    del decision["id"]
    (say_json if as_json else say_decision)(decision)


def collect(
    questions: Annotated[Path, Argument(metavar="QUESTIONS", help="JSON Lines, CSV or xlsx.")],
    task: opt.TaskName,
    out: Annotated[Path, Option(help="The records to write, as JSON Lines.")],
    members: opt.Members,
    spending: opt.Spending,
    reading: opt.Reading,
    binding: opt.Binding,
    choices: opt.Choices = None,
) -> None:
    """Record what each model says to each question. Run it again to resume."""
    ensemble = ChatEnsemble(models=members.given(), task=task, choices=choices or None, **members.defaults)
    with accounted_run(spending, out) as run:
        written = ensemble.collect(questions, out, samples=run, **vars(reading), **binding.arguments())
    for name, causes in written["errors"].items():
        note(f"{name} lacks samples on {len(causes)} rows; run this again to get them. The first error: {causes[0]}")
    raise Exit(1 if written["errors"] else 0)


def predict(
    folder: opt.Folder,
    source: Annotated[Path, Argument(metavar="INPUT", help="Questions or records.")],
    connection: opt.Connection,
    policy: opt.Policy,
    spending: opt.Spending,
    reading: opt.Reading,
    binding: opt.Binding,
    task: opt.SavedTask = None,
) -> None:
    """Print a decision for each row, as JSON Lines. Run it again to resume."""
    ensemble = policy.applied_to(connection.load(folder, task))
    statuses, to_review, incomplete = Counter[str](), 0, 0
    with accounted_run(spending, folder, ensemble.deadline) as run:
        for line in ensemble.predict(source, samples=run, **vars(reading), **binding.arguments()):
            say_json(line, indent=None)
            statuses[line["status"]] += 1
            to_review += len(line.get("review", ()))
            incomplete += line["status"] != "error" and bool(failures_in(line))
    note(", ".join(f"{count} {status}" for status, count in statuses.most_common()))
    if incomplete:
        note(f"{counted(incomplete, 'row')} decided without some samples; each has the causes under `members`")
    if to_review:
        note(f"{counted(to_review, 'field')} to check; each row lists its own under `review`")
    raise Exit(1 if statuses["error"] else 0)
