"""The page that shows a cluster's queues, nodes and waiting jobs. `lahar plan` writes it, and `lahar run` serves it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain, islice, product
from math import inf
from operator import attrgetter
from typing import NamedTuple

from lahar.cluster.reason import counted
from lahar.objects.quantity import CPU, MEMORY, describe_amount
from lahar.report.cluster_status import ClusterStatus, NodeUse, WaitingJob, amount_of
from lahar.report.pages.rendering import render
from lahar.report.preview import Preview, comparison
from lahar.report.text import Listing, printable, roughly

_GAUGE_STEPS = 8
_MOST_KINDS = 12
_MOST_LABEL_KEYS = 12
_MOST_LABEL_VALUES = 1000

_WAITING_COLUMNS = ("Job", "Queue", "Pods", "Asks for", "Waited", "Why")


class Gauge(NamedTuple):
    """The small picture of one node, with its marks and the lines of text that go with it."""

    name: str
    levels: str
    """One character for each of the map's `fills`: how many eighths are in use, or `-` if the node has none."""
    marks: list[str]
    lines: list[str]


class Label(NamedTuple):
    """A node label by which the reader can group the map."""

    key: str
    values: list[str]
    of_nodes: list[int]
    """For each node, in the order of the map, the index of its value in `values`."""


@dataclass
class Changes:
    """Says what a plan does on the nodes."""

    starts: Counter[str] = field(default_factory=Counter)
    evictions: Counter[str] = field(default_factory=Counter)
    drained: Collection[str] = ()


class NodeMap:
    """All the nodes as gauges, grouped into machines of the same size."""

    def __init__(self, status: ClusterStatus, changes: Changes) -> None:
        self._resources, self._changes = status.resources, changes
        self._has_devices = status.resources[0] != CPU
        self.fills = [f"device, or else {CPU}", *status.resources] if self._has_devices else status.resources
        by_kind = defaultdict(list)
        # Memory is left out, because machines of one kind differ in it by a few pages.
        compared = [name for name in status.resources if name != MEMORY]
        for node in status.nodes:
            has = dict(zip(status.resources, node.whole, strict=True))
            by_kind[tuple([has[name] for name in compared])].append(node)
        common = sorted(by_kind, key=lambda kind: -len(by_kind[kind]))
        self.groups = {_kind(compared, kind): by_kind[kind] for kind in sorted(common[:_MOST_KINDS], reverse=True)}
        if rare := common[_MOST_KINDS:]:
            self.groups["Other machines"] = [node for kind in rare for node in by_kind[kind]]

    def gauge(self, node: NodeUse) -> Gauge:
        facts, changes = node.facts, self._changes
        uses = list(zip(self._resources, node.used, node.whole, strict=True))
        marks = {}
        if facts.name in changes.drained or facts.is_cordoned:
            marks["cordoned"] = "drained" if facts.name in changes.drained else "cordoned"
        if not facts.is_ready:
            marks["unready"] = "NotReady"
        if pods := changes.starts.get(facts.name):
            marks["starts"] = f"{pods:,} to start"
        if pods := changes.evictions.get(facts.name):
            marks["evicts"] = f"{pods:,} to evict"
        lines = [amount_of(*use) for use in uses if use[1] or use[2]]
        lines.append(", ".join([counted(node.pods, "pod"), *marks.values()]))
        levels = "".join([_level(used, whole) for _, used, whole in uses])
        main = (levels.lstrip("-") or "-")[0] if self._has_devices else ""
        return Gauge(facts.name, main + levels, list(marks), lines)

    def labels(self) -> Iterator[Label]:
        """Yields the labels that divide the nodes into groups, such as zones, pools and racks."""
        nodes = [node.facts.labels for group in self.groups.values() for node in group]
        keys = sorted(set(chain.from_iterable(nodes)), key=lambda key: (not key.startswith("topology."), key))
        return islice(filter(None, (_label(key, nodes) for key in keys)), _MOST_LABEL_KEYS)


def _label(key: str, nodes: Sequence[dict[str, str]]) -> Label | None:
    stated = [labels.get(key) for labels in nodes]
    values = sorted(set(stated), key=lambda value: (value is None, value))
    if not 1 < len(values) <= min(len(nodes) - 1, _MOST_LABEL_VALUES):
        return None
    places = {value: place for place, value in enumerate(values)}
    words = [printable(f"without {key}" if value is None else f"{key}={value}") for value in values]
    return Label(key, words, [places[value] for value in stated])


def _kind(resources: Sequence[str], amounts: Sequence[int]) -> str:
    has = ((name, amount) for name, amount in zip(resources, amounts, strict=True) if amount or name == CPU)
    return ", ".join(f"{describe_amount(name, amount)} {name}" for name, amount in has)


def _level(used: int, whole: int) -> str:
    """Returns how full a gauge is drawn. Only an idle node is drawn empty, and only a full one is drawn full."""
    if not whole:
        return "-"
    if not used:
        return "0"
    if used >= whole:
        return str(_GAUGE_STEPS)
    return str(min(max(round(_GAUGE_STEPS * used / whole), 1), _GAUGE_STEPS - 1))


class Heading(NamedTuple):
    """The top of a page."""

    title: str
    note: str
    """Says what the page shows, and how far to trust it."""


def plan_page(previews: Sequence[Preview], now: float) -> Iterator[str]:
    """Returns the page of a plan. With two configurations it shows what differs, and then the second in full."""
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
    return cluster_page(Heading("Plan", note), ClusterStatus.of(cluster, scheduler, now), sections, changes)


def cluster_page(
    heading: Heading,
    status: ClusterStatus,
    sections: dict[str, list[Listing]] | None = None,
    changes: Changes | None = None,
) -> Iterator[str]:
    return render(
        "cluster.html",
        heading=heading,
        status=status,
        time=datetime.fromtimestamp(status.now, UTC),
        sections={title: listings for title, listings in (sections or {}).items() if listings},
        scales=_scales(status),
        node_map=NodeMap(status, changes or Changes()),
        is_plan=changes is not None,
        closed=sum(not node.facts.is_open for node in status.nodes),
        longest_wait=status.now - min((row.waiting_since for row in status.queues), default=inf),
        waiting=_by_reason(status.waiting, status.now),
    )


def _scales(status: ClusterStatus) -> Counter[tuple[int, str]]:
    """Returns the amount that a full bar stands for, by depth in the queue tree and by resource.

    It is capped, so that one long backlog or one generous limit does not make all other bars tiny.
    """
    scales = Counter[tuple[int, str]]()
    for row, name in product(status.queues, status.resources):
        used, wanted = row.holds(name), row.holds(name) + row.asked[name]
        due = max(used, row.share[name])
        reach = min(max(wanted, row.capability[name]), 2 * due or wanted, status.use_of(name)[1])
        scales[row.depth, name] = max(scales[row.depth, name], due, reach)
    return scales


def _by_reason(jobs: Iterable[WaitingJob], now: float) -> Iterator[Listing]:
    """Yields a listing for each reason, the commonest first. In each, the job that has waited longest is first."""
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
