"""Each queue's use, share and limits, under Volcano's names and in its units."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from lahar.cluster import Queue
from lahar.framework.policy import Share
from lahar.objects.quantity import CPU, MEMORY, PODS
from lahar.objects.resources import NOTHING, Resources, Tally, dominant_share
from lahar.objects.volcano import Phase


def queue_metrics(queues: Mapping[Queue, Share | None], resources: Iterable[str]) -> Iterator[Metric]:
    shares = {queue: share for queue, share in queues.items() if share}
    deserved = {queue: _deserved(queue, shares) for queue in shares}
    held, asked = ({queue: Tally() for queue in queues} for _ in range(2))
    for queue in queues:
        # Every queue is a child of `root`. Without a tree, a sum over queues would then count each pod twice.
        for each in (queue, *(each for each in queue.ancestors if each in shares and shares[each].is_of_branch)):
            held[each].add(queue.allocated, 1)
            asked[each].add(queue.demand, 1)

    # An idle queue holds no devices, which a dashboard should show as 0 and not as missing.
    nothing = dict.fromkeys(resources, 0)
    for name, meaning, amounts in (
        ("allocated", "What it holds: in a tree, with its descendants.", held),
        ("request", "That, and what pending pods ask for.", asked),
    ):
        yield from _amounts(name, meaning, {queue: nothing | dict(each) for queue, each in amounts.items()})
    yield from _amounts("deserved", "Its share.", deserved)
    yield from _amounts("capacity", "Its capability.", {queue: queue.capability for queue in queues})
    yield from _amounts("real_capacity", "The most it could hold.", {q: share.ceiling for q, share in shares.items()})
    yield _gauge("weight", "Its weight.", {queue: queue.spec.weight for queue in queues})
    yield _gauge("overused", "1 if it has all of its share.", {q: share.is_used_up for q, share in shares.items()})
    used = {queue: _part_used(held[queue], amounts) for queue, amounts in deserved.items()}
    yield _gauge("share", "The largest part of its share that it holds, of any resource.", used)


def group_counts(queues: Sequence[Queue]) -> Iterator[Metric]:
    counts = {queue: Counter(job.phase for job in queue.jobs) for queue in queues}
    for phase in Phase:
        in_phase = {queue: count[phase] for queue, count in counts.items()}
        yield _gauge(f"pod_group_{phase.lower()}_count", f"Its PodGroups that are {phase}.", in_phase)


def _deserved(queue: Queue, shares: Mapping[Queue, Share]) -> Mapping[str, int]:
    """The root of a tree that states nothing deserves what its children do."""
    share = shares[queue]
    if queue.parent_name or share.deserved or not share.is_of_branch:
        return share.deserved
    return sum(
        (Resources(theirs.deserved) for each, theirs in shares.items() if each.parent_name == queue.name), NOTHING
    )


def _part_used(held: Mapping[str, int], deserved: Mapping[str, int]) -> float:
    if any(held.values()) and not any(deserved.values()):
        return 1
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
