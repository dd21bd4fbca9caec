"""All that an ensemble knows besides how to call its members."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from topla_lc.decide import Abstention, Decider, Fuser, StoppingRule, plain_combiner
from topla_lc.members.panel import Panel
from topla_lc.tasks import Task, TaskSpec
from topla_lc.tasks.meaning.judge import Judge


@dataclass(frozen=True)
class EnsembleState:
    spec: TaskSpec
    decider: Decider
    pool: Mapping[str, int]
    """The K of each member that the team was chosen from."""
    report: Mapping[str, Any] = field(default_factory=dict)
    """Empty unless it is fitted."""
    seen: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    """Fingerprints of the rows that it was trained on, which no later score may count."""

    @classmethod
    def untrained(
        cls,
        spec: TaskSpec,
        panel: Panel,
        quorum: int = 1,
        abstention: Abstention | None = None,
        adaptive: bool = False,
        fuser: Fuser | None = None,
    ) -> "EnsembleState":
        if fuser:
            spec.kind.require_feature("chat_fuser")
        decider = Decider(tuple(panel.members), plain_combiner(spec.kind), fuser=fuser)
        return cls(spec, decider, panel.samples_per_question).with_policy(panel, quorum, abstention, adaptive)

    def with_policy(self, panel: Panel, quorum: int, abstention: Abstention | None, adaptive: bool) -> "EnsembleState":
        """With these rules for answering, and the K of these members. What it has learned stays."""
        panel.check_quorum(quorum)
        samples, stopping = tuple(panel.samples_per_question.values()), self.decider.stopping if adaptive else None
        if adaptive:
            self.spec.kind.require_feature("adaptive")
            stopping = replace(stopping, samples=samples) if stopping else StoppingRule.on_counts(samples, panel.prices)
        decider = replace(self.decider, quorum=quorum, abstention=abstention or Abstention(), stopping=stopping)
        return replace(self, decider=decider, pool={**self.pool, **panel.samples_per_question})

    def without_guarantee(self) -> "EnsembleState":
        return replace(self, report={key: value for key, value in self.report.items() if key != "guarantee"})

    def decider_for(self, task: Task) -> Decider:
        """What it has learned holds for its own task. To another, only the quorum and the thresholds carry over."""
        own = self.decider
        if self.spec.is_spec_of(task):
            return own
        return Decider(own.team, plain_combiner(task), quorum=own.quorum, abstention=own.abstention)

    @property
    def helpers(self) -> list[Judge | Fuser]:
        """The models besides the members. They block while they work."""
        return [helper for helper in (self.spec.judge, self.decider.fuser) if helper]

    def prepare(self) -> None:
        """So that a helper's wrong name fails before any call is paid for."""
        for helper in self.helpers:
            helper.prepare()

    @property
    def streams(self) -> bool:
        """Whether a fuser's text may be shown as it is written. A threshold could still withhold it."""
        fuser, rules = self.decider.fuser, self.decider.abstention
        return self.spec.kind.is_free_text and fuser is not None and fuser.is_trained and not rules.settings()

    @property
    def own_abstention(self) -> Abstention:
        """The user's rules, without a threshold that `max_error` set."""
        rules = self.decider.abstention
        return replace(rules, min_confidence=None) if "guarantee" in self.report else rules
