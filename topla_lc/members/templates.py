"""What a member's `prompt` may be, and its form in files."""

from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.prompts import (
    AIMessagePromptTemplate,
    BasePromptTemplate,
    ChatPromptTemplate,
    HumanMessagePromptTemplate,
    MessagesPlaceholder,
    PromptTemplate,
    SystemMessagePromptTemplate,
)
from langchain_core.runnables import Runnable, RunnableSequence
from langchain_core.runnables.base import RunnableBindingBase

from topla_lc.errors import UsageError, one_line

UNSAVED = "(object)"
"""Stands in a file for a prompt that is code."""
_ROLES = {SystemMessagePromptTemplate: "system", HumanMessagePromptTemplate: "human", AIMessagePromptTemplate: "ai"}


def checked_prompt(prompt: Any) -> Any:
    """The prompt itself, or the template that a list of messages describes."""
    if isinstance(prompt, list | tuple):
        try:
            prompt = ChatPromptTemplate([tuple(turn) if isinstance(turn, list) else turn for turn in prompt])
        except (ValueError, TypeError, LookupError, NotImplementedError) as error:
            raise UsageError(f"prompt must be a list of [role, text] pairs: {one_line(error, 120)}") from None
    if not (prompt is None or prompt == UNSAVED or isinstance(prompt, Runnable) or callable(prompt)):
        raise UsageError("prompt must be a chat template, or a function from messages to messages; text is a `system`")
    placeholder_of(prompt)
    return prompt


def placeholder_of(prompt: Any) -> str | None:
    """The variable that takes the conversation, if the prompt starts with a template."""
    if isinstance(prompt, RunnableSequence | RunnableBindingBase):
        return placeholder_of(prompt.first if isinstance(prompt, RunnableSequence) else prompt.bound)
    if not isinstance(prompt, BasePromptTemplate):
        return None
    places = {one.variable_name for one in getattr(prompt, "messages", ()) if isinstance(one, MessagesPlaceholder)}
    names = [name for name in places if not prompt.partial_variables.get(name)]
    if len(names) != 1:
        raise UsageError('a prompt\'s template needs one place for the conversation: ("placeholder", "{messages}")')
    if unfilled := [name for name in prompt.input_variables if name not in names]:
        raise UsageError(f"a prompt's template gets only the conversation: give {unfilled[0]!r} with `partial`")
    return names[0]


def saved_prompt(prompt: Any) -> list[list[str]] | str:
    """A template of plain text as the pairs that make it again. Any other prompt is UNSAVED."""
    if type(prompt) is not ChatPromptTemplate or prompt.partial_variables.keys() - {placeholder_of(prompt)}:
        return UNSAVED
    pairs = [pair for turn in prompt.messages if (pair := _as_pair(turn))]
    return pairs if len(pairs) == len(prompt.messages) else UNSAVED


def _as_pair(turn: Any) -> list[str] | None:
    if isinstance(turn, MessagesPlaceholder):
        return None if turn.n_messages else ["placeholder", f"{{{turn.variable_name}}}"]
    if isinstance(turn, BaseMessage):
        is_plain = turn.type in _ROLES.values() and isinstance(turn.content, str) and turn == type(turn)(turn.content)
        return [turn.type, turn.text.replace("{", "{{").replace("}", "}}")] if is_plain else None
    text = getattr(turn, "prompt", None)
    if type(turn) not in _ROLES or turn.additional_kwargs or type(text) is not PromptTemplate:
        return None
    is_plain = text.template_format == "f-string" and not text.partial_variables
    return [_ROLES[type(turn)], text.template] if is_plain else None
