"""DeePEn's relative space: each token is a distribution over anchors, tokens that the whole team shares."""

from collections.abc import Sequence

import torch
from torch import Tensor

from topla_lc.local.core.alignment import ROWS_AT_ONCE, Directions, shared_pieces
from topla_lc.local.core.token_map import TokenMap, TopTokens
from topla_lc.local.core.vocabulary import Vocabulary

MOST_ANCHORS = 8192
ANCHORS_PER_TOKEN = 16
COSINE_TEMPERATURE = 0.1
SEARCH_STEPS = 5


def choose_anchors(vocabularies: Sequence[Vocabulary]) -> list[bytes]:
    """The first shared tokens: tokenizers number their commonest tokens first."""
    return shared_pieces(vocabularies)[:MOST_ANCHORS]


def relative_map(vocabulary: Vocabulary, embeddings: Tensor, anchors: Sequence[bytes]) -> TokenMap:
    """Spreads each token over its nearest anchors by a softmax of cosines. End tokens share one further column."""
    directions = Directions(embeddings[: len(vocabulary)])
    anchor_rows = directions.of([vocabulary.ids[piece] for piece in anchors])
    # Filled in place: small results kept between large blocks would stop the allocator from reusing those.
    cosines = anchor_rows.new_empty(len(vocabulary), min(ANCHORS_PER_TOKEN, len(anchors)))
    targets = torch.empty_like(cosines, dtype=torch.long)
    for start in range(0, len(vocabulary), ROWS_AT_ONCE):
        block = slice(start, start + ROWS_AT_ONCE)
        rows = directions.of(range(len(vocabulary))[block])
        cosines[block], targets[block] = (rows @ anchor_rows.T).topk(cosines.shape[1])
    targets[sorted(vocabulary.ends)] = len(anchors)
    return TokenMap(targets, (cosines / COSINE_TEMPERATURE).softmax(1))


def search_back(fused: Tensor, main: TopTokens, main_map: TokenMap) -> TopTokens:
    """Moves the main model's distribution p so that p R nears `fused`, (positions, anchors + 1).

    Each step is an EM update, which lowers KL(fused, p R) with no step size to tune and keeps p a distribution.
    """
    tiny = torch.finfo(fused.dtype).tiny
    for _ in range(SEARCH_STEPS):
        parts = main_map.carry(main)
        explained = parts.dense(fused.shape[1]).gather(1, parts.tokens)
        claimed = parts.probs / explained.clamp(min=tiny) * fused.gather(1, parts.tokens)
        probs = claimed.unflatten(1, (main.probs.shape[1], -1)).sum(2)  # type: ignore[no-untyped-call]
        main = TopTokens(main.tokens, probs / probs.sum(1, keepdim=True).clamp(min=tiny))
    return main
