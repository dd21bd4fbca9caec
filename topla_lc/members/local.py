"""Members that run in this process: one batch for K samples, one pass for option scores."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from typing import Protocol

from langchain_core.messages import BaseMessage

from topla_lc._util.background import in_thread
from topla_lc.data.request import Request
from topla_lc.data.samples import Sample
from topla_lc.errors import MemberError
from topla_lc.members.base import Backend, Keep
from topla_lc.members.spec import Member

DEFAULT_MAX_TOKENS = 256
_LARGEST_BATCH = 32


class Engine(Protocol):
    """A local model, or a fusion of several."""

    def sample(
        self,
        messages: Sequence[BaseMessage],
        seeds: Sequence[int | None],
        *,
        temperature: float,
        max_tokens: int,
        stop: Sequence[str],
        cancelled: threading.Event,
    ) -> list[Sample]:
        """One reply for each seed, drawn as one batch. It ends early once `cancelled` is set."""

    def score_options(self, messages: Sequence[BaseMessage], options: Sequence[str]) -> Sample:
        """A sample whose `probs` say how likely each option is as the whole reply."""


class LocalBackend(Backend):
    def __init__(self, member: Member, build_engine: Callable[[], Engine]) -> None:
        super().__init__(member)
        self._build_engine = build_engine
        self._turn = asyncio.Lock()

    def prepare(self) -> None:
        self._engine = self._build_engine()

    async def draw(self, request: Request, slots: Sequence[int], keep: Keep) -> None:
        if request.tools:
            request = request.without_tools("it runs in this process; serve it with llama-server, Ollama or vLLM")
        cancelled = threading.Event()
        try:
            async with self._turn, asyncio.timeout(self.member.timeout):
                if request.one_pass and self.member.scores_options:
                    messages, options = request.one_pass.option_messages, request.one_pass.options
                    keep(slots[0], await in_thread(lambda: self._engine.score_options(messages, options), daemon=False))
                    return
                for start in range(0, len(slots), _LARGEST_BATCH):
                    batch = slots[start : start + _LARGEST_BATCH]
                    for slot, sample in zip(batch, await self._sample(request, batch, cancelled), strict=True):
                        keep(slot, sample)
        except TimeoutError:
            raise MemberError(f"no reply within its timeout of {self.member.timeout:g} s") from None
        finally:
            cancelled.set()

    async def _sample(self, request: Request, slots: Sequence[int], cancelled: threading.Event) -> list[Sample]:
        member = self.member
        return await in_thread(
            lambda: self._engine.sample(
                request.messages,
                [None if member.seed is None else member.seed + slot for slot in slots],
                temperature=member.temperature or 0.0,
                max_tokens=member.max_tokens or DEFAULT_MAX_TOKENS,
                stop=request.stop,
                cancelled=cancelled,
            ),
            daemon=False,
        )
