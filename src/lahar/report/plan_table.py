"""A plan for people: what starts, what waits and why, on one screen however large the cluster is."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from lahar.cluster import Reason
from lahar.cluster.reason import counted
from lahar.report.listing import COUNTS, MOST_NAMES, Listing, Tone
from lahar.report.plan import Plan
from lahar.report.preview import Preview, comparison
from lahar.report.text import abridged, printable
from lahar.scheduler.decisions import JobStatus

_MOST_ROWS = 15
_STYLES = {"good": "bold green", "bad": "bold red", "wary": "bold yellow", "plain": "bold"}


def previews_as_table(previews: Sequence[Preview]) -> Iterator[RenderableType]:
    is_comparison = len(previews) > 1
    for each in previews:
        if each.drain:
            yield from [Text(printable(f"Under {each.name}:"), "dim")] if is_comparison else []
            yield from listings_as_tables(each.drain.listings())
    yield from listings_as_tables(comparison(*previews)) if is_comparison else _plan(previews[0].plan)


def _plan(plan: Plan) -> Iterator[RenderableType]:
    yield from listings_as_tables(plan.listings())
    if plan.waiting:
        yield from _waits(plan)
    if not (plan.starts or plan.evictions or plan.reported or plan.waiting):
        yield Text("Nothing to do: no job waits.")


def listings_as_tables(listings: Iterable[Listing]) -> Iterator[RenderableType]:
    for listing in listings:
        yield _heading(listing.title, listing.tone, listing.summary)
        if listing.length:
            yield _indented(_table(listing), 2)
        if listing.length > _MOST_ROWS:
            yield _footnote(f"and {counted(listing.length - _MOST_ROWS, f'more {listing.noun}')}")
        yield Text()


def _table(listing: Listing) -> Table:
    table = Table(box=None, header_style="dim", pad_edge=False)
    for title in listing.columns:
        # A file's name keeps its case.
        header = Text(printable(title.upper() if title.isalpha() and title.istitle() else title))
        table.add_column(header, justify="right" if title in COUNTS else "left", overflow="fold")
    for cells in islice(listing.rows, _MOST_ROWS):
        table.add_row(*(Text(printable(cell)) for cell in cells))
    return table


def _waits(plan: Plan) -> Iterator[RenderableType]:
    yield _heading("Waits", "wary", plan.totals[2])
    alike: dict[tuple[str | None, Reason], list[JobStatus]] = {}
    for job, reason in plan.waiting:
        alike.setdefault((job.queue, reason), []).append(job)
    groups = sorted(alike.items(), key=lambda group: -len(group[1]))
    for (queue, reason), jobs in groups[:_MOST_ROWS]:
        names = printable(abridged([job.key for job in jobs], MOST_NAMES))
        in_queue = printable(f"  in queue {queue}") if queue else ""
        yield _indented(Text.assemble((names, "bold"), (in_queue, "dim")), 2)
        yield _indented(Text.assemble((f"{reason.code}: ", "yellow"), printable(str(reason))), 4)
    rest = Counter(reason.code for (_, reason), jobs in groups[_MOST_ROWS:] for _ in jobs)
    if rest:
        by_code = ", ".join(f"{jobs:,} {code}" for code, jobs in rest.most_common())
        yield _footnote(f"and {counted(rest.total(), 'more job')}: {by_code}")
    yield Text()


def _heading(title: str, tone: Tone, summary: str) -> Text:
    return Text.assemble((title, _STYLES[tone]), printable(f"  {summary}".rstrip()))


def _footnote(text: str) -> Padding:
    return _indented(Text(f"... {text} (-o json lists all)", "dim"), 2)


def _indented(content: RenderableType, spaces: int) -> Padding:
    return Padding(content, (0, 0, 0, spaces), expand=False)
