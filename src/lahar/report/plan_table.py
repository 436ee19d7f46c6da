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
from lahar.report.plan import Plan
from lahar.report.text import abridged, printable
from lahar.scheduler.decisions import Evict, JobStatus, Placement, Victim

_MOST_ROWS = 15
_MOST_NAMES = 4


def plan_as_table(plan: Plan) -> Iterator[RenderableType]:
    if plan.starts:
        yield from _starts(plan)
    if plan.claims:
        yield from _claims(plan)
    if plan.evictions:
        yield from _evictions("Evicts", plan.evictions)
    if plan.reported:
        yield from _evictions("Would evict, but only reports", plan.reported)
    if plan.waiting:
        yield from _waits(plan.waiting)
    if not (plan.starts or plan.evictions or plan.reported or plan.waiting):
        yield Text("Nothing to do: no job waits.")


def _starts(plan: Plan) -> Iterator[RenderableType]:
    pods = sum(map(len, plan.starts.values()))
    yield _heading("Starts", "green", len(plan.starts), pods)
    rows = ((key, plan.jobs[key].queue or "", f"{len(each):,}", _nodes(each)) for key, each in plan.starts.items())
    yield from _table(("JOB", "QUEUE", "PODS", "NODES"), rows, len(plan.starts))


def _claims(plan: Plan) -> Iterator[RenderableType]:
    yield Text.assemble(("Binds first", "bold green"), f"  {counted(len(plan.claims), 'claim')}")
    rows = ((claim, volume or "(provisioned)", node) for claim, node, volume in plan.claims.values())
    yield from _table(("CLAIM", "VOLUME", "NODE"), rows, len(plan.claims), "claim")


def _evictions(title: str, evictions: Sequence[Evict]) -> Iterator[RenderableType]:
    by_job: dict[tuple[str, str], list[Victim]] = {}
    for each in evictions:
        for victim in each.victims:
            by_job.setdefault(
                (victim.job, f"{each.action} for {each.claimant}" if each.claimant else each.action), []
            ).append(victim)
    yield _heading(title, "red", len({job for job, _ in by_job}), sum(map(len, by_job.values())))
    rows = ((job, f"{len(each):,}", _nodes(each), by, each[0].ground) for (job, by), each in by_job.items())
    yield from _table(("JOB", "PODS", "NODES", "BY", "BECAUSE"), rows, len(by_job))


def _table(
    titles: Sequence[str], rows: Iterable[Sequence[str]], count: int, noun: str = "job"
) -> Iterator[RenderableType]:
    table = Table(box=None, header_style="dim", pad_edge=False)
    for title in titles:
        table.add_column(title, justify="right" if title == "PODS" else "left", overflow="fold")
    for cells in islice(rows, _MOST_ROWS):
        table.add_row(*(Text(printable(cell)) for cell in cells))
    yield _indented(table, 2)
    if count > _MOST_ROWS:
        yield _footnote(f"and {counted(count - _MOST_ROWS, f'more {noun}')}")
    yield Text()


def _waits(waiting: Sequence[tuple[JobStatus, Reason]]) -> Iterator[RenderableType]:
    yield _heading("Waits", "yellow", len(waiting), sum(len(job.waiting) for job, _ in waiting))
    alike: dict[tuple[str | None, Reason], list[JobStatus]] = {}
    for job, reason in waiting:
        alike.setdefault((job.queue, reason), []).append(job)
    groups = sorted(alike.items(), key=lambda group: -len(group[1]))
    for (queue, reason), jobs in groups[:_MOST_ROWS]:
        names = printable(abridged([job.key for job in jobs], _MOST_NAMES))
        in_queue = printable(f"  in queue {queue}") if queue else ""
        yield _indented(Text.assemble((names, "bold"), (in_queue, "dim")), 2)
        yield _indented(Text.assemble((f"{reason.code}: ", "yellow"), printable(str(reason))), 4)
    rest = Counter(reason.code for (_, reason), jobs in groups[_MOST_ROWS:] for _ in jobs)
    if rest:
        by_code = ", ".join(f"{jobs:,} {code}" for code, jobs in rest.most_common())
        yield _footnote(f"and {counted(rest.total(), 'more job')}: {by_code}")
    yield Text()


def _nodes(placements: Sequence[Placement | Victim]) -> str:
    pods_on = Counter(each.node for each in placements)
    return abridged([node if pods == 1 else f"{node} ({pods})" for node, pods in sorted(pods_on.items())], _MOST_NAMES)


def _heading(title: str, colour: str, jobs: int, pods: int) -> Text:
    return Text.assemble((title, f"bold {colour}"), f"  {counted(jobs, 'job')}, {counted(pods, 'pod')}")


def _footnote(text: str) -> Padding:
    return _indented(Text(f"... {text} (-o json lists all)", "dim"), 2)


def _indented(content: RenderableType, spaces: int) -> Padding:
    return Padding(content, (0, 0, 0, spaces), expand=False)
