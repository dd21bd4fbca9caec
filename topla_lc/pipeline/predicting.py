"""Decides on a stream of rows."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from topla_lc.data.ballot import read_votes
from topla_lc.data.record import Record
from topla_lc.data.request import Request
from topla_lc.data.samples import Output
from topla_lc.errors import BudgetError, EnsembleError, UsageError
from topla_lc.members.panel import Panel
from topla_lc.members.replay import recorded_outputs
from topla_lc.pipeline.decision import decide, failure_json
from topla_lc.pipeline.fusers.base import Case
from topla_lc.pipeline.runs import Run
from topla_lc.pipeline.state import Fitted


def request_for(record: Record, fitted: Fitted, panel: Panel) -> Request | None:
    """What to ask the members, or None if the row is replayed. It refuses a row that could get no decision."""
    task, recorded = fitted.framing.task_of(record), recorded_outputs(record, panel.members)
    try:
        fitted.decider.check(task)
        for output in recorded.values():
            if output.samples and output.samples[0].probs is not None:
                read_votes(task, output)
    except UsageError as error:
        raise record.error(error) from None
    return None if recorded or record.question is None else fitted.request(task, record.as_messages())


def predict(records: Iterable[Record], fitted: Fitted, panel: Panel, run: Run) -> Iterator[dict[str, Any]]:
    """Each row's id and decision, in order. A row whose calls fail gets the status `error`, and the rest go on."""
    fitted.prepare()
    fitted = replace(fitted, framing=replace(fitted.framing, judge=run.paying_for(fitted.framing.judge)))
    rows, fuser = _decided(records, fitted, panel, run), fitted.decider.fuser
    for row, written in fuser.write_all(rows, run) if fuser else ((row, None) for row, _ in rows):
        if row.lacks_budget or (written and isinstance(written.error, BudgetError)):
            run.budget.check()
        decision = row.decision
        if fuser and written:
            fuser.warn_if_failed(written)
            decision = decide(fitted.decider, fitted.framing.task_of(row.record), row.outputs, written=written).json
        yield {"id": row.record.id, **decision}


class _Row(NamedTuple):
    record: Record
    outputs: dict[str, Output]
    decision: dict[str, Any]
    lacks_budget: bool


def _decided(records: Iterable[Record], fitted: Fitted, panel: Panel, run: Run) -> Iterator[tuple[_Row, Case | None]]:
    """By the members alone, with what is left to ask a fuser."""
    framing, decider = fitted.framing, fitted.decider
    for record, asked in run.ask(panel, ((record, request_for(record, fitted, panel)) for record in records)):
        outputs = recorded_outputs(record, panel.members) if asked is None else asked
        if any(isinstance(error, BudgetError) for output in outputs.values() for error in output.errors):
            yield _Row(record, outputs, {}, True), None
            return
        request = framing.request_of(record) if decider.fuser and record.question else None
        try:
            decision = decide(decider, framing.task_of(record), outputs, request)
        except EnsembleError as error:
            if error.is_permanent:
                raise
            failure = failure_json(error, {name: outputs.get(name) or Output() for name in panel.members})
            yield _Row(record, outputs, failure, False), None
        else:
            panel.warn_of_failures(asked or {})
            yield _Row(record, outputs, decision.json, False), decision.case
