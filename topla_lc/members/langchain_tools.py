"""Offers tools to a LangChain member, and reads the calls in its reply."""

import inspect
import json
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables.base import RunnableBindingBase

from topla_lc.data.request import ToolOffer
from topla_lc.data.samples import Call


def with_tools(runnable: Any, offer: ToolOffer, is_mid_tool_use: bool) -> Any:
    """Bind the tools, keeping other bindings such as retries. Raises NotImplementedError if it cannot use tools."""
    if isinstance(runnable, RunnableBindingBase):
        return runnable.model_copy(update={"bound": with_tools(runnable.bound, offer, is_mid_tool_use)})
    if not hasattr(runnable, "bind_tools"):
        raise NotImplementedError
    thinking = vars(runnable).get("thinking")
    if is_mid_tool_use and isinstance(thinking, dict) and thinking.get("type") == "enabled":
        # Claude would refuse the result of a call that lacks its own signed reasoning.
        runnable = runnable.model_copy(update={"thinking": None})
    if offer.mode == "none":  # Some models' `bind_tools` would take "none" for a tool's name.
        return runnable
    options: dict[str, Any] = {"tool_choice": "any"} if offer.mode == "required" else {}
    if offer.parallel is not None and "parallel_tool_calls" in inspect.signature(runnable.bind_tools).parameters:
        options["parallel_tool_calls"] = offer.parallel
    return runnable.bind_tools(list(offer.tools), **options)


def calls_in(message: BaseMessage) -> tuple[Call, ...]:
    if not isinstance(message, AIMessage):
        return ()
    whole = [Call(call["name"], json.dumps(call["args"], default=str)) for call in message.tool_calls]
    return (*whole, *(Call(call["name"] or "", call["args"] or "") for call in message.invalid_tool_calls))
