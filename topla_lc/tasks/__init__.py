"""Tasks say what an answer is."""

from collections.abc import Sequence
from functools import lru_cache

from topla_lc.errors import UsageError
from topla_lc.tasks.base import Task
from topla_lc.tasks.choice import Choice
from topla_lc.tasks.number import Number
from topla_lc.tasks.short import Short
from topla_lc.tasks.text import Text

__all__ = ["TASK_NAMES", "Choice", "Number", "Short", "Task", "Text", "check_task", "task_for"]

_OPEN_TASKS: dict[str, Task] = {task.name: task for task in (Number(), Short(), Text())}
TASK_NAMES = (Choice.name, *_OPEN_TASKS)


def check_task(task: object) -> None:
    if not isinstance(task, Task) and task not in TASK_NAMES:
        raise UsageError(f"unknown task {task!r}; the tasks are {', '.join(TASK_NAMES)}")


def task_for(task: str | Task, choices: Sequence[str] | None, *, letters_first: bool = True) -> Task:
    """The task that reads one question's replies. Only `choice` looks at `choices`."""
    if isinstance(task, Task):
        return task
    if task != Choice.name:
        check_task(task)
        return _OPEN_TASKS[task]
    if not choices:
        raise UsageError("the choice task needs its options: give `choices`")
    if isinstance(choices, str) or not all(isinstance(choice, str) for choice in choices):
        raise UsageError("`choices` must be a list of strings")
    return _choice(tuple(choices), letters_first)


@lru_cache(maxsize=64)
def _choice(choices: tuple[str, ...], letters_first: bool) -> Choice:
    return Choice(choices, letters_first=letters_first)
