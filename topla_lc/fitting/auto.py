"""Chooses the team and the combiner by cross-validation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil, sqrt
from typing import Any

import numpy as np
from scipy.special import softmax

from topla_lc._util.arrays import Floats
from topla_lc._util.progress import progress_bar
from topla_lc.data.ballot_table import Table
from topla_lc.decide.combiners.linear_training import Shape, fit_weighted_vote
from topla_lc.decide.combiners.vote import PlainVote
from topla_lc.decide.decider import Decider
from topla_lc.errors import UsageError
from topla_lc.fitting import paper
from topla_lc.fitting.examples import Example, answer_matrix, table_of
from topla_lc.fitting.proposals import Members, joining_order, names, standing_teams
from topla_lc.fitting.prune.plurality import RIGHT
from topla_lc.fitting.recipe import EQUAL_WITHIN, Brief, Recipe
from topla_lc.fitting.splits import FOLDS, fold_numbers

_SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 19, 24)
_NATS_FOR_A_FREER_SHAPE = 0.75
_NATS_FOR_UNEQUAL_WEIGHTS = 1.25
_PULLS = (60.0, 12.0, 3.0)
_CONFUSION_PULLS = (60.0, 6.0)
# At this many rows, the measured accuracy counts as much as the expected one.
_ROWS_TO_TRUST = 2000
_ROWS_TO_TRY_NETWORK = 1500
_ROWS_TO_TRY_TRAITS = 500
_MOST_LOSS_TO_THE_VOTE = 0.005
_UNPROVEN_NOTE = "These rows cannot show that anything is as good as the plain vote, so it is kept. More labels may."

Scorer = Callable[[Table, Table], Floats]
"""Trains on the first table and scores the second's candidates."""


@dataclass(frozen=True, eq=False)
class _Candidate:
    members: Members
    by_fold: tuple[Members, ...]
    """The team that stands for it in each fold."""
    kind: Shape | str
    credits: Floats
    """What it earned on each row that it had not seen."""
    merit: float


def auto_recipe(examples: Sequence[Example], brief: Brief) -> Recipe:
    with progress_bar("Comparing teams", None, brief.progress) as step:
        contest = _Contest(examples, brief, step)
        teams = contest.ranked_teams()
        leader = contest.best_combiner(teams[0])
        chosen = contest.or_the_plain_vote(leader)
    team = tuple(names(chosen.members, brief))
    train = partial(_trained, team=team, kind=chosen.kind, brief=brief)
    listed = contest.listed([chosen, *(one for one in teams if one.members != chosen.members)])
    return Recipe(team, _name(chosen), train, listed, brief.notes_on(team) if chosen is leader else [_UNPROVEN_NOTE])


def _trained(examples: Sequence[Example], team: tuple[str, ...], kind: Shape | str, brief: Brief) -> Decider:
    if isinstance(kind, Shape):
        return Decider(team, fit_weighted_vote(table_of(examples, team, brief.labels), kind), brief.labels)
    if kind == paper.NAME:
        return paper.network_decider(examples, team, replace(brief, progress=False))
    return Decider(team, PlainVote())


def _name(candidate: _Candidate) -> str:
    kind = candidate.kind
    if len(candidate.members) == 1:
        return "one member, recalibrated"
    if isinstance(kind, Shape) and kind.pull is None:
        return "plain vote"
    if isinstance(kind, Shape):
        terms = " with per-label terms" if kind.label_bias else " by kind of question" if kind.traits else ""
        return f"weighted vote{terms}"
    return kind


def shapes_for(table: Table, has_fixed_labels: bool) -> list[Shape]:
    """From the simplest."""
    shapes = [Shape(pull) for pull in (None, *_PULLS)]
    if has_fixed_labels or table.gives_probs.any():
        shapes += [Shape(pull, logs=True, label_bias=has_fixed_labels) for pull in _PULLS[:2]]
    if table.traits is not None and len(table) >= _ROWS_TO_TRY_TRAITS:
        shapes.append(Shape(_PULLS[1], logs=bool(table.gives_probs.any()), traits=True))
    if has_fixed_labels:
        shapes += [Shape(_PULLS[1], logs=True, label_bias=True, confusion_pull=pull) for pull in _CONFUSION_PULLS]
    return shapes


