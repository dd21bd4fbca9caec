"""LLM-TOPLA's recipe with its second learner: the paper's team, then TOPLA-Summary."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from topla_lc._util.extras import require_local
from topla_lc.data.samples import Output
from topla_lc.decide.decider import Decider
from topla_lc.errors import UsageError
from topla_lc.fitting.examples import Example
from topla_lc.fitting.paper import top_teams
from topla_lc.fitting.recipe import Brief, Recipe
from topla_lc.fitting.scores import best_member
from topla_lc.fitting.splits import fold_numbers
from topla_lc.fitting.texts import reference_of
from topla_lc.local.summary.settings import SummarySettings
from topla_lc.pipeline.fusers.base import Case, replies_of
from topla_lc.pipeline.fusers.passages import passage_of
from topla_lc.pipeline.state import plain_combiner
from topla_lc.tasks import Choice

NAME = "TOPLA-Summary"
_VALIDATION_ONE_IN = 8
_MOST_VALIDATION_ROWS = 200
_FEWEST_ROWS = 8


def check_summary(settings: SummarySettings, members: int) -> None:
    """Refuses, before anything is bought, a training that could not start."""
    require_local("the summary method")
    from topla_lc.local.summary.checkpoint import check_place
    from topla_lc.local.summary.start import checked_limit

    checked_limit(settings.base, members, settings.max_input_tokens)
    if settings.checkpoint:
        check_place(settings.checkpoint)


def summary_recipe(examples: Sequence[Example], brief: Brief, settings: SummarySettings) -> Recipe:
    teams = top_teams(examples, brief) if min(len(brief.pool), brief.max_models or 2) > 1 else []
    team = tuple(teams[0]["models"]) if teams else (best_member(examples, brief.pool),)
    facts: dict[str, Any] = {}

    def train(rows: Sequence[Example]) -> Decider:
        decider, facts["training"] = summary_decider(rows, team, brief, settings)
        return decider

    return Recipe(team, NAME, train, teams, facts=facts)


def summary_decider(
    examples: Sequence[Example], team: tuple[str, ...], brief: Brief, settings: SummarySettings
) -> tuple[Decider, dict[str, Any]]:
    from topla_lc.local.summary.training import Lesson, train
    from topla_lc.pipeline.fusers.summary import SummaryFuser

    cases = {example: case for example in examples if any((case := _case(example, team)).replies)}
    if len({example.question_key for example in cases}) < _FEWEST_ROWS:
        raise UsageError(
            "too few rows to learn from: on almost none did the team give a readable reply; check the task"
        )
    reads_working = any(reply.working for case in cases.values() for own in case.replies for reply in own)
    lessons = [Lesson(passage_of(case, reads_working), _target(example, team)) for example, case in cases.items()]
    one_in = max(_VALIDATION_ONE_IN, len(lessons) // _MOST_VALIDATION_ROWS)
    is_held = fold_numbers(list(cases), one_in, np.random.default_rng(brief.seed)) == 0
    training, validation = ([lessons[row] for row in np.flatnonzero(rows)] for rows in (~is_held, is_held))
    led, facts = train(training, validation, settings, brief.seed, brief.progress)
    # Well past any answer that it was taught, it is only repeating itself.
    most_tokens = 2 * max(len(led.layout.tokens_of(lesson.answer)) for lesson in lessons) + 16
    plain = Decider(team, plain_combiner(examples[0].task.name))
    return replace(plain, fuser=SummaryFuser(led, most_tokens, reads_working)), facts


def _case(example: Example, team: Sequence[str]) -> Case:
    outputs = [example.outputs.get(name) or Output() for name in team]
    return Case(example.task, example.request, replies_of(example.task, outputs, example.ballot_votes(team)))


def _target(example: Example, team: Sequence[str]) -> str:
    return example.gold[0] if isinstance(example.task, Choice) else reference_of(example, team)
