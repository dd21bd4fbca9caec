"""All that an ensemble knows besides how to call its members."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from langchain_core.messages import BaseMessage
from numpy.typing import NDArray

from topla_lc.data.request import Request
from topla_lc.decide.abstention import Abstention
from topla_lc.decide.combiners.base import Combiner
from topla_lc.decide.combiners.central import Central
from topla_lc.decide.combiners.vote import PlainVote
from topla_lc.decide.decider import Decider
from topla_lc.decide.stopping import Pacer
from topla_lc.errors import UsageError
from topla_lc.members.panel import Panel
from topla_lc.pipeline.fusers.base import Fuser
from topla_lc.tasks import Task, Text
from topla_lc.tasks.framing import Framing
from topla_lc.tasks.labels.task import Labels
from topla_lc.tasks.labels.vote import LabelVote
from topla_lc.tasks.meaning.judge import Judge


@dataclass(frozen=True)
class Fitted:
    framing: Framing
    decider: Decider
    pool: Mapping[str, int]
    """The K of each member that the team was chosen from."""
    report: Mapping[str, Any] = field(default_factory=dict)
    seen: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    """Fingerprints of the rows that it learned from, which no later score may count."""

    @classmethod
    def untrained(
        cls,
        framing: Framing,
        panel: Panel,
        quorum: int = 1,
        abstention: Abstention | None = None,
        adaptive: bool = False,
        fuser: Fuser | None = None,
    ) -> "Fitted":
        panel.check_quorum(quorum)
        if fuser and framing.name != Text.name:
            raise UsageError(f"a chat model fuses replies to the text task, not to {framing.name}")
        pool, pacer = panel.samples_per_question, None
        if adaptive:
            if framing.name == Text.name:
                raise UsageError("adaptive asking counts equal answers, which the text task does not have")
            prices = [0.0 if m.is_local else sum(m.price) if m.price else None for m in panel.members.values()]
            pacer = Pacer.on_counts(list(pool.values()), None if None in prices else [p or 0.0 for p in prices])
        combiner, rules = plain_combiner(framing.name), abstention or Abstention()
        return cls(framing, Decider(tuple(pool), combiner, None, None, quorum, rules, pacer, fuser), pool)

    @property
    def helpers(self) -> list[Judge | Fuser]:
        """The models besides the members. They block while they work."""
        return [helper for helper in (self.framing.judge, self.decider.fuser) if helper]

    def prepare(self) -> None:
        """So that a helper's wrong name fails before anything is bought."""
        for helper in self.helpers:
            helper.prepare()

    def request(self, task: Task, messages: Sequence[BaseMessage], stop: Sequence[str] | None = None) -> Request:
        """Refuses a question that it could not decide."""
        self.decider.check(task)
        request = self.framing.request(task, messages, stop)
        return replace(request, next_round=partial(self.decider.next_round, task)) if self.decider.pacer else request

    @property
    def own_abstention(self) -> Abstention:
        """The user's rules, without a threshold that `max_error` set."""
        rules = self.decider.abstention
        return replace(rules, min_confidence=None) if "guarantee" in self.report else rules

    def with_thresholds(self, **thresholds: Any) -> "Fitted":
        """Other thresholds answer other questions, so a guarantee on the error no longer holds."""
        abstention = self.decider.abstention.updated(**thresholds)
        if abstention == self.decider.abstention:
            return self
        report = {key: value for key, value in self.report.items() if key != "guarantee"}
        return replace(self, decider=replace(self.decider, abstention=abstention), report=report)


def plain_combiner(task_name: str) -> Combiner:
    return Central() if task_name == Text.name else LabelVote() if task_name == Labels.name else PlainVote()
