"""Shows the queue tree on a terminal, with a line for each resource of each queue."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from math import inf

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from lahar.cluster.reason import counted
from lahar.objects.quantity import describe_amount
from lahar.objects.volcano import QueueState
from lahar.report.cluster_status import ClusterStatus, QueueRow
from lahar.report.tables import IfItFits, indented, new_table
from lahar.report.text import printable, roughly

_AMOUNTS = ("USED", "SHARE", "GUARANTEE", "LIMIT", "ASKED")
_NO_AMOUNT = Text("-", "dim")


def queues_as_table(status: ClusterStatus) -> Iterator[RenderableType]:
    rows, table = status.queues, _table(("QUEUE", "JOBS", "RESOURCE", *_AMOUNTS))
    for row, (branch, trunk) in zip(rows, _branches(rows), strict=True):
        names = [Text.assemble((branch, "dim"), (printable(row.name), "bold"))]
        names += [Text(trunk + printable(note), "dim") for note in _notes(row)]
        amounts = _lines(row)
        for name, jobs, cells in zip_longest(names, _jobs(row, status.now), amounts):
            table.add_row(name or Text(trunk, "dim"), jobs, *(cells or ()))
    yield IfItFits(table, _one_by_one(rows, status.now))
    yield from (Text(), Text(printable(f"In use: {status.use}."), "dim"))
    if status.model_total:
        yield Text(printable(f"By model: {status.use_by_model}."), "dim")


def _one_by_one(rows: Sequence[QueueRow], now: float) -> Iterator[RenderableType]:
    """Yields the narrow form, in which each queue has a small table of its own without any empty columns."""
    for row in rows:
        notes = [*([f"in {row.parent}"] if row.parent else []), *_notes(row)]
        about = [*(Text(printable(note), "dim") for note in notes), *_jobs(row, now)]
        yield Text.assemble((printable(row.name), "bold"), "  ", Text(", ").join(about))
        columns = zip(("", *_AMOUNTS), *_lines(row), strict=True)
        if filled := [column for column in columns if any(cell is not _NO_AMOUNT for cell in column[1:])]:
            titles, *lines = zip(*filled, strict=True)
            table = _table(titles)
            for cells in lines:
                table.add_row(*cells)
            yield indented(table, 2)


def _table(titles: Iterable[str]) -> Table:
    table = new_table()
    for title in titles:
        table.add_column(title, justify="right" if title in _AMOUNTS else "left", overflow="fold")
    return table


def _branches(rows: Sequence[QueueRow]) -> Iterator[tuple[str, str]]:
    """Yields, for each queue, the lines of the tree to draw before its name and before its further rows."""
    last_child = {row.parent: row for row in rows}
    trunks: dict[str | None, str] = {}
    for row in rows:
        above, is_last = trunks.get(row.parent, ""), last_child[row.parent] is row
        trunks[row.name] = above + ("   " if is_last else "│  ") if row.parent else ""
        branch = above + ("└─ " if is_last else "├─ ") if row.parent else ""
        yield branch, trunks[row.name] + ("│ " if row.name in last_child else "  ")


def _notes(row: QueueRow) -> Iterator[str]:
    if row.state != QueueState.OPEN:
        yield row.state
    yield from row.ranks


def _jobs(row: QueueRow, now: float) -> Iterator[Text]:
    if row.running_jobs:
        yield Text(f"{row.running_jobs:,} running")
    if row.waiting_jobs:
        yield Text(f"{row.waiting_jobs:,} waiting ({counted(row.waiting_pods, 'pod')})", "yellow")
    if row.waiting_since < inf:
        yield Text(f"for up to {roughly(now - row.waiting_since)}", "dim")
    if not (row.running_jobs or row.waiting_jobs):
        yield Text("none", "dim")


def _lines(row: QueueRow) -> list[list[Text]]:
    """Returns the cells of a line for each resource and limit in a node group, and of one for the classes left out."""
    left_out = row.minor_classes
    lines = [_amounts(row, resource) for resource in row.resources if resource not in left_out]
    for each in row.groups:
        used, limit = (Text(describe_amount(each.resource, amount)) for amount in (each.used, each.limit))
        lines.append([Text(printable(each.title)), used, _NO_AMOUNT, _NO_AMOUNT, limit, _NO_AMOUNT])
    if left_out:
        more = Text(f"{len(left_out):,} more of classes in -o json", "dim")
        lines.append([more, *[_NO_AMOUNT] * len(_AMOUNTS)])
    return lines


def _amounts(row: QueueRow, resource: str) -> list[Text]:
    stated = (row.share.get(resource), row.guarantee.get(resource), row.capability.get(resource))
    amounts = (row.holds(resource), *stated, row.asked.get(resource))
    cells = (_NO_AMOUNT if amount is None else Text(describe_amount(resource, amount)) for amount in amounts)
    return [Text(printable(resource)), *cells]
