"""One local model as a member."""

from collections.abc import Sequence
from dataclasses import replace

from langchain_core.messages import BaseMessage

from topla_lc.data.samples import Sample
from topla_lc.errors import MemberError
from topla_lc.local.loading import LoadedModel, using
from topla_lc.local.prompts import encode, prompt_text
from topla_lc.local.request import ReplyRequest
from topla_lc.local.sampling import draw_replies
from topla_lc.local.scoring import OptionScorer, scored_sample

_MEMORY_ADVICE = "lower k or max_tokens"


class LocalEngine:
    def __init__(self, loaded: LoadedModel) -> None:
        self._loaded = loaded
        self._scorer = OptionScorer(loaded)

    def sample(self, request: ReplyRequest, seeds: Sequence[int | None]) -> list[Sample]:
        """One reply for each seed, drawn as one batch."""
        with using([self._loaded], _MEMORY_ADVICE):
            prompt = encode(self._loaded, prompt_text(self._loaded, request.messages))
            max_tokens = min(request.max_tokens, self._room_after(prompt, needed=1))
            return draw_replies(self._loaded, prompt, replace(request, max_tokens=max_tokens), seeds)

    def score_options(self, messages: Sequence[BaseMessage], options: Sequence[str]) -> Sample:
        """A sample whose `probs` say how likely each option is as the whole reply."""
        with using([self._loaded], _MEMORY_ADVICE):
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
