"""Lays out queries, each a row and the tokens after which its logits are wanted, as the inputs of a forward pass."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from topla_lc.local.prompts import shared_length

Query = tuple[int, list[int]]


class QueryTree:
    """The queries of one row that one pass answers.

    The last query is the trunk, which stays in the cache. The others are prefixes of it, or fork from it: a text that
    ends in "1" is not a prefix, in tokens, of one that ends in "16". The forks' tails are read after the trunk.
    """

    def __init__(self, row: int, queries: dict[int, list[int]]) -> None:
        self.row, self.trunk = row, queries[max(queries)]
        self.tokens = list(self.trunk)
        """The trunk, then each tail."""
        self.answered_at: dict[int, int] = {}
        """By each query's index, where in `tokens` its last token is."""
        self.forks: list[tuple[int, range]] = []
        """How much of the trunk each tail follows, and where in `tokens` it is."""
        self.reusable = len(self.trunk)
        """How much of the trunk may come from the cache, which holds no logits."""
        for index, query in queries.items():
            shared = shared_length(query, self.trunk)
            self.reusable = min(self.reusable, shared, len(query) - 1)
            self.answered_at[index] = shared - 1
            if tail := query[shared:]:
                self.forks.append((shared, range(len(self.tokens), len(self.tokens) + len(tail))))
                self.tokens += tail
                self.answered_at[index] = len(self.tokens) - 1


def waves(queries: Sequence[Query], can_fork: bool) -> list[list[QueryTree]]:
    """Queries as runs, with at most one run of a row in each wave. With forks, one wave holds them all."""
    by_row: dict[int, list[dict[int, list[int]]]] = {}
    for index, (row, tokens) in enumerate(queries):
        runs = by_row.setdefault(row, [{}])
        if not can_fork and any(tokens[: len(earlier)] != earlier for earlier in runs[-1].values()):
            runs.append({})
        runs[-1][index] = tokens
    depth = max(map(len, by_row.values()))
    return [[QueryTree(row, runs[wave]) for row, runs in by_row.items() if wave < len(runs)] for wave in range(depth)]


@dataclass
class PackedInputs:
    """One pass. The past is padded on the left, and the new tokens, (rows, width), on the right."""

    tokens: Tensor
    positions: Tensor
    is_wanted: Tensor
    mask: Tensor
    """(rows, past + width), or with forks an additive mask of (rows, 1, width, past + width)."""
    answers: dict[int, int]
    """By each query's index, which of the wanted tokens answers it."""


def pack(runs: Sequence[QueryTree], known: Sequence[int], dtype: torch.dtype) -> PackedInputs:
    """`known` says how many tokens of each run are in the cache."""
    new = [run.tokens[start:] for run, start in zip(runs, known, strict=True)]
    past, width = max(known), max(map(len, new))
    tokens = torch.tensor([row + row[-1:] * (width - len(row)) for row in new])
    is_real = torch.arange(width) < torch.tensor([len(row) for row in new])[:, None]
    starts = torch.tensor(known)[:, None]
    positions = (starts + torch.arange(width)) * is_real
    mask = torch.arange(past + width) >= past - starts
    if any(run.forks for run in runs):
        sees = mask[:, None] & (torch.arange(past + width) <= past + torch.arange(width)[:, None])
        for place, (run, start) in enumerate(zip(runs, known, strict=True)):
            for shared, tail in run.forks:
                slots = slice(tail.start - start, tail.stop - start)
                sees[place, slots, past + shared - start : past + slots.start] = False
                positions[place, slots] = torch.arange(shared, shared + len(tail))
        mask = torch.zeros(sees.shape, dtype=dtype).masked_fill(~sees, torch.finfo(dtype).min)[:, None]
    else:
        mask = mask.long()
    slot_of = {
        index: place * width + at - known[place]
        for place, run in enumerate(runs)
        for index, at in run.answered_at.items()
    }
    wanted = sorted(set(slot_of.values()))
    is_wanted = torch.zeros_like(is_real)
    is_wanted.view(-1)[wanted] = True
    return PackedInputs(tokens, positions, is_wanted, mask, {i: wanted.index(slot) for i, slot in slot_of.items()})
