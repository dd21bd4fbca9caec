"""How an object compares with the gold one, leaf by leaf."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from topla_lc.tasks.base import ABSENT
from topla_lc.tasks.grading import Mistake
from topla_lc.tasks.objects.layout import Place
from topla_lc.tasks.objects.shape import Shape

_GIVEN, _GOLD = 0, 1


@dataclass(frozen=True)
class LeafMarks:
    given: Mapping[str, bool]
    """Whether each leaf of the object is right, by its path."""
    wanted: Mapping[str, bool]
    """Whether the object has each leaf of the gold."""
    invented: Sequence[str]
    """The leaves that fill a place where the gold has none."""
    invented_items: int
    missing_items: int

    @classmethod
    def of(cls, value: Any, gold: Any, shape: Shape) -> Self:
        """List items are paired first, so one missing item does not make the later ones wrong. None is no answer."""
        given, wanted, invented, holders = {}, {}, [], []
        for place in Place.of([value, gold], shape).everywhere():
            is_same = place.keys.get(_GIVEN) == place.keys.get(_GOLD)
            if place.is_leaf_of(_GOLD):
                wanted[place.name] = is_same and not place.has_more_below(_GIVEN)
            if place.is_leaf_of(_GIVEN):
                given[place.name] = is_same and not place.has_more_below(_GOLD)
                if not given[place.name] and place.name not in wanted and place.keys[_GIVEN] != ABSENT:
                    invented.append(place.name)
            holders += [list(item.held) for item in place.items if _GOLD in place.keys]
        return cls(given, wanted, invented, holders.count([_GIVEN]), holders.count([_GOLD]))

    @property
    def accuracy(self) -> float:
        """The right leaves over those of the gold and the invented ones."""
        total = len(self.wanted) + len(self.invented)
        return sum(self.wanted.values()) / total if total else 1.0

    @property
    def recall(self) -> float:
        return sum(self.wanted.values()) / len(self.wanted) if self.wanted else 1.0


def mistakes(value: Any, gold: Any, shape: Shape) -> Iterator[Mistake]:
    """The gold is laid first here, so that the places have its paths."""
    of_gold, of_value = 0, 1
    for place in Place.of([gold, value], shape).everywhere():
        given, wanted = (
            json.dumps(place.held[number], ensure_ascii=False) if place.is_leaf_of(number) else None
            for number in (of_value, of_gold)
        )
        is_same = place.keys.get(of_gold) == place.keys.get(of_value)
        is_missed = wanted and (not is_same or place.has_more_below(of_value))
        if is_missed or (given and not wanted and place.keys[of_value] != ABSENT):
            yield Mistake(place.name, given, wanted)
