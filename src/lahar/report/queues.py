"""The queue tree: what each branch holds, deserves, may have and waits for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import inf

from lahar.cluster import Cluster, Queue, Reason
from lahar.objects.quantity import PODS, format_quantity
from lahar.objects.resources import NOTHING, Resources, Tally
from lahar.report.text import as_json
from lahar.scheduler import Scheduler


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
