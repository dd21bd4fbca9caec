"""The commands that put questions to members: ask, collect and predict."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from topla_lc.chat.ensemble import ChatEnsemble
from topla_lc.cli import options as opt
from topla_lc.cli.output import accounted_run, note, say_decision, say_json
from topla_lc.errors import UsageError


def ask(
    question: Annotated[str, Argument(metavar="QUESTION")],
    *,
    task: opt.TaskName = "text",
    choices: opt.Choices = None,
    members: opt.Members,
    policy: opt.Policy,
    quorum: opt.Quorum = 1,
    adaptive: opt.Adaptive = False,
    judge: opt.Judge = None,
    fuser: opt.Fuser = None,
    as_json: opt.AsJson = False,
) -> None:
    """Put one question to a plain vote."""
    if not question.strip():
        raise UsageError("the question is empty")
    ensemble = ChatEnsemble(
        models=members.given(),
        task=task,
        choices=choices,
        quorum=quorum,
        adaptive=adaptive,
        judge=members.judge(judge),
        fuser=members.helper(fuser),
        **members.defaults,
        **vars(policy),
    )
    decision = ensemble.invoke(question).response_metadata["ensemble"]
    (say_json if as_json else say_decision)(decision)


def collect(
    questions: Annotated[Path, Argument(metavar="QUESTIONS", help="JSON Lines, CSV or xlsx.")],
    task: opt.TaskName,
    out: Annotated[Path, Option(help="The records to write, as JSON Lines.")],
    members: opt.Members,
    spending: opt.Spending,
    reading: opt.Reading,
    choices: opt.Choices = None,
) -> None:
    """Record what each model says to each question. Run it again to resume."""
    ensemble = ChatEnsemble(models=members.given(), task=task, choices=choices or None, **members.defaults)
    with accounted_run(spending, out) as run:
        written = ensemble.collect(questions, out, samples=run, **vars(reading))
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
) -> None:
    """Print a decision for each row, as JSON Lines. Run it again to resume."""
    ensemble = policy.applied_to(connection.load(folder))
    statuses: Counter[str] = Counter()
    with accounted_run(spending, folder, ensemble.deadline) as run:
        for line in ensemble.predict(source, samples=run, **vars(reading)):
            say_json(line, indent=None)
            statuses[line["status"]] += 1
    note(", ".join(f"{count} {status}" for status, count in statuses.most_common()))
    raise Exit(1 if statuses["error"] else 0)
