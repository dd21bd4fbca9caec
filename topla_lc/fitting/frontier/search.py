"""Searches for the orders of stages that are worth fitting, with a quick stand-in for each stage's vote."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import combinations_with_replacement, groupby

import numpy as np

from topla_lc._util import Floats
from topla_lc.data import SAMPLE_SIGNALS, SCALE, STUDENT, VERIFIED, BallotTable
from topla_lc.decide.combiners.linear import softmax_over
from topla_lc.decide.combiners.scales import fit_judges, scale_inputs
from topla_lc.decide.combiners.staged import leaders_of, stage_scores
from topla_lc.decide.stopping import Counts
from topla_lc.fitting.frontier.columns import Columns, by_example
from topla_lc.fitting.frontier.thresholds import Trial, best_thresholds, last_stages

Chain = tuple[Counts, ...]
"""For each stage, the samples of every member of the pool. A first stage with none is the student's."""
_SHORTLIST = 12
_MOST_ROWS = 2500
_PRICES, _FURTHER_PRICES = 8, 5
_NEWTON_STEPS = 5
HANDICAP = 0.02
"""What a further member or stage must add to the accuracy, times the square root of the number of rows."""


class ChainSearch:
    """A local search for each price of accuracy, which starts from the best chains of the other prices."""

    def __init__(self, columns: Columns, quorum: int, max_rounds: int) -> None:
        self._columns, self._quorum, self._max_rounds = columns, quorum, max_rounds
        self._taken = columns.owners <= columns.owners[:_MOST_ROWS][-1]
        self._table, self._owners = columns.table.rows(self._taken), columns.owners[self._taken]
        self._merits, self._trial = columns.merits[self._taken], cache(self._quick_trial)
        self._nobody = (0,) * len(columns.levels)
        has_student = STUDENT in (columns.shape.refinements if columns.rule is None else columns.table.features)
        self._student = stage_scores(self._table.team([]), None) if has_student else None
        self._handicap = HANDICAP / np.sqrt(columns.table.weights.sum())
        self.alone = [self._with(self._nobody, member, own[-1]) for member, own in enumerate(columns.levels)]
        costs = np.array([columns.cost_of(one).mean() for one in self.alone])
        paid = [cost / own[-1] for cost, own in zip(costs, columns.levels, strict=True) if cost > 0] or [1.0]
        merits = np.array([columns.alone(one).merit.mean() for one in self.alone])
        self.prices = np.geomspace(0.001 / (costs[merits.argmax()] or min(paid)), 0.2 / min(paid), _PRICES)
        """Of a dollar, or of a call, in accuracy."""
        gains = merits - self.prices[:, None] * costs
        self._costs, self._merits_alone = costs, merits
        regrets = (gains.max(axis=1, keepdims=True) - gains).min(axis=0)
        self._shortlist = np.argsort(regrets, kind="stable")[: max(_SHORTLIST, columns.context.min_models)].tolist()

    def chains(self, step: Callable[[], None]) -> list[Chain]:
        checks, found = list(filter(self.allows, map(self._tidied, self._checks()))), dict[float, Chain]()

        def search_at(price: float) -> None:
            first = np.argsort(price * self._costs - self._merits_alone)[: self._columns.context.min_models]
            start = self._tidied((tuple(own[0] * (at in first) for at, own in enumerate(self._columns.levels)),))
            climbs = [self._climbed([start, *others], price) for others in (found.values(), checks)]
            found[price] = self._climbed(climbs, price)
            step()

        for price in self.prices[::-1]:
            search_at(price)
        for _ in range(_FURTHER_PRICES):  # Where the cost leaps, another chain may lie between.
            prices = np.array(sorted(found))
            costs = np.array([self._cost(found[price], price) for price in prices])
            widest = (np.diff(np.log(prices)) * np.diff(np.log(costs + costs[0] / 20 + 1e-300))).argmin()
            search_at(np.sqrt(prices[widest] * prices[widest + 1]))
        return list(dict.fromkeys([*found.values(), *(self._climbed(found.values(), price) for price in self.prices)]))

    def _cost(self, chain: Chain, price: float) -> float:
        trials = list(map(self._trial, chain))
        return float(
            np.choose(last_stages(trials, best_thresholds(trials, price)[0]), [one.cost for one in trials]).mean()
        )

    def handicap(self, chain: Chain) -> float:
        return float(self._handicap * (len(chain) + np.count_nonzero(chain[-1])))

    def allows(self, chain: Chain) -> bool:
        context, paid = self._columns.context, list(filter(any, chain))
        if not paid or len(paid) > self._max_rounds or np.count_nonzero(paid[0]) < self._quorum:
            return False
        return context.min_models <= int(np.count_nonzero(paid[-1])) <= (context.max_models or len(context.pool))

    def _checks(self) -> Iterator[Chain]:
        """Two replies, and a third if they differ. No single step leads there: a second reply alone adds nothing."""
        for one, other in combinations_with_replacement(self._shortlist, 2):
            pair = self._more(self._more(self._nobody, one), other)
            yield from ((pair, self._more(pair, third))[-self._max_rounds :] for third in self._shortlist)

    def _more(self, counts: Counts, member: int) -> Counts:
        levels = self._columns.levels[member]
        return self._with(counts, member, next((one for one in levels if one > counts[member]), levels[-1]))

    def _climbed(self, starts: Iterable[Chain], price: float) -> Chain:
        @cache
        def value(chain: Chain) -> float:
            return best_thresholds(list(map(self._trial, chain)), price)[1] - self.handicap(chain)

        best, chain = None, max(starts, key=value)
        while chain != best:
            best = chain
            chain = max([best, *filter(self.allows, map(self._tidied, self._neighbours(best)))], key=value)
        return chain

    def _tidied(self, chain: Chain) -> Chain:
        """The student goes first wherever it may: it costs nothing, and a threshold can still pass it by."""
        paid = tuple(counts for counts, _ in groupby(filter(any, chain)))
        return (self._nobody, *paid) if self._student is not None and self._quorum == 1 else paid

    def _neighbours(self, chain: Chain) -> Iterator[Chain]:
        chain = tuple(filter(any, chain))
        yield chain
        for at in range(len(chain)):
            yield chain[:at] + chain[at + 1 :]
        for member in self._shortlist:
            levels = (0, *self._columns.levels[member])
            for at, before in enumerate((self._nobody, *chain)):
                if (had := levels.index(before[member])) + 1 < len(levels):
                    later = [
                        self._with(one, member, max(one[member], levels[had + 1])) for one in (before, *chain[at:])
                    ]
                    yield (*chain[:at], *later)  # In a stage of its own.
                    yield (*chain[: max(0, at - 1)], *later[not at :])
                if had:
                    fewer = [self._with(one, member, min(one[member], levels[had - 1])) for one in chain[:at]]
                    yield (*fewer, *chain[at:])
            for other in self._shortlist if chain[-1][member] else ():
                yield tuple(self._swapped(one, member, other) for one in chain)

    @staticmethod
    def _with(counts: Counts, member: int, count: int) -> Counts:
        return (*counts[:member], count, *counts[member + 1 :])

    def _swapped(self, counts: Counts, one: int, other: int) -> Counts:
        def nearest(member: int, count: int) -> int:
            return count and min(self._columns.levels[member], key=lambda level: abs(level - count))

        return self._with(self._with(counts, one, nearest(one, counts[other])), other, nearest(other, counts[one]))

    def _quick_trial(self, counts: Counts) -> Trial:
        columns = self._columns.of(counts)
        table = self._table.team(columns)
        scores = self._quick_scores(table) * table.has_votes[:, None] if columns else stage_scores(table, None)
        merit = self._columns.worth_of(columns, leaders_of(table, scores)).merit
        cost = self._columns.cost_of(counts)[: self._owners[-1] + 1]
        return Trial(by_example(scores.max(axis=1), self._owners), merit, cost)

    def _quick_scores(self, table: BallotTable) -> Floats:
        """A softmax over the candidates and "none of these", fitted to the merits by Newton's method."""
        shares, real = table.shares, table.real
        further = [table.features[name].sum(axis=2) for name in SAMPLE_SIGNALS if name in table.features]
        further = [one / (np.abs(one).max() or 1) for one in further]
        further += [] if self._student is None or self._columns.rule is not None else [np.log(self._student + 0.02) / 3]
        if SCALE in self._columns.shape.refinements:
            further.append(scale_inputs(table, shares[:, :, 0], fit_judges(table))[1][:, :, 1].clip(-9) / 3)
        if VERIFIED in self._columns.shape.refinements:
            given = table.features[VERIFIED][:, :, 0, 0]
            further.append((given - given[real].mean()) / (3 * given[real].std() or 1))
        inputs = np.concatenate([shares, np.stack([real * 1.0, *further], axis=2)], axis=2)
        if table.is_open.all():  # Of the whole pool's candidates, these members gave only a few.
            order = np.argsort(~real, axis=1, kind="stable")[:, : max(1, real.sum(axis=1).max())]
        else:
            order = np.broadcast_to(np.arange(real.shape[1]), real.shape)
        rows = np.arange(len(table))[:, None]
        inputs, real, wanted = inputs[rows, order], real[rows, order], (self._merits * real)[rows, order]
        wanted /= np.maximum(wanted.sum(axis=1, keepdims=True), 1)
        flat, weights = inputs.reshape(-1, inputs.shape[2]), np.zeros(inputs.shape[2])
        for _ in range(_NEWTON_STEPS):
            probs = softmax_over((flat @ weights).reshape(real.shape), real, 0.0)
            means, weighed = (probs[:, None] @ inputs)[:, 0], flat * probs.reshape(-1, 1)
            curvature = flat.T @ weighed - means.T @ means + 0.5 * np.eye(len(weights))
            change = np.linalg.solve(curvature, (wanted - probs).ravel() @ flat - 0.5 * weights)
            weights += change / max(1.0, np.abs(change).max() / 2)
        scores = np.zeros(table.real.shape)
        scores[rows, order] = softmax_over((flat @ weights).reshape(real.shape), real, 0.0)
        return scores
