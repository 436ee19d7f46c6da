"""The core's decision in the eviction queue's terms."""

import time
from collections import Counter

from lahar.cluster import Cluster, Job
from lahar.cluster.reason import counted
from lahar.eviction_queue import Lane, Request, Unit, WholeJob
from lahar.scheduler.model.decisions import Evict, Victim


def purpose_of(evict: Evict) -> str:
    return f"{evict.action} for {evict.preemptor}" if evict.preemptor else evict.action


def _purpose_for(namespace: str, evict: Evict, cluster: Cluster) -> str:
    """What may be written in this namespace: a claimant of another is known only by its queue."""
    claimant = cluster.jobs.get(evict.preemptor or "")
    if claimant is None or claimant.namespace == namespace:
        return purpose_of(evict)
    return f"{evict.action} for a job of {_queue_of(claimant)}"


def victims_for(namespace: str, evict: Evict, cluster: Cluster) -> str:
    """What may be written in this namespace: its own victims by name, and the others counted by queue."""
    own = [victim.pod.key for victim in evict.victims if victim.pod.namespace == namespace]
    others = Counter(_queue_of(cluster.jobs[each.job]) for each in evict.victims if each.pod.namespace != namespace)
    return ", ".join([*(f"{counted(pods, 'pod')} of {queue}" for queue, pods in others.items()), *own])


def _queue_of(job: Job) -> str:
    return f"queue {job.queue.name}" if job.queue and job.queue.name else "no queue"


def unit_of(evict: Evict, cluster: Cluster) -> Unit:
    purpose = purpose_of(evict)
    sizes = Counter(victim.job for victim in evict.victims)

    def request_for(victim: Victim) -> Request:
        # A job of one pod cannot be left half evicted, so its PodGroup is spared two writes.
        has_a_rest = sizes[victim.job] > 1 or evict.is_under_way
        job = WholeJob(victim.job, victim.mark) if victim.mark is not None and has_a_rest else None
        return Request(
            victim.pod.metadata,
            victim.node,
            f"{purpose}: {victim.ground}",
            victim.grace_seconds,
            job,
            victim.has_resisted,
            _facts_of(victim, evict, cluster),
            f"{_purpose_for(victim.pod.namespace, evict, cluster)}: {victim.ground}",
        )

    return Unit(
        producer=evict.action,
        lane=Lane.of(evict.action),
        requests=tuple(map(request_for, evict.victims)),
        preemptors=tuple(pod.metadata for pod, _ in evict.nominations),
        is_under_way=evict.is_under_way,
        unnominated=tuple((pod.metadata, node) for pod, node in evict.expected),
    )


def _facts_of(victim: Victim, evict: Evict, cluster: Cluster) -> dict[str, object]:
    """All that its owner may ask in a week, when neither job exists any more."""
    pod, claimant = cluster.pods[victim.pod.key], cluster.jobs.get(evict.preemptor or "")
    assert pod.job
    return {
        "job": victim.job,
        "queue": pod.job.queue and pod.job.queue.name,
        "priority": pod.job.priority,
        "request": str(pod.shape.request),
        "ranSeconds": pod.started and max(round(time.time() - pod.started), 0),
        "wholeJob": victim.mark is not None,
        "ground": victim.ground,
        "claimant": evict.preemptor,
        "claimantQueue": claimant and claimant.queue and claimant.queue.name,
        "claimantPriority": claimant and claimant.priority,
    }
