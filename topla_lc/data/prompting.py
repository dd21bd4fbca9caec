"""Adds a task's instruction to a conversation."""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage, HumanMessage


def last_question(messages: Sequence[BaseMessage]) -> str:
    return next((str(message.text) for message in reversed(messages) if isinstance(message, HumanMessage)), "")


def instructed(messages: Sequence[BaseMessage], before: str = "", after: str = "") -> list[BaseMessage]:
    """The text joins the last user message, as several chat templates allow no second one in a row."""
    if not before and not after:
        return list(messages)
    if not messages or not isinstance(messages[-1], HumanMessage):
        return [*messages, HumanMessage(before + after)]
    *earlier, last = messages
    if isinstance(last.content, str):
        content: object = "\n\n".join(filter(None, (before, last.content, after)))
    else:
        block = {"type": "text", "text": before + after}
        content = [block, *last.content] if before else [*last.content, block]
    return [*earlier, last.model_copy(update={"content": content})]
