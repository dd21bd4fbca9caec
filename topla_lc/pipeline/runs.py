"""Asks a panel many questions: in order, in bounded memory, keeping every sample, within a budget."""

import asyncio
import logging
import os
import time
import warnings
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from topla_lc._util import MAX_K, background, digest
from topla_lc._util.atomic import locked
from topla_lc._util.forks import at_fork
from topla_lc.data import Output, Request, Sample, Usage
from topla_lc.decide import Fuser, FusionCase, Written
from topla_lc.errors import BudgetError, MemberError, OutageError, StorageError, ToplaWarning, UsageError
from topla_lc.members.breaker import SkippedError
from topla_lc.members.budget import Budget, Stake, out_of_money, size_of
from topla_lc.members.code_marks import CodeMarks
from topla_lc.members.identity import member_digest, request_digest
from topla_lc.members.panel import Held, Panel, empty_slots, first_samples
from topla_lc.members.store import SampleStore, with_code
from topla_lc.pipeline.batch_jobs import open_jobs
from topla_lc.pipeline.chat_helper import chat_helpers
from topla_lc.pipeline.fusers.chat import ChatFuser
from topla_lc.tasks import TaskSpec

T = TypeVar("T")

# Rows that may finish and wait behind a slow one.
_ROWS_AHEAD = 1000
_MOST_TRIES = 3
# Before rows go without a member that is down, it gets this many probes, while they have waited less than this.
_LAST_PROBES, _LONGEST_BLIP = 3, 30.0
_SECONDS_BETWEEN_TRIES = 0.1

_in_flight: dict[tuple[object, str], asyncio.Event] = {}
"""The questions that this process is asking, by their store and key. Only the background loop uses it."""
at_fork(after_in_child=_in_flight.clear)


@dataclass(eq=False)
class _Row(Generic[T]):
    item: T
    request: Request | None
    outputs: Future[dict[str, Output]] | None = None
    started: float = 0.0
    tries: int = 0

    def lost_to(self, kind: type[OutageError] = OutageError) -> list[str]:
        """The members whose outage left it without some samples, if it has ended and may be asked again."""
        if not (self.outputs and self.outputs.done()) or self.outputs.exception() or self.tries >= _MOST_TRIES:
            return []
        errors = ((name, error) for name, output in self.outputs.result().items() for error in output.errors)
        return [name for name, error in errors if isinstance(error, kind) and not error.permanent]

    def is_owed(self, panel: Panel) -> bool:
        """Whether a member that was down when it was asked is back."""
        return any(panel.breaker_of(name).recovered_at > self.started for name in self.lost_to())

    def is_final(self, panel: Panel) -> bool:
        if self.outputs and not self.outputs.done():
            return False
        return not any(panel.breaker_of(name).failures for name in self.lost_to())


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


