"""The queue tree: what each branch holds, deserves, may have and waits for."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from lahar.cluster import Cluster, Horizon, Job, Queue, Reason, State
from lahar.cluster.node import NodeFacts
from lahar.cluster.states import PLACED
from lahar.objects.quantity import CPU, MEMORY, PODS, describe_amount, format_quantity
from lahar.objects.resources import NOTHING, Resources, Tally
from lahar.report.text import as_json
from lahar.scheduler import Scheduler

_MOST_DEVICES = 4


@dataclass
class QueueRow:
    """What it holds and what waits include its descendants'."""

    name: str
    parent: str | None
    depth: int
    state: str
    weight: int
    priority: int
    guarantee: Resources
    capability: Resources
    share: Resources = NOTHING
    warning: Reason | None = None
    used: Tally = field(default_factory=Tally)
    asked: Tally = field(default_factory=Tally)
    """By the jobs that wait."""
    running_jobs: int = 0
    waiting_jobs: int = 0
    waiting_pods: int = 0
    waiting_since: float = inf

    def add_waiting(self, pods: int, asks: Resources, since: float) -> None:
        self.waiting_jobs += 1
        self.waiting_pods += pods
        self.waiting_since = min(self.waiting_since, since)
        self.asked.add(asks)

    @property
    def ranks(self) -> list[str]:
        """Its weight and priority, unless they are the usual ones."""
        ranks = (("weight", self.weight, 1), ("priority", self.priority, 0))
        return [f"{name} {value:,}" for name, value, usual in ranks if value != usual]

    @property
    def resources(self) -> list[str]:
        """Those of which there is anything to tell."""
        amounts = (Resources(self.used) + self.asked + self.share + self.guarantee).items()
        told = Resources((name, amount) for name, amount in amounts if amount and name != PODS) + self.capability
        return [name for name, _ in told.scarce_first()]


def queue_tree(cluster: Cluster, scheduler: Scheduler) -> dict[str, list[QueueRow]]:
    """Each queue's row and then its ancestors', with no job counted yet. Children follow their parent."""
    tree: dict[str, list[QueueRow]] = {}
    paths = {queue: _path(queue) for queue in cluster.queues.values()}
    parents = {path[-2] for path in paths.values() if len(path) > 1}
    for queue in sorted(paths, key=paths.__getitem__):
        parent = paths[queue][-2] if len(paths[queue]) > 1 else None
        state = "Invalid" if queue.problem else queue.state if queue.exists else "Missing"
        spec, depth = queue.spec, len(paths[queue]) - 1
        row = QueueRow(
            queue.name, parent, depth, state, spec.weight, spec.priority, spec.guarantee.resource, queue.capability
        )
        if queue.exists:
            share, row.warning = scheduler.share_of(queue), scheduler.inspect().policy.queue_warning(queue)
            # Where queues do not form a tree, a parent's share says nothing of what its children hold.
            if share and (share.is_of_branch or queue.name not in parents):
                row.share = Resources(share.deserved)
        tree[queue.name] = [row, *tree[parent]] if parent else [row]
        for each in tree[queue.name]:
            each.used.add(queue.allocated)
    return tree


def _path(queue: Queue) -> list[str]:
    """From the top. A queue whose parents run in a circle has no top, and stands alone."""
    names = [each.name for each in (*reversed(queue.ancestors), queue)]
    return names if not queue.ancestors or queue.ancestors[-1].parent_name not in names else [queue.name]


def queues_as_json(rows: Iterable[QueueRow], total: Resources, now: float) -> bytes:
    entries = [
        {
            "name": row.name,
            "parent": row.parent,
            "state": row.state,
            "weight": row.weight,
            "priority": row.priority,
            "used": _quantities(row.used),
            "share": _quantities(row.share),
            "guarantee": _quantities(row.guarantee),
            "capability": _quantities(row.capability),
            "asked": _quantities(row.asked),
            "runningJobs": row.running_jobs,
            "waitingJobs": row.waiting_jobs,
            "waitingPods": row.waiting_pods,
            "oldestWaitSeconds": None if row.waiting_since == inf else round(max(now - row.waiting_since, 0)),
        }
        for row in rows
    ]
    return as_json({"total": _quantities(total), "queues": entries})


def _quantities(amounts: Mapping[str, int]) -> dict[str, str]:
    return {name: format_quantity(name, amount) for name, amount in sorted(amounts.items())}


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
