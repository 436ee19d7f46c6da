"""Shows the results of simulations side by side on a terminal."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from lahar.cluster.reason import counted
from lahar.report.simulation import Run, figures_of, mean_wait, share
from lahar.report.tables import IfItFits
from lahar.report.text import abridged, printable

_QUEUES_SHOWN = 20
_REASONS_SHOWN = 5
_JOBS_NAMED = 3


def runs_as_table(runs: Sequence[Run]) -> Iterator[RenderableType]:
    yield _side_by_side("", runs, [[name, *each] for name, each in figures_of(runs).items()])
    resource = printable(runs[0].resource)
    yield Text(f"Utilisation, shares and hours of work are of the {runs[0].capacity:,g} {resource}.", style="dim")
    if len(runs[0].queues) > 1:
        yield from _queues(runs)
    for run in runs:
        yield from _unfinished(run)


def _queues(runs: Sequence[Run]) -> Iterator[RenderableType]:
    busiest = sorted(runs[0].queues, key=lambda queue: -queue.jobs)
    cells = [
        {queue.name: f"{mean_wait(queue)}, {share(queue.share_received):>4}" for queue in run.queues} for run in runs
    ]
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


def _side_by_side(title: str, runs: Sequence[Run], rows: Sequence[Sequence[str]]) -> IfItFits:
    """Returns a table with a column for each run. On a narrow terminal each run gets a table of its own."""

    def table_of(places: Sequence[int]) -> Table:
        table = Table(box=None, pad_edge=False)
        table.add_column(title, overflow="fold")
        for place in places:
            table.add_column(Text(printable(runs[place].config)), justify="right", overflow="fold")
        for name, *cells in rows:
            table.add_row(Text(printable(name)), *(Text(cells[place]) for place in places))
        return table

    return IfItFits(table_of(range(len(runs))), (table_of([place]) for place in range(len(runs))))
