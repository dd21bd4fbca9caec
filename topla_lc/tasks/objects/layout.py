"""Several objects laid over each other, so that each leaf and each list item is one place to vote on."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from topla_lc.data import Field
from topla_lc.tasks.base import ABSENT
from topla_lc.tasks.objects.alignment import Slots
from topla_lc.tasks.objects.canonical import compared, is_unsaid
from topla_lc.tasks.objects.paths import extended
from topla_lc.tasks.objects.reading import spelled
from topla_lc.tasks.objects.shape import Shape
from topla_lc.tasks.objects.staged_vote import most_central

EXISTS = "?"
"""Ends the name of the vote on whether a list has an item, and is the vote for it."""
_OBJECT, _LIST = "{}", "[]"
_LEFT_OUT: Any = object()


class Place:
    """One place, with what each object has there. An object that lacks the place above has no say.

    Args:
        held: By the objects' numbers.
        field: Its key and the shape that holds it, unless it is a list item.
    """

    def __init__(self, name: str, shape: Shape, held: dict[int, Any], field: tuple[str, Shape] | None = None) -> None:
        self.name, self.shape, self.held, self._field = name, shape, held, field
        first = next(iter(held.values()), None)
        usual, kind = self._key(first), None if isinstance(first, dict | list) else type(first)
        self.keys = {n: usual if type(one) is kind and one == first else self._key(one) for n, one in held.items()}
        self.fields: dict[str, Place] = {}
        self.items: list[Place] = []
        self._orders: dict[int, list[int]] = {}
        said = set(self.keys.values())
        if _OBJECT in said:
            self._lay_fields()
        if _LIST in said:
            self._lay_items()
        is_told_below = (said == {_OBJECT} and self.fields) or (said <= {_LIST, ABSENT} and self.items)
        self.is_voted = bool(name) and not is_told_below and not self._is_free_text

    @classmethod
    def of(cls, objects: Sequence[Any], shape: Shape) -> "Place":
        return cls("", shape, dict(enumerate(objects)))

    @property
    def _is_free_text(self) -> bool:
        return self._field is not None and self.shape.is_free_text

    def _key(self, value: Any) -> str:
        if value is _LEFT_OUT or (self._field and (self.shape.is_free_text or is_unsaid(value, *self._field))):
            return ABSENT
        if isinstance(value, dict | list):
            return _OBJECT if isinstance(value, dict) else _LIST
        return spelled(compared(value, self.shape))

    def _lay_fields(self) -> None:
        objects = {number: self.held[number] for number, key in self.keys.items() if key == _OBJECT}
        for key in dict.fromkeys(key for one in objects.values() for key in one):
            held = {number: one.get(key, _LEFT_OUT) for number, one in objects.items()}
            self.fields[key] = Place(extended(self.name, key), self.shape.field(key), held, (key, self.shape))

    def _lay_items(self) -> None:
        self._slots = Slots(self.shape)
        for number, key in self.keys.items():
            if key in (_LIST, ABSENT):
                self._orders[number] = self._slots.add(self.held[number]) if key == _LIST else []
        held: list[dict[int, Any]] = [{} for _ in range(len(self._slots))]
        for number, order in self._orders.items():
            for index, slot in enumerate(order):
                held[slot][number] = self.held[number][index]
        self.items = [Place(extended(self.name, slot), self.shape.item(slot), own) for slot, own in enumerate(held)]

    def everywhere(self) -> Iterator["Place"]:
        yield self
        for place in (*self.fields.values(), *self.items):
            yield from place.everywhere()

    def votes(self) -> Iterator[tuple[str, Mapping[int, str]]]:
        """Each part's name, and what each object says to it."""
        for place in self.everywhere():
            if place.is_voted:
                yield place.name, place.keys
            for item in place.items:
                if len(item.held) < len(place._orders):
                    yield item.name + EXISTS, {number: EXISTS * (number in item.held) for number in place._orders}

    def votes_of(self, value: Any) -> Iterator[tuple[str, str]]:
        """What a further object would say. It changes nothing, so the gold cannot shape the vote that it grades."""
        yield self.name, (key := self._key(value))
        if key == _OBJECT:
            for name, place in self.fields.items():
                yield from place.votes_of(value.get(name, _LEFT_OUT))
        elif self.items and key in (_LIST, ABSENT):
            found = dict(zip(self._slots.find(value), value, strict=True)) if key == _LIST else {}
            for slot, place in enumerate(self.items):
                yield place.name + EXISTS, EXISTS * (slot in found)
                yield from place.votes_of(found[slot]) if slot in found else ()

    def has_more_below(self, number: int) -> bool:
        given = (place.held.get(number, _LEFT_OUT) for place in (*self.fields.values(), *self.items))
        return any(value is not _LEFT_OUT for value in given)

    def is_leaf_of(self, number: int) -> bool:
        """Whether this object ends here, in a value that can be right or wrong."""
        is_given = self.held.get(number, _LEFT_OUT) is not _LEFT_OUT
        return is_given and bool(self.name) and not self._is_free_text and not self.has_more_below(number)

    def joined(
        self, winners: Mapping[str, str], weights: Sequence[float], placed: dict[str, Field], path: str = ""
    ) -> Any:
        """The value that the parts' `winners` make. Its leaves are added to `placed`.

        The objects' `weights` choose among spellings and orders.
        """
        key, parts = (winners[self.name], [self.name]) if self.is_voted else (None, [])
        backers = [number for number, own in self.keys.items() if key in (own, None)]
        if self.fields and key in (_OBJECT, None):
            inner = (
                (name, one.joined(winners, weights, placed, extended(path, name))) for name, one in self.fields.items()
            )
            value: Any = {name: held for name, held in inner if held is not _LEFT_OUT}
            if path and not value:
                placed[path] = Field(parts or [one.name for one in self.fields.values() if one.is_voted], value)
            return value
        if self.items and key in (_LIST, None):
            kept = [slot for slot, item in enumerate(self.items) if winners.get(item.name + EXISTS, EXISTS)]
            parts = [self.items[slot].name + EXISTS for slot in sorted(set(range(len(self.items))) - set(kept))]
            if kept:
                placed |= {path: Field(parts, is_given=False)} if parts else {}
                slots = enumerate(_in_order(kept, self._orders, weights))
                return [self.items[slot].joined(winners, weights, placed, extended(path, at)) for at, slot in slots]
            backers = [number for number, order in self._orders.items() if not order]
        value = self._spelling(backers, weights) if backers else []
        if path:
            placed[path] = Field(parts, is_given=False) if value is _LEFT_OUT else Field(parts, value)
        return value

    def _spelling(self, backers: Sequence[int], weights: Sequence[float]) -> Any:
        values = [self.held[number] for number in backers]
        if values.count(values[0]) == len(values):
            return values[0]
        known: list[Any] = [[[]] if value is _LEFT_OUT else value for value in values]  # It has no words.
        return values[most_central(known, [weights[number] for number in backers], self._is_free_text)]


def _in_order(kept: Sequence[int], orders: Mapping[int, Sequence[int]], weights: Sequence[float]) -> list[int]:
    """In the order of the list that the others agree with most. An item that it lacks follows its neighbour."""
    wanted = set(kept)
    chains = [([-1, *(slot for slot in order if slot in wanted)], weights[number]) for number, order in orders.items()]
    backing: defaultdict[tuple[int, int], float] = defaultdict(float)
    for chain, weight in chains:
        for neighbours in pairwise(chain):
            backing[neighbours] += weight
    chains.sort(key=lambda one: -round(sum(map(backing.__getitem__, pairwise(one[0]))), 9) * (one[1] > 0))
    following: dict[int, int | None] = {-1: None}
    for chain, _ in chains:
        for before, slot in pairwise(chain):
            if slot not in following:
                following[slot], following[before] = following[before], slot
    order = [-1]
    while (slot_after := following[order[-1]]) is not None:
        order.append(slot_after)
    return order[1:]
