"""Chooses the one resource in which a replay is measured, and says how much of it pods ask for and hold."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from statistics import fmean

import numpy as np

from lahar import objects
from lahar.cluster import Cluster, Job, Pod
from lahar.cluster.devices.allocations import Allocation, Result
from lahar.cluster.devices.demands import classes_by_request
from lahar.cluster.devices.offers import CARD_CORES, CARD_MEMORY, without_domain
from lahar.objects import vgpu
from lahar.objects.devices import CLASS_PREFIX
from lahar.objects.pod import PodSpec
from lahar.objects.quantity import CPU
from lahar.objects.requests import pod_request
from lahar.objects.resources import Resources
from lahar.simulation.scenario import GPU, Arrival, Scenario

_THOUSAND = 1000


class Meter:
    """Measures a plain resource, of which a pod holds what it requests. Amounts are integers."""

    def __init__(self, resource: str = CPU) -> None:
        self.resource = resource
        self.unit = _THOUSAND if resource == CPU else 1
        """This amount is one core or one device."""
        self._worth = {resource: 1}
        """This gives each key under which a queue counts the resource, and what 1 under that key amounts to."""

    def amount_in(self, resources: Mapping[str, int]) -> int:
        return sum([resources.get(key, 0) * worth for key, worth in self._worth.items()])

    def asked_in(self, arrival: Arrival) -> int:
        return sum(self.amount_in(pod_request(each.pod)) * (1 + each.copies) for each in arrival.pods)

    def asked_by(self, pods: Iterable[Pod]) -> int:
        """Returns what these pods ask for. Where that depends on the node, it is the least that they could get."""
        return sum([pod.shape.request[self.resource] for pod in pods])

    def take(self, pods: Iterable[Pod]) -> int:
        """Notes that these pods have got their nodes, and returns what they hold."""
        return self.asked_by(pods)

    def held_by(self, pod: Pod) -> int:
        return pod.shape.request[self.resource]

    def hand_over(self, pods: Iterable[Pod]) -> list[tuple[Job, int]]:
        """Notes that these pods leave. Returns each job that now counts as holding a claim which they shared."""
        return []


class DeviceMeter(Meter):
    """Measures devices in thousandths, whether they come from claims, from vGPU cards or from a device plugin.

    A claim that several pods share counts for the one that has had it longest.
    """

    def __init__(self, resource: str, cluster: Cluster) -> None:
        super().__init__(resource)
        self.unit, self._usage = _THOUSAND, cluster.devices.usage
        worth = {resource: _THOUSAND} | ({vgpu.CORES: _THOUSAND // vgpu.ALL_CORES} if resource == GPU else {})
        self._worth = {key: amount for key, amount in worth.items() if cluster.nodes.total[key]}
        self._held: dict[Pod, int] = {}
        self._holders: dict[Allocation, list[Pod]] = {}

    def asked_by(self, pods: Iterable[Pod]) -> int:
        return sum([self.amount_in(pod.charge) for pod in pods])

    def take(self, pods: Iterable[Pod]) -> int:
        total = 0
        for pod in pods:
            is_plain = not (pod.node and pod.node.facts and self.resource in pod.node.facts.from_devices)
            self._held[pod] = pod.shape.request[self.resource] * _THOUSAND if is_plain else 0
            for allocation in pod.allocations:
                holders = self._holders.setdefault(allocation, [])
                self._held[pod] += 0 if holders else self._size(allocation)
                holders.append(pod)
            total += self._held[pod]
        return total

    def held_by(self, pod: Pod) -> int:
        return self._held.get(pod, 0)

    def hand_over(self, pods: Iterable[Pod]) -> list[tuple[Job, int]]:
        leaving = {pod: None for pod in pods if self._held.pop(pod, None) is not None}
        heirs = []
        for allocation in dict.fromkeys(each for pod in leaving for each in pod.allocations):
            holders = self._holders.pop(allocation, [])
            if staying := [pod for pod in holders if pod not in leaving]:
                self._holders[allocation], heir = staying, staying[0]
                if heir is not holders[0] and heir.job:
                    self._held[heir] += (size := self._size(allocation))
                    heirs.append((heir.job, size))
        return heirs

    def _size(self, allocation: Allocation) -> int:
        return round(_THOUSAND * sum(map(self._part_of_device, allocation.results)))

    def _part_of_device(self, result: Result) -> float:
        """Returns how much of one measured device the result is. The parts of a device never add up to more than 1."""
        inventory, consumed = self._usage.inventory, dict(result.consumed or ())
        if (offer := inventory.find(result.device)) is None:
            return 0
        if offer.card:
            is_alone = consumed[CARD_CORES] >= vgpu.ALL_CORES
            return (self.resource == GPU) * (1 if is_alone else consumed[CARD_MEMORY] / offer.card.memory)
        if not inventory.charge_for([result], {})[self.resource]:
            return 0
        sizes = {name: offer.capacity.get(without_domain(offer.id.driver, name)) for name in consumed}
        return fmean([consumed[name] / size for name, size in sizes.items() if size] or [1])


def whole_devices_in(cluster: Cluster) -> Resources:
    """Returns the cluster's totals with each device as one. For queues, a device that can be shared counts as many."""
    inventory = cluster.devices.usage.inventory
    is_open = np.array([-1 if node.is_open else 0 for node in inventory.nodes], np.object_)
    shareable = {name: each.bits for name, each in inventory.classes.items() if (each.bits & inventory.shareable).any()}
    counts = {CLASS_PREFIX + name: inventory.count(bits & is_open) for name, bits in shareable.items()}
    return Resources(cluster.nodes.total | counts)


