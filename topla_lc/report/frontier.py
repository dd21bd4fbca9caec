"""An adaptive fit's points of accuracy against cost, as the terminal and the page both show them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from topla_lc.report.findings import shortened
from topla_lc.report.terms import measure_of

_FEW = 6
_MOST_NAMES = 3


def about_the_frontier(report: Mapping[str, Any]) -> str:
    return f"Cheapest first. The frontier was learned on training rows, and scored on {report['rows']:,} unseen ones."


def accuracy_title(report: Mapping[str, Any]) -> str:
    """Of a point's `accuracy`, which for topics is not the report's measure."""
    key, name = measure_of(report)
    return f"{name if key == 'accuracy' else 'whole set right'} %"


def a_few_of(points: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """The two ends, some evenly between them, and the chosen one."""
    spread = set(np.linspace(0, len(points) - 1, _FEW).round().tolist())
    return [point for place, point in enumerate(points) if place in spread or point["chosen"]]


def asking_order(point: Mapping[str, Any]) -> str:
    """Such as "a + b, then c", in which a and b are asked in one round."""
    names = list(dict.fromkeys(name for stage in point["stages"] for name in stage))
    left = names[:_MOST_NAMES]
    rounds = [] if point["stages"][0] else ["the student"]
    for stage in point["stages"]:
        if new := [name for name in left if name in stage]:
            rounds.append(" + ".join(shortened(name, 40) for name in new))
            left = left[len(new) :]
    return ", then ".join(rounds) + f", and {len(names) - _MOST_NAMES} more" * (len(names) > _MOST_NAMES)
