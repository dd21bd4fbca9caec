"""Chooses the team, and the task's voting rule, for a task whose members get no weights."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from topla_lc._util import Floats, progress_bar
from topla_lc.data import fold_numbers, standing
from topla_lc.decide import Decider, plain_combiner
from topla_lc.decide.combiners import RuleVote
from topla_lc.decide.combiners.plain import normalised
from topla_lc.errors import UsageError
from topla_lc.fitting.context import EQUAL_WITHIN, FitContext, Recipe
from topla_lc.fitting.examples import Example, episodes_of, question_numbers
from topla_lc.fitting.outcomes import outcomes_of
from topla_lc.fitting.plain_votes import PlainVotes, Said, said_by, score_of
from topla_lc.fitting.splits import FOLDS
from topla_lc.tasks import Gold, Task, count_votes
from topla_lc.tasks.base import VotingRule

# A pair seldom outvotes its better half, so the search looks past one step without gain.
_STEPS_WITHOUT_GAIN = 2
_DIVERSE_TEAMS_TRIED = 10
_LARGEST_POOL_TO_TRY_OUT = 5
_SIZE_STEP = 1.2
_SAMPLED_ROWS = 250
_RULES_KEPT = 4

Names = tuple[str, ...]


class TeamTrial(NamedTuple):
    team: Names
    accuracy: float
    score: float


class TeamScorer:
    """Scores any team's unweighted vote. Each fold is scored under the rule that did best on the others."""

    def __init__(self, examples: Sequence[Example], context: FitContext) -> None:
        self._votes, self._task = PlainVotes(examples, context.pool), examples[0].task
        self._folds = fold_numbers(question_numbers(examples), FOLDS, np.random.default_rng(context.seed))
        self.rules = list(self._task.voting_rules())
        self.best_first = self._votes.best_first()
        self.tried: dict[Names, TeamTrial] = {}
        self._of_chosen: dict[tuple[Names, Example], Floats] = {}

    def trial(self, members: Sequence[str]) -> TeamTrial:
        """The best member stands first, because a tie goes to the earliest."""
        if (team := tuple(name for name in self.best_first if name in members)) not in self.tried:
            grades = self._grades(team)
            picks = np.array([_score(grades[self._folds != fold]).argmax() for fold in range(FOLDS)])
            unseen = grades[np.arange(len(grades)), picks[self._folds]]
            self.tried[team] = TeamTrial(team, float(unseen[:, 1].mean()), float(_score(unseen)))
        return self.tried[team]

    def decider(self, examples: Sequence[Example], team: Names) -> Decider:
        """It is asked for every fold, so each row is graded once."""
        if not self.rules:
            return Decider(team, plain_combiner(self._task))
        if new := [example for example in examples if (team, example) not in self._of_chosen]:
            self._of_chosen.update(zip(((team, one) for one in new), self._by_rule(new, team, self.rules), strict=True))
        grades = np.array([self._of_chosen[team, example] for example in examples])
        return Decider(team, RuleVote(self.rules[_score(grades).argmax()]))

    def _grades(self, team: Names) -> Floats:
        """(examples, rules, the fields of a Grade). With many rows, a few hundred of them drop the hopeless rules."""
        examples, rules = self._votes.examples, self.rules
        if not rules:
            return np.array(self._votes.grades(self._votes.answers(team)), float)[:, None]
        if len(examples) > 2 * _SAMPLED_ROWS:
            scores = _score(self._by_rule(examples[:_SAMPLED_ROWS], team, rules)).round(9)
            distinct = np.unique(scores, return_index=True)[1]  # In a small team, many thresholds are the same rule.
            rules = [rules[at] for at in sorted(distinct[-_RULES_KEPT:])]
        return self._by_rule(examples, team, rules)

    def _by_rule(self, examples: Sequence[Example], team: Names, rules: Sequence[VotingRule]) -> Floats:
        """An undecided row has no answer, so objecting gains nothing."""
        answers, grades = dict[Said | Example, Sequence[str | None]](), []
        for example in examples:
            task = example.task
            if (said := example if task.question_features else said_by(team, example)) not in answers:
                ballot = count_votes(task, standing(example.votes_of(team)))
                support = normalised(ballot.shares.sum(axis=1)[None])[0]
                answers[said] = task.answers_by_rule(ballot, support, rules) if ballot.named else [None] * len(rules)
            grades += example.grader.grade_answers(answers[said], example.gold)
        return np.fromiter(chain.from_iterable(grades), float).reshape(len(examples), len(rules), -1)


def _score(grades: Floats) -> Floats:
    *_, earned, possible = grades.sum(axis=0).T
    return np.asarray(earned / np.maximum(possible, 1))


