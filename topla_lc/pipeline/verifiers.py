"""Runs the user's verifier: a function or a runnable, sync or async."""

import asyncio
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable

from topla_lc._util import background, digest, in_thread
from topla_lc.data import Sample
from topla_lc.errors import UsageError
from topla_lc.members.api.backend import DEFAULT_TIMEOUT
from topla_lc.members.fingerprint import fingerprint
from topla_lc.members.langchain import invoked
from topla_lc.members.redact import shown_error
from topla_lc.pipeline.judges import read_verdict
from topla_lc.tasks.prose.reasoning import visible_text
from topla_lc.tasks.rating_marks import score_in
from topla_lc.tasks.verifying import Finding

_WORDS = dict.fromkeys(("yes", "true", "pass"), True) | dict.fromkeys(("no", "false", "fail"), False)
_Scored = tuple[Finding, float | None]
"""With the top of its score's scale, if the verifier named one."""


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

    def prepare(self) -> None:
        """It has nothing to load."""

    def with_defaults(self, defaults: Mapping[str, Any]) -> "UsersVerifier":
        return replace(self, timeout=defaults.get("timeout", self.timeout))

    def findings(self, messages: Sequence[BaseMessage], values: Sequence[Any]) -> list[Finding]:
        loop = background.caller_loop.get()

        async def side_by_side() -> list[Finding]:
            return _on_one_scale(await asyncio.gather(*(self._finding(messages, value, loop) for value in values)))

        return background.run(side_by_side())

    async def _finding(
        self, messages: Sequence[BaseMessage], value: Any, loop: asyncio.AbstractEventLoop | None
    ) -> _Scored:
        seconds, own = self.timeout or DEFAULT_TIMEOUT, [message.model_copy(deep=True) for message in messages]
        try:
            async with asyncio.timeout(seconds) as limit:
                return _read(await self._result(own, value, loop))
        except Exception as error:
            if limit.expired():
                return Finding(False, error=f"not done within the timeout of {seconds:g} s"), None
            return Finding(False, error=shown_error(error, self.code)), None

    async def _result(self, messages: list[BaseMessage], value: Any, loop: asyncio.AbstractEventLoop | None) -> Any:
        """An async caller's verifier runs on that caller's loop, to which its connections may be tied."""
        code, own_loop = self.code, asyncio.get_running_loop()
        if isinstance(code, Runnable):
            return await invoked(code, {"messages": messages, "answer": value}, loop)
        result = await in_thread(lambda: code(messages, value))
        if inspect.iscoroutine(result):
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(result, loop or own_loop))
        return result


def _read(result: Any) -> _Scored:
    """A chain that ends in a model may give its verdict in words."""
    if isinstance(result, BaseMessage | str):
        text = visible_text(result if isinstance(result, str) else result.text)
        said = read_verdict(Sample(text), _WORDS)
        if said is None and (score := score_in(text)):
            return Finding(True, float(score[0])), score[1]
        result = text if said is None else bool(said)
    if isinstance(result, bool | np.bool_):
        return Finding(bool(result)), None
    if not isinstance(result, Real) or not isfinite(result):
        raise TypeError(f"a verifier must give True, False or a finite number, not {result!r:.40}")
    return Finding(True, float(result)), None


def _on_one_scale(scored: Sequence[_Scored]) -> list[Finding]:
    """Each score as a share of its top. Among those, a bare score is a share already, or is on the others' scale."""
    tops = {top for _, top in scored if top}

    def as_share(finding: Finding, top: float | None) -> Finding:
        if finding.score is None or not tops or (top is None and 0 <= finding.score < 1):
            return finding
        if top is None and (len(tops) > 1 or finding.score > max(tops)):
            return Finding(False, error=f"the score {finding.score:g} names no scale, unlike the other answers' scores")
        return finding._replace(score=finding.score / (top or max(tops)))

    return [as_share(*one) for one in scored]
