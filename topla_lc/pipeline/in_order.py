"""Asks many questions side by side and hands them back in order, in bounded memory, waiting out short outages."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Generic, TypeVar

from topla_lc.data import Output, Request, Rounds
from topla_lc.errors import OutageError
from topla_lc.members.breaker import SkippedError
from topla_lc.members.panel import Panel
from topla_lc.pipeline.drawing import Drawing, expected_samples

T = TypeVar("T")

# Rows that may finish and wait behind a slow one.
_ROWS_AHEAD = 1000
_MOST_TRIES = 3
# Before rows go without a member that is down, it gets this many probes, while they have waited less than this.
_LAST_PROBES, _LONGEST_BLIP = 3, 30.0


@dataclass(eq=False)
class Row(Generic[T]):
    item: T
    panel: Panel
    request: Request | None
    """With None the row is only handed back in its turn."""
    plan: Rounds | None = None
    outputs: Future[dict[str, Output]] | None = None
    started: float = 0.0
    tries: int = 0

    def lost_to(self, kind: type[OutageError] = OutageError) -> list[str]:
        """The members whose outage left it without some samples, if it has ended and may be asked again."""
        if not (self.outputs and self.outputs.done()) or self.outputs.exception() or self.tries >= _MOST_TRIES:
            return []
        errors = ((name, error) for name, output in self.outputs.result().items() for error in output.errors)
        return [name for name, error in errors if isinstance(error, kind) and not error.permanent]

    @property
    def is_owed(self) -> bool:
        """Whether a member that was down when it was asked is back."""
        return any(self.panel.breaker_of(name).recovered_at > self.started for name in self.lost_to())

    @property
    def is_final(self) -> bool:
        if self.outputs and not self.outputs.done():
            return False
        return not any(self.panel.breaker_of(name).failures for name in self.lost_to())


class InOrder(Generic[T]):
    """With `strict`, a member's permanent error ends it."""

    def __init__(self, drawing: Drawing, strict: bool) -> None:
        self._drawing, self._budget, self._strict = drawing, drawing.budget, strict
        self._rows: deque[Row[T]] = deque()
        self._met: set[Panel] = set()

    def asked(self, rows: Iterable[Row[T]]) -> Iterator[tuple[T, dict[str, Output] | None]]:
        """Each item with its outputs, or with None if it has no request.

        Once the budget is spent, a row gets only the samples that are already kept, and a BudgetError for the rest. A
        row that lost samples to an outage waits while later ones go on, and is asked again if the member comes back.
        """
        waiting = self._rows
        for row in rows:
            if row.request is not None:
                self._meet(row.panel)
                # Unfinished rows take at most half of what is left, as a judge or a fuser may have to finish them.
                expected = expected_samples(row.panel, row.request)
                while waiting and not self._budget.covers(expected, times=2 * (len(waiting) + 1)):
                    yield self._first()
                self._start(row)
            waiting.append(row)
            while waiting and (len(waiting) > _ROWS_AHEAD or waiting[0].is_final):
                self._wait_out_a_blip()
                yield self._first()
        while waiting:
            self._wait_out_a_blip()
            yield self._first()

    def _meet(self, panel: Panel) -> None:
        if panel not in self._met:
            self._met.add(panel)
            self._drawing.check_no_open_batch(panel)
            panel.give_all_a_chance()  # Its user may have mended what earlier calls met.

    def _start(self, row: Row[T]) -> None:
        assert row.request is not None
        self._drawing.wait_for_room(row.panel, self._strict)
        row.started, row.tries = time.monotonic(), row.tries + 1
        row.outputs = self._drawing.start(row.panel, row.request, row.plan, self._strict)

    def _wait_for(self, row: Row[T]) -> None:
        self._drawing.wait_for(row.outputs, self._strict)

    def _wait_out_a_blip(self) -> None:
        """If the first row waits for a member, the last rows that skipped it probe it. Then the rows give it up."""
        rows = self._rows
        self._wait_for(rows[0])
        if rows[0].is_final:
            return
        for row in rows:
            self._wait_for(row)
        for probes in range(_LAST_PROBES):
            last = {name: row for row in rows for name in row.lost_to(SkippedError)}
            last = {name: row for name, row in last.items() if row.panel.breaker_of(name).is_open()}
            if self._budget.is_spent or (probes and time.monotonic() > rows[0].started + _LONGEST_BLIP):
                break
            for name, row in last.items():
                row.panel.breaker_of(name).give_a_chance()
                self._start(row)
                self._wait_for(row)
        for row in rows:
            if not row.is_final and not row.is_owed:
                row.tries = _MOST_TRIES

    def _first(self) -> tuple[T, dict[str, Output] | None]:
        """Takes the first row out."""
        rows = self._rows
        self._wait_for(rows[0])
        while rows[0].is_owed and not self._budget.is_spent:
            for owed in (row for row in rows if row.is_owed and not self._budget.is_spent):
                self._start(owed)
            self._wait_for(rows[0])
        row = rows.popleft()
        return row.item, None if row.outputs is None else self._drawing.counted(row.outputs.result())
