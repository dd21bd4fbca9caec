"""Asks a panel many questions: in order, in bounded memory, keeping every sample, within a budget."""

import asyncio
import logging
import os
import warnings
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from topla_lc._util import MAX_K, background, digest
from topla_lc._util.atomic import locked
from topla_lc._util.forks import at_fork
from topla_lc.data import Output, Request, Sample, Usage
from topla_lc.decide import Fuser, FusionCase, Written
from topla_lc.errors import BudgetError, MemberError, StorageError, ToplaWarning, UsageError
from topla_lc.members.api.backend import DEFAULT_TIMEOUT
from topla_lc.members.budget import Budget, Stake
from topla_lc.members.fingerprint import fingerprint_within
from topla_lc.members.identity import member_digest, request_digest
from topla_lc.members.panel import Held, Panel, empty_slots, first_samples
from topla_lc.members.store import SampleStore, with_code
from topla_lc.pipeline.chat_helper import chat_helpers
from topla_lc.pipeline.fusers.chat import ChatFuser
from topla_lc.tasks import TaskSpec

T = TypeVar("T")

# Rows that may finish and wait behind a slow one.
_ROWS_AHEAD = 1000
_TIMEOUTS_TO_SIT_OUT = 3
_SECONDS_BETWEEN_TRIES = 0.1

_in_flight: dict[tuple[object, str], asyncio.Event] = {}
"""The questions that this process is asking, by their store and key. Only the background loop uses it."""
at_fork(after_in_child=_in_flight.clear)


@dataclass
class _Row(Generic[T]):
    item: T
    outputs: Future[dict[str, Output]] | None


@dataclass
class Plan:
    """The samples that a run would have to draw, by member, and how many it already has."""

    to_draw: Counter[str] = field(default_factory=Counter)
    held: int = 0
    paid_helpers: Mapping[str, str] = field(default_factory=dict)
    """The judge's and the reader's names. How often they are asked depends on the replies, so they have no count."""
    second_tries: int = 0
    """The most further calls, if no reply to a question is valid."""

    def plus(self, other: "Plan") -> "Plan":
        tries = self.second_tries + other.second_tries
        return replace(self, to_draw=self.to_draw + other.to_draw, held=self.held + other.held, second_tries=tries)

    def with_helpers(self, spec: TaskSpec, fuser: Fuser | None, rows: int) -> "Plan":
        """What a paid fuser is asked depends on the replies, so every row counts."""
        self.paid_helpers = {helper.role: helper.name for helper in chat_helpers(spec).values()}
        if fuser and not fuser.is_trained:
            self.to_draw[f"{fuser.name} (fuser)"] = rows
        return self


