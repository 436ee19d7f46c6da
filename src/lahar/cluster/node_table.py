"""The table of all nodes, with the cluster's totals and a meter for each thing that pods use.

The nodes are in order of name, so that the first of several equal nodes is the same in every process. Two things
correct what the pods alone would show: other schedulers' nominations, and pods that ask for more than their nodes have.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lahar.cluster.node import Horizon, Meter, Node, NodeFacts
from lahar.cluster.pod import CHARGED, OCCUPANCY, TERMINATING, Occupancy, Pod, State
from lahar.cluster.shape import Shape
from lahar.lru import LRU
from lahar.objects.hypernode import HyperNodeSpec
from lahar.objects.maintenance import Window
from lahar.objects.node_load import Load, NodeMetrics
from lahar.objects.quantity import PODS
from lahar.objects.resources import NOTHING, Resources, Tally

_ONE_POD = Resources({PODS: 1})

_COLUMNS_KEPT = 256
_CHANGES_KEPT = 4096
_USING = Occupancy.USING

Change = tuple[int, Shape | None]
"""A change is a node's index, with the plain shape of the pod that began to use it if that is all that happened."""


class ForeignNomination(NamedTuple):
    """A pod that another scheduler has nominated for a node, and has yet to bind."""

    node: str
    shape: Shape


class ForeignNominations:
    """The room that other schedulers' nominations keep from our pods.

    kube-scheduler nominates a pod when it has evicted for it, or waits for its volumes. It binds the pod as soon as it
    can, without asking Lahar. So that room is kept from pods of no higher priority, as kube-scheduler keeps it from its
    own.
    """

    def __init__(self) -> None:
        self._by_pod: dict[str, ForeignNomination] = {}
        self._kept: dict[int, dict[str, Counter[Hashable]]] = {}

    def __len__(self) -> int:
        return len(self._by_pod)

    def update(self, key: str, nomination: ForeignNomination | None) -> bool:
        """Records or forgets a pod's nomination, and returns whether that is a change."""
        if self._by_pod.get(key) == nomination:
            return False
        if nomination:
            self._by_pod[key] = nomination
        else:
            del self._by_pod[key]
        self._kept.clear()
        return True

    def kept_from(self, priority: int) -> dict[str, Counter[Hashable]]:
        """Returns the resources and host ports that a pod of this priority must leave free, by the node's name."""
        if priority not in self._kept:
            kept = self._kept[priority] = {}
            for node, shape in self._by_pod.values():
                if shape.priority >= priority:
                    kept.setdefault(node, Counter()).update(shape.footprint)
        return self._kept[priority]


class Overfill(NamedTuple):
    """The amounts by which one node's pods make the cluster's totals too large, by asking for more than it has.

    Anybody can create a pod with a `nodeName` and any request, and it counts until a kubelet rejects it. Such a pod can
    fill its own node and no more. If the rest counted too, the cluster or the queue would look full to others.
    """

    used: Resources
    unqueued: Resources
    total: Resources
    charged: Resources
    """This is what queues are charged for on a node that does not exist."""
    charges: Mapping[Pod, Resources]
    """These pods are charged the given amounts, which are less than their requests."""


def overfill_of(node: Node, meters: Mapping[Hashable, Meter], total: Mapping[str, int]) -> Overfill | None:
    """Returns the node's overfill, or None if it has room for all its pods. `total` is what the whole cluster has."""
    room = node.facts.allocatable if node.facts else NOTHING
    resources = set[str]().union(*[pod.shape.request for pod in node.pods])
    excess = Resources({name: meters[name].used_on(node, Horizon.NOW) for name in resources}).beyond(room)
    if not excess:
        return None
    charged = [pod for pod in node.pods if pod.job and pod.job.queue and pod.state in CHARGED]
    if node.facts is None:
        return _on_absent_node(charged, total)

    unqueued = Tally()
    for pod in node.pods:
        if pod.job is None and pod.state is not State.RELEASING:
            unqueued.add(pod.shape.request)
    # The kubelet lets pods in as they come, so the latest are those for which the node has no room.
    left, charges = room.beyond(unqueued), {}
    for pod in sorted(charged, key=lambda pod: (pod.state is not State.BINDING, pod.since, pod.key)):
        if pod.state is not State.BINDING and pod.shape.request.beyond(left):
            charges[pod] = pod.shape.request.at_most(left).at_least(_ONE_POD)
        left = left.beyond(pod.shape.request)
    return Overfill(excess, Resources(unqueued).beyond(room), NOTHING if node.is_open else excess, NOTHING, charges)


