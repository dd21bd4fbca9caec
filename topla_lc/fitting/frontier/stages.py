"""Fits each stage's vote and gate, and sets the thresholds of the chains that the search found."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np

from topla_lc._util import Floats, Ints
from topla_lc.data import NO_PICK, BallotTable
from topla_lc.decide.calibration import fit_logistic
from topla_lc.decide.combiners.linear import VoteWeights, fit_vote_weights
from topla_lc.decide.combiners.staged import gate_inputs, gated, leaders_of, stage_scores
from topla_lc.decide.stopping import Counts
from topla_lc.fitting.frontier.columns import Columns, Worth, by_example
from topla_lc.fitting.frontier.search import Chain
from topla_lc.fitting.frontier.thresholds import Trial, best_thresholds, last_stages
from topla_lc.fitting.splits import FOLDS

_GATE_RIDGE = 4.0
_FURTHER_RIDGE = 20.0
_STEPS_BETWEEN = 8


@dataclass(frozen=True)
class FittedStage:
    counts: Counts
    votes: Sequence[VoteWeights | None]
    """One without each fold, and the last from all the rows."""
    gate: Mapping[str, Floats]
    trial: Trial
    credit: Floats


@dataclass(frozen=True, eq=False)
class Candidate:
    """A cascade, and what it earns and costs on each example, out of fold."""

    stages: Sequence[FittedStage]
    thresholds: tuple[float, ...]
    worth: Worth
    cost: Floats

    @property
    def chain(self) -> Chain:
        return tuple(stage.counts for stage in self.stages)


class StageFitter:
    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._stage = cache(self._fitted)

    def candidates(self, chain: Chain, prices: Floats) -> Iterator[Candidate]:
        """One for each set of thresholds that is the best at some price. A stage that ends no question is left out."""
        stages = list(map(self._stage, chain))
        trials = [stage.trial for stage in stages]
        by_stage = np.array([[stage.credit, stage.trial.merit, stage.trial.cost] for stage in stages])
        best = list(dict.fromkeys(tuple(best_thresholds(trials, price)[0]) for price in prices))
        # No price prefers the thresholds between two such sets, but a budget or a match may.
        between = (np.linspace(*pair, _STEPS_BETWEEN).round().astype(int).tolist() for pair in pairwise(best))
        for places in dict.fromkeys([*best, *(tuple(one) for line in between for one in line)]):
            ends = last_stages(trials, places)
            credit, merit, cost = by_stage[ends, :, np.arange(len(ends))].T
            kept = [at for at in range(len(places)) if (ends == at).any()]
            thresholds = tuple(float(trials[at].thresholds[places[at]]) for at in kept)
            yield Candidate([*(stages[at] for at in kept), stages[-1]], thresholds, Worth(credit, merit), cost)

    def _fitted(self, counts: Counts) -> FittedStage:
        columns, called = self._columns, self._columns.of(counts)
        table, owners = columns.as_live(called)
        folds = columns.folds[owners]
        is_weighted = columns.rule is None and called and len(table.teachable()) >= 2 * FOLDS
        votes = [
            fit_vote_weights(table.rows(folds != fold), columns.shape) if is_weighted else None
            for fold in range(FOLDS + 1)
        ]
        scores, winners = _out_of_fold(table, folds, votes)
        in_pool = winners
        if owners is not columns.owners:  # The pool's beliefs are about the pool's parts.
            in_pool = _out_of_fold(columns.table.team(called), columns.folds[columns.owners], votes)[1]
        seen, right = columns.worth_of(called, in_pool), table.earned(winners)
        credit, right = (by_example(right, owners), right) if columns.rule is None else seen
        gate = _fit_gate(gate_inputs(table, scores), right, table.weights * (winners != NO_PICK))
        # Votes give few distinct chances. A threshold between two folds' versions of one would not carry over.
        chance = by_example(gated(table, stage_scores(table, votes[-1]), gate) * table.attendance, owners)
        trial = Trial(chance, credit + seen.merit - seen.credit, columns.cost_of(counts))
        return FittedStage(counts, votes, gate, trial, credit)


def _out_of_fold(table: BallotTable, folds: Ints, votes: Sequence[VoteWeights | None]) -> tuple[Floats, Ints]:
    scores = np.zeros(table.real.shape)
    for fold in set(folds.tolist()):
        scores[folds == fold] = stage_scores(table.rows(folds == fold), votes[fold])
    return scores, leaders_of(table, scores)


def _fit_gate(blocks: Mapping[str, Floats], right: Floats, counts: Floats) -> dict[str, Floats]:
    """Ridge logistic regression. The inputs beyond the vote's are many and weak, so they are held back more."""
    inputs, widths = np.hstack(list(blocks.values())), [block.shape[1] for block in blocks.values()]
    centre, spread = inputs.mean(axis=0), np.maximum(inputs.std(axis=0), 0.2)
    ridge = np.where(np.arange(len(centre)) < widths[0], _GATE_RIDGE, _FURTHER_RIDGE)
    centre[0], spread[0], ridge[0] = 0.0, 1.0, 0.1
    gate = fit_logistic((inputs - centre) / spread, right, counts, np.zeros(len(centre)), ridge)[0] / spread
    gate[0] -= gate @ centre
    return dict(zip(blocks, np.split(gate, np.cumsum(widths)[:-1]), strict=True))
