"""Volumes as an allocator: the nodes on which a shape's volumes can be, and what victims would free for it."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from lahar.cluster.allocator import ClaimBinding
from lahar.cluster.devices.allocations import Allocations
from lahar.cluster.node import LARGEST, Horizon, Node
from lahar.cluster.node_table import NodeTable
from lahar.cluster.nodes import Amounts, Classes, Mask, Nodes
from lahar.cluster.pod import Occupancy, Pod, State
from lahar.cluster.shape import Shape
from lahar.cluster.volumes.catalog import VolumeCatalog
from lahar.cluster.volumes.ledger import Volumes
from lahar.cluster.volumes.mounts import ANYWHERE, Attached, Mount, Ordered, Reach, ToBeMade, VolumeRequest
from lahar.cluster.volumes.stock import nodes_within
from lahar.objects import Object
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.selectors import Requirement, Requirements
from lahar.objects.storage import CSIDriver, CSINode, CSIStorageCapacity, StorageClass, VolumeAttachment

T = TypeVar("T")

_NO_LIMIT = 2**31


class Pools(NamedTuple):
    """The storage from which a class makes its volumes. Nodes may share a pool."""

    of_node: NDArray[np.intp]
    room: NDArray[np.float64]


class VolumeTopology:
    """Works out where volumes can be used and made, as arrays over the nodes.

    Each array is cached until a node changes, or one of the storage objects that it was made from.
    """

    def __init__(self, catalog: VolumeCatalog, table: NodeTable, nodes: Nodes) -> None:
        self._catalog = catalog
        self._table = table
        self._nodes = nodes

    def within(self, reach: Reach) -> Mask:
        """Returns the nodes that can use a volume with this reach."""
        return self._remember(reach, (), lambda: nodes_within(reach, self._nodes))

    def near(self, order: Ordered) -> Mask:
        """Returns the nodes that can be expected to reach a volume that is being made."""
        segments = self.segments(order.class_name, order.spans_nodes)
        node = self._table.get(order.node)
        if not (node and node.facts):
            return np.zeros(len(segments), np.bool_)
        mask: Mask = (segments == segments[node.index]) & self._allowed_by(order.class_name)
        return mask

    def segments(self, class_name: str, spans_nodes: bool) -> NDArray[np.intp]:
        """Numbers the nodes, so that those which would reach the same new volume have the same number."""

        def read() -> NDArray[np.intp]:
            numbers: dict[Hashable, int] = {}
            storage_class, codes = self._catalog.classes.get(class_name), []
            for node in (each.facts for each in self._table.ordered if each.facts):
                driver = self._catalog.node_driver(node.name, storage_class.driver) if storage_class else None
                keys = sorted(driver.topology_keys or ()) if driver else []
                codes.append(numbers.setdefault(tuple([(key, node.labels.get(key)) for key in keys]), len(numbers)))
            return np.array(codes, np.intp)

        if not spans_nodes:
            return np.arange(len(self._nodes))
        return self._remember(("segments", class_name), (StorageClass, CSINode), read)

    def can_provision(self, request: VolumeRequest) -> Mask:
        """Returns the nodes for which the class's provisioner could make such a volume."""
        mask = self._allowed_by(request.class_name)
        if not (self._publishes_capacity(request.class_name) and request.size):
            return mask
        sizes, largest = self._largest_volumes(request.class_name)
        return mask & (largest > bisect_left(sizes, request.size))

    def pools(self, class_name: str) -> Pools | None:
        """Returns the class's pools, or None unless its driver publishes capacity.

        A node that several capacities cover draws on the largest.
        """

        def read() -> Pools | None:
            if not self._publishes_capacity(class_name):
                return None
            rooms: dict[Requirements, float] = {}
            for each in self._catalog.every(CSIStorageCapacity).values():
                if each.storage_class_name == class_name and each.node_topology:
                    selector = each.node_topology.requirements
                    rooms[selector] = rooms.get(selector, 0) + each.room
            selectors = sorted(rooms, key=lambda selector: (rooms[selector], repr(selector)))
            return Pools(self._last_matching(selectors), np.array([0, *map(rooms.__getitem__, selectors)], np.float64))

        return self._remember(("pools", class_name), (StorageClass, CSIDriver, CSIStorageCapacity), read)

    def attach_limits(self, driver: str) -> Amounts | None:
        """Returns each node's attach limit for the driver, or None if no node has one."""

        def read() -> Amounts | None:
            counts = self._catalog.attach_limits(driver, (node.name for node in self._table.ordered))
            if all(count is None for count in counts):
                return None
            return np.array([LARGEST if count is None else count for count in counts], np.int64)

        return self._remember(("attach limits", driver), (CSINode, VolumeAttachment), read)

    def _largest_volumes(self, class_name: str) -> tuple[list[int], NDArray[np.intp]]:
        """Returns the largest size that each capacity can make, in rising order, and the best one for each node.

        The capacities are counted from 1, and a node that none covers has 0.
        """

        def read() -> tuple[list[int], NDArray[np.intp]]:
            capacities = [
                (each.largest_volume, each.node_topology.requirements)
                for each in self._catalog.every(CSIStorageCapacity).values()
                if each.storage_class_name == class_name and each.node_topology
            ]
            capacities.sort(key=itemgetter(0))
            return [size for size, _ in capacities], self._last_matching(selector for _, selector in capacities)

        return self._remember(("largest volumes", class_name), (CSIStorageCapacity,), read)

    def _allowed_by(self, class_name: str) -> Mask:
        def read() -> Mask:
            storage_class = self._catalog.classes.get(class_name)
            if not (storage_class and storage_class.driver and storage_class.allowed_topologies):
                return np.full(len(self._nodes), bool(storage_class and storage_class.driver))
            return self._matching_any(
                tuple(Requirement(each.key, "In", each.values) for each in term.match_label_expressions)
                for term in storage_class.allowed_topologies
                if term.match_label_expressions
            )

        return self._remember(("allowed topologies", class_name), (StorageClass,), read)

    def _publishes_capacity(self, class_name: str) -> bool:
        storage_class = self._catalog.classes.get(class_name)
        driver = self._catalog.every(CSIDriver).get(storage_class.provisioner) if storage_class else None
        return bool(driver and driver.spec.storage_capacity)

    def _matching_any(self, selectors: Iterable[Requirements]) -> Mask:
        return self._last_matching(set(selectors)) > 0

    def _last_matching(self, selectors: Iterable[Requirements]) -> NDArray[np.intp]:
        """Returns, for each node, the number of the last selector that it matches, counted from 1, or else 0.

        A driver may publish a capacity for each of thousands of nodes, so the selectors that only list values of one
        label are all applied in one step.
        """
        last, listed = np.zeros(len(self._nodes), np.intp), dict[str, dict[Hashable, int]]()
        for number, selector in enumerate(selectors, 1):
            if len(selector) == 1 and selector[0].operator == "In":
                listed.setdefault(selector[0].key, {}).update(dict.fromkeys(selector[0].values, number))
            else:
                last[self._nodes.matching(selector)] = number
        for key, numbers in listed.items():
            domains = self._nodes.domains(key)
            by_code = np.zeros(len(domains.values), np.intp)
            by_code[list(domains.values.values())] = [numbers.get(value, 0) for value in domains.values]
            last = np.maximum(last, by_code[domains.codes])
        return last

    def _remember(self, key: Hashable, reads: Iterable[type[Object]], compute: Callable[[], T]) -> T:
        return self._nodes.remember((key, *[self._catalog.versions[kind] for kind in reads]), compute)


