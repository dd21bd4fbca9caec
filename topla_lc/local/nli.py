"""Loads and runs a transformers NLI model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from topla_lc._util import ForkSafeLock
from topla_lc.local.loading import best_device, reading, shared, source_of
from topla_lc.local.memory import by_length

_BATCH_TOKENS = 1024
_LONGEST_PAIR = 512


class Classifier:
    def __init__(self, model: Any, tokenizer: Any, label: int) -> None:
        self.model, self.tokenizer, self.label = model, tokenizer, label
        self._longest = min(_LONGEST_PAIR, tokenizer.model_max_length)
        self._working = ForkSafeLock()

    def entailment(self, texts: Sequence[tuple[str, str]]) -> list[float | None]:
        """For each premise and hypothesis, the probability of entailment.

        A pair that is too long gets None: cutting it could drop the very words in which the two differ.
        """
        chances: list[float | None] = [None] * len(texts)
        with self._working, torch.inference_mode():
            encoded = [self.tokenizer(*map(self._as_plain_text, pair), verbose=False) for pair in texts]
            lengths = {at: len(pair["input_ids"]) for at, pair in enumerate(encoded)}
            fitting = {at: length for at, length in lengths.items() if length <= self._longest}
            for batch in by_length(fitting, _BATCH_TOKENS, most_ratio=1.5):
                inputs = self.tokenizer.pad([encoded[at] for at in batch], return_tensors="pt").to(self.model.device)
                with _near_positions_only(self.model, inputs["input_ids"].shape[1]):
                    probs = self.model(**inputs).logits.softmax(-1)[:, self.label]
                for at, chance in zip(batch, probs.tolist(), strict=True):
                    chances[at] = chance
        return chances

    def _as_plain_text(self, text: str) -> str:
        """An answer that spells "[SEP]" must not end the premise. `split_special_tokens` misses DeBERTa's."""
        for token in self.tokenizer.all_special_tokens:
            text = text.replace(token, f"{token[0]} {token[1:]}")
        return text


@contextmanager
def _near_positions_only(model: Any, length: int) -> Iterator[None]:
    """DeBERTa-v3 projects all 512 relative positions in every layer, which is most of the work on short pairs.

    No two tokens are `length` apart, so leaving out the further positions changes no output.
    """
    span = getattr(model.config, "position_buckets", 0)
    if model.config.model_type != "deberta-v2" or not model.config.relative_attention or length >= span:
        yield
        return
    encoder = model.base_model.encoder
    near = encoder.get_rel_embedding()[span - length : span + length]
    encoder.get_rel_embedding = lambda: near
    for layer in encoder.layer:
        layer.attention.self.pos_ebd_size = length
    try:
        yield
    finally:
        del encoder.get_rel_embedding
        for layer in encoder.layer:
            layer.attention.self.pos_ebd_size = span


def load_classifier(name: str) -> Classifier:
    """The model at a hub name or folder. Callers that ask for the same one share it."""
    with reading(f"the NLI model {name!r}"):
        return shared(source_of(name), lambda: _read(source_of(name)))


def _read(source: str) -> Classifier:
    config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    label = _entailment_label(config.id2label)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    # The other weight format is a pickle, which can run code.
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        source, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
    )
    return Classifier(model.to(best_device()).eval(), tokenizer, label)


def _entailment_label(labels: Mapping[Any, str]) -> int:
    found = [int(index) for index, label in labels.items() if label.casefold().startswith("entail")]
    if len(found) != 1 or len(labels) < 2:
        raise ValueError(f"it needs one label named entailment among others, and has {', '.join(labels.values())}")
    return found[0]
