"""From labelled rows to the frontier: each point's decider, calibrated and scored."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from topla_lc._util import progress_bar
from topla_lc.decide import Decider
from topla_lc.decide.cascade import Cascade
from topla_lc.decide.combiners.staged import Stage, StagedVote
from topla_lc.decide.frontier import Estimate, Frontier, Point, Target
from topla_lc.decide.stopping import MAX_ROUNDS, Counts
from topla_lc.errors import UsageError
from topla_lc.fitting.baseline import baseline_of
from topla_lc.fitting.bounding import with_error_bound
from topla_lc.fitting.calibrate import Unseen, calibrated
from topla_lc.fitting.context import FitContext
from topla_lc.fitting.examples import Example, question_numbers
from topla_lc.fitting.frontier.columns import Columns, Worth
from topla_lc.fitting.frontier.search import ChainSearch
from topla_lc.fitting.frontier.selection import estimate_of, spaced, undominated
from topla_lc.fitting.frontier.stages import Candidate, StageFitter
from topla_lc.fitting.outcomes import outcomes_of
from topla_lc.fitting.plain_votes import PlainVotes
from topla_lc.fitting.scores import grader_of, own_scores
from topla_lc.fitting.settings import FitSettings
from topla_lc.fitting.splits import FOLDS, Split

_MOST_POINTS, _FEWEST_POINTS = 14, 6
_PARTS_FOR_ALL_POINTS = 6000
_ROWS_TO_CALIBRATE = 1000
_FINER_PRICES = 60
_TEAMS_REMEMBERED = 3
_SHARE_OF_THE_WORK = 0.3
"""Of what a fit with one decider spends on testing outages, for each point."""


def learn_frontier(
    rows: Split,
    context: FitContext,
    settings: FitSettings,
    samples: Counts,
    rule: tuple[float, ...] | None,
    targets: Sequence[Target],
) -> tuple[Frontier, list[str]]:
    """The frontier, at the point for the first target, and what that falls short of. Each target has its own point."""
    with progress_bar("Learning the frontier", None, context.progress) as step:
        learner = _Learner(rows, context, settings, samples, rule, step)
        finalists, points = learner.finalists(targets), []
        for candidate, estimate in finalists:
            points.append(learner.point(candidate, estimate))
            step()
        if settings.max_error is not None and not any("guarantee" in point.report for point in points):
            best, _ = Target(cost=targets[0].cost).point_among(points)
            learner.bounded(points[best].decider, finalists[best][0])  # It says which rate can be had.
        chosen, misses = targets[0].point_among(points)
    return Frontier(points, chosen, context.is_priced), misses


def _accuracy(examples: Sequence[Example], answers: Sequence[str | None]) -> float:
    grades = list(map(Example.grade, examples, answers))
    return float(grader_of(examples).summary_scores(answers, [one.gold for one in examples], grades)["accuracy"])


class _Learner:
    def __init__(
        self,
        rows: Split,
        context: FitContext,
        settings: FitSettings,
        samples: Counts,
        rule: tuple[float, ...] | None,
        step: Callable[[], None],
    ) -> None:
        self._rows, self._settings, self._samples, self._step = rows, settings, samples, step
        self._examples, self._pool = (examples := [*rows.training, *rows.calibration]), context.pool
        self._columns = columns = Columns(examples, context, samples, rule, step)
        self._search = ChainSearch(columns, settings.quorum, settings.max_rounds or MAX_ROUNDS)
        self._fitter, self._groups = StageFitter(columns), question_numbers(examples)
        # The examples are in random order.
        self._few = int(columns.owners[columns.table.weights.cumsum() <= _ROWS_TO_CALIBRATE][-1]) + 1
        self._is_exact = not examples[0].task.splits_answers
        self._counted: Callable[[Counts], dict[Any, Any]] = lru_cache(_TEAMS_REMEMBERED)(lambda team: {})
        self._members = dict(zip(self._pool, map(self._alone, self._pool, self._search.alone), strict=True))
        for name in examples[0].outputs:  # One that was left out of the team may still be matched.
            if name not in self._pool and all(name in example.outputs for example in examples):
                votes = PlainVotes(examples, [name])
                self._members[name] = Worth.of_grades(votes.grades(votes.answers([name])))

    def _alone(self, name: str, counts: Counts) -> Worth:
        worth, offset = self._columns.alone(counts), 0.0
        if not self._is_exact:
            few = self._examples[: self._few]
            offset = _accuracy(few, PlainVotes(few, [name]).answers([name])) - worth.credit[: self._few].mean()
        return Worth(worth.credit + offset, worth.merit + offset)

    def finalists(self, targets: Sequence[Target]) -> list[tuple[Candidate, Estimate]]:
        search, found = self._search, self._search.chains(self._step)
        chains = dict.fromkeys(chain[:end] for chain in found for end in range(1, len(chain) + 1))
        prices, curve = np.geomspace(search.prices[0] / 3, search.prices[-1] * 3, _FINER_PRICES), list[Candidate]()
        for chain in filter(search.allows, chains):
            curve = undominated([*curve, *self._fitter.candidates(chain, prices)], search.handicap)
            self._step()
        rough = [estimate_of(one, self._members, self._groups) for one in curve]
        parts = 1 if self._is_exact else int((self._columns.owners < self._few).sum())  # Joining them is slow.
        kept = spaced(curve, int(np.clip(_PARTS_FOR_ALL_POINTS // parts, _FEWEST_POINTS, _MOST_POINTS)))
        kept += [curve[target.choice(rough)[0]] for target in targets]
        estimates = {one: self._estimate(one) for one in dict.fromkeys(kept)}
        for name, counts in zip(self._pool, search.alone, strict=True):
            price = self._columns.cost_of(counts).mean()
            if search.allows((counts,)) and not any(
                name in one.matches and one.spending <= price + 1e-15 for one in estimates.values()
            ):  # Nothing cheaper can be shown to match it, so it stands for itself.
                alone = next((one for one in estimates if one.chain == (counts,)), None)
                alone = alone or next(self._fitter.candidates((counts,), prices[:1]))
                own = self._estimate(alone)
                estimates[alone] = own._replace(matches=list(dict.fromkeys([*own.matches, name])))
        return sorted(estimates.items(), key=lambda pair: pair[1].spending)

    def _estimate(self, candidate: Candidate) -> Estimate:
        offset = 0.0
        if not self._is_exact:  # The table credits parts. The report has the task's measure.
            outcomes = [one for fold in self._unseen(candidate) for one in outcomes_of(*fold)]
            accuracy = _accuracy([one.example for one in outcomes], [one.verdict.answer for one in outcomes])
            offset = accuracy - candidate.worth.credit[: self._few].mean()
        return estimate_of(candidate, self._members, self._groups, float(offset))

    def point(self, candidate: Candidate, estimate: Estimate) -> Point:
        decider = calibrated(self._decider(candidate), self._unseen(candidate))
        report: dict[str, Any] = {}
        if self._settings.max_error is not None:
            with suppress(UsageError):
                decider, report["guarantee"] = self.bounded(decider, candidate)
        report |= own_scores(outcomes_of(decider, self._rows.test)) | {"team": list(decider.team)}
        report["baseline"] = baseline_of(decider, [*self._rows.test, *self._rows.proof, *self._examples])
        most = max(estimate.most_spending, report["ensemble"]["cost"] or 0.0)
        return Point(replace(decider, counted=None), estimate._replace(most_spending=most), report)

    def bounded(self, decider: Decider, candidate: Candidate) -> tuple[Decider, dict[str, Any]]:
        bound = self._settings.max_error or 0.0, self._settings.error_confidence
        return with_error_bound(decider, self._unseen(candidate), self._rows.proof, *bound, _SHARE_OF_THE_WORK)

    def _unseen(self, candidate: Candidate) -> Unseen:
        pairs = list(zip(self._examples[: self._few], self._columns.folds, strict=False))
        return [(self._decider(candidate, fold), [one for one, own in pairs if own == fold]) for fold in range(FOLDS)]

    def _decider(self, candidate: Candidate, without_fold: int = FOLDS) -> Decider:
        chain, settings = np.array(candidate.chain), self._settings
        called = np.flatnonzero(chain[-1]).tolist()
        stages = [
            Stage(tuple(stage.counts[member] for member in called), stage.votes[without_fold], stage.gate)
            for stage in candidate.stages
        ]
        samples = tuple(self._samples[member] for member in called)
        worth = (chain[:, called] > 0).sum(axis=0).astype(float)
        return Decider(
            team=tuple(self._pool[member] for member in called),
            counted=self._counted(tuple(called)),
            combiner=StagedVote(stages, self._columns.rule),
            labels=self._columns.context.labels,
            quorum=settings.quorum,
            abstention=settings.abstention,
            stopping=Cascade(samples, worth, candidate.thresholds, settings.max_rounds),
        )
