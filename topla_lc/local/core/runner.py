"""Loads a fusion on first use, and joins calls that arrive together, from threads or tasks, into one batch."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from topla_lc._util import ForkSafeLock, RenewedAtFork, require_local
from topla_lc.local.core.settings import FusionSettings
from topla_lc.local.request import FusedReply, ReplyRequest

if TYPE_CHECKING:
    from topla_lc.local.core.engine import FusionEngine

# Seconds without a new call after which a batch starts, and the same while more calls are known to be on their way.
_PATIENCE = 0.003
_PATIENCE_WHEN_EXPECTING = 0.1


class FusionRunner(RenewedAtFork):
    """Runs the fusion that has these `FusionSettings` arguments. Its thread lives only while there is work.

    What it has loaded is no part of a chat model's value, so all runners are equal and a deep copy starts empty.
    """

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings, self._batch_size = settings, settings["batch_size"]
        self._engine: FusionEngine | None = None
        self._loading = ForkSafeLock()
        super().__init__()

    def __reduce__(self) -> tuple[Any, ...]:
        return FusionRunner, (self.settings,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FusionRunner)

    def engine(self) -> "FusionEngine":
        with self._loading:
            if self._engine is None:
                require_local("ChatCoRE")
                from topla_lc.local.core.engine import FusionEngine

                self._engine = FusionEngine.load(FusionSettings(**self.settings))
            return self._engine

    def _renew(self) -> None:
        self._changed = threading.Condition()
        self._waiting: list[tuple[ReplyRequest, Future[FusedReply]]] = []
        self._expected = 0
        self._working = False

    @contextmanager
    def expecting(self, calls: int) -> Iterator[None]:
        """Announces that this many calls are about to be made. It is a hint: some may be answered from a cache."""
        self._expected = calls
        try:
            yield
        finally:
            self._expected = 0

    def submit(self, job: ReplyRequest) -> Future[FusedReply]:
        future: Future[FusedReply] = Future()
        with self._changed:
            self._waiting.append((job, future))
            self._expected -= 1
            self._changed.notify()
            if not self._working:
                self._working = True
                # Not a daemon: torch aborts the interpreter if it is cut off at exit.
                threading.Thread(target=self._work, name="topla-fusion", daemon=False).start()
        return future

    def _work(self) -> None:
        while taken := self._next_batch():
            batch = [(job, future) for job, future in taken if future.set_running_or_notify_cancel()]
            outcomes: Sequence[FusedReply | BaseException]
            try:
                outcomes = self.engine().run([job for job, _ in batch]) if batch else []
            except BaseException as error:
                outcomes = [error] * len(batch)
            for (_, future), outcome in zip(batch, outcomes, strict=True):
                future.set_exception(outcome) if isinstance(outcome, BaseException) else future.set_result(outcome)

    def _next_batch(self) -> list[tuple[ReplyRequest, Future[FusedReply]]]:
        with self._changed:
            while len(self._waiting) < self._batch_size:
                expecting = self._waiting and self._expected > 0
                if not self._changed.wait(_PATIENCE_WHEN_EXPECTING if expecting else _PATIENCE):
                    break
            batch, self._waiting = self._waiting[: self._batch_size], self._waiting[self._batch_size :]
            self._working = bool(batch)
            return batch
