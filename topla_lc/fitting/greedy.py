"""Chooses the team, and the task's voting rule, for a task whose members get no weights."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from topla_lc._util import Floats, progress_bar
from topla_lc.data import fold_numbers
from topla_lc.decide import Decider, plain_combiner
from topla_lc.decide.combiners import PlainVote, RuleVote
from topla_lc.errors import UsageError
from topla_lc.fitting.context import EQUAL_WITHIN, FitContext, Recipe
from topla_lc.fitting.examples import Example, episodes_of, question_numbers, table_of
from topla_lc.fitting.plain_votes import PlainVotes
from topla_lc.fitting.splits import FOLDS

# A pair seldom outvotes its better half, so the search looks past one step without gain.
_STEPS_WITHOUT_GAIN = 2
_DIVERSE_TEAMS_TRIED = 10

Names = tuple[str, ...]


class TeamTrial(NamedTuple):
    team: Names
    accuracy: float
    score: float


class TeamScorer:
    """Scores any team's unweighted vote. Each fold is scored under the rule that did best on the others."""

    def __init__(self, examples: Sequence[Example], context: FitContext) -> None:
        self._votes = PlainVotes(examples, context.pool)
        self._folds = fold_numbers(question_numbers(examples), FOLDS, np.random.default_rng(context.seed))
        self.rules = list(examples[0].task.voting_rules())
        self.best_first = self._votes.best_first()
        self.tried: dict[Names, TeamTrial] = {}

    def trial(self, members: Sequence[str]) -> TeamTrial:
        """The best member stands first, because a tie goes to the earliest."""
        if (team := tuple(name for name in self.best_first if name in members)) not in self.tried:
            grades = self._grades(self._votes, team)
            picks = np.array([_score(grades[self._folds != fold]).argmax() for fold in range(FOLDS)])
            unseen = grades[np.arange(len(grades)), picks[self._folds]]
            self.tried[team] = TeamTrial(team, float(unseen[:, 1].mean()), float(_score(unseen)))
        return self.tried[team]

    def decider(self, examples: Sequence[Example], team: Names) -> Decider:
        if not self.rules:
            return Decider(team, plain_combiner(examples[0].task))
        return Decider(team, RuleVote(self.rules[_score(self._grades(PlainVotes(examples, team), team)).argmax()]))

    def _grades(self, votes: PlainVotes, team: Names) -> Floats:
        """(examples, rules, the fields of a Grade). An undecided row has no answer, so objecting gains nothing."""
        if not self.rules:
            return np.array(votes.grades(votes.answers(team)), float)[:, None]
        grades = []
        for example, support in zip(votes.examples, PlainVote().scores(table_of(votes.examples, team)), strict=True):
            task, (grader, ballot, _, gold) = example.task, example.parts(team)[0]
            shares = support[: len(ballot.candidates)]
            answers = task.answers_by_rule(ballot, shares, self.rules) if ballot.named else [None] * len(self.rules)
            grades.append(grader.grade_answers(answers, gold))
        return np.array(grades, float)


def _score(grades: Floats) -> Floats:
    *_, earned, possible = grades.sum(axis=0).T
    return np.asarray(earned / np.maximum(possible, 1))


def greedy_recipe(examples: Sequence[Example], context: FitContext) -> Recipe:
    """Teams are grown by the best member at a time. The cheapest among the best wins."""
    scorer, episodes = TeamScorer(examples, context), episodes_of(examples, context.pool)
    team: Names = ()
    best, flat_steps = -1.0, 0
    with progress_bar("Comparing teams", None, context.progress) as step:
        while flat_steps < _STEPS_WITHOUT_GAIN and (larger := _larger_teams(team, context)):
            leader = max(map(scorer.trial, larger), key=lambda trial: trial.score)
            if context.allows(team := leader.team):
                flat_steps, best = 0 if leader.score > best + EQUAL_WITHIN else flat_steps + 1, max(best, leader.score)
            step()
        diverse = context.diverse_teams(episodes, _DIVERSE_TEAMS_TRIED, diversity_weight=1.0)
        for members in filter(context.allows, [context.pool, *(context.names(one.members) for one in diverse)]):
            scorer.trial(members)
    trials = sorted((one for one in scorer.tried.values() if context.allows(one.team)), key=lambda one: -one.score)
    if not trials:
        raise context.too_expensive()
    if scorer.rules and not trials[0].score:
        raise UsageError("no member gave any part of the gold answer on any row; check the task and the `gold` column")
    equals = [trial for trial in trials if trial.score >= trials[0].score - EQUAL_WITHIN]
    chosen = min(equals, key=lambda trial: (context.price_of(trial.team), len(trial.team)))
    listed = context.listing([chosen, *(trial for trial in trials if trial is not chosen)], episodes)
    combiner = scorer.decider(examples, chosen.team).combiner
    name = examples[0].task.voting_rules().get(combiner.rule or (), combiner.title)
    return Recipe(chosen.team, name, partial(scorer.decider, team=chosen.team), listed, context.notes_on(chosen.team))


def _larger_teams(team: Names, context: FitContext) -> list[Names]:
    """With one more member, where the cheapest of the rest can still make up the fewest members within the limits."""
    by_price = sorted(context.pool, key=context.prices.__getitem__)

    def filled(one: Names) -> list[str]:
        return [*one, *(name for name in by_price if name not in one)][: max(len(one), context.min_models)]

    return [one for added in context.pool if added not in team and context.allows(filled(one := (*team, added)))]
