"""The commands that put questions to members: ask, check, collect and predict."""

import json
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TextIO

from typer import Argument, Exit, Option

from topla_lc._util import replacing
from topla_lc.chat.ensemble import ChatEnsemble
from topla_lc.cli import options as opt
from topla_lc.cli.binding import Binding
from topla_lc.cli.output import failures_in, note, say_check, say_decision, say_json
from topla_lc.cli.rows import Reading, Spending
from topla_lc.data import Record
from topla_lc.errors import ToplaError, UsageError
from topla_lc.pipeline.decision import NOT_RECORDED
from topla_lc.report.findings import counted


@dataclass(frozen=True, kw_only=True)
class Asked:
    """The ensemble to ask: a saved one, or a plain vote."""

    task: opt.PlainTask = None
    members: opt.Members
    answers: opt.Answers
    policy: opt.Policy
    quorum: opt.Quorum = 1
    adaptive: opt.Adaptive = False
    fuser: opt.Fuser = None

    def ensemble(self, folders: Sequence[str]) -> ChatEnsemble:
        answers, members = self.answers, self.members
        if folders and (len(folders) > 1 or not Path(folders[0]).is_dir()):
            raise UsageError(f"there is no saved ensemble {' '.join(folders)!r:.80}; put a question in quotes")
        if folders:
            helpers = {"--judge": answers.judge, "--reader": answers.reader, "--fuser": self.fuser}
            fixed = {**helpers, "--scale": answers.scale, "--permute": answers.permute or None}
            ensemble = members.load_fixed(Path(folders[0]), fixed, self.task)
        else:
            settings = answers.settings(self.task or "text", members) | members.defaults
            ensemble = ChatEnsemble(models=members.given(), fuser=members.helper(self.fuser), **settings)
        rules = {"quorum": max(self.quorum, ensemble.quorum), "adaptive": self.adaptive or ensemble.adaptive}
        return self.policy.applied_to(ensemble.model_copy(update=rules))

    def decision(self, folders: Sequence[str], question: str, reply: str | None, binding: Binding) -> dict[str, Any]:
        ensemble = self.ensemble(folders)
        if not question.strip():
            raise UsageError("the question is empty")
        row = Record(None, "the question", question, tuple(self.answers.choices or ()) or None, fields={"reply": reply})
        check = None if reply is None else "reply"
        (decision,) = ensemble.predict([row], check=check, progress=False, **binding.arguments())
        if decision["status"] == "error":
            raise ToplaError(decision["reason"])
        del decision["id"]
        return decision


def ask(
    question: Annotated[list[str], Argument(metavar="[DIR] QUESTION")],
    asked: Asked,
    binding: Binding,
    as_json: opt.AsJson = False,
) -> None:
    """Put one question to a plain vote, or to the ensemble that is saved in DIR."""
    *folders, text = question
    (say_json if as_json else say_decision)(asked.decision(folders, text, None, binding))


def check(
    given: Annotated[list[str], Argument(metavar="[DIR] QUESTION REPLY | DIR RECORDS")],
    asked: Asked,
    spending: Spending,
    reading: Reading,
    reply_column: Annotated[str, Option(help="The column of RECORDS that holds the replies.")] = "reply",
    as_json: opt.AsJson = False,
) -> None:
    """Print the chance that a reply is right, or a decision on each row's reply as JSON Lines."""
    if len(given) < 2:
        raise UsageError("give a question and the reply to check, or a saved ensemble and a file of them")
    *folders, question, reply = given
    if not (folders or asked.members.models) and os.path.isdir(question):  # noqa: PTH112  # Path's raises on a long text.
        ensemble = asked.ensemble([question])
        _say_decisions(ensemble, Path(question), Path(reply), spending, check=reply_column, **reading.arguments())
    elif spending != Spending():
        raise UsageError("--samples, --max-cost and --dry-run are for a file of rows")
    else:
        (say_json if as_json else say_check)(asked.decision(folders, question, reply, reading.binding))


def collect(
    questions: Annotated[Path, Argument(metavar="QUESTIONS", help="JSON Lines, CSV or xlsx.")],
    task: opt.TaskName,
    out: Annotated[Path, Option(help="The records to write, as JSON Lines.")],
    members: opt.Members,
    spending: Spending,
    reading: Reading,
    answers: opt.Answers,
    batch: opt.Batch = False,
) -> None:
    """Record what each model says to each question. Run it again to resume."""
    ensemble = ChatEnsemble(models=members.given(), **answers.settings(task, members), **members.defaults)
    with spending.job(out) as job:
        written = ensemble.collect(questions, out, batch=batch, samples=job, **reading.arguments())
    for name, causes in written["errors"].items():
        note(f"{name} lacks samples on {len(causes)} rows; run this again to get them. The first error: {causes[0]}")
    raise Exit(1 if written["errors"] else 0)


def predict(
    folder: opt.Folder,
    source: Annotated[Path, Argument(metavar="INPUT", help="Questions or records.")],
    connection: opt.Connection,
    policy: opt.Policy,
    spending: Spending,
    reading: Reading,
    task: opt.SavedTask = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the decisions to this file, whole or not at all.")
    ] = None,
) -> None:
    """Print a decision for each row, as JSON Lines. Run it again to resume, or to get what failed."""
    if out and (out.is_dir() or out.resolve() == source.resolve() or folder.resolve() in out.resolve().parents):
        raise UsageError(f"--out must be a file other than the input and outside the ensemble's folder, not {out}")
    if out and out.suffix.lower() in (".csv", ".tsv", ".xlsx", ".gz"):
        raise UsageError(f"decisions are written as JSON Lines; name a file such as {out.with_suffix('.jsonl').name}")
    ensemble = policy.applied_to(connection.load(folder, task))
    _say_decisions(ensemble, folder, source, spending, out, **reading.arguments())


@contextmanager
def _writing(out: Path | None) -> Iterator[TextIO]:
    if out is None:
        yield sys.stdout
        return
    with replacing(out) as temporary, temporary.open("w", encoding="utf-8") as file:
        yield file


def _say_decisions(
    ensemble: ChatEnsemble, folder: Path, source: Path, spending: Spending, out: Path | None = None, **options: Any
) -> None:
    """The exit status is 1 if a call failed, since running it again may give other decisions."""
    statuses, to_review, incomplete, has_failures = Counter[str](), 0, 0, False
    with spending.job(folder, ensemble.deadline) as job, ExitStack() as stack:
        lines = ensemble.predict(source, samples=job, **options)
        job.claim(out)
        file = stack.enter_context(_writing(None if spending.dry_run else out))
        for line in lines:
            print(json.dumps(line), file=file, flush=True)
            has_failures |= bool(set(failures_in(line).values()) - {NOT_RECORDED})
            statuses[line["status"]] += 1
            to_review += len(line.get("review", ()))
            incomplete += line["status"] != "error" and bool(failures_in(line))
    note(", ".join(f"{count} {status}" for status, count in statuses.most_common()))
    if incomplete:
        note(f"{counted(incomplete, 'row')} decided without some samples; each has the causes under `members`")
    if to_review:
        note(f"{counted(to_review, 'field')} to check; each row lists its own under `review`")
    raise Exit(1 if statuses["error"] or has_failures else 0)
