from typing import NamedTuple

import pytest

from tests.local.architectures import GROUPED
from tests.local.core import tiny
from topla_lc.local.loaded import LoadedModel
from topla_lc.local.loading import load_model


class Folders(NamedTuple):
    chat: str
    """Byte-level, one token to a digit, with a chat template."""
    base: str
    """Byte-level, with no template and with padded embeddings."""
    pieces: str
    """SentencePiece with byte fallback, and a template that does not end in a space."""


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
