"""Cross-predicts one stage: what a team's vote earns on each row that it was not trained on, and how sure it is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from topla_lc._util import Floats, Ints
from topla_lc.data import NO_PICK, SAMPLE_SIGNALS, SCALE, BallotTable, standing
from topla_lc.decide import plain_combiner
from topla_lc.decide.calibration import fit_logistic
from topla_lc.decide.combiners import Combiner, RuleVote, WeightedVote
from topla_lc.decide.combiners.linear import VoteShape
from topla_lc.decide.combiners.plain import normalised
from topla_lc.decide.combiners.staged import gate_inputs, gated, leaders_of, stage_scores
from topla_lc.decide.plans import Counts
from topla_lc.fitting.plain_votes import Said, said_by
from topla_lc.fitting.plans.columns import Columns, by_example
from topla_lc.fitting.plans.thresholds import Trial
from topla_lc.fitting.splits import FOLDS
from topla_lc.pipeline.case import Case
from topla_lc.tasks import Counting, Grade, aids_of, count_votes
from topla_lc.tasks.counting import VotingRule

_GATE_RIDGE = 4.0
_ROWS_FOR_ALL_RULES = 250
_RULES_KEPT = 4


class Worth(NamedTuple):
    """Of one way to answer, for each example."""

    credit: Floats
    score: Floats
    """The task's own measure, such as the F1 of topics."""
    merit: Floats
    """The score with less noise."""

    @classmethod
    def of_grades(cls, grades: Sequence[Grade] | Floats) -> "Worth":
        """A measure such as micro F1 is a ratio of sums. Each row gets its first-order share in that."""
        _, credit, earned, possible = np.array(grades, float).T
        ratio = earned.sum() / max(possible.sum(), 1)
        score = ratio + (earned - ratio * possible) / max(possible.mean(), 1e-9)
        return cls(credit, score, score)


def plain_vote(columns: Columns, counts: Counts) -> Combiner:
    """Equal weights give its answers, and learn how sure to be. They would move the median of ratings, though."""
    if (shape := columns.shape) and shape.signals:
        return WeightedVote(replace(shape, penalty=None, terms=()))
    if shape and np.count_nonzero(counts) > 1 and SCALE not in columns.table.features:
        return WeightedVote(VoteShape(None))
    rules = Counting.of(columns.task).voting_rules()  # The default is the first.
    return RuleVote(next(iter(rules))) if rules else plain_combiner(columns.task)


def fitted_vote(columns: Columns, counts: Counts) -> Combiner:
    """How this team's votes are best counted: with weights, or by the task's rule that does best on these rows."""
    if columns.shape is not None:
        return WeightedVote(columns.shape)
    if not (rules := list(Counting.of(columns.task).voting_rules())):
        return plain_combiner(columns.task)

    def scores(examples: Sequence[Case]) -> Floats:
        *_, earned, possible = _by_rule(examples, columns.names(counts), rules).sum(axis=0).T
        return np.asarray(earned / np.maximum(possible, 1)).round(9)

    if len(columns.examples) > 2 * _ROWS_FOR_ALL_RULES:  # In a small team, many thresholds are the same rule.
        distinct = np.unique(scores(columns.examples[:_ROWS_FOR_ALL_RULES]), return_index=True)[1]
        rules = [rules[at] for at in sorted(distinct[-_RULES_KEPT:])]
    return RuleVote(rules[scores(columns.examples).argmax()])


