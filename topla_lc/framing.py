"""Finds the task, and for `choice` the options, that a question is asked under."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase

from langchain_core.messages import HumanMessage

from topla_lc.errors import UsageError
from topla_lc.limits import MAX_CHOICES
from topla_lc.members.base import Request
from topla_lc.prompting import build_request
from topla_lc.records.record import Record
from topla_lc.tasks import Choice, Number, Task, check_task, task_for


@dataclass(frozen=True)
class Framing:
    task: str | Task
    choices: tuple[str, ...] | None = None
    """The options of a question that brings none."""

    def __post_init__(self) -> None:
        check_task(self.task)
        if self.choices is not None:
            if self.task != Choice.name:
                raise UsageError(f"`choices` belong to the choice task, not to {self.name}")
            self.task_for(None)

    @property
    def name(self) -> str:
        return self.task if isinstance(self.task, str) else self.task.name

    def task_for(self, choices: Sequence[str] | None) -> Task:
        # In a fixed list of labels "C" is the label C. Among one question's own options it is the third.
        is_fixed = choices is None or tuple(choices) == self.choices
        return task_for(self.task, self.choices if choices is None else choices, letters_first=not is_fixed)

    def task_of(self, record: Record) -> Task:
        try:
            return self.task_for(record.choices)
        except UsageError as error:
            raise record.error(error) from None

    def request_of(self, record: Record) -> Request:
        if record.question is None:
            raise record.error("the row has no `question` to ask, and no `outputs` of the ensemble's members")
        return build_request(self.task_of(record), [HumanMessage(record.question)])

    def with_choices_from(self, records: Iterable[Record]) -> "Framing":
        """With no choices given anywhere, they are the distinct gold values."""
        if self.task != Choice.name or self.choices is not None:
            return self
        golds: Counter[str] = Counter()
        for record in records:
            if record.choices:
                return self
            golds.update(record.gold or ())
        labels = _distinct_labels(golds)
        if not 2 <= len(labels) <= MAX_CHOICES:
            raise UsageError(
                f"the choice task needs its options: give `choices`, or 2 to {MAX_CHOICES} distinct `gold` values "
                f"(there are {len(labels)})"
            )
        return replace(self, choices=labels)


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
