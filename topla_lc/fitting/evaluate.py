"""Scores an ensemble on further labelled rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from topla_lc.data.record import Record
from topla_lc.errors import UsageError
from topla_lc.fitting.examples import ask_members, judge_within, labelled, plan_for
from topla_lc.fitting.fusing import fuse
from topla_lc.fitting.scores import score
from topla_lc.members.panel import Panel
from topla_lc.members.replay import recorded_members, recorded_outputs
from topla_lc.pipeline.runs import Plan, Run
from topla_lc.pipeline.state import Fitted


class Evaluation:
    """Making one checks the rows. Nothing is bought before `run`."""

    def __init__(self, records: Sequence[Record], fitted: Fitted, panel: Panel) -> None:
        self.framing = fitted.framing.with_choices_from(records)
        self._fitted, self._panel = fitted, panel
        examples = labelled(records, self.framing, panel.members)
        seen = set(fitted.seen.tolist())
        self.examples = [example for example in examples if example.fingerprint(fitted.decider.team) not in seen]
        self._left_out = len(examples) - len(self.examples)
        if not self.examples:
            raise UsageError("the ensemble was fitted on every one of these rows, so a score would be inflated")
        # Members that pruning dropped are never called, but they are shown where the rows have them.
        dropped = {
            name: replace(member, k=fitted.pool[name])
            for name, member in recorded_members(records).items()
            if name in fitted.pool and name not in panel.members
        }
        for example in self.examples:
            try:
                fitted.decider.check(example.task)
            except UsageError as error:
                raise example.record.error(error) from None
            example.add(recorded_outputs(example.record, dropped))

    def plan(self, run: Run) -> Plan:
        plan = plan_for(self.examples, self.framing, self._panel, run)
        return plan.with_helpers(self.framing.judge, self._fitted.decider.fuser, len(self.examples))

    def run(self, run: Run, progress: bool) -> dict[str, Any]:
        fitted = self._fitted
        fitted.prepare()
        judge_within(self.examples, self.framing, run)
        ask_members(self.examples, self.framing, self._panel, run, progress)
        fuse(self.examples, fitted.decider, run, progress)
        report = score(self.examples, fitted.decider, list(fitted.pool), fitted.report.get("best_member"))
        kept = {key: fitted.report[key] for key in ("combiner", "guarantee") if key in fitted.report}
        return kept | report | {"left_out": self._left_out}
