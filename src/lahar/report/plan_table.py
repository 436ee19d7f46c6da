"""Shows a plan on a terminal: what starts, what waits and why. It stays short however large the cluster is."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from lahar.cluster import Reason
from lahar.cluster.reason import counted
from lahar.report.plan import Plan
from lahar.report.preview import Preview, comparison
from lahar.report.tables import IfItFits, indented, new_table
from lahar.report.text import COUNTS, Listing, Tone, abridged, printable
from lahar.scheduler.model.decisions import JobStatus

_MOST_ROWS = 15
_LONGEST_UNBROKEN_HEADER = 24
_STYLES = {"good": "bold green", "bad": "bold red", "wary": "bold yellow", "plain": "bold"}


def previews_as_table(previews: Sequence[Preview]) -> Iterator[RenderableType]:
    is_comparison = len(previews) > 1
    for each in previews:
        if each.drain:
            if is_comparison:
                yield Text(printable(f"Under {each.name}:"), "dim")
            yield from _tables(each.drain.listings())
    if is_comparison:
        yield from _tables(comparison(*previews))
    else:
        yield from _plan(previews[0])
    if omissions := previews[0].omissions:
        yield Text(printable(omissions), _STYLES["wary"])
    cluster, seconds = previews[0].cluster, sum(each.seconds["cycle"] for each in previews)
    size = f"{counted(len(cluster.nodes.ordered), 'node')} and {counted(len(cluster.pods), 'pod')}"
    yield Text(f"Planned for {size} in {seconds:.2f} s. Nothing was changed.", "dim")


def _plan(preview: Preview) -> Iterator[RenderableType]:
    plan = preview.plan
    yield from _tables(plan.listings())
    if plan.waiting:
        yield from _waits(plan)
    if not (plan.starts or plan.evictions or plan.reported or plan.waiting or preview.left_out):
        yield Text("Nothing to do: no job waits.")


def _tables(listings: Iterable[Listing]) -> Iterator[RenderableType]:
    for listing in listings:
        yield _heading(listing.title, listing.tone, listing.summary)
        if listing.length:
            yield indented(_table(listing), 2)
        if listing.length > _MOST_ROWS:
            yield _footnote(f"and {counted(listing.length - _MOST_ROWS, f'more {listing.noun}')}")
        yield Text()


def _table(listing: Listing) -> IfItFits:
    # Titles are shown in capitals, unless they are the names of files.
    headers = [printable(title.upper() if title.isalpha() and title.istitle() else title) for title in listing.columns]
    rows = [[printable(cell) for cell in cells] for cells in islice(listing.rows, _MOST_ROWS)]
    table = new_table()
    for title, header in zip(listing.columns, headers, strict=True):
        table.add_column(Text(header), justify="right" if title in COUNTS else "left", overflow="fold")
    for cells in rows:
        table.add_row(*map(Text, cells))
    return IfItFits(table, _stacked(headers, rows))


def _stacked(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[RenderableType]:
    """Yields the narrow form of a table, in which each row is a block with one line for each column."""
    are_short = max(map(len, headers)) <= _LONGEST_UNBROKEN_HEADER
    for name, *cells in rows:
        names = Column(style="dim", overflow="fold", no_wrap=are_short)
        grid = Table.grid(names, Column(overflow="fold"), padding=(0, 2))
        for header, cell in zip(headers[1:], cells, strict=True):
            grid.add_row(Text(header), Text(cell))
        yield from (Text(name, "bold"), indented(grid, 2))


def _waits(plan: Plan) -> Iterator[RenderableType]:
    """Yields the waiting jobs, grouped by queue and reason, with the largest group first."""
    yield _heading("Waits", "wary", plan.totals[2])
    alike: dict[tuple[str | None, Reason], list[JobStatus]] = {}
    for job, reason in plan.waiting:
        alike.setdefault((job.queue, reason), []).append(job)
    # Reasons that differ only in numbers which are not shown make one group too.
    worded: dict[tuple[str | None, str, str], list[JobStatus]] = {}
    for (queue, reason), jobs in alike.items():
        worded.setdefault((queue, reason.code, str(reason)), []).extend(jobs)
    groups = sorted(worded.items(), key=lambda group: -len(group[1]))
    for (queue, code, message), jobs in groups[:_MOST_ROWS]:
        names = printable(abridged([plan.title_of(job.key) for job in jobs]))
        in_queue = printable(f"  in queue {queue}") if queue else ""
        yield indented(Text.assemble((names, "bold"), (in_queue, "dim")), 2)
        yield indented(Text.assemble((f"{code}: ", "yellow"), printable(message)), 4)
    rest = Counter(code for (_, code, _), jobs in groups[_MOST_ROWS:] for _ in jobs)
    if rest:
        by_code = ", ".join(f"{jobs:,} {code}" for code, jobs in rest.most_common())
        yield _footnote(f"and {counted(rest.total(), 'more job')}: {by_code}")
    yield Text()


def _heading(title: str, tone: Tone, summary: str) -> Text:
    return Text.assemble((title, _STYLES[tone]), printable(f"  {summary}".rstrip()))


def _footnote(text: str) -> Padding:
    return indented(Text(f"... {text} (-o json lists all)", "dim"), 2)
