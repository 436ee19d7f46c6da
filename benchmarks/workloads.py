"""The clusters that are measured."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from lahar.scheduler.config.loader import DEFAULT
from testbed.builders import apart, gang, node, pod_term, queue, spread

ZONE = "topology.kubernetes.io/zone"
ONE_GPU = {"cpu": 4, "memory": "32Gi", "gpu": 1}


class Workload(NamedTuple):
    title: str
    manifests: Callable[[], Iterator[dict]]
    expected: dict[str, int]
    """The lengths of the plan's lists. A fast plan that decides something else does not count."""
    config: dict = DEFAULT


def machines(count):
    return [node(f"node-{i:05}", labels={ZONE: f"zone-{i % 5}"}, gpu=8) for i in range(count)]


def filling(size, fields=lambda i: {}, queues=0):
    """40,000 one-GPU pods in gangs of this size, for the 40,000 GPUs of 5,000 nodes."""

    def manifests():
        yield from machines(5000)
        yield from (queue(f"queue-{i}") for i in range(queues))
        for i in range(40_000 // size):
            yield from gang(f"job-{i}", size, **ONE_GPU | fields(i))

    return manifests


def _own_shape(i):
    return {"memory": f"{32_000 + i % 1000}Mi", "queue": f"queue-{i % 100}"}


def _one_to_a_host(i):
    return {"labels": {"job": f"job-{i}"}, "spec": apart(pod_term(job=f"job-{i}"))}


def _across_zones(i):
    return {"labels": {"job": f"job-{i}"}, "spec": spread(ZONE, 2, job=f"job-{i}")}


_ALL_BOUND = {"binds": 40_000}

WORKLOADS = {
    "gangs": Workload("5,000 nodes, 40,000 pods in gangs of 8", filling(8), _ALL_BOUND),
    "singles": Workload("The same as single pods", filling(1), _ALL_BOUND),
    "shapes": Workload("Gangs of 8, with 1,000 shapes in 100 queues", filling(8, _own_shape, 100), _ALL_BOUND),
    "anti-affinity": Workload("Gangs of 8 with host anti-affinity", filling(8, _one_to_a_host), {}),
    "spread": Workload("Gangs of 8 with zone spread", filling(8, _across_zones), {}),
}
