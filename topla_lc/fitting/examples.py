"""Labelled rows, with their members' outputs read into votes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from topla_lc._util.digests import digest
from topla_lc._util.progress import progress_bar
from topla_lc.data.ballot import Ballot, Votes, count_votes, read_votes, team_votes
from topla_lc.data.ballot_table import Table
from topla_lc.data.prompting import build_request
from topla_lc.data.record import Record
from topla_lc.data.request import Request
from topla_lc.data.samples import Output
from topla_lc.errors import UsageError
from topla_lc.fitting.prune.plurality import NO_ANSWER, RIGHT
from topla_lc.members.panel import Panel
from topla_lc.members.replay import recorded_outputs
from topla_lc.members.spec import Member
from topla_lc.pipeline.fusers.base import Written
from topla_lc.pipeline.runs import Plan, Run
from topla_lc.tasks import Choice, Task, Text
from topla_lc.tasks.framing import Framing
from topla_lc.tasks.labels.task import Labels
from topla_lc.tasks.meaning.task import ByMeaning

FEWEST_QUESTIONS = 20


@dataclass(eq=False)
class Example:
    record: Record
    task: Task
    gold: tuple[str, ...]
    outputs: dict[str, Output] = field(default_factory=dict)
    votes: dict[str, Votes] = field(default_factory=dict)
    is_replayed: bool = False
    written: Written | None = None
    """By the fuser of the ensemble that is being scored."""

    def add(self, outputs: Mapping[str, Output]) -> None:
        self.outputs |= outputs
        for name, output in outputs.items():
            try:
                self.votes[name] = read_votes(self.task, output)
            except UsageError as error:
                raise self.record.error(f"output of {name!r}: {error}") from None

    def votes_of(self, team: Iterable[str]) -> list[Votes]:
        return [self.votes.get(name, Votes()) for name in team]

    def ballot_votes(self, team: Sequence[str]) -> list[Votes]:
        """As a live decision reads them, where texts that were cut off count if no other does."""
        votes = self.votes_of(team)
        if isinstance(self.task, Text) and not any(cast.voted for cast in votes):
            return team_votes(self.task, [self.outputs.get(name) or Output() for name in team])
        return votes

    @property
    def request(self) -> Request:
        return build_request(self.task, self.record.as_messages()) if self.record.question else Request(())

    def right_on(self, ballot: Ballot) -> NDArray[np.bool_]:
        return ballot.is_right(self.task, self.gold)

    @cached_property
    def question_key(self) -> str:
        """The same for repeats of a question, whatever their spacing, case or wrong options.

        The right option is part of it, as many questions can share a stem such as "Which is true?".
        """
        return digest(self._wording, self.gold if isinstance(self.task, Choice) else None)

    def fingerprint(self, team: Iterable[str]) -> int:
        """Recognises the row later without holding its text."""
        options = sorted(self.task.choices) if isinstance(self.task, Choice) else None
        # With no text, only what was recorded tells this row 7 from another file's.
        said = None if self.record.question else [self.gold, [votes.answers for votes in self.votes_of(sorted(team))]]
        return int(digest(self._wording, options, said)[:15], 16)

    @property
    def _wording(self) -> str:
        return " ".join((self.record.question or str(self.record.id)).casefold().split())


def labelled(records: Sequence[Record], framing: Framing, members: Mapping[str, Member]) -> list[Example]:
    """The rows that have a gold answer, with what is recorded of these members. An empty list is one for `labels`."""
    is_set = framing.name == Labels.name
    rows = [(r, framing.task_of(r)) for r in records if r.gold or (is_set and r.gold is not None)]
    if not rows:
        raise UsageError("no row has a `gold` answer: add that column")
    letters_first = _gold_is_letters(rows)
    return _replayed([Example(record, task, _gold(record, task, letters_first)) for record, task in rows], members)


def unlabelled(records: Sequence[Record], framing: Framing, members: Mapping[str, Member]) -> list[Example]:
    examples = _replayed([Example(record, framing.task_of(record), ()) for record in records], members)
    if len(examples) < FEWEST_QUESTIONS or len(members) < 3:
        raise UsageError(
            f"no row has a `gold` answer: add that column, or give {FEWEST_QUESTIONS} rows and 3 models to weigh them "
            "by their agreement"
        )
    return examples


def _replayed(examples: list[Example], members: Mapping[str, Member]) -> list[Example]:
    for example in examples:
        if (outputs := recorded_outputs(example.record, members)) or example.record.question is None:
            example.add(outputs)
            example.is_replayed = True
    return examples


def plan_for(examples: Sequence[Example], framing: Framing, panel: Panel, run: Run) -> Plan:
    return run.plan(panel, (framing.request_of(example.record) for example in examples if not example.is_replayed))


def judge_within(examples: Sequence[Example], framing: Framing, run: Run) -> None:
    """From here on, the run pays for comparing these examples' answers."""
    if judge := run.paying_for(framing.judge, strict=True):
        for example in examples:
            example.task = ByMeaning(judge, example.record.question)


