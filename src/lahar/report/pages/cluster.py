"""The page of a cluster: its queues, its nodes and the jobs that wait. `plan` writes it, and `run` serves it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import product
from math import inf
from operator import attrgetter
from typing import NamedTuple

from lahar.cluster.reason import counted
from lahar.report.listing import Listing
from lahar.report.pages.node_map import Changes, NodeMap
from lahar.report.pages.rendering import render
from lahar.report.preview import Preview, comparison
from lahar.report.standing import Standing, WaitingJob
from lahar.report.text import roughly

_WAITING_COLUMNS = ("Job", "Queue", "Pods", "Asks for", "Waited", "Why")


class Heading(NamedTuple):
    title: str
    note: str
    """What the page shows, and how far to trust it."""


def plan_page(previews: Sequence[Preview], now: float) -> Iterator[str]:
    """Of two configurations it shows what differs, and then the second in full."""
    name, cluster, scheduler, plan, drain, *_ = previews[-1]
    sections = {
        "Differences": list(comparison(*previews)) if len(previews) > 1 else [],
        "Drain": list(drain.listings()) if drain else [],
        "Decisions": list(plan.listings()),
    }
    changes = Changes(
        starts=Counter(node for placements in plan.starts.values() for _, node in placements),
        evictions=Counter(victim.node for each in plan.evictions for victim in each.victims),
        drained=set(drain.nodes if drain else ()),
    )
    note = f"The cluster as one cycle{f' under {name}' if name else ''} would leave it. Nothing was changed."
    note = f"{note} {previews[-1].omissions}".rstrip()
    return cluster_page(Heading("Plan", note), Standing.of(cluster, scheduler, now), sections, changes)


def cluster_page(
    heading: Heading,
    standing: Standing,
    sections: dict[str, list[Listing]] | None = None,
    changes: Changes | None = None,
) -> Iterator[str]:
    return render(
        "cluster.html",
        heading=heading,
        standing=standing,
        time=datetime.fromtimestamp(standing.now, UTC),
        sections={title: listings for title, listings in (sections or {}).items() if listings},
        scales=_scales(standing),
        node_map=NodeMap(standing, changes or Changes()),
        is_plan=changes is not None,
        closed=sum(not node.facts.is_open for node in standing.nodes),
        longest_wait=standing.now - min((row.waiting_since for row in standing.queues), default=inf),
        waiting=_by_reason(standing.waiting, standing.now),
    )


def _scales(standing: Standing) -> Counter[tuple[int, str]]:
    """What a whole bar stands for, by depth and resource. A long backlog or a lax limit must not dwarf the rest."""
    scales = Counter[tuple[int, str]]()
    for row, name in product(standing.queues, standing.resources):
        used, wanted = row.used[name], row.used[name] + row.asked[name]
        due = max(used, row.share[name])
        reach = min(max(wanted, row.capability[name]), 2 * due or wanted, standing.total[name])
        scales[row.depth, name] = max(scales[row.depth, name], due, reach)
    return scales


def _by_reason(jobs: Iterable[WaitingJob], now: float) -> Iterator[Listing]:
    """The commonest first, and within each the job that has waited longest."""
    by_code = defaultdict(list)
    for job in jobs:
        by_code[job.reason.code].append(job)
    for code, alike in sorted(by_code.items(), key=lambda group: (-len(group[1]), group[0])):
        alike.sort(key=attrgetter("since", "key"))
        summary = f"{counted(len(alike), 'job')}, {counted(sum(job.pods for job in alike), 'pod')}"
        yield Listing(code, summary, "wary", _WAITING_COLUMNS, (_row(job, now) for job in alike), len(alike))


def _row(job: WaitingJob, now: float) -> Sequence[str]:
    waited = roughly(now - job.since) if job.since < inf else "new"
    return job.key, job.queue, f"{job.pods:,}", str(job.asks), waited, str(job.reason)
