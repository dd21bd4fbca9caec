"""A main model and its assistants, loaded and aligned."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

from langchain_core.messages import BaseMessage
from torch import Tensor

from topla_lc.errors import UsageError
from topla_lc.local.core.alignment import search_back
from topla_lc.local.core.assistant import Assistant, AssistantPrompt, ReplyPosition
from topla_lc.local.core.equations import ensemble_terms
from topla_lc.local.core.readers import LogitsReader, make_reader
from topla_lc.local.core.settings import AlignmentName, FusionMethod
from topla_lc.local.core.space import FusionSpace, build_space
from topla_lc.local.core.token_map import TopTokens, side_by_side
from topla_lc.local.core.vocabulary import Vocabulary
from topla_lc.local.loaded import LoadedModel
from topla_lc.local.loading import using
from topla_lc.local.prompts import answer_prompt, encode, prompt_text, reply_opening


@dataclass(frozen=True)
class TeamPrompt:
    """One conversation, in each model's own template."""

    text: str
    tokens: list[int]
    for_assistants: Sequence[AssistantPrompt]


class FusedDistribution(NamedTuple):
    top: TopTokens
    """Over the main vocabulary. The filter removes mass, so rows sum to less than 1."""
    columns: Tensor
    """(positions, columns): tokens of the team's space."""
    terms: Tensor
    """(positions, models, columns): what each model adds."""
    weights: Tensor
    """(positions, models)."""


@dataclass(frozen=True)
class FusionTeam:
    main: LoadedModel
    vocabulary: Vocabulary
    assistants: Sequence[Assistant]
    space: FusionSpace
    method: FusionMethod

    @classmethod
    def of(
        cls,
        models: Sequence[LoadedModel],
        alignment: AlignmentName,
        method: FusionMethod,
        vocabularies: Sequence[Vocabulary] = (),
    ) -> "FusionTeam":
        """`models` has the main one first. Pass their `vocabularies` if you have them, to save time."""
        for loaded in models:
            if loaded.is_seq2seq:
                raise UsageError(f"{loaded.name} is an encoder-decoder model, and fusion needs causal ones")
        device = models[0].device
        with using(models):
            vocabularies = vocabularies or [Vocabulary.of(loaded) for loaded in models]
            embeddings = [loaded.model.get_input_embeddings().weight for loaded in models]
            if alignment in ("eva", "deepen") and any(rows.is_meta for rows in embeddings):
                raise UsageError(f"the {alignment} alignment reads the embeddings, which `device_map` has offloaded")
            space = build_space(alignment, vocabularies, embeddings, device)
        assistants = [Assistant(models[i], vocabularies[i], i - 1, device) for i in range(1, len(models))]
        return cls(models[0], vocabularies[0], assistants, space, method)

    @property
    def models(self) -> list[LoadedModel]:
        return [self.main, *(assistant.loaded for assistant in self.assistants)]

    def working(self) -> AbstractContextManager[None]:
        """Locks the models for this thread. Call the methods below only inside it."""
        return using(self.models)

    def readers(self, rows: int) -> list[LogitsReader]:
        return [make_reader(loaded, rows) for loaded in self.models]

    def prompt(self, messages: Sequence[BaseMessage], at_once: bool = False) -> TeamPrompt:
        """With `at_once` the answer follows with no reasoning. The assistants are in a block if the main model is."""
        texts = [(answer_prompt if at_once else prompt_text)(self.main, messages)]
        opening = reply_opening(self.main, texts[0])
        for loaded in self.models[1:]:
            text = prompt_text(loaded, messages)
            if opening and not reply_opening(loaded, text):
                text += opening
            elif at_once or (reply_opening(loaded, text) and not opening):
                text = answer_prompt(loaded, messages)
            texts.append(text)
        encoded = [encode(loaded, text) for loaded, text in zip(self.models, texts, strict=True)]
        for loaded, tokens in zip(self.models, encoded, strict=True):
            if not tokens:
                raise UsageError("the prompt is empty")
            check_fits(loaded, len(tokens))
        return TeamPrompt(texts[0], encoded[0], [AssistantPrompt.beside(texts[0], text) for text in texts[1:]])

    def fuse(
        self, main: TopTokens, positions: Sequence[ReplyPosition], readers: Sequence[LogitsReader]
    ) -> FusedDistribution:
        """Ask the assistants at `positions`, and join their distributions with the main model's."""
        asked = zip(self.assistants, readers[1:], strict=True)
        return self.mix(main, [assistant.predict(reader, positions, self.method.top_k) for assistant, reader in asked])

    def mix(self, main: TopTokens, assistants: Sequence[TopTokens]) -> FusedDistribution:
        """Join the models' distributions, each in its own tokens."""
        space = self.space
        aligned = [main if space.main_map is None else space.main_map.carry(main)]
        aligned += [token_map.carry(own) for token_map, own in zip(space.assistant_maps, assistants, strict=True)]
        columns, side = side_by_side(aligned, space.size)
        terms, weights = ensemble_terms(side, space.size, self.method)
        top = TopTokens(columns, terms.sum(1))
        if space.main_map is not None:
            top = search_back(top.dense(space.size), main, space.main_map)
        return FusedDistribution(top, columns, terms, weights)

    def ends_text(self, own: int) -> bool:
        return self.method.main_ends_text and own in self.vocabulary.ends

    def keeps(self, own: int, winner: int) -> bool:
        """Whether the main model's own token is written even if `winner` has the most fused probability."""
        first, second = self.vocabulary.pieces[own], self.vocabulary.pieces[winner]
        related = bool(first and second) and (first.startswith(second) or second.startswith(first))
        return winner == own or self.ends_text(own) or (self.method.keep_main_prefix and related)

    def backers(self, fused: FusedDistribution, place: int, winner: int, loser: int) -> list[str]:
        """The assistants that add more to `winner` than to `loser` at one position."""
        terms = TopTokens(fused.columns[place].expand_as(fused.terms[place]), fused.terms[place]).dense(self.space.size)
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
