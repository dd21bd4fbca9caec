"""How likely a local model finds each whole option as its reply."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from topla_lc.data import Sample, Usage
from topla_lc.errors import MemberError
from topla_lc.local.loading import LoadedModel
from topla_lc.local.prompts import encode, shared_length

# Small causal models seldom open with the bare option, so its likelihood there says little.
_OPENING = "The best option is"
_OPTIONS_PER_PASS = 16
_PADDING = -100  # The label that transformers' losses ignore.


def scored_sample(log_likelihoods: torch.Tensor, prompt: list[int], options: Sequence[list[int]]) -> Sample:
    """The options' probabilities, with the tokens that were read for them."""
    probs = log_likelihoods.double().softmax(0)
    if not probs.isfinite().all():
        raise MemberError("its option scores overflowed; try dtype float32")
    return Sample(probs=tuple(probs.tolist()), usage=Usage(len(prompt) + sum(map(len, options))))


class OptionScorer:
    """Reads the prompt once for all options, and keeps what it shares with the next prompt."""

    def __init__(self, loaded: LoadedModel) -> None:
        self._loaded = loaded
        self._last: tuple[list[int], Any] = ([], None)

    def encode(self, prompt: str, options: Sequence[str]) -> tuple[list[int], list[list[int]]]:
        """Tokens of the prompt and of each option.

        An option includes its terminator: without one, "card" could never lose to "card arrival".
        """
        loaded, tokenizer = self._loaded, self._loaded.tokenizer
        if loaded.is_seq2seq:
            return encode(loaded, f"{prompt}\n{_OPENING}:"), [
                tokenizer(text_target=option).input_ids for option in options
            ]
        opening, ending = (_OPENING, tokenizer.eos_token) if tokenizer.chat_template else (f"\n{_OPENING}:", "\n")
        # Whole texts are encoded, as a token can span the boundary between prompt and option.
        texts = [encode(loaded, f"{prompt}{opening} {option}{ending}") for option in options]
        shared = min(shared_length(texts[0], text[:-1]) for text in texts)
        return texts[0][:shared], [text[shared:] for text in texts]

    def log_likelihoods(self, prompt: list[int], options: Sequence[list[int]]) -> torch.Tensor:
        """(options,): the sum of each option's token log-probabilities, given the prompt."""
        model, device = self._loaded.for_short_passes, self._loaded.device
        if self._loaded.is_seq2seq:
            encoded = model.get_encoder()(input_ids=torch.tensor([prompt], device=device)).last_hidden_state
        else:
            first_logits, cache = self._read_prompt(prompt)
        scores = []
        for start in range(0, len(options), _OPTIONS_PER_PASS):
            rows = [torch.tensor(option, device=device) for option in options[start : start + _OPTIONS_PER_PASS]]
            labels = pad_sequence(rows, batch_first=True, padding_value=_PADDING)
            if self._loaded.is_seq2seq:
                logits = model(encoder_outputs=(encoded.expand(len(rows), -1, -1),), labels=labels).logits
            else:
                logits = self._continue(first_logits, cache, labels)
            picked = logits.float().log_softmax(-1).gather(-1, labels.clamp(min=0)[..., None])[..., 0]
            scores.append(picked.masked_fill(labels == _PADDING, 0).sum(-1))
        return torch.cat(scores).cpu()

    def _read_prompt(self, prompt: list[int]) -> tuple[torch.Tensor, Any]:
        (known, cache), self._last = self._last, ([], None)
        shared = shared_length(known, prompt[:-1])
        if shared and cache.is_croppable and not any(cache.is_sliding):
            if shared < len(known):
                cache.crop(shared - len(known))
        else:
            shared, cache = 0, None
        ids = torch.tensor([prompt[shared:]], device=self._loaded.device)
        output = self._loaded.model(input_ids=ids, cache=cache, use_cache=True, logits_to_keep=1)
        self._last = (prompt, output.cache)
        return output.logits[:, -1:], output.cache

    def _continue(self, first_logits: torch.Tensor, prompt_cache: Any, labels: torch.Tensor) -> torch.Tensor:
        """(options, tokens, vocabulary): the logits that predict `labels`. Padding on the right affects nothing."""
        first_logits = first_logits.expand(len(labels), -1, -1)
        if labels.shape[1] == 1:
            return first_logits
        cache = copy.deepcopy(prompt_cache)
        cache.batch_repeat_interleave(len(labels))
        later = self._loaded.model(input_ids=labels[:, :-1].clamp(min=0), cache=cache, use_cache=True).logits
        return torch.cat([first_logits, later], dim=1)
