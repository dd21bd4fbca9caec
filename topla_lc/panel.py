"""Puts one question to every member at once."""

import asyncio
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from topla_lc.background import in_thread
from topla_lc.errors import MemberError, ToplaWarning, UsageError, one_line
from topla_lc.members.base import Backend, Request
from topla_lc.members.build import backend_for
from topla_lc.members.spec import Member
from topla_lc.redact import redacted
from topla_lc.samples import Output, Sample

Held = Mapping[int, Sample]
OnSample = Callable[[str, int, Sample], None]


def empty_slots(member: Member, held: Held) -> list[int]:
    if any(sample.probs is not None for sample in held.values()):
        return []
    return [slot for slot in range(member.k or 1) if slot not in held]


class _Seat:
    """A member's back end, shared by an ensemble and those fitted from it so that its limits hold for all."""

    def __init__(self, member: Member) -> None:
        self.backend: Backend = backend_for(member)
        self.ready = False
        self.preparing = asyncio.Lock()
        self.warned = False


class Panel:
    """Its coroutines run on the background loop."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.members = {str(member.name): member for member in members}
        self._seats = {name: _Seat(member) for name, member in self.members.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return Panel, (list(self.members.values()),)

    @property
    def samples_per_question(self) -> dict[str, int]:
        return {name: member.k or 1 for name, member in self.members.items()}

    def check_quorum(self, quorum: int) -> None:
        if not isinstance(quorum, int) or not 1 <= quorum <= len(self.members):
            raise UsageError(f"quorum must be from 1 to the {len(self.members)} members, not {quorum!r}")

    def only(self, names: Iterable[str]) -> "Panel":
        panel = Panel([])
        panel.members = {name: self.members[name] for name in names}
        panel._seats = {name: self._seats[name] for name in panel.members}
        return panel

    async def prepare(self, names: Iterable[str] | None = None) -> None:
        """Import and load what members need, so that a wrong name fails before anything is bought."""
        for name in self.members if names is None else names:
            seat = self._seats[name]
            if not seat.ready:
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
    ) -> dict[str, Output]:
        """Every member's output, failed or not.

        Args:
            deadline: Seconds after which calls still running are stopped.
            held: Samples that need not be drawn again, by member and slot.
            on_sample: Hears of each new sample. If it raises, the calls stop and so does this.
        """
        samples = {name: dict((held or {}).get(name, {})) for name in self.members}
        wanted = {name: slots for name, member in self.members.items() if (slots := empty_slots(member, samples[name]))}
        await self.prepare(wanted)
        outputs = {name: Output() for name in self.members}
        tasks: list[asyncio.Task[None]] = []
        fatal: list[Exception] = []
        started = time.monotonic()

        async def draw(name: str) -> None:
            def keep(slot: int, sample: Sample) -> None:
                samples[name][slot] = sample
                try:
                    if on_sample:
                        on_sample(name, slot, sample)
                except Exception as error:
                    fatal.append(error)
                    for task in tasks:
                        task.cancel()

            try:
                await self._seats[name].backend.draw(request, wanted[name], keep)
            except asyncio.CancelledError:
                if deadline is not None:
                    outputs[name].errors.append(MemberError(f"not done within the deadline of {deadline:g} s"))
                raise
            except Exception as error:
                outputs[name].errors.append(_as_member_error(error))
            finally:
                outputs[name].seconds = time.monotonic() - started

        tasks += [asyncio.create_task(draw(name)) for name in wanted]
        try:
            if tasks:
                await asyncio.wait(tasks, timeout=deadline)
        finally:
            if late := [task for task in tasks if task.cancel()]:
                await asyncio.wait(late)
        if fatal:
            raise fatal[0]
        for name, output in outputs.items():
            output.samples = self.output_of(name, samples[name]).samples
        return outputs

    def output_of(self, name: str, held: Held) -> Output:
        """A member's first K samples."""
        k = self.members[name].k or 1
        return Output([held[slot] for slot in sorted(held) if slot < k or held[slot].probs is not None])

    def warn_of_failures(self, outputs: Mapping[str, Output]) -> None:
        """Once for each member: the others deciding must not hide a bad key for good."""
        for name, output in outputs.items():
            if output.errors and not self._seats[name].warned:
                self._seats[name].warned = True
                warnings.warn(f"{name} failed, and the others decided: {output.errors[0]}", ToplaWarning, stacklevel=2)


def _as_member_error(error: Exception) -> MemberError:
    """Whatever goes wrong in one member, the others' paid samples still count."""
    if isinstance(error, MemberError):
        return error
    wrapped = MemberError(one_line(redacted(f"{type(error).__name__}: {error}")))
    wrapped.__cause__ = error
    return wrapped
