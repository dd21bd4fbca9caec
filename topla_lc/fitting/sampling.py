"""Makes the calls that labelled rows still need: to the members and their helpers."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

from topla_lc._util import progress_bar
from topla_lc.data import Output, Record, Request
from topla_lc.decide import FusionCase
from topla_lc.errors import EnsembleError, UsageError
from topla_lc.fitting.examples import Example, as_they_come
from topla_lc.members.panel import Panel
from topla_lc.members.replay import recorded_outputs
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


def _by_wants(examples: Sequence[Example], panel: Panel) -> dict[tuple[str, ...], list[Example]]:
    groups: dict[tuple[str, ...], list[Example]] = {}
    for example in examples:
        if names := example.wants(panel.members):
            groups.setdefault(names, []).append(example)
    return groups


def plan_for(examples: Sequence[Example], panel: Panel, run: Run) -> Plan:
    plans = (run.plan(panel.only(names), (e.request for e in own)) for names, own in _by_wants(examples, panel).items())
    return reduce(Plan.plus, plans, run.plan(panel, ()))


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
    """Puts each example to those of the panel's members that it still wants."""
    groups = _by_wants(examples, panel)
    with progress_bar("Asking", sum(map(len, groups.values())), progress) as step:
        for names, own in groups.items():
            asked = panel.only(names)
            for example, outputs in run.ask(asked, (_job(example, asked, run) for example in own), strict=True):
                example.add(outputs or {})
                example.owed = example.owed and example.owed - set(names)
                step()
    run.budget.check()
    _verify([example for example in examples if example.task.verifying])


def _job(example: Example, panel: Panel, run: Run) -> tuple[Example, Request]:
    """The samples that a log already has are kept first, so that only the rest are paid for."""
    request = example.request
    for name, key in run.keys(panel, request).items() if example.was_put_to(panel.members) else ():
        for slot, sample in enumerate(example.outputs.get(name, Output()).samples):
            run.store.add(key, slot, sample)
    return example, request


class Replay:
    """Rows as an ensemble meets them, labelled or not. Making one checks them, and makes no call."""

    def __init__(
        self, records: Sequence[Record], state: EnsembleState, panel: Panel, examples: list[Example] | None = None
    ) -> None:
        self.spec, self.state, self._panel = state.spec.with_choices_from(records), state, panel
        self.examples = as_they_come(records, self.spec, panel.members) if examples is None else examples
        for example in self.examples:
            if examples is None and example.owed:  # What was recorded is the very thing to look at.
                example.owed = set()
                example.add(recorded_outputs(example.record, panel.members))
            try:
                state.decider.check(example.task)
                state.warn_of_misfit(example.task)
            except UsageError as error:
                raise example.record.error(error) from None

    def plan(self, run: Run) -> Plan:
        return plan_for(self.examples, self._panel, run).with_helpers(self.spec, None, 0)

    def sampled(self, run: Run, progress: bool) -> list[Example]:
        self.state.prepare()
        helpers_within(self.examples, self.spec, run)
        for example in self.examples if self.state.reader else ():
            example.inform(self.state.informed(example.task, example.request.question))
        ask_members(self.examples, self._panel, run, progress)
        return self.examples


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
