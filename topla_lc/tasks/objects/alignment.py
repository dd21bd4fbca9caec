"""Tells which items of several members' lists are the same item."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from topla_lc._util import Floats
from topla_lc.tasks.objects.canonical import compared
from topla_lc.tasks.objects.paths import leaves
from topla_lc.tasks.objects.reading import spelled
from topla_lc.tasks.objects.shape import Shape

_LEAST_LIKENESS = 0.25
# Past this, items are first paired by the words and values that no other item has.
_MOST_PAIRS = 4_000_000
_FEW_HOLDERS = 24
_WORD = re.compile(r"\w+")

Tokens = dict[Hashable, float]
_Side = dict[int, Tokens]
"""Items of one list, by their position or their slot."""


def tokens_of(value: Any) -> Tokens:
    """Each leaf weighs 1, which a text shares among its words."""
    tokens: Tokens = {}
    for path, leaf in leaves(value):
        words = (isinstance(leaf, str) and _WORD.findall(leaf)) or [leaf]
        for word in words:
            tokens[path, word] = tokens.get((path, word), 0.0) + 1 / len(words)
    return tokens


def likeness(first: Sequence[Tokens], second: Sequence[Tokens]) -> Floats:
    """(first, second): the weight of the tokens that two values share, over that of the larger value."""
    holders: dict[Hashable, list[tuple[int, float]]] = {}
    for column, tokens in enumerate(second):
        for token, weight in tokens.items():
            holders.setdefault(token, []).append((column, weight))
    common = {token: np.array(own).T for token, own in holders.items() if len(own) > _FEW_HOLDERS}
    shared = np.zeros((len(first), len(second)))
    for row, tokens in zip(shared, first, strict=True):
        sums: dict[int, float] = {}
        for token, weight in tokens.items():
            if token in common:
                row[common[token][0].astype(int)] += np.minimum(common[token][1], weight)
            else:
                for column, other in holders.get(token, ()):
                    sums[column] = sums.get(column, 0.0) + (weight if weight < other else other)
        for column, total in sums.items():
            row[column] += total
    sizes = ([sum(tokens.values()) or 1.0 for tokens in side] for side in (first, second))
    return np.asarray(shared / np.maximum.outer(*sizes))


class Slots:
    """The distinct items of the lists that were added. A list puts at most one item in each slot."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._key = next((path[-1] for path in shape.matching.list_keys if path[:-1] == shape.path), None)
        self._by_identity: dict[str, list[int]] = {}
        self._firsts: list[Any] = []
        self._tokens: list[Tokens] = []
        self._places: list[tuple[int, int]] = []
        """Where each slot's first item stood, and the length of its list."""

    def __len__(self) -> int:
        return len(self._firsts)

    def add(self, items: Sequence[Any]) -> list[int]:
        """The slot of each item. One that is like none before gets a new slot."""
        values, identities = self._read(items)
        slots = []
        for index, slot in enumerate(self._matched(values, identities)):
            if slot is None:
                slot = len(self._firsts)
                self._firsts.append(values[index])
                self._places.append((index, len(items)))
            if slot not in (known := self._by_identity.setdefault(identities[index], [])):
                known.append(slot)
            slots.append(slot)
        return slots

    def find(self, items: Sequence[Any]) -> list[int | None]:
        return self._matched(*self._read(items))

    def _read(self, items: Sequence[Any]) -> tuple[list[Any], list[str]]:
        values = [compared(item, self._shape.item(index)) for index, item in enumerate(items)]
        return values, [str(index) if self._shape.is_ordered else spelled(one) for index, one in enumerate(values)]

    def _matched(self, values: Sequence[Any], identities: Sequence[str]) -> list[int | None]:
        """Equal items first, which keeps the assignment small."""
        taken: set[int | None] = set()
        waiting = {identity: iter(self._by_identity.get(identity, ())) for identity in identities}
        slots: list[int | None] = []
        for identity in identities:
            slots.append(next((slot for slot in waiting[identity] if slot not in taken), None))
            taken.add(slots[-1])
        rows = [index for index, slot in enumerate(slots) if slot is None]
        free = [slot for slot in range(len(self)) if slot not in taken]
        if rows and free and not self._shape.is_ordered:
            for row, slot in self._assigned(values, slots, rows, free):
                slots[row] = slot
        return slots

    def _assigned(
        self, values: Sequence[Any], slots: list[int | None], rows: list[int], free: list[int]
    ) -> Iterator[tuple[int, int]]:
        self._tokens += map(tokens_of, self._firsts[len(self._tokens) :])
        # An item that found its equal has the tokens of its slot.
        own = [
            tokens_of(value) if slot is None else self._tokens[slot] for value, slot in zip(values, slots, strict=True)
        ]
        by_name: defaultdict[str, tuple[_Side, _Side]] = defaultdict(lambda: ({}, {}))
        for row, tokens in zip(rows, _telling(own, rows), strict=True):
            by_name[self._name_of(values[row])][0][row] = tokens
        for slot, tokens in zip(free, _telling(self._tokens, free), strict=True):
            by_name[self._name_of(self._firsts[slot])][1][slot] = tokens
        for name, (ours, others) in by_name.items():
            if len(ours) * len(others) > _MOST_PAIRS:
                for row, slot in _sole_sharers(ours, others):
                    del ours[row], others[slot]
                    yield row, slot
            yield from self._paired(ours, others, len(values), is_named=name != "null") if ours and others else ()

    def _paired(self, ours: _Side, others: _Side, length: int, is_named: bool) -> list[tuple[int, int]]:
        """Items with one name are the same item, however unlike they are."""
        from scipy.optimize import linear_sum_assignment

        rows, free = list(ours), list(others)
        if len(rows) * len(free) > _MOST_PAIRS:  # Nothing but their order tells these apart.
            at = {self._places[slot]: slot for slot in free}
            by_place = [(row, at[row, length]) for row in rows if (row, length) in at]
            return list(zip(rows, free, strict=False)) if is_named else by_place
        worth = likeness(list(ours.values()), list(others.values()))
        places, lengths = np.array([self._places[slot] for slot in free]).T
        distance = np.abs(np.subtract.outer(rows, places))
        # Two lists of one length that differ at one place differ about one item, however unlike its values.
        is_match = is_named | (worth >= _LEAST_LIKENESS) | ((distance == 0) & (lengths == length))
        pairs = zip(*linear_sum_assignment(is_match * (worth + 0.05 / (1 + distance)), maximize=True), strict=True)
        return [(rows[row], free[column]) for row, column in pairs if is_match[row, column]]

    def _name_of(self, item: Any) -> str:
        return spelled(item.get(self._key) if isinstance(item, dict) else None)


def _sole_sharers(ours: _Side, others: _Side) -> list[tuple[int, int]]:
    """Pairs that are alike, and share a token that no other item has. The most alike choose first."""
    holders: defaultdict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, items in enumerate((ours, others)):
        for at, tokens in items.items():
            for token in tokens:
                holders[token][side].append(at)
    candidates = sorted({(rows[0], slots[0]) for rows, slots in holders.values() if len(rows) == len(slots) == 1})
    worth = {(row, slot): likeness([ours[row]], [others[slot]]).item() for row, slot in candidates}
    pairs, taken = dict[int, int](), set[int]()
    for row, slot in sorted(worth, key=worth.__getitem__, reverse=True):
        if worth[row, slot] >= _LEAST_LIKENESS and row not in pairs and slot not in taken:
            taken.add(pairs.setdefault(row, slot))
    return list(pairs.items())


def _telling(items: Sequence[Tokens], wanted: Sequence[int]) -> list[Tokens]:
    """A value that many items of a list share, such as a currency, says little about which item this is."""
    counts = Counter(chain.from_iterable(items))
    return [{token: weight / counts[token] for token, weight in items[at].items()} for at in wanted]
