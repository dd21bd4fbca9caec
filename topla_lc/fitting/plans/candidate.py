"""A candidate plan: its stages, when it stops, and what it earns and costs on each example, out of fold."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from topla_lc._util import Floats
from topla_lc.decide import Decider, Scorer
from topla_lc.decide.cascade import Cascade
from topla_lc.decide.combiners import WeightedVote
from topla_lc.decide.combiners.staged import Stage, StagedVote
from topla_lc.decide.frontier import AS_GOOD_AS_THE_TOP
from topla_lc.fitting.calibrate import Unseen
from topla_lc.fitting.outcomes import outcomes_of
from topla_lc.fitting.plans.stages import FittedStage, Worth
from topla_lc.fitting.plans.thresholds import best_thresholds, last_stages
from topla_lc.fitting.settings import FitSettings
from topla_lc.fitting.splits import FOLDS
from topla_lc.tasks import Counting

_ROWS_TO_REPLAY = 1000


@dataclass(frozen=True, eq=False)
class Candidate:
    stages: Sequence[FittedStage]
    thresholds: tuple[float, ...]
    worth: Worth
    cost: Floats
    follows_scores: bool = False

    @classmethod
    def of_one_round(cls, stage: FittedStage, follows_scores: bool = False) -> "Candidate":
        return cls([stage], (), stage.worth, stage.columns.cost_of(stage.counts), follows_scores)

    @property
    def team(self) -> tuple[str, ...]:
        return self.stages[-1].columns.team(self.stages[-1].counts)

    @property
    def spending(self) -> float:
        return float(self.cost.mean())

    @property
    def outlay(self) -> tuple[float, int]:
        """To compare plans by. A free member still takes time."""
        return self.spending, len(self.team)

    def decider(self, settings: FitSettings, without_fold: int = FOLDS) -> Decider:
        last, columns = self.stages[-1], self.stages[-1].columns
        labels = columns.context.labels
        if not columns.is_adaptive:
            return Decider(self.team, Scorer(last.combiners[without_fold], labels, follows_scores=self.follows_scores))
        called, stages = np.flatnonzero(last.counts).tolist(), []
        for stage in self.stages:
            combiner = stage.combiners[without_fold]
            vote = combiner.learned if isinstance(combiner, WeightedVote) else None
            stages.append(Stage(tuple(stage.counts[member] for member in called), vote, stage.gate))
        samples = tuple(columns.everyone[member] for member in called)
        worth = np.count_nonzero([stage.counts for stage in stages], axis=0).astype(float)
        scorer = Scorer(StagedVote(stages, last.combiner.rule), labels, counted=columns.ballots_of(self.team))
        plan = Cascade(samples, worth, self.thresholds, settings.max_rounds)
        return Decider(self.team, scorer, plan, settings.quorum, settings.abstention)

    def unseen(self, settings: FitSettings) -> Unseen:
        """The first of the examples, which are in random order, with a decider for each fold."""
        columns = self.stages[0].columns
        few = columns.owners[columns.table.weights.cumsum() <= _ROWS_TO_REPLAY][-1] + 1
        rows = (np.flatnonzero(columns.folds[:few] == fold).tolist() for fold in range(FOLDS))
        return [(self.decider(settings, fold), [columns.examples[at] for at in own]) for fold, own in enumerate(rows)]

    def as_it_runs(self, settings: FitSettings) -> Worth:
        """The table knows nothing of joining parts or of a verifier's choice, so rows are replayed to correct it."""
        columns = self.stages[0].columns
        if not (Counting.of(columns.task).splits_answers or self.follows_scores):
            return self.worth
        grades = {one.example: one.grade for fold in self.unseen(settings) for one in outcomes_of(*fold)}
        replayed = Worth.of_grades([grades[example] for example in columns.examples[: len(grades)]])
        gaps = np.array(replayed)[:2] - np.array(self.worth)[:2, : len(grades)]
        credit, score = np.pad(gaps, ((0, 0), (0, len(self.cost) - len(grades))), "mean")
        return Worth(self.worth.credit + credit, self.worth.score + score, self.worth.merit + score)


def cascades_of(stages: Sequence[FittedStage], rates: Floats) -> Iterator[Candidate]:
    """One for each set of thresholds that is the best at some rate. A stage that ends no question is left out."""
    trials = [stage.trial for stage in stages]
    by_stage = np.array([[*stage.worth, stage.trial.cost] for stage in stages])
    for places in dict.fromkeys(tuple(best_thresholds(trials, rate)) for rate in rates):
        ends = last_stages(trials, places)
        *worth, cost = by_stage[ends, :, np.arange(len(ends))].T
        kept = [at for at in range(len(places)) if (ends == at).any()]
        thresholds = tuple(float(trials[at].thresholds[places[at]]) for at in kept)
        yield Candidate([*(stages[at] for at in kept), stages[-1]], thresholds, Worth(*worth), cost)


def undominated(plans: Iterable[Candidate]) -> list[Candidate]:
    """The cheapest first. Each has more merit than all before it."""
    kept, best = list[Candidate](), -np.inf
    for plan in sorted(plans, key=lambda one: (one.spending, -one.worth.merit.mean().round(9), len(one.team))):
        if (merit := plan.worth.merit.mean()) > best + 1e-9:
            kept, best = [*kept, plan], merit
    return kept


def spaced(curve: Sequence[Candidate], most: int) -> list[Candidate]:
    """At most so many. They lie closer together near the top, where users choose."""
    apart = list(curve[:1])
    for one in curve[1:]:
        if one is curve[-1] or one.worth.merit.mean() > apart[-1].worth.merit.mean() + AS_GOOD_AS_THE_TOP:
            apart.append(one)
    if len(curve := apart) <= most:
        return apart
    merits, costs = np.array([(one.worth.merit.mean(), one.spending) for one in curve]).T
    axes = -np.log(merits.max() - merits + 0.02), np.log(costs + costs[-1] / 100)
    way = np.maximum.accumulate(sum((axis - axis[0]) / (np.ptp(axis) or 1) for axis in axes))
    places = np.abs(way - np.linspace(0, way[-1], most)[:, None]).argmin(axis=1)
    return [curve[at] for at in sorted({*places[:-1].tolist(), len(curve) - 1})]
