"""Each queue's use, share and limits, under Volcano's names and in its units."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from lahar.cluster import Queue
from lahar.objects.quantity import CPU, MEMORY, PODS
from lahar.objects.resources import Resources, Tally, dominant_share
from lahar.objects.volcano import Phase
from lahar.scheduler.policy import Share


def queue_metrics(queues: Mapping[Queue, Share | None]) -> Iterator[Metric]:
    shares = {queue: share for queue, share in queues.items() if share}
    held = {queue: Resources(queue.allocated) + queue.below for queue in queues}
    asked = {queue: Tally() for queue in queues}
    for queue in queues:
        for each in (queue, *queue.ancestors):
            asked.setdefault(each, Tally()).add(queue.demand, 1)

    yield from _amounts("allocated", "What it and its descendants hold.", held)
    yield from _amounts("request", "That, and what their pending pods ask for.", {each: asked[each] for each in queues})
    yield from _amounts("deserved", "Its share.", {queue: share.deserved for queue, share in shares.items()})
    yield from _amounts("capacity", "Its capability.", {queue: queue.capability for queue in queues})
    yield from _amounts("real_capacity", "The most it could hold.", {q: share.ceiling for q, share in shares.items()})
    yield _gauge("weight", "Its weight.", {queue: queue.spec.weight for queue in queues})
    yield _gauge("overused", "1 if it has all of its share.", {q: share.is_used_up for q, share in shares.items()})
    used = {queue: _part_used(held[queue], share.deserved) for queue, share in shares.items()}
    yield _gauge("share", "The largest part of its share that it holds, of any resource.", used)


def group_counts(queues: Sequence[Queue]) -> Iterator[Metric]:
    counts = {queue: Counter(job.phase for job in queue.jobs) for queue in queues}
    for phase in Phase:
        in_phase = {queue: count[phase] for queue, count in counts.items()}
        yield _gauge(f"pod_group_{phase.lower()}_count", f"Its PodGroups that are {phase}.", in_phase)


def _part_used(held: Resources, deserved: Mapping[str, int]) -> float:
    return dominant_share({name: amount for name, amount in held.items() if name in deserved}, deserved)


def _gauge(name: str, meaning: str, values: Mapping[Queue, float]) -> Metric:
    family = GaugeMetricFamily(f"volcano_queue_{name}", meaning, labels=["queue_name"])
    for queue, value in values.items():
        family.add_metric([queue.name], value)
    return family


def _amounts(name: str, meaning: str, amounts: Mapping[Queue, Mapping[str, int]]) -> Iterator[Metric]:
    for unit, resource in (("milli_cpu", CPU), ("memory_bytes", MEMORY)):
        yield _gauge(f"{name}_{unit}", meaning, {queue: each.get(resource, 0) for queue, each in amounts.items()})
    others = GaugeMetricFamily(f"volcano_queue_{name}_scalar_resources", meaning, labels=["queue_name", "resource"])
    for queue, each in amounts.items():
        for resource in sorted(each.keys() - {CPU, MEMORY}):
            # Volcano counts them in thousandths, and dashboards divide accordingly.
            others.add_metric([queue.name, resource], each[resource] * (1 if resource == PODS else 1000))
    yield others
