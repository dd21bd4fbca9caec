"""A chart's scale, with round ticks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import ceil, floor, log10

_MOST_STEPS = 6


def plain(value: float) -> str:
    return f"{value:g}"


def as_percent(value: float) -> str:
    return f"{round(100 * value, 6):g}"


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
            return log10(value / self.low) / log10(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def linear_axis(
    title: str,
    values: Iterable[float],
    least_step: float,
    written: Callable[[float], str] = plain,
    steps: int = _MOST_STEPS,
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
    return linear_axis(f"{title} (%)", fractions, 0.01, as_percent)


def log_axis(title: str, values: Iterable[float], written: Callable[[float], str]) -> Axis:
    """For values above 0."""
    ordered = sorted(values)
    first = floor(log10(ordered[0]))
    last = max(ceil(log10(ordered[-1])), first + 1)
    ticks = [10.0**power for power in range(first, last + 1, ceil((last - first) / 3))]
    return Axis(f"{title} (log scale)", 10.0**first, 10.0**last, [(t, written(t)) for t in ticks], is_log=True)
