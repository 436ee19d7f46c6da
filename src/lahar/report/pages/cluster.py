"""The page that shows a cluster's queues, nodes and jobs. `lahar plan` writes it, and `lahar run` serves it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import product
from math import inf
from typing import NamedTuple

from lahar.report.cluster_status import ClusterStatus, QueueRow
from lahar.report.pages import jobs
from lahar.report.pages.nodes import NodeMap
from lahar.report.pages.rendering import LIVE_POLICY, render
from lahar.report.text import Listing


class Heading(NamedTuple):
    """The top of a page."""

    title: str
    note: str
    """Says what the page shows, and how far to trust it."""
    is_live: bool = False
    """A live page fetches itself again every few seconds."""
    warning: str = ""
    """If there is one, the page shows it first and the rest as out of date."""


class Section(NamedTuple):
    """Some listings under one title and one filter."""

    title: str
    listings: Sequence[Listing]
    hint: str = "Filter by job"
    if_empty: str = ""


def cluster_page(
    heading: Heading,
    status: ClusterStatus,
    before: ClusterStatus | None = None,
    decisions: Sequence[Section] = (),
    drained: Sequence[str] = (),
) -> Iterator[str]:
    """Returns the page in pieces. A plan's page also has the status `before` its `decisions`."""
    by_owner = "Filter by job, queue, user or "
    later = [
        Section("Waiting", jobs.waiting_listings(status), f"{by_owner}reason", "No job waits."),
        Section("Running", jobs.running_listings(status), f"{by_owner}node", "No job runs."),
        Section("Evictions", jobs.eviction_listings(status), f"{by_owner}cause", jobs.NO_EVICTION),
        Section("Users", jobs.user_listings(status), "Filter by user or queue", "Nobody has a job."),
    ]
    earlier = {row.name: row for row in before.queues} if before else {}
    return render(
        "cluster.html",
        heading=heading,
        LIVE_POLICY=LIVE_POLICY,
        status=status,
        before=before,
        earlier=earlier,
        time=datetime.fromtimestamp(status.now, UTC),
        first=[each for each in decisions if each.listings],
        # A live page has all its sections from the start, since a refresh only fills them.
        later=[each for each in later if each.listings or heading.is_live or each is later[0]],
        scales=_scales(status, earlier),
        node_map=NodeMap(status, before, drained),
        longest_wait=status.now - min((row.waiting_since for row in status.queues), default=inf),
    )


def _scales(status: ClusterStatus, earlier: dict[str, QueueRow]) -> Counter[tuple[int, str]]:
    """Returns the amount that a full bar stands for, by depth in the queue tree and by resource.

    It is capped, so that one long backlog or one generous limit does not make all other bars tiny.
    """
    scales = Counter[tuple[int, str]]()
    for row, name in product(status.queues, status.resources):
        used, wanted = row.holds(name), row.holds(name) + row.asked[name]
        due = max(used, row.share[name], earlier.get(row.name, row).holds(name))
        reach = min(max(wanted, row.capability[name]), 2 * due or wanted, status.use_of(name)[1])
        scales[row.depth, name] = max(scales[row.depth, name], due, reach)
    return scales
