"""Dry runs of binds, which meet the same admission control: when to make them, and what a refusal means."""

import asyncio
import logging
import time
from functools import partial
from itertools import starmap
from math import inf

from lahar import kube
from lahar.cluster import Cluster
from lahar.cluster.events import BindRefused, DryRunRefused
from lahar.cluster.podgroups import podgroup_of
from lahar.cluster.reason import BindFailed
from lahar.eviction_queue import Unit
from lahar.objects import Metadata, PodGroup
from lahar.objects.volcano import CHARGED_QUEUE_ANNOTATION
from lahar.runtime.eviction_executor import NoUseError, UnpreparedError
from lahar.scheduler.model.decisions import Start
from lahar.service.bind_admission import BindAdmission
from lahar.service.inbox import Inbox

log = logging.getLogger(__name__)

WARY_SECONDS = 600
"""For how long every gang is rehearsed, after one more job has met a refusal."""

_BACK_OFF = kube.RetryPolicy(first_pause=2, longest_pause=120)
_NOT_BOUND = "its claimant could not be bound"


class Wariness:
    """To rehearse a gang doubles its requests, so that is done only for a cause."""

    def __init__(self, cluster: Cluster, admission: BindAdmission) -> None:
        self._cluster = cluster
        self._admission = admission
        self._refused_jobs: set[str] = set()
        self._until = -inf

    def note_refusal(self, job_key: str) -> None:
        """A job that is refused again and again does not slow the others for ever."""
        if job_key not in self._refused_jobs and self._group(job_key):
            self._refused_jobs.add(job_key)
            self._until = time.monotonic() + WARY_SECONDS

    def forget(self, job_key: str) -> None:
        self._refused_jobs.discard(job_key)

    def has_cause(self, start: Start) -> bool:
        if len(start.placements) == 1:
            # It cannot be bound in part. But if dry runs show its refusal, it need not be kept from claiming.
            return refusals_of(self._cluster, start.placements[0].pod.key) > 0
        if self._admission.may_refuse or start.job in self._refused_jobs or time.monotonic() < self._until:
            return True
        # An earlier process may have met the refusal.
        group = self._group(start.job)
        return group is not None and any(each.reason == BindFailed.code for each in group.status.conditions)

    def _group(self, job_key: str) -> PodGroup | None:
        job = self._cluster.jobs.get(job_key)
        return podgroup_of(job) if job else None


async def rehearse_claim(client: kube.Client, cluster: Cluster, inbox: Inbox, unit: Unit) -> None:
    """Raises a `KubeError` unless the claimant could be bound where room is made for it. Nobody is evicted before."""

    async def rehearse(pod: Metadata, unheld: str = "") -> kube.KubeError | None:
        record = cluster.pods.get(pod.key)
        if not (record and (job := record.job) and job.queue and (node := unheld or cluster.nominations.get(record))):
            return None
        annotations = {CHARGED_QUEUE_ANNOTATION: job.queue.name}
        outcome = await kube.bind(client, pod, node, job=job.key, annotations=annotations, dry_run=True)
        if not isinstance(outcome, kube.BindFailed):
            return None
        why = f"its claimant {pod.key} could not be bound to {node}: {outcome.message}"
        if outcome.in_doubt or not outcome.is_refusal:
            return UnpreparedError(why, _NOT_BOUND)
        inbox.post(partial(refuse, cluster, pod, node, outcome.message, was_rehearsal=True))
        return NoUseError(why, _NOT_BOUND)

    failures = await asyncio.gather(*map(rehearse, unit.preemptors), *starmap(rehearse, unit.unnominated))
    if failure := next(filter(None, failures), None):
        raise failure


def refuse(cluster: Cluster, pod: Metadata, node: str, error: str, *, was_rehearsal: bool) -> None:
    """Tells the cluster, between cycles. The pod pauses for longer each time."""
    pause = _BACK_OFF.pause(refusals_of(cluster, pod.key) + 1)
    log.warning("cannot bind %s to %s, and will place it again in %.0f s: %s", pod.key, node, pause, error)
    if was_rehearsal:
        cluster.apply(DryRunRefused(pod.key, pod.uid, node, error, time.time() + pause))
    else:
        cluster.apply(BindRefused(pod.key, pod.uid, error, time.time() + pause))


def refusals_of(cluster: Cluster, key: str) -> int:
    pod = cluster.pods.get(key)
    return pod.failures.refused_binds if pod and pod.failures else 0
