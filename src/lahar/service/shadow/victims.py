"""The victims of one look. Volcano chooses among equal pods at random, and such a tie is no difference."""

from collections.abc import Iterable
from typing import NamedTuple

from lahar.cluster import Cluster, Job, Pod


class _Victim(NamedTuple):
    job: Job
    likeness: tuple[object, ...]
    is_of_broken_gang: bool


class Victims:
    def __init__(self, cluster: Cluster, pods: Iterable[Pod]) -> None:
        self._cluster = cluster
        self._left = {
            pod.key: _Victim(pod.job, self._likeness(pod), pod.job.ready() < pod.job.spec.min_member)
            for pod in pods
            if pod.job
        }
        self._stand_ins: dict[Job, Job] = {}
        """For a gang that Lahar would have taken pods from, the gang that lost them."""

    def strike_off(self, evicted: Pod) -> str | None:
        """The victim that this pod is, or is as good as. Each is given only once."""
        likeness, job = self._likeness(evicted), evicted.job
        alike = [key for key, each in self._left.items() if each.likeness == likeness and self._may_pay(job, each)]
        if not (alike and job):
            return None
        key = min(alike, key=lambda key: (key != evicted.key, self._left[key].job is not job))
        self._stand_ins[self._left.pop(key).job] = job
        return key

    def _may_pay(self, job: Job | None, victim: _Victim) -> bool:
        """Pieces of two gangs are not as good as one."""
        if victim.job.spec.min_member <= 1:
            return True
        return self._stand_ins.get(victim.job, victim.job if victim.is_of_broken_gang else job) is job

    def _likeness(self, pod: Pod) -> tuple[object, ...]:
        """What the grounds and the guards go by, but for how long it has run."""
        budgets = [key for key, budget in self._cluster.budgets.items() if budget.covers(pod.namespace, pod.labels)]
        of_job = pod.job and (pod.job.queue, pod.job.priority, pod.job.spec.preemptable, pod.job.spec.min_member)
        return (pod.namespace, pod.shape.base, pod.priority, pod.is_preemptable, budgets, of_job)
