"""Puts one question to every member at once."""

import asyncio
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from zlib import crc32

from topla_lc._util import in_thread
from topla_lc.data import NoToolsError, Output, Request, Sample
from topla_lc.errors import MemberError, ToplaWarning, UsageError, one_line
from topla_lc.members.base import Backend
from topla_lc.members.build import backend_for
from topla_lc.members.prompting import prompted
from topla_lc.members.redact import redacted
from topla_lc.members.spec import Member
from topla_lc.members.store import SampleStore

Held = Mapping[int, Sample]
OnSample = Callable[[str, int, Sample], None]


def empty_slots(member: Member, held: Held) -> list[int]:
    if any(sample.probs is not None for sample in held.values()):
        return []
    return [slot for slot in range(member.k or 1) if slot not in held]


def first_samples(held: Held, count: int) -> list[Sample]:
    return [held[slot] for slot in sorted(held) if slot < count or (count and held[slot].probs is not None)]


class _Seat:
    """A member's back end, shared by an ensemble and those fitted from it so that its limits hold for all."""

    def __init__(self, member: Member) -> None:
        self.backend: Backend = backend_for(member)
        self.ready = False
        self.preparing = asyncio.Lock()
        self.told: set[str] = set()


class Panel:
    """Its coroutines run on the background loop."""

    heeds_deadline = True

    def __init__(self, members: Sequence[Member]) -> None:
        self.members = {str(member.name): member for member in members}
        self._seats = {name: _Seat(member) for name, member in self.members.items()}
        self.scratch = SampleStore(None)
        """Keeps the samples of runs that name no file, so that a fit that fails or is repeated pays only once."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (list(self.members.values()),)

    @property
    def samples_per_question(self) -> dict[str, int]:
        return {name: member.k or 1 for name, member in self.members.items()}

    @property
    def prices(self) -> list[float] | None:
        """Each member's own price, for comparing them. None if one is unknown."""
        known = [(0.0,) if one.abilities.in_process else one.price for one in self.members.values()]
        return [sum(price) for price in known if price] if all(known) else None

    def check_quorum(self, quorum: int) -> None:
        if not isinstance(quorum, int) or not 1 <= quorum <= len(self.members):
            raise UsageError(f"quorum must be from 1 to the {len(self.members)} members, not {quorum!r}")

    def only(self, names: Iterable[str]) -> "Panel":
        panel = Panel([])
        panel.members = {name: self.members[name] for name in names}
        panel._seats = {name: self._seats[name] for name in panel.members}
        panel.scratch = self.scratch
        return panel

    def with_members(self, members: Mapping[str, Member]) -> "Panel":
        """These members in the places of its own. Those unchanged keep their back ends."""
        panel = self.only(members)
        for name, member in members.items():
            if member is not self.members[name]:
                panel.members[name], panel._seats[name] = member, _Seat(member)
        return panel

    async def prepare(self, names: Iterable[str] | None = None) -> None:
        """Import and load what members need, so that a wrong name fails before any call is paid for."""
        for name in self.members if names is None else names:
            seat = self._seats[name]
            if not seat.ready:
                self.members[name].check_prompt()
                async with seat.preparing:
                    if not seat.ready:
                        await in_thread(seat.backend.prepare, daemon=False)
                        seat.ready = True

    def unpriced(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if not self._seats[name].backend.has_price()]

    async def ask(
        self,
        request: Request,
        deadline: float | None = None,
        held: Mapping[str, Held] | None = None,
        on_sample: OnSample | None = None,
        down: Mapping[str, MemberError] | None = None,
    ) -> dict[str, Output]:
        """Every member's output, failed or not.

        Args:
            deadline: Seconds after which calls still running are stopped.
            held: Samples that need not be drawn again, by member and slot.
            on_sample: Hears of each new sample. If it raises, the calls stop and so does this.
            down: Members that count as failed without being called, and why.
        """
        down = down or {}
        asking = _Asking(self, request, deadline, held or {}, on_sample, down)
        wanted = (name for name, member in self.members.items() if empty_slots(member, asking.samples[name]))
        await self.prepare(name for name in wanted if name not in down)
        return await asking.outputs()

    def backend_of(self, name: str) -> Backend:
        return self._seats[name].backend

    def warn_of_failures(self, outputs: Mapping[str, Output]) -> None:
        """Once for each member, so that a bad key is not hidden by the others' answers. Lacking tools counts apart."""
        for name, output in outputs.items():
            if output.errors:
                error, told = output.errors[0], self._seats[name].told
                what = "sits out, as" if isinstance(error, NoToolsError) else "failed, and the others decided:"
                if what not in told:
                    told.add(what)
                    warnings.warn(f"{name} {what} {error}", ToplaWarning, stacklevel=2)


