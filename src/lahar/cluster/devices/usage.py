"""Counts which devices are in use at each horizon, and by whom.

A driver may withdraw a device while a claim still has it, so use is kept by the device's name, apart from the slices.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from lahar.cluster.devices.allocations import Allocation, DeviceId
from lahar.cluster.devices.inventory import Bits, Inventory
from lahar.cluster.devices.offers import CounterKey
from lahar.cluster.node import Horizon
from lahar.cluster.pod import Occupancy, Pod
from lahar.objects.resources import NOTHING, Resources, Tally

EVERY_NODE = -1
_CHANGES_KEPT = 4096
_ONLY_NOMINATED = frozenset({Occupancy.NOMINATED})


@dataclass(slots=True, eq=False)
class Use:
    """One allocation that is in use, by pods that have nodes or because a claim's status says so."""

    allocation: Allocation
    pods: dict[Pod, Occupancy] = field(default_factory=dict)
    stored_in: str | None = None
    """This is the key of the claim whose status has the allocation."""
    outlives_pods: bool = False
    """The claim would keep its devices if all of `pods` left, as it is reserved for somebody else or for nobody."""
    departed: tuple[str, ...] = ()
    """The pods with these names have ended, and the claim may still be reserved for them."""
    node: str = ""
    """The allocation was chosen for this node, if it was chosen here."""
    charge: Resources = NOTHING
    payers: tuple[Pod, ...] = ()
    """An allocation is charged once in a queue, however many of its pods share it. These pods' jobs pay."""
    counts: tuple[bool, bool] = (False, False)
    """This says whether it is counted at each horizon."""

    @property
    def payer(self) -> Pod | None:
        """Returns the pod under which it stands, where it is counted only once."""
        return self.payers[0] if self.payers else None

    @property
    def is_real(self) -> bool:
        """Returns False if only nominated pods have it, or nobody."""
        return bool(self.stored_in) or not _ONLY_NOMINATED.issuperset(self.pods.values())


class Load:
    """What is in use at one horizon."""

    def __init__(self) -> None:
        self.users: dict[DeviceId, int] = {}
        self.consumed: dict[DeviceId, Tally] = {}
        self.counters: dict[CounterKey, int] = {}
        self._local: list[int] = []
        self._remote = 0

    def busy(self, node: int) -> int:
        """Returns the bits of the node's devices that have any user."""
        return self._local[node] | self._remote if self._local else 0

    def busy_everywhere(self) -> Bits | int:
        return np.array(self._local, np.object_) | self._remote if self._local else 0

    def follow(self, inventory: Inventory) -> None:
        self._local, self._remote, self.counters = [0] * len(inventory.nodes), 0, {}
        for device in self.users:
            self._flip(inventory, device, 1)

    def count(self, inventory: Inventory, allocation: Allocation, sign: int) -> None:
        for _, device, consumed, is_admin in allocation.results:
            if is_admin:
                continue
            before = self.users.get(device, 0)
            if after := before + sign:
                self.users[device] = after
            else:
                del self.users[device]
            if not (before and after):
                self._flip(inventory, device, sign)
            if consumed is not None:
                self.consumed.setdefault(device, Tally()).add({**dict(consumed), _SHARES: 1}, sign)
                if not self.consumed[device]:
                    del self.consumed[device]

    def shares_of(self, device: DeviceId) -> Tally | None:
        """Returns what is used of a device that can be shared, or None if an allocation has the whole of it."""
        consumed = self.consumed.get(device, _UNUSED)
        return consumed if consumed[_SHARES] == self.users.get(device, 0) else None

    def _flip(self, inventory: Inventory, device: DeviceId, sign: int) -> None:
        """Notes that a device has got its first user, or lost its last."""
        if place := inventory.places.get(device):
            node, bit = place
            if node < 0:
                self._remote ^= 1 << bit
            else:
                self._local[node] ^= 1 << bit
            if inventory.counters:
                for key, amount in inventory.offer(node, bit).counters:
                    self.counters[key] = self.counters.get(key, 0) + amount * sign


