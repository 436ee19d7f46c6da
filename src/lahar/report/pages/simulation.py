"""The page of a simulation, whose line charts compare the configurations.

Positions in a chart are percentages of the plot. The plot can therefore take any width without stretching its text.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import ceil, floor, inf, log2, log10
from statistics import fmean
from typing import NamedTuple

from lahar.cluster.reason import counted
from lahar.report.pages.rendering import render
from lahar.report.simulation import Figure, Run, comparison_of, mean_waits, share, spans
from lahar.report.text import Listing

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
    """The ticks of one axis, each a position and a label, and the function that gives a value's position."""

    ticks: list[tuple[float, str]]
    place: Callable[[float], float]


class Chart(NamedTuple):
    """Some lines on a pair of axes."""

    x: Axis
    y: Axis
    lines: Sequence[Sequence[Point]]

    @property
    def paths(self) -> list[str]:
        """The SVG `points` attribute of each line, in a box of 100 by 100."""
        return [" ".join(f"{self.x.place(x):.2f},{100 - self.y.place(y):.1f}" for x, y in line) for line in self.lines]


def linear_axis(most: float, suffix: str = "", unit: float = 1, *, ends_on_tick: bool = True) -> Axis:
    """Returns an axis that starts at 0, with ticks at round, whole numbers of `unit`."""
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
    """Returns a logarithmic axis of time. A second or less is at its origin."""
    end = next((seconds for seconds in _ROUND_WAITS if seconds >= max(longest, 60)), longest)

    def place(seconds: float) -> float:
        return 100 * log10(max(seconds, 1)) / log10(end)

    return Axis([(place(seconds), words) for seconds, words in _ROUND_WAITS.items() if seconds <= end], place)


def smoothed(values: Sequence[float], step: float, together: int) -> list[Point]:
    """Returns one point for every `together` steps: their mean, placed at their middle."""
    parts = ((start, values[start : start + together]) for start in range(0, len(values), together))
    return [((start + len(part) / 2) * step, sum(part) / len(part)) for start, part in parts]


def highest(lines: Iterable[Sequence[Point]]) -> float:
    return max((y for line in lines for _, y in line), default=0)


_MOST_QUEUES = 50
_STEPS_IN_A_POINT = 5
_POINTS_OF_WAIT = 150
_PERCENT = linear_axis(1, "%", 0.01)


class SizeClass(NamedTuple):
    """The jobs of about one size."""

    title: str
    jobs: int
    waits: Figure
    """Their mean wait under each configuration."""


class QueueCharts(NamedTuple):
    """One queue's results and chart under each configuration."""

    name: str
    jobs: int
    runs: list["QueueRun | None"]


class QueueRun(NamedTuple):
    """One queue's results under one configuration."""

    share_received: float
    mean_wait: str
    has_best_wait: bool
    chart: Chart
    """It has two lines: the fair share, and then the use."""


def simulation_page(runs: Sequence[Run]) -> Iterator[str]:
    time = time_axis(max(run.timeline.step * len(run.timeline.waiting) for run in runs))
    busy = [_over_time(run, run.timeline.utilization) for run in runs]
    backlog = [_over_time(run, run.timeline.waiting) for run in runs]
    waits = wait_axis(max((job.wait for run in runs for job in run.finished), default=0))
    sizes = _size_classes(runs)
    return render(
        "simulation.html",
        runs=runs,
        figures=list(comparison_of(runs)),
        utilization=Chart(time, _PERCENT, busy),
        backlog=Chart(time, linear_axis(highest(backlog)), backlog),
        distribution=Chart(waits, _PERCENT, [_distribution(run) for run in runs]),
        sizes=sizes,
        longest_mean=max([1, *(wait for each in sizes for wait in each.waits.values if wait < inf)]),
        queues=list(_queues(runs, time)),
        unfinished=[_unfinished(run) for run in runs if run.unfinished],
        share=share,
    )


def _over_time(run: Run, values: Sequence[float]) -> list[Point]:
    return smoothed(values, run.timeline.step, _STEPS_IN_A_POINT)


def _distribution(run: Run) -> list[Point]:
    """Returns the fraction of jobs that waited no longer than each time. It stays under 1 if some never finished."""
    if not (waits := sorted(job.wait for job in run.finished)):
        return []
    longest = max(waits[-1], 1)
    times = [longest ** (step / _POINTS_OF_WAIT) for step in range(_POINTS_OF_WAIT)]
    return [*((time, bisect_right(waits, time) / run.jobs) for time in times), (longest, len(waits) / run.jobs)]


def _size_classes(runs: Sequence[Run]) -> list[SizeClass]:
    """Groups the jobs by size, with a class for each power of two."""
    waits: defaultdict[int, list[list[float]]] = defaultdict(lambda: [[] for _ in runs])
    for place, run in enumerate(runs):
        jobs = [(job.size, job.wait) for job in run.finished] + [(job.size, inf) for job in run.unfinished]
        for size, wait in jobs:
            waits[2 ** ceil(log2(max(size, 1))) if size else 0][place].append(wait)
    return [
        SizeClass(
            f"up to {most:,}" if most else "none",
            max(map(len, waits[most])),
            Figure("", means := [fmean(each) for each in waits[most]], spans(means)),
        )
        for most in sorted(waits)
    ]


def _queues(runs: Sequence[Run], time: Axis) -> Iterator[QueueCharts]:
    by_name = [{queue.name: queue for queue in run.queues} for run in runs]
    for first in sorted(runs[0].queues, key=lambda queue: -queue.jobs)[:_MOST_QUEUES]:
        outcomes = [queues.get(first.name) for queues in by_name]
        lines = [
            [_over_time(run, each.share), _over_time(run, each.use)] if each else []
            for run, each in zip(runs, outcomes, strict=True)
        ]
        amount = linear_axis(max(map(highest, lines)))
        amount = amount._replace(ticks=[amount.ticks[0], amount.ticks[-1]])
        figure = mean_waits([each for each in outcomes if each])
        waits = zip(figure.cells, figure.is_best, strict=True)
        charts = [
            QueueRun(each.share_received, *next(waits), Chart(time, amount, pair)) if each else None
            for each, pair in zip(outcomes, lines, strict=True)
        ]
        yield QueueCharts(first.name, first.jobs, charts)


def _unfinished(run: Run) -> Listing:
    rows = [(each.job, each.reason, each.message) for each in run.unfinished]
    columns = ("Job", "Reason", "Why")
    return Listing(f"Under {run.config}", counted(len(rows), "job"), "wary", columns, rows, len(rows))
