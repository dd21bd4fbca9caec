"""Rewrites a conversation and its tools' names so that every provider accepts them, whichever wrote them."""

import hashlib
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from string import ascii_letters, digits
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from topla_lc.data.request import Request

# Mistral takes nothing but nine letters and digits, and the others take those too.
_ID_LENGTH = 9
_PORTABLE_ID = re.compile(rf"[A-Za-z0-9]{{{_ID_LENGTH}}}")
# OpenAI and Anthropic take nothing else, and Gemini no digit or dash in first place.
_PORTABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_MEDIA = ("image", "image_url", "audio", "video", "file", "text-plain")


def new_call_id() -> str:
    return "".join(secrets.choice(ascii_letters + digits) for _ in range(_ID_LENGTH))


def portable(messages: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    """Assistant turns keep their words, media and calls. Reasoning goes: only its own provider can verify it."""
    if not any(map(_may_be_a_providers_own, messages)):
        return messages
    ids = _Ids()
    answered = {message.tool_call_id for message in messages if isinstance(message, ToolMessage)}
    rewritten: list[BaseMessage] = []
    for message in messages:
        if isinstance(message, AIMessage):
            turn = _plain_turn(message, ids, answered)
            rewritten += [turn] if turn.content or turn.tool_calls else []
        elif isinstance(message, ToolMessage):
            rewritten.append(message.model_copy(update={"tool_call_id": ids.of_result(message.tool_call_id)}))
        else:
            rewritten.append(with_blocks(message, lambda block: _renamed(block, ids)))
    return rewritten


def with_blocks(message: BaseMessage, change: Callable[[dict[str, Any]], Any]) -> BaseMessage:
    """With each block of its content changed. Plain text stays."""
    if isinstance(message.content, str):
        return message
    content = [change(block) if isinstance(block, dict) else block for block in message.content]
    return message.model_copy(update={"content": content})


def names_to_send(names: Sequence[str]) -> dict[str, str]:
    """Another name for each tool whose own a provider would refuse. No two tools get the same."""
    sent, taken = dict[str, str](), set(names)
    for name in names:
        if name not in sent and not _PORTABLE_NAME.fullmatch(name):
            safe = re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-]|$)", "_", name)
            if safe in taken or not _PORTABLE_NAME.fullmatch(safe):
                safe = f"{safe[:55]}_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"
            taken.add(sent.setdefault(name, safe))
    return sent


def with_portable_names(request: Request) -> Request:
    """As it is sent. Its samples are kept under the request with the user's own names."""
    offer = request.tools
    offered = [tool["function"]["name"] for tool in offer.tools] if offer else []
    called = [call["name"] for turn in request.messages if isinstance(turn, AIMessage) for call in turn.tool_calls]
    if not (names := names_to_send(called) | names_to_send(offered)):
        return request
    if offer:
        tools = [{**tool, "function": _named(tool["function"], names)} for tool in offer.tools]
        offer = replace(offer, tools=tools, otherwise=offer.otherwise and with_portable_names(offer.otherwise))
    return replace(request, messages=[_with_names(turn, names) for turn in request.messages], tools=offer)


def _named(holder: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    return {**holder, "name": names.get(holder["name"], holder["name"])}


def _with_names(turn: BaseMessage, names: Mapping[str, str]) -> BaseMessage:
    if isinstance(turn, AIMessage) and turn.tool_calls:
        return turn.model_copy(update={"tool_calls": [_named(call, names) for call in turn.tool_calls]})
    if isinstance(turn, ToolMessage) and turn.name and turn.name in names:
        return turn.model_copy(update={"name": names[turn.name]})
    return turn


class _Ids:
    """The same history always gets the same ids, so that prompt caches hit. An id that is used again gets a new one."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._unanswered: dict[str, list[str]] = {}

    def begin_turn(self) -> None:
        self._unanswered = {}

    def of_call(self, original: str) -> str:
        new = original
        while new in self._taken or not _PORTABLE_ID.fullmatch(new):
            new = hashlib.sha256(f"{len(self._taken)}:{new}".encode(errors="replace")).hexdigest()[:_ID_LENGTH]
        self._taken.add(new)
        self._unanswered.setdefault(original, []).append(new)
        return new

    def of_result(self, original: str) -> str:
        waiting = self._unanswered.get(original)
        return waiting.pop(0) if waiting else original


def _may_be_a_providers_own(message: BaseMessage) -> bool:
    return isinstance(message, AIMessage) and bool(
        message.tool_calls
        or message.invalid_tool_calls
        or message.additional_kwargs
        or isinstance(message.content, list)
    )


def _plain_turn(message: AIMessage, ids: _Ids, answered: set[str]) -> AIMessage:
    parts = [message.content] if isinstance(message.content, str) else message.content
    blocks = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
    calls: list[tuple[Any, Any, Any]] = [(call["id"], call["name"], call["args"]) for call in message.tool_calls]
    known = {call_id for call_id, *_ in calls}
    calls += [
        (block.get("id"), block.get("name"), block.get("input") or block.get("args") or {})
        for block in blocks
        if block.get("type") in ("tool_use", "tool_call") and block.get("id") not in known
    ]
    # A result without its call is refused everywhere.
    calls += [
        (call["id"], call["name"] or "unknown", {}) for call in message.invalid_tool_calls if call["id"] in answered
    ]
    kept = [
        block if block["type"] in _MEDIA else {"type": "text", "text": block["text"]}
        for block in blocks
        if block.get("type") in _MEDIA or (block.get("type") == "text" and block.get("text"))
    ]
    content: Any = kept if any(block["type"] != "text" for block in kept) else "".join(block["text"] for block in kept)
    ids.begin_turn()
    tool_calls = [{"id": ids.of_call(old or ""), "name": name, "args": args} for old, name, args in calls]
    return AIMessage(content, tool_calls=tool_calls, name=message.name)


def _renamed(block: dict[str, Any], ids: _Ids) -> dict[str, Any]:
    """Anthropic's format puts a tool's result in the user's turn."""
    if block.get("type") == "tool_result" and "tool_use_id" in block:
        return block | {"tool_use_id": ids.of_result(block["tool_use_id"])}
    return block
