"""Tells which items of several members' lists are the same item."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import chain, compress
from typing import Any

import numpy as np

from topla_lc._util import Floats
from topla_lc.tasks.objects.canonical import compared
from topla_lc.tasks.objects.paths import leaves
from topla_lc.tasks.objects.reading import spelled
from topla_lc.tasks.objects.shape import Shape
from topla_lc.tasks.text_scores import overlaps

_LEAST_LIKENESS = 0.25
# Past this, the items that are not exactly alike are paired by their position.
_MOST_PAIRS = 4_000_000
_FEW_HOLDERS = 24
_WORD = re.compile(r"\w+")

Tokens = dict[Hashable, float]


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


def most_central(values: Sequence[Any], weights: Sequence[float], by_words: bool = True) -> int:
    """The position of the value with the most weight. Among equals, that of the one whose words are most like all."""
    texts, totals = list(map(spelled, values)), defaultdict[str, float](float)
    for text, weight in zip(texts, weights, strict=True):
        totals[text] += weight
    scores = np.array([totals[text] for text in texts]) * np.sign(weights)
    is_top = scores >= scores.max() - 1e-9
    if by_words and len(set(compress(texts, is_top))) > 1:
        words = ["\n".join(str(leaf) for _, leaf in leaves(value)) for value in values]
        return int(np.where(is_top, (overlaps(words) @ weights).round(9), -1).argmax())
    return int(is_top.argmax())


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
    ) -> list[tuple[int, int]]:
        from scipy.optimize import linear_sum_assignment

        if len(rows) * len(free) > _MOST_PAIRS:
            at = {self._places[slot][0]: slot for slot in free}
            return [(row, at[row]) for row in rows if row in at]
        self._tokens += map(tokens_of, self._firsts[len(self._tokens) :])
        # An item that found its equal has the tokens of its slot.
        own = [
            tokens_of(value) if slot is None else self._tokens[slot] for value, slot in zip(values, slots, strict=True)
        ]
        worth = likeness(_telling(own, rows), _telling(self._tokens, free))
        places, lengths = np.array([self._places[slot] for slot in free]).T
        distance = np.abs(np.subtract.outer(rows, places))
        # Two lists of one length that differ at one place differ about one item, however unlike its values.
        is_match = (worth >= _LEAST_LIKENESS) | ((distance == 0) & (lengths == len(values)))
        if self._key:
            sides = [values[row] for row in rows], [self._firsts[slot] for slot in free]
            ours, others = (np.array([self._name_of(one) for one in side], object) for side in sides)
            is_match = np.equal.outer(ours, others) & (is_match | (ours != "null")[:, None])
        pairs = zip(*linear_sum_assignment(is_match * (worth + 0.05 / (1 + distance)), maximize=True), strict=True)
        return [(rows[row], free[column]) for row, column in pairs if is_match[row, column]]

    def _name_of(self, item: Any) -> str:
        return spelled(item.get(self._key) if isinstance(item, dict) else None)


def _telling(items: Sequence[Tokens], wanted: Sequence[int]) -> list[Tokens]:
    """A value that many items of a list share, such as a currency, says little about which item this is."""
    counts = Counter(chain.from_iterable(items))
    return [{token: weight / counts[token] for token, weight in items[at].items()} for at in wanted]
