"""Dry runs of binds, which meet the same admission control: when to make them, and what a refusal means."""

import asyncio
import logging
import time
from collections.abc import Iterable
from functools import partial
from math import inf

from lahar import kube
from lahar.cluster import Cluster, Job
from lahar.cluster.reason import BindFailed
from lahar.objects import Metadata
from lahar.service.inbox import Inbox

log = logging.getLogger(__name__)

WARY_SECONDS = 600
"""For how long every gang is rehearsed, after one more job has met a refusal."""

_BACK_OFF = kube.Patience(first_pause=2, longest_pause=120)


class Wariness:
    """To rehearse a gang doubles its requests, so that is done only for a cause."""

    def __init__(self) -> None:
        self._refused_jobs: set[str] = set()
        self._until = -inf

    def note_refusal(self, job: Job) -> None:
        """A job that is refused again and again does not slow the others for ever."""
        if job.group and job.key not in self._refused_jobs:
            self._refused_jobs.add(job.key)
            self._until = time.monotonic() + WARY_SECONDS

    def forget(self, job_key: str) -> None:
        self._refused_jobs.discard(job_key)

    def has_cause(self, job: Job) -> bool:
        if job.key in self._refused_jobs or time.monotonic() < self._until:
            return True
        # An earlier process may have met the refusal.
        return job.group is not None and any(each.reason == BindFailed.code for each in job.group.status.conditions)


async def rehearse_claim(client: kube.Client, cluster: Cluster, inbox: Inbox, pods: Iterable[Metadata]) -> None:
    """Raises a `KubeError` unless the pods could be bound where room is held for them. Nobody is evicted before."""

    async def rehearse(pod: Metadata) -> str | None:
        record = cluster.pods.get(pod.key)
        if record and (node := cluster.nominations.get(record)):
            outcome = await kube.bind(client, pod, node, dry_run=True)
            if isinstance(outcome, kube.BindFailed):
                inbox.post(partial(refuse, cluster, pod, node, outcome.message, was_rehearsal=True))
                return f"its claimant {pod.key} could not be bound to {node}: {outcome.message}"
        return None

    if refusal := next(filter(None, await asyncio.gather(*map(rehearse, pods))), None):
        raise kube.KubeError(refusal)


def refuse(cluster: Cluster, pod: Metadata, node: str, error: str, *, was_rehearsal: bool) -> None:
    """Tells the cluster, between cycles. The pod pauses for longer each time."""
    pause = _BACK_OFF.pause(refusals_of(cluster, pod.key) + 1)
    log.warning("cannot bind %s to %s, and will place it again in %.0f s: %s", pod.key, node, pause, error)
    if was_rehearsal:
        cluster.hold_back(pod.key, pod.uid, BindFailed(node, error, time.time() + pause))
    else:
        cluster.take_back(pod.key, pod.uid, error, time.time() + pause)


def refusals_of(cluster: Cluster, key: str) -> int:
    pod = cluster.pods.get(key)
    return pod.setbacks.refused_binds if pod and pod.setbacks else 0
