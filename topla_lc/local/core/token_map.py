"""Sparse distributions, and the sparse maps that carry them from one vocabulary to another."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class TopTokens(NamedTuple):
    """Distributions given by their likeliest tokens. Both tensors are (positions, k)."""

    tokens: Tensor
    probs: Tensor

    @classmethod
    def of(cls, logits: Tensor, top_k: int | None) -> "TopTokens":
        """Logits (positions, vocabulary), cut to their top k and renormalised."""
        if top_k is None or top_k >= logits.shape[1]:
            return cls(torch.arange(logits.shape[1], device=logits.device).expand_as(logits), logits.float().softmax(1))
        top = logits.topk(top_k)
        return cls(top.indices, top.values.float().softmax(1))

    def to(self, device: torch.device) -> "TopTokens":
        return TopTokens(self.tokens.to(device), self.probs.to(device))

    def best(self) -> Tensor:
        """(positions,): the likeliest token, where no token's mass is split between columns."""
        return self.tokens.gather(1, self.probs.argmax(1, keepdim=True))[:, 0]

    def dense(self, size: int) -> Tensor:
        """(positions, size). The mass of a token that is listed twice adds up."""
        return self.probs.new_zeros(len(self.probs), size).scatter_add_(1, self.tokens, self.probs)


class TokenMap(NamedTuple):
    """The paper's matrix A, by rows: token v sends `shares[v, j]` of its mass to `targets[v, j]`."""

    targets: Tensor
    shares: Tensor

    @classmethod
    def one_to_one(cls, targets: Sequence[int | None]) -> "TokenMap":
        """A token whose target is None loses its mass."""
        listed = torch.tensor([-1 if target is None else target for target in targets])[:, None]
        return cls(listed.clamp(min=0), (listed >= 0).float())

    def to(self, device: torch.device) -> "TokenMap":
        return TokenMap(self.targets.to(device), self.shares.to(device))

    def carry(self, source: TopTokens) -> TopTokens:
        """p A: (positions, k) becomes (positions, k * targets per token)."""
        probs = source.probs[..., None] * self.shares[source.tokens]
        return TopTokens(self.targets[source.tokens].flatten(1), probs.flatten(1))


def side_by_side(distributions: Sequence[TopTokens], size: int) -> tuple[Tensor, Tensor]:
    """Several models' distributions over one vocabulary, in shared columns that skip the tokens that none lists.

    Returns each column's token, (positions, columns), and the probabilities, (positions, models, columns). Columns
    that are left over hold no mass.
    """
    listed = torch.cat([each.tokens for each in distributions], 1)
    if listed.shape[1] >= size:
        everything = torch.arange(size, device=listed.device).expand(len(listed), -1)
        return everything, torch.stack([each.dense(size) for each in distributions], 1)
    ordered = listed.sort(1).values
    probs = [TopTokens(torch.searchsorted(ordered, each.tokens.contiguous()), each.probs) for each in distributions]
    return ordered, torch.stack([each.dense(listed.shape[1]) for each in probs], 1)
