"""A simulation's figures in words, for the table and the page alike."""

from collections.abc import Callable

from lahar.report.simulation import QueueOutcome, Run, Waits

_UNITS = (("d", 86_400, 4 * 86_400), ("h", 3600, 2 * 3600), ("min", 60, 120))
"""Each with its seconds, and those from which it is used."""


def span(seconds: float) -> str:
    for unit, size, least in _UNITS:
        if seconds >= least:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} s"


def _if_any_finished(figure: Callable[[Waits], str]) -> Callable[[Run | QueueOutcome], str]:
    """A wait of zero would read as the best there is."""
    return lambda outcome: figure(outcome.waits) if outcome.waits != Waits() else "-"


mean_wait = _if_any_finished(lambda waits: span(waits.mean))

FIGURES: dict[str, Callable[[Run], str]] = {
    "Jobs finished": lambda run: f"{len(run.finished):,} of {run.jobs:,}",
    "Mean wait": mean_wait,
    "Median wait": _if_any_finished(lambda waits: span(waits.median)),
    "95th percentile": _if_any_finished(lambda waits: span(waits.p95)),
    "Longest wait": _if_any_finished(lambda waits: span(waits.longest)),
    "Mean bounded slowdown": _if_any_finished(lambda waits: f"{waits.mean_bounded_slowdown:,.2f}"),
    "Utilisation": lambda run: f"{run.utilization:.1%}",
    "Fairness between queues": lambda run: f"{run.fairness:.3f}",
    "Pods evicted": lambda run: f"{run.evictions:,}",
    "Work lost": lambda run: f"{run.work_lost / 3600:,.1f} h",
    "Time to finish": lambda run: span(run.seconds),
}
