"""How likely a local model finds each whole option as its reply."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from topla_lc.data import Sample, Usage
from topla_lc.errors import MemberError
from topla_lc.local.loaded import LoadedModel
from topla_lc.local.memory import in_batches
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


def repeated(cache: Any, rows: int) -> Any:
    """Turns a cache of one row into so many. Unlike repeating, reordering is known to every kind of layer."""
    cache.reorder_cache(torch.zeros(rows, dtype=torch.long))
    return cache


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
        opening, ending = f"\n{_OPENING}:", "\n"
        if tokenizer.chat_template:
            opening, ending = (
                _OPENING,
                ending if loaded.turn_end is None else tokenizer.convert_ids_to_tokens(loaded.turn_end),
            )
        # Whole texts are encoded, as a token can span the boundary between prompt and option.
        texts = [encode(loaded, f"{prompt}{opening} {option}{ending}") for option in options]
        shared = min(shared_length(texts[0], text[:-1]) for text in texts)
        return texts[0][:shared], [text[shared:] for text in texts]

    def log_likelihoods(self, prompt: list[int], options: Sequence[list[int]]) -> torch.Tensor:
        """(options,): the sum of each option's token log-probabilities, given the prompt."""
        loaded, size = self._loaded, _OPTIONS_PER_PASS
        if loaded.is_seq2seq:
            ids = torch.tensor([prompt], device=loaded.device)
            predict = partial(self._decode, loaded.for_short_passes.get_encoder()(input_ids=ids).last_hidden_state)
        elif loaded.cache_layers and not loaded.switches_between(len(prompt), len(prompt) + max(map(len, options)) - 1):
            predict = partial(self._continue, *self._read_prompt(prompt))
        else:
            predict, size = partial(self._read_whole, prompt), 1

        def score(batch: Sequence[list[int]]) -> list[torch.Tensor]:
            rows = [torch.tensor(option, device=loaded.device) for option in batch]
            labels = pad_sequence(rows, batch_first=True, padding_value=_PADDING)
            picked = predict(labels).float().log_softmax(-1).gather(-1, labels.clamp(min=0)[..., None])[..., 0]
            return list(picked.masked_fill(labels == _PADDING, 0).sum(-1))

        return torch.stack(in_batches(score, options, size)).cpu()

    def _decode(self, encoded: torch.Tensor, labels: torch.Tensor) -> Any:
        return self._loaded.for_short_passes(
            encoder_outputs=(encoded.expand(len(labels), -1, -1),), labels=labels
        ).logits

    def _read_whole(self, prompt: list[int], labels: torch.Tensor) -> Any:
        """For one option, where the prompt's state cannot be shared."""
        ids = torch.cat([labels.new_tensor([prompt]), labels[:, :-1]], dim=1)
        kept = {"logits_to_keep": labels.shape[1]} if "logits_to_keep" in self._loaded.arguments else {}
        return self._loaded.model(input_ids=ids, use_cache=False, **kept).logits[:, -labels.shape[1] :]

    def _read_prompt(self, prompt: list[int]) -> tuple[torch.Tensor, Any]:
        (known, cache), self._last = self._last, ([], None)
        shared = shared_length(known, prompt[:-1])
        can_crop = shared and self._loaded.is_attention_only and not any(cache.is_sliding)
        if can_crop and not self._loaded.switches_between(len(known), len(prompt)):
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
        cache, ids = repeated(copy.deepcopy(prompt_cache), len(labels)), labels[:, :-1].clamp(min=0)
        parts = [ids] if self._loaded.is_attention_only else torch.split(ids, 1, dim=1)
        later = [self._loaded.model(input_ids=part, cache=cache, use_cache=True).logits for part in parts]
        return torch.cat([first_logits, *later], dim=1)
