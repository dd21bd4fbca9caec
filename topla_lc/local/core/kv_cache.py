"""A KV cache whose rows grow, shrink and take turns independently.

transformers wants a batch's past as one block in which all rows end at the same slot. Rows are moved into that shape
only when they have left it, so an ordinary decoding step copies nothing. A row's tokens always lie side by side,
which sliding windows and ALiBi rely on.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer

_SLOTS_PER_GROWTH = 32


class RowCache:
    def __init__(self, rows: int, layers: int) -> None:
        self._layers = layers
        self.tokens: list[list[int]] = [[] for _ in range(rows)]
        """What each row has read."""
        self._row_at = list(range(rows))
        self._first_slot = [0] * rows
        self._stores: dict[int, list[Tensor]] = {}
        """Each layer's keys and values: (rows, heads, slots, head size)."""
        self._block = slice(0, 0)
        self._past = 0

    @property
    def nbytes(self) -> int:
        return sum(store.nbytes for store in self._all_stores())

    def crop(self, row: int, length: int) -> None:
        del self.tokens[row][length:]

    def copy(self, source: int, row: int, length: int) -> None:
        """Give `row` the first `length` tokens of `source`."""
        first, here, there = self._first_slot[source], self._row_at.index(row), self._row_at.index(source)
        for store in self._all_stores():
            store[here, :, :length] = store[there, :, first : first + length]
        self.tokens[row], self._first_slot[row] = self.tokens[source][:length], 0

    def open(self, rows: Sequence[int]) -> tuple[list[int], Cache]:
        """Line up `rows` for one forward pass. Returns their order in the batch, and the cache to pass."""
        self._gather(rows)
        self._past = max(len(self.tokens[row]) for row in rows)
        for place in range(self._block.start, self._block.stop):
            self._shift(place, self._past - len(self.tokens[self._row_at[place]]))
        return self._row_at[self._block], Cache(
            layers=[_PassLayer(self, index, self._past) for index in range(self._layers)]
        )

    def _gather(self, rows: Sequence[int]) -> None:
        places = {self._row_at.index(row) for row in rows}
        start = min(min(places), len(self._row_at) - len(places))
        block = set(range(start, start + len(places)))
        for outside, inside in zip(places - block, block - places, strict=True):
            if self.tokens[self._row_at[outside]] or self.tokens[self._row_at[inside]]:
                for store in self._all_stores():
                    held = store[inside].clone()
                    store[inside] = store[outside]
                    store[outside] = held
            self._row_at[outside], self._row_at[inside] = self._row_at[inside], self._row_at[outside]
        self._block = slice(start, start + len(places))

    def _shift(self, place: int, first: int) -> None:
        row = self._row_at[place]
        old, length = self._first_slot[row], len(self.tokens[row])
        if length and old != first:
            for store in self._all_stores():
                store[place, :, first : first + length] = store[place, :, old : old + length].clone()
        self._first_slot[row] = first

    def _all_stores(self) -> Iterator[Tensor]:
        return (store for pair in self._stores.values() for store in pair)

    def append(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Store a layer's new states for the lined-up rows, and return all of theirs."""
        end = self._past + keys.shape[2]
        if layer not in self._stores:
            self._stores[layer] = [
                new.new_zeros(len(self.tokens), new.shape[1], 0, new.shape[3]) for new in (keys, values)
            ]
        stores = self._stores[layer]
        if (missing := end - stores[0].shape[2]) > 0:
            # Zeros, since a masked slot that held NaN would still spoil attention.
            stores[:] = [torch.nn.functional.pad(store, (0, 0, 0, missing + _SLOTS_PER_GROWTH)) for store in stores]
        stores[0][self._block, :, self._past : end] = keys
        stores[1][self._block, :, self._past : end] = values
        return stores[0][self._block, :, :end], stores[1][self._block, :, :end]


class _PassLayer(DynamicLayer):
    """One layer of the lined-up rows, as a model sees it during a forward pass."""

    def __init__(self, rows: RowCache, index: int, past: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._rows, self._index, self._length = rows, index, past

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        self.keys, self.values = self._rows.append(self._index, key_states, value_states)
        self.is_initialized, self._length = True, self.keys.shape[2]
        return self.keys, self.values

    def get_seq_length(self) -> int:
        return self._length
