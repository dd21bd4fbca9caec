"""From labelled rows to a team, a combiner and an honest score."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from typing import Any

import numpy as np

from topla_lc.combine.agreement import estimate_by_agreement
from topla_lc.combine.vote import ShareVote
from topla_lc.decider import Decider
from topla_lc.errors import ToplaWarning, UsageError
from topla_lc.fitted import Fitted
from topla_lc.fitting.auto import FOLDS, auto_recipe
from topla_lc.fitting.briefing import brief_for, fixed_labels
from topla_lc.fitting.calibrate import Unseen, calibration_from, with_error_bound
from topla_lc.fitting.examples import Example, answer_matrix, ask_members, labelled, plan_for, table_of, unlabelled
from topla_lc.fitting.pacing import learn_pacer
from topla_lc.fitting.paper import paper_recipe
from topla_lc.fitting.recipe import Brief, Recipe
from topla_lc.fitting.report import score
from topla_lc.fitting.splits import Split, check_enough, fold_numbers, split
from topla_lc.framing import Framing
from topla_lc.labels.learning import labels_recipe
from topla_lc.labels.task import Labels
from topla_lc.members.spec import Member
from topla_lc.panel import Panel
from topla_lc.prune.plurality import RIGHT
from topla_lc.records.record import Record
from topla_lc.replay import with_list_prices
from topla_lc.runs import Plan, Run
from topla_lc.uncertainty.abstention import Abstention

METHODS = ("auto", "paper", "vote")
_FEWEST_ROWS_TO_PRUNE = 10
_ESTIMATE_NOTE = (
    "No row has a gold answer, so the weights are an estimate from the members' agreement. Nothing was scored."
)


@dataclass(frozen=True)
class FitSettings:
    method: str = "auto"
    max_models: int | None = None
    max_cost_per_question: float | None = None
    adaptive: bool = False
    max_error: float | None = None
    error_confidence: float = 0.9
    pool_fraction: float = 1.0
    seed: int = 0
    quorum: int = 1
    abstention: Abstention = field(default_factory=Abstention)
    progress: bool = False

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise UsageError(f"unknown method {self.method!r}; the methods are {', '.join(METHODS)}")
        if not 0 < self.pool_fraction <= 1:
            raise UsageError(f"the pool fraction must be above 0 and at most 1, not {self.pool_fraction}")
        for what, rate in (("error rate", self.max_error), ("confidence in the error rate", self.error_confidence)):
            if rate is not None and not 0 < rate < 1:
                raise UsageError(f"the {what} must be a fraction between 0 and 1, not {rate}")
        fewest = max(self.quorum, 2 if self.method == "paper" else 1)
        if self.max_models is not None and self.max_models < fewest:
            raise UsageError(f"the most models must be at least {fewest}, not {self.max_models}")
        if self.method == "vote" and (self.max_models or self.pool_fraction < 1):
            raise UsageError("the vote method keeps the whole pool, so it takes no limit on models or pool fraction")
        if self.method != "auto" and self.max_cost_per_question is not None:
            raise UsageError("only the auto method takes a cost per question")
        if self.seed < 0:
            raise UsageError(f"the seed must be 0 or more, not {self.seed}")

    def priced(self, panel: Panel, records: Sequence[Record]) -> dict[str, Member]:
        """The members to replay. LiteLLM is slow to import, so its prices are looked up only for a limit on cost."""
        if self.max_cost_per_question is None:
            return panel.members
        return dict(zip(panel.members, with_list_prices(panel.members.values(), records), strict=True))


class Fitting:
    """Making one checks the rows and parts them. Nothing is bought before `run`."""

    def __init__(
        self, records: Sequence[Record], framing: Framing, panel: Panel, settings: FitSettings, seen: Iterable[int] = ()
    ) -> None:
        """`seen` holds the fingerprints of rows that already chose these members, and so cannot test them."""
        self._seen = set(seen)
        self.framing = framing.with_choices_from(records)
        self._panel, self._settings = panel, settings
        self._plain = Fitted.untrained(self.framing, panel, settings.quorum, settings.abstention, settings.adaptive)
        self._is_estimate = _can_estimate(settings, self.framing) and all(r.gold is None for r in records)
        if self._is_estimate:
            self.examples = unlabelled(records, self.framing, panel.members)
            self.rows = Split([], [], [], self.examples)
        else:
            self.examples = labelled(records, self.framing, settings.priced(panel, records))
            parts = {"with_proof": settings.max_error is not None, "with_calibration": settings.method == "paper"}
            spent = {e.question_key for e in self.examples if self._seen and e.fingerprint(panel.members) in self._seen}
            fresh = [example for example in self.examples if example.question_key not in spent]
            if spent:
                check_enough(fresh, "fit again, apart from those that it was fitted on")
            self.rows = split(fresh, np.random.default_rng(settings.seed), **parts)
            self.rows.learning.extend(example for example in self.examples if example.question_key in spent)
        if settings.method == "paper" and (len(panel.members) < 2 or self.framing.name == Labels.name):
            raise UsageError("the paper's method needs at least 2 models, and a task with one answer")
        self._for_pool = self.examples
        if settings.pool_fraction < 1:
            wanted = max(_FEWEST_ROWS_TO_PRUNE, ceil(settings.pool_fraction * len(self.examples)))
            self._for_pool = self.rows.learning[:wanted]

    def plan(self, run: Run) -> Plan:
        """The team is not known yet, so the rows that only it is asked count at the most that they could take."""
        plan = plan_for(self._for_pool, self.framing, self._panel, run)
        asked = set(self._for_pool)
        rest = plan_for([e for e in self.examples if e not in asked], self.framing, self._panel, run)
        plan.to_draw.update(dict(rest.to_draw.most_common(self._settings.max_models)))
        plan.held += rest.held
        return plan

    def run(self, run: Run) -> Fitted:
        settings, rows = self._settings, self.rows
        ask_members(self._for_pool, self.framing, self._panel, run, settings.progress)
        asked = set(self._for_pool)
        judged = [example for example in rows.learning if example in asked or example.is_replayed]
        brief = brief_for(judged, self.examples, self._panel.members, settings)
        framing = replace(self.framing, choices=self.framing.choices or fixed_labels(self.examples))
        if self._is_estimate:
            decider, estimates = self._estimated(brief)
            return Fitted(framing, decider, self._plain.pool, estimates)
        recipe = choose_recipe(settings.method, judged, brief, self._plain.decider)
        ask_members(self.examples, self.framing, self._panel.only(recipe.team), run, settings.progress)
        gaps = list(_gaps(self.examples, brief.pool))
        for gap in gaps:
            warnings.warn(gap, ToplaWarning, stacklevel=3)
        decider, unseen = self._trained(recipe, brief)
        report: dict[str, Any] = {"method": settings.method, "combiner": recipe.name, "notes": [*gaps, *recipe.notes]}
        if settings.max_error is not None:
            bound = (settings.max_error, settings.error_confidence)
            decider, report["guarantee"] = with_error_bound(decider, unseen, rows.proof, *bound)
        best = brief.pool[int((answer_matrix(judged, brief.pool) == RIGHT).sum(axis=0).argmax())]
        report |= score(rows.test, decider, brief.pool, best) | {"teams": list(recipe.teams)}
        if brief.labels and settings.method != "vote" and len(recipe.team) > 1:
            report |= _best_member_recalibrated(judged, rows.test, brief)
        learned = settings.method != "vote" or settings.max_error is not None
        used = [*rows.learning, *rows.calibration, *rows.proof] if learned or self._seen else []
        seen = np.array(sorted({*self._seen, *(example.fingerprint(recipe.team) for example in used)}), dtype=np.int64)
        return Fitted(framing, decider, self._plain.pool, report, seen)

    def _trained(self, recipe: Recipe, brief: Brief) -> tuple[Decider, Unseen]:
        """The decider, and rows on which it or one trained like it can be seen at work."""
        settings, learning = self._settings, self.rows.learning
        if settings.method == "vote":
            return self._plain.decider, [(self._plain.decider, example) for example in learning]
        decider = replace(recipe.train(learning), quorum=settings.quorum, abstention=settings.abstention)
        if settings.adaptive:
            samples = [self._plain.pool[name] for name in recipe.team]
            decider = replace(decider, pacer=learn_pacer(decider, learning, samples, brief))
        unseen = [(decider, example) for example in self.rows.calibration]
        if not unseen:
            folds = fold_numbers(learning, FOLDS, np.random.default_rng([settings.seed, 1]))
            for fold in np.unique(folds):
                others = [example for example, number in zip(learning, folds, strict=True) if number != fold]
                own = replace(decider, combiner=recipe.train(others).combiner)
                unseen += [(own, learning[index]) for index in np.flatnonzero(folds == fold)]
        return replace(decider, calibration=calibration_from(unseen)), unseen

    def _estimated(self, brief: Brief) -> tuple[Decider, dict[str, Any]]:
        table = table_of(self.examples, brief.pool, None)
        if not table.shares.any():
            raise UsageError("no member gave a readable answer on any row; check the task")
        vote, accuracies = estimate_by_agreement(table)
        estimates = {
            name: {"accuracy": float(accuracy), "weight": float(weight)}
            for name, accuracy, weight in zip(brief.pool, accuracies, vote.weights / vote.weights.sum(), strict=True)
        }
        report = {"method": "auto", "combiner": "vote weighted by agreement", "notes": [_ESTIMATE_NOTE]}
        decider = replace(self._plain.decider, combiner=ShareVote(vote.weights))
        return decider, report | {"rows": 0, "team": list(brief.pool), "estimates": estimates}


def _gaps(examples: Sequence[Example], pool: Sequence[str]) -> Iterator[str]:
    for name in pool:
        if errors := [e.outputs[name].errors[0] for e in examples if name in e.outputs and e.outputs[name].errors]:
            yield (
                f"{name} lacks samples on {len(errors)} rows, which counts against it; ask again to get them. "
                f"The first error: {errors[0]}"
            )


def _best_member_recalibrated(learning: Sequence[Example], test: Sequence[Example], brief: Brief) -> dict[str, Any]:
    """With fixed labels, much of an ensemble's gain may be one that a single member gets from the same training."""
    alone = replace(brief, min_models=1, max_models=1, max_price=None)
    recipe = auto_recipe(learning, alone)
    if not all(recipe.team[0] in example.outputs for example in test):
        return {}
    return {
        "recalibrated": {"name": recipe.team[0], **score(test, recipe.train(learning), recipe.team, None)["ensemble"]}
    }


def _can_estimate(settings: FitSettings, framing: Framing) -> bool:
    """Limits and guarantees need measured accuracy."""
    needs_gold = (settings.max_error, settings.max_models, settings.max_cost_per_question)
    is_plain = all(setting is None for setting in needs_gold) and settings.pool_fraction == 1
    return settings.method == "auto" and is_plain and framing.name != Labels.name


def choose_recipe(method: str, examples: Sequence[Example], brief: Brief, plain: Decider) -> Recipe:
    if method == "vote":
        return Recipe(brief.pool, "plain vote", lambda _: plain)
    if isinstance(examples[0].task, Labels):
        return labels_recipe(examples, brief)
    return (paper_recipe if method == "paper" else auto_recipe)(examples, brief)
