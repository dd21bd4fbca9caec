"""The teams that `auto` tries."""

import numpy as np
from numpy.typing import NDArray

from topla_lc._util.arrays import Floats
from topla_lc.data.ballot_table import Table
from topla_lc.decide.combiners.linear import WeightedVote
from topla_lc.fitting.prune.search import TeamSearch
from topla_lc.fitting.recipe import Brief

Members = tuple[int, ...]

_BY_DIVERSITY = 3
_ALONE = 3
_LARGEST_GROWN = 32
_ROWS_TO_GROW_ON = 3000
_MOST_TEAMS_FOR_EXACT = 2**13


def names(team: Members, brief: Brief) -> list[str]:
    return [brief.pool[member] for member in team]


def standing_teams(table: Table, answers: NDArray[np.intp], brief: Brief) -> list[Members]:
    """The whole pool, the best members alone and the most diverse teams, as far as the limits allow."""
    pool = tuple(range(len(brief.pool)))
    by_accuracy = [(member,) for member in np.argsort(-table.member_credit().sum(axis=0), kind="stable").tolist()]
    teams = [pool, *[team for team in by_accuracy if brief.allows(names(team, brief))][:_ALONE]]
    if min(len(pool), brief.max_models or len(pool)) >= 2:
        search = TeamSearch(answers, brief.max_models, brief.min_models)
        teams += [team.members for team in search.best(_BY_DIVERSITY, brief.seed, exact_up_to=_MOST_TEAMS_FOR_EXACT)]
    return [team for team in teams if brief.allows(names(team, brief))]


def joining_order(table: Table, vote: WeightedVote, beliefs: Floats, brief: Brief, for_price: bool) -> list[int]:
    """Members as each in turn adds most to the expected accuracy, or most for its price, within the limits."""
    table, beliefs = table.rows(slice(_ROWS_TO_GROW_ON)), beliefs[:_ROWS_TO_GROW_ON]
    says = [_say(vote, table, member) for member in range(len(brief.pool))]
    prices = [brief.prices[name] for name in brief.pool]
    order: list[int] = []
    scores, value = np.zeros(table.real.shape), 0.0
    while len(order) < min(brief.max_models or len(prices), max(_LARGEST_GROWN, brief.min_models)):
        budget = np.inf if brief.max_price is None else brief.max_price - sum(prices[member] for member in order)
        joiners = [member for member, price in enumerate(prices) if member not in order and price <= budget]
        if not joiners:
            break
        values = {member: _expected(scores + says[member], beliefs) for member in joiners}
        best = max(joiners, key=lambda member: (values[member] - value) / (prices[member] + 1e-12 if for_price else 1))
        order.append(best)
        scores, value = scores + says[best], values[best]
    return order


def _say(vote: WeightedVote, table: Table, member: int) -> Floats:
    """(rows, candidates): one member's part in the pool's scores."""
    if vote.log_weights is None:
        return np.asarray(vote.weights[member] * table.shares[:, :, member])
    alone = table.shares * (np.arange(len(vote.weights)) == member)
    silence = vote.scores(np.zeros_like(alone[:1]), np.ones_like(table.real[:1]))
    return np.where(table.real, vote.scores(alone, table.real) - silence, 0.0)


def _expected(scores: Floats, beliefs: Floats) -> float:
    """The expected accuracy of a softened choice, in which a second member counts before it can outvote the first."""
    odds = np.exp(3 * (scores - scores.max(axis=1, keepdims=True))) * (beliefs > 0)
    return float(((odds * beliefs).sum(axis=1) / (odds.sum(axis=1) + 1e-300)).mean())
