"""LLM-TOPLA's recipe with its second learner: the paper's team, then TOPLA-Summary."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from topla_lc.data import Output, fold_numbers, standing
from topla_lc.decide import Decider, FusionCase, Scorer, plain_combiner, replies_of
from topla_lc.errors import UsageError
from topla_lc.fitting.context import FitContext, Recipe
from topla_lc.fitting.examples import question_numbers
from topla_lc.fitting.paper import top_teams
from topla_lc.fitting.plain_votes import PlainVotes
from topla_lc.local.summary.settings import SummarySettings
from topla_lc.pipeline.case import Case
from topla_lc.tasks.text_scores import closest_reference

_NAME = "TOPLA-Summary"
_VALIDATION_ONE_IN = 8
_MOST_VALIDATION_ROWS = 200
_FEWEST_ROWS = 8


def summary_recipe(examples: Sequence[Case], context: FitContext, settings: SummarySettings) -> Recipe:
    teams = top_teams(examples, context) if context.allows_pairs else []
    team = tuple(teams[0]["models"]) if teams else (PlainVotes(examples, context.pool).best_first()[0],)
    facts: dict[str, Any] = {}

    def train(rows: Sequence[Case]) -> Decider:
        decider, facts["training"] = summary_decider(rows, team, context, settings)
        return decider

    return Recipe(team, _NAME, train, teams, _left_out(team, context), facts)


def _left_out(team: Sequence[str], context: FitContext) -> list[str]:
    """The paper's rule prunes without ever trying the fuser, which often does better with more replies."""
    if not (dropped := [name for name in context.pool if name not in team]):
        return []
    size = len(context.pool)
    lifted = "lift --max-models and " if (context.max_models or size) < size else ""
    return [
        f"Pruning left out {', '.join(dropped)} without testing whether the fuser needs their replies, and more "
        f"replies can make it more accurate. To keep all {size} members, {lifted}fit with --min-models {size} "
        f"(min_models={size} in Python), and compare the scores."
    ]


def summary_decider(
    examples: Sequence[Case], team: tuple[str, ...], context: FitContext, settings: SummarySettings
) -> tuple[Decider, dict[str, Any]]:
    from topla_lc.local.summary.training import Lesson, train
    from topla_lc.pipeline.fusers.summary import SummaryFuser, passage_of

    cases = {example: case for example in examples if any((case := _case(example, team)).replies)}
    if len({example.question_key for example in cases}) < _FEWEST_ROWS:
        raise UsageError(
            "too few rows to learn from: on almost none did the team give a readable reply; check the task"
        )
    reads_working = any(reply.working for case in cases.values() for own in case.replies for reply in own)
    lessons = [Lesson(passage_of(case, reads_working), _target(example, case)) for example, case in cases.items()]
    one_in = max(_VALIDATION_ONE_IN, len(lessons) // _MOST_VALIDATION_ROWS)
    is_held = fold_numbers(question_numbers(list(cases)), one_in, np.random.default_rng(context.seed)) == 0
    training, validation = ([lessons[row] for row in np.flatnonzero(rows)] for rows in (~is_held, is_held))
    led, facts = train(training, validation, settings, context.seed, context.progress)
    # Well past any answer that it was taught, it is only repeating itself.
    most_tokens = 2 * max(len(led.layout.tokens_of(lesson.answer)) for lesson in lessons) + 16
    plain = Decider(team, Scorer(plain_combiner(examples[0].task)))
    return replace(plain, fuser=SummaryFuser(led, most_tokens, reads_working)), facts


def _case(example: Case, team: Sequence[str]) -> FusionCase:
    outputs = [example.outputs.get(name) or Output() for name in team]
    replies = replies_of(example.task, outputs, standing(example.votes_of(team)))
    return FusionCase(example.task, example.request, replies)


def _target(example: Case, case: FusionCase) -> str:
    return closest_reference(example.gold, [reply.answer for own in case.replies for reply in own])
