"""A row's messages: reading them, writing them, and telling when two conversations are the same."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.language_models import is_openai_data_block
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
    convert_to_openai_messages,
)

from topla_lc._util import digest
from topla_lc.data.history import portable, with_blocks
from topla_lc.errors import UsageError, one_line


def is_conversation(value: Any) -> bool:
    """Whether it is meant as messages, even if one of them is malformed."""
    return isinstance(value, list | tuple) and any(
        isinstance(turn, BaseMessage)
        or (isinstance(turn, Mapping) and ("role" in turn or {"type", "content"} <= turn.keys()))
        or (isinstance(turn, list | tuple) and len(turn) == 2 and turn[0] in ("user", "human"))
        for turn in value
    )


def read_messages(turns: Sequence[Any]) -> tuple[BaseMessage, ...]:
    messages = []
    for number, turn in enumerate(turns, 1):
        if isinstance(turn, Mapping):  # OpenAI's own dumps are full of nulls, and a call needs no content.
            turn = {key: value for key, value in turn.items() if value is not None}
            turn = {"content": ""} | turn if "tool_calls" in turn or "refusal" in turn else turn
        try:
            messages += convert_to_messages([turn])
        except (ValueError, TypeError, KeyError, NotImplementedError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).partition("For trouble")[0]
            raise UsageError(f"message {number} cannot be read: {one_line(cause, 200)}") from None
    if not any(message.content for message in messages):
        raise UsageError("the messages are empty")
    return tuple(messages)


def without_reply(messages: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    """Without the assistant's turns at the end, be they words or tool calls."""
    return messages[: max((at for at, one in enumerate(messages, 1) if not isinstance(one, AIMessage)), default=0)]


def as_sent(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """What a live call makes of them. Every LangChain chat model first rewrites the blocks of files and audio."""
    standard = [with_blocks(message, _standard_block) for message in messages]
    return [with_blocks(message, _without_random_id) for message in portable(standard)]


def _standard_block(block: dict[str, Any]) -> Any:
    is_openais = is_openai_data_block(block) and block["type"] != "image_url"
    is_older = block.get("type") in ("image", "audio", "file") and "source_type" in block
    if not (is_openais or is_older):
        return block
    (standard,) = HumanMessage([block]).content_blocks
    return block if standard["type"] == "non_standard" else standard


def _without_random_id(block: dict[str, Any]) -> dict[str, Any]:
    """LangChain gives one to each block that it makes. With them, no stored sample would be found again."""
    return {key: value for key, value in block.items() if key != "id" or not str(value).startswith("lc_")}


def messages_json(messages: Sequence[BaseMessage]) -> list[dict[str, Any]]:
    """In OpenAI's format. The content stays as it is, so that the messages read back give the same request."""
    return [
        convert_to_openai_messages(message.model_copy(update={"content": ""}))
        | {"content": message.content}
        | ({"status": "error"} if isinstance(message, ToolMessage) and message.status == "error" else {})
        for message in portable(messages)
    ]


def folded(text: str) -> str:
    return " ".join(text.casefold().split())


def wording_of(messages: Sequence[BaseMessage]) -> str:
    """The same for repeats that differ in spacing, case or the ids of calls. A lone question is its own text."""
    first, *others = messages
    if not others and isinstance(first, HumanMessage) and not _media(first):
        return folded(first.text)
    return digest([(_apart_from_text(message), folded(message.text)) for message in messages])


def is_asked_in(messages: Sequence[BaseMessage], sent: Sequence[BaseMessage]) -> bool:
    """Whether `sent` is this conversation with a task's instruction, which joins a user's turn or follows as one."""
    if [turn.type for turn in sent[len(messages) :]] not in ([], ["human"]) or len(sent) < len(messages):
        return False
    return all(
        _apart_from_text(own) == _apart_from_text(other)
        and (own.text in other.text if isinstance(own, HumanMessage) else own.text == other.text)
        for own, other in zip(messages, sent, strict=False)
    )


def _apart_from_text(message: BaseMessage) -> Any:
    calls = message.tool_calls if isinstance(message, AIMessage) else ()
    return message.type, _media(message), [(call["name"], call["args"]) for call in calls]


def _media(message: BaseMessage) -> list[dict[str, Any]]:
    blocks = [] if isinstance(message.content, str) else message.content
    # A live call's blocks have random ids.
    return [block | {"id": None} for block in blocks if isinstance(block, dict) and block.get("type") != "text"]