class VolumeAllocator:
    """Answers the scheduler's questions from the ledger of claims. `Allocator` says what each method does."""

    def __init__(self, volumes: Volumes, table: NodeTable, nodes: Nodes) -> None:
        self._volumes = volumes
        self._table = table
        self._topology = VolumeTopology(volumes.catalog, table, nodes)

    @property
    def bind_timeout(self) -> float:
        return self._volumes.checks.bind_timeout

    def serves(self, pod: Pod) -> bool:
        return bool(pod.claims)

    def add(self, pod: Pod) -> list[Pod]:
        return self._volumes.add(pod)

    def remove(self, pod: Pod) -> list[Pod]:
        return self._volumes.remove(pod)

    def move(self, pod: Pod, state: State, node: Node | None, restored: Allocations = ()) -> None:
        self._volumes.move(pod, state, node)

    def review(self, pod: Pod) -> None:
        self._volumes.review(pod)

    def demand_of(self, pod: Pod) -> tuple[Mount, ...]:
        return self._volumes.mounts_of(pod)

    def unbound_claims(self, pods: Iterable[Pod]) -> tuple[ClaimBinding, ...]:
        return self._volumes.bindings_for(pods)

    def looks_around(self, shape: Shape) -> bool:
        return any(mount.is_exclusive for mount in self._mounts(shape))

    def is_settled_by_first_pod(self, shape: Shape) -> bool:
        return any(mount.shared and isinstance(mount.place, VolumeRequest) for mount in self._mounts(shape))

    def reach(self, shape: Shape) -> Iterator[tuple[str, Mask]]:
        """Yields each cause for which the volumes' places rule out nodes, with the nodes that pass."""
        topology = self._topology
        for mount in self._mounts(shape):
            match place := self._volumes.place_of(mount):
                case Reach() if place != ANYWHERE:
                    yield f"out of reach of {_volume_of(mount)}", topology.within(place)
                case Ordered():
                    yield f"away from {place.node}, where {_volume_of(mount)} is to be made", topology.near(place)
        to_make: dict[str, list[tuple[int, Mask]]] = {}
        for mount, request, supply in self._supplies(shape):
            subject = f"its claim {_name(mount)}" if mount.shared else "its claim"
            cause = f"with no volume of class {request.class_name} for {subject}"
            yield cause, (supply > 0) | topology.can_provision(request)
            to_make.setdefault(request.class_name, []).append((request.size, supply == 0))
        for class_name, volumes in to_make.items():
            if pools := topology.pools(class_name):
                asked = np.add.reduce([float(size) * nodes for size, nodes in volumes])
                has_room = (asked == 0) | (asked <= self._room_left(class_name, pools))
                yield f"short of capacity in class {class_name}", has_room

    def contention(self, shape: Shape, horizon: Horizon) -> Iterator[tuple[str, Mask]]:
        """Yields each cause for which other pods' volumes rule out nodes, with the nodes that pass."""
        for mount in self._mounts(shape):
            if mount.is_exclusive and self._users_on_nodes(mount, horizon):
                cause = f"barred while another pod uses its ReadWriteOncePod claim {_name(mount)}"
                yield cause, np.zeros(len(self._table.ordered), np.bool_)
        for driver in self._drivers(shape):
            if (limits := self._topology.attach_limits(driver)) is not None:
                # A slot that is free now may be kept for a nominated pod.
                over = [self._over(shape, driver, limits, each) for each in {horizon, Horizon.LATER}]
                yield f"at the attach limit of {driver}", np.maximum.reduce(over) <= 0

    def most_pods(self, shape: Shape, horizon: Horizon | None) -> Amounts:
        """Returns the most pods of this shape for which each node has volumes, now or after evictions."""
        most = np.full(len(self._table.ordered), _NO_LIMIT, np.int64)
        for _, passes in self.reach(shape):
            most *= passes
        for mount, request, supply in self._supplies(shape):
            if not mount.shared:
                most = np.where(self._topology.can_provision(request), most, np.minimum(most, supply))
        own = Counter(mount.driver for mount in self._mounts(shape) if mount.driver and not mount.shared)
        for driver, volumes in own.items():
            if (limits := self._topology.attach_limits(driver)) is not None:
                most = np.minimum(most, limits // volumes)
        return most

    def shared_domains(self, shape: Shape) -> Classes | None:
        """Returns the sets of nodes that could share the volumes which the first pod will settle."""
        rows = []
        for mount in self._mounts(shape):
            if mount.shared and isinstance(request := self._volumes.place_of(mount), VolumeRequest):
                reaches = self._volumes.stock(request.class_name).reaches_used(request)
                rows.append(
                    np.where(reaches > 0, -reaches, self._topology.segments(request.class_name, request.spans_nodes))
                )
        return Classes.of(map(tuple, np.transpose(rows).tolist())) if rows else None

    def rivals(self, shape: Shape) -> set[Pod]:
        """Returns the pods that would have to go before the shape could use its ReadWriteOncePod claims."""
        return {
            pod
            for mount in self._mounts(shape)
            if mount.is_exclusive
            for pod in self._users_on_nodes(mount, Horizon.LATER)
        }

    def holders(self, shape: Shape, node: Node) -> list[Pod]:
        return [pod for pod in node.pods if pod.claims]

    def shortage(self, shape: Shape, node: Node, victims: Collection[Pod], pods: int) -> list[str]:
        """Returns the drivers whose attach slots the node would lack. A volume's slot is freed by its last user."""
        wanted = {mount.shared for mount in self._mounts(shape)}
        users = Counter(key for pod in victims if pod.node is node for key, _ in pod.claims if key not in wanted)
        freed = Counter[str]()
        for key, leaving in users.items():
            usage = self._volumes.usages[key]
            if leaving == usage.occupants[node][Occupancy.USING] + usage.occupants[node][Occupancy.NOMINATED]:
                freed[usage.driver] += 1
        return [
            driver
            for driver in self._drivers(shape)
            if (limits := self._topology.attach_limits(driver)) is not None
            if self._over(shape, driver, limits, Horizon.LATER)[node.index] > freed[driver]
        ]

    def exact_room(self, shape: Shape) -> None:
        return None

    def scores(self, shape: Shape, horizon: Horizon) -> None:
        return None

    def competes(self, shape: Shape, other: Shape) -> bool:
        return False

    def least_surcharge(self, demand: Hashable) -> Resources:
        return NOTHING

    def surcharges(self, shape: Shape, *, when_bare: bool) -> None:
        return None

    def _supplies(self, shape: Shape) -> Iterator[tuple[Mount, VolumeRequest, Amounts]]:
        by_class: dict[str, list[tuple[Mount, VolumeRequest]]] = {}
        for mount in self._mounts(shape):
            if isinstance(request := self._volumes.place_of(mount), VolumeRequest):
                by_class.setdefault(request.class_name, []).append((mount, request))
        for class_name, asked in by_class.items():
            rows = self._volumes.stock(class_name).supply(tuple([request for _, request in asked]))
            yield from ((mount, request, row) for (mount, request), row in zip(asked, rows, strict=True))

    def _room_left(self, class_name: str, pools: Pools) -> NDArray[np.float64]:
        """Returns what each node's pool has left, after the volumes that it is to make for pods already placed."""
        to_be_made = self._table.column(ToBeMade(class_name), Horizon.NOW)
        return (pools.room - np.bincount(pools.of_node, to_be_made, len(pools.room)))[pools.of_node]

    def _users_on_nodes(self, mount: Mount, horizon: Horizon) -> list[Pod]:
        usage = self._volumes.usages[mount.shared]
        on_nodes = [pod for pod in usage.pods if pod.node] if usage.occupants else []
        return [pod for pod in on_nodes if horizon is Horizon.NOW or pod.state is not State.RELEASING]

    def _over(self, shape: Shape, driver: str, limits: Amounts, horizon: Horizon) -> Amounts:
        """Returns by how many volumes each node would pass its limit. It is 0 where nothing new must be attached."""
        mounts = [mount for mount in self._mounts(shape) if mount.driver == driver]
        new = np.full(len(limits), len(mounts), np.int64)
        passing = Occupancy.LEAVING if horizon is Horizon.NOW else Occupancy.NOMINATED
        for usage in (self._volumes.usages[mount.shared] for mount in mounts if mount.shared):
            there = [
                node
                for node, occupants in usage.occupants.items()
                if node.facts and (occupants[Occupancy.USING] or occupants[passing])
            ]
            new[[node.index for node in there]] -= 1
        return np.where(new > 0, self._table.column(Attached(driver), horizon) + new - limits, 0)

    def _mounts(self, shape: Shape) -> tuple[Mount, ...]:
        return cast(tuple[Mount, ...], shape.allocators[self])

    def _drivers(self, shape: Shape) -> Sequence[str]:
        return sorted({mount.driver for mount in self._mounts(shape) if mount.driver})


def _name(mount: Mount) -> str:
    return mount.shared.partition("/")[2]


def _volume_of(mount: Mount) -> str:
    return f"the volume of its claim {_name(mount)}" if mount.shared else "its volume"
