"""A conversation as LiteLLM's arguments."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_openai_messages

from topla_lc.data.request import is_mid_tool_use
from topla_lc.errors import MemberError, one_line

_THINKING = ("thinking", "reasoning_effort")


def as_dicts(messages: Sequence[BaseMessage]) -> list[dict[str, Any]]:
    try:
        return [turn for message in messages for turn in _turns(message)]
    except ValueError as error:
        raise MemberError(f"the prompt cannot be sent: {one_line(error)}") from error


def _turns(message: BaseMessage) -> list[dict[str, Any]]:
    blocks = [] if isinstance(message.content, str) else message.content
    marks = [block.get("cache_control") if isinstance(block, dict) else None for block in blocks]
    if not any(marks):
        return convert_to_openai_messages([message])
    # LangChain's conversion drops the marks of a prompt cache.
    turns = convert_to_openai_messages([message], text_format="block")
    if len(turns) == 1 and len(turns[0]["content"]) == len(marks):
        marked = zip(turns[0]["content"], marks, strict=True)
        turns[0]["content"] = [block | {"cache_control": mark} if mark else block for block, mark in marked]
    return turns


def arguments_for(messages: Sequence[BaseMessage], arguments: Mapping[str, Any], provider: str) -> Mapping[str, Any]:
    """With a thinking budget, Claude refuses a tool's result unless the call came with its own signed reasoning."""
    if not any(name in arguments for name in _THINKING) or not is_mid_tool_use(messages):
        return arguments
    thinking = arguments.get("thinking")
    is_claude = provider == "anthropic" or "claude" in arguments["model"].lower()
    if not is_claude or (isinstance(thinking, Mapping) and thinking.get("type") != "enabled"):
        return arguments
    return {name: value for name, value in arguments.items() if name not in _THINKING}
