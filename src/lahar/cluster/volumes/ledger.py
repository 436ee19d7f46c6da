"""Records which pods use each claim, and what they have been given with their nodes.

Pods are given volumes, provisioners' capacity and attach slots. All of that follows from where the pods are, so
whatever takes a pod off its node gives it back.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from lahar.cluster.allocator import ClaimBinding
from lahar.cluster.node import Node
from lahar.cluster.node_table import NodeTable
from lahar.cluster.nodes import Nodes
from lahar.cluster.pod import OCCUPANCY, Occupancy, Pod, State
from lahar.cluster.reason import ClaimNotReady
from lahar.cluster.volumes.catalog import VolumeCatalog
from lahar.cluster.volumes.mounts import (
    ANYWHERE,
    Attached,
    Mount,
    Ordered,
    Place,
    Reach,
    ToBeMade,
    VolumeChecks,
    VolumeRequest,
)
from lahar.cluster.volumes.stock import Stock
from lahar.objects import Object, Unreadable
from lahar.objects.storage import PersistentVolume, PersistentVolumeClaim, StorageClass, VolumeAttachment

_PLACED_BY_US = (State.TENTATIVE, State.PROMISED, State.BINDING)


@dataclass(slots=True, eq=False)
class ClaimUsage:
    """The pods that use one claim, the nodes that they occupy, and the volume that has been chosen for it."""

    driver: str = ""
    pods: dict[Pod, None] = field(default_factory=dict)
    occupants: dict[Node, Counter[Occupancy]] = field(default_factory=dict)
    choice: ClaimBinding | None = None
    """This is made when the first pod gets a node, and is kept until the last has gone or the claim is bound."""
    order: tuple[VolumeRequest, Node] | None = None
    """The provisioner is to make this volume for this node, if no free one was chosen."""


class Volumes:
    """The ledger of all claims that pods use. It follows each move of such a pod."""

    def __init__(self, table: NodeTable, nodes: Nodes) -> None:
        self.catalog = VolumeCatalog()
        self.checks = VolumeChecks()
        self.usages: dict[str, ClaimUsage] = {}
        self.pending: set[Pod] = set()
        self.chosen: set[str] = set()
        """These volumes are out of stock because they have been chosen for a claim."""
        self.stocks: dict[str, Stock] = {}
        self._table, self._nodes = table, nodes

    def configure(self, checks: VolumeChecks) -> None:
        if checks != self.checks:
            self.checks, self.stocks = checks, {}
            for name in self.catalog.volumes:
                self._restock(name)

    def could_help(self, kind: type[Object], key: str, item: Object | Unreadable | None) -> bool:
        """Returns whether a change, not yet applied, could let a pod start whose own claims it leaves as they are."""
        if not self.pending:
            return False
        if kind is PersistentVolumeClaim:
            return self._is_in_use(key)
        if kind is PersistentVolume:
            versions = [each for each in (self.catalog.volumes.get(key), item) if isinstance(each, PersistentVolume)]
            claims = self.catalog.claims_of(key, versions)
            return any(each.is_free for each in versions) or any(map(self._is_in_use, claims))
        return kind is not VolumeAttachment or (key in self.catalog.every(kind) and not _is_stuck(item))

    def apply(self, kind: type[Object], key: str, item: Object | Unreadable | None) -> Iterable[Pod]:
        """Takes in a storage object, or its removal. Returns the pending pods whose claims may read otherwise now."""
        if kind is VolumeAttachment and not _is_stuck(item):
            # Only stuck ones are kept. The others come and go with every pod, and must not discard what is cached.
            if key in self.catalog.every(kind):
                self.catalog.put(kind, key, None)
            return ()
        old = self.catalog.put(kind, key, item if isinstance(item, Object) else None)
        claims: Iterable[str] = ()
        if kind is PersistentVolumeClaim:
            claims = [key]
            self.catalog.unreadable.pop(key, None)
            if isinstance(item, Unreadable):
                self.catalog.unreadable[key] = item.problem
        elif kind is PersistentVolume:
            if isinstance(old, PersistentVolume) and old.class_name in self.stocks:
                self.stocks[old.class_name].discard(key)
            self._restock(key)
            claims = self.catalog.claims_of(key, (old, item))
        elif kind is StorageClass:
            claims = self.usages
        return [pod for claim in claims if claim in self.usages for pod in self._reread(claim)]

    def add(self, pod: Pod) -> list[Pod]:
        """Takes in a pod that has no node yet. Returns the pending pods whose claims have become shared."""
        self.pending.add(pod)
        affected = []
        for key, _ in pod.claims:
            usage = self.usages.get(key) or self.usages.setdefault(key, ClaimUsage(self.catalog.driver_of(key)))
            affected += self._sole_user(usage)
            usage.pods[pod] = None
        return affected

    def remove(self, pod: Pod) -> list[Pod]:
        """Forgets a pod that has no node. Returns the pending pods whose claims are no longer shared."""
        affected = []
        for key, _ in pod.claims:
            usage = self.usages[key]
            del usage.pods[pod]
            affected += self._sole_user(usage)
            if not usage.pods:
                del self.usages[key]
        return affected

    def move(self, pod: Pod, state: State, node: Node | None) -> None:
        """Follows a move, before the pod's record changes. A pod that stays on its node keeps what it was given."""
        if state is State.PENDING:
            self.pending.add(pod)
        else:
            self.pending.discard(pod)
        stays = pod.node is node and state in OCCUPANCY
        for key, _ in pod.claims:
            usage = self.usages[key]
            if pod.node and pod.state in OCCUPANCY:
                self._occupy(usage, pod.node, OCCUPANCY[pod.state], -1)
                if not (stays or usage.occupants):
                    self._release(usage)
            if node and state in OCCUPANCY:
                self._occupy(usage, node, OCCUPANCY[state], 1)
        if node and state in _PLACED_BY_US:
            self._choose(pod, node)

    def review(self, pod: Pod) -> None:
        """Gives a pending pod the obstacle that its claims put in its way, unless it has another."""
        if pod.obstacle is None or isinstance(pod.obstacle, ClaimNotReady):
            pod.obstacle = self.catalog.obstacle(pod) if self.checks.binding else None

    def mounts_of(self, pod: Pod) -> tuple[Mount, ...]:
        """Returns a mount for each of the pod's claims that has a say in where it goes."""
        mounts, checks = [], self.checks
        for key, _ in pod.claims:
            usage, claim = self.usages[key], self.catalog.claims.get(key)
            is_shared = len(usage.pods) > 1
            place = self.catalog.place_of(key, checks, is_shared=is_shared)
            driver = usage.driver if checks.attach_limits else ""
            is_exclusive = bool(
                is_shared and checks.binding and claim and "ReadWriteOncePod" in claim.spec.access_modes
            )
            is_named = is_shared and (is_exclusive or bool(driver) or isinstance(place, VolumeRequest))
            if is_named or driver or place != ANYWHERE:
                mounts.append(Mount(place, driver, key if is_named else "", is_exclusive))
        return tuple(mounts)

    def place_of(self, mount: Mount) -> Place:
        """Returns where the mount's volume is now. For a shared claim, another pod's node may have settled that."""
        request, usage = mount.place, self.usages.get(mount.shared)
        if not (isinstance(request, VolumeRequest) and usage and (choice := usage.choice)):
            return request
        if volume := self.catalog.volumes.get(choice.target):
            return Reach.of(volume, self.checks)
        return Ordered(choice.node, request.class_name, request.spans_nodes)

    def bindings_for(self, pods: Iterable[Pod]) -> tuple[ClaimBinding, ...]:
        """Returns the claims that must be bound before these pods, which have their nodes, can be."""
        if not self.checks.binding:
            return ()
        bindings: dict[str, ClaimBinding] = {}
        for pod in pods:
            for key, _ in pod.claims:
                claim = self.catalog.claims.get(key)  # An inline disk has none.
                if claim is None or claim.is_bound or key in bindings or pod.node is None:
                    continue
                if claim.selected_node:
                    bindings[key] = ClaimBinding(key, claim.selected_node)
                elif kept := self.catalog.kept_for(claim):
                    bindings[key] = ClaimBinding(key, pod.node.name, kept.metadata.name)
                else:
                    bindings[key] = self.usages[key].choice or ClaimBinding(key, pod.node.name)
        return tuple(bindings.values())

    def stock(self, class_name: str) -> Stock:
        return self.stocks.get(class_name) or self.stocks.setdefault(class_name, Stock(self._table, self._nodes))

    def _choose(self, pod: Pod, node: Node) -> None:
        by_class: dict[str, dict[str, VolumeRequest]] = {}
        for key, _ in pod.claims:
            if not self.usages[key].choice and isinstance(request := self._own_place(key), VolumeRequest):
                by_class.setdefault(request.class_name, {})[key] = request
        for class_name, requests in by_class.items():
            stock = self.stock(class_name)
            for key, volume in zip(requests, stock.match(list(requests.values()), node), strict=True):
                name = volume.metadata.name if volume else ""
                self.usages[key].choice = ClaimBinding(key, node.name, name)
                if name:
                    self.chosen.add(name)
                    self._restock(name)
                else:
                    self.usages[key].order = (requests[key], node)
                    self._order(requests[key], node, 1)

    def _order(self, request: VolumeRequest, node: Node, sign: int) -> None:
        if request.size:
            self._table.count(ToBeMade(request.class_name), (node,), Occupancy.USING, sign * request.size)

    def _own_place(self, key: str) -> Place:
        return self.catalog.place_of(key, self.checks, is_shared=False)

    def _release(self, usage: ClaimUsage) -> None:
        choice, order, usage.choice, usage.order = usage.choice, usage.order, None, None
        if order:
            self._order(*order, -1)
        if choice and choice.target:
            self.chosen.remove(choice.target)
            self._restock(choice.target)

    def _restock(self, name: str) -> None:
        volume = self.catalog.volumes.get(name)
        if volume and volume.is_free and self.checks.binding:
            self.stock(volume.class_name).put(volume, Reach.of(volume, self.checks), is_free=name not in self.chosen)

    def _reread(self, key: str) -> list[Pod]:
        usage, claim = self.usages[key], self.catalog.claims.get(key)
        # The claim can show that it is bound before its volume does, and that must not go back in stock meanwhile.
        if usage.choice and claim and claim.is_bound and not self._looks_free(claim.spec.volume_name):
            self._release(usage)
        if (driver := self.catalog.driver_of(key)) != usage.driver:
            for node in usage.occupants:
                self._attach(usage, node, -1)
            usage.driver = driver
            for node in usage.occupants:
                self._attach(usage, node, 1)
        return [pod for pod in usage.pods if pod in self.pending]

    def _is_in_use(self, key: str) -> bool:
        return key in self.usages and bool(self.usages[key].occupants)

    def _looks_free(self, name: str) -> bool:
        return name in self.catalog.volumes and self.catalog.volumes[name].is_free

    def _sole_user(self, usage: ClaimUsage) -> list[Pod]:
        return [pod for pod in usage.pods if pod in self.pending] if len(usage.pods) == 1 else []

    def _occupy(self, usage: ClaimUsage, node: Node, occupancy: Occupancy, sign: int) -> None:
        self._attach(usage, node, -1)
        occupants = usage.occupants.setdefault(node, Counter())
        occupants[Occupancy.USING if occupancy is Occupancy.STUCK else occupancy] += sign
        self._attach(usage, node, 1)
        if not occupants.total():
            del usage.occupants[node]

    def _attach(self, usage: ClaimUsage, node: Node, sign: int) -> None:
        if usage.driver and node in usage.occupants:
            for occupancy in slots_of(usage.occupants[node]):
                self._table.count(Attached(usage.driver), (node,), occupancy, sign)


def _is_stuck(item: Object | Unreadable | None) -> bool:
    return isinstance(item, VolumeAttachment) and item.is_stuck


def slots_of(occupants: Counter[Occupancy]) -> Iterator[Occupancy]:
    """Yields the ways in which one volume occupies an attach slot, given how its pods occupy the node."""
    if occupants[Occupancy.USING]:
        yield Occupancy.USING
    else:
        yield from (occupancy for occupancy in (Occupancy.LEAVING, Occupancy.NOMINATED) if occupants[occupancy])
