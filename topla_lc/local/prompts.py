"""Turns a conversation into a local model's input."""

from collections.abc import Sequence

from jinja2 import TemplateError
from langchain_core.messages import BaseMessage, convert_to_openai_messages

from topla_lc.errors import UsageError, one_line
from topla_lc.local.loading import LoadedModel


def prompt_text(loaded: LoadedModel, messages: Sequence[BaseMessage]) -> str:
    """The conversation in the model's own chat template, or as plain text where it has none."""
    turns = convert_to_openai_messages(list(messages))
    if any(not isinstance(turn["content"], str) for turn in turns):
        raise UsageError(f"{loaded.name} reads text only, and the prompt holds other content")
    if loaded.tokenizer.chat_template:
        try:
            return str(loaded.tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True))
        except TemplateError as error:
            raise UsageError(f"the chat template of {loaded.name} refuses this prompt: {one_line(error)}") from error
    if all(turn["role"] in ("system", "user") for turn in turns):
        # With no labels added, a base model can go on with a few-shot prompt as it was written.
        return "\n\n".join(turn["content"] for turn in turns)
    return "".join(f"{turn['role'].capitalize()}: {turn['content']}\n" for turn in turns) + "Assistant:"


def encode(loaded: LoadedModel, text: str) -> list[int]:
    """Token ids for `prompt_text`. A chat template has written its own special tokens."""
    return list(loaded.tokenizer.encode(text, add_special_tokens=not loaded.tokenizer.chat_template, verbose=False))


def shared_length(first: list[int], second: list[int]) -> int:
    """How many leading tokens are equal."""
    length = min(len(first), len(second))
    if first[:length] == second[:length]:
        return length
    return next(index for index in range(length) if first[index] != second[index])
