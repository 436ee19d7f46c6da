"""News of pods that a simulation makes up. It has the effect of the objects that a watch would bring, without them."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import attrgetter

from lahar.cluster import Cluster
from lahar.cluster.job import Job
from lahar.cluster.pod import Pod
from lahar.cluster.pod_events import PodEvents
from lahar.cluster.states import State

_kind = attrgetter("shape", "role", "labels", "reduced_charge", "state")


class StagedEvents(PodEvents):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster, scheduler_names=())

    def create(self, job: Job, like: Pod, names: Iterable[str], now: float) -> None:
        """Pending copies of a pod join its job."""
        pods = [like.copy(name, now) for name in names]
        for pod in pods:
            self._enter(pod, job)
        job.recount(like, None, State.PENDING, len(pods))
        self._cluster.touch(job)

    def run(self, job: Job, pods: Sequence[Pod], now: float) -> None:
        """Placed pods are bound and running."""
        for (*_, state), equal in [(kind, list(equal)) for kind, equal in groupby(pods, _kind)]:
            for pod in equal:
                for allocator in pod.allocators:
                    allocator.move(pod, State.RUNNING, pod.node)
                pod.state, pod.scheduled, pod.started = State.RUNNING, now, now
            job.recount(equal[0], state, State.RUNNING, len(equal))
        self._cluster.progressed_jobs.add(job)

    def delete(self, victim: Pod, deadline: float) -> None:
        """A queued victim begins to terminate."""
        victim.deletion_deadline = deadline
        self._cluster.evictions.settle(victim, is_evicted=True)
        self._cluster.touch(victim.job)

    def clear(self, job: Job) -> None:
        """All the job's pods end, and are cleaned up."""
        cluster = self._cluster
        for (*_, state), equal in [(kind, list(equal)) for kind, equal in groupby(job.pods, _kind)]:
            cluster.vacate(equal)
            for pod in equal:
                cluster.evictions.queued.pop(pod, None)
                self._leave(pod)
            job.recount(equal[0], state, None, len(equal))
        cluster.touch(job)
        cluster.wake_waiting_jobs()
