"""Converts a SmolLM2 model to an 8-bit GGUF file for llama-server.

python scripts/make_gguf.py HuggingFaceTB/SmolLM2-135M-Instruct smol.gguf
"""

import argparse
import json
import os
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from safetensors import safe_open

QUANTISATION = gguf.GGMLQuantizationType.Q8_0
NEEDED_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


def convert(model: str, target: Path) -> None:
    """`model` is a hub name or a folder. `target` appears whole or not at all."""
    folder = Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=NEEDED_FILES))
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    if config.get("model_type") != "llama":
        raise SystemExit(f"{model} is not of SmolLM2's architecture")
    target.parent.mkdir(parents=True, exist_ok=True)
    unfinished = target.with_name(f"{target.name}.{os.getpid()}.part")
    writer = gguf.GGUFWriter(unfinished, arch="llama")
    try:
        add_shape(writer, config)
        add_tokenizer(writer, folder)
        add_weights(writer, folder, config)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        unfinished.replace(target)
    finally:
        unfinished.unlink(missing_ok=True)


def add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(float(config.get("rope_parameters", config)["rope_theta"]))


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    token_by_id = {index: token for token, index in tokenizer["model"]["vocab"].items()}
    control_ids = {added["id"] for added in tokenizer["added_tokens"]}
    ids = range(len(token_by_id))
    writer.add_tokenizer_model("gpt2")  # llama.cpp's name for any byte-level BPE.
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([token_by_id[index] for index in ids])
    writer.add_token_types([gguf.TokenType.CONTROL if index in control_ids else gguf.TokenType.NORMAL for index in ids])
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)  # With the chat template.


def add_weights(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    gguf_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    with safe_open(folder / "model.safetensors", framework="pt") as weights:  # NumPy has no bfloat16.
        for name in weights.offset_keys():
            values = weights.get_tensor(name).float().numpy()
            if name.endswith(("q_proj.weight", "k_proj.weight")):
                values = pair_rotary_rows(values, head_size)
            gguf_name = f"{gguf_names[name.removesuffix('.weight')]}.weight"
            if values.ndim == 1:
                writer.add_tensor(gguf_name, values)
            else:
                writer.add_tensor(gguf_name, gguf.quantize(values, QUANTISATION), raw_dtype=QUANTISATION)


def pair_rotary_rows(projection: NDArray[np.float32], head_size: int) -> NDArray[np.float32]:
    """transformers rotates a head's row i with row i + head_size / 2, and llama.cpp rotates neighbours."""
    within_head = np.arange(head_size).reshape(2, -1).T.ravel()
    head_starts = np.arange(0, len(projection), head_size)
    return projection[np.add.outer(head_starts, within_head).ravel()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Convert a SmolLM2 model to an 8-bit GGUF file.")
    parser.add_argument("model", help="a hub name or a folder")
    parser.add_argument("target", type=Path, help="the file to write")
    arguments = parser.parse_args()
    convert(arguments.model, arguments.target)
