"""Keeps a lost member's node for its gang while the replacement is being created.

A cycle starts within milliseconds of a pod's end, well before its controller has made another. Without this pause the
room would nearly always go to a job that is no more important, and the gang would stay broken.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from lahar.cluster import Cluster, Job
from lahar.cluster.node import Node
from lahar.cluster.pod import PLACED
from lahar.scheduler.model.constraints import Cause, NodeMask
from lahar.scheduler.pending.job_class import JobClass
from lahar.scheduler.pending.jobs import PendingJobs

KEPT_FOR = 10.0
"""The seconds for which the node is kept."""


class _Kept(NamedTuple):
    """Holds the nodes that are kept for one gang."""

    nodes: frozenset[Node]
    until: float


class LostMemberReservations:
    """The nodes that gangs have just lost. They are kept from the jobs of the same queue and of no higher priority."""

    def __init__(self, cluster: Cluster, pending: PendingJobs) -> None:
        self._cluster, self._pending = cluster, pending
        self._by_job: dict[Job, _Kept] = {}

    @property
    def next_deadline(self) -> float:
        return min((kept.until for kept in self._by_job.values()), default=inf)

    def note(self, job: Job, now: float) -> None:
        """Brings a job that has changed up to date."""
        if not (job.vacated or job in self._by_job):
            return
        vacated, job.vacated = frozenset(job.vacated), ()
        if not (self._pending.lacks_pods(job) and job.count(*PLACED)):
            self._by_job.pop(job, None)
        elif vacated:
            earlier = self._by_job.get(job)
            self._by_job[job] = _Kept(vacated | earlier.nodes if earlier else vacated, now + KEPT_FOR)

    def expire(self, now: float) -> None:
        self._by_job = {job: kept for job, kept in self._by_job.items() if kept.until > now}

    def masks(self, job_class: JobClass) -> list[NodeMask]:
        gangs = [job for job in self._by_job if job.queue is job_class.queue and job.priority >= job_class.priority]
        if not gangs:
            return []
        allowed = np.ones(len(self._cluster.nodes.ordered), np.bool_)
        allowed[[node.index for job in gangs for node in self._by_job[job].nodes if node.facts]] = False
        return [NodeMask(Cause.KEPT_FOR_LOST_MEMBER, allowed)]