_SHARES = ""
"""The number of shares of a device is kept beside its capacities, under a name that none can have."""
_UNUSED = Tally()


class DeviceUsage:
    """All the allocations in use, their load at each horizon, and a log of the nodes on which that has changed."""

    def __init__(self, inventory: Inventory) -> None:
        self.uses: dict[Allocation, Use] = {}
        self.by_claim: dict[str, list[Use]] = {}
        """A claim has several uses only for a moment: while a transaction is undone, or until news is taken in."""
        self.loads = (Load(), Load())
        self.position = 0
        """This counts the changes."""
        self._changed_nodes: list[int] = []
        self.follow(inventory)

    def follow(self, inventory: Inventory) -> None:
        """Takes the numbers that a new inventory has given to the devices."""
        self.inventory = inventory
        self.position, self._changed_nodes = self.position + 1, []
        for load in self.loads:
            load.follow(inventory)

    def use_of(self, allocation: Allocation) -> tuple[Use, bool]:
        """Returns the allocation's record, and whether that is new. Call `recount` once it has been filled in."""
        if use := self.uses.get(allocation):
            return use, False
        use = self.uses[allocation] = Use(allocation)
        self.by_claim.setdefault(allocation.claim, []).append(use)
        return use, True

    def add(self, use: Use) -> None:
        """Takes in the only use of a claim, which counts at both horizons."""
        allocation = use.allocation
        self.uses[allocation], self.by_claim[allocation.claim] = use, [use]
        for load in self.loads:
            load.count(self.inventory, allocation, 1)
        self._log(allocation)

    def current(self, claim: str) -> Use | None:
        """Returns the use that a further pod of the claim would join."""
        uses = self.by_claim.get(claim)
        return max(uses, key=lambda use: use.stored_in is not None) if uses else None

    def recount(self, use: Use) -> None:
        """Brings the loads up to date with a record that has changed. One that nothing holds is forgotten."""
        now = bool(use.pods or use.stored_in)
        later = use.outlives_pods or any(occupancy is not Occupancy.LEAVING for occupancy in use.pods.values())
        if (now, later) != use.counts:
            for load, was_counted, is_counted in zip(self.loads, use.counts, (now, later), strict=True):
                if was_counted != is_counted:
                    load.count(self.inventory, use.allocation, 1 if is_counted else -1)
            use.counts = (now, later)
            self._log(use.allocation)
        if not now:
            del self.uses[use.allocation]
            self.by_claim[claim := use.allocation.claim].remove(use)
            if not self.by_claim[claim]:
                del self.by_claim[claim]

    def changed_since(self, position: int) -> set[int] | None:
        """Returns the nodes whose devices have been taken or freed since then, or None if that may be all of them."""
        behind = self.position - position
        if behind > len(self._changed_nodes):
            return None
        changed = set(self._changed_nodes[len(self._changed_nodes) - behind :])
        return None if EVERY_NODE in changed else changed

    @contextmanager
    def without(self, victims: Collection[Pod]) -> Iterator[Load]:
        """Yields the later load as it would be if these pods went. A claim is freed only if all its consumers go."""
        uses = {self.uses[allocation] for pod in victims for allocation in pod.allocations}
        freed = [
            use.allocation
            for use in uses
            if use.counts[Horizon.LATER] and not use.outlives_pods
            if all(pod in victims or occupancy is Occupancy.LEAVING for pod, occupancy in use.pods.items())
        ]
        load = self.loads[Horizon.LATER]
        for allocation in freed:
            load.count(self.inventory, allocation, -1)
        try:
            yield load
        finally:
            for allocation in freed:
                load.count(self.inventory, allocation, 1)

    def _log(self, allocation: Allocation) -> None:
        inventory, last = self.inventory, None
        for result in allocation.results:
            place = inventory.places.get(result.device)
            if place and (node := EVERY_NODE if result.device in inventory.wide else place[0]) != last:
                self._changed_nodes.append(last := node)
                self.position += 1
        if len(self._changed_nodes) > 2 * _CHANGES_KEPT:
            del self._changed_nodes[:-_CHANGES_KEPT]
