from collections.abc import Iterator
from typing import NamedTuple

import pytest
import torch

from tests.local.core import tiny
from topla_lc.local.loading import LoadedModel, load_model

GROUPED = {"intermediate_size": 64, "num_key_value_heads": 2}


class Folders(NamedTuple):
    chat: str
    """Byte-level, one token to a digit, with a chat template."""
    base: str
    """Byte-level, with no template and with padded embeddings."""
    pieces: str
    """SentencePiece with byte fallback, and a template that does not end in a space."""


@pytest.fixture(scope="package", autouse=True)
def own_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOPLA_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="package", params=["cpu", "cuda"])
def device(request: pytest.FixtureRequest) -> str:
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return request.param


@pytest.fixture(scope="package")
def folders(tmp_path_factory: pytest.TempPathFactory) -> Folders:
    root = tmp_path_factory.mktemp("models")
    chat = tiny.byte_level(400, split_digits=True, template=tiny.CHAT)
    return Folders(
        tiny.save_model(root / "chat", "llama", chat, seed=1, **GROUPED),
        tiny.save_model(root / "base", "gpt2", tiny.byte_level(470), seed=2, padding=42, hidden_size=48),
        tiny.save_model(root / "pieces", "llama", tiny.sentencepiece(430, template=tiny.INSTRUCT), seed=3, **GROUPED),
    )


@pytest.fixture(scope="package")
def models(folders: Folders, device: str) -> list[LoadedModel]:
    return [load_model(folder, device=device, dtype="float32") for folder in folders]
