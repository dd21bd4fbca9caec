"""A member's limits: calls in flight, requests per minute, timeouts and the waits that a server asks for."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from topla_lc._util import RenewedAtFork
from topla_lc.errors import MemberError
from topla_lc.members.spec import Member

T = TypeVar("T")

# A second more, because the server counts a request when it arrives and not when it leaves.
_MINUTE = 61.0
# A wrong clock or header must not block a member for the life of the process.
_LONGEST_HOLD = 3600.0


class TransientError(MemberError):
    """A failure that a retry may fix. `retry_after` is the wait that the server asked for."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Resend(Exception):
    """Raised by an attempt that has corrected its request. It runs again at once, and no retry is used up.

    `sent` is false if the wrong request never left, so that it does not count towards the rate.
    """

    def __init__(self, sent: bool = True) -> None:
        self.sent = sent


class _OutOfTime(MemberError):
    """The call's timeout has passed, or will before the server takes another request."""


def jittered_retries(retries: int) -> AsyncRetrying:
    """A policy that sends again after a TransientError, with random waits that double."""
    return AsyncRetrying(
        retry=retry_if_exception_type(TransientError),
        stop=stop_after_attempt(retries + 1),
        wait=wait_random_exponential(multiplier=0.5, min=0.1, max=20),
        reraise=True,
    )


@dataclass
class _Outage:
    """Shared by all calls since the member's last outage. When the next one begins, those still queued fail too."""

    began: asyncio.Event = field(default_factory=asyncio.Event)
    cause: MemberError | None = None

    def check(self) -> None:
        if self.cause is not None:
            raise MemberError(str(self.cause), self.cause.permanent)


@dataclass
class _GatedCall:
    outage: _Outage
    clock: asyncio.Timeout
    last_fault: TransientError | None = None


class Gate(RenewedAtFork):
    """Every request to one member passes through here. Use it on one event loop only.

    Args:
        member: Gives the limits.
        default_timeout: Seconds for a call if the member sets none. None is no limit.
    """

    def __init__(self, member: Member, default_timeout: float | None) -> None:
        self.timeout = default_timeout if member.timeout is None else member.timeout
        self._attempt_timeout = member.attempt_timeout
        self._at_once, self._per_minute = member.max_concurrency, member.requests_per_minute
        self._successes = 0
        self._held_until = float("-inf")
        self._hold_reason = ""
        super().__init__()

    def _renew(self) -> None:
        self._places = asyncio.Semaphore(self._at_once)
        self._rate = None if self._per_minute is None else _RateLimit(self._per_minute)
        self._outage = _Outage()

    async def call(self, attempt: Callable[[], Awaitable[T]], retry: AsyncRetrying | None = None) -> T:
        """The result of `attempt`, which sends one request each time that it is called.

        Raises:
            MemberError: The time or the retries ran out, or the member failed while this call was queued. Other
                exceptions of `attempt` pass through.
        """
        outage = self._outage
        async with self._places:
            outage.check()
            successes = self._successes
            try:
                result = await self._within_timeout(attempt, retry, outage)
            except MemberError as error:
                seems_dead = isinstance(error, TransientError | _OutOfTime) and self._successes == successes
                if (error.permanent or seems_dead) and outage.cause is None:
                    outage.cause, self._outage = error, _Outage()
                    outage.began.set()
                raise
            self._successes += 1
            return result

    async def _within_timeout(
        self, attempt: Callable[[], Awaitable[T]], retry: AsyncRetrying | None, outage: _Outage
    ) -> T:
        call = _GatedCall(outage, asyncio.timeout(self.timeout))
        try:
            async with call.clock:
                if retry is None:
                    return await self._send(attempt, call)
                return await retry.copy()(self._send, attempt, call)
        except TimeoutError:
            if not call.clock.expired():
                raise
            last = f"; the last request failed: {call.last_fault}" if call.last_fault else ""
            raise _OutOfTime(f"no reply within its timeout of {self.timeout:g} s{last}") from None

    async def _send(self, attempt: Callable[[], Awaitable[T]], call: _GatedCall) -> T:
        await self._wait_for_turn(call)
        while True:
            try:
                return await self._within_attempt_timeout(attempt)
            except Resend as resend:
                if resend.sent:
                    await self._wait_for_turn(call)
            except TransientError as fault:
                call.last_fault = fault
                if fault.retry_after:
                    self._hold(fault.retry_after, str(fault))
                    self._check_hold_fits(call)
                raise

    async def _within_attempt_timeout(self, attempt: Callable[[], Awaitable[T]]) -> T:
        clock = asyncio.timeout(self._attempt_timeout)
        try:
            async with clock:
                return await attempt()
        except TimeoutError:
            if not clock.expired():
                raise
            raise TransientError(f"no reply within its attempt_timeout of {self._attempt_timeout:g} s") from None

    async def _wait_for_turn(self, call: _GatedCall) -> None:
        while True:
            while (wait := self._held_until - _now()) > 0:
                self._check_hold_fits(call)
                await asyncio.sleep(wait)
            if self._rate is None:
                return
            deadline, queued_at = call.clock.when(), _now()
            call.clock.reschedule(None)
            await self._rate.wait_for_room(call.outage)
            call.clock.reschedule(None if deadline is None else deadline + _now() - queued_at)
            if self._held_until <= _now():  # The server may have asked to wait while this call was queued.
                self._rate.count_request()
                return

    def _hold(self, seconds: float, reason: str) -> None:
        until = _now() + min(seconds, _LONGEST_HOLD)
        if until > self._held_until:
            self._held_until, self._hold_reason = until, reason

    def _check_hold_fits(self, call: _GatedCall) -> None:
        deadline = call.clock.when()
        if deadline is not None and self._held_until >= deadline:
            raise _OutOfTime(
                f"the server asks to wait {self._held_until - _now():.1f} s (Retry-After), longer than is left of "
                f"the timeout of {self.timeout:g} s: {self._hold_reason}"
            )


class _RateLimit:
    """Limits requests over a sliding window. Even spacing would keep one question's calls from starting together."""

    def __init__(self, per_minute: float) -> None:
        self._allowed = max(1, int(per_minute))
        self._window = _MINUTE / min(1.0, per_minute)
        self._expiries: deque[float] = deque()
        self._queue = asyncio.Lock()

    async def wait_for_room(self, outage: _Outage) -> None:
        async with self._queue:
            while self._is_full():
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(self._expiries[0]):
                        await outage.began.wait()
                outage.check()

    def count_request(self) -> None:
        self._expiries.append(_now() + self._window)

    def _is_full(self) -> bool:
        while self._expiries and self._expiries[0] <= _now():
            self._expiries.popleft()
        return len(self._expiries) >= self._allowed


def _now() -> float:
    return asyncio.get_running_loop().time()
