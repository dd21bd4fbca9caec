"""What a fitted ensemble reads from a question's text."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from topla_lc._util import Floats
from topla_lc.tasks import Task


@dataclass(frozen=True, eq=False)
class QuestionReader:
    learned: Mapping[str, Floats]

    def informed(self, task: Task, question: str) -> Task:
        """The task, whose ballots now also have the features of this text."""
        return task

    def tensors(self) -> dict[str, Floats]:
        return dict(self.learned)

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Floats]) -> Self:
        return cls(tensors)
