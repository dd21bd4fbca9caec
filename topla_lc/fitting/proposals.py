"""The teams that `auto` tries."""

import numpy as np
from numpy.typing import NDArray

from topla_lc.ballot import Floats
from topla_lc.combine.linear import WeightedVote
from topla_lc.combine.table import Table
from topla_lc.errors import UsageError
from topla_lc.fitting.recipe import Brief
from topla_lc.prune.search import TeamSearch

Members = tuple[int, ...]

_BY_DIVERSITY = 3
_ALONE = 3
_SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 19, 24, 32)
_ROWS_TO_GROW_ON = 3000
_MOST_TEAMS_FOR_EXACT = 2**13


def proposed_teams(
    table: Table, answers: NDArray[np.intp], vote: WeightedVote, beliefs: Floats, brief: Brief
) -> list[Members]:
    """The whole pool, the best members alone, the most diverse teams and greedy ones, as far as the limits allow."""
    pool = range(len(brief.pool))

    def fits_budget(team: Members) -> bool:
        return brief.max_price is None or brief.price_of([brief.pool[member] for member in team]) <= brief.max_price

    by_accuracy = [(member,) for member in np.argsort(-table.member_credit().sum(axis=0), kind="stable").tolist()]
    teams = [tuple(pool), *[team for team in by_accuracy if fits_budget(team)][:_ALONE]]
    if min(len(pool), brief.max_models or len(pool)) >= 2:
        search = TeamSearch(answers, brief.max_models, brief.min_models)
        teams += [team.members for team in search.best(_BY_DIVERSITY, brief.seed, exact_up_to=_MOST_TEAMS_FOR_EXACT)]
    prices = np.array([brief.prices[name] for name in brief.pool])
    sample = table.rows(slice(_ROWS_TO_GROW_ON))
    sure_sizes = {*_SIZES, brief.min_models}
    for divisors in (np.ones(len(pool)), prices + 1e-12)[: 1 + (np.ptp(prices) > 0)]:
        team: Members = ()
        scores, value = np.zeros(sample.real.shape), 0.0
        while len(team) < min(brief.max_models or len(pool), max(sure_sizes)):
            joiners = [member for member in pool if member not in team and fits_budget((*team, member))]
            if not joiners:
                break
            added = {member: scores + _say(vote, sample, member) for member in joiners}
            values = {member: _expected(added[member], beliefs[: len(sample)]) for member in joiners}
            best = max(joiners, key=lambda member: (values[member] - value) / divisors[member])
            team, scores, value = tuple(sorted((*team, best))), added[best], values[best]
            teams += [team] if len(team) in sure_sizes else []
        teams.append(team)
    allowed = [team for team in dict.fromkeys(teams) if brief.allows([brief.pool[member] for member in team])]
    if not allowed:
        raise UsageError(f"no team fits the cost per question; the cheapest member costs ${prices.min():.3g}")
    return allowed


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