class HelperPanel(Panel):
    """A judge or a fuser. The deadline is the members' alone."""

    heeds_deadline = False


class _Asking:
    """One question, in one round or several."""

    def __init__(
        self,
        panel: Panel,
        request: Request,
        deadline: float | None,
        held: Mapping[str, Held],
        on_sample: OnSample | None,
        down: Mapping[str, MemberError],
    ) -> None:
        self.samples = {name: dict(held.get(name, {})) for name in panel.members}
        self._panel, self._request, self._deadline, self._on_sample = panel, request, deadline, on_sample
        self._outputs = {name: Output(asked=0 if request.next_round else None) for name in panel.members}
        self._down = down
        self._calls: list[asyncio.Task[None]] = []
        self._fatal: Exception | None = None

    async def outputs(self) -> dict[str, Output]:
        ends_at = None if self._deadline is None else time.monotonic() + self._deadline
        next_round = self._request.next_round
        if next_round is None:
            await self._round(self._panel.samples_per_question, ends_at)
            return self._outputs
        # Reading and judging answers may block, which would hold up every other question's calls.
        while counts := await in_thread(lambda: next_round(self._outputs), daemon=False):
            await self._round(counts, ends_at)
            for name, output in self._outputs.items():
                output.asked, output.rounds = counts[name], output.rounds + 1
            if ends_at is not None and time.monotonic() >= ends_at:
                break
        return self._outputs

    async def _round(self, counts: Mapping[str, int], ends_at: float | None) -> None:
        self._calls = [
            asyncio.create_task(self._draw(name, request, slots))
            for name, count in counts.items()
            for request, slots in self._calls_for(name, count)
        ]
        try:
            if self._calls:
                await asyncio.wait(self._calls, timeout=None if ends_at is None else ends_at - time.monotonic())
        finally:
            if late := [call for call in self._calls if call.cancel()]:
                await asyncio.wait(late)
        if self._fatal:
            raise self._fatal
        for name, count in counts.items():
            self._outputs[name].samples = first_samples(self.samples[name], count)

    def _calls_for(self, name: str, count: int) -> list[tuple[Request, list[int]]]:
        request, first = self._request, self._outputs[name].asked or 0
        slots = [slot for slot in empty_slots(self._panel.members[name], self.samples[name]) if first <= slot < count]
        if not request.variants:
            return [(request, slots)] if slots else []
        dealt: dict[int, list[int]] = {}
        for slot in slots:
            # Members start at different wordings, so that they vary even at K = 1.
            dealt.setdefault((slot + crc32(name.encode())) % len(request.variants), []).append(slot)
        return [(replace(request, messages=request.variants[turn]), own) for turn, own in dealt.items()]

    async def _draw(self, name: str, request: Request, slots: list[int]) -> None:
        output, started = self._outputs[name], time.monotonic()
        earlier_rounds = output.seconds
        try:
            if name in self._down:
                raise self._down[name]
            request = await prompted(self._panel.members[name], request)
            await self._panel.backend_of(name).draw(request, slots, partial(self._keep, name))
        except asyncio.CancelledError:
            if self._deadline is not None:
                output.errors.append(MemberError(f"not done within the deadline of {self._deadline:g} s"))
            raise
        except Exception as error:
            output.errors.append(_as_member_error(error))
        finally:
            output.seconds = earlier_rounds + time.monotonic() - started

    def _keep(self, name: str, slot: int, sample: Sample) -> None:
        self.samples[name][slot] = sample
        try:
            if self._on_sample:
                self._on_sample(name, slot, sample)
        except Exception as error:
            self._fatal = error
            for call in self._calls:
                call.cancel()


def _as_member_error(error: Exception) -> MemberError:
    """Whatever goes wrong in one member, the others' paid samples still count."""
    if isinstance(error, MemberError):
        return error
    wrapped = MemberError(one_line(redacted(f"{type(error).__name__}: {error}")))
    wrapped.__cause__ = error
    return wrapped
