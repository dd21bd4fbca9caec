"""Cached, batched logits against one uncached pass for each query, over many architectures."""

import random
from pathlib import Path

import pytest
import torch

from tests.local.architectures import ARCHITECTURES, RECURRENT, save
from topla_lc.local.core.packing import Query
from topla_lc.local.core.readers import LogitsReader, make_reader
from topla_lc.local.loaded import LoadedModel
from topla_lc.local.loading import load_model


def assert_right(reader: LogitsReader, loaded: LoadedModel, queries: list[Query]) -> None:
    with torch.inference_mode():
        found = reader.logits(queries)
        for logits, (_, tokens) in zip(found, queries, strict=True):
            expected = loaded.model(torch.tensor([tokens], device=loaded.device), use_cache=False).logits[0, -1]
            torch.testing.assert_close(logits, expected, atol=5e-3, rtol=1e-3)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_rows_that_grow_shrink_fork_and_rest(tmp_path: Path, device: str, kind: str) -> None:
    folder = save(tmp_path, kind)
    loaded, draw = load_model(folder, device=device, dtype="float32"), random.Random(0)
    opening = draw.choices(range(300), k=24)
    texts, reader = [list(opening) for _ in range(4)], make_reader(loaded, 4)
    assert reader.can_rewind == (kind not in RECURRENT)
    for _ in range(8 if reader.can_rewind else 3):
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


def test_a_shared_model_is_not_patched_during_a_pass(models: list[LoadedModel]) -> None:
    model, seen = models[0].model, []

    def attributes() -> list[set[str]]:
        return [set(vars(module)) for module in model.modules()]

    before = attributes()
    with torch.inference_mode(), model.register_forward_pre_hook(lambda *_: seen.append(attributes())):
        make_reader(models[0], 2).logits([(0, [5]), (1, list(range(10, 30)))])
    assert seen == [before]
