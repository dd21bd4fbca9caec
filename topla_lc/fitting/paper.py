"""LLM-TOPLA's recipe: the best team by its score, then TOPLA-Weighted."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from topla_lc._util.progress import progress_bar
from topla_lc.data.ballot_table import Table
from topla_lc.decide.combiners.network import ToplaWeighted
from topla_lc.decide.combiners.network_training import MAX_EPOCHS, train_weighted
from topla_lc.decide.decider import Decider
from topla_lc.errors import UsageError
from topla_lc.fitting.examples import Example, answer_matrix, table_of
from topla_lc.fitting.prune.search import TeamSearch
from topla_lc.fitting.recipe import Brief, Recipe
from topla_lc.fitting.splits import fold_numbers
from topla_lc.fitting.texts import central_recipe, diverse_teams
from topla_lc.tasks import Text

NAME = "TOPLA-Weighted"
_PAIR_NOTE = (
    "Of two replies the more central is always the first member's. With one sample each, the second member is of use "
    "only to a fuser or in an outage."
)
_TEAMS_LISTED = 5
_VALIDATION_ONE_IN = 5
_WIDEST_SOLUTION_SET = 10


def top_teams(examples: Sequence[Example], brief: Brief, top: int = _TEAMS_LISTED) -> list[dict[str, Any]]:
    """The best teams by 0.6 diversity + 0.4 plurality accuracy, or for text by diversity alone."""
    pool = brief.pool
    if min(len(pool), brief.max_models or len(pool)) < 2:
        raise UsageError("the paper's method needs teams of at least 2 models")
    if isinstance(examples[0].task, Text):
        return diverse_teams(examples, brief, top)
    search = TeamSearch(answer_matrix(examples, pool), brief.max_models, brief.min_models)
    with progress_bar("Pruning", None, brief.progress) as step:
        teams = search.best(top, brief.seed, step)
    return [
        {
            "models": [pool[member] for member in team.members],
            "diversity": team.diversity,
            "accuracy": team.accuracy,
            "score": team.score,
        }
        for team in teams
    ]


def paper_recipe(examples: Sequence[Example], brief: Brief) -> Recipe:
    teams = top_teams(examples, brief)
    team = tuple(teams[0]["models"])
    if isinstance(examples[0].task, Text):
        return central_recipe(teams, [_PAIR_NOTE] if len(team) == 2 else [])
    return Recipe(team, NAME, lambda rows: network_decider(rows, team, brief), teams)


def network_decider(examples: Sequence[Example], team: tuple[str, ...], brief: Brief) -> Decider:
    folds = fold_numbers(examples, _VALIDATION_ONE_IN, np.random.default_rng(brief.seed))
    return Decider(team, network_for(table_of(examples, team, brief.labels), folds == 0, brief), brief.labels)


def network_for(table: Table, is_validation: Any, brief: Brief) -> ToplaWeighted:
    width = brief.options or int(np.clip(table.real.sum(axis=1).max(), 2, _WIDEST_SOLUTION_SET))
    table = table.in_falling_order(width)
    training, validation = table.rows(~is_validation).teachable(), table.rows(is_validation).teachable()
    if not len(training) or not len(validation):
        raise UsageError(
            "too few rows to learn from: on almost none did a member of the team give the gold answer; "
            "check the task and the `gold` column, or add rows"
        )
    with progress_bar("Training", MAX_EPOCHS, brief.progress) as step:
        return train_weighted(training, validation, np.random.default_rng(brief.seed), step)
