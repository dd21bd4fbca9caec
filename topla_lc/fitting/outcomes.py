"""What a decider does on labelled rows, as it would really run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from topla_lc.data import NO_PICK, Usage, Verdict, Votes
from topla_lc.decide import Decider, Poll, Written, plain_combiner
from topla_lc.fitting.examples import Example, question_numbers, table_of
from topla_lc.fitting.guarantee import AnsweredRows
from topla_lc.tasks import Grade


class Claim(NamedTuple):
    """What a user acts on or reviews: an answer, or one of its fields."""

    verdict: Verdict
    is_right: bool
    path: str | None = None


@dataclass(frozen=True)
class Outcome:
    example: Example
    votes: Sequence[Votes]
    verdict: Verdict
    asked: dict[str, int]
    rounds: int
    written: Written | None

    @cached_property
    def grade(self) -> Grade:
        """Of the leading answer, given or not."""
        return self.example.grade(self.verdict.answer)

    @cached_property
    def claims(self) -> list[Claim]:
        verdict, example = self.verdict, self.example
        marks = example.grader.grade_fields(verdict.answer or "", example.gold) if verdict.fields else {}
        weakest = {path: verdict.weakest_of(field) for path, field in verdict.fields.items() if path in marks}
        of_fields = [Claim(part, marks[path], path) for path, part in weakest.items() if part]
        return of_fields or [Claim(verdict, self.grade.is_right)]

    def spending(self) -> tuple[int, Usage]:
        """The calls that it took, and their usage."""
        calls, usage = spending_of(self.example, self.asked)
        return (calls + self.written.calls, usage + self.written.usage) if self.written else (calls, usage)


def spending_of(example: Example, asked: dict[str, int]) -> tuple[int, Usage]:
    outputs = [example.outputs[name].first(count) for name, count in asked.items() if name in example.outputs]
    return sum(len(output.samples) for output in outputs), Usage.total(output.usage for output in outputs)


def outcomes_of(decider: Decider, examples: Sequence[Example], down: Sequence[str | None] = ()) -> list[Outcome]:
    """`down` names, for each example, a member that is taken to have failed. A fuser must have written already."""
    polls, replays = [], []
    for example, failed in zip(examples, down or [None] * len(examples), strict=True):
        votes = [Votes() if name == failed else example.votes.get(name) or Votes() for name in decider.team]
        asked, rounds = decider.replay(example.task, votes)
        drawn = list(map(Votes.first, votes, asked)) if decider.stopping else votes
        polls.append(Poll(example.task, drawn, example.written if decider.fuser else None))
        replays.append((dict(zip(decider.team, asked, strict=True)), rounds))
    return [
        Outcome(example, poll.votes, verdict, *replay, poll.written)
        for example, poll, verdict, replay in zip(examples, polls, decider.judge_all(polls), replays, strict=True)
    ]


def answered(outcomes: Sequence[Outcome]) -> AnsweredRows:
    numbers = question_numbers([outcome.example for outcome in outcomes]).tolist()
    claims = [(claim, number) for outcome, number in zip(outcomes, numbers, strict=True) for claim in outcome.claims]
    given = [(one.verdict.confidence, one.is_right, number) for one, number in claims if not one.verdict.objection]
    confidence, right, questions = np.array(given, float).reshape(-1, 3).T
    return AnsweredRows(confidence, right > 0, questions.astype(int))


class PlainVotes:
    """The unfitted vote of any team from one pool.

    Where the top score wins, a team's ballots are columns of the pool's. That is much faster than counting again, and
    a judge is not asked to compare the answers of every team.
    """

    def __init__(self, examples: Sequence[Example], pool: Sequence[str], labels: tuple[str, ...] | None = None) -> None:
        self.examples, self.pool = examples, list(pool)
        self._combiner = plain_combiner(examples[0].task)
        is_by_columns = self._combiner.rule is None and not examples[0].task.splits_answers
        self._table = table_of(examples, pool, labels) if is_by_columns else None
        self._candidates = [one.parts(pool, labels)[0].ballot.candidates for one in examples if is_by_columns]
        self._grades: dict[tuple[int, str | None], Grade] = {}

    def answers(self, team: Sequence[str]) -> list[str | None]:
        if len(team) == 1 and self.examples[0].task.section_name:  # Laying out one long object to vote on it is slow.
            given = [example.votes_of(team)[0].answers or (None,) for example in self.examples]
            if all(len(own) == 1 for own in given):
                return [answer for (answer,) in given]
        if self._table is None:
            cast = [{one for votes in example.votes_of(team) for one in votes.answers} for example in self.examples]
            if self.examples[0].task.splits_answers and all(len(own) <= 1 for own in cast):  # There is nothing to join.
                return [next(iter(own), None) for own in cast]
            outcomes = outcomes_of(Decider(tuple(team), self._combiner), self.examples)
            return [outcome.verdict.answer for outcome in outcomes]
        winners = self._combiner.winners(self._table.team([self.pool.index(name) for name in team])).tolist()
        return [None if at == NO_PICK else own[at] for own, at in zip(self._candidates, winners, strict=True)]

    def grades(self, answers: Sequence[str | None]) -> list[Grade]:
        """Of one answer to each example."""
        for key in enumerate(answers):
            if key not in self._grades:
                self._grades[key] = self.examples[key[0]].grade(key[1])
        return [self._grades[key] for key in enumerate(answers)]

    def best_first(self) -> list[str]:
        return sorted(self.pool, key=lambda name: -score_of(self.grades(self.answers([name]))))


def score_of(grades: Sequence[Grade]) -> float:
    """Accuracy, or the task's measure in its place."""
    return sum(grade.earned for grade in grades) / (sum(grade.possible for grade in grades) or 1.0)
