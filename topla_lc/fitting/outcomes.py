"""What a decider does on labelled rows, as it would really run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from topla_lc.data import NO_PICK, Usage, Verdict, Votes
from topla_lc.decide import Decider, Poll, Written, plain_combiner
from topla_lc.fitting.examples import Example, table_of
from topla_lc.fitting.guarantee import AnsweredRows
from topla_lc.tasks import Grade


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
        return self.example.task.grade_answers([self.verdict.answer], self.example.gold)[0]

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
    given = [outcome for outcome in outcomes if not outcome.verdict.objection]
    confidence, right = [one.verdict.confidence for one in given], [one.grade.is_right for one in given]
    return AnsweredRows(np.array(confidence), np.array(right, bool))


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
        if self._table is None:
            outcomes = outcomes_of(Decider(tuple(team), self._combiner), self.examples)
            return [outcome.verdict.answer for outcome in outcomes]
        winners = self._combiner.winners(self._table.team([self.pool.index(name) for name in team])).tolist()
        return [None if at == NO_PICK else own[at] for own, at in zip(self._candidates, winners, strict=True)]

    def grades(self, answers: Sequence[str | None]) -> list[Grade]:
        """Of one answer to each example."""
        for key in enumerate(answers):
            if key not in self._grades:
                example = self.examples[key[0]]
                (self._grades[key],) = example.task.grade_answers([key[1]], example.gold)
        return [self._grades[key] for key in enumerate(answers)]

    def best_first(self) -> list[str]:
        return sorted(self.pool, key=lambda name: -score_of(self.grades(self.answers([name]))))


def score_of(grades: Sequence[Grade]) -> float:
    """Accuracy, or the task's measure in its place."""
    return sum(grade.earned for grade in grades) / (sum(grade.possible for grade in grades) or 1.0)
