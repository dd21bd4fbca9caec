"""Puts one question to every member at once."""

import asyncio
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from math import inf
from typing import Any
from zlib import crc32

from topla_lc._util import RenewedAtFork, in_thread
from topla_lc.data import NoToolsError, Output, Request, Sample, Votes
from topla_lc.errors import BudgetError, MemberError, ToplaWarning, UsageError, one_line
from topla_lc.members.base import Backend
from topla_lc.members.build import backend_for
from topla_lc.members.corrections import Correction
from topla_lc.members.progress import Draw, DrawBegun, DrawEnded, OnProgress, RoundBegun
from topla_lc.members.prompting import prompted
from topla_lc.members.redact import redacted
from topla_lc.members.spec import Member
from topla_lc.members.store import SampleStore
from topla_lc.members.turnout import Turnout

Held = Mapping[int, Sample]
Place = tuple[str, int]
"""A member's name, and one of its slots."""
OnSample = Callable[[str, int, Sample], None]
MayRetry = Callable[[Mapping[str, Output]], bool]
_GRACE, _LEAST_GRACE = 0.1, 0.1
"""How much longer a settled round still waits: as a share of its time so far, and in seconds."""


def empty_slots(member: Member, held: Held) -> list[int]:
    if any(sample.probs is not None for sample in held.values()):
        return []
    return [slot for slot in range(member.k or 1) if slot not in held]


def first_samples(held: Held, count: int) -> list[Sample]:
    return [held[slot] for slot in sorted(held) if slot < count or (count and held[slot].probs is not None)]


