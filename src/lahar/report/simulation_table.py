"""Simulations side by side, for a terminal."""

from collections.abc import Callable, Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from lahar.cluster.reason import counted
from lahar.report.simulation import QueueOutcome, Run, Waits
from lahar.report.text import abridged, printable

_QUEUES_SHOWN = 20
_REASONS_SHOWN = 5
_JOBS_NAMED = 3
_UNITS = (("d", 86_400, 4 * 86_400), ("h", 3600, 2 * 3600), ("min", 60, 120))
"""Each with its seconds, and those from which it is used."""


def span(seconds: float) -> str:
    for unit, size, least in _UNITS:
        if seconds >= least:
            return f"{seconds / size:,.1f} {unit}"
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


def runs_as_table(runs: Sequence[Run]) -> Iterator[RenderableType]:
    yield _side_by_side("", runs, [[name, *map(figure, runs)] for name, figure in FIGURES.items()])
    resource = printable(runs[0].resource)
    yield Text(f"Utilisation, shares and hours of work are of the {runs[0].capacity:,g} {resource}.", style="dim")
    if len(runs[0].queues) > 1:
        yield from _queues(runs)
    for run in runs:
        yield from _unfinished(run)


def _queues(runs: Sequence[Run]) -> Iterator[RenderableType]:
    busiest = sorted(runs[0].queues, key=lambda queue: -queue.jobs)
    cells = [{queue.name: f"{mean_wait(queue)}, {queue.share_received:4.0%}" for queue in run.queues} for run in runs]
    rows = [
        [f"{queue.name} ({counted(queue.jobs, 'job')})", *(each.get(queue.name, "") for each in cells)]
        for queue in busiest[:_QUEUES_SHOWN]
    ]
    yield ""
    yield _side_by_side("Mean wait, share received", runs, rows)
    if more := busiest[_QUEUES_SHOWN:]:
        yield Text(f"and {counted(len(more), 'smaller queue')}: see -o json", style="dim")


def _unfinished(run: Run) -> Iterator[RenderableType]:
    if not run.unfinished:
        return
    by_reason: dict[str, list[str]] = {}
    for each in run.unfinished:
        by_reason.setdefault(f"{each.reason}: {each.message}", []).append(each.job)
    yield ""
    yield Text(printable(f"Never finished under {run.config}: {counted(len(run.unfinished), 'job')}"), style="bold")
    for reason, jobs in list(by_reason.items())[:_REASONS_SHOWN]:
        yield Text(f"  {printable(abridged(jobs, _JOBS_NAMED))}\n    {printable(reason)}")
    if len(by_reason) > _REASONS_SHOWN:
        yield Text(f"  and {counted(len(by_reason) - _REASONS_SHOWN, 'other reason')}: see -o json", style="dim")


def _side_by_side(title: str, runs: Sequence[Run], rows: Sequence[Sequence[str]]) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column(title, overflow="fold")
    for run in runs:
        table.add_column(Text(printable(run.config)), justify="right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table
