"""How an assistant reads a reply that is written in the main model's tokens."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from topla_lc.errors import UsageError
from topla_lc.local.core.packing import Query
from topla_lc.local.core.readers import LogitsReader
from topla_lc.local.core.token_map import TopTokens
from topla_lc.local.core.vocabulary import Vocabulary
from topla_lc.local.loaded import LoadedModel
from topla_lc.local.prompts import encode


@dataclass(frozen=True)
class AssistantPrompt:
    text: str
    space: Literal["added", "dropped", "same"]
    """After "Assistant:" a reply opens with a space, and after a line break it does not. This is what happens to the
    main model's opening on its way to the assistant."""

    @classmethod
    def beside(cls, main_text: str, text: str) -> "AssistantPrompt":
        main_has_space, has_space = main_text[-1:].isspace(), text[-1:].isspace()
        return cls(text, "same" if main_has_space == has_space else "added" if main_has_space else "dropped")

    def followed_by(self, reply: str) -> str:
        if self.space == "added" and reply[:1].strip():
            return f"{self.text} {reply}"
        return self.text + (reply.removeprefix(" ") if self.space == "dropped" else reply)


@dataclass(frozen=True)
class ReplyPosition:
    """A place in a row's reply at which the team is asked for the next token."""

    row: int
    prompts: Sequence[AssistantPrompt]
    reply: bytes
    """The reply up to there."""


def top_tokens(
    loaded: LoadedModel, vocabulary: Vocabulary, reader: LogitsReader, queries: Sequence[Query], top_k: int | None
) -> TopTokens:
    """A model's distribution after each query: all zeros where the text has outgrown its context."""
    context, size = loaded.context_length, len(vocabulary)
    fitting = [index for index, (_, tokens) in enumerate(queries) if context is None or len(tokens) <= context]
    shape = (len(queries), min(top_k or size, size))
    tokens, probs = torch.zeros(shape, dtype=torch.long, device=loaded.device), torch.zeros(shape, device=loaded.device)
    if fitting:
        logits = reader.logits([queries[index] for index in fitting])[:, :size]
        tokens[fitting], probs[fitting] = TopTokens.of(logits, top_k)
    if probs.isnan().any():
        raise UsageError(f"the logits of {loaded.name} overflowed; try dtype float32")
    return TopTokens(tokens, probs)


class Assistant:
    def __init__(self, loaded: LoadedModel, vocabulary: Vocabulary, index: int, device: torch.device) -> None:
        """`index` is its place among the assistants, and `device` is where the team fuses."""
        self.loaded, self._vocabulary, self._index, self._device = loaded, vocabulary, index, device

    def tokens(self, position: ReplyPosition) -> list[int]:
        """Its prompt and the reply, tokenized again by its own tokenizer. A half-written character stays as bytes."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        tokens = encode(self.loaded, position.prompts[self._index].followed_by(decoder.decode(position.reply)))
        rest = decoder.getstate()[0]
        while (token := self._vocabulary.longest_prefix(rest)) is not None:
            tokens.append(token)
            rest = rest[len(self._vocabulary.pieces[token]) :]
        return tokens

    def predict(self, reader: LogitsReader, positions: Sequence[ReplyPosition], top_k: int | None) -> TopTokens:
        """Its distribution at each position, in its own tokens."""
        queries = [(position.row, self.tokens(position)) for position in positions]
        return self.respaced(top_tokens(self.loaded, self._vocabulary, reader, queries, top_k), positions)

    def respaced(self, predicted: TopTokens, positions: Sequence[ReplyPosition]) -> TopTokens:
        """With a reply's first token spelled as it would be after the main model's prompt."""
        tokens, probs = predicted.to(self._device)
        for index, position in enumerate(positions):
            space = position.prompts[self._index].space
            if not position.reply and space != "same":
                respaced = self._without_space if space == "added" else self._with_space
                tokens[index] = respaced[tokens[index]]
        return TopTokens(tokens, probs)

    @cached_property
    def _without_space(self) -> Tensor:
        return self._respelled([piece.removeprefix(b" ") for piece in self._vocabulary.pieces])

    @cached_property
    def _with_space(self) -> Tensor:
        return self._respelled([b" " + piece if piece[:1].strip() else piece for piece in self._vocabulary.pieces])

    def _respelled(self, pieces: Sequence[bytes]) -> Tensor:
        """(vocabulary,): for each token, the one that starts its new spelling."""
        found = map(self._vocabulary.longest_prefix, pieces)
        return torch.tensor([old if new is None else new for old, new in enumerate(found)], device=self._device)