class _Seat(RenewedAtFork):
    """A member's back end, shared by an ensemble and those fitted from it so that its limits hold for all."""

    def __init__(self, member: Member) -> None:
        self.backend: Backend = backend_for(member)
        self.ready = False
        self.told: set[str] = set()
        self.turnout = Turnout()
        super().__init__()

    def _renew(self) -> None:
        self.preparing = asyncio.Lock()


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

    def joined(self, other: "Panel") -> "Panel":
        panel = self.only(self.members)
        panel.members, panel._seats = self.members | other.members, self._seats | other._seats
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
        may_retry: MayRetry | None = None,
        on_progress: OnProgress | None = None,
    ) -> dict[str, Output]:
        """Every member's output, failed or not.

        Args:
            deadline: Seconds after which calls still running are stopped.
            held: Samples that need not be drawn again, by member and slot.
            on_sample: Hears of each new sample. If it raises, the calls stop and so does this.
            down: Members that count as failed without being called, and why.
            may_retry: Whether the members with these invalid outputs may be paid for a second try.
            on_progress: Hears of each round and draw. It must not block.
        """
        down = down or {}
        asking = _Asking(self, request, deadline, held or {}, down, on_sample, on_progress)
        wanted = (name for name, member in self.members.items() if empty_slots(member, asking.samples[name]))
        await self.prepare(name for name in wanted if name not in down)
        return await asking.outputs(may_retry)

    def wording(self, request: Request, name: str, slot: int) -> int | None:
        """Members start at different ones, so that they vary even at K = 1."""
        if request.reordered and request.order and self.members[name].abilities.reads_messages:
            return (list(self.members).index(name) + slot) % len(request.order)
        return (slot + crc32(name.encode())) % len(request.variants) if request.variants else None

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

    def count_votes(self, team: Mapping[str, Votes]) -> None:
        """Warns once for each member, if many of its replies so far have cast no vote."""
        for name, votes in team.items():
            seat = self._seats[name]
            if "no votes" not in seat.told and (complaint := seat.turnout.with_votes(votes).complaint(name)):
                seat.told.add("no votes")
                warnings.warn(complaint, ToplaWarning, stacklevel=2)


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
        down: Mapping[str, MemberError],
        on_sample: OnSample | None,
        on_progress: OnProgress | None,
    ) -> None:
        self.samples = {name: dict(held.get(name, {})) for name in panel.members}
        self._panel, self._request, self._deadline, self._on_sample = panel, request, deadline, on_sample
        self._outputs = {name: Output(asked=0 if request.next_round else None) for name in panel.members}
        self._down, self._tell = down, on_progress or (lambda _: None)
        self._prompted: dict[tuple[str, int | None], Request] = {}
        self._calls: list[asyncio.Task[None]] = []
        self._ends_at: float | None = None
        self._fatal: Exception | None = None
        self._is_settled = False

    async def outputs(self, may_retry: MayRetry | None) -> dict[str, Output]:
        self._ends_at = None if self._deadline is None else time.monotonic() + self._deadline
        next_round = self._request.next_round
        if next_round is None:
            await self._draw_up_to(self._panel.samples_per_question)
        # Reading and judging answers may block, which would hold up every other question's calls.
        while next_round and (counts := await in_thread(partial(next_round, self._outputs), daemon=False)):
            await self._draw_up_to(counts)
            for name, output in self._outputs.items():
                output.asked, output.rounds = counts[name], output.rounds + 1
                if self._is_settled and not output.errors:  # What had not come was not needed.
                    output.cancelled = sum(slot < counts[name] for slot in self._empty_slots(name))
                    output.asked = counts[name] - output.cancelled
            if self._is_late() or self._is_settled:
                break
        if not self._is_late() and (corrections := await self._corrections()):
            await self._try_again(corrections, may_retry)
        return self._outputs

    def _empty_slots(self, name: str) -> list[int]:
        return empty_slots(self._panel.members[name], self.samples[name])

    def _is_late(self) -> bool:
        return self._ends_at is not None and time.monotonic() >= self._ends_at

    async def _draw_up_to(self, counts: Mapping[str, int]) -> None:
        wanted = [
            (name, slot)
            for name, count in counts.items()
            for slot in self._empty_slots(name)
            if (self._outputs[name].asked or 0) <= slot < count
        ]
        await self._round(dict.fromkeys(wanted), counts)
        for name, count in counts.items():
            self._outputs[name].samples = first_samples(self.samples[name], count)

    async def _corrections(self) -> dict[Place, Correction]:
        """For each sample that its member could mend, if none is valid."""
        if (find_errors := self._request.validation_errors) is None:
            return {}
        drawn = {
            (name, slot): sample
            for name, output in self._outputs.items()
            for slot, sample in zip(sorted(self.samples[name]), output.samples, strict=False)
        }
        errors = await in_thread(partial(find_errors, list(drawn.values())), daemon=False)
        return {
            (name, slot): Correction(sample.text, sample.tool_calls, error)
            for ((name, slot), sample), error in zip(drawn.items(), errors, strict=False)
            if error and self._panel.members[name].abilities.reads_messages
        }

    async def _try_again(self, corrections: Mapping[Place, Correction], may_retry: MayRetry | None) -> None:
        """Each second try takes the place of its first, so that a member still has K samples."""
        wanted = {at: one for at, one in corrections.items() if one.place_of(at[1]) not in self.samples[at[0]]}
        asked = {name: self._outputs[name] for name, _ in wanted}
        if asked and may_retry and not may_retry(asked):
            self._down = dict.fromkeys(asked, BudgetError("not asked again, as the cost limit was reached"))
        await self._panel.prepare(name for name in asked if name not in self._down)
        await self._round(wanted)
        for (name, slot), correction in corrections.items():
            held, output = self.samples[name], self._outputs[name]
            if second := held.get(correction.place_of(slot)):
                output.rejected.append(held[slot])
                output.samples[sorted(held).index(slot)] = second
        for output in self._outputs.values():
            output.rounds = max(1, output.rounds) + 1

    async def _round(self, wanted: Mapping[Place, Correction | None], counts: Mapping[str, int] | None = None) -> None:
        """Slots that send the same prompt share one draw."""
        dealt = dict[tuple[str, int | None, Correction | None], list[int]]()
        for (name, slot), correction in wanted.items():
            dealt.setdefault((name, self._panel.wording(self._request, name, slot), correction), []).append(slot)
        if not (draws := [Draw(name, slots, wording, fix) for (name, wording, fix), slots in dealt.items()]):
            return
        self._tell(RoundBegun(draws))
        self._calls = [asyncio.create_task(self._draw(draw)) for draw in draws]
        try:
            await self._wait(counts)
        finally:
            if late := [call for call in self._calls if call.cancel()]:
                await asyncio.wait(late)
        if self._fatal:
            raise self._fatal

    async def _wait(self, counts: Mapping[str, int] | None) -> None:
        """For the round's calls, or until those that are done settle it. A run that keeps its samples waits for all."""
        is_settled, pending, started = self._request.is_settled, set(self._calls), time.monotonic()
        if is_settled is None or counts is None or self._on_sample:
            await asyncio.wait(pending, timeout=self._time_left())
            return
        while not self._is_late():
            _, pending = await asyncio.wait(pending, timeout=self._time_left(), return_when=asyncio.FIRST_COMPLETED)
            if pending:  # A reply that is about to come is paid for, and makes the confidence truer.
                grace = max(_LEAST_GRACE, _GRACE * (time.monotonic() - started))
                _, pending = await asyncio.wait(pending, timeout=self._time_left(grace))
            if not pending:
                return
            so_far = {
                name: Output(
                    first_samples(self.samples[name], count), asked=count, rounds=self._outputs[name].rounds + 1
                )
                for name, count in counts.items()
            }
            if not self._is_late() and await in_thread(partial(is_settled, so_far), daemon=False):
                self._is_settled = True
                return

    def _time_left(self, most: float | None = None) -> float | None:
        return most if self._ends_at is None else min(self._ends_at - time.monotonic(), most or inf)

    async def _draw(self, draw: Draw) -> None:
        output, started = self._outputs[draw.name], time.monotonic()
        earlier_rounds, request = output.seconds, self._request
        try:
            try:
                if draw.name in self._down:
                    raise self._down[draw.name]
                request = await self._request_for(draw)
            finally:
                self._tell(DrawBegun(draw, request.messages))
            await self._panel.backend_of(draw.name).draw(request, draw.slots, partial(self._keep, draw, request))
        except asyncio.CancelledError:
            if self._deadline is not None and not self._is_settled:
                draw.error = MemberError(f"not done within the deadline of {self._deadline:g} s")
            raise
        except Exception as error:
            draw.error = _as_member_error(error)
        finally:
            draw.seconds = time.monotonic() - started
            output.seconds = earlier_rounds + draw.seconds
            output.errors += [draw.error] if draw.error else []
            self._tell(DrawEnded(draw))

    async def _request_for(self, draw: Draw) -> Request:
        """A member's own prompt is written once, however many rounds it is sent in."""
        request, key = self._request, (draw.name, draw.wording)
        if key not in self._prompted:
            worded = request.worded(draw.wording)
            self._prompted[key] = await prompted(self._panel.members[draw.name], worded)
        return draw.correction.after(self._prompted[key]) if draw.correction else self._prompted[key]

    def _keep(self, draw: Draw, request: Request, slot: int, sample: Sample) -> None:
        sample = request.as_given(sample)
        place = draw.correction.place_of(slot) if draw.correction else slot
        self.samples[draw.name][place] = sample
        draw.samples.append(sample)
        try:
            if self._on_sample:
                self._on_sample(draw.name, place, sample)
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
