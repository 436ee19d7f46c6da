"""How a cluster stands: its queues, nodes and waiting jobs as plain values, which stay as they are when it moves on."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from lahar.cluster import Cluster, Horizon, Job, Reason, State
from lahar.cluster.node import NodeFacts
from lahar.cluster.states import PLACED
from lahar.objects.quantity import CPU, MEMORY, describe_amount
from lahar.objects.resources import NOTHING, Resources
from lahar.report.queues import QueueRow, queue_tree
from lahar.scheduler import Scheduler

_MOST_DEVICES = 4


class NodeUse(NamedTuple):
    facts: NodeFacts
    pods: int
    held: tuple[int, ...]
    """Of each of the standing's `resources`."""


class WaitingJob(NamedTuple):
    since: float
    """When its oldest pending pod was created, or else its group. Infinite for what has not been submitted."""
    key: str
    queue: str
    pods: int
    asks: Resources
    reason: Reason

    @classmethod
    def of(cls, job: Job, reason: Reason) -> "WaitingJob":
        created = [pod.created for pod in job.pods if pod.state is State.PENDING]
        asks = Resources(job.demand).beyond(job.allocated) if job.pods else job.min_resources or NOTHING
        since = min(created, default=job.created if job.source else inf)
        return cls(since, job.key, job.queue.name if job.queue else "", len(created), asks, reason)


@dataclass
class Standing:
    now: float
    total: Resources = NOTHING
    used: Resources = NOTHING
    leaving: int = 0
    """The pods that count as `used` although they are terminating."""
    resources: list[str] = field(default_factory=list)
    """The few that tell most."""
    queues: list[QueueRow] = field(default_factory=list)
    nodes: list[NodeUse] = field(default_factory=list)
    waiting: list[WaitingJob] = field(default_factory=list)

    @classmethod
    def of(cls, cluster: Cluster, scheduler: Scheduler, now: float) -> "Standing":
        """The scheduler has made a cycle or a survey of the cluster."""
        standing = cls(now)
        for _ in standing.take(cluster, scheduler, lambda _, reason: reason):
            pass
        return standing

    def take(self, cluster: Cluster, scheduler: Scheduler, reword: Callable[[Job, Reason], Reason]) -> Iterator[None]:
        """In short steps, between which the cluster must not change."""
        tree = queue_tree(cluster, scheduler)
        for job in cluster.jobs.values():
            rows = tree.get(job.queue.name, ()) if job.queue else ()
            is_running, reason = job.count(*PLACED) > 0, scheduler.reason_of(job)
            for row in rows:
                row.running_jobs += is_running
            if reason:
                self.waiting.append(waiting := WaitingJob.of(job, reword(job, reason)))
                for row in rows:
                    row.add_waiting(waiting.pods, waiting.asks, waiting.since)
            yield
        self.queues = [own for own, *_ in tree.values()]

        table = cluster.nodes
        self.total, self.used, self.leaving = Resources(table.total), Resources(table.used), table.leaving
        self.resources = _telling(self.total, sum((Resources(row.asked) for row in self.queues), self.used))
        for node in table.ordered:
            assert node.facts
            held = tuple([table.held(resource, node, Horizon.NOW) for resource in self.resources])
            self.nodes.append(NodeUse(node.facts, len(node.pods), held))
            yield

    @property
    def use(self) -> str:
        return ", ".join(amount_of(name, self.used[name], self.total[name]) for name in self.resources)


def amount_of(resource: str, part: int, whole: int) -> str:
    return f"{describe_amount(resource, part)} of {describe_amount(resource, whole)} {resource}"


def _telling(total: Mapping[str, int], wanted: Mapping[str, int]) -> list[str]:
    devices = sorted(name for name in wanted if "/" in name) or sorted(name for name in total if "/" in name)
    return [*devices[:_MOST_DEVICES], CPU, MEMORY]
