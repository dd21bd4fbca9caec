"""Tiny checkpoints of the kinds of model that people run."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers

from tests.local.core import tiny

GROUPED = {"intermediate_size": 64, "num_key_value_heads": 2}
ROPE_SWITCH = 28
_MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 4, "mamba_chunk_size": 8}
_DELTA = {
    **GROUPED,
    **{"head_dim": 8, "layer_types": ["linear_attention", "full_attention"]},
    **{"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 2},
}
_LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [2.0, 3.0, 5.0, 8.0]}

RECURRENT: dict[str, dict[str, Any]] = {
    "mamba": {"state_size": 4},
    "lfm2": {**GROUPED, "layer_types": ["conv", "full_attention"]},
    "qwen3_next": {**_DELTA, "mlp_only_layers": [0, 1]},
    "qwen3_5_text": _DELTA,
    "granitemoehybrid": {
        **{**GROUPED, **_MAMBA, "layer_types": ["mamba", "attention"]},
        **{"num_local_experts": 0, "shared_intermediate_size": 64},
    },
    "falcon_h1": {**GROUPED, **_MAMBA, "mamba_d_ssm": 64},
    "recurrent_gemma": {**GROUPED, "num_hidden_layers": 3, "lru_width": 32, "head_dim": 8},
    "rwkv": {"attention_hidden_size": 32, "intermediate_size": 64},
}
ARCHITECTURES: dict[str, dict[str, Any]] = {
    "llama": GROUPED,
    "gpt2": {},
    "gpt_neox": {"intermediate_size": 64},
    "opt": {"ffn_dim": 64, "word_embed_proj_dim": 32, "init_std": 0.5},
    "mistral": {**GROUPED, "sliding_window": 6},
    "gemma2": {**GROUPED, "sliding_window": 6, "head_dim": 8},
    "mixtral": {**GROUPED, "num_local_experts": 3},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 6},
    "falcon": {"alibi": True},
    "bloom": {},
    "phi3": {**GROUPED, "original_max_position_embeddings": ROPE_SWITCH, "rope_parameters": _LONG_ROPE},
    "mistral3": {**GROUPED, "head_dim": 8},
    **RECURRENT,
}
# Those that differ in more than their attention, in ways that a member must know of.
UNUSUAL = ["phi3", "mistral3", *RECURRENT]


def save(folder: Path, kind: str, tokenizer: Any = None, **settings: Any) -> str:
    tokenizer, settings = tokenizer or tiny.byte_level(300), json.loads(json.dumps(ARCHITECTURES[kind])) | settings
    if kind != "mistral3":
        return tiny.save_model(folder, kind, tokenizer, **settings)
    text = transformers.AutoConfig.from_pretrained(tiny.save_model(folder, "mistral", tokenizer, **settings))
    eyes = {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "image_size": 28,
    }
    config = transformers.Mistral3Config(text_config=text.to_dict(), vision_config=eyes, image_token_index=0)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    return str(folder)


def amend(folder: str, file: str, **settings: Any) -> None:
    path = Path(folder, file)
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
