"""The map of a cluster's nodes: a small gauge for each, with the marks and the text that go with it."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from lahar.cluster.label_charges import WHOLE_GPU
from lahar.cluster.reason import counted
from lahar.objects.maintenance import Window
from lahar.objects.quantity import CPU, MEMORY, describe_amount
from lahar.report.cluster_status import ClusterStatus
from lahar.report.node_rows import Holder, NodeRow, Stay
from lahar.report.text import printable

_GAUGE_STEPS = 8
_MOST_KINDS = 12
_MOST_LABEL_KEYS = 12
_MOST_LABEL_VALUES = 1000
_MOST_HOLDERS = 16

_STAYS = {Stay.PROMISED: "promised to ", Stay.LEAVES: "freed by ", Stay.STARTS: "starts ", Stay.RUNS: ""}
"""These words come before a holder's name. A node lists its holders in this order."""
_PLACES = {stay: place for place, stay in enumerate(_STAYS)}


class Gauge(NamedTuple):
    """The small picture of one node, with its marks and the lines of text that go with it."""

    name: str
    levels: list[str]
    """This has a text for the status, and another for the status before if the page has one.

    Each has a character for each of the map's `fills`: how many eighths are in use, or `-` if the node has none.
    """
    free_gpus: list[int]
    """These are the whole GPUs that a new pod could have, in the same order."""
    marks: list[str]
    lines: list[str]
    holders: list[str]


class Label(NamedTuple):
    """A node label by which the reader can group the map."""

    key: str
    values: list[str]
    of_nodes: list[int]
    """For each node, in the order of the map, the index of its value in `values`."""


class NodeMap:
    """All the nodes as gauges, grouped into machines of the same size."""

    def __init__(self, status: ClusterStatus, before: ClusterStatus | None, drained: Collection[str]) -> None:
        self._status, self._resources, self._drained = status, status.resources, set(drained)
        self._before = {node.facts.name: node for node in before.nodes} if before else None
        self._resources_before = before.resources if before else []
        self.has_gpus = any(node.gpus for node in status.nodes)
        self.fills = ["GPUs, or else the fullest" if self.has_gpus else "the fullest resource", *status.resources]
        self.closed = sum(not node.facts.is_open for node in status.nodes)
        self.with_maintenance = sum(self._window(node) is not None for node in status.nodes)
        self.free_gpus = sum(map(self._free_gpus, status.nodes))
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

    def gauge(self, node: NodeRow) -> Gauge:
        earlier = self._earlier(node)
        lines = [
            f"{_change(name, was, used)} of {describe_amount(name, whole)} {name}"
            for name, was, used, whole in zip(self._resources, earlier.used, node.used, node.whole, strict=True)
            if was or used or whole
        ]
        states = self._states(node)
        if states:
            lines.append(", ".join(states.values()))
        stays = {each.stay for each in node.holders}
        # One mark fits the middle of a gauge. A node that is freed for somebody shows as promised.
        marks = [*states, *islice((stay.value for stay in _STAYS if stay in stays and stay is not Stay.RUNS), 1)]
        moments = [node] if self._before is None else [node, earlier]
        levels, free = list(map(_levels, moments)), list(map(self._free_gpus, moments))
        return Gauge(node.facts.name, levels, free, marks, lines, _holders(node.holders))

    def labels(self) -> Iterator[Label]:
        """Yields the labels that divide the nodes into groups, such as zones, pools and racks."""
        nodes = [node.facts.labels for group in self.groups.values() for node in group]
        keys = sorted(set(chain.from_iterable(nodes)), key=lambda key: (not key.startswith("topology."), key))
        return islice(filter(None, (_label(key, nodes) for key in keys)), _MOST_LABEL_KEYS)

    def _earlier(self, node: NodeRow) -> NodeRow:
        """Returns the node before the plan, with the amounts of the same resources as after it."""
        if not (self._before and (earlier := self._before.get(node.facts.name))):
            return node
        was = dict(zip(self._resources_before, earlier.used, strict=True))
        used = tuple([was.get(name, now) for name, now in zip(self._resources, node.used, strict=True)])
        return earlier._replace(used=used, whole=node.whole)

    def _states(self, node: NodeRow) -> dict[str, str]:
        """Maps the class of each mark to its words."""
        facts, states = node.facts, {}
        if facts.name in self._drained or facts.is_cordoned:
            states["cordoned"] = "drained" if facts.name in self._drained else "cordoned"
        if not facts.is_ready:
            states["unready"] = "NotReady"
        if window := self._window(node):
            state = "in maintenance" if window.start <= self._status.now else "maintenance from"
            states["maintenance"] = f"in maintenance: {window.problem}" if window.problem else f"{state} {window}"
        return states

    def _free_gpus(self, node: NodeRow) -> int:
        is_in_maintenance = (window := self._window(node)) and window.start <= self._status.now
        return node.free_gpus // WHOLE_GPU if node.facts.is_open and not is_in_maintenance else 0

    def _window(self, node: NodeRow) -> Window | None:
        """Returns the node's maintenance window, unless that has passed."""
        window = node.facts.maintenance
        return window if window and window.end > self._status.now else None


def _change(resource: str, before: int, after: int) -> str:
    return " → ".join([describe_amount(resource, amount) for amount in dict.fromkeys((before, after))])


def _holders(holders: Sequence[Holder]) -> list[str]:
    ranked = sorted(holders, key=lambda each: (not each.name, _PLACES[each.stay], -each.gpus, each.name))
    lines = [_holder(each) for each in ranked[:_MOST_HOLDERS]]
    if rest := ranked[_MOST_HOLDERS:]:
        lines.append(f"and {counted(sum(each.pods for each in rest), 'more pod')}")
    return lines


def _holder(holder: Holder) -> str:
    if not holder.name:
        return f"{_STAYS[holder.stay]}{counted(holder.pods, 'pod')} of no job"
    gpus = f"{holder.gpus / WHOLE_GPU:g} GPU{'' if holder.gpus == WHOLE_GPU else 's'}"
    return f"{_STAYS[holder.stay]}{holder.name}: {gpus if holder.gpus else counted(holder.pods, 'pod')}"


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


def _levels(node: NodeRow) -> str:
    """Returns the main level, and then that of each resource. Among levels `-` sorts first, so any digit wins."""
    levels = "".join(map(_level, node.used, node.whole))
    return (_level(node.used_gpus, node.gpus) if node.gpus else max(levels)) + levels


def _level(used: int, whole: int) -> str:
    """Returns how full a gauge is drawn. Only an idle node is drawn empty, and only a full one is drawn full."""
    if not whole:
        return "-"
    if not used:
        return "0"
    if used >= whole:
        return str(_GAUGE_STEPS)
    return str(min(max(round(_GAUGE_STEPS * used / whole), 1), _GAUGE_STEPS - 1))