class Run:
    """One command's spending. Use it as a context manager.

    Args:
        samples: Keeps the samples: a file, or a store that stays open afterwards.
        max_cost: Dollars that it may spend. One question's cost may go beyond them.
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
        self._code = CodeMarks()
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
            self._code.close()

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
            keys[name] = with_code(key, self._code.of(member))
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
            held = {name: self.store.peek(key) for name, key in keys.items()}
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
        samples that are already kept, and a BudgetError for the rest. An item that lost samples to an outage waits for
        the member while later ones go on, and is asked again if the member comes back in time.
        """
        rows: deque[_Row[T]] = deque()
        self._check_no_open_job(panel)
        panel.give_all_a_chance()  # Its user may have mended what earlier calls met.
        for item, request in jobs:
            row = _Row(item, request)
            if request is not None:
                # Unfinished rows take at most half of what is left, as a judge or a fuser may have to finish them.
                while rows and not self.budget.covers(_expected(panel, request), times=2 * (len(rows) + 1)):
                    yield self._finished(panel, rows, strict)
                self._start_row(panel, row, strict)
            rows.append(row)
            while rows and (len(rows) > _ROWS_AHEAD or rows[0].is_final(panel)):
                self._wait_out_a_blip(panel, rows, strict)
                yield self._finished(panel, rows, strict)
        while rows:
            self._wait_out_a_blip(panel, rows, strict)
            yield self._finished(panel, rows, strict)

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
            self._check_prices(helper.panel, helper.panel.members)
            paid[key] = helper.asking_by(partial(self._help, helper.panel, strict=strict))
        return replace(spec, **paid)

    def _rows_at_once(self, panel: Panel) -> int:
        if self._deadline is not None and not panel.is_helper:
            # A question's time must not pass in a queue behind the others.
            members = panel.members.values()
            return max(1, min(1 if m.abilities.in_process else m.max_concurrency // (m.k or 1) for m in members))
        return max(2 if member.abilities.in_process else member.max_concurrency for member in panel.members.values())

    def _start_row(self, panel: Panel, row: _Row[T], strict: bool) -> None:
        assert row.request is not None
        room = self._rows_at_once(panel)
        while len(self._running) >= room:
            self._wait_for_one(strict)
        row.started, row.tries = time.monotonic(), row.tries + 1
        row.outputs = self._start(panel, row.request, strict)

    def _wait_out_a_blip(self, panel: Panel, rows: Sequence[_Row[T]], strict: bool) -> None:
        """If the first row waits for a member, the last rows that skipped it probe it. Then the rows give it up."""
        self._wait_for(rows[0], strict)
        if rows[0].is_final(panel):
            return
        for row in rows:
            self._wait_for(row, strict)
        for probes in range(_LAST_PROBES):
            last = {name: row for row in rows for name in row.lost_to(SkippedError) if panel.breaker_of(name).is_open()}
            if self.budget.is_spent or (probes and time.monotonic() > rows[0].started + _LONGEST_BLIP):
                break
            for name, row in last.items():
                panel.breaker_of(name).give_a_chance()
                self._start_row(panel, row, strict)
                self._wait_for(row, strict)
        for row in rows:
            if not row.is_final(panel) and not row.is_owed(panel):
                row.tries = _MOST_TRIES

    def _check_no_open_job(self, panel: Panel) -> None:
        """A run that is not batched must not pay for what a job is still drawing."""
        if self.store.path and not self.is_batched and (jobs := open_jobs(self.store.path)):
            own = set(map(member_digest, panel.members.values()))
            if job := next((job for job in jobs if job.member in own), None):
                remedy = f"collect it with --batch, or delete {job.path} to pay for them again"
                raise UsageError(f"the batch job {job.id or job.file_id} holds samples of this run; {remedy}")

    def _start(self, panel: Panel, request: Request, strict: bool) -> Future[dict[str, Output]]:
        keys = self.keys(panel, request)
        held = {name: self.store.held(key) for name, key in keys.items()}
        wanted = [name for name, member in panel.members.items() if empty_slots(member, held[name])]
        kept = {name: Output(first_samples(held[name], k)) for name, k in panel.samples_per_question.items()}
        if not wanted and not _needs_second_try(request, kept):
            future = Future[dict[str, Output]]()
            future.set_result(kept)
            return future
        # Its second tries may be kept too, so the budget is asked only when they are sent.
        self._check_prices(panel, wanted or panel.members)
        expected = {name: count for name, count in _expected(panel, request, held).items() if name in wanted}
        if not wanted or self._can_afford(expected, strict):
            future = background.submit(self._ask(panel, request, keys, self._stake(panel, request, expected)))
            self._running.add(future)
            return future
        # Adaptive asking may need no more than is kept.
        unpaid = dict.fromkeys(panel.members, out_of_money())
        wait([future := background.submit(panel.ask(request, held=held, down=unpaid))])
        return future

    def _check_prices(self, panel: Panel, names: Iterable[str]) -> None:
        if self.budget.limit is not None:
            background.run(panel.prepare(names := list(names)))
            if unpriced := panel.unpriced(names):
                raise UsageError(f"a cost limit needs every member's price; give {unpriced[0]} a `price`")

    def _stake(self, panel: Panel, request: Request, expected: Mapping[str, int]) -> Stake | None:
        if self.budget.limit is None:
            return None
        size, counts = size_of(request), panel.samples_per_question
        most = sum(panel.backend_of(name).tariff().most(size, counts[name]) for name in expected)
        self.budget.stakes.add(stake := Stake(self.budget, expected, most))
        return stake

    def _can_afford(self, samples: Mapping[str, int], strict: bool) -> bool:
        """A question starts when it can be paid for at once, so that its deadline does not pass while it waits."""
        budget = self.budget
        while not budget.is_spent:
            if budget.covers(samples) and budget.outlasts_stakes():
                return True
            if self._running:
                self._wait_for_one(strict)
            else:
                budget.is_spent = True
        return False

    async def _help(self, panel: Panel, requests: Sequence[Request], strict: bool) -> list[dict[str, Output]]:
        """Raises BudgetError, as an answer from only some of the verdicts could be a wrong one."""
        if self._is_over:  # The thread of a cancelled question is still at work.
            raise CancelledError
        if strict:  # What is fitted or scored must not lack a verdict that could have been had.
            panel.give_all_a_chance()
        calls = asyncio.gather(
            *(self._ask(panel, one, self.keys(panel, one), self._stake(panel, one, {})) for one in requests)
        )
        self._helping.add(calls)
        try:
            replies = await calls
        finally:
            self._helping.remove(calls)
        for outputs in replies:
            self._count(outputs)
        for outputs in replies:
            if any(isinstance(error, BudgetError) for output in outputs.values() for error in output.errors):
                self.budget.check()
            if strict:
                _check_lasting(outputs)
        return replies

    async def _ask(
        self, panel: Panel, request: Request, keys: dict[str, str], stake: Stake | None
    ) -> dict[str, Output]:
        def keep(name: str, slot: int, sample: Sample) -> None:
            self.keep(keys[name], slot, sample)

        try:
            async with self._turn_to_ask(keys.values()):
                held: dict[str, Held] = {name: self.store.held(key) for name, key in keys.items()}
                down = {name: self.withheld[key] for name, key in keys.items() if key in self.withheld}
                return await panel.ask(request, None if panel.is_helper else self._deadline, held, keep, down, stake)
        finally:
            self.budget.stakes.discard(stake)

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

    def _wait_for(self, row: _Row[T], strict: bool) -> None:
        while row.outputs in self._running:
            self._wait_for_one(strict)

    def _finished(self, panel: Panel, rows: deque[_Row[T]], strict: bool) -> tuple[T, dict[str, Output] | None]:
        """Takes the first row out."""
        self._wait_for(rows[0], strict)
        while rows[0].is_owed(panel) and not self.budget.is_spent:
            for owed in (row for row in rows if row.is_owed(panel) and not self.budget.is_spent):
                self._start_row(panel, owed, strict)
            self._wait_for(rows[0], strict)
        row = rows.popleft()
        if row.outputs is None:
            return row.item, None
        outputs = row.outputs.result()
        self._count(outputs)
        return row.item, outputs

    def _count(self, outputs: Mapping[str, Output]) -> None:
        self.used += sum(output.calls for output in outputs.values())


def _expected(panel: Panel, request: Request, held: Mapping[str, Held] | None = None) -> dict[str, int]:
    """How many samples of each member the question will pay for. One with probabilities stands for all."""
    counts = {name: len(empty_slots(member, (held or {}).get(name, {}))) for name, member in panel.members.items()}
    scored = [name for name, member in panel.members.items() if request.one_pass and member.probabilities is not False]
    return counts | dict.fromkeys(scored, 1)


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
