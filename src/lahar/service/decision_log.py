"""Logs a line for each admission and each start. Evictions get theirs when the API server has answered."""

import logging
import time

from lahar.cluster import Cluster, Job
from lahar.cluster.pod import request_of
from lahar.cluster.reason import counted
from lahar.objects.volcano import Phase
from lahar.scheduler.model.decisions import Decision, JobStatus, Start
from lahar.service.cache import ObjectCache

log = logging.getLogger(__name__)


class DecisionLog:
    """Logs decisions, and remembers enough to log each admission only once."""

    def __init__(self, cluster: Cluster, cache: ObjectCache) -> None:
        self._cluster = cluster
        self._admitted: set[str] = set()
        cache.subscribe_to_deleted_jobs(self._admitted.discard)

    def record(self, decision: Decision) -> None:
        if isinstance(decision, JobStatus) and decision.reason and log.isEnabledFor(logging.DEBUG):
            log.debug("%s waits: %s", self._cluster.title_of(decision.key), decision.reason)
        match decision:
            case Start():
                job = self._cluster.jobs[decision.job]
                self._note_admission(job)
                self._note_start(job, decision)
            case JobStatus(phase=Phase.INQUEUE):
                self._note_admission(self._cluster.jobs[decision.key])
            case JobStatus():
                self._admitted.discard(decision.key)

    def _note_admission(self, job: Job) -> None:
        """Logs an admission.

        The core reports one only at the end of the cycle, by when the job may have started too.
        """
        if awaits_admission(job) and job.key not in self._admitted:
            self._admitted.add(job.key)
            facts = _facts_of(job, "admit") | {"minMember": job.spec.min_member}
            log.info("admitted %s to the queue %s", facts["title"], facts["queue"], extra={"facts": facts})

    def _note_start(self, job: Job, start: Start) -> None:
        placed = {pod.name: node for pod, node in start.placements}
        request = request_of([self._cluster.pods[pod.key] for pod, _ in start.placements])
        facts = _facts_of(job, "start") | {"request": str(request), "pods": placed}
        if start.claims and start.claims.devices:
            facts["devices"] = {
                pod.name: [str(result.device) for each in allocations for result in each.results]
                for pod, allocations in start.claims.devices
            }
        pods, nodes = counted(len(placed), "pod"), counted(len(set(placed.values())), "node")
        log.info("starting %s: %s on %s", facts["title"], pods, nodes, extra={"facts": facts})


def awaits_admission(job: Job) -> bool:
    """Says whether the job has yet to be admitted, as far as its PodGroup shows."""
    return job.source is not None and job.stored.phase is Phase.PENDING


def _facts_of(job: Job, event: str) -> dict[str, object]:
    return {
        "event": event,
        "job": job.key,
        "title": job.full_title,
        "queue": job.queue and job.queue.name,
        "priority": job.priority,
        "jobAgeSeconds": round(max(time.time() - job.created, 0), 1),
    }