class DryRunResult(Exception):
    """Ends a dry run where it would have made its first call."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan


class _Hanging:
    """A member that keeps timing out is tried on one question at a time, so that the others need not wait for it."""

    def __init__(self) -> None:
        self._timeouts: Counter[str] = Counter()
        self._on_trial: set[str] = set()

    @contextmanager
    def sitting_out(self, panel: Panel) -> Iterator[dict[str, MemberError]]:
        hanging = {name for name in panel.members if self._timeouts[name] >= _TIMEOUTS_TO_SIT_OUT}
        if len(hanging) == len(panel.members):  # Nobody is left to decide, so hurrying would only fail more rows.
            hanging = set()
        tried = hanging - self._on_trial
        self._on_trial |= tried
        try:
            yield {name: MemberError("not asked, as it has stopped replying") for name in hanging - tried}
        finally:
            self._on_trial -= tried

    def note(self, panel: Panel, outputs: Mapping[str, Output]) -> None:
        for name, output in outputs.items():
            if not output.errors and output.seconds:
                self._timeouts[name] = 0
            elif not output.samples and output.seconds >= 0.9 * (panel.members[name].timeout or DEFAULT_TIMEOUT):
                self._timeouts[name] += 1


class Run:
    """One command's spending. Use it as a context manager.

    Args:
        samples: Keeps the samples: a file, or a store that stays open afterwards.
        max_cost: Dollars after which no further question is started.
        deadline: Seconds for one question.
        is_dry: Whether the work is only to be planned.
    """

    def __init__(
        self,
        samples: Path | SampleStore,
        max_cost: float | None = None,
        deadline: float | None = None,
        is_dry: bool = False,
    ) -> None:
        self.budget = Budget(max_cost)
        self.store = samples if isinstance(samples, SampleStore) else SampleStore(samples)
        self.note: Callable[[str], None] = logging.getLogger("topla_lc").info
        """Hears remarks that are not warnings."""
        self.before_calls: Callable[[], None] = lambda: None
        """Runs once the rows are checked, in a dry run too."""
        self.last_steps: list[Callable[[], None]] = []
        """They run when the block ends well, so that their failure comes after its results are shown."""
        self.is_batched = False
        """Whether members that have a batch API are asked through it."""
        self.withheld: dict[str, MemberError] = {}
        """By their key: samples that a batch job did not give, and that are not to be asked at the full price."""
        self.drawn = 0
        self.used = 0
        self.spent = Usage()
        self._deadline, self._is_dry = deadline, is_dry
        self._digests: dict[Panel, dict[str, str]] = {}
        self._hanging = _Hanging()
        self._asking: set[asyncio.Event] = set()
        self._place = self.store.path.resolve() if self.store.path else self.store
        self._claims, self._reserving, self._process = ExitStack(), asyncio.Lock(), os.getpid()
        self._running: set[Future[dict[str, Output]]] = set()
        self._helping: set[asyncio.Future[Any]] = set()
        self._is_over = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if os.getpid() != self._process:  # Its calls and its files are the parent's.
            return
        try:
            if isinstance(exception[1], BudgetError):  # These were allowed for, and would be paid for again.
                wait(self._running)
            for step in self.last_steps if exception[1] is None else ():
                step()
        finally:
            self._is_over = True
            for future in self._running:
                future.cancel()
            with self._claims:
                background.run(self._close())

    async def _close(self) -> None:
        """On the loop, so that it comes after the cancellations and whatever they still keep."""
        for calls in self._helping:
            calls.cancel()
        while self._asking:
            await next(iter(self._asking)).wait()
        if self.store.path:
            self.store.close()

    def claim(self, *paths: Path | None) -> None:
        """Reserves the files that it will write until it ends, so that a second run is refused before it pays."""
        for path in filter(None, paths):
            if path.resolve() == self._place:
                raise UsageError(f"{path} keeps the samples; name another file for the result")
            try:
                if not self._is_dry:
                    self._claims.enter_context(locked(path))
            except OSError as error:
                raise StorageError(f"cannot write {path}: {error.strerror}") from None

    def stop_if_dry(self, plan: Callable[["Run"], Plan]) -> None:
        """All work calls this after checking its rows, and before its first call."""
        self.before_calls()
        if self._is_dry:
            raise DryRunResult(plan(self))

    def keys(self, panel: Panel, request: Request) -> dict[str, str]:
        """What each member's samples for this request are stored under."""
        if panel not in self._digests:
            self._digests[panel] = {name: member_digest(member) for name, member in panel.members.items()}
        asked, keys = request_digest(request), {}
        for name, member in panel.members.items():
            is_scored = bool(request.one_pass) and member.probabilities is not False
            key = digest(self._digests[panel][name], asked, is_scored)
            keys[name] = with_code(key, fingerprint_within(member.model))
        return keys

    def reserve(self) -> None:
        """Waits until no other process is adding to its samples."""

        async def take_turn() -> None:
            async with self._turn_to_ask(()):
                return

        background.run(take_turn())

    def keep(self, key: str, slot: int, sample: Sample) -> None:
        self.drawn += 1
        self.spent += sample.usage
        self.store.add(key, slot, sample)

    def plan(self, panel: Panel, requests: Iterable[Request | None]) -> Plan:
        """Counts without calling or writing anything. A repeated question is paid for once."""
        plan, seen = Plan(Counter(dict.fromkeys(panel.members, 0))), set[str]()
        for request in filter(None, requests):
            keys = {name: key for name, key in self.keys(panel, request).items() if key not in seen}
            seen.update(keys.values())
            held = {name: self.store.held(key) for name, key in keys.items()}
            for name, samples in held.items():
                member = panel.members[name]
                slots = len(empty_slots(member, samples))
                plan.to_draw[name] += min(slots, 1) if request.one_pass and member.scores_options else slots
                plan.held += len(first_samples(samples, member.k or 1))
            plan.second_tries += _most_second_tries(panel, request, held)
        return plan

    def ask(
        self, panel: Panel, jobs: Iterable[tuple[T, Request | None]], *, strict: bool = False
    ) -> Iterator[tuple[T, dict[str, Output] | None]]:
        """Each item with its outputs, in order; None for an item without a request.

        With `strict`, a member's permanent error ends the run. Once the budget is spent, an item gets only the
        samples that are already kept, and a BudgetError for the rest.
        """
        rows: deque[_Row[T]] = deque()
        room = self._rows_at_once(panel)
        for item, request in jobs:
            row = _Row(item, None)
            if request is not None:
                # Unfinished rows take at most half of what is left, as a judge or a fuser may have to finish them.
                while rows and not self.budget.covers(panel.members, times=2 * (len(rows) + 1)):
                    yield self._finished(rows.popleft(), strict)
                while len(self._running) >= room:
                    self._wait_for_one(strict)
                row.outputs = self._start(panel, request, strict)
            rows.append(row)
            while rows and (len(rows) > _ROWS_AHEAD or rows[0].outputs is None or rows[0].outputs.done()):
                yield self._finished(rows.popleft(), strict)
        while rows:
            yield self._finished(rows.popleft(), strict)

    def fuse(
        self, fuser: Fuser | None, jobs: Iterable[tuple[T, FusionCase | None]], *, strict: bool = False
    ) -> Iterator[tuple[T, Written | None]]:
        """Each item with what the fuser wrote for its case, in order. A chat model's calls are this run's."""
        if not isinstance(fuser, ChatFuser):
            return fuser.write_all(jobs) if fuser else ((item, None) for item, _ in jobs)
        requests = ((item, fuser.request(case) if case else None) for item, case in jobs)
        asked = self.ask(fuser.panel, requests, strict=strict)
        return ((item, None if outputs is None else fuser.written(outputs)) for item, outputs in asked)

    def paying_for_helpers(self, spec: TaskSpec, *, strict: bool = False) -> TaskSpec:
        """With its judge's and its reader's calls kept and held to the budget. `strict` is as in `ask`."""
        paid: dict[str, Any] = {}
        for key, helper in chat_helpers(spec).items():
            self.budget.check_prices(helper.panel, helper.panel.members)
            paid[key] = helper.asking_by(partial(self._help, helper.panel, strict=strict))
        return replace(spec, **paid)

    def _rows_at_once(self, panel: Panel) -> int:
        if self._deadline is not None and panel.heeds_deadline:
            # A question's time must not pass in a queue behind the others.
            members = panel.members.values()
            return max(1, min(1 if m.abilities.in_process else m.max_concurrency // (m.k or 1) for m in members))
        return max(2 if member.abilities.in_process else member.max_concurrency for member in panel.members.values())

    def _start(self, panel: Panel, request: Request, strict: bool) -> Future[dict[str, Output]]:
        keys = self.keys(panel, request)
        held = {name: self.store.held(key) for name, key in keys.items()}
        wanted = [name for name, member in panel.members.items() if empty_slots(member, held[name])]
        kept = {name: Output(first_samples(held[name], k)) for name, k in panel.samples_per_question.items()}
        if not wanted and not _needs_second_try(request, kept):
            future = Future[dict[str, Output]]()
            future.set_result(kept)
            return future
        if not wanted:  # Its second tries may be kept too, so the budget is asked only if they are not.
            self.budget.check_prices(panel, panel.members)
        if not wanted or self._can_afford(panel, wanted, strict):
            future = background.submit(self._ask(panel, request, keys, self.budget.stake(wanted)))
            self._running.add(future)
            return future
        # Adaptive asking may need no more than is kept.
        unpaid = dict.fromkeys(wanted, BudgetError("not asked, as the cost limit was reached"))
        wait([future := background.submit(panel.ask(request, held=held, down=unpaid, may_retry=lambda _: False))])
        return future

    def _can_afford(self, panel: Panel, wanted: list[str], strict: bool) -> bool:
        """While a price is unseen, one question runs."""
        budget = self.budget
        if budget.limit is None:
            return True
        budget.check_prices(panel, wanted)
        while not budget.is_spent:
            if budget.covers(wanted) and (budget.can_foresee(wanted) or not self._running):
                return True
            if self._running:
                self._wait_for_one(strict)
            else:
                budget.is_spent = True
        return False

    async def _help(self, panel: Panel, requests: Sequence[Request], strict: bool) -> list[dict[str, Output]]:
        """Raises BudgetError, as an answer from only some of the verdicts could be a wrong one."""
        budget, replies = self.budget, list[dict[str, Output]]()
        while len(replies) < len(requests):
            if self._is_over:  # The thread of a cancelled question is still at work.
                raise CancelledError
            is_foreseen = budget.can_foresee(panel.members)
            batch = [(one, self.keys(panel, one)) for one in requests[len(replies) :][: None if is_foreseen else 1]]
            wanted = [[name for name, key in keys.items() if not self.store.held(key)] for _, keys in batch]
            if any(wanted):
                if self._helping and not is_foreseen:
                    await asyncio.wait(self._helping)
                    continue
                if not budget.covers(chain(*wanted)):
                    budget.is_spent = True
                    budget.check()
            stakes = map(budget.stake, wanted)
            calls = asyncio.gather(*(self._ask(panel, *job, stake) for job, stake in zip(batch, stakes, strict=True)))
            self._helping.add(calls)
            try:
                replies += await calls
            finally:
                self._helping.remove(calls)
        for outputs in replies:
            self._count(outputs)
            if strict:
                _check_lasting(outputs)
        return replies

    async def _ask(self, panel: Panel, request: Request, keys: dict[str, str], stake: Stake) -> dict[str, Output]:
        def keep(name: str, slot: int, sample: Sample) -> None:
            self.budget.pay(stake, sample.usage.cost or 0.0)
            self.keep(keys[name], slot, sample)

        try:
            async with self._turn_to_ask(keys.values()):
                held: dict[str, Held] = {name: self.store.held(key) for name, key in keys.items()}
                with self._hanging.sitting_out(panel) as down:
                    down |= {name: self.withheld[key] for name, key in keys.items() if key in self.withheld}
                    deadline = self._deadline if panel.heeds_deadline else None
                    outputs = await panel.ask(request, deadline, held, keep, down, partial(self.budget.extend, stake))
                    self._hanging.note(panel, outputs)
        finally:
            self.budget.release(stake)
        self.budget.learn_prices(panel, outputs)
        return outputs

    @asynccontextmanager
    async def _turn_to_ask(self, keys: Iterable[str]) -> AsyncIterator[None]:
        """Waits for any process or question that may be paying for the same samples. They are then found kept."""
        async with self._reserving:
            if not self.store.reserve():
                message = f"another run is adding samples to {self.store.path}; waiting for it to end"
                warnings.warn(f"{message}. To run side by side, give each its own samples file", ToplaWarning, 1)
                while not self.store.reserve():
                    await asyncio.sleep(_SECONDS_BETWEEN_TRIES)
        questions = [(self._place, key) for key in keys]
        while first := next(filter(None, map(_in_flight.get, questions)), None):
            await first.wait()
        self._asking.add(done := asyncio.Event())
        _in_flight.update(dict.fromkeys(questions, done))
        try:
            yield
        finally:
            for question in questions:
                _in_flight.pop(question, None)
            self._asking.remove(done)
            done.set()

    def _wait_for_one(self, strict: bool) -> None:
        """Raises as soon as any question fails for good, and not when its turn comes."""
        if os.getpid() != self._process:
            raise UsageError("a run cannot go on in a forked process: start it there")
        for future in wait(self._running, return_when=FIRST_COMPLETED).done:
            self._running.remove(future)
            if isinstance(future.exception(), BudgetError):  # It waits for its turn: the rows before it are paid for.
                continue
            outputs = future.result()
            if strict:
                _check_lasting(outputs)

    def _finished(self, row: _Row[T], strict: bool) -> tuple[T, dict[str, Output] | None]:
        while row.outputs in self._running:
            self._wait_for_one(strict)
        if row.outputs is None:
            return row.item, None
        outputs = row.outputs.result()
        self._count(outputs)
        return row.item, outputs

    def _count(self, outputs: Mapping[str, Output]) -> None:
        self.used += sum(output.calls for output in outputs.values())


def _needs_second_try(request: Request, outputs: Mapping[str, Output]) -> bool:
    samples = [sample for output in outputs.values() for sample in output.samples]
    return request.validation_errors is not None and any(request.validation_errors(samples))


def _most_second_tries(panel: Panel, request: Request, held: Mapping[str, Held]) -> int:
    counts = {name: panel.members[name].k or 1 for name in held}
    kept = {name: Output(first_samples(held[name], k)) for name, k in counts.items()}
    has_samples = any(output.samples for output in kept.values())
    if request.validation_errors is None or (has_samples and not _needs_second_try(request, kept)):
        return 0
    tried = {name: {slot % MAX_K for slot in held[name] if slot >= MAX_K} for name in held}
    mending = (name for name in held if panel.members[name].abilities.reads_messages)
    return sum(slot not in tried[name] for name in mending for slot in range(counts[name]))


def _check_lasting(outputs: Mapping[str, Output]) -> None:
    for name, output in outputs.items():
        if lasting := [error for error in output.errors if error.permanent]:
            raise MemberError(f"{name}: {lasting[0]}", permanent=True)
