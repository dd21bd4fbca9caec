"""A vote on the outputs of any runnables."""

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import asdict, is_dataclass, replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.base import coerce_to_runnable
from pydantic import BaseModel

from topla_lc._util import background
from topla_lc.data.request import Request
from topla_lc.data.samples import Output
from topla_lc.errors import MemberError, UndecidedError, UsageError, one_line
from topla_lc.members.build import named_members
from topla_lc.members.panel import Panel
from topla_lc.members.spec import Member
from topla_lc.pipeline.decision import decide
from topla_lc.pipeline.state import Fitted
from topla_lc.tasks import Task
from topla_lc.tasks.framing import Framing


class _Exact(Task):
    name = "exact"

    def read(self, reply: str) -> str | None:
        return reply.strip() or None


class RunnableEnsemble(Runnable[Any, Any]):
    """Runs each runnable K times on the same input, side by side, and returns the output that wins.

    Args:
        runnables: Runnables, functions, or `Member`s that wrap them.
        k: Runs of each.
        task: Reads the answer in each output, as in ChatEnsemble. By default equal outputs vote together: key order,
            and 2 against 2.0, do not part them. None is no vote.
        choices: The options of the choice task.
        key: Gives the part of an output that is voted on.
        quorum: The fewest runnables that must vote.
        deadline: Seconds after which the outputs that have arrived decide.
        include_decision: Return `{"output": ..., "ensemble": decision}`. An undecided vote then has the output None;
            otherwise it raises UndecidedError.
    """

    def __init__(
        self,
        runnables: Sequence[Any],
        *,
        k: int = 1,
        task: str | Task | None = None,
        choices: Sequence[str] | None = None,
        key: Callable[[Any], Any] | None = None,
        quorum: int = 1,
        deadline: float | None = None,
        include_decision: bool = False,
    ) -> None:
        if not isinstance(runnables, Sequence) or isinstance(runnables, str):
            raise UsageError("an ensemble needs a list of one or more runnables")
        if deadline is not None and not deadline > 0:
            raise UsageError(f"deadline must be a number above 0, not {deadline!r}")
        self._panel = Panel(named_members([_as_member(runnable) for runnable in runnables], k=k))
        framing = Framing(task or _Exact(), None if choices is None else tuple(choices))
        self._task = framing.task_for(None)
        self._decider = Fitted.untrained(framing, self._panel, quorum).decider
        self._key = key or (lambda output: output)
        self._deadline, self._include_decision = deadline, include_decision

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return self._call_with_config(self._vote, input, config, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await self._acall_with_config(self._avote, input, config, **kwargs)

    def _vote(self, value: Any, run_manager: object, config: RunnableConfig) -> Any:
        return self._winner(background.run(self._panel.ask(_request(value, config), self._deadline)))

    async def _avote(self, value: Any, run_manager: object, config: RunnableConfig) -> Any:
        request = replace(_request(value, config), caller_loop=asyncio.get_running_loop())
        return self._winner(await background.arun(self._panel.ask(request, self._deadline)))

    def _winner(self, outputs: dict[str, Output]) -> Any:
        for output in outputs.values():
            samples, output.samples = output.samples, []
            for sample in samples:
                try:
                    voted_on = None if sample.value is None else self._key(sample.value)
                except Exception as error:
                    output.errors.append(MemberError(f"`key` failed on its output: {one_line(repr(error))}"))
                    voted_on = None
                output.samples.append(
                    replace(sample, text=_as_text(voted_on), already_read=isinstance(self._task, _Exact))
                )
        decision = decide(self._decider, self._task, outputs)
        self._panel.warn_of_failures(outputs)
        winner = decision.sample.value if decision.sample else None
        if self._include_decision:
            return {"output": winner, "ensemble": decision.json}
        if decision.sample is None:
            raise UndecidedError.of(decision.json)
        return winner


def _as_member(runnable: Any) -> Member:
    model = runnable.model if isinstance(runnable, Member) else runnable
    try:
        coerced = coerce_to_runnable(model)
    except TypeError:
        raise UsageError(f"RunnableEnsemble takes runnables, not {model!r:.60}; ChatEnsemble takes names") from None
    return replace(runnable, model=coerced) if isinstance(runnable, Member) else Member(coerced)


def _request(value: Any, config: RunnableConfig) -> Request:
    # The tag keeps the losers' tokens out of a graph's stream of messages.
    return Request((), runnable_call=(value, {**config, "tags": [*config.get("tags", ()), "nostream"]}))


def _as_text(value: Any) -> str:
    plain = _plain(value)
    return "" if plain is None else plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def _plain(value: Any) -> Any:
    """JSON data that is the same for equal values."""
    if isinstance(value, AIMessage) and value.tool_calls:
        return _plain([{"name": call["name"], "args": call["args"]} for call in value.tool_calls])
    if isinstance(value, BaseMessage):
        return str(value.text)
    if isinstance(value, BaseModel):
        return _plain(value.model_dump())
    if is_dataclass(value) and not isinstance(value, type):
        return _plain(asdict(value))
    if isinstance(value, Mapping):
        return {str(key): _plain(value[key]) for key in sorted(value, key=str)}
    if isinstance(value, Set):
        return sorted(map(_plain, value), key=repr)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):  # An array's repr leaves its middle out.
        return _plain(value.tolist())
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, str | int | float | None) else repr(value)
