"""The space in which the models' distributions are combined: the main vocabulary, or DeePEn's anchors.

Its token maps are kept on disk, under a hash of all that they were built from.
"""

import hashlib
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from topla_lc._util import replacing
from topla_lc.errors import StorageError, ToplaWarning, one_line
from topla_lc.local.core import alignment
from topla_lc.local.core.settings import AlignmentName
from topla_lc.local.core.token_map import TokenMap
from topla_lc.local.core.vocabulary import Vocabulary

_BY_BYTES = {"gac": alignment.gac, "unite": alignment.unite, "mined": alignment.mined}
_VERSION = "1"  # Raise it when a builder's output changes.


@dataclass(frozen=True)
class FusionSpace:
    size: int
    assistant_maps: Sequence[TokenMap]
    main_map: TokenMap | None = None
    """None where the space is the main vocabulary itself."""


def build_space(
    name: AlignmentName, vocabularies: Sequence[Vocabulary], embeddings: Sequence[Tensor], device: torch.device
) -> FusionSpace:
    """Both sequences have the main model first. Maps come from the disk cache where it has them."""
    main, *assistants = vocabularies
    if not assistants:
        return FusionSpace(len(main), [])
    if name == "deepen":
        return _relative_space(vocabularies, embeddings, device)
    maps = []
    for source, source_embeddings in zip(assistants, embeddings[1:], strict=True):
        digests = [source.digest, main.digest]
        if name == "eva":
            digests.append(tensor_digest(source_embeddings, embeddings[0]))
            build = partial(alignment.eva, source, main, source_embeddings, embeddings[0])
        else:
            build = partial(_BY_BYTES[name], source, main)
        maps.append(cached_map(name, digests, build).to(device))
    return FusionSpace(len(main), maps)


def _relative_space(
    vocabularies: Sequence[Vocabulary], embeddings: Sequence[Tensor], device: torch.device
) -> FusionSpace:
    anchors = alignment.choose_anchors(vocabularies)
    main_map, *assistant_maps = [
        cached_map(
            "deepen",
            [vocabulary.digest, tensor_digest(rows), repr(anchors)],
            partial(alignment.relative_map, vocabulary, rows, anchors),
        ).to(device)
        for vocabulary, rows in zip(vocabularies, embeddings, strict=True)
    ]
    return FusionSpace(len(anchors) + 1, assistant_maps, main_map)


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
        with replacing(path, is_private=False) as temporary:
            temporary.write_bytes(save(built._asdict(), metadata={"digest": tensor_digest(*built)}))
    except (OSError, StorageError) as error:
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
