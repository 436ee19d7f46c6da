"""Frees the resource claims that are reserved for pods of ours which wait, as they are after a crash.

The cycle goes first. It sees such a claim as allocated, and so starts the pod on those devices if it can start it at
all. That completes a gang which was bound in part. Only what a whole cycle has had no use for is undone.
"""

import asyncio
import time
from collections.abc import Iterator

from lahar.cluster import Job, Pod, State
from lahar.objects import Metadata
from lahar.objects.devices import FINALIZER, ResourceClaim
from lahar.scheduler.model.decisions import PodRef
from lahar.service.binding.devices.extended import is_extended_claim_of
from lahar.service.binding.devices.writer import ClaimWriter
from lahar.service.cache import Change
from lahar.service.dependencies import WriterDependencies

LATE_BIND_SECONDS = 35
"""A bind that nobody waits for any more may still land for this long, since a webhook may take up to 30 s."""


class Leftovers:
    """Looks at all claims when this process begins to lead, and afterwards at those that change."""

    def __init__(self, dependencies: WriterDependencies, writer: ClaimWriter) -> None:
        _, _, cache, self._cluster, self._inbox = dependencies
        self._writer = writer
        self._claims = cache.store(ResourceClaim)
        self._is_leading = self._has_alarm = False
        self._suspects: dict[tuple[str, PodRef], float] = {}
        """This says since when each claim, by its key, may have been left over from a pod."""
        cache.subscribe(ResourceClaim, self._on_claim)

    def take_over(self) -> None:
        self._is_leading = True
        for claim in self._claims.values():
            self._suspect_consumers(claim)
        for pod in self._cluster.devices.pod_demands:
            if pod.state is State.PENDING:
                for key in filter(self._has_only_finalizer, _claims_of(pod)):
                    self.suspect(key, PodRef.of(pod))

    def suspect(self, claim: str, pod: PodRef) -> None:
        """Undoes the pod's reservation of the claim after the next cycle, if the pod then waits."""
        self._suspects.setdefault((claim, pod), time.time())

    def end_cycle(self) -> None:
        now, may_be_bound = time.time(), dict[Job, bool]()
        for (key, pod), since in list(self._suspects.items()):
            if job := self._job_if_waiting(pod):
                if job not in may_be_bound:
                    may_be_bound[job] = self._may_have_binds_under_way(job)
                if may_be_bound[job] and now < since + LATE_BIND_SECONDS:
                    continue
                self._writer.undo(Metadata(key.partition("/")[2], pod.namespace), pod)
            del self._suspects[key, pod]
        if self._suspects and not self._has_alarm:
            self._has_alarm = True
            asyncio.get_running_loop().call_later(min(self._suspects.values()) + LATE_BIND_SECONDS - now, self._wake)

    def _wake(self) -> None:
        self._has_alarm = False
        self._inbox.wake()

    def _may_have_binds_under_way(self, job: Job) -> bool:
        """Says whether the claims of the job's whole minimum are written. No bind is sent before that."""
        waiting = (pod for pod in job.pods if pod.state is State.PENDING)
        written = sum(map(self._has_its_claims, waiting))
        return written > 0 and job.ready() + written >= job.min_member

    def _has_its_claims(self, pod: Pod) -> bool:
        return all(
            isinstance(claim, ResourceClaim) and any(each.uid == pod.uid for each in claim.status.reserved_for)
            for claim in map(self._claims.get, _claims_of(pod))
        )

    def _has_only_finalizer(self, key: str) -> bool:
        claim = self._claims.get(key)
        return (
            isinstance(claim, ResourceClaim) and FINALIZER in claim.metadata.finalizers and not claim.status.allocation
        )

    def _job_if_waiting(self, pod: PodRef) -> Job | None:
        """Returns the pod's job if the pod waits for us. Another scheduler's waiting pod has no record."""
        known = self._cluster.pods.get(pod.key)
        return known.job if known and known.uid == pod.uid and known.state is State.PENDING else None

    def _on_claim(self, change: Change[ResourceClaim]) -> None:
        if self._is_leading:
            self._suspect_consumers(change.new)

    def _suspect_consumers(self, claim: object) -> None:
        if isinstance(claim, ResourceClaim):
            for pod in _pods_of(claim):
                if self._job_if_waiting(pod):
                    self.suspect(claim.metadata.key, pod)


def _claims_of(pod: Pod) -> list[str]:
    """Returns the keys of the claims that the pod names. One that has yet to be generated has no claim's key."""
    return [f"{pod.namespace}/{entry.claim}" for entry in pod.devices.claims] if pod.devices else []


def _pods_of(claim: ResourceClaim) -> Iterator[PodRef]:
    """Yields the claim's consumers, and the pod for whose extended resources it was made."""
    namespace, owner = claim.metadata.namespace, claim.metadata.controller
    yield from (PodRef(namespace, each.name, each.uid) for each in claim.status.reserved_for)
    if owner and is_extended_claim_of(pod := PodRef(namespace, owner.name, owner.uid), claim):
        yield pod
