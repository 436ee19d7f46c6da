"""Charges devices to the jobs that have them, and keeps the cluster's totals of them.

A device is no part of a pod's request, so its job pays a surcharge. A pending pod has the least that it could be
charged on any node, and a placed pod has what it was given.
"""

import numpy as np

from lahar.cluster.devices.allocations import Origin
from lahar.cluster.devices.catalog import DeviceCatalog
from lahar.cluster.devices.demands import classes_by_request
from lahar.cluster.devices.usage import DeviceUsage, Use
from lahar.cluster.node import Horizon
from lahar.cluster.node_table import NodeTable
from lahar.cluster.pod import Occupancy, Pod
from lahar.cluster.queue import Queue
from lahar.objects.resources import NOTHING, Resources, Tally


class DeviceCharges:
    """Says what each use of devices costs and who pays, and adds that to the totals of the node table."""

    def __init__(self, catalog: DeviceCatalog, usage: DeviceUsage, table: NodeTable) -> None:
        self.total = Tally()
        """This is the part of the table's total that is devices."""
        self._catalog, self._usage, self._table = catalog, usage, table

    def price(self, use: Use) -> Resources:
        """Returns the charge for a use. A pod's request already covers its extended resources and part of its cards."""
        allocation, inventory = use.allocation, self._usage.inventory
        claim = self._catalog.claims.get(use.stored_in) if use.stored_in else None
        charge = inventory.charge_for(
            allocation.results, classes_by_request(claim.spec.devices.requests) if claim else {}
        )
        if allocation.origin is not Origin.CLAIM and use.pods:
            return charge.beyond(next(iter(use.pods)).shape.request)
        return charge

    def count(self, use: Use, sign: int) -> None:
        """Adds a use to what the table counts as used, or takes it out."""
        if use.charge and use.is_real:
            self._table.used.add(use.charge, sign)
            if use.payer is None and use.counts[Horizon.LATER]:
                self._table.unqueued.add(use.charge, sign)

    def surcharge_of(self, pod: Pod) -> Resources:
        """Returns what a pod that has a node pays for."""
        surcharge = NOTHING
        for allocation in pod.allocations:
            if pod in (use := self._usage.uses[allocation]).payers:
                surcharge = surcharge + use.charge if surcharge else use.charge
        return surcharge

    def renew_total(self) -> bool:
        """Counts all the devices of open nodes, and those in use on closed ones. Returns whether that is a change."""
        inventory, load = self._usage.inventory, self._usage.loads[Horizon.NOW]
        among = np.array([-1 if node.is_open else load.busy(node.index) for node in inventory.nodes], np.object_)
        before, self.total = self.total, inventory.totals(among)
        self._table.total.add(before, -1)
        self._table.total.add(self.total)
        return before != self.total


def payers_of(use: Use) -> tuple[Pod, ...]:
    """Returns the pod that pays for a use in each queue.

    It is one that stays, so that the charge lasts as long. Of those it is one that cannot be evicted, if there is any,
    since such a pod keeps the devices from being reclaimed.
    """

    def order(pod: Pod) -> tuple[int, bool, float, str]:
        is_preemptable = pod.is_preemptable and not (pod.job and pod.job.spec.preemptable is False)
        occupancy = use.pods[pod]
        return (_WHO_PAYS_FIRST[occupancy] * 2 + is_preemptable, occupancy is not Occupancy.USING, pod.created, pod.key)

    by_queue: dict[Queue | None, Pod] = {}
    for pod in sorted(use.pods, key=order) if len(use.pods) > 1 else use.pods:
        if pod.job:
            by_queue.setdefault(pod.job.queue, pod)
    return tuple(by_queue.values())


_WHO_PAYS_FIRST = {Occupancy.USING: 0, Occupancy.NOMINATED: 0, Occupancy.STUCK: 1, Occupancy.LEAVING: 2}
