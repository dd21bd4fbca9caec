"""One call to an ensemble: what the members are sent, and how their replies are decided."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from topla_lc.data.request import Request
from topla_lc.data.samples import Output
from topla_lc.decide.decider import Decider
from topla_lc.pipeline.decision import Decision, decide
from topla_lc.pipeline.fusers.base import Written
from topla_lc.tasks import Task


class Question(Protocol):
    @property
    def request(self) -> Request: ...

    def decide(self, decider: Decider, outputs: Mapping[str, Output], written: Written | None = None) -> Decision: ...


@dataclass(frozen=True)
class TaskQuestion:
    """Answered in words, which the ensemble's task reads."""

    request: Request
    task: Task

    def decide(self, decider: Decider, outputs: Mapping[str, Output], written: Written | None = None) -> Decision:
        return decide(decider, self.task, outputs, self.request, written)
