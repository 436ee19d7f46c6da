"""Keeps a lost member's node for its gang while the replacement is being created.

A cycle starts within milliseconds of a pod's end, well before its controller has made another.
Without this pause the room would nearly always go to a job that is no more important, and the gang would stay broken.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from lahar.cluster import Cluster, Job, Node
from lahar.cluster.states import PLACED
from lahar.scheduler.pending.job_class import JobClass
from lahar.scheduler.pending.jobs import PendingJobs
from lahar.scheduler.placement.placer import NodeMask

KEPT_FOR = 10.0
"""Seconds."""


class _Vacancy(NamedTuple):
    nodes: frozenset[Node]
    until: float


class Vacancies:
    def __init__(self, cluster: Cluster, backlog: PendingJobs) -> None:
        self._backlog = backlog
        self._cluster = cluster
        self._by_job: dict[Job, _Vacancy] = {}

    @property
    def next_deadline(self) -> float:
        return min((vacancy.until for vacancy in self._by_job.values()), default=inf)

    def note(self, job: Job, now: float) -> None:
        if not (job.vacated or job in self._by_job):
            return
        vacated, job.vacated = frozenset(job.vacated), ()
        if not (self._backlog.lacks_pods(job) and job.count(*PLACED)):
            self._by_job.pop(job, None)
        elif vacated:
            earlier = self._by_job.get(job)
            self._by_job[job] = _Vacancy(vacated | earlier.nodes if earlier else vacated, now + KEPT_FOR)

    def expire(self, now: float) -> None:
        self._by_job = {job: vacancy for job, vacancy in self._by_job.items() if vacancy.until > now}

    def masks(self, job_class: JobClass) -> list[NodeMask]:
        gangs = [job for job in self._by_job if job.queue is job_class.queue and job.priority >= job_class.priority]
        if not gangs:
            return []
        allowed = np.ones(len(self._cluster.nodes.ordered), np.bool_)
        allowed[[node.index for job in gangs for node in self._by_job[job].nodes if node.facts]] = False
        return [NodeMask("kept for a gang that lost a member", allowed)]
