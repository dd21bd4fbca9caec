"""LLM-TOPLA's recipe: the best team by its score, then TOPLA-Weighted."""

from collections.abc import Sequence
from typing import Any

from topla_lc._util import progress_bar
from topla_lc.decide import Decider, plain_combiner
from topla_lc.decide.combiners import ToplaWeighted
from topla_lc.decide.combiners.network import MAX_EPOCHS
from topla_lc.errors import UsageError
from topla_lc.fitting.context import FitContext, Recipe
from topla_lc.fitting.examples import Example, episodes_of, table_of
from topla_lc.fitting.greedy import TeamScorer

_PAIR_NOTE = (
    "Of two replies the more central is always the first member's. With one sample each, the second member is of use "
    "only to a fuser or in an outage."
)
_TEAMS_LISTED = 5


def top_teams(examples: Sequence[Example], context: FitContext, top: int = _TEAMS_LISTED) -> list[dict[str, Any]]:
    """The best teams by 0.6 diversity + 0.4 plurality accuracy, or for free text by diversity alone."""
    if not context.allows_pairs:
        raise UsageError("the paper's method needs teams of at least 2 models")
    episodes = episodes_of(examples, context.pool, context.labels)
    if not examples[0].task.is_free_text:
        teams = context.diverse_teams(episodes, top)
        return context.listing(((context.names(one.members), one.accuracy, one.score) for one in teams), episodes)
    scorer, teams = TeamScorer(examples, context), context.diverse_teams(episodes, top, diversity_weight=1.0)
    trials = ((scorer.trial(context.names(one.members)), one.score) for one in teams)
    return context.listing(((trial.team, trial.accuracy, score) for trial, score in trials), episodes)


def paper_recipe(examples: Sequence[Example], context: FitContext) -> Recipe:
    teams, task = top_teams(examples, context), examples[0].task
    team = tuple(teams[0]["models"])
    if not task.supports_feature("weights"):
        plain = Decider(team, plain_combiner(task))
        return Recipe(team, plain.combiner.title, lambda _: plain, teams, [_PAIR_NOTE] if len(team) == 2 else [])

    def train(rows: Sequence[Example]) -> Decider:
        with progress_bar("Training", MAX_EPOCHS, context.progress) as step:
            network = ToplaWeighted(context.options, context.seed, on_epoch=step)
            return Decider(team, network.fit(table_of(rows, team, context.labels)), context.labels)

    return Recipe(team, ToplaWeighted.title, train, teams)
