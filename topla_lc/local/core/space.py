"""The space in which the models' distributions are combined: the main vocabulary, or DeePEn's anchors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from topla_lc.local.core import alignment, relative
from topla_lc.local.core.map_cache import cached_map, tensor_digest
from topla_lc.local.core.settings import AlignmentName
from topla_lc.local.core.token_map import TokenMap
from topla_lc.local.core.vocabulary import Vocabulary

_BY_BYTES = {"gac": alignment.gac, "unite": alignment.unite, "mined": alignment.mined}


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
    anchors = relative.choose_anchors(vocabularies)
    main_map, *assistant_maps = [
        cached_map(
            "deepen",
            [vocabulary.digest, tensor_digest(rows), repr(anchors)],
            partial(relative.relative_map, vocabulary, rows, anchors),
        ).to(device)
        for vocabulary, rows in zip(vocabularies, embeddings, strict=True)
    ]
    return FusionSpace(len(anchors) + 1, assistant_maps, main_map)
