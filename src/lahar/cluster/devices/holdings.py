"""Records which pods and which claims hold each allocation, and keeps the loads and the charges in step with that."""

from collections.abc import Mapping

from lahar.cluster.devices.allocations import Allocation, Allocations, Origin
from lahar.cluster.devices.catalog import DeviceCatalog, stored_allocation
from lahar.cluster.devices.charges import DeviceCharges, payers_of
from lahar.cluster.devices.usage import DeviceUsage, Use
from lahar.cluster.job import Job
from lahar.cluster.node_table import NodeTable
from lahar.cluster.pod import Occupancy, Pod, State


class Holdings:
    """An allocation is held by the pods that have it, and by the claim in whose status it is written."""

    def __init__(self, catalog: DeviceCatalog, usage: DeviceUsage, table: NodeTable, pods: Mapping[str, Pod]) -> None:
        self.charges = DeviceCharges(catalog, usage, table)
        self.stored: dict[str, Use] = {}
        """These are the uses that claims have in their statuses, by the key of each claim."""
        self._catalog, self._usage, self._pods = catalog, usage, pods

    def give(self, pod: Pod, allocations: Allocations, occupancy: Occupancy, node: str) -> None:
        """Makes these the allocations of a pod that has a node."""
        if pod.allocations != allocations:
            self.take_back(pod, kept=allocations)
        pod.allocations = allocations
        for allocation in allocations:
            use, is_new = self._usage.use_of(allocation)
            if use.pods.get(pod) is not occupancy:
                self.charges.count(use, -1)
                needs_price = is_new or (allocation.origin is not Origin.CLAIM and not use.pods)
                use.pods[pod], use.node = occupancy, use.node or node
                if needs_price:
                    use.charge = self.charges.price(use)
                self._recount(use, pod)
        pod.set_device_charge(self.charges.surcharge_of(pod))

    def give_own(self, pod: Pod, allocation: Allocation, occupancy: Occupancy, node: str) -> None:
        """Does the same for the usual pod, in fewer steps: it has one new claim, and is charged as it was expected."""
        pod.allocations = (allocation,)
        use = Use(allocation, {pod: occupancy}, node=node, charge=pod.device_charge, payers=(pod,), counts=(True, True))
        self._usage.add(use)
        self.charges.count(use, 1)

    def take_back(self, pod: Pod, *, kept: Allocations = (), has_ended: bool = False) -> None:
        """Takes a pod's allocations from it. The caller must then set its surcharge."""
        allocations, pod.allocations = pod.allocations, ()
        for allocation in allocations:
            if allocation not in kept:
                use = self._usage.uses[allocation]
                self.charges.count(use, -1)
                del use.pods[pod]
                if has_ended and use.stored_in:
                    use.departed = (*self._consumers(use) & {*use.departed}, pod.name)
                self._recount(use, pod)

    def read_claim(self, key: str) -> tuple[Allocation | None, Allocation | None]:
        """Takes in what a claim's status now says. Returns its allocation before and after."""
        claim, old = self._catalog.claims.get(key), self.stored.pop(key, None)
        allocation = stored_allocation(claim) if claim else None
        if old and old.allocation != allocation:
            self.charges.count(old, -1)
            old.stored_in = None
            self._recount(old)
        if allocation:
            use, _ = self._usage.use_of(allocation)
            self.charges.count(use, -1)
            use.stored_in, self.stored[key] = key, use
            use.charge = self.charges.price(use)
            self._recount(use)
        return old.allocation if old else None, allocation

    def note_new_queue(self, job: Job) -> None:
        """Chooses again who pays for the claims that the job's pods share, since each queue pays once."""
        for use in {self._usage.uses[each]: None for pod in job.pods for each in pod.allocations}:
            if len(use.pods) > 1:
                self.charges.count(use, -1)
                self._recount(use)

    def reprice(self) -> None:
        """Charges every use afresh, since devices may be of other classes now."""
        for use in list(self._usage.uses.values()):
            if (charge := self.charges.price(use)) != use.charge:
                self.charges.count(use, -1)
                use.charge = charge
                self._recount(use)

    def _recount(self, use: Use, moving: Pod | None = None) -> None:
        """Counts a use again after a change. The pod that is `moving` gets its surcharge from the caller."""
        use.outlives_pods = use.stored_in is not None and self._outlives_pods(use)
        self._usage.recount(use)
        paid, use.payers = use.payers, payers_of(use)
        self.charges.count(use, 1)
        for pod in (*paid, *use.payers):
            if pod is not moving:
                pod.set_device_charge(self.charges.surcharge_of(pod))

    def _consumers(self, use: Use) -> set[str]:
        claim = self._catalog.claims.get(use.stored_in or "")
        return {each.name for each in claim.status.reserved_for} if claim else set()

    def _outlives_pods(self, use: Use) -> bool:
        """Returns whether the claim would stay allocated once the pods that hold it have ended.

        Its controller frees it when its last consumer ends. A consumer that is not known may be another scheduler's pod
        that is about to be bound, so it is counted on to end only if it has been seen to.
        """
        claim = self._catalog.claims.get(use.stored_in or "")
        if not (claim and claim.status.reserved_for):
            return True
        for consumer in claim.status.reserved_for:
            pod = self._pods.get(f"{claim.metadata.namespace}/{consumer.name}")
            is_known = pod is not None and (pod in use.pods or pod.state in (State.SUCCEEDED, State.FAILED))
            if consumer.resource != "pods" or not (is_known or consumer.name in use.departed):
                return True
        return False