@dataclass(frozen=True, eq=False)
class FittedStage:
    columns: Columns
    counts: Counts
    """The samples of every member of the pool. With none, the student answers."""
    combiner: Combiner
    """Untrained."""

    @cached_property
    def _live(self) -> tuple[BallotTable, Ints]:
        """The table that it has when no others are asked, and its owners. An answer's parts depend on who replied."""
        columns = self.columns
        if Counting.of(columns.task).splits_answers and self.counts != columns.everyone:
            return columns.counted(columns.names(self.counts))
        return columns.table.team(columns.of(self.counts)), columns.owners

    @cached_property
    def combiners(self) -> list[Combiner]:
        """One trained without each fold, and the last on all the rows."""
        table, owners = self._live
        if not isinstance(self.combiner, WeightedVote) or not any(self.counts):
            return [self.combiner] * (FOLDS + 1)
        if len(table.teachable()) < 2 * FOLDS:
            return [plain_combiner(self.columns.task)] * (FOLDS + 1)
        return [self.combiner.fit(table.rows(self.columns.folds[owners] != fold)) for fold in range(FOLDS + 1)]

    def _out_of_fold(self, table: BallotTable, owners: Ints) -> tuple[Floats, Ints]:
        scores, folds = np.zeros(table.real.shape), self.columns.folds[owners]
        for fold in set(folds.tolist()):
            scores[folds == fold] = _scores(table.rows(folds == fold), self.combiners[fold])
        return scores, leaders_of(table, scores)

    @cached_property
    def worth(self) -> Worth:
        columns = self.columns
        if rule := self.combiner.rule:  # The answer need not be a candidate.
            return Worth.of_grades(_by_rule(columns.examples, columns.names(self.counts), [rule])[:, 0])
        table, owners = self._live
        in_pool = winners = self._out_of_fold(table, owners)[1]
        if owners is not columns.owners:  # The pool's beliefs are about the pool's parts.
            in_pool = self._out_of_fold(columns.table.team(columns.of(self.counts)), columns.owners)[1]
        credit = by_example(table.earned(winners), owners)
        luck = by_example(columns.table.earned(in_pool, columns.table.credit - columns.merits), columns.owners)
        # Samples that the rest never outvoted on these rows may be outvoted on the next, the sooner the fewer they are.
        risk = max(0.0, 1 / max(1, sum(self.counts)) - 2 / sum(columns.everyone)) * columns.is_adaptive
        return Worth(credit, credit, credit - luck - risk / len(credit))

    @cached_property
    def gate(self) -> Mapping[str, Floats]:
        """The chance that its leader is right, by ridge logistic regression."""
        table, owners = self._live
        scores, winners = self._out_of_fold(table, owners)
        right = self.worth.score.clip(0, 1) if self.combiner.rule else table.earned(winners)
        blocks = {name: one for name, one in gate_inputs(table, scores).items() if name not in SAMPLE_SIGNALS}
        inputs, widths = np.hstack(list(blocks.values())), [block.shape[1] for block in blocks.values()]
        centre, spread = inputs.mean(axis=0), np.maximum(inputs.std(axis=0), 0.2)
        ridge = np.full(len(centre), _GATE_RIDGE)
        centre[0], spread[0], ridge[0] = 0.0, 1.0, 0.1
        counts = table.weights * (winners != NO_PICK)
        gate = fit_logistic((inputs - centre) / spread, right, counts, np.zeros(len(centre)), ridge)[0] / spread
        gate[0] -= gate @ centre
        return dict(zip(blocks, np.split(gate, np.cumsum(widths)[:-1]), strict=True))

    @cached_property
    def trial(self) -> Trial:
        # Votes give few distinct chances. A threshold between two folds' versions of one would not carry over.
        table, owners = self._live
        chance = gated(table, _scores(table, self.combiners[-1]), self.gate) * table.attendance
        return Trial(by_example(chance, owners), self.worth.merit, self.columns.cost_of(self.counts))


def _scores(table: BallotTable, combiner: Combiner) -> Floats:
    return combiner.scores(table) * table.has_votes[:, None] if table.shares.shape[2] else stage_scores(table, None)


def _by_rule(examples: Sequence[Case], names: Sequence[str], rules: Sequence[VotingRule]) -> Floats:
    """(examples, rules, the fields of a Grade). An undecided row has no answer, so objecting gains nothing."""
    answers, grades = dict[Said | Case, Sequence[str | None]](), []
    for example in examples:
        task = example.task
        if (said := example if aids_of(task).features else said_by(names, example)) not in answers:
            ballot = count_votes(task, standing(example.votes_of(names)))
            support = normalised(ballot.shares.sum(axis=1)[None])[0]
            is_answered = ballot.named or not names  # With nobody asked, the student answers.
            answers[said] = (
                Counting.of(task).answers_by_rule(ballot, support, rules) if is_answered else [None] * len(rules)
            )
        grades += example.grader.grade_answers(answers[said], example.gold)
    return np.array(grades, float).reshape(len(examples), len(rules), -1)