def _on_absent_node(pods: list[Pod], total: Mapping[str, int]) -> Overfill:
    """Charges these pods in full, as the node may only be out of sight, unless they cannot be real."""

    def is_made_up(pod: Pod) -> bool:
        is_huge = any(0 < total[name] < amount for name, amount in pod.shape.request.items())
        return pod.state is not State.BINDING and (is_huge or not pod.is_ours)

    charges = dict.fromkeys(filter(is_made_up, pods), _ONE_POD)
    return Overfill(
        NOTHING, NOTHING, NOTHING, sum((charges.get(pod, pod.shape.request) for pod in pods), NOTHING), charges
    )


def footprint_of(pod: Pod, occupancy: Occupancy) -> Mapping[Hashable, int]:
    """Returns what the pod adds to its node's meters.

    No job may count on the end of a pod that comes with its node, that belongs to no job, or that is stuck. So such a
    pod is also counted as `Staying`.
    """
    stays = occupancy is Occupancy.STUCK or (occupancy is _USING and (pod.job is None or pod.shape.is_resident))
    return pod.shape.staying_footprint if stays else pod.shape.footprint


def _drop_columns(meters: dict[Hashable, Meter], key: Hashable, meter: Meter) -> None:
    meter.columns = None
    if not meter.by_node:
        del meters[key]


