"""Volumes as an allocator: the nodes on which a shape's volumes can be, and what victims would free for it."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import cast

import numpy as np
from numpy.typing import NDArray

from lahar.cluster.allocator import ClaimBinding
from lahar.cluster.meter import Horizon
from lahar.cluster.node import Node
from lahar.cluster.node_table import NodeTable
from lahar.cluster.nodes import Amounts, Classes, Mask, Nodes
from lahar.cluster.pod import Pod
from lahar.cluster.shape import Shape
from lahar.cluster.states import Occupancy, State
from lahar.cluster.volumes.ledger import Volumes
from lahar.cluster.volumes.mounts import ANYWHERE, Attached, Mount, Ordered, Reach, Wish
from lahar.cluster.volumes.topology import Pools, VolumeTopology

_NO_LIMIT = 2**31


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

    def move(self, pod: Pod, state: State, node: Node | None) -> None:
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
        return any(mount.shared and isinstance(mount.place, Wish) for mount in self._mounts(shape))

    def reach(self, shape: Shape) -> Iterator[tuple[str, Mask]]:
        """Each cause for which the volumes rule nodes out, and the nodes that pass."""
        topology = self._topology
        for mount in self._mounts(shape):
            match place := self._volumes.place_of(mount):
                case Reach() if place != ANYWHERE:
                    yield f"out of reach of {_volume_of(mount)}", topology.within(place)
                case Ordered():
                    yield f"away from {place.node}, where {_volume_of(mount)} is to be made", topology.near(place)
        to_make: dict[str, list[tuple[int, Mask]]] = {}
        for mount, wish, supply in self._supplies(shape):
            subject = f"its claim {_name(mount)}" if mount.shared else "its claim"
            cause = f"with no volume of class {wish.class_name} for {subject}"
            yield cause, (supply > 0) | topology.can_provision(wish)
            to_make.setdefault(wish.class_name, []).append((wish.size, supply == 0))
        for class_name, volumes in to_make.items():
            if pools := topology.pools(class_name):
                asked = np.add.reduce([float(size) * nodes for size, nodes in volumes])
                has_room = (asked == 0) | (asked <= self._room_left(class_name, pools))
                yield f"short of capacity in class {class_name}", has_room

    def contention(self, shape: Shape, horizon: Horizon) -> Iterator[tuple[str, Mask]]:
        """The same for what other pods hold."""
        for mount in self._mounts(shape):
            if mount.is_exclusive and self._holders(mount, horizon):
                cause = f"barred while another pod uses its ReadWriteOncePod claim {_name(mount)}"
                yield cause, np.zeros(len(self._table.ordered), np.bool_)
        for driver in self._drivers(shape):
            if (limits := self._topology.attach_limits(driver)) is not None:
                # A slot that is free now may be promised for later.
                over = [self._over(shape, driver, limits, each) for each in {horizon, Horizon.LATER}]
                yield f"at the attach limit of {driver}", np.maximum.reduce(over) <= 0

    def most_pods(self, shape: Shape) -> Amounts:
        """The most pods of this shape for which each node has volumes, now or after evictions."""
        most = np.full(len(self._table.ordered), _NO_LIMIT, np.int64)
        for _, passes in self.reach(shape):
            most *= passes
        for mount, wish, supply in self._supplies(shape):
            if not mount.shared:
                most = np.where(self._topology.can_provision(wish), most, np.minimum(most, supply))
        own = Counter(mount.driver for mount in self._mounts(shape) if mount.driver and not mount.shared)
        for driver, volumes in own.items():
            if (limits := self._topology.attach_limits(driver)) is not None:
                most = np.minimum(most, limits // volumes)
        return most

    def shared_domains(self, shape: Shape) -> Classes | None:
        """The sets of nodes that could share the volumes which the first pod will settle."""
        rows = []
        for mount in self._mounts(shape):
            if mount.shared and isinstance(wish := self._volumes.place_of(mount), Wish):
                shelves = self._volumes.stock(wish.class_name).shelves_used(wish)
                rows.append(np.where(shelves > 0, -shelves, self._topology.segments(wish.class_name, wish.spans_nodes)))
        if not rows:
            return None
        values: dict[Hashable, int] = {None: 0}
        codes = [values.setdefault(tuple(each), len(values)) for each in np.transpose(rows).tolist()]
        return Classes(np.array(codes, np.intp), values)

    def rivals(self, shape: Shape) -> set[Pod]:
        """The pods that would have to go before it could use its ReadWriteOncePod claims."""
        return {
            pod for mount in self._mounts(shape) if mount.is_exclusive for pod in self._holders(mount, Horizon.LATER)
        }

    def shortfall(self, shape: Shape, node: Node) -> dict[Hashable, int]:
        """How many more volumes of each driver the node would have to be able to attach, later on."""
        short: dict[Hashable, int] = {}
        for driver in self._drivers(shape):
            limits = self._topology.attach_limits(driver)
            if limits is not None and (over := self._over(shape, driver, limits, Horizon.LATER)[node.index]) > 0:
                short[Attached(driver)] = int(over)
        return short

    def freed_by(self, shape: Shape, node: Node, victims: Iterable[Pod]) -> Counter[Hashable]:
        """The slots that these pods would free on the node: those of the volumes that nobody else there needs."""
        wanted = {mount.shared for mount in self._mounts(shape)}
        users = Counter(key for pod in victims if pod.node is node for key, _ in pod.claims if key not in wanted)
        freed = Counter[Hashable]()
        for key, pods in users.items():
            usage = self._volumes.usages[key]
            if pods == usage.occupants[node][Occupancy.USING] + usage.occupants[node][Occupancy.NOMINATED]:
                freed[Attached(usage.driver)] += 1
        return freed

    def _supplies(self, shape: Shape) -> Iterator[tuple[Mount, Wish, Amounts]]:
        by_class: dict[str, list[tuple[Mount, Wish]]] = {}
        for mount in self._mounts(shape):
            if isinstance(wish := self._volumes.place_of(mount), Wish):
                by_class.setdefault(wish.class_name, []).append((mount, wish))
        for class_name, asked in by_class.items():
            rows = self._volumes.stock(class_name).supply(tuple([wish for _, wish in asked]))
            yield from ((mount, wish, row) for (mount, wish), row in zip(asked, rows, strict=True))

    def _room_left(self, class_name: str, pools: Pools) -> NDArray[np.float64]:
        """What each node's pool has, beside the volumes that it is to make for the pods that are already placed."""
        room = pools.room.copy()
        for name, size in self._volumes.ordered.get(class_name, {}).items():
            if (node := self._table.get(name)) and node.facts:
                room[pools.of_node[node.index]] -= size
        return room[pools.of_node]

    def _holders(self, mount: Mount, horizon: Horizon) -> list[Pod]:
        usage = self._volumes.usages[mount.shared]
        on_nodes = [pod for pod in usage.pods if pod.node] if usage.occupants else []
        return [pod for pod in on_nodes if horizon is Horizon.NOW or pod.state is not State.RELEASING]

    def _over(self, shape: Shape, driver: str, limits: Amounts, horizon: Horizon) -> Amounts:
        """By how many volumes each node would pass its limit. One that has to attach nothing new passes none."""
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
