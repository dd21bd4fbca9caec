"""Runs the user's verifier: a function or a runnable, sync or async."""

import asyncio
import inspect
import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable

from topla_lc._util import background, digest, in_thread
from topla_lc.data import Sample
from topla_lc.errors import UsageError, one_line
from topla_lc.members.api.backend import DEFAULT_TIMEOUT
from topla_lc.members.fingerprint import fingerprint
from topla_lc.members.langchain import invoked
from topla_lc.members.redact import redacted
from topla_lc.pipeline.judges import read_verdict
from topla_lc.tasks.prose.reasoning import visible_text
from topla_lc.tasks.verifying import Finding

_WORDS = {"true": True, "pass": True, "false": False, "fail": False}
_SCORE = re.compile(r"(?:score:? ?)?(-?\d+(?:\.\d+)?)(?: ?/ ?\d+)?\.?", re.IGNORECASE)


@dataclass(frozen=True)
class UsersVerifier:
    code: Any
    timeout: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.code, Runnable) and not callable(self.code):
            raise UsageError(f"`verifier` must be a function or a runnable, not a {type(self.code).__name__}")

    @property
    def mark(self) -> str:
        """A hash of its code."""
        return digest(fingerprint(self.code))

    def findings(self, messages: Sequence[BaseMessage], values: Sequence[Any]) -> list[Finding]:
        loop = background.caller_loop.get()

        async def side_by_side() -> list[Finding]:
            return await asyncio.gather(*(self._finding(messages, value, loop) for value in values))

        return background.run(side_by_side())

    async def _finding(
        self, messages: Sequence[BaseMessage], value: Any, loop: asyncio.AbstractEventLoop | None
    ) -> Finding:
        seconds, own = self.timeout or DEFAULT_TIMEOUT, [message.model_copy(deep=True) for message in messages]
        try:
            async with asyncio.timeout(seconds) as limit:
                return _read(await self._result(own, value, loop))
        except Exception as error:
            if limit.expired():
                return Finding(False, error=f"not done within the timeout of {seconds:g} s")
            return Finding(False, error=one_line(redacted(f"{type(error).__name__}: {error}", self.code)))

    async def _result(self, messages: list[BaseMessage], value: Any, loop: asyncio.AbstractEventLoop | None) -> Any:
        """An async caller's verifier runs on that caller's loop, to which its connections may be tied."""
        code, own_loop = self.code, asyncio.get_running_loop()
        if isinstance(code, Runnable):
            only_awaits = hasattr(code, "afunc") and not hasattr(code, "func")
            return await invoked(
                code, {"messages": messages, "answer": value}, loop or (own_loop if only_awaits else None)
            )
        result = await in_thread(lambda: code(messages, value))
        if inspect.iscoroutine(result):
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(result, loop or own_loop))
        return result


def _read(result: Any) -> Finding:
    """A chain that ends in a model may give its verdict in words."""
    if isinstance(result, BaseMessage | str):
        text = visible_text(result if isinstance(result, str) else result.text)
        said, score = read_verdict(Sample(text)), _SCORE.fullmatch(text)
        result = (
            float(score[1]) if score else _WORDS.get(text.casefold().strip(".* "), text) if said is None else bool(said)
        )
    if isinstance(result, bool | np.bool_):
        return Finding(bool(result))
    if not isinstance(result, Real) or not isfinite(result):
        raise TypeError(f"a verifier must give True, False or a finite number, not {result!r:.40}")
    return Finding(True, float(result))
