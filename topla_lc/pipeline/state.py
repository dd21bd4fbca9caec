"""All that an ensemble knows besides how to call its members."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from topla_lc._util import Floats
from topla_lc.data import Record
from topla_lc.decide import Abstention, Decider, Fuser, StoppingRule, plain_combiner
from topla_lc.decide.frontier import Frontier, Point, Target
from topla_lc.decide.reader import QuestionReader
from topla_lc.errors import ToplaWarning, UsageError
from topla_lc.members.panel import Panel
from topla_lc.members.replay import chosen
from topla_lc.tasks import Binding, Task, TaskSpec
from topla_lc.tasks.meaning.judge import Judge
from topla_lc.tasks.second_reading import Reader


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
    reader: QuestionReader | None = None
    frontier: Frontier | None = None
    checking: Mapping[str, Floats] = field(default_factory=dict)
    """The calibration of `check`."""

    @classmethod
    def untrained(
        cls,
        spec: TaskSpec,
        panel: Panel,
        quorum: int = 1,
        abstention: Abstention | None = None,
        adaptive: bool = False,
        max_rounds: int | None = None,
        fuser: Fuser | None = None,
    ) -> "EnsembleState":
        if fuser:
            spec.kind.require_feature("chat_fuser")
        decider = Decider(
            tuple(panel.members), plain_combiner(spec.kind), fuser=fuser, follows_scores=bool(spec.verifier)
        )
        return cls(spec, decider, panel.samples_per_question).with_policy(
            panel, quorum, abstention, adaptive, max_rounds
        )

    def with_policy(
        self, panel: Panel, quorum: int, abstention: Abstention | None, adaptive: bool, max_rounds: int | None
    ) -> "EnsembleState":
        """With these rules for answering, and the K of these members. What it has learned stays."""
        panel.check_quorum(quorum)
        samples, stopping = tuple(panel.samples_per_question.values()), self.decider.stopping if adaptive else None
        if adaptive:
            # Text is the default, also where only calls or objects will be asked for.
            if not self.spec.kind.is_free_text:
                self.spec.kind.require_feature("adaptive")
            stopping = replace(stopping, samples=samples) if stopping else StoppingRule.on_counts(samples, panel.prices)
            if isinstance(stopping, StoppingRule):
                stopping = replace(stopping, max_rounds=max_rounds)
        decider = replace(self.decider, quorum=quorum, abstention=abstention or Abstention(), stopping=stopping)
        return replace(self, decider=decider, pool={**self.pool, **panel.samples_per_question})

    def for_rows(self, binding: Binding, first: Record | None, judges_wholes: bool = False) -> "EnsembleState":
        """For deciding rows that have a schema or tools. A fit is for one kind of answer, and keeps to it."""
        spec = self.spec.with_form(binding, *((None, False) if self.report else (first, judges_wholes)))
        if not self.report:
            if self.decider.fuser:
                spec.kind.require_feature("chat_fuser")
            if self.decider.stopping and not spec.verifier:
                spec.kind.require_feature("adaptive")
            return replace(self, spec=spec, decider=replace(self.decider, combiner=plain_combiner(spec.kind)))
        if spec.kind is not self.spec.kind:
            raise UsageError(f"the ensemble was fitted on the {self.spec.name} task: fit it on {spec.name} first")
        if spec.form and self.spec.form and spec.form.options.get("by_field") != self.spec.form.options.get("by_field"):
            raise UsageError("a fitted ensemble cannot change `by_field`: fit it again")
        return replace(self, spec=spec)

    def require_frontier(self) -> Frontier:
        if self.frontier is None:
            raise UsageError("the ensemble has no frontier: fit it with `adaptive=True` or --adaptive first")
        return self.frontier

    def at(self, target: Target) -> "EnsembleState":
        """At the point of its frontier that serves `target`. Warns of all that it cannot keep."""
        frontier, report = self.require_frontier(), self.report
        target = target.resolved(report["best_member"], report.get("agrees_with"))
        chosen(self.pool, [target.match] if target.match else None)
        if all(point.report["ensemble"]["cost"] == 0 for point in frontier.points):
            target = replace(target, cost=None)
        if target.cost is not None and not frontier.is_priced:
            raise UsageError("a cost per question needs every member's price; give each a `price`, and fit again")
        place, misses = target.point_among(frontier.points)
        now, point, own = frontier.points[frontier.chosen].decider, frontier.points[place], self.decider
        frontier, decider = replace(frontier, chosen=place), point.decider
        if (own.quorum, own.abstention) != (now.quorum, now.abstention):  # The user's rules move with it.
            rules, rule = own.abstention, self.spec.kind.confidence_rule
            if "guarantee" in point.report:
                least = getattr(rules, rule) if getattr(rules, rule) != getattr(now.abstention, rule) else 0.0
                rules = rules.updated(**{rule: max(least or 0.0, getattr(decider.abstention, rule))})
            decider = replace(decider, quorum=own.quorum, abstention=rules)
        for miss in misses:
            warnings.warn(miss, ToplaWarning, stacklevel=3)
        return replace(self, decider=decider, frontier=frontier, report=frontier.report_with(misses))

    def check_bound_allows(self, quorum: int, rules: Abstention) -> None:
        """Stricter rules only take answers away. Looser ones would give answers that the bound was not tested on."""
        if "guarantee" not in self.report:
            return
        bound, own = self.report["guarantee"], self.decider
        tested = own.abstention.updated(**{self.spec.kind.confidence_rule: bound["min_confidence"]})
        confidence_rule = self.spec.kind.confidence_rule
        looser = (
            "quorum" if quorum < own.quorum else rules.under(confidence_rule).looser_than(tested.under(confidence_rule))
        )
        if looser:
            raise UsageError(
                f"a looser `{confidence_rule if looser == 'min_confidence' else looser}` would void the error bound of "
                f"{bound['max_error']:g}, which needs a confidence of {bound['min_confidence']:.3g}: give the bound up "
                "first, with `without_error_bound()` or --without-error-bound"
            )

    def without_guarantee(self) -> "EnsembleState":
        """Also at the other points of its frontier."""

        def bare(report: Mapping[str, Any]) -> dict[str, Any]:
            return {key: value for key, value in report.items() if key != "guarantee"}

        if frontier := self.frontier:
            points = [
                Point(replace(one.decider, outages=None), one.estimate, bare(one.report)) for one in frontier.points
            ]
            frontier = replace(frontier, points=points)
        return replace(self, decider=replace(self.decider, outages=None), report=bare(self.report), frontier=frontier)

    def decider_for(self, task: Task) -> Decider:
        """What it has learned holds for its own task. Only the rules for asking and answering carry over."""
        own = self.decider
        if self.spec.is_spec_of(task):
            return own
        stopping = None
        if own.stopping and (self.spec.verifier or task.supports_feature("adaptive")):
            stopping = replace(StoppingRule.on_counts(own.stopping.samples), worth=own.stopping.worth)
            stopping = replace(stopping, max_rounds=own.stopping.max_rounds)
        plain = Decider(own.team, plain_combiner(task), follows_scores=bool(self.spec.verifier))
        return replace(plain, quorum=own.quorum, abstention=own.abstention, stopping=stopping)

    def informed(self, task: Task, question: str) -> Task:
        return self.reader.informed(task, question) if self.reader and self.spec.is_spec_of(task) else task

    def uncovered(self, task: Task) -> str | None:
        """Why its error bound says nothing of an answer to this task. One on tool calls leaves words alone."""
        if "guarantee" not in self.report:
            return None
        form, options = self.spec.form, self.report["guarantee"].get("options")
        if not self.spec.is_spec_of(task):
            if not task.section_name and task.confidence_rule != self.spec.kind.confidence_rule:
                return None
            how = "another `by_field`" if self.spec.name == task.name else f"the {self.spec.name} task"
        elif form and (difference := form.difference(task)):
            how = f"`{form.key}` that differed in {difference}"
        elif options and set(options) != set(task.student_labels):
            how = "other `choices`"
        else:
            return None
        return f"the error bound was tested with {how}; fit it for this use, or call `without_error_bound`"

    def warn_of_misfit(self, task: Task) -> None:
        """Says what of the fit does not hold for a task that has a schema or tools."""
        form = self.spec.form
        if task.section_name and (reason := self.uncovered(task)):
            warnings.warn(f"these answers will be undecided, as {reason}", ToplaWarning, stacklevel=4)
            return
        if not task.section_name or not self.decider.is_calibrated:
            return
        if not self.spec.is_spec_of(task):
            how = " with another `by_field`" if self.spec.name == task.name else ""
            cause = f"on the {self.spec.name} task{how}, so here its members count equally and"
        elif form and (difference := form.difference(task)):
            cause = f"with `{form.key}` that differed in {difference}. Its weights still apply, but"
        else:
            return
        message = f"the ensemble was fitted {cause} its confidence is not calibrated"
        warnings.warn(message, ToplaWarning, stacklevel=4)

    @property
    def helpers(self) -> list[Judge | Reader | Fuser]:
        """The models besides the members. They block while they work."""
        return [helper for helper in (self.spec.judge, self.spec.reply_reader, self.decider.fuser) if helper]

    def prepare(self) -> None:
        """So that a helper's wrong name fails before any call is paid for."""
        for helper in self.helpers:
            helper.prepare()

    @property
    def streams(self) -> bool:
        """Whether a fuser's text may be shown as it is written. A threshold or a verifier could still withhold it."""
        fuser, rules = self.decider.fuser, self.decider.abstention
        return (
            self.spec.kind.is_free_text
            and fuser is not None
            and fuser.is_trained
            and not (rules.settings() or self.spec.verifier)
        )

    @property
    def own_abstention(self) -> Abstention:
        """The user's rules, without a threshold that `max_error` set."""
        rules, rule = self.decider.abstention, self.spec.kind.confidence_rule
        is_the_bounds = (
            "guarantee" in self.report and getattr(rules, rule) == self.report["guarantee"]["min_confidence"]
        )
        return replace(rules, **dict[str, Any].fromkeys([rule])) if is_the_bounds else rules