def gives_devices_by_name(cluster: Cluster) -> bool:
    return bool(cluster.devices.catalog.slices or cluster.nodes.total[vgpu.CORES])


def meter_for(scenario: Scenario, cluster: Cluster) -> Meter:
    """Returns the meter of the device that most jobs ask for, among those that the nodes have, or else of CPU.

    A scheduler must have looked at a cluster that gives devices by name, or else they are not counted yet.
    """
    pods = (each.pod for arrival in scenario.arrivals for each in arrival.pods)
    devices, widest = Counter[str](), _widest_keys(cluster)
    for (namespace, spec), jobs in Counter((pod.metadata.namespace, pod.spec) for pod in pods).items():
        request = pod_request(objects.Pod(objects.Metadata(), spec))
        asked = {
            GPU if name in vgpu.RESOURCES else name for name in request if "/" in name and cluster.nodes.total[name]
        }
        classes = (*_claimed_classes(namespace, spec, cluster), *map(cluster.devices.catalog.class_named_by, request))
        devices.update(dict.fromkeys(asked | {widest[name] for name in classes if name in widest}, jobs))
    resource = max(sorted(devices), key=devices.__getitem__, default=CPU)
    return DeviceMeter(resource, cluster) if resource != CPU and gives_devices_by_name(cluster) else Meter(resource)


def _claimed_classes(namespace: str, spec: PodSpec, cluster: Cluster) -> Iterator[str]:
    catalog = cluster.devices.catalog
    for entry in spec.resource_claims:
        if template := catalog.templates.get(f"{namespace}/{entry.resource_claim_template_name}"):
            yield from classes_by_request(template.spec.spec.devices.requests).values()
        elif claim := catalog.claims.get(f"{namespace}/{entry.resource_claim_name}"):
            yield from classes_by_request(claim.spec.devices.requests).values()


def _widest_keys(cluster: Cluster) -> dict[str, str]:
    """Returns the key under which to measure each class, so that jobs for different models of GPU all count.

    It is that of the largest class which has all the same devices, or that class's extended resource.
    """
    inventory, total = cluster.devices.usage.inventory, cluster.nodes.total
    classes = {name: each.bits for name, each in inventory.classes.items() if total[CLASS_PREFIX + name]}
    served = {name: resource for resource, name in inventory.extended_resources.items() if total[resource]}
    ranked = sorted(classes, key=lambda name: (-total[CLASS_PREFIX + name], name not in served))
    wider = {name: next(each for each in ranked if not (bits & ~classes[each]).any()) for name, bits in classes.items()}
    return {name: served.get(each, CLASS_PREFIX + each) for name, each in wider.items()}
