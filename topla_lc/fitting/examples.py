"""Labelled rows, with their members' outputs read into votes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from topla_lc._util import Ints, digest
from topla_lc.data import WHOLE, Ballot, BallotTable, Output, Record, Request, Votes, standing
from topla_lc.decide import Written
from topla_lc.errors import UsageError
from topla_lc.fitting.graders import Score, by_score, by_verdicts
from topla_lc.members.replay import is_asked, is_stale, owed, recorded_outputs
from topla_lc.members.spec import Member
from topla_lc.pipeline.question import with_reading_errors
from topla_lc.tasks import (
    Feature,
    Gold,
    Grade,
    Task,
    TaskSpec,
    count_parts,
    count_votes,
    gold_of_parts,
    read_team,
    read_votes,
    task_of_part,
)

FEWEST_QUESTIONS = 20
_TEAMS_REMEMBERED = 3
_MOST_WEIGHT_OF_AN_ANSWER = 8
Labelling = tuple[str, ...] | None
"""The options in the order that a combiner learns them, if every question has the same."""


class GradedPart(NamedTuple):
    grader: Task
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
    owed: set[str] | None = None
    """For a replayed row, the members that it must still be put to. None if it is put to all."""
    written: Written | None = None
    """By the fuser of the ensemble that is being scored."""
    own_grader: Task | None = None
    """Judges whole answers in place of a gold one."""
    joined_key: str | None = None
    """The same for all the rows that a `group` ties together."""
    k: Mapping[str, int] = field(default_factory=dict)
    """The samples that each member is asked for."""
    _counted: dict[tuple[tuple[str, ...], Labelling], list[GradedPart]] = field(default_factory=dict, init=False)

    def add(self, outputs: Mapping[str, Output]) -> None:
        self._counted.clear()
        if self.task.second_reading:
            read_team(self.task, list(outputs.values()))
        for name, output in outputs.items():
            try:
                self.votes[name] = read_votes(self.task, output).out_of(self.k.get(name, 1))
            except UsageError as error:
                raise self.record.error(f"output of {name!r}: {error}") from None
            self.outputs[name] = with_reading_errors(output, self.votes[name])

    def wants(self, names: Iterable[str]) -> tuple[str, ...]:
        """Those of these members that it has yet to be put to."""
        return tuple(name for name in names if (name not in self.outputs if self.owed is None else name in self.owed))

    def was_put_to(self, names: Iterable[str]) -> bool:
        return any(name in self.outputs for name in names)

    def has_reply_of(self, names: Iterable[str]) -> bool:
        """A member that failed, or was not asked, is neither right nor wrong."""
        return any(name in self.outputs and self.outputs[name].samples for name in names)

    def inform(self, task: Task) -> None:
        """Takes its task with the features of the question's text."""
        self._counted.clear()
        self.task = task

    def votes_of(self, team: Iterable[str]) -> list[Votes]:
        return [self.votes.get(name) or Votes() for name in team]

    @property
    def grader(self) -> Task:
        return self.own_grader or self.task

    def grade(self, answer: str | None) -> Grade:
        return self.grader.grade_answers([answer], self.gold)[0]

    def parts(self, team: Sequence[str], labels: Labelling = None) -> list[GradedPart]:
        """This team's ballot on each part of the answer."""
        if (key := (tuple(team), labels)) not in self._counted:
            votes, parts = standing(self.votes_of(team)), []
            golds = gold_of_parts(self.task, votes, self.gold)
            wholes = self.own_grader and {WHOLE: count_votes(self.task, votes, labels)}
            for name, ballot in (wholes or count_parts(self.task, votes, labels)).items():
                grader, gold = task_of_part(self.grader, name), golds.get(name, ())
                grades = grader.grade_answers(ballot.candidates, gold) if gold or wholes else []
                credit = [grade.credit for grade in grades] or [0.0] * len(ballot.candidates)
                parts.append(GradedPart(grader, ballot, credit, gold))
            if len(self._counted) >= _TEAMS_REMEMBERED:  # A search tries hundreds. The pool is first, and stays.
                self._counted.popitem()
            self._counted[key] = parts
        return self._counted[key]

    @property
    def request(self) -> Request:
        return self.task.build_request(self.record.as_messages() if self.record.can_be_asked else [])

    @cached_property
    def repeat_key(self) -> str:
        """The same for repeats of a question, whatever their spacing, case or wrong options.

        The right option is part of it, as many questions can share a stem such as "Which is true?".
        """
        return digest(self.record.wording, self.gold if self.task.fixed_options else None)

    @property
    def question_key(self) -> str:
        """Rows with the same one stay on one side of every split."""
        return self.joined_key or self.repeat_key

    def fingerprints(self, team: Iterable[str]) -> set[int]:
        """They recognise the row, or another of its group, later without holding its text."""
        record, options = self.record, sorted(self.task.fixed_options) or None
        # With no text, only what was recorded tells this row 7 from another file's.
        said = None if record.can_be_asked else [self.gold, [votes.answers for votes in self.votes_of(sorted(team))]]
        hashes = [digest(name, options, said) for name in (record.wording, record.prompt_input) if name is not None]
        return {int(one[:15], 16) for one in (*hashes, *([digest("group", record.group)] if record.group else []))}


