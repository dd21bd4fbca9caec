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
from topla_lc.cli.output import accounted_run, failures_in, note, say_check, say_decision, say_json
from topla_lc.data import Record
from topla_lc.errors import ToplaError, UsageError
from topla_lc.pipeline.decision import NOT_RECORDED
from topla_lc.report.findings import counted


@dataclass(frozen=True)
class Asked:
    task: opt.PlainTask = None
    quorum: opt.Quorum = 1
    adaptive: opt.Adaptive = False
    fuser: opt.Fuser = None

    def ensemble(
        self, folders: Sequence[str], answers: opt.Answers, members: opt.Members, policy: opt.Policy
    ) -> ChatEnsemble:
        """The one in the folder, or a plain vote."""
        if folders and (len(folders) > 1 or not Path(folders[0]).is_dir()):
            raise UsageError(f"there is no saved ensemble {' '.join(folders)!r:.80}; put a question in quotes")
        if folders:
            fixed: dict[str, object] = {"-m": members.models, "-k": members.k, "--temperature": members.temperature}
            fixed |= {"--judge": answers.judge, "--reader": answers.reader, "--fuser": self.fuser}
            fixed |= {"--max-tokens": members.max_tokens, "--probabilities": members.probabilities}
            fixed |= {"--scale": answers.scale, "--permute": answers.permute or None}
            if given := [option for option, value in fixed.items() if value is not None]:
                raise UsageError(f"a saved ensemble has its own models and settings; leave out {given[0]}")
            ensemble = members.load(Path(folders[0]), self.task)
        else:
            settings = answers.settings(self.task or "text", members) | members.defaults
            ensemble = ChatEnsemble(models=members.given(), fuser=members.helper(self.fuser), **settings)
        rules = {"quorum": max(self.quorum, ensemble.quorum), "adaptive": self.adaptive or ensemble.adaptive}
        return policy.applied_to(ensemble.model_copy(update=rules))


def _decided(
    ensemble: ChatEnsemble, question: str, reply: str | None, answers: opt.Answers, binding: opt.Binding
) -> dict[str, Any]:
    if not question.strip():
        raise UsageError("the question is empty")
    row = Record(None, "the question", question, tuple(answers.choices or ()) or None, fields={"reply": reply})
    decisions = ensemble.predict([row], check=None if reply is None else "reply", progress=False, **binding.arguments())
    (decision,) = decisions
    if decision["status"] == "error":
        raise ToplaError(decision["reason"])
    del decision["id"]
    return decision


def ask(
    question: Annotated[list[str], Argument(metavar="[DIR] QUESTION")],
    asked: Asked,
    answers: opt.Answers,
    binding: opt.Binding,
    members: opt.Members,
    policy: opt.Policy,
    as_json: opt.AsJson = False,
) -> None:
    """Put one question to a plain vote, or to the ensemble that is saved in DIR."""
    *folders, text = question
    decision = _decided(asked.ensemble(folders, answers, members, policy), text, None, answers, binding)
    (say_json if as_json else say_decision)(decision)


def check(
    given: Annotated[list[str], Argument(metavar="[DIR] QUESTION REPLY | DIR RECORDS")],
    asked: Asked,
    answers: opt.Answers,
    binding: opt.Binding,
    members: opt.Members,
    policy: opt.Policy,
    spending: opt.Spending,
    reading: opt.Reading,
    reply_column: Annotated[str, Option(help="The column of RECORDS that holds the replies.")] = "reply",
    as_json: opt.AsJson = False,
) -> None:
    """Print the chance that a reply is right, or a decision on each row's reply as JSON Lines."""
    if len(given) < 2:
        raise UsageError("give a question and the reply to check, or a saved ensemble and a file of them")
    *folders, question, reply = given
    if not (folders or members.models) and os.path.isdir(question):  # noqa: PTH112  # Path's raises on a long text.
        ensemble = asked.ensemble([question], answers, members, policy)
        _say_decisions(
            ensemble, Path(question), Path(reply), spending, check=reply_column, **vars(reading), **binding.arguments()
        )
    elif spending != opt.Spending():
        raise UsageError("--samples, --max-cost and --dry-run are for a file of rows")
    else:
        result = _decided(asked.ensemble(folders, answers, members, policy), question, reply, answers, binding)
        (say_json if as_json else say_check)(result)


def collect(
    questions: Annotated[Path, Argument(metavar="QUESTIONS", help="JSON Lines, CSV or xlsx.")],
    task: opt.TaskName,
    out: Annotated[Path, Option(help="The records to write, as JSON Lines.")],
    members: opt.Members,
    spending: opt.Spending,
    reading: opt.Reading,
    binding: opt.Binding,
    answers: opt.Answers,
    batch: opt.Batch = False,
) -> None:
    """Record what each model says to each question. Run it again to resume."""
    ensemble = ChatEnsemble(models=members.given(), **answers.settings(task, members), **members.defaults)
    with accounted_run(spending, out) as run:
        written = ensemble.collect(questions, out, batch=batch, samples=run, **vars(reading), **binding.arguments())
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
    _say_decisions(ensemble, folder, source, spending, out, **vars(reading), **binding.arguments())


@contextmanager
def _writing(out: Path | None) -> Iterator[TextIO]:
    if out is None:
        yield sys.stdout
        return
    with replacing(out) as temporary, temporary.open("w", encoding="utf-8") as file:
        yield file


def _say_decisions(
    ensemble: ChatEnsemble, folder: Path, source: Path, spending: opt.Spending, out: Path | None = None, **options: Any
) -> None:
    """The exit status is 1 if a call failed, since running it again may give other decisions."""
    statuses, to_review, incomplete, has_failures = Counter[str](), 0, 0, False
    with accounted_run(spending, folder, ensemble.deadline) as run, ExitStack() as stack:
        lines = ensemble.predict(source, samples=run, **options)
        run.claim(out)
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
