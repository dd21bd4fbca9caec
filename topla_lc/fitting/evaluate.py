"""Scores an ensemble on further labelled rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from topla_lc.data import Record
from topla_lc.errors import UsageError
from topla_lc.fitting.examples import labelled
from topla_lc.fitting.graders import Score
from topla_lc.fitting.sampling import ask_members, fuse, helpers_within, note_unlabelled, plan_for
from topla_lc.fitting.scores import score
from topla_lc.members.panel import Panel
from topla_lc.members.replay import recorded_members, recorded_outputs
from topla_lc.pipeline.runs import Plan, Run
from topla_lc.pipeline.state import EnsembleState


class Evaluation:
    """Making one checks the rows. No call is made before `run`."""

    def __init__(
        self, records: Sequence[Record], state: EnsembleState, panel: Panel, grader: Score | None = None
    ) -> None:
        self.spec = state.spec.with_choices_from(records)
        self._records, self._state, self._panel = () if grader else records, state, panel
        examples = labelled(records, self.spec, panel.members, grader)
        seen = set(state.seen.tolist())
        self.examples = [example for example in examples if not example.fingerprints(state.decider.team) & seen]
        self._left_out = len(examples) - len(self.examples)
        if not self.examples:
            raise UsageError("the ensemble was fitted on every one of these rows, so a score would be inflated")
        # Members that pruning dropped are never called, but they are shown where the rows have them.
        dropped = {
            name: replace(member, k=state.pool[name])
            for name, member in recorded_members(records).items()
            if name in state.pool and name not in panel.members
        }
        for example in self.examples:
            try:
                state.decider.check(example.task)
                state.warn_of_misfit(example.task)
            except UsageError as error:
                raise example.record.error(error) from None
            example.add(recorded_outputs(example.record, dropped))

    def plan(self, run: Run) -> Plan:
        plan = plan_for(self.examples, self._panel, run)
        return plan.with_helpers(self.spec, self._state.decider.fuser, len(self.examples))

    def sample(self, run: Run, progress: bool) -> None:
        self._state.prepare()
        helpers_within(self.examples, self.spec, run)
        for example in self.examples if self._state.reader else ():
            example.inform(self._state.informed(example.task, example.request.question))
        ask_members(self.examples, self._panel, run, progress)
        fuse(self.examples, self._state, run, progress)

    def run(self, run: Run, progress: bool) -> dict[str, Any]:
        state = self._state
        note_unlabelled(self._records, run)
        run.stop_if_dry(self.plan)
        self.sample(run, progress)
        report = score(self.examples, state.decider, list(state.pool), state.report.get("best_member"))
        kept = {key: state.report[key] for key in ("combiner", "guarantee") if key in state.report}
        return kept | report | {"left_out": self._left_out}
