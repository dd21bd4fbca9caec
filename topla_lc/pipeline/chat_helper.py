"""A chat model that works on the members' replies, and casts no vote."""

import asyncio
import copy
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

from topla_lc._util import background
from topla_lc.data import Output, Request
from topla_lc.members.build import named_members
from topla_lc.members.panel import HelperPanel
from topla_lc.members.spec import Member
from topla_lc.members.stored import StoredName
from topla_lc.members.temperature import FOR_HELPERS

AskAll = Callable[[Sequence[Request]], Coroutine[Any, Any, list[dict[str, Output]]]]


class ChatHelper:
    """It is asked once for each request, within the member's own retries and limits."""

    role: ClassVar[str]
    takes: ClassVar[tuple[str, ...]] = ("timeout",)
    """The ensemble's settings that hold for it too, unless it has its own."""
    local_max_tokens: ClassVar[int | None] = None
    """Hosted models get no limit, as they may reason first."""

    def __init__(self, model: Any, **defaults: Any) -> None:
        super().__init__()
        (member,) = named_members([model], temperature=FOR_HELPERS, **defaults)
        if member.abilities.in_process:
            member = member.with_defaults(max_tokens=self.local_max_tokens)
        self.member: Member = replace(member, k=1)
        self.name = str(member.name)
        # A member's samples and costs are kept by its name, and the same model may be a member too.
        self.panel = HelperPanel([replace(self.member, name=f"({self.role})")])
        self._ask_all: AskAll | None = None
        # A file does not say whose a setting was.
        is_given = isinstance(model, Member) and not isinstance(model.model, StoredName)
        self._own = {key for key in self.takes if is_given and getattr(model, key) is not None}

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        taken = {key: defaults[key] for key in self.takes if key in defaults and key not in self._own}
        if all(getattr(self.member, key) == value for key, value in taken.items()):
            return self
        cleared: dict[str, Any] = dict.fromkeys(taken)
        helper = type(self)(replace(self.member, **cleared), **taken)
        helper._own = self._own
        return helper

    def asking_by(self, ask_all: AskAll) -> Self:
        """The same helper, with nothing remembered, whose calls are made by `ask_all`."""
        helper = copy.copy(self)
        helper._ask_all = ask_all
        return helper

    def prepare(self) -> None:
        background.run(self.panel.prepare())

    def describe(self) -> dict[str, Any] | None:
        return self.member.describe() if isinstance(self.member.model, str) else None

    def replies(self, requests: Sequence[Request]) -> list[Output]:
        """It blocks."""
        return [own for reply in background.run((self._ask_all or self._ask)(requests)) for own in reply.values()]

    async def _ask(self, requests: Sequence[Request]) -> list[dict[str, Output]]:
        await self.panel.prepare()
        return await asyncio.gather(*map(self.panel.ask, requests))


class ChatReader(ChatHelper):
    role, local_max_tokens = "reader", 128