def labelled(
    records: Sequence[Record], spec: TaskSpec, members: Mapping[str, Member], score: Score | None = None
) -> list[Example]:
    """The rows that have a label, with what is recorded of these members. A grader labels them all."""
    if score is not None and not callable(score):
        raise UsageError(f"`score` must be a function of a row and an answer, not {score!r:.40}")
    rows = [(record, spec.task_of(record)) for record in records if score or record.has_label]
    golds = spec.kind.read_golds([row for row in rows if row[0].gold is not None and not score])
    examples, recorded = [], {name for record, _ in rows for name in record.outputs}
    for record, task in rows:
        if score:
            examples.append(Example(record, task, (), own_grader=by_score(record, task, score)))
        elif record.gold is None:
            if is_asked(record, members) or owed(record, members, recorded):
                raise record.error("its `correct` verdicts are on other models' outputs, so it cannot label these")
            examples.append(Example(record, task, (), own_grader=by_verdicts(record, task)))
        elif gold := next(golds):
            examples.append(Example(record, task, gold))
    if not examples:
        raise UsageError("no row has a `gold` answer: add that column, or join them by id with --labels or `labels=`")
    return _replayed(_tied_by_group(examples), members)


def _tied_by_group(examples: list[Example]) -> list[Example]:
    """A question that is repeated in two groups ties those together too."""
    if any(example.record.group for example in examples):
        from scipy.cluster.hierarchy import DisjointSet

        pairs = [
            (one.repeat_key, f"group {one.record.group}" if one.record.group else one.repeat_key) for one in examples
        ]
        ties = DisjointSet(key for pair in pairs for key in pair)
        for pair in pairs:
            ties.merge(*pair)
        for example in examples:
            example.joined_key = ties[example.repeat_key]
    return examples


def as_they_come(records: Sequence[Record], spec: TaskSpec, members: Mapping[str, Member]) -> list[Example]:
    """Every row, without its label."""
    return _replayed([Example(record, spec.task_of(record), ()) for record in records], members)


def unlabelled(records: Sequence[Record], spec: TaskSpec, members: Mapping[str, Member]) -> list[Example]:
    """Every row. The few that have a label keep it."""
    known = labelled(records, spec, members) if any(record.has_label for record in records) else []
    used = {id(example.record) for example in known}
    examples = [*known, *as_they_come([record for record in records if id(record) not in used], spec, members)]
    if len(examples) < FEWEST_QUESTIONS or len(members) < 3:
        raise UsageError(
            f"no row has a `gold` answer: add that column, or give {FEWEST_QUESTIONS} rows and 3 models to weigh them "
            "by their agreement"
        )
    return examples


def _replayed(examples: list[Example], members: Mapping[str, Member]) -> list[Example]:
    recorded = {name for example in examples for name in example.record.outputs}
    k = {name: member.k or 1 for name, member in members.items()}
    for example in examples:
        record, example.k = example.record, k
        if (outputs := recorded_outputs(record, members)) or not record.can_be_asked or record.is_logged:
            example.owed = set(owed(record, members, recorded))
            example.add(
                {
                    name: one
                    for name, one in outputs.items()
                    if not (name in example.owed and is_stale(record, members[name]))
                }
            )
    return examples


def require_right_and_wrong(examples: Sequence[Example], feature: Feature) -> None:
    """Verdicts and graders tell right from wrong, also for a task whose gold answers cannot."""
    for example in examples:
        example.grader.require_feature(feature)


def question_numbers(examples: Sequence[Example]) -> Ints:
    """(examples,): repeats of a question have one number."""
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(example.question_key, len(numbers)) for example in examples])


def weight_of_a_part(parts: int) -> float:
    """An answer's parts fail together, so one long document must not outweigh many short ones."""
    return min(1.0, _MOST_WEIGHT_OF_AN_ANSWER / parts)


def table_of(examples: Sequence[Example], team: Sequence[str], labels: Labelling = None) -> BallotTable:
    """A row for each part of each example."""
    by_example = [example.parts(team, labels) for example in examples]
    parts = [part for own in by_example for part in own]
    table = BallotTable.of([part.ballot for part in parts], [part.credit for part in parts])
    sizes = list(map(len, by_example))
    table.groups = np.repeat(question_numbers(examples), sizes)
    table.weights = np.repeat(list(map(weight_of_a_part, sizes)), sizes)
    table.gives_probs = np.array([any(e.votes[n].probs is not None for e in examples if n in e.votes) for n in team])
    return table


def episodes_of(examples: Sequence[Example], pool: Sequence[str], labels: Labelling = None) -> Ints:
    """(episodes, members): where each member succeeds and how it fails, as pruning takes it."""
    parts = (part for example in examples for part in example.parts(pool, labels))
    return np.concatenate([grader.pruning_episodes(ballot, credit, gold) for grader, ballot, credit, gold in parts])
