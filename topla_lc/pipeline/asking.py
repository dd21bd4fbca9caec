"""Puts a live call to the panel, and shows each member to the caller's tracers as a child run.

The runs are written here and not by the members, so they stream no token and hold no usage that a counter would add.
"""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.callbacks import AsyncCallbackHandler, AsyncCallbackManager, BaseCallbackHandler, CallbackManager
from langchain_core.callbacks.manager import AsyncCallbackManagerForLLMRun, BaseRunManager
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.tracers.base import AsyncBaseTracer, BaseTracer

from topla_lc._util import background
from topla_lc.data import Output, Request, Sample
from topla_lc.members.panel import Panel

_DEAF = (BaseCallbackHandler.on_chain_start, AsyncCallbackHandler.on_chain_start)


def ask(panel: Panel, request: Request, deadline: float | None, parent: BaseRunManager | None) -> dict[str, Output]:
    runs = MemberRuns(parent)
    runs.start(list(panel.members), request.messages)
    try:
        outputs = background.run(panel.ask(request, deadline))
    except BaseException as error:
        runs.end(error)
        raise
    runs.end(outputs)
    return outputs


async def aask(
    panel: Panel, request: Request, deadline: float | None, parent: BaseRunManager | None
) -> dict[str, Output]:
    request, runs = replace(request, caller_loop=asyncio.get_running_loop()), MemberRuns(parent)
    await runs.astart(list(panel.members), request.messages)
    try:
        outputs = await background.arun(panel.ask(request, deadline))
    except BaseException as error:
        await runs.aend(error)
        raise
    await runs.aend(outputs)
    return outputs


class MemberRuns:
    """Tracers get a chat model's run. Other handlers get a chain's, as they may count every model's run as a reply."""

    def __init__(self, parent: BaseRunManager | None) -> None:
        self._parent = parent or BaseRunManager.get_noop_manager()
        self._listeners = list(filter(_follows_runs, self._parent.inheritable_handlers))
        self._is_async = isinstance(parent, AsyncCallbackManagerForLLMRun)
        self._runs: list[tuple[str, Any]] = []

    def start(self, names: Sequence[str], messages: Sequence[BaseMessage]) -> None:
        self._runs = list(self._starts(names, messages))

    async def astart(self, names: Sequence[str], messages: Sequence[BaseMessage]) -> None:
        self._runs = [(name, await run) for name, run in self._starts(names, messages)]

    def end(self, outputs: Mapping[str, Output] | BaseException) -> None:
        for name, run in self._runs:
            _end(run, outputs if isinstance(outputs, BaseException) else outputs[name])

    async def aend(self, outputs: Mapping[str, Output] | BaseException) -> None:
        for name, run in self._runs:
            await _end(run, outputs if isinstance(outputs, BaseException) else outputs[name])

    def _starts(self, names: Sequence[str], messages: Sequence[BaseMessage]) -> Iterator[tuple[str, Any]]:
        tracers = [handler for handler in self._listeners if isinstance(handler, BaseTracer | AsyncBaseTracer)]
        others = [handler for handler in self._listeners if not isinstance(handler, BaseTracer | AsyncBaseTracer)]
        for name in names:
            named = {"name": name}
            if tracers:
                yield name, self._manager(tracers, name).on_chat_model_start(named, [list(messages)], name=name)
            if others:
                yield name, self._manager(others, name).on_chain_start(named, {"messages": messages}, name=name)

    def _manager(self, handlers: Sequence[BaseCallbackHandler], name: str) -> Any:
        parent = self._parent
        metadata = {key: value for key, value in parent.inheritable_metadata.items() if not key.startswith("ls_")}
        return (AsyncCallbackManager if self._is_async else CallbackManager)(
            list(handlers),
            parent_run_id=parent.run_id,
            tags=[*parent.inheritable_tags, "nostream"],
            metadata=metadata | {"ensemble_member": name},
        )


def _follows_runs(handler: BaseCallbackHandler) -> bool:
    feeds_a_stream = hasattr(handler, "tap_output_iter")
    return not feeds_a_stream and getattr(type(handler), "on_chain_start", None) not in _DEAF


def _end(started: Any, output: Output | BaseException) -> Any:
    is_model = isinstance(started, list)  # A model's start gives one run for each prompt.
    run = started[0] if is_model else started
    if isinstance(output, BaseException) or (output.errors and not output.samples):
        error = output if isinstance(output, BaseException) else output.errors[0]
        return run.on_llm_error(error) if is_model else run.on_chain_error(error)
    replies = list(map(_as_message, output.samples))
    facts = {"seconds": round(output.seconds, 3), "errors": list(map(str, output.errors))}
    if is_model:
        return run.on_llm_end(LLMResult(generations=[[ChatGeneration(message=m) for m in replies]], llm_output=facts))
    return run.on_chain_end({"replies": replies, **facts})


def _as_message(sample: Sample) -> AIMessage:
    calls = [{"function": {"name": call.name, "arguments": call.arguments or "{}"}} for call in sample.tool_calls]
    probs = {} if sample.probs is None else {"probs": list(sample.probs)}
    # AIMessage sorts raw calls into those that it can read and those that it cannot.
    return AIMessage(
        sample.text,
        additional_kwargs={"tool_calls": calls} if calls else {},
        response_metadata={"finish_reason": sample.finish, **probs},
    )
