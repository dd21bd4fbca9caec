"""Chooses the rows that are worth labelling."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from topla_lc.data import standing
from topla_lc.data.record import DISAGREEMENT
from topla_lc.data.tables.files import check_destination, write_table
from topla_lc.data.tables.sheet import Sheet
from topla_lc.errors import UsageError
from topla_lc.fitting.examples import Example
from topla_lc.tasks import count_votes

RANDOM = "random"
_COLUMNS = ["id", "question", "choices", "picked", "gold"]


def suggest(
    examples: Sequence[Example], team: Sequence[str], count: int, random_share: float, seed: int
) -> list[dict[str, Any]]:
    """The random rows are drawn first, from all that lack a label, so that they are a fair sample."""
    done = {example.repeat_key for example in examples if example.record.has_label}
    rows = list({one.repeat_key: one for one in examples if one.repeat_key not in done}.values())
    rng = np.random.default_rng(seed)
    rows = [rows[at] for at in rng.permutation(len(rows))]
    fair = round(count * random_share)
    picked = dict.fromkeys(rows[:fair], RANDOM)
    doubts = np.array([disagreement(example, team) for example in rows[fair:]])
    # A draw in proportion to the doubt. On the most disputed rows of all, often nobody is right.
    order = np.argsort(rng.exponential(size=len(doubts)) / (doubts + 1e-9))
    picked |= dict.fromkeys((rows[fair + at] for at in order[: count - fair]), DISAGREEMENT)
    return [_row(example, picked[example]) for example in map(list(picked).__getitem__, rng.permutation(len(picked)))]


def disagreement(example: Example, team: Sequence[str]) -> float:
    """The share of the vote that is not for the leading answer."""
    ballot = count_votes(example.task, standing(example.votes_of(team)))
    totals = ballot.features.get("overlap", ballot.shares).sum(axis=1)
    return max(0.0, float(1 - totals.max() / ballot.shares.sum())) if ballot.named else 0.0


def _row(example: Example, why: str) -> dict[str, Any]:
    """It shows no model's answer, which would sway the person who labels it."""
    record, choices = example.record, example.task.row_keys().get("choices")
    turns = [f"{message.type}: {message.text}" for message in record.messages]
    question = "\n\n".join(turns) if len(turns) > 1 else record.question
    return dict(zip(_COLUMNS, (record.id, question, choices, why, None), strict=True))


def check_new_sheet(out: Path) -> None:
    if out.exists():
        raise UsageError(f"{out} already exists, and may hold someone's labels; name another file")
    check_destination(Sheet(str(out), [], list(_COLUMNS), []), out, ())


def write_sheet(rows: Sequence[dict[str, Any]], out: Path) -> None:
    names = [name for name in _COLUMNS if name != "choices" or any(row[name] for row in rows)]
    body = [[" | ".join(row[name] or ()) if name == "choices" else row[name] for name in names] for row in rows]
    write_table(Sheet(str(out), [], list(names), list(enumerate(body, 2))), out)
