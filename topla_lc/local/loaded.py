"""A model with its tokenizer, and the facts about them that decoding relies on."""

import inspect
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from jinja2 import TemplateError
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer
from transformers.modeling_outputs import CausalLMOutput

from topla_lc._util import ForkSafeLock
from topla_lc.local.thin_layers import with_thin_layers
from topla_lc.local.thinking import tags_among

_SOME_REPLY = "Zanzibar"
_WITH_OWN_STATE = re.compile(r"minimax(?!_m[23])|reformer|rwkv|xlnet|xlstm")


@dataclass(eq=False)
class LoadedModel:
    name: str
    model: Any
    tokenizer: Any
    lock: ForkSafeLock = field(default_factory=ForkSafeLock)
    """Held while the model or its tokenizer works: neither is safe to share between threads."""
    template_arguments: Mapping[str, Any] = field(default_factory=dict)
    original: "LoadedModel | None" = None
    """Where this is a shared model with arguments of its own, that one. Holding it keeps it shared."""

    @cached_property
    def device(self) -> torch.device:
        """Where its inputs go, and its logits come back."""
        offloaded = self.model.device.type == "meta"
        places = (place for place in getattr(self.model, "hf_device_map", {}).values() if place not in ("cpu", "disk"))
        return torch.device(next(places, "cpu") if offloaded else self.model.device)

    @cached_property
    def size(self) -> int:
        """Its number of parameters."""
        return int(self.model.num_parameters())

    @cached_property
    def for_short_passes(self) -> Any:
        return with_thin_layers(self.model)

    @cached_property
    def arguments(self) -> frozenset[str]:
        """Those that a forward pass takes."""
        return frozenset(inspect.signature(self.model.forward).parameters)

    @property
    def has_own_state(self) -> bool:
        """Whether it does without the cache that transformers' other models share."""
        return bool(_WITH_OWN_STATE.search(self.model.config.model_type))

    @cached_property
    def cache_layers(self) -> list[type]:
        """The kind of each layer's cache. There are none if the model keeps its state in a way of its own."""
        if self.has_own_state or not {"cache", "logits_to_keep"} <= self.arguments:
            return []
        if inspect.signature(self.model.forward).return_annotation is CausalLMOutput:  # It has no `cache`.
            return []
        return [type(layer) for layer in DynamicCache(config=self.model.config).layers]

    @property
    def is_attention_only(self) -> bool:
        """Whether its state is keys and values. A recurrent one cannot be cropped, and may go on only by one token."""
        return bool(self.cache_layers) and set(self.cache_layers) <= {DynamicLayer, DynamicSlidingWindowLayer}

    @property
    def is_seq2seq(self) -> bool:
        return bool(self.model.config.is_encoder_decoder)

    @property
    def context_length(self) -> int | None:
        """The most tokens that it can attend to, where its positions set a limit."""
        return getattr(self.model.config.get_text_config(), "max_position_embeddings", None)

    @cached_property
    def rope_switch(self) -> int | None:
        """With LongRoPE, a pass that reaches beyond this many tokens encodes all positions in another way."""
        rope = getattr(self.model.config.get_text_config(), "rope_parameters", None) or {}
        kinds = [one for one in (rope, *rope.values()) if isinstance(one, dict)]
        return next(
            (one["original_max_position_embeddings"] for one in kinds if one.get("rope_type") == "longrope"), None
        )

    def switches_between(self, length: int, other: int) -> bool:
        """Whether a cache from a text of one length is of no use for a text of the other."""
        return self.rope_switch is not None and (length > self.rope_switch) != (other > self.rope_switch)

    @cached_property
    def turn_end(self) -> int | None:
        """The token with which its template closes a reply. Gemma's and Phi's are not the tokenizer's EOS."""
        tokenizer, after = self.tokenizer, ""
        turns = [{"role": "user", "content": "Where?"}, {"role": "assistant", "content": _SOME_REPLY}]
        if tokenizer.chat_template:
            with suppress(TemplateError):  # It may want a system message, for example.
                text = tokenizer.apply_chat_template(turns, tokenize=False, **self.template_arguments)
                after = text.partition(_SOME_REPLY)[2]
        ends = self._declared_ends | self._special_tokens
        closing = (token for token in tokenizer.encode(after, add_special_tokens=False) if token in ends)
        found: int | None = next(
            (token for token in closing if token != tokenizer.unk_token_id), tokenizer.eos_token_id
        )
        return found

    @property
    def end_tokens(self) -> frozenset[int]:
        return self._declared_ends | ({self.turn_end} if self.turn_end is not None else set())

    @property
    def _declared_ends(self) -> frozenset[int]:
        ends = self.model.generation_config.eos_token_id
        ends = ends if isinstance(ends, list) else [ends]
        return frozenset(token for token in [*ends, self.tokenizer.eos_token_id] if token is not None)

    @cached_property
    def _special_tokens(self) -> frozenset[int]:
        added = [token for token, one in self.tokenizer.added_tokens_decoder.items() if one.special]
        return frozenset([*self.tokenizer.all_special_ids, *added])

    @cached_property
    def reasoning_tokens(self) -> dict[int, str]:
        """The tokens that mark its reasoning. They stay in a reply even if they are special."""
        added = {token: one.content for token, one in self.tokenizer.added_tokens_decoder.items()}
        tags, ends = tags_among(set(added.values())), self.end_tokens
        return {token: text for token, text in added.items() if text in tags and token not in ends}

    @cached_property
    def _unshown(self) -> frozenset[int]:
        return (self.end_tokens | self._special_tokens) - self.reasoning_tokens.keys()

    def text_of(self, reply: Sequence[int]) -> str:
        return str(self.tokenizer.decode([token for token in reply if token not in self._unshown]))
