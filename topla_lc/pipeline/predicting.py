"""Decides on a stream of rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from topla_lc._util import progress_bar
from topla_lc.data import Output, Record, Request
from topla_lc.data.conversation import folded
from topla_lc.data.record_files import RowOptions, Source, warn_of_unused
from topla_lc.data.values import is_blank
from topla_lc.decide import FusionCase
from topla_lc.errors import BudgetError, EnsembleError, UsageError
from topla_lc.members.panel import Panel
from topla_lc.members.replay import is_asked, recorded_outputs, rereadable
from topla_lc.pipeline.batches import draw_in_batches
from topla_lc.pipeline.checking import checked, reply_in
from topla_lc.pipeline.decision import Decision, failure_json
from topla_lc.pipeline.question import Question
from topla_lc.pipeline.runs import Plan, Run
from topla_lc.pipeline.state import EnsembleState
from topla_lc.tasks import Binding, read_votes

Row = tuple[Record, Question, Decision | dict[str, Any] | None]
"""With its decision, the JSON of its failure, or None if the budget did not reach it."""


class Prediction:
    """Making one checks every row. No call is made before `run`."""

    def __init__(
        self,
        source: Source,
        state: EnsembleState,
        panel: Panel,
        progress: bool,
        options: RowOptions,
        binding: Binding,
        check: str | None = None,
    ) -> None:
        """`check` names a column of replies, which the decisions are then about."""
        self._check = check
        self._rows, self._panel = rereadable(source, False, progress, options), panel
        self._state = state.for_rows(binding, next(self._rows()))
        self._count, self._progress = 0, progress
        self._has_replies = False
        warn_of_unused(self._checked())
        if not self._has_replies:
            raise UsageError(f"no row has a `{check}` to check")

    def _checked(self) -> Iterator[Record]:
        """Counts the rows, and yields those that will be asked."""
        for (record, _), request in self._jobs(self._state):
            self._count += 1
            self._has_replies |= not self._check or folded(self._check) in map(folded, map(str, record.fields))
            if request:
                yield replace(
                    record, unused=tuple(one for one in record.unused if folded(one) != folded(self._check or ""))
                )

    def _plan(self, run: Run) -> Plan:
        plan = run.plan(self._panel, (request for _, request in self._jobs(self._state)))
        return plan.with_helpers(self._state.spec, self._state.decider.fuser, self._count)

    def run(
        self, run: Run, version: str, tell: Callable[[Question, Decision, dict[str, Any]], dict[str, Any]]
    ) -> Iterator[dict[str, Any]]:
        """Each row's id and decision, in order. A row whose calls fail gets the status `error`, and the rest go on."""
        run.stop_if_dry(self._plan)
        self._state.prepare()
        draw_in_batches(run, self._panel, lambda: (request for _, request in self._jobs(self._state)))
        state = replace(self._state, spec=run.paying_for_helpers(self._state.spec))
        with progress_bar("Predicting", self._count, self._progress) as step:
            for (record, question, result), written in run.fuse(state.decider.fuser, self._decided(state, run)):
                if result is None or (written and isinstance(written.error, BudgetError)):
                    run.budget.check()
                if isinstance(result, Decision):
                    fused = result.fused(written)
                    result = checked(question, fused, reply_in(record, self._check)) if self._check else fused.as_json()
                    own_id = {} if is_blank(record.fields.get("id")) else {"id": record.id}  # A number would recur.
                    is_new = is_asked(record, self._panel.members) and not record.is_logged
                    result = tell(question, fused, own_id | result) if is_new else result
                yield {"id": record.id, "version": version} | (result or {}) | {"id": record.id}
                step()

    def _jobs(self, state: EnsembleState) -> Iterator[tuple[tuple[Record, Question], Request | None]]:
        """A row that is replayed has no request."""
        for record in self._rows():
            question, recorded = Question.of_record(state, record), recorded_outputs(record, self._panel.members)
            try:
                for output in recorded.values():
                    if output.samples and output.samples[0].probs is not None:
                        read_votes(question.task, output)
            except UsageError as error:
                raise record.error(error) from None
            yield (record, question), question.request if is_asked(record, self._panel.members) else None

    def _decided(self, state: EnsembleState, run: Run) -> Iterator[tuple[Row, FusionCase | None]]:
        panel, has_decided = self._panel, False
        for (record, question), asked in run.ask(panel, self._jobs(state)):
            outputs = recorded_outputs(record, panel.members) if asked is None else asked
            if any(isinstance(error, BudgetError) for output in outputs.values() for error in output.errors):
                yield (record, question, None), None
                return
            try:
                decision = question.decide(outputs)
            except EnsembleError as error:
                # A quorum that is lost in mid-run costs only the rows that lack it, as long as any member works.
                if error.is_permanent and not (has_decided and any(output.samples for output in outputs.values())):
                    raise
                everyone = {name: outputs.get(name) or Output() for name in panel.members}
                yield (record, question, failure_json(error, everyone)), None
            else:
                has_decided = True
                if asked:
                    decision.warn_of_trouble(panel)
                yield (record, question, decision), question.case_for_fuser(decision)
