"""The command that labels a table of comments."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from topla_lc.chat.classifier import topics_of
from topla_lc.chat.ensemble import ChatEnsemble
from topla_lc.cli import options as opt
from topla_lc.cli.output import accounted_run, failures_in, note, say, say_table
from topla_lc.data import Record
from topla_lc.data.tables.files import check_destination, read_table, write_table
from topla_lc.errors import UsageError
from topla_lc.members.build import named_members
from topla_lc.pipeline.collecting import samples_beside
from topla_lc.report.findings import counted
from topla_lc.tasks.labels.aggregation import RULES
from topla_lc.tasks.labels.task import DEFAULT_ORDERS, labels_task
from topla_lc.tasks.labels.topics_file import read_topics

_COLUMNS = ("topics", "status", "confidence", "entropy")
_STATUSES = ("answered", "none_of_the_above", "undecided", "incomplete", "error")


def label(
    source: Annotated[Path, Argument(metavar="TABLE", help="CSV or xlsx.")],
    column: Annotated[str, Option(help="The column that holds the comments.")],
    out: Annotated[Path, Option(help="The table to write: .csv, .tsv or .xlsx.")],
    members: opt.Members,
    policy: opt.Policy,
    spending: opt.Spending,
    topics: Annotated[Path | None, Option(help="A file with a `name` or `name: description` on each line.")] = None,
    multi: Annotated[bool, Option("--multi", help="Allow several topics for a comment.")] = False,
    aggregation: Annotated[str | None, Option(help=f"How samples become topics: {', '.join(RULES)}.")] = None,
    threshold: Annotated[float | None, Option(help="The share of the vote that a topic needs.")] = None,
    orders: Annotated[
        int | None, Option(help=f"Orders of the topics that the samples take in turn, {DEFAULT_ORDERS} by default.")
    ] = None,
    quorum: Annotated[
        int | None, Option(min=1, help="The fewest members that must vote, or a comment gets no topics.")
    ] = None,
    ensemble: Annotated[Path | None, Option(help="A saved ensemble, in place of the models and the topics.")] = None,
    sheet: Annotated[str | None, Option(help="The workbook's sheet, if several have the column.")] = None,
) -> None:
    """Add topics to a table of comments. Run it again to resume."""
    if ensemble is not None:
        fixed: dict[str, object] = {"--topics": topics, "-m": members.models, "-k": members.k, "--multi": multi or None}
        fixed |= {"--aggregation": aggregation, "--threshold": threshold, "--orders": orders}
        fixed |= {"--temperature": members.temperature, "--max-tokens": members.max_tokens}
        if given := [option for option, value in fixed.items() if value is not None]:
            raise UsageError(f"a saved ensemble has its own topics, models and aggregation; leave out {given[0]}")
        llm = members.load(ensemble)
    elif topics is None:
        raise UsageError("name the topics with --topics FILE, or a saved ensemble with --ensemble DIR")
    else:
        turns = DEFAULT_ORDERS if orders is None else orders
        task = labels_task(read_topics(topics), multi or None, aggregation, threshold, turns)
        llm = ChatEnsemble(models=named_members(members.given(), **members.defaults), task=task)
    llm = policy.applied_to(llm.model_copy(update={"quorum": quorum or llm.quorum}))
    choices = topics_of(llm, ensemble)

    table = read_table(source, column, sheet)
    check_destination(table, out, filter(None, (source, topics, spending.samples or samples_beside(out))))
    texts = dict(table.texts(column))
    comments = [Record(row, f"{table.name}, row {row + 1}", text) for row, text in texts.items() if text]
    if not comments:
        raise UsageError(f"{table.name} has no comments in the column `{column}`")

    cells: dict[int, list[Any]] = {}
    counts = _Counts()
    with accounted_run(spending, out, llm.deadline) as run:
        run.claim(out)
        for decision in llm.predict(comments, samples=run):
            cells[decision["id"]] = _cells(decision)
            counts.add(decision)
        names = table.free_names(_COLUMNS)
        table.add_columns(names, cells)
        write_table(table, out)

    counts.say(choices, blank=len(texts) - len(comments))
    note(f"wrote {out}, with the columns {', '.join(names)} added")
    if table.formulas:
        note(f"{table.formulas} formulas are written as their values, or as text where they had none")
    if ensemble is None and sum(member.k or 1 for member in llm.models) == 1:
        note("with one sample for each comment the confidence says nothing; raise -k or add a model")
    counts.note_causes()
    raise Exit(1 if counts.statuses["error"] or counts.statuses["incomplete"] else 0)


class _Counts:
    def __init__(self) -> None:
        self.statuses: Counter[str] = Counter()
        self._topics: Counter[str] = Counter()
        self._no_votes: Counter[str] = Counter()
        self._first_error: str | None = None
        self._lacking: Counter[str] = Counter()
        self._first_causes: dict[str, str] = {}

    def add(self, decision: Mapping[str, Any]) -> None:
        self.statuses[status := _status_of(decision)] += 1
        if status == "incomplete":
            self._lacking.update(failures_in(decision).keys())
            self._first_causes = failures_in(decision) | self._first_causes
        else:
            self._topics.update(decision["answer"] or ())
        for member in decision["members"].values():
            self._no_votes.update(member["unreadable_because"])
        if decision["status"] == "error" and self._first_error is None:
            self._first_error = f"row {decision['id'] + 1}: {decision['reason']}"

    def say(self, topics: Sequence[str], blank: int) -> None:
        by_count = sorted(topics, key=lambda topic: -self._topics[topic])
        say_table(["topic", "comments"], [[topic, str(self._topics[topic])] for topic in by_count])
        say()
        rows = [[status, str(self.statuses[status])] for status in _STATUSES]
        say_table(["status", "comments"], rows + [["(blank, not asked)", str(blank)]] * bool(blank))

    def note_causes(self) -> None:
        if self._no_votes:
            causes = ", ".join(f"{count} {cause.replace('_', ' ')}" for cause, count in self._no_votes.most_common())
            note(f"replies that cast no vote: {causes}")
        if incomplete := self.statuses["incomplete"]:
            rows = counted(incomplete, "incomplete row")
            note(f"{rows}, with only the remaining samples' topics; run this again to fill them")
        for name, count in self._lacking.items():
            note(f"{name} lacks samples on {counted(count, 'row')}. The first error: {self._first_causes[name]}")
        if self._first_error:
            failed = self.statuses["error"]
            note(f"{failed} rows failed; run this again to retry them. The first is {self._first_error}")


def _status_of(decision: Mapping[str, Any]) -> str:
    """A table has no place for the members' errors, and those that failed might have outvoted the rest."""
    status: str = decision["status"]
    return "incomplete" if status != "error" and failures_in(decision) else status


def _cells(decision: Mapping[str, Any]) -> list[Any]:
    """A row with no vote, or with only a part of it, has no confidence or entropy."""
    status = _status_of(decision)
    has_votes = decision["entropy"] is not None and status != "incomplete"
    measures = [round(decision[key], 3) if has_votes else None for key in ("confidence", "entropy")]
    return ["; ".join(decision["answer"] or ()) or None, status, *measures]
