"""A simulation's figures in words, for the table and the page alike."""

from collections.abc import Callable, Sequence
from math import inf, isnan

from lahar.report.simulation import QueueOutcome, Run, Waits

_UNITS = (("d", 86_400, 4 * 86_400), ("h", 3600, 2 * 3600), ("min", 60, 120))
"""Each with its seconds, and those from which it is used."""


def span(seconds: float) -> str:
    for unit, size, least in _UNITS:
        if seconds >= least:
            return _written(seconds / size, f"{{:.1f}} {unit}")
    return _written(seconds, "{:.0f} s")


def share(part: float) -> str:
    return _written(part, "{:.0%}")


def _written(figure: float, form: str) -> str:
    return "-" if isnan(figure) else "endless" if figure == inf else form.format(figure)


_WAITS: dict[str, Callable[[Waits], str]] = {
    "Mean wait": lambda waits: span(waits.mean),
    "Median wait": lambda waits: span(waits.median),
    "95th percentile": lambda waits: span(waits.p95),
    "Longest wait": lambda waits: span(waits.longest),
    "Mean bounded slowdown": lambda waits: _written(waits.mean_bounded_slowdown, "{:,.2f}"),
}
_OTHERS: dict[str, Callable[[Run], str]] = {
    "Utilisation": lambda run: f"{run.utilization:.1%}",
    "Fairness between queues": lambda run: _written(run.fairness, "{:.3f}"),
    "Pods evicted": lambda run: f"{run.evictions:,}",
    "Work lost": lambda run: f"{run.work_lost / 3600:,.1f} h",
    "Time to finish": lambda run: span(run.makespan),
}


def figures_of(runs: Sequence[Run]) -> dict[str, list[str]]:
    """By name, with one for each run. If only some jobs finished, their own waits are given too."""
    of_all, of_finished = [run.waits for run in runs], [Waits.of(run.finished) for run in runs]
    figures = {"Jobs finished": [f"{len(run.finished):,} of {run.jobs:,}" for run in runs]}
    figures |= {name: list(map(figure, of_all)) for name, figure in _WAITS.items()}
    if any(run.finished and run.unfinished for run in runs):
        figures |= {f"{name}, if finished": list(map(figure, of_finished)) for name, figure in _WAITS.items()}
    return figures | {name: list(map(figure, runs)) for name, figure in _OTHERS.items()}


def mean_wait(queue: QueueOutcome) -> str:
    if queue.finished and queue.unfinished:
        return f"endless ({span(Waits.of(queue.finished).mean)} if finished)"
    return span(queue.waits.mean)
