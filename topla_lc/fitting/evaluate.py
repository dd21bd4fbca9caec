"""Scores an ensemble on further labelled rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from topla_lc.data import Record
from topla_lc.errors import UsageError
from topla_lc.fitting.costs import estimate_missing_costs
from topla_lc.fitting.examples import labelled
from topla_lc.fitting.graders import Score
from topla_lc.fitting.guarantee import is_refuted
from topla_lc.fitting.outcomes import answered, outcomes_of
from topla_lc.fitting.sampling import Replay, fuse, note_unlabelled
from topla_lc.fitting.scores import score
from topla_lc.members.panel import Panel
from topla_lc.members.replay import recorded_members, recorded_outputs
from topla_lc.pipeline.runs import Plan, Run
from topla_lc.pipeline.state import EnsembleState


class Evaluation(Replay):
    def __init__(
        self, records: Sequence[Record], state: EnsembleState, panel: Panel, grader: Score | None = None
    ) -> None:
        self._records, seen = () if grader else records, set(state.seen.tolist())
        examples = labelled(records, state.spec.with_choices_from(records), panel.members, grader)
        new = [example for example in examples if not example.fingerprints(state.decider.team) & seen]
        if not new:
            raise UsageError("the ensemble was fitted on every one of these rows, so a score would be inflated")
        self.left_out, self._picked = len(examples) - len(new), sum(example.record.is_picked for example in new)
        if self._picked == len(new):
            raise UsageError("every one of these rows was picked for disagreement; only random rows give a fair score")
        super().__init__(records, state, panel, [example for example in new if not example.record.is_picked])
        # Members that pruning dropped are never called, but they are shown where the rows have them.
        dropped = {
            name: replace(member, k=state.pool[name])
            for name, member in recorded_members(records).items()
            if name in state.pool and name not in panel.members
        }
        for example in self.examples:
            example.add(recorded_outputs(example.record, dropped))

    def plan(self, run: Run) -> Plan:
        return super().plan(run).with_helpers(self.spec, self.state.decider.fuser, len(self.examples))

    def sample(self, run: Run, progress: bool) -> None:
        fuse(self.sampled(run, progress), self.state, run, progress)

    def run(self, run: Run, progress: bool) -> dict[str, Any]:
        state = self.state
        note_unlabelled(self._records, run)
        if self._picked:
            run.note(f"left out {self._picked} rows that were picked for disagreement, as they are no fair sample")
        run.stop_if_dry(self.plan)
        self.sample(run, progress)
        notes = estimate_missing_costs(self.examples)
        report = score(self.examples, state.decider, list(state.pool), state.report.get("best_member"))
        kept = {key: state.report[key] for key in ("combiner", "guarantee") if key in state.report}
        if bound := kept.get("guarantee"):
            given = answered(outcomes_of(state.decider, self.examples))
            kept["guarantee"] = bound | {"refuted": is_refuted(given, bound["max_error"])}
        return kept | report | {"left_out": self.left_out} | ({"notes": notes} if notes else {})
