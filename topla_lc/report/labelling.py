"""Finds room for the names of a chart's points."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import hypot

# Labels are monospaced, so that their width is known without the reader's fonts.
_CHARACTER_WIDTH = 6.7
_HALF_HEIGHT = 7.0
_POINT_RADIUS = 5.0
_BESIDE = 10.0
_OFFSETS = [(_BESIDE, 0.0), (0.0, -15.0), (0.0, 15.0)] + [
    (across, up * sign) for up in (8, 16, 24) for across in (18.0, 34.0) for sign in (-1, 1)
]


@dataclass(frozen=True)
class Box:
    left: float
    top: float
    right: float
    bottom: float

    def overlaps(self, other: "Box") -> bool:
        return (
            self.left < other.right and other.left < self.right and self.top < other.bottom and other.top < self.bottom
        )

    def holds(self, other: "Box") -> bool:
        is_within_sides = self.left <= other.left and other.right <= self.right
        return is_within_sides and self.top <= other.top and other.bottom <= self.bottom


@dataclass(frozen=True)
class Label:
    text: str
    x: float
    y: float
    anchor: str
    box: Box
    pointer: tuple[float, float] | None
    """The point that it names, if that is too far away to be plain."""


def _width(text: str) -> float:
    # Other scripts come from other fonts, which may be twice as wide.
    return _CHARACTER_WIDTH * sum(1 if character.isascii() or character == "…" else 2 for character in text)


class Room:
    """What is still free of a chart's area."""

    def __init__(self, area: Box, points: Iterable[tuple[float, float]]) -> None:
        self._area, reach = area, _POINT_RADIUS
        self._taken = [Box(x - reach, y - reach, x + reach, y + reach) for x, y in points]

    def place(self, text: str, x: float, y: float) -> Label | None:
        """The nearest free place for the label of the point at x, y. None if there is none."""
        width = _width(text)
        for across, down in _OFFSETS:
            for anchor, at, behind in (
                (("start", x + across, 0.0), ("end", x - across, width)) if across else (("middle", x, width / 2),)
            ):
                box = Box(at - behind - 1, y + down - _HALF_HEIGHT, at - behind + width + 1, y + down + _HALF_HEIGHT)
                if self._area.holds(box) and not any(map(box.overlaps, self._taken)):
                    self._taken.append(box)
                    return Label(text, at, y + down, anchor, box, (x, y) if hypot(across, down) > 16 else None)
        return None
