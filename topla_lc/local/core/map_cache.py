"""Keeps token maps on disk, under a hash of all that they were built from."""

import hashlib
import os
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from topla_lc.errors import ToplaWarning, one_line
from topla_lc.local.core.token_map import TokenMap

_VERSION = "1"  # Raise it when a builder's output changes.


def cache_folder() -> Path:
    if chosen := os.environ.get("TOPLA_CACHE_DIR"):
        return Path(chosen).expanduser() / "alignments"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "topla_lc" / "alignments"


def tensor_digest(*tensors: Tensor) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def cached_map(kind: str, sources: Sequence[str], build: Callable[[], TokenMap]) -> TokenMap:
    """The stored map for these digests. One that is missing or damaged is built and stored."""
    key = hashlib.sha256(" ".join([_VERSION, *sources]).encode()).hexdigest()[:32]
    path = cache_folder() / f"{kind}-{key}.safetensors"
    if (stored := _read(path)) is not None:
        return stored
    built = build().to(torch.device("cpu"))
    try:
        _write(path, built)
    except OSError as error:
        message = f"the {kind} alignment cannot be cached ({one_line(error)}); set TOPLA_CACHE_DIR to a writable folder"
        warnings.warn(message, ToplaWarning, stacklevel=2)
    return built


def _read(path: Path) -> TokenMap | None:
    try:
        with safe_open(path, framework="pt") as file:
            stored = TokenMap(file.get_tensor("targets").clone(), file.get_tensor("shares").clone())
            return stored if file.metadata() == {"digest": tensor_digest(*stored)} else None
    except (OSError, SafetensorError):
        return None


def _write(path: Path, built: TokenMap) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        whole = Path(folder) / path.name
        whole.write_bytes(save(built._asdict(), metadata={"digest": tensor_digest(*built)}))
        whole.replace(path)
