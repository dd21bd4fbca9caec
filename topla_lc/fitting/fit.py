"""From labelled rows to a team, a combiner and an honest score."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np

from topla_lc.data.record import Record
from topla_lc.decide.abstention import Abstention
from topla_lc.decide.combiners.agreement import estimate_by_agreement
from topla_lc.decide.combiners.vote import ShareVote
from topla_lc.decide.decider import Decider
from topla_lc.errors import ToplaWarning, UsageError
from topla_lc.fitting import texts
from topla_lc.fitting.auto import auto_recipe
from topla_lc.fitting.briefing import brief_for, fixed_labels
from topla_lc.fitting.calibrate import Unseen, calibration_from, with_error_bound
from topla_lc.fitting.examples import Example, ask_members, judge_within, labelled, plan_for, table_of, unlabelled
from topla_lc.fitting.fusing import fuse
from topla_lc.fitting.pacing import learn_pacer
from topla_lc.fitting.paper import paper_recipe
from topla_lc.fitting.recipe import Brief, Recipe
from topla_lc.fitting.scores import best_member, score
from topla_lc.fitting.settings import FitSettings
from topla_lc.fitting.splits import FOLDS, Split, check_enough, fold_numbers, split
from topla_lc.fitting.summary import summary_recipe
from topla_lc.fitting.topics import labels_recipe
from topla_lc.members.panel import Panel
from topla_lc.pipeline.runs import Plan, Run
from topla_lc.pipeline.state import Fitted
from topla_lc.tasks import Text
from topla_lc.tasks.framing import Framing
from topla_lc.tasks.labels.task import Labels

_FEWEST_ROWS_TO_PRUNE = 10
_ESTIMATE_NOTE = (
    "No row has a gold answer, so the weights are an estimate from the members' agreement. Nothing was scored."
)
_UNLABELLED_TEXT_NOTE = "No row has a gold answer, so the whole pool is kept, and nothing was trained or scored."
_CHAT_FUSER_NOTE = "The team was chosen without the fuser, which was asked only on the rows kept apart."


class Fitting:
    """Making one checks the rows and parts them. Nothing is bought before `run`."""

    def __init__(
        self, records: Sequence[Record], framing: Framing, panel: Panel, settings: FitSettings, seen: Iterable[int] = ()
    ) -> None:
        """`seen` holds the fingerprints of rows that already chose these members, and so cannot test them."""
        self._seen = set(seen)
        self.framing = framing.with_choices_from(records)
        self._panel, self._settings = panel, settings
        settings.check(self.framing, panel)
        rules = (settings.quorum, settings.abstention, settings.adaptive)
        self._plain = Fitted.untrained(self.framing, panel, *rules, settings.fuser)
        self._is_text = self.framing.name == Text.name
        self.is_unlabelled = _needs_no_gold(settings, self.framing) and all(r.gold is None for r in records)
        if self.is_unlabelled:
            self.examples = [] if self._is_text else unlabelled(records, self.framing, panel.members)
            self.rows = Split([], [], [], self.examples)
        else:
            self.examples = labelled(records, self.framing, settings.priced(panel, records))
            parts = (settings.max_error is not None, _calibration_share(settings.method, self._is_text))
            spent = {e.question_key for e in self.examples if self._seen and e.fingerprint(panel.members) in self._seen}
            fresh = [example for example in self.examples if example.question_key not in spent]
            if spent:
                check_enough(fresh, "fit again, apart from those that it was fitted on")
            self.rows = split(fresh, np.random.default_rng(settings.seed), *parts)
            self.rows.learning.extend(example for example in self.examples if example.question_key in spent)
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
        return plan.with_helpers(
            self.framing.judge, self._settings.fuser, len(self.rows.test) + len(self.rows.calibration)
        )

    def run(self, run: Run) -> Fitted:
        settings, rows = self._settings, self.rows
        self._plain.prepare()
        judge_within(self.examples, self.framing, run)
        if self.is_unlabelled and self._is_text:
            report: dict[str, Any] = {"method": "vote", "notes": [_UNLABELLED_TEXT_NOTE], "rows": 0}
            return replace(self._plain, report=report | {"team": list(self._panel.members)})
        ask_members(self._for_pool, self.framing, self._panel, run, settings.progress)
        asked = set(self._for_pool)
        judged = [example for example in rows.learning if example in asked or example.is_replayed]
        brief = brief_for(judged, self.examples, self._panel.members, settings)
        framing = replace(self.framing, choices=self.framing.choices or fixed_labels(self.examples))
        if self.is_unlabelled:
            decider, estimates = self._estimated(brief)
            return Fitted(framing, decider, self._plain.pool, estimates)
        recipe = choose_recipe(settings, judged, brief, self._plain.decider)
        ask_members(self.examples, self.framing, self._panel.only(recipe.team), run, settings.progress)
        gaps = list(_gaps(self.examples, brief.pool))
        for gap in gaps:
            warnings.warn(gap, ToplaWarning, stacklevel=3)
        decider, unseen = self._trained(recipe, brief, run)
        fuse([*rows.proof, *rows.test], decider, run, settings.progress)
        notes = [*gaps, *recipe.notes, *([_CHAT_FUSER_NOTE] if settings.fuser and settings.method != "vote" else [])]
        name = f"fused by {settings.fuser.name}" if settings.fuser else recipe.name
        report = {"method": settings.method, "combiner": name, "notes": notes, **recipe.facts}
        if settings.max_error is not None:
            bound = (settings.max_error, settings.error_confidence)
            decider, report["guarantee"] = with_error_bound(decider, unseen, rows.proof, *bound)
        report |= score(rows.test, decider, brief.pool, best_member(judged, brief.pool)) | {"teams": list(recipe.teams)}
        if brief.labels and settings.method != "vote" and len(recipe.team) > 1:
            report |= _best_member_recalibrated(judged, rows.test, brief)
        learned = settings.method != "vote" or settings.max_error is not None
        used = [*rows.learning, *rows.calibration, *rows.proof] if learned or self._seen else []
        seen = np.array(sorted({*self._seen, *(example.fingerprint(recipe.team) for example in used)}), dtype=np.int64)
        return Fitted(framing, decider, self._plain.pool, report, seen)

    def _trained(self, recipe: Recipe, brief: Brief, run: Run) -> tuple[Decider, Unseen]:
        """The decider, and rows on which it or one trained like it can be seen at work."""
        settings, learning = self._settings, self.rows.learning
        if settings.method == "vote":
            return self._plain.decider, [(self._plain.decider, example) for example in learning]
        decider = replace(recipe.train(learning), quorum=settings.quorum, abstention=settings.abstention)
        decider = replace(decider, fuser=decider.fuser or settings.fuser)
        # The thresholds are on the calibrated confidence, so they cannot yet spare the fuser a row.
        fuse(self.rows.calibration, replace(decider, abstention=Abstention()), run, settings.progress)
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


def _calibration_share(method: str, is_text: bool) -> float:
    """0 where cross-validation, or nothing, takes its place. TOPLA-Summary needs every row that it can get."""
    return 0.1 if method == "summary" else 0.15 if method == "paper" or (is_text and method == "auto") else 0.0


def _needs_no_gold(settings: FitSettings, framing: Framing) -> bool:
    """Limits and guarantees need measured accuracy."""
    needs_gold = (settings.max_error, settings.max_models, settings.max_cost_per_question)
    is_plain = all(setting is None for setting in needs_gold) and settings.pool_fraction == 1
    methods = ("auto", "vote") if framing.name == Text.name else ("auto",)
    return settings.method in methods and is_plain and framing.name != Labels.name


def choose_recipe(settings: FitSettings, examples: Sequence[Example], brief: Brief, plain: Decider) -> Recipe:
    task = examples[0].task
    if settings.method == "vote":
        return Recipe(brief.pool, texts.NAME if isinstance(task, Text) else "plain vote", lambda _: plain)
    if settings.method == "summary":
        return summary_recipe(examples, brief, settings.summary)
    if isinstance(task, Labels):
        return labels_recipe(examples, brief)
    if settings.method == "paper":
        return paper_recipe(examples, brief)
    return (texts.text_recipe if isinstance(task, Text) else auto_recipe)(examples, brief)
