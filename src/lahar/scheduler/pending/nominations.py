"""Room that is being freed, set aside for the jobs that are to get it.

Every promise ends with its cycle. One for which victims went is made again at the start of the next, from the pods'
nominated nodes: see `holds.py`. Any other job is weighed against the rest anew.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lahar.cluster import Cluster, Job, Pod, Queue, Reason, State
from lahar.scheduler.model.decisions import Placement, PodRef
from lahar.scheduler.model.reasons import WaitingForRoom
from lahar.scheduler.pending.jobs import PendingJobs
from lahar.scheduler.placement.placer import Placer
from lahar.scheduler.trial import Trial


class Promise(NamedTuple):
    placements: tuple[Placement, ...]
    reason: Reason


class Promises:
    def __init__(self, cluster: Cluster, placer: Placer, backlog: PendingJobs) -> None:
        self._cluster = cluster
        self._placer = placer
        self._backlog = backlog
        self._trials: dict[Job, Trial] = {}
        self._by_rank: dict[Queue | None, dict[int, dict[Job, None]]] = {}

    def __len__(self) -> int:
        return len(self._trials)

    def __iter__(self) -> Iterator[Job]:
        return iter(self._trials)

    def __contains__(self, job: Job) -> bool:
        return job in self._trials

    def pods(self, job: Job) -> list[Pod]:
        return self._trials[job].pods

    def below(self, queue: Queue, priority: int) -> list[Job]:
        """The queue's jobs of lower priority that have a promise."""
        return [job for theirs, jobs in self._by_rank.get(queue, {}).items() if theirs < priority for job in jobs]

    def make(self, job: Job, trial: Trial, *, is_minimum: bool) -> None:
        self._trials.setdefault(job, Trial(self._cluster)).absorb(trial)
        self._by_rank.setdefault(job.queue, {}).setdefault(job.priority, {})[job] = None
        if is_minimum:
            self._backlog.file_behind_promise(job)
        else:
            self._backlog.advance(job)

    def take_back(self, job: Job) -> None:
        self._trials.pop(job).undo()
        del self._by_rank[job.queue][job.priority][job]
        self._backlog.refile(job)

    def end(self) -> dict[Job, Promise]:
        promises = {job: self._describe(trial.pods) for job, trial in self._trials.items()}
        for job in promises:
            self.take_back(job)
        self._by_rank.clear()
        return promises

    def _describe(self, pods: list[Pod]) -> Promise:
        nodes = {pod.node for pod in pods if pod.node}
        terminating = sum(pod.state is State.RELEASING for node in nodes for pod in node.pods)
        return Promise(
            placements_of(pods), WaitingForRoom(len(pods), terminating, self._placer.stuck_pods(pods[0].shape))
        )


def placements_of(pods: Iterable[Pod]) -> tuple[Placement, ...]:
    return tuple([Placement(PodRef.of(pod), pod.node.name) for pod in pods if pod.node])
