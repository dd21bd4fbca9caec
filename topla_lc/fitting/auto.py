"""Chooses the team and the combiner by cross-validation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import ceil, sqrt
from typing import Any, NamedTuple

import numpy as np

from topla_lc._util import Floats, Ints, progress_bar
from topla_lc.data import FIELD, KIN, BallotTable
from topla_lc.decide import Decider
from topla_lc.decide.combiners import Combiner, PlainVote, ToplaWeighted, WeightedVote
from topla_lc.decide.combiners.linear import TRAITS, VoteShape, VoteWeights, fit_vote_weights, refined
from topla_lc.decide.combiners.plain import normalised
from topla_lc.decide.combiners.refinements import REFINEMENTS
from topla_lc.errors import UsageError
from topla_lc.fitting.context import EQUAL_WITHIN, FitContext, Recipe
from topla_lc.fitting.examples import Example, episodes_of, table_of
from topla_lc.fitting.splits import FOLDS

_SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 19, 24)
_NATS_FOR_A_FREER_SHAPE = 0.75
_NATS_FOR_UNEQUAL_WEIGHTS = 1.25
_NATS_FOR_A_REFINEMENT = 1.0
"""Beyond one standard error of its gain."""
_PENALTIES = (60.0, 12.0, 3.0)
_CONFUSION_PENALTIES = (60.0, 6.0)
_FIELD_PENALTIES = (100.0, 3.0, 0.5)
# At this many rows, the measured accuracy counts as much as the expected one.
_ROWS_TO_TRUST = 2000
_ROWS_TO_TRY_NETWORK = 1500
_ROWS_TO_TRY_TRAITS = 500
_MOST_LOSS_TO_THE_VOTE = 0.005
_WORTH_OF_CONFIDENCE = 0.25
"""In accuracy, of the variance of being right that the confidence explains."""
_UNPROVEN_NOTE = "These rows cannot show that anything is as good as the {}, so it is kept. More labels may."
_BY_DIVERSITY = 3
_ALONE = 3
_LARGEST_GROWN = 32
_ROWS_TO_GROW_ON = 3000
_MOST_TEAMS_FOR_EXACT = 2**13

Members = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class _Candidate:
    members: Members
    by_fold: tuple[Members, ...]
    """The team that stands for it in each fold."""
    combiner: Combiner
    credits: Floats
    """What it earned on each row that it had not seen."""
    merit: float


class _Trial(NamedTuple):
    shape: VoteShape
    votes: list[VoteWeights]
    """One trained without each fold."""
    beliefs: Floats
    nats: Floats
    """(rows,): the log-likelihood of the right answer."""


def auto_recipe(examples: Sequence[Example], context: FitContext) -> Recipe:
    with progress_bar("Comparing teams", None, context.progress) as step:
        contest = _Contest(examples, context, step)
        teams = contest.ranked_teams()
        leader = contest.best_combiner(teams[0])
        chosen = contest.or_the_plain_vote(leader)
    team = tuple(context.names(chosen.members))

    def train(rows: Sequence[Example]) -> Decider:
        labels = None if isinstance(chosen.combiner, PlainVote) else context.labels
        return Decider(team, chosen.combiner.fit(table_of(rows, team, labels)), labels)

    listed = contest.listed([chosen, *(one for one in teams if one.members != chosen.members)])
    kept = _UNPROVEN_NOTE.format("plain vote" if isinstance(chosen.combiner, PlainVote) else "whole pool")
    notes = context.notes_on(team) if chosen is leader else [kept]
    return Recipe(team, _name(chosen), train, listed, notes)


def _name(candidate: _Candidate) -> str:
    combiner = candidate.combiner
    used = combiner.shape.refinements if isinstance(combiner, WeightedVote) else ()
    plus = "".join(f", plus {REFINEMENTS[name].title}" for name in used)
    if len(candidate.members) == 1:
        return "one member, recalibrated" + plus
    if not isinstance(combiner, WeightedVote):
        return combiner.title
    shape = combiner.shape
    terms = " with per-label terms" if shape.label_bias else " by kind of question" if shape.traits else ""
    terms = " by field" if shape.field_penalty else terms
    return (PlainVote.title if shape.penalty is None else combiner.title + terms) + plus


def shapes_for(table: BallotTable, has_fixed_labels: bool) -> list[VoteShape]:
    """From the simplest."""
    if KIN in table.features:
        if FIELD in table.features:
            return [VoteShape(_PENALTIES[2], signals=True, field_penalty=one) for one in _FIELD_PENALTIES]
        return [VoteShape(one, signals=True) for one in _PENALTIES]
    # With one class in the gold, a term for each label would learn to ignore the members.
    has_fixed_labels = has_fixed_labels and table.credit.any(axis=0).sum() > 1
    shapes = [VoteShape(penalty) for penalty in (None, *_PENALTIES)]
    if has_fixed_labels or table.gives_probs.any():
        shapes += [VoteShape(penalty, logs=True, label_bias=has_fixed_labels) for penalty in _PENALTIES[:2]]
    traits = table.features.get(TRAITS)
    if traits is not None and np.ptp(traits, axis=0).any() and len(table) >= _ROWS_TO_TRY_TRAITS:
        shapes.append(VoteShape(_PENALTIES[1], logs=bool(table.gives_probs.any()), traits=True))
    if has_fixed_labels:
        shapes += [
            VoteShape(_PENALTIES[1], logs=True, label_bias=True, confusion_penalty=penalty)
            for penalty in _CONFUSION_PENALTIES
        ]
    return shapes


def likeliest(
    table: BallotTable,
    folds: Ints,
    has_fixed_labels: bool,
    on_step: Callable[[], None] = lambda: None,
    shapes: Sequence[VoteShape] = (),
) -> tuple[VoteShape, Floats]:
    """The shape under which the right answers are likeliest, and its out-of-fold probabilities (rows, candidates).

    The best of `shapes`, or of all that suit the table, then gets each refinement that makes them clearly likelier.
    """
    parts = [(table.rows(folds != fold), table.rows(folds == fold)) for fold in np.unique(folds)]

    def trial(shape: VoteShape, votes: list[VoteWeights]) -> _Trial:
        beliefs = np.zeros(table.real.shape)
        for fold, vote, (_, held) in zip(np.unique(folds), votes, parts, strict=True):
            beliefs[folds == fold] = vote.probabilities(held)
        of_none = (1 - beliefs.sum(axis=1)) * (1 - table.credit.max(axis=1))
        on_step()
        return _Trial(
            shape, votes, beliefs, table.weights * np.log((beliefs * table.credit).sum(axis=1) + of_none + 1e-3)
        )

    tried = []
    for place, shape in enumerate(shapes or shapes_for(table, has_fixed_labels)):
        handicap = _NATS_FOR_A_FREER_SHAPE * place + _NATS_FOR_UNEQUAL_WEIGHTS * (shape.penalty is not None)
        tried.append((trial(shape, [fit_vote_weights(rows, shape) for rows, _ in parts]), handicap))
    best = max(tried, key=lambda one: one[0].nats.sum() - one[1])[0]
    for name, refinement in REFINEMENTS.items():
        if refinement.applies_to(table) and table.weights.sum() >= refinement.fewest_rows:
            shape = replace(best.shape, refinements=(*best.shape.refinements, name))
            rival = trial(shape, [refined(vote, rows, name) for vote, (rows, _) in zip(best.votes, parts, strict=True)])
            gains = np.bincount(table.groups, rival.nats - best.nats)
            best = rival if gains.sum() > _NATS_FOR_A_REFINEMENT + sqrt(gains @ gains) else best
    return best.shape, normalised(best.beliefs)


def check_teachable(table: BallotTable) -> None:
    if len(table.teachable()) < FOLDS:
        raise UsageError(
            "too few rows to learn from: on almost none did a member give the gold answer; "
            "check the task and the `gold` column, or add rows"
        )


class _Contest:
    """Every candidate is scored on the same folds.

    A few hundred rows cannot tell two accuracies a point apart, and the winner among many would be the luckiest. So a
    candidate's merit mixes its measured accuracy with the one that the whole pool's weighted vote expects of its
    answers, which has far less noise. The more rows, the more the measurement counts.
    """

    def __init__(self, examples: Sequence[Example], context: FitContext, on_step: Callable[[], None]) -> None:
        self._context, self._on_step = context, on_step
        self._table = table = table_of(examples, context.pool, context.labels)
        self._episodes = episodes_of(examples, context.pool, context.labels)
        check_teachable(table)
        self._folds = table.folds(FOLDS, np.random.default_rng(context.seed))
        self._trust = table.weights.sum() / (table.weights.sum() + _ROWS_TO_TRUST)
        self._weights = np.concatenate([table.weights[self._folds == fold] for fold in range(FOLDS)])
        self._shape, self._beliefs = self._likeliest(table)

    def ranked_teams(self) -> list[_Candidate]:
        """The cheapest of those that equal the best comes first."""
        context = self._context
        lineups = {team: (team,) * FOLDS for team in standing_teams(self._table, self._episodes, context)}
        lineups = self._grown_lineups() | lineups
        tried = [self._candidate(team, by_fold, WeightedVote(self._shape)) for team, by_fold in lineups.items()]
        if not tried:
            raise context.too_expensive()
        tried.sort(key=lambda one: -one.merit)
        equals = [one for one in tried if one.merit >= tried[0].merit - EQUAL_WITHIN]
        first = min(equals, key=lambda one: (self._price(one), len(one.members)))
        return [first, *(one for one in tried if one is not first)]

    def _grown_lineups(self) -> dict[Members, tuple[Members, ...]]:
        """Teams grown on all rows, each with those grown to its size without each fold, which are scored for it.

        Among many members, some few always match the pool on the rows that picked them.
        """
        context, lineups = self._context, {}
        parts = [self._folds != fold for fold in range(FOLDS + 1)]
        votes = [fit_vote_weights(self._table.rows(part), replace(self._shape, refinements=())) for part in parts]
        for for_price in (False, True)[: 1 + (len(set(context.prices.values())) > 1)]:
            *by_fold, order = (
                joining_order(self._table.rows(part), vote, self._beliefs[part], context, for_price)
                for part, vote in zip(parts, votes, strict=True)
            )
            for size in sorted({*_SIZES, context.min_models, len(order)} & set(range(1, len(order) + 1))):
                if context.allows(context.names(team := tuple(sorted(order[:size])))):
                    lineups[team] = tuple(tuple(sorted(own[:size])) for own in by_fold)
        return lineups

    def best_combiner(self, weighted: _Candidate) -> _Candidate:
        # A plain count, or the network, would lose what the signals say about the confidence.
        combiners: list[Combiner] = [] if self._shape.signals else [PlainVote()]
        if len(weighted.members) < len(self._context.pool):
            shape = self._likeliest(self._table.team(weighted.members))[0]
            combiners += [WeightedVote(shape)] if shape != self._shape else []
        rivals = [self._candidate(weighted.members, weighted.by_fold, combiner) for combiner in combiners]
        best = max([weighted, *rivals], key=lambda one: one.merit)
        sees_more = self._shape.signals or self._shape.refinements
        return best if sees_more or len(best.members) == 1 else self._network_if_better(best)

    def or_the_plain_vote(self, leader: _Candidate) -> _Candidate:
        """The leader won among many, partly by luck. Less a standard error, it must still be about as good."""
        if not self._context.allows(self._context.pool):
            return leader
        pool = tuple(range(len(self._context.pool)))
        plain = WeightedVote(self._shape) if self._shape.signals else PlainVote()
        vote = self._candidate(pool, (pool,) * len(leader.by_fold), plain)
        gains = leader.credits - vote.credits
        least_gain = leader.merit - vote.merit - gains.std() / sqrt(self._weights[: len(gains)].sum())
        return leader if least_gain >= -_MOST_LOSS_TO_THE_VOTE else vote

    def listed(self, candidates: Sequence[_Candidate]) -> list[dict[str, Any]]:
        teams = ((self._context.names(one.members), self._mean(one.credits), one.merit) for one in candidates)
        return self._context.listing(teams, self._episodes)

    def _mean(self, by_row: Floats) -> float:
        return float(np.average(by_row, weights=self._weights[: len(by_row)]))

    def _price(self, candidate: _Candidate) -> float:
        return self._context.price_of(self._context.names(candidate.members))

    def _likeliest(self, table: BallotTable) -> tuple[VoteShape, Floats]:
        return likeliest(table, self._folds, self._context.labels is not None, self._on_step)

    def _candidate(self, members: Members, by_fold: tuple[Members, ...], combiner: Combiner) -> _Candidate:
        credits = []
        for fold, team in enumerate(by_fold):
            table, is_held = self._table.team(team), self._folds == fold
            held = table.rows(is_held)
            winners = held.winners(scores := combiner.fit(table.rows(~is_held)).scores(held))
            credits.append([held.earned(winners, worth) for worth in (None, self._beliefs[is_held], scores)])
        by_row = np.concatenate(credits, axis=1)
        measured, expected = map(self._mean, by_row[:2])
        # The pool's vote knows only its own candidates, so its expectation is scaled to how often one of them is right.
        expected *= float(np.average(self._table.credit.any(axis=1), weights=self._table.weights))
        self._on_step()
        merit = self._trust * measured + (1 - self._trust) * expected
        if self._shape.signals:  # A member that never changes an answer can still show which ones to review.
            merit += _WORTH_OF_CONFIDENCE * self._mean((by_row[0] - measured) ** 2 - (by_row[0] - by_row[2]) ** 2)
        return _Candidate(members, by_fold, combiner, by_row[0], merit)

    def _network_if_better(self, best: _Candidate) -> _Candidate:
        """The network is slow to train, so with many rows it meets the leader on only some of the folds."""
        by_fold = best.by_fold[: ceil(FOLDS * _ROWS_TO_TRY_NETWORK / len(self._table))]
        try:
            network = self._candidate(best.members, by_fold, ToplaWeighted(self._context.options, self._context.seed))
        except UsageError:  # Too few rows for its validation part.
            return best
        leader = best if by_fold == best.by_fold else self._candidate(best.members, by_fold, best.combiner)
        return network if network.merit > leader.merit + EQUAL_WITHIN else best


def standing_teams(table: BallotTable, episodes: Ints, context: FitContext) -> list[Members]:
    """The whole pool, the best members alone and the most diverse teams, as far as the limits allow."""
    pool = tuple(range(len(context.pool)))
    by_accuracy = [(member,) for member in np.argsort(-table.earned(table.picks).sum(axis=0), kind="stable").tolist()]
    teams = [pool, *[team for team in by_accuracy if context.allows(context.names(team))][:_ALONE]]
    teams += [one.members for one in context.diverse_teams(episodes, _BY_DIVERSITY, exact_up_to=_MOST_TEAMS_FOR_EXACT)]
    return [team for team in teams if context.allows(context.names(team))]


def joining_order(
    table: BallotTable, vote: VoteWeights, beliefs: Floats, context: FitContext, for_price: bool
) -> list[int]:
    """Members as each in turn adds most to the expected accuracy, or most for its price, within the limits."""
    table, beliefs = table.rows(slice(_ROWS_TO_GROW_ON)), beliefs[:_ROWS_TO_GROW_ON]
    says = [_say(vote, table, member) for member in range(len(context.pool))]
    prices = [context.prices[name] for name in context.pool]
    order: list[int] = []
    scores, value = np.zeros(table.real.shape), 0.0
    while len(order) < min(context.max_models or len(prices), max(_LARGEST_GROWN, context.min_models)):
        budget = np.inf if context.max_price is None else context.max_price - sum(prices[member] for member in order)
        joiners = [member for member, price in enumerate(prices) if member not in order and price <= budget]
        if not joiners:
            break
        values = {member: _expected(scores + says[member], beliefs, table.weights) for member in joiners}
        best = max(joiners, key=lambda member: (values[member] - value) / (prices[member] + 1e-12 if for_price else 1))
        order.append(best)
        scores, value = scores + says[best], values[best]
    return order


def _say(vote: VoteWeights, table: BallotTable, member: int) -> Floats:
    """(rows, candidates): one member's part in the pool's scores."""
    if vote.log_weights is None:
        return np.asarray(vote.trust(table)[:, [member]] * table.shares[:, :, member])
    alone = table.shares * (np.arange(len(vote.weights)) == member)
    silence = vote.logits(np.zeros_like(alone[:1]), np.ones_like(table.real[:1]))
    return np.where(table.real, vote.logits(alone, table.real) - silence, 0.0)


def _expected(scores: Floats, beliefs: Floats, weights: Floats) -> float:
    """The expected accuracy of a softened choice, in which a second member counts before it can outvote the first."""
    odds = np.exp(3 * (scores - scores.max(axis=1, keepdims=True))) * (beliefs > 0)
    return float(np.average((odds * beliefs).sum(axis=1) / (odds.sum(axis=1) + 1e-300), weights=weights))