class NodeTable:
    """All the nodes, with their meters and totals, and a log of recent changes by which rankings catch up."""

    def __init__(self) -> None:
        self.total = Tally()
        """Shares are cut from this. It has all of each open node, and what runs on a cordoned or NotReady one."""
        self.used = Tally()
        self.unqueued = Tally()
        """This is the part of `used` that belongs to no job, such as DaemonSets and other schedulers' pods."""
        self.overcharged = Tally()
        """This is what queues are charged for on nodes that do not exist."""
        self.overfilled: dict[Node, Overfill] = {}
        """This is what the totals above leave out for each node."""
        self.unchecked: set[Node] = set()
        """The entries of these nodes in `overfilled` may be out of date."""
        self.foreign_nominations = ForeignNominations()
        self.staying_changes = 0
        """This counts the times that a pod has come or gone whose end no job may count on."""
        self.leaving = 0
        """So many pods are freeing room."""
        self.closed = 0
        """So many nodes are cordoned or NotReady."""
        self.windows: dict[Node, Window] = {}
        """These nodes have a maintenance window, which may be over."""
        self.stuck: set[Pod] = set()
        self.terminating: set[Pod] = set()
        """These pods are on their way out, whether or not their room can be counted on."""
        self.loads: dict[str, Load | NodeMetrics] = {}
        self.hypernodes: dict[str, HyperNodeSpec | str] = {}
        """This has the spec of each HyperNode, or the reason why it cannot be read."""
        self.version = 0
        """This goes up whenever any node's object changes."""
        self.meters: dict[Hashable, Meter] = {}
        self.nodes_with_image: dict[str, dict[Node, int]] = {}
        """This lists the nodes that have each image, with its size there."""
        self.derived: LRU[Hashable, Any] = LRU(_COLUMNS_KEPT)
        """This caches what follows from the nodes' objects alone, until one of them changes."""
        self._by_name: dict[str, Node] = {}
        self._ordered: list[Node] | None = []
        self._mirrored: LRU[Hashable, Meter] = LRU(_COLUMNS_KEPT, on_drop=partial(_drop_columns, self.meters))
        self._changes: list[Change] = []
        self._changes_dropped = 0

    def __iter__(self) -> Iterator[Node]:
        """Yields every node that exists or that a pod names."""
        return iter(self._by_name.values())

    def queueable(self, resource: str) -> int:
        """Returns how much of the total is not held by pods that belong to no job."""
        return max(self.total[resource] - self.unqueued[resource], 0)

    def get(self, name: str) -> Node | None:
        return self._by_name.get(name)

    def named(self, name: str) -> Node:
        """Returns the node with this name, and makes a record for it if there is none."""
        return self._by_name.get(name) or self._by_name.setdefault(name, Node(name))

    def forget_if_unused(self, node: Node) -> None:
        if node.facts is None and not node.pods:
            self._by_name.pop(node.name, None)

    def update(self, node: Node, facts: NodeFacts | None) -> None:
        if (node.facts is None) != (facts is None):
            node.index, self._ordered = -1, None
            self._mirrored.shrink_to(0)
        self._count_node(node, -1)
        node.facts = facts
        self.windows.pop(node, None)
        if facts and facts.maintenance:
            self.windows[node] = facts.maintenance
        self._count_node(node, 1)
        self.unchecked.add(node)
        self.forget_answers()

    def check_overfill(self) -> list[Pod]:
        """Takes out of the totals whatever pods ask for beyond their nodes. Call it between cycles.

        Returns the pods whose jobs are now charged another amount for them.
        """
        if not self.unchecked:
            return []
        # What is believed of a node that does not exist depends on the total, so those come last.
        nodes = {*self.unchecked, *[node for node in self.overfilled if node.facts is None]}
        self.unchecked.clear()
        recharged = []
        for node in sorted(nodes, key=lambda node: node.facts is None):
            if old := self.overfilled.pop(node, None):
                self._count_overfill(old, 1)
            if new := overfill_of(node, self.meters, self.total):
                self._count_overfill(new, -1)
                self.overfilled[node] = new
            if old or new:
                recharged += [pod for pod in node.pods if pod.recharge(new.charges.get(pod) if new else None)]
        return recharged

    def forget_answers(self) -> None:
        """Discards all that has been worked out from the nodes' objects."""
        self.derived.clear()
        self.version += 1

    def occupy(self, pods: Sequence[Pod], nodes: Sequence[Node], occupancy: Occupancy, sign: int) -> None:
        """Counts equal pods of one job on their nodes (sign 1), or stops counting them (-1)."""
        like = pods[0]
        added = like.shape.plain if sign > 0 and occupancy is _USING else None
        on_open_nodes = 0
        for place, node in enumerate(nodes):
            if sign > 0:
                node.pods[pods[place]] = None
            else:
                del node.pods[pods[place]]
            if node.index >= 0:
                self._changes.append((node.index, added))
            if occupancy is _USING and (facts := node.facts) and facts.is_ready and not facts.is_cordoned:
                on_open_nodes += 1
            else:
                self._count_pod(pods[place], node, occupancy, sign)
        if occupancy in TERMINATING:
            (self.terminating.update if sign > 0 else self.terminating.difference_update)(pods)
        self.used.add(like.shape.request, sign * on_open_nodes)
        if like.job is None:
            self.unqueued.add(like.shape.request, sign * on_open_nodes)
        footprint = footprint_of(like, occupancy)
        if footprint is not like.shape.footprint:
            self.staying_changes += 1
        for key, amount in footprint.items():
            # Nearly always the meter exists and will stay, so it can be updated without the checks of `count`.
            if (meter := self.meters.get(key)) and (sign > 0 or meter.columns):
                meter.add(nodes, occupancy, amount * sign)
            else:
                self.count(key, nodes, occupancy, amount * sign)
        if len(self._changes) >= 2 * _CHANGES_KEPT:
            self._changes_dropped += len(self._changes) - _CHANGES_KEPT
            del self._changes[:-_CHANGES_KEPT]

    def count(self, key: Hashable, nodes: Iterable[Node], occupancy: Occupancy, amount: int) -> None:
        """Adds the amount to one meter, on each of these nodes."""
        meter = self.meters.get(key) or self.meters.setdefault(key, Meter())
        meter.add(nodes, occupancy, amount)
        if not meter.by_node and meter.columns is None:
            del self.meters[key]

    def suppose(self, resource: str, index: int, amount: int) -> None:
        """Counts so much more of a resource as used on a node, until the opposite is supposed."""
        self.count(resource, self.ordered[index : index + 1], Occupancy.USING, amount)
        self._changes.append((index, None))

    def drop_meter(self, key: Hashable) -> None:
        self.meters.pop(key, None)
        self._mirrored.pop(key, None)

    @property
    def ordered(self) -> list[Node]:
        """Returns the nodes that exist, each at its `index`."""
        if self._ordered is None:
            self._ordered = [node for _, node in sorted(self._by_name.items()) if node.facts]
            for index, node in enumerate(self._ordered):
                node.index = index
        return self._ordered

    def column(self, key: Hashable, horizon: Horizon) -> NDArray[np.int64]:
        """Returns a meter's amounts as an array. Only the most recently used arrays are kept up to date."""
        meter = self.meters.get(key) or self.meters.setdefault(key, Meter())
        if columns := meter.columns:
            self._mirrored.move_to_end(key)
        else:
            columns = meter.build_columns(len(self.ordered))
            self._mirrored.put(key, meter)
        return columns[horizon]

    def used_on(self, key: Hashable, node: Node, horizon: Horizon) -> int:
        """Returns a meter's exact amount on one node."""
        meter = self.meters.get(key)
        return meter.used_on(node, horizon) if meter else 0

    @property
    def position(self) -> int:
        """Returns how many times the load of some node has changed."""
        return self._changes_dropped + len(self._changes)

    def changes_since(self, position: int) -> list[Change] | None:
        """Returns the changes since `position` had this value, or None if they are too many to have been kept."""
        return self._changes[position - self._changes_dropped :] if position >= self._changes_dropped else None

    def _count_overfill(self, overfill: Overfill, sign: int) -> None:
        self.used.add(overfill.used, sign)
        self.unqueued.add(overfill.unqueued, sign)
        self.total.add(overfill.total, sign)
        self.overcharged.add(overfill.charged, -sign)

    def _count_node(self, node: Node, sign: int) -> None:
        if node.facts is None:
            return
        if node.facts.is_open:
            self.total.add(node.facts.allocatable, sign)
        else:
            self.closed += sign
        for pod in node.pods:
            self._count_pod(pod, node, OCCUPANCY[pod.state], sign)
        for image, size in node.facts.images.items():
            if sign > 0:
                self.nodes_with_image.setdefault(image, {})[node] = size
            elif len(self.nodes_with_image[image]) > 1:
                del self.nodes_with_image[image][node]
            else:
                del self.nodes_with_image[image]

    def _count_pod(self, pod: Pod, node: Node, occupancy: Occupancy, sign: int) -> None:
        if node.facts is None or occupancy is Occupancy.NOMINATED:
            return
        self.used.add(pod.shape.request, sign)
        if pod.job is None and occupancy is not Occupancy.LEAVING:
            self.unqueued.add(pod.shape.request, sign)
        if not node.facts.is_open:
            self.total.add(pod.shape.request, sign)
        if occupancy is Occupancy.LEAVING:
            self.leaving += sign
        elif occupancy is Occupancy.STUCK:
            if sign > 0:
                self.stuck.add(pod)
            else:
                self.stuck.remove(pod)
