"""Line charts as numbers. Places are in percent of the plot, so that it can take any width and keep its lettering."""

from collections.abc import Callable, Iterable, Sequence
from math import ceil, floor, log10
from typing import NamedTuple

_MOST_INTERVALS = 5
_TIME_UNITS = (("d", 86_400), ("h", 3_600), ("min", 60), ("s", 1))
_ROUND_WAITS = {
    1: "1 s",
    10: "10 s",
    60: "1 min",
    600: "10 min",
    3_600: "1 h",
    21_600: "6 h",
    86_400: "1 d",
    604_800: "7 d",
    5_184_000: "60 d",
}

Point = tuple[float, float]


class Axis(NamedTuple):
    ticks: list[tuple[float, str]]
    place: Callable[[float], float]


class Chart(NamedTuple):
    x: Axis
    y: Axis
    lines: Sequence[Sequence[Point]]

    @property
    def paths(self) -> list[str]:
        """Each line's `points` in a box of 100 by 100."""
        return [" ".join(f"{self.x.place(x):.2f},{100 - self.y.place(y):.1f}" for x, y in line) for line in self.lines]


def linear_axis(most: float, suffix: str = "", unit: float = 1, *, ends_on_tick: bool = True) -> Axis:
    """From 0, with ticks at round and whole numbers of `unit`."""
    most = max(most / unit, 1)
    power = 10 ** max(floor(log10(most / _MOST_INTERVALS)), 0)
    step = next(power * times for times in (1, 2, 5, 10) if most <= power * times * _MOST_INTERVALS)
    end = ceil(most / step) * step if ends_on_tick else most
    ticks = [(100 * value / end, f"{value:,}{suffix}") for value in range(0, floor(end) + 1, step)]
    return Axis(ticks, lambda value: 100 * value / unit / end)


def time_axis(seconds: float) -> Axis:
    name, unit = next((each for each in _TIME_UNITS if seconds >= 3 * each[1]), _TIME_UNITS[-1])
    return linear_axis(seconds, f" {name}", unit, ends_on_tick=False)


def wait_axis(longest: float) -> Axis:
    """Logarithmic, from a second or less."""
    end = next((seconds for seconds in _ROUND_WAITS if seconds >= max(longest, 60)), longest)

    def place(seconds: float) -> float:
        return 100 * log10(max(seconds, 1)) / log10(end)

    return Axis([(place(seconds), words) for seconds, words in _ROUND_WAITS.items() if seconds <= end], place)


def smoothed(values: Sequence[float], step: float, together: int) -> list[Point]:
    """The mean of each few steps, at their middle."""
    parts = ((start, values[start : start + together]) for start in range(0, len(values), together))
    return [((start + len(part) / 2) * step, sum(part) / len(part)) for start, part in parts]


def highest(lines: Iterable[Sequence[Point]]) -> float:
    return max((y for line in lines for _, y in line), default=0)
