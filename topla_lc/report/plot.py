"""A chart's contents, and where they fall in its picture."""

from collections.abc import Sequence
from dataclasses import dataclass

from topla_lc.report.axis import Axis
from topla_lc.report.labelling import Box, Label, Room
from topla_lc.report.wording import shortened

_LONGEST_LABEL = 26
_MARGIN = 9


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    kind: str
    """ensemble, vote, team or other. Each has its own shape as well as its own colour."""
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
    y: Axis
    points: Sequence[Point]
    """The most important first: it is labelled first and drawn on top."""
    lines: Sequence[Line]
    key: dict[str, str]
    """What each kind of point or line stands for."""

    width = 400
    height = 300
    area = Box(46, 6, 392, 258)

    def across(self, value: float) -> float:
        return round(
            self.area.left + _MARGIN + self.x.share(value) * (self.area.right - self.area.left - 3 * _MARGIN), 1
        )

    def down(self, value: float) -> float:
        return round(
            self.area.bottom - _MARGIN - self.y.share(value) * (self.area.bottom - self.area.top - 2 * _MARGIN), 1
        )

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
