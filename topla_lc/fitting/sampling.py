"""Makes the calls that labelled rows still need: to the members and their helpers."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from topla_lc._util import progress_bar
from topla_lc.data import Record
from topla_lc.decide import FusionCase
from topla_lc.errors import EnsembleError
from topla_lc.fitting.examples import Example
from topla_lc.members.panel import Panel
from topla_lc.pipeline.question import Question
from topla_lc.pipeline.runs import Plan, Run
from topla_lc.pipeline.state import EnsembleState
from topla_lc.tasks import TaskSpec
from topla_lc.tasks.vetoes import findings_on

_ROWS_VERIFIED_AT_ONCE = 8


def note_unlabelled(records: Sequence[Record], run: Run) -> None:
    unlabelled = [record for record in records if not record.has_label]
    if 0 < len(unlabelled) < len(records):
        run.note(f"left out {len(unlabelled)} rows with no gold answer; the first is {unlabelled[0].where}")


def plan_for(examples: Sequence[Example], panel: Panel, run: Run) -> Plan:
    return run.plan(panel, (example.request for example in examples if not example.is_replayed))


def helpers_within(examples: Sequence[Example], spec: TaskSpec, run: Run) -> None:
    """From here on, these examples' answers are compared, read again and verified, and the run pays for it."""
    if not (spec.judge or spec.reply_reader or spec.verifier):
        return
    paid = run.paying_for_helpers(spec, strict=True)
    for example in examples:
        record = example.record
        messages = record.as_messages() if record.can_be_asked else []
        example.inform(paid.helped(paid.task_of(record), messages, example.task.verifying))
        if spec.reply_reader:
            example.add(dict(example.outputs))


def _verify(examples: Sequence[Example]) -> None:
    """Several rows at a time, as it would otherwise be done one by one when they are first counted."""
    threads = ThreadPoolExecutor(_ROWS_VERIFIED_AT_ONCE)
    try:
        list(threads.map(lambda one: findings_on(one.task, list(one.votes.values())), examples))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def ask_members(examples: Sequence[Example], panel: Panel, run: Run, progress: bool) -> None:
    """Calls the panel on the examples that are not replayed and have not had it yet."""
    jobs = [(e, e.request) for e in examples if not e.is_replayed and not panel.members.keys() <= e.outputs.keys()]
    with progress_bar("Asking", len(jobs), progress) as step:
        for example, outputs in run.ask(panel, jobs, strict=True):
            example.add(outputs or {})
            step()
    run.budget.check()
    _verify([example for example in examples if example.task.verifying])


def fuse(examples: Sequence[Example], state: EnsembleState, run: Run, progress: bool) -> None:
    """Fills `Example.written`. The fuser sees what it would see live, and nothing of the gold."""
    if state.decider.fuser is None:
        return
    jobs = ((example, _case(example, state)) for example in examples)
    with progress_bar("Fusing", len(examples), progress) as step:
        for example, written in run.fuse(state.decider.fuser, jobs, strict=True):
            example.written = written
            step()
    run.budget.check()


def _case(example: Example, state: EnsembleState) -> FusionCase | None:
    question = Question(state, example.task, example.request)
    try:
        return question.case_for_fuser(question.decide(example.outputs))
    except EnsembleError:
        return None
