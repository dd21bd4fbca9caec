"""Labelled rows, with their members' outputs read into votes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from topla_lc._util import Ints, digest
from topla_lc.data import Ballot, BallotTable, Output, Record, Request, Votes, standing
from topla_lc.decide import Written
from topla_lc.errors import UsageError
from topla_lc.members.replay import recorded_outputs
from topla_lc.members.spec import Member
from topla_lc.pipeline.question import with_reading_errors
from topla_lc.tasks import Gold, Task, TaskSpec, count_parts, gold_of_parts, read_votes, task_of_part

FEWEST_QUESTIONS = 20
_TEAMS_REMEMBERED = 3
Labelling = tuple[str, ...] | None
"""The options in the order that a combiner learns them, if every question has the same."""


class GradedPart(NamedTuple):
    task: Task
    ballot: Ballot
    credit: list[float]
    gold: Gold


@dataclass(eq=False)
class Example:
    record: Record
    task: Task
    gold: Gold
    outputs: dict[str, Output] = field(default_factory=dict)
    votes: dict[str, Votes] = field(default_factory=dict)
    is_replayed: bool = False
    written: Written | None = None
    """By the fuser of the ensemble that is being scored."""
    _counted: dict[tuple[tuple[str, ...], Labelling], list[GradedPart]] = field(default_factory=dict, init=False)

    def add(self, outputs: Mapping[str, Output]) -> None:
        self._counted.clear()
        for name, output in outputs.items():
            try:
                self.votes[name] = read_votes(self.task, output)
            except UsageError as error:
                raise self.record.error(f"output of {name!r}: {error}") from None
            self.outputs[name] = with_reading_errors(output, self.votes[name])

    def votes_of(self, team: Iterable[str]) -> list[Votes]:
        return [self.votes.get(name) or Votes() for name in team]

    def parts(self, team: Sequence[str], labels: Labelling = None) -> list[GradedPart]:
        """This team's ballot on each part of the answer."""
        if (key := (tuple(team), labels)) not in self._counted:
            votes, parts = standing(self.votes_of(team)), []
            golds = gold_of_parts(self.task, votes, self.gold)
            for name, ballot in count_parts(self.task, votes, labels).items():
                task, gold = task_of_part(self.task, name), golds[name]
                credit = [grade.credit for grade in task.grade_answers(ballot.candidates, gold)] if gold else []
                parts.append(GradedPart(task, ballot, credit, gold))
            if len(self._counted) >= _TEAMS_REMEMBERED:  # A search tries hundreds. The pool is first, and stays.
                self._counted.popitem()
            self._counted[key] = parts
        return self._counted[key]

    @property
    def request(self) -> Request:
        return self.task.build_request(self.record.as_messages() if self.record.can_be_asked else [])

    @cached_property
    def question_key(self) -> str:
        """The same for repeats of a question, whatever their spacing, case or wrong options.

        The right option is part of it, as many questions can share a stem such as "Which is true?".
        """
        return digest(self.record.wording, self.gold if self.task.fixed_options else None)

    def fingerprints(self, team: Iterable[str]) -> set[int]:
        """Any one of them recognises the row later, without holding its text."""
        record, options = self.record, sorted(self.task.fixed_options) or None
        # With no text, only what was recorded tells this row 7 from another file's.
        said = None if record.can_be_asked else [self.gold, [votes.answers for votes in self.votes_of(sorted(team))]]
        names = (name for name in (record.wording, record.prompt_input) if name is not None)
        return {int(digest(name, options, said)[:15], 16) for name in names}


def labelled(records: Sequence[Record], spec: TaskSpec, members: Mapping[str, Member]) -> list[Example]:
    """The rows that have a gold answer, with what is recorded of these members."""
    rows = [(record, spec.task_of(record)) for record in records if record.gold is not None]
    examples = [Example(*row, gold) for row, gold in zip(rows, spec.kind.read_golds(rows), strict=True) if gold]
    if not examples:
        raise UsageError("no row has a `gold` answer: add that column")
    return _replayed(examples, members)


def unlabelled(records: Sequence[Record], spec: TaskSpec, members: Mapping[str, Member]) -> list[Example]:
    examples = _replayed([Example(record, spec.task_of(record), ()) for record in records], members)
    if len(examples) < FEWEST_QUESTIONS or len(members) < 3:
        raise UsageError(
            f"no row has a `gold` answer: add that column, or give {FEWEST_QUESTIONS} rows and 3 models to weigh them "
            "by their agreement"
        )
    return examples


def _replayed(examples: list[Example], members: Mapping[str, Member]) -> list[Example]:
    for example in examples:
        if (outputs := recorded_outputs(example.record, members)) or not example.record.can_be_asked:
            example.add(outputs)
            example.is_replayed = True
    return examples


def question_numbers(examples: Sequence[Example]) -> Ints:
    """(examples,): repeats of a question have one number."""
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(example.question_key, len(numbers)) for example in examples])


def table_of(examples: Sequence[Example], team: Sequence[str], labels: Labelling = None) -> BallotTable:
    """A row for each part of each example."""
    by_example = [example.parts(team, labels) for example in examples]
    parts = [part for own in by_example for part in own]
    table = BallotTable.of([part.ballot for part in parts], [part.credit for part in parts])
    table.groups = np.repeat(question_numbers(examples), list(map(len, by_example)))
    table.gives_probs = np.array([any(e.votes[n].probs is not None for e in examples if n in e.votes) for n in team])
    return table


def episodes_of(examples: Sequence[Example], pool: Sequence[str], labels: Labelling = None) -> Ints:
    """(episodes, members): where each member succeeds and how it fails, as pruning takes it."""
    parts = (part for example in examples for part in example.parts(pool, labels))
    return np.concatenate([task.pruning_episodes(ballot, credit, gold) for task, ballot, credit, gold in parts])
