"""Undoes LangChain's repair of a streamed tool call, which would turn a cut `{"city": "Os` into a valid argument."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.tool import invalid_tool_call


class StreamedCalls(BaseCallbackHandler):
    """Hears the chunks of one call's last model run, as the message that is made from them no longer holds them."""

    run_inline = True
    ignore_chain = ignore_custom_event = True

    def __init__(self) -> None:
        self._chunks: list[AIMessageChunk] = []

    def on_chat_model_start(self, *_: Any, **__: Any) -> None:
        self._chunks = []

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        if pieces := getattr(getattr(chunk, "message", None), "tool_call_chunks", None):
            self._chunks.append(AIMessageChunk(content="", tool_call_chunks=pieces))

    def unrepaired(self, reply: Any) -> Any:
        """If any call's arguments were cut, the reply has only that call, as an invalid one."""
        if not isinstance(reply, AIMessage) or not reply.tool_calls:
            return reply
        for name, arguments in self._as_written(reply):
            if isinstance(arguments, str) and not _is_whole(arguments):
                cut = invalid_tool_call(name=name, args=arguments, id=None, error="its arguments are cut off")
                return reply.model_copy(update={"tool_calls": [], "invalid_tool_calls": [cut]})
        return reply

    def _as_written(self, reply: AIMessage) -> Iterator[tuple[Any, Any]]:
        """Each call's name and arguments, from every place in which a model may have left them."""
        for message in (reply, AIMessageChunk(content="") + self._chunks):
            yield from ((call["name"], call["args"]) for call in getattr(message, "tool_call_chunks", ()))
        functions = [call.get("function") for call in reply.additional_kwargs.get("tool_calls") or () if _is_dict(call)]
        for part in filter(_is_dict, (*functions, *(reply.content if isinstance(reply.content, list) else ()))):
            if part.get("type") in (None, "tool_use", "function_call"):
                yield part.get("name"), part.get("partial_json", part.get("arguments"))


def _is_dict(part: Any) -> bool:
    return isinstance(part, Mapping)


def _is_whole(arguments: str) -> bool:
    try:
        json.loads(arguments.strip() or "{}", strict=False)
    except (ValueError, RecursionError):
        return False
    return True
