"""Shows the results of simulations side by side on a terminal."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from lahar.cluster.reason import counted
from lahar.report.simulation import QueueOutcome, Run, figures_of, mean_waits, share
from lahar.report.tables import IfItFits
from lahar.report.text import abridged, printable

_QUEUES_SHOWN = 20
_USERS_SHOWN = 10
_REASONS_SHOWN = 5
_JOBS_NAMED = 3


def runs_as_table(runs: Sequence[Run]) -> Iterator[RenderableType]:
    yield _side_by_side("", runs, [[name, *each] for name, each in figures_of(runs).items()])
    resource = printable(runs[0].resource)
    yield Text(f"Utilisation, shares and hours of work are of the {runs[0].capacity:,g} {resource}.", style="dim")
    if len(runs[0].queues) > 1:
        yield from _by_owner(runs, [run.queues for run in runs], "queue", _QUEUES_SHOWN)
    if len(runs[0].users) > 1:
        yield from _by_owner(runs, [run.users for run in runs], "user", _USERS_SHOWN)
    for run in runs:
        yield from _unfinished(run)


def _by_owner(
    runs: Sequence[Run], outcomes: Sequence[Sequence[QueueOutcome]], noun: str, most: int
) -> Iterator[RenderableType]:
    """Yields a table of the queues or the users that have the most jobs. `outcomes` has those of each run."""
    busiest = sorted(outcomes[0], key=lambda each: -each.jobs)
    by_name = [{each.name: each for each in its} for its in outcomes]
    rows = []
    for first in busiest[:most]:
        found = {place: its[first.name] for place, its in enumerate(by_name) if first.name in its}
        waits = zip(found, mean_waits(list(found.values())).cells, strict=True)
        cells = {place: f"{wait}, {share(found[place].share_received):>4}" for place, wait in waits}
        rows.append([f"{first.name} ({counted(first.jobs, 'job')})", *(cells.get(at, "") for at in range(len(runs)))])
    yield ""
    yield _side_by_side("Mean wait, share received" + (", by user" if noun == "user" else ""), runs, rows)
    if more := busiest[most:]:
        yield Text(f"and {counted(len(more), f'smaller {noun}')}: see -o json", style="dim")


def _unfinished(run: Run) -> Iterator[RenderableType]:
    if not run.unfinished:
        return
    by_reason: dict[str, list[str]] = {}
    for each in run.unfinished:
        by_reason.setdefault(f"{each.reason}: {each.message}", []).append(each.title or each.job)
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
