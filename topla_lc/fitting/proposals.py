"""The teams that `auto` tries."""

import numpy as np

from topla_lc._util.arrays import Floats, Ints
from topla_lc.data.ballot_table import BallotTable
from topla_lc.decide.combiners.linear import VoteWeights
from topla_lc.fitting.context import FitContext

Members = tuple[int, ...]

_BY_DIVERSITY = 3
_ALONE = 3
_LARGEST_GROWN = 32
_ROWS_TO_GROW_ON = 3000
_MOST_TEAMS_FOR_EXACT = 2**13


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
        values = {member: _expected(scores + says[member], beliefs) for member in joiners}
        best = max(joiners, key=lambda member: (values[member] - value) / (prices[member] + 1e-12 if for_price else 1))
        order.append(best)
        scores, value = scores + says[best], values[best]
    return order


def _say(vote: VoteWeights, table: BallotTable, member: int) -> Floats:
    """(rows, candidates): one member's part in the pool's scores."""
    if vote.log_weights is None:
        return np.asarray(vote.weights[member] * table.shares[:, :, member])
    alone = table.shares * (np.arange(len(vote.weights)) == member)
    silence = vote.logits(np.zeros_like(alone[:1]), np.ones_like(table.real[:1]))
    return np.where(table.real, vote.logits(alone, table.real) - silence, 0.0)


def _expected(scores: Floats, beliefs: Floats) -> float:
    """The expected accuracy of a softened choice, in which a second member counts before it can outvote the first."""
    odds = np.exp(3 * (scores - scores.max(axis=1, keepdims=True))) * (beliefs > 0)
    return float(((odds * beliefs).sum(axis=1) / (odds.sum(axis=1) + 1e-300)).mean())