class _Contest:
    """Every candidate is scored on the same folds.

    A few hundred rows cannot tell two accuracies a point apart, and the winner among many would be the luckiest. So a
    candidate's merit mixes its measured accuracy with the one that the whole pool's weighted vote expects of its
    answers, which has far less noise. The more rows, the more the measurement counts.
    """

    def __init__(self, examples: Sequence[Example], brief: Brief, on_step: Callable[[], None]) -> None:
        self._brief, self._on_step = brief, on_step
        self._table = table = table_of(examples, brief.pool, brief.labels)
        self._answers = answer_matrix(examples, brief.pool)
        if len(table.teachable()) < FOLDS:
            raise UsageError(
                "too few rows to learn from: on almost none did a member give the gold answer; "
                "check the task and the `gold` column, or add rows"
            )
        self._folds = fold_numbers(examples, FOLDS, np.random.default_rng(brief.seed))
        self._trust = len(table) / (len(table) + _ROWS_TO_TRUST)
        self._shape, self._beliefs = self._likeliest(table)

    def ranked_teams(self) -> list[_Candidate]:
        """The cheapest of those that equal the best comes first."""
        brief = self._brief
        lineups = {team: (team,) * FOLDS for team in standing_teams(self._table, self._answers, brief)}
        lineups = self._grown_lineups() | lineups
        tried = [self._candidate(team, by_fold, self._shape) for team, by_fold in lineups.items()]
        if not tried:
            raise brief.too_dear()
        tried.sort(key=lambda one: -one.merit)
        equals = [one for one in tried if one.merit >= tried[0].merit - EQUAL_WITHIN]
        first = min(equals, key=lambda one: (self._price(one), len(one.members)))
        return [first, *(one for one in tried if one is not first)]

    def _grown_lineups(self) -> dict[Members, tuple[Members, ...]]:
        """Teams grown on all rows, each with those grown to its size without each fold, which are scored for it.

        Among many members, some few always match the pool on the rows that picked them.
        """
        brief, lineups = self._brief, {}
        parts = [self._folds != fold for fold in range(FOLDS + 1)]
        votes = [fit_weighted_vote(self._table.rows(part), self._shape) for part in parts]
        for for_price in (False, True)[: 1 + (len(set(brief.prices.values())) > 1)]:
            *by_fold, order = (
                joining_order(self._table.rows(part), vote, self._beliefs[part], brief, for_price)
                for part, vote in zip(parts, votes, strict=True)
            )
            for size in sorted({*_SIZES, brief.min_models, len(order)} & set(range(1, len(order) + 1))):
                if brief.allows(names(team := tuple(sorted(order[:size])), brief)):
                    lineups[team] = tuple(tuple(sorted(own[:size])) for own in by_fold)
        return lineups

    def best_combiner(self, weighted: _Candidate) -> _Candidate:
        kinds: list[Shape | str] = ["plain vote"]
        if len(weighted.members) < len(self._brief.pool):
            shape = self._likeliest(self._table.team(weighted.members))[0]
            kinds += [shape] if shape != weighted.kind else []
        rivals = [self._candidate(weighted.members, weighted.by_fold, kind) for kind in kinds]
        best = max([weighted, *rivals], key=lambda one: one.merit)
        return self._network_if_better(best) if len(best.members) > 1 else best

    def or_the_plain_vote(self, leader: _Candidate) -> _Candidate:
        """The leader won among many, partly by luck. Less a standard error, it must still be about as good."""
        if not self._brief.allows(self._brief.pool):
            return leader
        pool = tuple(range(len(self._brief.pool)))
        vote = self._candidate(pool, (pool,) * len(leader.by_fold), "plain vote")
        gains = leader.credits - vote.credits
        least_gain = leader.merit - vote.merit - gains.std() / sqrt(len(gains))
        return leader if least_gain >= -_MOST_LOSS_TO_THE_VOTE else vote

    def listed(self, candidates: Sequence[_Candidate]) -> list[dict[str, Any]]:
        teams = ((names(one.members, self._brief), float(one.credits.mean()), one.merit) for one in candidates)
        return self._brief.listing(teams, self._answers != RIGHT)

    def _price(self, candidate: _Candidate) -> float:
        return self._brief.price_of(names(candidate.members, self._brief))

    def _likeliest(self, table: Table) -> tuple[Shape, Floats]:
        """The shape under which the right answers are likeliest, and its probabilities (rows, candidates)."""
        tried = []
        for place, shape in enumerate(shapes_for(table, self._brief.labels is not None)):
            scores = np.zeros(table.real.shape)
            for held in (self._folds == fold for fold in range(FOLDS)):
                scores[held] = _scorer(shape)(table.rows(~held), table.rows(held))
            beliefs = softmax(np.where(table.real, scores, -1e30), axis=1) * table.real
            chances = (beliefs * table.right).sum(axis=1)[table.right.any(axis=1)]
            handicap = _NATS_FOR_A_FREER_SHAPE * place + _NATS_FOR_UNEQUAL_WEIGHTS * (shape.pull is not None)
            tried.append((np.log(chances + 1e-3).sum() - handicap, shape, beliefs))
            self._on_step()
        return max(tried, key=lambda one: one[0])[1:]

    def _candidate(self, members: Members, by_fold: tuple[Members, ...], kind: Shape | str) -> _Candidate:
        scorer = _scorer(kind) if kind != paper.NAME else self._network_scores
        credits = []
        for fold, team in enumerate(by_fold):
            table, is_held = self._table.team(team), self._folds == fold
            held = table.rows(is_held)
            scores = scorer(table.rows(~is_held), held)
            credits.append([held.credit(scores), held.credit(scores, self._beliefs[is_held])])
        by_row = np.concatenate(credits, axis=1)
        measured, expected = by_row.mean(axis=1).tolist()
        # The pool's vote knows only its own candidates, so its expectation is scaled to how often one of them is right.
        expected *= float(self._table.right.any(axis=1).mean())
        self._on_step()
        return _Candidate(members, by_fold, kind, by_row[0], self._trust * measured + (1 - self._trust) * expected)

    def _network_if_better(self, best: _Candidate) -> _Candidate:
        """The network is slow to train, so with many rows it meets the leader on only some of the folds."""
        by_fold = best.by_fold[: ceil(FOLDS * _ROWS_TO_TRY_NETWORK / len(self._table))]
        try:
            network = self._candidate(best.members, by_fold, paper.NAME)
        except UsageError:  # Too few rows for its validation part.
            return best
        leader = best if by_fold == best.by_fold else self._candidate(best.members, by_fold, best.kind)
        return network if network.merit > leader.merit + EQUAL_WITHIN else best

    def _network_scores(self, training: Table, held: Table) -> Floats:
        is_validation = np.arange(len(training)) % FOLDS == 0
        return paper.network_for(training, is_validation, replace(self._brief, progress=False)).scores(held)


def _scorer(kind: Shape | str) -> Scorer:
    if isinstance(kind, Shape):
        return lambda training, held: fit_weighted_vote(training, kind).scores(held.shares, held.real, held.traits)
    return lambda _, held: held.shares.sum(axis=2)
