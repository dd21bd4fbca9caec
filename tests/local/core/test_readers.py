"""Cached, batched logits against one uncached pass for each query, over many architectures."""

import random
from pathlib import Path
from typing import Any

import pytest
import torch
from transformers.pytorch_utils import Conv1D

from tests.local.core import tiny
from tests.local.core.conftest import GROUPED
from topla_lc.local.core import cpu_layers
from topla_lc.local.core.packing import Query
from topla_lc.local.core.readers import Reader, make_reader
from topla_lc.local.loading import LoadedModel, load_model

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
    "mamba": {"state_size": 4},
    "lfm2": {**GROUPED, "layer_types": ["conv", "full_attention"]},
}


def assert_right(reader: Reader, loaded: LoadedModel, queries: list[Query]) -> None:
    with torch.inference_mode():
        found = reader.logits(queries)
        for logits, (_, tokens) in zip(found, queries, strict=True):
            expected = loaded.model(torch.tensor([tokens], device=loaded.device), use_cache=False).logits[0, -1]
            torch.testing.assert_close(logits, expected, atol=5e-3, rtol=1e-3)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_rows_that_grow_shrink_fork_and_rest(tmp_path: Path, device: str, kind: str) -> None:
    folder = tiny.save_model(tmp_path, kind, tiny.byte_level(300), **ARCHITECTURES[kind])
    loaded, draw = load_model(folder, device=device, dtype="float32"), random.Random(0)
    opening = draw.choices(range(300), k=24)
    texts, reader = [list(opening) for _ in range(4)], make_reader(loaded, 4)
    assert reader.can_rewind == (kind not in ("mamba", "lfm2"))
    for _ in range(8):
        queries = []
        for row in draw.sample(range(4), draw.randint(2, 4)):
            for _ in range(draw.randint(1, 3)):
                kept = len(texts[row]) - draw.choice([0, 0, 1, 3])
                texts[row] = texts[row][:kept] + draw.choices(range(300), k=draw.choice([0, 1, 2, 9]))
                queries.append((row, texts[row]))
        assert_right(reader, loaded, queries)


def test_only_what_is_new_is_read(models: list[LoadedModel]) -> None:
    loaded, widths = models[0], []
    reader, text = make_reader(loaded, 3), list(range(10, 70))
    with (
        torch.inference_mode(),
        loaded.model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: widths.append(ids[0].shape)),
    ):
        reader.logits([(row, [*text, 100 + row]) for row in range(3)])
        reader.logits([(1, [*text[:-1], 5, 6])])
        reader.logits([(0, [*text, 100, 7]), (0, [*text, 100, 8, 9])])
    assert widths == [(1, 60), (3, 1), (1, 2), (1, 3)]


@pytest.mark.skipif(not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="needs oneDNN")
@pytest.mark.parametrize("outputs", [10, 2**13, 2**15])
def test_thin_products_are_products(outputs: int) -> None:
    generator = torch.Generator().manual_seed(0)
    weight = torch.randn(outputs + 1, 64, generator=generator)
    for count in (2, 3, 4, 5, 8, 13, 32):
        rows = torch.randn(count, 64, generator=generator)
        torch.testing.assert_close(cpu_layers.thin_product(rows, weight), rows @ weight.T, atol=1e-4, rtol=1e-4)


@pytest.mark.skipif(not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="needs oneDNN")
@pytest.mark.parametrize("kind", [torch.nn.Linear, Conv1D])
@pytest.mark.parametrize("shape", [(1, 2), (1, 33), (3, 16), (5, 21)])
def test_large_layers_give_the_same_on_other_kernels(kind, shape, monkeypatch) -> None:
    monkeypatch.setattr(cpu_layers, "blas_is_slow_when_thin", lambda: True)
    torch.manual_seed(0)
    layer = torch.nn.Linear(512, 1030) if kind is torch.nn.Linear else Conv1D(1030, 512)
    inputs = torch.randn(*shape, 512)
    with torch.inference_mode():
        layer.bias.normal_()
        expected = layer(inputs)
        with cpu_layers.CpuLayers(layer).tuned_for(torch.ones(shape, dtype=torch.bool)):
            torch.testing.assert_close(layer(inputs), expected, atol=1e-4, rtol=1e-4)


def test_a_shared_model_is_left_as_it_was_even_after_an_error(models: list[LoadedModel]) -> None:
    model = models[0].model
    with pytest.raises(KeyError), cpu_layers.CpuLayers(model).tuned_for(torch.eye(4, dtype=torch.bool)):
        raise KeyError
    assert not any("forward" in vars(layer) for layer in model.modules())
