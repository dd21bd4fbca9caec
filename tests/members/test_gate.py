"""The gate, on a loop whose clock jumps to the next timer, so that times are exact and cost nothing."""

import asyncio
import selectors

import pytest

from topla_lc.errors import MemberError
from topla_lc.members.gate import Gate, Resend, TransientError
from topla_lc.members.spec import Member

FOREVER = 1e6


class SkippingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task is waiting for another"
        self.now += timeout
        return []


def simulate(work):
    selector = SkippingSelector()
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.now
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        return runner.run(work)


def now():
    return asyncio.get_running_loop().time()


class Service:
    """A gate in front of attempts that follow `script`, a list of seconds and outcome. Its last entry repeats."""

    def __init__(self, *script, retries=0, **limits):
        self.gate = Gate(Member("openai/x", **limits), default_timeout=None, retries=retries)
        self.script, self.starts, self.in_flight, self.peak = script, [], 0, 0

    async def attempt(self):
        seconds, outcome = self.script[min(len(self.starts), len(self.script) - 1)]
        self.starts.append(now())
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        try:
            await asyncio.sleep(seconds)
        finally:
            self.in_flight -= 1
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def call(self, after=0):
        await asyncio.sleep(after)
        return await self.gate.call(self.attempt)

    def run(self, *delays):
        """Make one call after each delay. Gives their outcomes, and the time at which the last ended."""

        async def calls():
            return await asyncio.gather(*map(self.call, delays), return_exceptions=True), now()

        return simulate(calls())


def test_concurrency_is_capped_and_queueing_is_not_timed():
    service = Service((4, "ok"), max_concurrency=3, timeout=5)
    assert service.run(*[0] * 12) == (["ok"] * 12, 16)
    assert service.peak == 3


def test_the_rate_holds_in_every_minute_with_retries_counted():
    script = [(1, TransientError("busy")), (1, "ok"), (0, Resend()), (1, "ok")] * 10
    service = Service(*script, requests_per_minute=7, timeout=100, retries=9)
    outcomes, _ = service.run(*range(0, 90, 3))
    assert outcomes == ["ok"] * 30
    assert len(service.starts) == 50
    assert min(later - earlier for earlier, later in zip(service.starts, service.starts[7:], strict=False)) > 60


@pytest.mark.parametrize(("rate", "starts"), [(2, [0, 0, 61]), (2.9, [0, 0, 61]), (0.5, [0, 122, 244])])
def test_calls_start_together_while_the_rate_allows(rate, starts):
    service = Service((1, "ok"), requests_per_minute=rate, timeout=2)
    assert service.run(0, 0, 0)[0] == ["ok"] * 3
    assert service.starts == starts


def test_a_request_that_never_left_does_not_use_up_the_rate():
    assert Service((0, Resend(sent=False)), (1, "ok"), requests_per_minute=1).run(0) == (["ok"], 1)


@pytest.mark.parametrize("limits", [{"max_concurrency": 2}, {"requests_per_minute": 2}])
def test_a_hanging_member_costs_one_timeout_and_is_tried_again_later(limits):
    service = Service((FOREVER, None), timeout=5, retries=4, **limits)
    outcomes, end = service.run(*[0] * 50)
    assert {str(error) for error in outcomes} == {"no reply within its timeout of 5 s"}
    assert (end, len(service.starts)) == (5, 2)

    service = Service((FOREVER, None), (FOREVER, None), (1, "ok"), timeout=5, **limits)
    assert service.run(0, 0, 0, 6, 6, 6)[0][3:] == ["ok"] * 3


def test_spent_retries_fail_the_queue():
    service = Service((0, TransientError("down")), max_concurrency=1, retries=2)
    assert [str(error) for error in service.run(0, 0, 0)[0]] == ["down"] * 3
    assert len(service.starts) == 3


