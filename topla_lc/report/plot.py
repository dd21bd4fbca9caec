"""A chart's contents, its scales with round ticks, and where its points and labels fall in the picture."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil, floor, hypot, log10

from topla_lc.report.findings import shortened

# Labels are monospaced, so that their width is known without the reader's fonts.
_CHARACTER_WIDTH = 6.7
_HALF_HEIGHT = 7.0
_POINT_RADIUS = 5.0
_BESIDE = 10.0
_OFFSETS = [(_BESIDE, 0.0), (0.0, -15.0), (0.0, 15.0)] + [
    (across, up * sign) for up in (8, 16, 24) for across in (18.0, 34.0) for sign in (-1, 1)
]
_LONGEST_LABEL = 26
_MARGIN = 9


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
    """Finds room for the names of a chart's points, in what is still free of its area."""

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


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: list[tuple[float, str]]
    is_log: bool = False

    def share(self, value: float) -> float:
        """How far along the axis a value lies, from 0 to 1."""
        if self.is_log:
            return log10(max(value / self.low, 1)) / log10(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def linear_axis(
    title: str,
    values: Iterable[float],
    least_step: float,
    written: Callable[[float], str] = "{:g}".format,
    steps: int = 6,
) -> Axis:
    """For values of 0 or more. `least_step` keeps a tiny range from being blown up."""
    ordered = sorted(values)
    rough = max((ordered[-1] - ordered[0]) / steps, least_step)
    unit = 10.0 ** floor(log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough * (1 - 1e-9))
    first, last = floor(ordered[0] / step + 1e-9), ceil(ordered[-1] / step - 1e-9)
    if first == last:
        first, last = (first - 1, last) if first else (0, 1)
    ticks = [round(index * step, 14) for index in range(first, last + 1)]
    return Axis(title, ticks[0], ticks[-1], [(tick, written(tick)) for tick in ticks])


def percent_axis(title: str, fractions: Iterable[float]) -> Axis:
    return linear_axis(f"{title} (%)", fractions, 0.01, lambda tick: f"{round(100 * tick, 6):g}")


def log_axis(title: str, values: Iterable[float], written: Callable[[float], str]) -> Axis:
    """If a value is 0, the axis starts a step lower, and that end stands for 0."""
    given = set(values)
    ordered, has_zero = sorted(given - {0}), 0 in given
    first = floor(log10(ordered[0])) - has_zero
    last = max(ceil(log10(ordered[-1])), first + 1)
    ticks = [10.0**power for power in range(first, last + 1, ceil((last - first) / 4))]
    named = [(tick, written(0 if has_zero and not place else tick)) for place, tick in enumerate(ticks)]
    return Axis(f"{title} (log scale)", 10.0**first, 10.0**last, named, is_log=True)


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    kind: str
    """ensemble, frontier, vote, team or other. Each has its own shape as well as its own colour."""
    tip: str
    label: str = ""
    interval: Sequence[float] | None = None


@dataclass(frozen=True)
class Line:
    path: Sequence[tuple[float, float]]
    kind: str


@dataclass(frozen=True)
class Plot:
    x: Axis
    y_title: str
    points: Sequence[Point]
    """The most important first: it is labelled first and drawn on top."""
    lines: Sequence[Line]
    key: dict[str, str]
    """What each kind of point or line stands for."""
    starts_at_zero: bool = False

    width = 400
    height = 300
    area = Box(46, 6, 392, 258)

    @cached_property
    def y(self) -> Axis:
        """In percent, and high enough for every point, interval and line."""
        heights = [y for point in self.points for y in (point.y, *(point.interval or ()))]
        heights += [y for line in self.lines for _, y in line.path]
        return percent_axis(self.y_title, [0, *heights] if self.starts_at_zero else heights)

    def across(self, value: float) -> float:
        length = self.area.right - self.area.left - 3 * _MARGIN
        return round(self.area.left + _MARGIN + self.x.share(value) * length, 1)

    def down(self, value: float) -> float:
        length = self.area.bottom - self.area.top - 2 * _MARGIN
        return round(self.area.bottom - _MARGIN - self.y.share(value) * length, 1)

    def labels(self) -> list[Label]:
        places = [(self.across(point.x), self.down(point.y)) for point in self.points]
        room = Room(self.area, places)
        wanted = [
            (shortened(p.label, _LONGEST_LABEL), *at) for p, at in zip(self.points, places, strict=True) if p.label
        ]
        return [label for one in wanted if (label := room.place(*one))]


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    plot: Plot | None = None
    """None if there is nothing to draw, and the caption says why."""
