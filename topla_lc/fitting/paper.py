"""LLM-TOPLA's recipe: the best team by its score, then TOPLA-Weighted."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from topla_lc.ballot import count_votes
from topla_lc.combine.training import MAX_EPOCHS, Rows, train_weighted
from topla_lc.combine.weighted import ToplaWeighted, features
from topla_lc.errors import UsageError
from topla_lc.fitting.examples import Example, answer_matrix
from topla_lc.fitting.splits import parts
from topla_lc.progress import progress_bar
from topla_lc.prune.search import TeamSearch
from topla_lc.tasks import Choice

_VALIDATION_SHARE = 0.2
_WIDEST_SOLUTION_SET = 10


def top_teams(
    examples: Sequence[Example], pool: Sequence[str], max_models: int | None, top: int, seed: int, progress: bool
) -> list[dict[str, Any]]:
    """The best teams by 0.6 diversity + 0.4 plurality accuracy."""
    if min(len(pool), max_models or len(pool)) < 2:
        raise UsageError("focal diversity needs teams of at least 2 models")
    with progress_bar("Pruning", None, progress) as step:
        teams = TeamSearch(answer_matrix(examples, pool), max_models).best(top, seed, step)
    return [
        {
            "models": [pool[member] for member in team.members],
            "diversity": team.diversity,
            "accuracy": team.accuracy,
            "score": team.score,
        }
        for team in teams
    ]


def train_on(
    examples: Sequence[Example],
    team: Sequence[str],
    labels: tuple[str, ...] | None,
    options: int | None,
    rng: np.random.Generator,
    progress: bool,
) -> ToplaWeighted:
    """TOPLA-Weighted for questions of up to `options` options, or with None for open answers."""
    validation, training = parts(examples, (_VALIDATION_SHARE,), rng)
    samples = max(sum(len(votes.answers) for votes in example.votes_of(team)) for example in examples)
    width = options or min(max(samples, 2), _WIDEST_SOLUTION_SET)
    rows = [_teachable(part, team, labels, width) for part in (training, validation)]
    with progress_bar("Training", MAX_EPOCHS, progress) as step:
        return train_weighted(rows[0], rows[1], not isinstance(examples[0].task, Choice), rng, step)


def _teachable(examples: Sequence[Example], team: Sequence[str], labels: tuple[str, ...] | None, width: int) -> Rows:
    ballots, rights = [], []
    for example in examples:
        ballot = count_votes(example.task, example.votes_of(team), labels)
        right = example.right_on(ballot)[:width]
        if right.any():
            ballots.append(ballot)
            rights.append(np.pad(right, (0, width - len(right))))
    if not ballots:
        raise UsageError(
            "too few rows to learn from: on almost none did a member of the team give the gold answer; "
            "check the task and the `gold` column, or add rows"
        )
    return Rows(*features(ballots, width), np.array(rights))