def test_one_hanging_call_of_a_live_member_fails_alone():
    outcomes, _ = Service((FOREVER, None), (2, "ok"), max_concurrency=2, timeout=5).run(*[0] * 10)
    assert isinstance(outcomes[0], MemberError)
    assert outcomes[1:] == ["ok"] * 9


def test_a_permanent_cause_fails_the_queue_even_of_a_live_member():
    service = Service((3, MemberError("quota", permanent=True)), (2, "ok"), max_concurrency=2, retries=4)
    outcomes, _ = service.run(*[0] * 6)
    assert outcomes[1:3] == ["ok", "ok"]
    assert [(str(error), error.permanent) for error in outcomes[3:]] == [("quota", True)] * 3


@pytest.mark.parametrize("error", [MemberError("too long"), ValueError("theirs"), TimeoutError("theirs")])
def test_other_errors_pass_through_and_spare_the_queue(error):
    service = Service((0, error), (1, "ok"), max_concurrency=1, timeout=5, attempt_timeout=2, retries=4)
    assert service.run(0, 0)[0] == [error, "ok"]


def test_a_silent_attempt_is_sent_again_within_the_timeout():
    outcomes, end = Service((FOREVER, None), (1, "ok"), attempt_timeout=2, timeout=10, retries=1).run(0)
    assert outcomes == ["ok"]
    assert 3 < end <= 3.5
    [error], end = Service((FOREVER, None), attempt_timeout=2, timeout=10).run(0)
    assert (str(error), end) == ("no reply within its attempt_timeout of 2 s", 2)


def test_the_timeout_covers_retries_and_names_the_last_fault():
    [error], end = Service((1, TransientError("overloaded")), timeout=5, retries=100).run(0)
    assert end == pytest.approx(5)
    assert "timeout of 5 s" in str(error)
    assert "overloaded" in str(error)


def test_retries_are_spread_out():
    service = Service(*[(0, TransientError("busy"))] * 10, (0, "ok"), retries=1)
    service.run(*[0] * 10)
    assert len(set(service.starts[10:])) == 10


def test_retry_after_holds_back_every_call():
    service = Service((0, TransientError("slow down", retry_after=8)), (1, "ok"), timeout=20, retries=1)
    assert service.run(0, 1, 2)[0] == ["ok"] * 3
    assert service.starts == [0, 8, 8, 8]


def test_retry_after_holds_back_a_call_that_was_waiting_for_the_rate():
    service = Service((60, TransientError("slow down", retry_after=8)), (1, "ok"), requests_per_minute=1, retries=1)
    assert service.run(0, 0)[0] == ["ok"] * 2
    assert service.starts == [0, 68, 129]


def test_a_retry_after_beyond_the_timeout_fails_at_once():
    service = Service((0, TransientError("slow down", retry_after=90)), (0, "ok"), timeout=20, retries=4)
    outcomes, end = service.run(0, 1)
    assert end == 1
    assert all("Retry-After" in str(error) and "slow down" in str(error) for error in outcomes)


def test_a_member_that_always_says_wait_costs_one_timeout():
    service = Service((0, TransientError("slow down", retry_after=5)), timeout=12, max_concurrency=2, retries=9)
    outcomes, end = service.run(*[0] * 40)
    assert all(isinstance(error, MemberError) for error in outcomes)
    assert end <= 12


@pytest.mark.parametrize("limits", [{"max_concurrency": 2}, {"requests_per_minute": 2}])
def test_cancelling_stops_calls_in_flight_queued_and_between_retries(limits):
    service = Service((FOREVER, None), (0, TransientError("busy")), (1, "ok"), retries=4, **limits)

    async def cancel_then_call():
        calls = asyncio.gather(*(service.call() for _ in range(5)), return_exceptions=True)
        await asyncio.sleep(0.05)
        calls.cancel()
        await asyncio.sleep(1000)
        assert (len(service.starts), service.in_flight) == (2, 0)
        return await asyncio.gather(service.call(), service.call()), now()

    assert simulate(cancel_then_call()) == (["ok", "ok"], pytest.approx(1001.05))
