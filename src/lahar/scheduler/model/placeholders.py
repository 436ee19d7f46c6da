"""Placeholders: the pods that a job is taken to have before its controller has created any.

Many controllers create pods only once the job is admitted. Until then all that is known is its `minResources` and its
`minMember`. Admission, preemption and backfill all divide those into pods here, so that they agree.
"""

from collections import Counter

from lahar.cluster import Cluster, Job
from lahar.framework.answers import Minimum
from lahar.objects.quantity import PODS
from lahar.objects.resources import Resources
from lahar.scheduler.model.need import Need, PodSet
from lahar.scheduler.placement.layout import topology_constraint_of


def placeholder_needs(cluster: Cluster, job: Job, asked: Resources) -> list[Need]:
    """Returns each likely way to divide what the job asks for into pods, the likeliest first."""
    needs = []
    for count in likely_pod_counts(job):
        parts = _equal_parts(asked, count).items()
        pod_sets = [PodSet(cluster.shape_of_placeholder(job, request), "", pods) for request, pods in parts]
        needs.append(
            Need(
                tuple(pod_sets),
                (Minimum(None, count),),
                topology_constraint_of(job.spec.topology, job.pods, pod_sets),
            )
        )
    return needs


def likely_pod_counts(job: Job) -> tuple[int, ...]:
    """Returns `minMember`, after a smaller number if there is a sign that the pods are not all alike.

    A launcher beside two workers of 8 GPUs is not three pods of over 5 GPUs, which two nodes would not hold.
    """
    members, by_role = max(job.spec.min_member, 1), job.spec.min_by_role
    if len(by_role) > 1 and 0 < (workers := max(by_role.values())) < members:
        return (workers, members)
    is_uneven = any(amount % members for name, amount in (job.min_resources or {}).items() if _is_device(name))
    return (members - 1, members) if is_uneven else (members,)


def _equal_parts(total: Resources, count: int) -> Counter[Resources]:
    """Divides the total into so many requests, and returns how many there are of each.

    Devices come only in whole numbers, so the first few pods get one more. What is left over of CPU or memory is too
    little to matter, and is dropped so that most jobs have pods of one shape.
    """
    left_over = {name: amount % count for name, amount in total.items() if _is_device(name)}
    parts, start = Counter[Resources](), 0
    for end in sorted({*left_over.values(), count} - {0}):
        amounts = {name: amount // count + (start < left_over.get(name, 0)) for name, amount in total.items()}
        parts[Resources({name: amount for name, amount in amounts.items() if amount} | {PODS: 1})] = end - start
        start = end
    return parts


def _is_device(resource: str) -> bool:
    return "/" in resource
