"""The five ways to bring the models' tokens into one space.

Four send each of an assistant's tokens to one of the main model's. They agree on tokens with equal bytes and on end
tokens, and differ on the rest, the unshared tokens. In the fifth, DeePEn's relative space, each token is a
distribution over anchors, tokens that the whole team shares.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein, Prefix
from torch import Tensor
from torch.nn.functional import normalize

from topla_lc.errors import UsageError
from topla_lc.local.core.token_map import TokenMap, TopTokens
from topla_lc.local.core.vocabulary import Vocabulary

ROWS_AT_ONCE = 256  # Keeps a block of a vocabulary-by-vocabulary matrix near 50 MB.
MOST_ANCHORS = 8192
ANCHORS_PER_TOKEN = 16
COSINE_TEMPERATURE = 0.1
SEARCH_STEPS = 5


class Directions:
    """Centred and normalised embeddings. Without centring, a direction that all share would dominate the cosines."""

    def __init__(self, embeddings: Tensor) -> None:
        self._embeddings = embeddings.detach()
        self._mean = self._embeddings.mean(0, dtype=torch.float32)

    def of(self, tokens: Sequence[int]) -> Tensor:
        """(tokens, d). Worked out on demand, as a copy of the whole table can take gigabytes."""
        rows = self._embeddings[list(tokens)].float().sub_(self._mean)
        return normalize(rows, dim=1, out=rows)


def gac(source: Vocabulary, main: Vocabulary) -> TokenMap:
    """Unshared tokens lose their mass."""
    return _align(source, main, lambda unshared: [None] * len(unshared))


def unite(source: Vocabulary, main: Vocabulary) -> TokenMap:
    """An unshared token goes to the first piece into which the main tokenizer splits it."""
    return _align(source, main, lambda unshared: main.first_pieces([source.pieces[token] for token in unshared]))


def mined(source: Vocabulary, main: Vocabulary) -> TokenMap:
    """An unshared token goes to the one at the least edit distance; among those, to the one that starts most alike."""
    candidates = list(main.ids)

    def closest(unshared: Sequence[int]) -> list[int | None]:
        pieces = [source.pieces[token] for token in unshared]
        distances = process.cdist(
            pieces, candidates, scorer=Levenshtein.distance, dtype=np.int32, workers=torch.get_num_threads()
        )
        ties = ([candidates[i] for i in np.flatnonzero(row == row.min())] for row in distances)
        return [
            main.ids[max(tied, key=lambda candidate: Prefix.similarity(piece, candidate))]
            for piece, tied in zip(pieces, ties, strict=True)
        ]

    return _align(source, main, closest)


def eva(source: Vocabulary, main: Vocabulary, source_embeddings: Tensor, main_embeddings: Tensor) -> TokenMap:
    """An unshared token goes to the one nearest by cosine, once the shared tokens' embeddings are rotated to match."""
    shared = shared_pieces([source, main])
    ours, theirs = Directions(source_embeddings[: len(source)]), Directions(main_embeddings[: len(main)])
    turn = orthogonal_map(ours.of([source.ids[p] for p in shared]), theirs.of([main.ids[p] for p in shared]))
    candidates = list(main.ids.values())
    candidate_rows = theirs.of(candidates)

    def nearest(unshared: Sequence[int]) -> list[int | None]:
        cosines = ours.of(unshared).to(turn.device) @ turn @ candidate_rows.T
        return [candidates[index] for index in cosines.argmax(1).tolist()]

    return _align(source, main, nearest)


def orthogonal_map(source: Tensor, target: Tensor) -> Tensor:
    """The Procrustes solution W, (d, e), that takes `source` (tokens, d) closest to `target` (tokens, e)."""
    left, _, right = torch.linalg.svd(source.to(target.device).T @ target, full_matrices=False)
    turn: Tensor = left @ right
    return turn


def shared_pieces(vocabularies: Sequence[Vocabulary]) -> list[bytes]:
    """The bytes that are one token in every vocabulary, in the first one's order."""
    shared = [piece for piece in vocabularies[0].ids if all(piece in other.ids for other in vocabularies[1:])]
    if not shared:
        raise UsageError("the models share no tokens, so their embeddings cannot be aligned; try alignment 'mined'")
    return shared


def _align(source: Vocabulary, main: Vocabulary, place: Callable[[Sequence[int]], Sequence[int | None]]) -> TokenMap:
    targets = [main.end if token in source.ends else main.ids.get(piece) for token, piece in enumerate(source.pieces)]
    unshared = [token for token, piece in enumerate(source.pieces) if piece and targets[token] is None]
    for start in range(0, len(unshared), ROWS_AT_ONCE):
        block = unshared[start : start + ROWS_AT_ONCE]
        for token, target in zip(block, place(block), strict=True):
            targets[token] = target
    return TokenMap.one_to_one(targets)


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
