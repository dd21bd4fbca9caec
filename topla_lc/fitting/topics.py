"""Fitting and scoring for topics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from topla_lc._util.arrays import Floats
from topla_lc._util.progress import progress_bar
from topla_lc.data.ballot import count_votes
from topla_lc.decide.decider import Decider
from topla_lc.errors import UsageError
from topla_lc.fitting.examples import Example, answer_matrix
from topla_lc.fitting.prune.plurality import RIGHT
from topla_lc.fitting.recipe import Brief, Recipe
from topla_lc.fitting.splits import FOLDS, fold_numbers
from topla_lc.tasks.labels.aggregation import DEFAULT_THRESHOLDS, NO_TOPIC, Rule, Topics
from topla_lc.tasks.labels.task import Labels
from topla_lc.tasks.labels.vote import LabelVote, tally_of

_EQUAL_WITHIN = 0.002
_THRESHOLDS = (0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8, 0.1, 1.0)
_OPEN_RULES = ("frequency", "near_top", "exact", "union", "intersection")
# A pair seldom outvotes its better half, so the search for a team looks past one step without gain.
_STEPS_WITHOUT_GAIN = 2

Team = tuple[str, ...]


@dataclass(frozen=True)
class _Trial:
    team: Team
    f1: float
    accuracy: float


def labels_recipe(examples: Sequence[Example], brief: Brief) -> Recipe:
    """The team and the aggregation with the best micro F1 under cross-validation. The cheapest among equals wins."""
    rules = _rules_to_try(_task_of(examples[0]))
    trials = sorted(_trials(examples, rules, brief), key=lambda trial: -trial.f1)
    if not trials[0].f1:
        raise UsageError("no member named a gold topic on any row; check the topics and the `gold` column")
    equals = [trial for trial in trials if trial.f1 >= trials[0].f1 - _EQUAL_WITHIN]
    chosen = min(equals, key=lambda trial: (brief.price_of(trial.team), len(trial.team)))
    team = chosen.team

    def best_rule(rows: Sequence[Example]) -> Rule:
        return rules[_best_rule(_counts(rows, team, rules))]

    ranked = [chosen, *(trial for trial in trials if trial is not chosen)]
    failures = answer_matrix(examples, brief.pool) != RIGHT
    listed = brief.listing(((trial.team, trial.accuracy, trial.f1) for trial in ranked), failures)
    name = f"topics by {best_rule(examples)}"
    return Recipe(team, name, lambda rows: Decider(team, LabelVote(best_rule(rows))), listed, brief.notes_on(team))


def label_scores(examples: Sequence[Example], answers: Sequence[str | None]) -> dict[str, Any]:
    """`micro_f1` and `macro_f1` of these answers. None is a row with no vote.

    The macro average is over the topics that some gold set or answer holds.
    """
    from sklearn.metrics import f1_score

    golds = [_gold_of(example) for example in examples]
    given = [frozenset(_task_of(e).decode(answer or "[]")) for e, answer in zip(examples, answers, strict=True)]
    topics = sorted(NO_TOPIC.union(*golds, *given))
    if not topics:
        return {"micro_f1": 0.0, "macro_f1": 0.0}
    # scikit-learn takes a lone column for two classes, so an empty one is added and left unscored.
    true, found = (np.array([[topic in one for topic in (*topics, None)] for one in sets]) for sets in (golds, given))
    return {
        f"{average}_f1": float(f1_score(true, found, labels=range(len(topics)), average=average, zero_division=0))
        for average in ("micro", "macro")
    }


def _task_of(example: Example) -> Labels:
    assert isinstance(example.task, Labels)
    return example.task


def _gold_of(example: Example) -> Topics:
    return frozenset(_task_of(example).decode(example.gold[0]))


def _rules_to_try(task: Labels) -> list[Rule]:
    """What the user set is kept. The task's own rule is first, and so wins ties."""
    rules = [task.rule]
    if task.threshold is None:
        for name in _OPEN_RULES if task.aggregation is None else (task.aggregation,):
            rules += (
                [Rule(name, threshold) for threshold in _THRESHOLDS] if name in DEFAULT_THRESHOLDS else [Rule(name)]
            )
    return list(dict.fromkeys(rules))


def _counts(examples: Sequence[Example], team: Team, rules: Sequence[Rule]) -> Floats:
    """(examples, rules, 3): topics found rightly, gold and given topics together, and whether the set is right.

    An undecided row gives no topic, or a rule would gain by deciding nothing.
    """
    counts = np.zeros((len(examples), len(rules), 3))
    for row, example in enumerate(examples):
        gold, ballot = _gold_of(example), count_votes(example.task, example.votes_of(team))
        counts[row, :, 1] = len(gold)
        if ballot.candidates:
            tally = tally_of(_task_of(example), ballot)
            for column, rule in enumerate(rules):
                if not (found := rule.aggregate(tally)).objection:
                    counts[row, column] = len(gold & found.answer), len(gold) + len(found.answer), gold == found.answer
    return counts


def _micro_f1(counts: Floats) -> Floats:
    totals = counts.sum(axis=0)
    return np.asarray(2 * totals[..., 0] / np.maximum(totals[..., 1], 1))


def _best_rule(counts: Floats) -> int:
    return int(_micro_f1(counts).argmax())


def _trials(examples: Sequence[Example], rules: Sequence[Rule], brief: Brief) -> list[_Trial]:
    """Teams that the limits allow: grown by the best member at a time, and the whole pool."""
    folds = fold_numbers(examples, FOLDS, np.random.default_rng(brief.seed))

    def trial_of(team: Team) -> _Trial:
        counts = _counts(examples, team, rules)
        picks = np.array([_best_rule(counts[folds != fold]) for fold in range(FOLDS)])
        unseen = counts[np.arange(len(examples)), picks[folds]]
        step()
        return _Trial(team, float(_micro_f1(unseen)), float(unseen[:, 2].mean()))

    tried: dict[Team, _Trial] = {}
    team: Team = ()
    best, flat_steps = -1.0, 0
    with progress_bar("Comparing teams", None, brief.progress) as step:
        while flat_steps < _STEPS_WITHOUT_GAIN and (larger := _larger_teams(team, brief)):
            tried |= {one: trial_of(one) for one in larger}
            team = max(larger, key=lambda one: tried[one].f1)
            if brief.allows(team):
                flat_steps = 0 if tried[team].f1 > best + _EQUAL_WITHIN else flat_steps + 1
                best = max(best, tried[team].f1)
        if brief.pool not in tried and brief.allows(brief.pool):
            tried[brief.pool] = trial_of(brief.pool)
    if allowed := [trial for trial in tried.values() if brief.allows(trial.team)]:
        return allowed
    raise brief.too_dear()


def _larger_teams(team: Team, brief: Brief) -> list[Team]:
    """With one more member, where the cheapest of the rest can still make up the quorum within the limits."""
    teams = [tuple(n for n in brief.pool if n in team or n == added) for added in brief.pool if added not in team]
    by_price = sorted(brief.pool, key=brief.prices.__getitem__)

    def filled(one: Team) -> list[str]:
        return [*one, *(name for name in by_price if name not in one)][: max(len(one), brief.min_models)]

    return [one for one in teams if brief.allows(filled(one))]
