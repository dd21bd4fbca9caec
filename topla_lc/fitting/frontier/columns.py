"""The training rows with a column for each member at each number of samples that a cascade may ask it for."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from topla_lc._util import Floats, Ints
from topla_lc.data import NO_PICK, BallotTable
from topla_lc.decide.combiners.linear import VoteShape
from topla_lc.decide.combiners.plain import normalised
from topla_lc.decide.stopping import Counts
from topla_lc.fitting.auto import check_teachable, likeliest
from topla_lc.fitting.context import FitContext
from topla_lc.fitting.examples import Example, table_of
from topla_lc.fitting.splits import FOLDS
from topla_lc.tasks.base import Grade, VotingRule

_FEWER_SAMPLES = (1, 2, 4)
ROWS_TO_TRUST = 1000
"""At this many rows, whether an answer was right counts as much as how far the whole pool believes in it."""


class Worth(NamedTuple):
    """Of one way to answer, for each example."""

    credit: Floats
    merit: Floats
    """The credit, mixed with the whole pool's belief in the answer, which has far less noise."""

    @classmethod
    def of_grades(cls, grades: Sequence[Grade]) -> "Worth":
        """With the task's own measure, such as the F1 of a row's topics, as the merit."""
        _, credit, earned, possible = np.array(grades, float).T
        return cls(credit, np.divide(earned, possible, out=credit.copy(), where=possible > 0))


class Columns:
    def __init__(
        self,
        examples: Sequence[Example],
        context: FitContext,
        samples: Counts,
        rule: VotingRule | None,
        step: Callable[[], None],
    ) -> None:
        """With a `rule`, the task makes each answer from the plain shares."""
        self.context, self.rule, pool = context, rule, context.pool
        self.levels = [_levels(examples, name, k) for name, k in zip(pool, samples, strict=True)]
        self._places = {pair: at for at, pair in enumerate((m, n) for m, own in enumerate(self.levels) for n in own)}
        self._names = [pool[m] if n == samples[m] else f"{pool[m]}\0{n}" for m, n in self._places]
        self._examples = examples if len(self._names) == len(pool) else list(map(self._widened, examples))
        self.table = table_of(self._examples, self._names, context.labels)
        self.owners = self._owners(self._names)
        self.folds = self.table.folds(FOLDS, np.random.default_rng(context.seed))[np.unique(self.owners, True)[1]]
        """(examples,)"""
        self._costs = np.array([[self._cost(one, pool[m], n, samples[m]) for m, n in self._places] for one in examples])
        whole, has_labels = self.table.team(self.of(samples)), context.labels is not None
        self.shape, beliefs = VoteShape(None), normalised(whole.shares.sum(axis=2))
        if rule is None:
            check_teachable(whole)
            self.shape, beliefs = likeliest(whole, self.folds[self.owners], has_labels, step)
        # The vote takes its candidates for rivals, one of which is right. A question may have several, or none.
        is_right = self.table.credit >= 0.5
        beliefs = np.where(is_right, (beliefs * is_right).sum(axis=1, keepdims=True), beliefs)
        beliefs *= np.average(self.table.credit.max(axis=1), weights=self.table.weights)
        trust = 1 / (1 + ROWS_TO_TRUST / self.table.weights.sum())
        self.merits = trust * self.table.credit + (1 - trust) * beliefs
        """(rows, candidates)"""

    def _widened(self, example: Example) -> Example:
        votes = example.votes_of(self.context.pool)
        return replace(example, votes=dict(zip(self._names, (votes[m].first(n) for m, n in self._places), strict=True)))

    def _cost(self, example: Example, name: str, count: int, k: int) -> float:
        output, usual = example.outputs.get(name), self.context.prices[name] * count / k
        if not self.context.is_priced or not output or not output.samples:
            return usual
        return usual if (cost := output.first(count).usage.cost) is None else cost

    def _owners(self, names: Sequence[str]) -> Ints:
        """(rows,): the example that each row is a part of."""
        sizes = [len(example.parts(names, self.context.labels)) for example in self._examples]
        return np.repeat(np.arange(len(sizes)), sizes)

    def of(self, counts: Counts) -> list[int]:
        return [self._places[pair] for pair in enumerate(counts) if pair[1]]

    def cost_of(self, counts: Counts) -> Floats:
        """(examples,)"""
        return np.asarray(self._costs[:, self.of(counts)].sum(axis=1))

    def as_live(self, columns: Sequence[int]) -> tuple[BallotTable, Ints]:
        """The table that these columns have when no others are asked, and its owners. Parts depend on who replied."""
        if not self._examples[0].task.splits_answers:
            return self.table.team(columns), self.owners
        names = [self._names[column] for column in columns]
        return table_of(self._examples, names, self.context.labels), self._owners(names)

    def worth_of(self, columns: Sequence[int], winners: Ints) -> Worth:
        """Of these columns' answers, on as many rows as there are `winners`."""
        if self.rule is not None:
            return self._worth_by_rule([self._names[column] for column in columns], len(winners), self.rule)
        rows, has_winner = np.arange(len(winners)), winners != NO_PICK
        earned = (one[rows, winners] * has_winner for one in (self.table.credit, self.merits))
        return Worth(*(by_example(one, self.owners[rows]) for one in earned))

    def _worth_by_rule(self, names: Sequence[str], rows: int, rule: VotingRule) -> Worth:
        """The answer need not be a candidate."""
        grades = []
        for example in self._examples[:rows]:
            ballot = example.parts(names)[0].ballot
            shares = normalised(ballot.shares.sum(axis=1)[None])[0]
            is_answered = ballot.named or not names  # With nobody asked, the student answers.
            grades.append(
                example.grade(example.task.answers_by_rule(ballot, shares, [rule])[0] if is_answered else None)
            )
        return Worth.of_grades(grades)

    def alone(self, counts: Counts) -> Worth:
        return self.worth_of(columns := self.of(counts), self.table.picks[:, columns[0]])


def by_example(by_row: Floats, owners: Ints) -> Floats:
    return by_row if len(by_row) == owners[-1] + 1 else np.asarray(np.bincount(owners, by_row) / np.bincount(owners))


def _levels(examples: Sequence[Example], name: str, k: int) -> tuple[int, ...]:
    gives_probs = any(example.votes_of([name])[0].probs is not None for example in examples)
    return (*(count for count in _FEWER_SAMPLES if count < k and not gives_probs), k)
