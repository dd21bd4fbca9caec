"""Scores members, their plain vote and the ensemble on the same rows. docs/formats.md describes the result."""

from collections.abc import Sequence
from math import sqrt
from typing import Any

import numpy as np

from topla_lc.ballot import Votes
from topla_lc.combine.vote import PlainVote
from topla_lc.decision import Decider
from topla_lc.fitting.examples import Example, answer_matrix
from topla_lc.prune.plurality import RIGHT
from topla_lc.samples import Usage

_Z_95 = 1.959964


def wilson_interval(right: int, rows: int) -> tuple[float, float]:
    """A 95% interval for an accuracy."""
    centre = (right + _Z_95**2 / 2) / (rows + _Z_95**2)
    reach = _Z_95 * sqrt(right * (rows - right) / rows + _Z_95**2 / 4) / (rows + _Z_95**2)
    return max(0.0, centre - reach), min(1.0, centre + reach)


def best_member(examples: Sequence[Example], pool: Sequence[str]) -> str:
    return pool[int((answer_matrix(examples, pool) == RIGHT).sum(axis=0).argmax())]


def is_right(decider: Decider, example: Example, down: str | None = None) -> bool:
    """An undecided row counts as wrong."""
    votes = [Votes() if name == down else example.votes.get(name, Votes()) for name in decider.team]
    verdict = decider.judge(example.task, votes)
    return verdict.winner is not None and bool(example.right_on(verdict.ballot)[verdict.winner])


def score(examples: Sequence[Example], decider: Decider, pool: Sequence[str], best: str | None) -> dict[str, Any]:
    """`pool` members that were not asked on most of these rows are left out, as are they from the plain vote."""
    asked = [
        name for name in pool if name in decider.team or 2 * sum(name in e.outputs for e in examples) > len(examples)
    ]
    members_right = answer_matrix(examples, asked) == RIGHT
    vote = Decider(tuple(asked), PlainVote())
    return {
        "rows": len(examples),
        "team": list(decider.team),
        "best_member": best,
        "members": {name: _line(examples, [name], right) for name, right in zip(asked, members_right.T, strict=True)},
        "not_asked": [name for name in pool if name not in asked],
        "vote": _line(examples, asked, [is_right(vote, example) for example in examples]),
        "ensemble": _line(examples, decider.team, [is_right(decider, example) for example in examples]),
        "without": {
            name: float(np.mean([is_right(decider, example, name) for example in examples]))
            for name in (decider.team if len(decider.team) > 1 else ())
        },
    }


def _line(examples: Sequence[Example], names: Sequence[str], right: Any) -> dict[str, Any]:
    outputs = [e.outputs[name] for e in examples for name in names if name in e.outputs and e.outputs[name].samples]
    cost = Usage.total(output.usage for output in outputs).cost
    return {
        "accuracy": float(np.mean(right)),
        "interval": list(wilson_interval(int(np.sum(right)), len(examples))),
        "calls": sum(len(output.samples) for output in outputs) / len(examples),
        "cost": None if cost is None else cost / len(examples),
        "missing": len(examples) * len(names) - len(outputs),
    }
