"""The network that training starts from: an LED checkpoint, or a BART one made into one, with markers added."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
import transformers
from torch import Tensor

from topla_lc._util import MAX_FUSER_TOKENS
from topla_lc.errors import UsageError
from topla_lc.local.loading import read_model, reading, source_of
from topla_lc.local.summary.layout import FEWEST_TOKENS_OF_A_REPLY, Layout
from topla_lc.local.summary.model import Led, config_from, network_from, plain_tokenizer, weights_of

_WINDOW = 1024
_BART_POSITION_OFFSET = 2
_PROJECTIONS = {"q_proj": "query", "k_proj": "key", "v_proj": "value"}


def checked_limit(name: str, members: int, limit: int | None) -> int:
    """The longest input, in tokens. It checks the base model without loading weights, so a mistake fails early."""
    with reading(f"the base model {name!r}"):
        config, _ = transformers.PreTrainedConfig.get_config_dict(source_of(name))
    if (kind := config.get("model_type")) not in ("led", "bart"):
        raise UsageError(f"the base model must be an LED or a BART, and {name!r} is {kind or 'no model'}")
    if kind == "bart" and config.get("scale_embedding"):
        raise UsageError(f"{name!r} scales its embeddings, which an LED cannot")
    if not _has_a_tokenizer(name):
        raise UsageError(f"the base model {name!r} has no tokenizer: save one beside its weights")
    most = min(config.get("max_encoder_position_embeddings", MAX_FUSER_TOKENS), MAX_FUSER_TOKENS)
    fewest = FEWEST_TOKENS_OF_A_REPLY * (members + 1)
    if not fewest <= (limit or most) <= most:
        raise UsageError(f"an input must have room for {fewest} to {most} tokens, not {limit or most}")
    return int(limit or most)


def _has_a_tokenizer(name: str) -> bool:
    """Where the files are missing, transformers makes one up from the special tokens alone."""
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source_of(name), trust_remote_code=False)
    except (OSError, ValueError, TypeError):
        return False
    return len(tokenizer) > len(tokenizer.all_special_ids)


def start_from(name: str, members: int, limit: int | None, seed: int) -> Led:
    limit = checked_limit(name, members, limit)
    base = read_model(name, torch.device("cpu"), torch.float32)
    config = base.model.config.to_dict()
    if config["model_type"] == "bart":
        config, weights = config | _led_settings(config), dict(_led_weights(base.model.state_dict()))
    else:
        weights = weights_of(base.model)
    tokenizer = plain_tokenizer(base.tokenizer.backend_tokenizer.to_str())
    words = len(weights["led.shared.weight"])
    if tokenizer.get_vocab_size() > words:
        raise UsageError(f"the tokenizer of {name!r} has more tokens than its model")
    markers = 2 * (members + 1)
    weights |= _with_markers(weights, markers, seed)
    network = network_from(config_from(config | {"vocab_size": words + markers}), weights)
    layout = Layout(tokenizer, config["bos_token_id"], config["eos_token_id"], words, limit)
    return Led(network, layout)


def _led_settings(bart: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "attention_window": _WINDOW,
        "max_encoder_position_embeddings": MAX_FUSER_TOKENS,
        "max_decoder_position_embeddings": bart["max_position_embeddings"],
    }


def _led_weights(bart: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    for name, tensor in bart.items():
        if name == "lm_head.weight" or name.endswith("embed_tokens.weight"):
            continue
        name = name.replace("model.", "led.", 1)
        layer, _, part = name.partition(".self_attn.")
        projection, _, kind = part.partition(".")
        if name.endswith("embed_positions.weight"):
            learned = tensor[_BART_POSITION_OFFSET:]
            count = MAX_FUSER_TOKENS if ".encoder." in name else len(learned)
            yield name, learned[torch.arange(count) % len(learned)]
        elif ".encoder." not in name or not part:
            yield name, tensor
        elif projection == "out_proj":
            yield f"{layer}.self_attn.output.{kind}", tensor
        else:
            for reach in ("", "_global"):
                yield f"{layer}.self_attn.longformer_self_attn.{_PROJECTIONS[projection]}{reach}.{kind}", tensor.clone()


def _with_markers(weights: Mapping[str, Tensor], count: int, seed: int) -> dict[str, Tensor]:
    """Add marker embeddings with the spread of the words' own. A few hundred steps would not separate equal ones."""
    words, bias = weights["led.shared.weight"], weights["final_logits_bias"]
    noise = torch.randn(count, words.shape[1], generator=torch.Generator().manual_seed(seed))
    return {
        "led.shared.weight": torch.cat([words, words.mean(0) + words.std(0) * noise]),
        "final_logits_bias": torch.cat([bias, bias.new_zeros(1, count)], 1),
    }
