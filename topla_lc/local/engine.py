"""One local model as a member."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from langchain_core.messages import BaseMessage

from topla_lc.data.samples import Sample
from topla_lc.errors import MemberError
from topla_lc.local.loading import LoadedModel, is_out_of_memory
from topla_lc.local.prompts import encode, prompt_text
from topla_lc.local.sampling import draw_replies
from topla_lc.local.scoring import OptionScorer, scored_sample


class LocalEngine:
    def __init__(self, loaded: LoadedModel) -> None:
        self._loaded = loaded
        self._scorer = OptionScorer(loaded)

    def sample(
        self,
        messages: Sequence[BaseMessage],
        seeds: Sequence[int | None],
        *,
        temperature: float,
        max_tokens: int,
        stop: Sequence[str],
        cancelled: threading.Event,
    ) -> list[Sample]:
        with self._working():
            prompt = encode(self._loaded, prompt_text(self._loaded, messages))
            room = self._room_after(prompt, needed=1)
            return draw_replies(self._loaded, prompt, seeds, temperature, min(max_tokens, room), stop, cancelled)

    def score_options(self, messages: Sequence[BaseMessage], options: Sequence[str]) -> Sample:
        with self._working():
            prompt, endings = self._scorer.encode(prompt_text(self._loaded, messages), options)
            self._room_after(prompt, needed=max(map(len, endings)))
            return scored_sample(self._scorer.log_likelihoods(prompt, endings), prompt, endings)

    def _room_after(self, prompt: Sequence[int], needed: int) -> int:
        """How many tokens a reply may have."""
        if not prompt:
            raise MemberError("the prompt is empty")
        context = self._loaded.context_length or 2**62
        room = context if self._loaded.is_seq2seq else context - len(prompt)
        if len(prompt) > context or room < needed:
            raise MemberError(f"the prompt has {len(prompt)} tokens, too long for its context of {context}")
        return room

    @contextmanager
    def _working(self) -> Iterator[None]:
        try:
            with self._loaded.lock, torch.inference_mode():
                yield
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            raise MemberError(f"not enough memory on {self._loaded.device}; lower k or max_tokens") from error