def _grow_by_trial(scorer: TeamScorer, context: FitContext) -> Iterator[Names]:
    """Every member is tried at every step, until the team gains no more."""
    team: Names = ()
    best, flat_steps = -1.0, 0
    while flat_steps < _STEPS_WITHOUT_GAIN and (larger := _larger_teams(team, context)):
        leader = max(map(scorer.trial, larger), key=lambda trial: trial.score)
        if context.allows(team := leader.team):
            flat_steps, best = 0 if leader.score > best + EQUAL_WITHIN else flat_steps + 1, max(best, leader.score)
        yield team


def _grow_by_overlap(scorer: TeamScorer, context: FitContext, examples: Sequence[Example]) -> Iterator[Names]:
    """From the best single member, the one joins that gives the summed vote the largest cosine with the gold.

    That follows from the overlaps of pairs, with no pass over the rows. It ignores the vote's scale, as the threshold
    is fitted. Only some sizes are yielded for a trial.
    """
    if not (singles := _larger_teams((), context)):
        return
    team = max(map(scorer.trial, singles), key=lambda trial: trial.score).team
    with_gold, between = _overlaps(examples, context.pool)

    def cosine(names: Names) -> float:
        members = list(map(context.pool.index, names))
        return float(with_gold[members].sum() / np.sqrt(between[np.ix_(members, members)].sum() + 1e-12))

    tried = 1
    while larger := _larger_teams(team, context):
        team = max(larger, key=cosine)
        if len(team) >= _SIZE_STEP * tried or len(team) == context.min_models:
            tried = len(team)
            yield team
    yield team


def _overlaps(examples: Sequence[Example], pool: Names) -> tuple[Floats, Floats]:
    """(members,) and (members, members): what a sample earns against the gold, and against another sample."""

    def earned(task: Task, answers: Sequence[str], gold: Gold) -> Floats:
        return np.array([grade.earned for grade in task.grade_answers(answers, gold)])

    with_gold, between = np.zeros(len(pool)), np.zeros((len(pool), len(pool)))
    for place, example in enumerate(examples):
        grader, ballot, _, gold = example.parts(pool)[0]
        answers, shares = ballot.candidates, ballot.shares
        with_gold += earned(grader, answers, gold) @ shares
        if place < 2 * _SAMPLED_ROWS:
            shared = np.zeros((len(answers), len(answers)))
            for at, answer in enumerate(answers):
                shared[at, at:] = shared[at:, at] = earned(example.task, answers[at:], (answer,))
            between += shares.T @ shared @ shares
    return with_gold, between


def greedy_recipe(examples: Sequence[Example], context: FitContext) -> Recipe:
    """Teams are grown by the best member at a time. The cheapest among the best wins."""
    scorer, episodes = TeamScorer(examples, context), episodes_of(examples, context.pool)
    # A task's own rules run row by row, which is too slow for a number of trials that grows with the pool's square.
    is_slow = bool(scorer.rules) and len(context.pool) > _LARGEST_POOL_TO_TRY_OUT
    with progress_bar("Comparing teams", None, context.progress) as step:
        grown = _grow_by_overlap(scorer, context, examples) if is_slow else _grow_by_trial(scorer, context)
        diverse = context.diverse_teams(episodes, 3 if is_slow else _DIVERSE_TEAMS_TRIED, diversity_weight=1.0)
        others = [context.pool, *(context.names(one.members) for one in diverse)]
        for members in filter(context.allows, chain(grown, others)):
            scorer.trial(members)
            step()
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


def or_the_highest_score(recipe: Recipe, examples: Sequence[Example], context: FitContext) -> Recipe:
    """The verifier's favourite among the answers of the largest team allowed, if that does better than the vote."""
    if not examples[0].task.verifying:
        return recipe
    team = recipe.team
    while larger := _larger_teams(team, context):
        team = larger[0]
    scored = Decider(team, plain_combiner(examples[0].task), follows_scores=True)
    rivals = (recipe.train(examples), scored)
    by_vote, by_score = (score_of([one.grade for one in outcomes_of(decider, examples)]) for decider in rivals)
    if by_score <= by_vote + EQUAL_WITHIN:
        return recipe
    return Recipe(team, "the verifier's choice", lambda _: scored, recipe.teams, context.notes_on(team))


def _larger_teams(team: Names, context: FitContext) -> list[Names]:
    """With one more member, where the cheapest of the rest can still make up the fewest members within the limits."""
    by_price = sorted(context.pool, key=context.prices.__getitem__)

    def filled(one: Names) -> list[str]:
        return [*one, *(name for name in by_price if name not in one)][: max(len(one), context.min_models)]

    return [one for added in context.pool if added not in team and context.allows(filled(one := (*team, added)))]
