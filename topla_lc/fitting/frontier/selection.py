"""Which of the many candidate cascades make the frontier, and what can be expected of each."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from topla_lc._util import Floats, Ints
from topla_lc.decide.frontier import Estimate
from topla_lc.fitting.frontier.columns import Worth
from topla_lc.fitting.frontier.search import Chain
from topla_lc.fitting.frontier.stages import Candidate

MATCH_WITHIN = 0.005
MATCH_ERRORS = 1.0
"""Standard errors of its lead over a member that a point must have to spare."""
_COST_ERRORS = 2.5
_LEAST_STEP = 0.95


def estimate_of(one: Candidate, members: Mapping[str, Worth], groups: Ints, offset: float = 0.0) -> Estimate:
    """`offset` is what the report's measure adds to the mean credit. The rows of one of the `groups` vary together."""

    def noise(by_example: Floats) -> float:
        return float(np.linalg.norm(np.bincount(groups, by_example - by_example.mean())) / len(by_example))

    leads = {name: one.worth.merit + offset - own.merit for name, own in members.items()}
    matches = [name for name, lead in leads.items() if lead.mean() - MATCH_ERRORS * noise(lead) >= -MATCH_WITHIN]
    accuracy, merit, cost = (float(own.mean()) for own in (*one.worth, one.cost))
    most = cost + _COST_ERRORS * noise(one.cost)
    return Estimate(accuracy + offset, noise(one.worth.credit), merit + offset, cost, most, matches)


def undominated(candidates: Iterable[Candidate], handicap: Callable[[Chain], float]) -> list[Candidate]:
    """The cheapest first. Each has more merit than all before it, by enough to pay for its members and stages."""
    kept, best = list[Candidate](), -np.inf
    for one in sorted(candidates, key=lambda one: (one.cost.mean(), -one.worth.merit.mean())):
        if (merit := one.worth.merit.mean() - handicap(one.chain)) > best + 1e-9:
            kept, best = [*kept, one], merit
    return kept


def spaced(curve: Sequence[Candidate], most: int) -> list[Candidate]:
    """At most so many. They lie closer together near the top, where users choose."""
    apart = list(curve[-1:])
    for one in reversed(curve):  # Nobody gives up accuracy to save next to nothing.
        if one.cost.mean() < _LEAST_STEP * apart[0].cost.mean():
            apart.insert(0, one)
    if len(curve := apart) <= most:
        return apart
    merits, costs = np.array([(one.worth.merit.mean(), one.cost.mean()) for one in curve]).T
    axes = -np.log(merits.max() - merits + 0.02), np.log(costs + costs[-1] / 100)
    way = np.maximum.accumulate(sum((axis - axis[0]) / (np.ptp(axis) or 1) for axis in axes))
    places = np.abs(way - np.linspace(0, way[-1], most)[:, None]).argmin(axis=1)
    return [curve[at] for at in sorted({*places[:-1].tolist(), len(curve) - 1})]
