"""A circuit breaker: a member that is down is not asked, but for a probe now and then."""

import time
from math import inf

from topla_lc._util import RenewedAtFork
from topla_lc.errors import MemberError, OutageError

_FAILURES_TO_OPEN = 3
_QUESTIONS_BETWEEN_PROBES, _SECONDS_BETWEEN_PROBES = 10, 10.0
# A question that can wait this many times longer than those that gave up may well get a reply.
_MORE_PATIENCE = 1.25


class SkippedError(OutageError):
    """The member is down, so the question went on without it."""


class Breaker(RenewedAtFork):
    """It opens when three questions meet an outage with no reply in between, and closes at the next reply."""

    def _renew(self) -> None:
        self.failures = 0
        self.recovered_at = -inf
        self._cause = MemberError("")
        self._patience = 0.0
        self._has_opened = self._is_probing = False
        self._replied_at = self._tried_at = -inf
        self._skipped = 0

    def is_open(self, patience: float = 0.0) -> bool:
        """For a question that can wait this many seconds. Missing a short deadline says nothing about a longer one."""
        return self.failures >= _FAILURES_TO_OPEN and patience <= _MORE_PATIENCE * self._patience

    def begin_probe(self) -> bool:
        """Whether this question is to probe the member. One does at a time."""
        self._skipped += 1
        is_due = (
            self._skipped > _QUESTIONS_BETWEEN_PROBES or time.monotonic() >= self._tried_at + _SECONDS_BETWEEN_PROBES
        )
        if self._is_probing or not is_due:
            return False
        self._is_probing = True
        return True

    def end_probe(self, has_failed: bool) -> None:
        """A probe that was stopped, or refused for its own content, has not shown that the member is still down."""
        self._is_probing = False
        if not has_failed:
            self.give_a_chance()

    def give_a_chance(self) -> None:
        """Questions are put to the member again, until one more fails."""
        self.failures = min(self.failures, _FAILURES_TO_OPEN - 1)

    def note_reply(self) -> None:
        self._replied_at = time.monotonic()
        if self._has_opened:
            self.recovered_at = self._replied_at
        self.failures, self._patience, self._has_opened = 0, 0.0, False

    def note_failure(self, cause: MemberError, started: float, patience: float) -> None:
        if started < self._replied_at:  # It has answered another question meanwhile.
            return
        self.failures += 1
        self._cause, self._patience = cause, max(self._patience, patience)
        self._tried_at, self._skipped = time.monotonic(), 0
        self._has_opened |= self.is_open()

    def excuse(self, is_probed: bool = False) -> SkippedError:
        what = "not waited for" if is_probed else "not asked"
        return SkippedError(f"{what}, as it is down; its last call failed: {self._cause}", self._cause.permanent)
