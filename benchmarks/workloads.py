"""The clusters that are measured."""

import json
import random
from collections.abc import Callable, Iterator
from typing import NamedTuple

from lahar.scheduler.config.loader import DEFAULT
from testbed import devices
from testbed.builders import apart, gang, hypernode, node, pod_term, priority_class, queue, spread, within

ONE_GPU = {"cpu": 4, "memory": "32Gi", "gpu": 1}
ZONE = "topology.kubernetes.io/zone"


class Workload(NamedTuple):
    title: str
    manifests: Callable[[], Iterator[dict]]
    expected: dict[str, int]
    """The lengths of the plan's lists. A fast plan that decides something else does not count."""
    config: dict = DEFAULT


def machines(count):
    return [node(f"node-{i:05}", gpu=8, labels={ZONE: f"zone-{i % 4}"}) for i in range(count)]


def filling(size, fields=lambda i: {}, queues=0, nodes=5000):
    """One-GPU pods in gangs of this size, for every GPU of the nodes."""

    def manifests():
        yield from machines(nodes)
        yield from (queue(f"queue-{i}") for i in range(queues))
        for i in range(8 * nodes // size):
            yield from gang(f"job-{i}", size, **ONE_GPU | fields(i))

    return manifests


def _claiming():
    """The same gangs on 2,000 nodes whose GPUs are devices. Every pod has the claim that a controller made for it."""
    yield from (devices.device_class(), devices.claim_template("gpu"))
    for name in (f"node-{i:05}" for i in range(2000)):
        gpus = [devices.device(f"gpu-{i}", {"model": "h100", "uuid": f"{name}-{i}"}) for i in range(8)]
        yield from (node(name), devices.resource_slice(name, gpus))
    for i in range(2000):
        group, *pods = gang(f"job-{i}", 8, cpu=4, memory="32Gi", claim_template="gpu")
        yield group
        for pod in pods:
            name = pod["metadata"]["uid"] = pod["metadata"]["name"]
            pod["status"]["resourceClaimStatuses"] = [{"name": "devices", "resourceClaimName": name}]
            owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": name, "controller": True}
            yield from (pod, devices.resource_claim(name, meta={"ownerReferences": [owner]}))


def _by_model():
    """Any GPU will do for the jobs, and each of two queues has a share of one model and a limit on the other."""
    for i in range(2000):
        yield node(f"node-{i:05}", gpu=8, labels={"nvidia.com/gpu.product": "HL"[i % 2]})
    for own, other in ("HL", "LH"):
        yield queue(own.lower(), deserved={f"gpu.lahar.sh/{own}": "8000"}, capability={f"gpu.lahar.sh/{other}": "800"})
    for i in range(2000):
        yield from gang(f"job-{i}", 8, queue="hl"[i % 2], **ONE_GPU)


def _own_shape(i):
    return {"memory": f"{32_000 + i % 1000}Mi", "queue": f"queue-{i % 100}"}


def _on_separate_hosts(i):
    return {"labels": {"job": f"job-{i}"}, "spec": apart(pod_term(job=f"job-{i}"))}


def _across_zones(i):
    return {"labels": {"job": f"job-{i}"}, "spec": spread(ZONE, job=f"job-{i}")}


def _running(name, machine, second, **fields):
    started = {"startTime": f"2026-01-01T{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02}Z"}
    return gang(name, 1, on=f"node-{machine:05}", status=started, **ONE_GPU | fields)


def _two_equal_queues():
    yield from (*machines(500), queue("early"), queue("late"))
    for i in range(4000):
        yield from _running(f"early-{i}", i % 500, i, queue="early")
        yield from gang(f"late-{i}", 1, queue="late", **ONE_GPU)


def _urgent_gang():
    yield from (*machines(5000), priority_class("urgent", 1000))
    for i in range(40_000):
        yield from _running(f"job-{i}", i % 5000, i)
    yield from gang("urgent", 256, cpu=32, memory="256Gi", gpu=8, group_fields={"priorityClassName": "urgent"})


def _tree():
    """5,000 nodes: 25 to a rack, 10 racks to a row, and 5 rows to a hall."""
    nodes = machines(5000)
    yield from nodes
    below = [each["metadata"]["name"] for each in nodes]
    for tier, (name, size) in enumerate((("rack", 25), ("row", 10), ("hall", 5)), 1):
        members = {f"{name}-{i // size:03}": below[i : i + size] for i in range(0, len(below), size)}
        for domain, names in members.items():
            yield hypernode(domain, tier, tierName=name, **{"nodes" if tier == 1 else "children": names})
        below = list(members)


_BOUND_GANGS = 25 * [*(("rack", size) for size in (16, 16, 32, 64)), *(("row", size) for size in (32, 64, 128, 256))]


def _half_full_tree():
    yield from _tree()
    for i, gpu in enumerate(random.Random(0).sample(range(40_000), 20_000)):
        yield from _running(f"old-{i}", gpu // 8, i)
    for i, (tier, size) in enumerate(_BOUND_GANGS):
        yield from gang(f"job-{i}", size, group_fields=within(tier), **ONE_GPU)


def _urgent_racks():
    yield from (*_tree(), priority_class("urgent", 1000))
    for i in range(40_000):
        yield from _running(f"job-{i}", i % 5000, i)
    for i in range(16):
        fields = within("rack") | {"priorityClassName": "urgent"}
        yield from gang(f"urgent-{i}", 16, cpu=32, memory="256Gi", gpu=8, group_fields=fields)


_NETWORK = {"tiers": [*DEFAULT["tiers"], {"plugins": [{"name": "network-topology-aware"}]}]}
_EVICTING = DEFAULT | {"actions": "enqueue, allocate, preempt, reclaim, backfill"}
_CAPACITY = DEFAULT | {"tiers": json.loads(json.dumps(DEFAULT["tiers"]).replace("proportion", "capacity"))}
_ALL_BOUND = {"binds": 40_000}

WORKLOADS = {
    "gangs": Workload("5,000 nodes, 40,000 pods in gangs of 8", filling(8), _ALL_BOUND),
    "singles": Workload("The same as single pods", filling(1), _ALL_BOUND),
    "gpus": Workload("2,000 nodes, 16,000 pods in gangs of 8", filling(8, nodes=2000), {"binds": 16_000}),
    "claims": Workload("The same with a resource claim for each pod", _claiming, {"binds": 16_000}),
    "models": Workload("The same with quotas for two models of GPU", _by_model, {"binds": 16_000}, _CAPACITY),
    "shapes": Workload("Gangs of 8, with 1,000 shapes in 100 queues", filling(8, _own_shape, 100), _ALL_BOUND),
    "apart": Workload("Gangs of 8 with host anti-affinity", filling(8, _on_separate_hosts), _ALL_BOUND),
    "spread": Workload("Gangs of 8 with zone spread", filling(8, _across_zones), _ALL_BOUND),
    "tenfold": Workload("50,000 nodes, 400,000 pods in gangs of 8", filling(8, nodes=50_000), {"binds": 400_000}),
    "topology": Workload(
        "5,000 nodes in three tiers, half full; 200 rack- and row-bound gangs of 16 to 256",
        _half_full_tree,
        {"binds": sum(size for _, size in _BOUND_GANGS)},
        DEFAULT | _NETWORK,
    ),
    "reclaim": Workload(
        "Reclaim: 500 nodes, 4,000 running and 4,000 pending one-GPU jobs in two equal queues",
        _two_equal_queues,
        {"evictions": 2000, "nominations": 2000},
        _EVICTING,
    ),
    "preempt": Workload(
        "Preempt: a gang of 256 whole nodes, on 5,000 nodes full of one-GPU jobs",
        _urgent_gang,
        {"evictions": 2048, "nominations": 256},
        _EVICTING,
    ),
    "racks": Workload(
        "The same for 16 rack-bound gangs of 16 whole nodes, in 200 racks",
        _urgent_racks,
        {"evictions": 2048, "nominations": 256},
        _EVICTING | _NETWORK,
    ),
}
