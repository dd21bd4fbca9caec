"""A main model and its assistants, loaded and aligned."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import torch
from langchain_core.messages import BaseMessage
from torch import Tensor

from topla_lc.errors import UsageError
from topla_lc.local.core.assistant import Assistant, AssistantPrompt, Position
from topla_lc.local.core.equations import ensemble_terms
from topla_lc.local.core.readers import Reader, make_reader
from topla_lc.local.core.relative import search_back
from topla_lc.local.core.settings import AlignmentName, FusionMethod
from topla_lc.local.core.space import Space, build_space
from topla_lc.local.core.token_map import Likeliest, side_by_side
from topla_lc.local.core.vocabulary import Vocabulary
from topla_lc.local.loading import LoadedModel, is_out_of_memory
from topla_lc.local.prompts import encode, prompt_text


@dataclass(frozen=True)
class Prompt:
    """One conversation, in each model's own template."""

    text: str
    tokens: list[int]
    for_assistants: Sequence[AssistantPrompt]


class Fused(NamedTuple):
    probs: Tensor
    """(positions, main vocabulary). The filter removes mass, so rows sum to less than 1."""
    columns: Tensor
    """(positions, columns): tokens of the team's space."""
    terms: Tensor
    """(positions, models, columns): what each model adds."""
    weights: Tensor
    """(positions, models)."""


@dataclass(frozen=True)
class Team:
    main: LoadedModel
    vocabulary: Vocabulary
    assistants: Sequence[Assistant]
    space: Space
    method: FusionMethod

    @classmethod
    def of(cls, models: Sequence[LoadedModel], alignment: AlignmentName, method: FusionMethod) -> "Team":
        """`models` has the main one first."""
        for loaded in models:
            if loaded.is_seq2seq:
                raise UsageError(f"{loaded.name} is an encoder-decoder model, and fusion needs causal ones")
        device = models[0].device
        with _working(models):
            vocabularies = [Vocabulary.of(loaded) for loaded in models]
            embeddings = [loaded.model.get_input_embeddings().weight for loaded in models]
            space = build_space(alignment, vocabularies, embeddings, device)
        assistants = [Assistant(models[i], vocabularies[i], i - 1, device) for i in range(1, len(models))]
        return cls(models[0], vocabularies[0], assistants, space, method)

    @property
    def models(self) -> list[LoadedModel]:
        return [self.main, *(assistant.loaded for assistant in self.assistants)]

    @contextmanager
    def working(self) -> Iterator[None]:
        """Gives this thread the models. The methods below need it."""
        with _working(self.models):
            yield

    def readers(self, rows: int) -> list[Reader]:
        return [make_reader(loaded, rows) for loaded in self.models]

    def prompt(self, messages: Sequence[BaseMessage]) -> Prompt:
        texts = [prompt_text(loaded, messages) for loaded in self.models]
        encoded = [encode(loaded, text) for loaded, text in zip(self.models, texts, strict=True)]
        for loaded, tokens in zip(self.models, encoded, strict=True):
            if not tokens:
                raise UsageError("the prompt is empty")
            check_fits(loaded, len(tokens))
        return Prompt(texts[0], encoded[0], [AssistantPrompt.beside(texts[0], text) for text in texts[1:]])

    def fuse(self, main: Likeliest, positions: Sequence[Position], readers: Sequence[Reader]) -> Fused:
        """Ask the assistants at `positions`, and join their distributions with the main model's."""
        space = self.space
        aligned = [main if space.main_map is None else space.main_map.carry(main)]
        for assistant, reader, token_map in zip(self.assistants, readers[1:], space.assistant_maps, strict=True):
            aligned.append(token_map.carry(assistant.predict(reader, positions, self.method.top_k)))
        columns, side = side_by_side(aligned, space.size)
        terms, weights = ensemble_terms(side, space.size, self.method)
        probs = Likeliest(columns, terms.sum(1)).dense(space.size)
        if space.main_map is not None:
            probs = search_back(probs, main, space.main_map).dense(len(self.vocabulary))
        return Fused(probs, columns, terms, weights)

    def backers(self, fused: Fused, place: int, winner: int, loser: int) -> list[str]:
        """The assistants that add more to `winner` than to `loser` at one position."""
        terms = Likeliest(fused.columns[place].expand_as(fused.terms[place]), fused.terms[place]).dense(self.space.size)
        pair = [winner, loser]
        if (main_map := self.space.main_map) is None:
            added = terms[1:, pair]
        else:
            added = (terms[1:, main_map.targets[pair]] * main_map.shares[pair]).sum(2)
        return [a.loaded.name for a, (won, lost) in zip(self.assistants, added.tolist(), strict=True) if won > lost]


def check_fits(loaded: LoadedModel, tokens: int) -> None:
    """Refuse a prompt that leaves no room for a reply."""
    if (context := loaded.context_length) is not None and tokens >= context:
        raise UsageError(f"the prompt has {tokens} tokens, too long for {loaded.name}, whose context is {context}")


@contextmanager
def _working(models: Sequence[LoadedModel]) -> Iterator[None]:
    with ExitStack() as held, torch.inference_mode():
        for loaded in sorted(set(models), key=id):  # One order for all teams, so that two cannot deadlock.
            held.enter_context(loaded.lock)
        try:
            yield
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            devices = " and ".join(sorted({str(loaded.device) for loaded in models}))
            raise UsageError(f"not enough memory on {devices}; lower batch_size, k or max_tokens") from error
