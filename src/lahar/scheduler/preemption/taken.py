"""Victims that have been picked for now. The books show them as leaving until they are put back."""

from collections.abc import Iterable

from lahar.cluster import Cluster, Job, Pod, Reason, State
from lahar.scheduler.preemption.units import Unit


class Taken:
    def __init__(self, cluster: Cluster) -> None:
        self.was: dict[Pod, State] = {}
        self.grounds: dict[Pod, Reason] = {}
        self._cluster = cluster

    def __len__(self) -> int:
        return len(self.was)

    def take(self, unit: Unit, ground: Reason) -> None:
        for pod in unit.pods:
            self.grounds[pod] = ground
        self.take_again(unit.pods)

    def take_again(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            self.was[pod] = pod.state
            self._cluster.move(pod, State.RELEASING if pod.node and pod.node.is_ready else State.STUCK, pod.node)

    def put_back(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            self._cluster.move(pod, self.was.pop(pod), pod.node)

    def undo(self) -> None:
        self.put_back(list(self.was))

    def by_job(self) -> dict[Job, list[Pod]]:
        """In order of name."""
        jobs: dict[Job, list[Pod]] = {}
        for pod in sorted(self.was, key=lambda pod: pod.key):
            assert pod.job
            jobs.setdefault(pod.job, []).append(pod)
        return jobs
