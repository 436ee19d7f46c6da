"""The core's decision in the eviction queue's terms."""

from collections import Counter

from lahar.eviction import Lane, Request, Unit, WholeJob
from lahar.scheduler.decisions import Evict, Victim


def unit_of(evict: Evict) -> Unit:
    purpose = f"{evict.action} for {evict.claimant}" if evict.claimant else evict.action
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
        )

    return Unit(
        producer=evict.action,
        lane=Lane.SLOW if evict.action in ("shuffle", "release") else Lane.CLAIM,
        requests=tuple(map(request_for, evict.victims)),
        claimants=tuple(pod.metadata for pod, _ in evict.nominations),
        is_under_way=evict.is_under_way,
    )