def ask_members(examples: Sequence[Example], framing: Framing, panel: Panel, run: Run, progress: bool) -> None:
    """Calls the panel on the examples that are not replayed and have not had it yet."""
    waiting = [e for e in examples if not e.is_replayed and not panel.members.keys() <= e.outputs.keys()]
    jobs = [(example, framing.request_of(example.record)) for example in waiting]
    with progress_bar("Asking", len(jobs), progress) as step:
        for example, outputs in run.ask(panel, jobs, strict=True):
            example.add(outputs or {})
            step()
    run.budget.check()


def table_of(examples: Sequence[Example], team: Sequence[str], labels: tuple[str, ...] | None) -> Table:
    ballots = [count_votes(example.task, example.votes_of(team), labels) for example in examples]
    gives_probs = [any(e.votes[name].probs is not None for e in examples if name in e.votes) for name in team]
    rights = list(map(Example.right_on, examples, ballots))
    return Table.of(ballots, rights, np.array(gives_probs), is_open=not isinstance(examples[0].task, Choice))


def answer_matrix(examples: Sequence[Example], pool: Sequence[str]) -> NDArray[np.intp]:
    """(examples, members): each member's most frequent answer, as pruning takes it."""
    rows = []
    for example in examples:
        ballot = count_votes(example.task, example.votes_of(pool))
        codes = np.where(example.right_on(ballot), RIGHT, np.arange(1, len(ballot.candidates) + 1))
        rows.append(np.append(codes, NO_ANSWER)[ballot.picks])
    return np.array(rows)


def _gold_is_letters(rows: Sequence[tuple[Record, Task]]) -> bool | None:
    """Where options are themselves letters, the file's other rows say how its gold is written. None if they differ."""
    kinds = set()
    for record, task in rows:
        if isinstance(task, Choice):
            for gold in record.gold or ():
                by_letter, by_text = task.option_by_letter(gold), _option_spelt(task, gold)
                if by_letter is None or by_text is None:
                    kinds.add(by_letter is not None)
    return kinds.pop() if len(kinds) == 1 else None


def _option_spelt(task: Choice, written: str) -> str | None:
    if written in task.choices:
        return written
    return next((option for option in task.choices if option.casefold() == written.casefold()), None)


def _gold(record: Record, task: Task, letters_first: bool | None) -> tuple[str, ...]:
    if isinstance(task, Labels):
        try:
            return (task.gold(record.gold or ()),)
        except UsageError as error:
            raise record.error(error) from None
    accepted = []
    for written in record.gold or ():
        answer = task.normalise(written)
        if isinstance(task, Choice):
            by_letter, by_text = task.option_by_letter(written), _option_spelt(task, written)
            if by_letter and by_text and by_letter != by_text and letters_first is not None:
                answer = by_letter if letters_first else by_text
            if answer is None:
                raise record.error(f"the gold answer {written!r:.60} is neither an option's letter nor its text")
        if answer is not None:
            accepted.append(answer)
    if not accepted:
        raise record.error(f"the gold answer {(record.gold or ('',))[0]!r:.60} is no answer to the {task.name} task")
    return tuple(accepted)
