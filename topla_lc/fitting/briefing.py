"""What the rows say of a pool before any method runs: its options, and what its members cost."""

from collections.abc import Mapping, Sequence

import numpy as np

from topla_lc.errors import UsageError
from topla_lc.fitting.examples import Example
from topla_lc.fitting.recipe import Brief
from topla_lc.fitting.settings import FitSettings
from topla_lc.members.spec import Member
from topla_lc.tasks import Choice


def fixed_labels(examples: Sequence[Example]) -> tuple[str, ...] | None:
    """The options, if all questions have the same. Bare letters only stand in for options not recorded."""
    tasks = [example.task for example in examples if isinstance(example.task, Choice)]
    if not tasks or tasks[0].choices == tasks[0].letters:
        return None
    return tasks[0].choices if len({frozenset(task.choices) for task in tasks}) == 1 else None


def brief_for(
    judged: Sequence[Example], every_row: Sequence[Example], members: Mapping[str, Member], settings: FitSettings
) -> Brief:
    """`judged` are the rows that choose the team. Of the others, only the options are looked at."""
    dollars: dict[str, float] = {}
    calls: dict[str, float] = {}
    for name in members:
        outputs = [example.outputs[name] for example in judged if name in example.outputs]
        replied = [output for output in outputs if output.samples]
        if not replied:
            cause = next((f": {output.errors[0]}" for output in outputs if output.errors), "")
            raise UsageError(f"{name} has no output on any row to learn from; leave it out or collect it{cause}")
        calls[name] = float(np.mean([len(output.samples) for output in replied]))
        if costs := [cost for output in replied if (cost := output.usage.cost) is not None]:
            dollars[name] = float(np.mean(costs))
    is_priced = len(dollars) == len(members)
    if settings.max_cost_per_question is not None and not is_priced:
        unpriced = next(name for name in members if name not in dollars)
        raise UsageError(f"a cost per question needs every member's price; give {unpriced} a `price` in a pool file")
    return Brief(
        pool=tuple(members),
        prices=dollars if is_priced else calls,
        is_priced=is_priced,
        min_models=min(settings.fewest_models, len(members)),
        max_models=settings.max_models,
        max_price=settings.max_cost_per_question,
        labels=fixed_labels(every_row),
        options=max((len(e.task.choices) for e in every_row if isinstance(e.task, Choice)), default=None),
        seed=settings.seed,
        progress=settings.progress,
    )
