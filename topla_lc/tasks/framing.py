"""Finds the task, and for `choice` the options, that a question is asked under."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from string import ascii_uppercase

from langchain_core.messages import BaseMessage

from topla_lc._util.limits import MAX_CHOICES
from topla_lc.data.prompting import build_request
from topla_lc.data.record import Record
from topla_lc.data.request import Request
from topla_lc.errors import UsageError
from topla_lc.tasks import Choice, Number, Short, Task, Text
from topla_lc.tasks.labels.task import Labels
from topla_lc.tasks.meaning.judge import Judge
from topla_lc.tasks.meaning.task import ByMeaning

_OPEN_TASKS: dict[str, Task] = {task.name: task for task in (Number(), Short(), Text())}
TASK_NAMES = (Choice.name, Labels.name, *_OPEN_TASKS)


@dataclass(frozen=True)
class Framing:
    task: str | Task
    choices: tuple[str, ...] | None = None
    """The options of a question that brings none."""
    judge: Judge | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.task, Task) and self.task not in TASK_NAMES:
            raise UsageError(f"unknown task {self.task!r}; the tasks are {', '.join(TASK_NAMES)}")
        if self.judge and self.task != Short.name:
            raise UsageError(f"a judge belongs to the short task, not to {self.name}")
        if self.choices is not None:
            self.check_takes_choices()
            self.task_for(None)

    @property
    def name(self) -> str:
        return self.task if isinstance(self.task, str) else self.task.name

    def check_takes_choices(self) -> None:
        if self.task not in (Choice.name, Labels.name):
            raise UsageError(f"`choices` belong to the choice and labels tasks, not to {self.name}")

    def task_for(self, choices: Sequence[str] | None, question: str | None = None) -> Task:
        """The task that reads one question's replies."""
        if isinstance(self.task, Task):
            return self.task
        if self.task in _OPEN_TASKS:
            return ByMeaning(self.judge, question) if self.judge else _OPEN_TASKS[self.task]
        options = self.choices if choices is None else choices
        if not options:
            raise UsageError(f"the {self.task} task needs its options: give `choices`")
        if isinstance(options, str) or not all(isinstance(option, str) for option in options):
            raise UsageError("`choices` must be a list of strings")
        return _with_options(self.task, tuple(options), is_fixed=tuple(options) == self.choices)

    def task_of(self, record: Record) -> Task:
        try:
            return self.task_for(record.choices, record.question)
        except UsageError as error:
            raise record.error(error) from None

    def request(self, task: Task, messages: Sequence[BaseMessage], stop: Sequence[str] | None = None) -> Request:
        return task.request(messages, stop) if isinstance(task, Labels) else build_request(task, messages, stop)

    def request_of(self, record: Record) -> Request:
        return self.request(self.task_of(record), record.as_messages())

    def with_choices_from(self, records: Iterable[Record]) -> "Framing":
        """Choices that every row shares are fixed labels. With none anywhere, they are the distinct gold values."""
        if self.task not in (Choice.name, Labels.name) or self.choices is not None:
            return self
        golds: Counter[str] = Counter()
        own: set[tuple[str, ...] | None] = set()
        for record in records:
            own.add(record.choices)
            if len(own) > 1:
                return self
            if record.choices:
                self.task_of(record)
            written = record.gold or ()
            if self.task == Labels.name and len(written) == 1:
                written = tuple(filter(None, map(str.strip, re.split("[;|]", written[0]))))
            golds.update(gold for gold in written if self.task != Labels.name or gold.casefold() != "none")
        if shared := own.pop():
            return replace(self, choices=shared)
        labels = _distinct_labels(golds)
        if not 2 <= len(labels) <= MAX_CHOICES:
            raise UsageError(
                f"the {self.task} task needs its options: give `choices`, or 2 to {MAX_CHOICES} distinct `gold` values "
                f"(there are {len(labels)})"
            )
        return replace(self, choices=labels)


@lru_cache(maxsize=64)
def _with_options(name: str, options: tuple[str, ...], is_fixed: bool) -> Task:
    # In a fixed list of labels "C" is the label C. Among one question's own options it is the third.
    return Labels(options) if name == Labels.name else Choice(options, letters_first=not is_fixed)


def _distinct_labels(golds: Counter[str]) -> tuple[str, ...]:
    """Each label in its most frequent spelling: "Yes" and "yes", or 1 and 1.0, are one."""
    spellings: dict[str, str] = {}
    for gold, _ in golds.most_common():
        number = Number().normalise(gold) if gold.lstrip("-").replace(".", "", 1).isdecimal() else None
        spellings.setdefault(number or " ".join(gold.casefold().split()), gold)
    labels = tuple(spellings[key] for key in sorted(spellings))
    letters = {label.upper() for label in labels}
    if letters and letters <= set(ascii_uppercase[: len(letters) + 2]):
        # Gold letters: one that is never right must keep its place, or the later ones would shift.
        return tuple(ascii_uppercase[: ascii_uppercase.index(max(letters)) + 1])
    return labels
