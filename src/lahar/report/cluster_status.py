"""The state of a cluster's queues, nodes and jobs, for `lahar queues` and the pages.

It is copied into plain values, so it can still be shown after the cluster has changed.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from lahar.cluster import Cluster, Horizon, Job, Queue, Reason, State
from lahar.cluster.label_charges import gpus_in
from lahar.objects import vgpu
from lahar.objects.devices import CLASS_PREFIX
from lahar.objects.quantity import CPU, IN_GROUP, MEMORY, MODEL_PREFIX, PODS, describe_amount, format_quantity
from lahar.objects.resources import NOTHING, Resources, Tally
from lahar.report.gpu_models import GpuModels
from lahar.report.job_rows import JobRows, UserRow
from lahar.report.node_rows import NodeReader, NodeRow
from lahar.report.queue_problems import queue_problems
from lahar.report.text import as_json
from lahar.scheduler import Scheduler

_MOST_DEVICES = 4
_MOST_MODELS = 6
_MOST_UNSTATED_CLASSES = 3


class GroupLimit(NamedTuple):
    """A queue's limit on one resource in one node group, and what it holds there."""

    group: str
    resource: str
    used: int
    limit: int

    @property
    def title(self) -> str:
        return f"{self.resource} in node group {self.group}"

    def __str__(self) -> str:
        return f"{amount_of(self.resource, self.used, self.limit)} in node group {self.group}"


def group_limits(cluster: Cluster, queue: Queue) -> list[GroupLimit]:
    """Returns those of the queue's limits in node groups that a plugin keeps."""
    if not (limits := queue.node_group_limits) or isinstance(limits, str):
        return []
    rules = (rule for rule in cluster.label_charges.rules if rule.name in limits)
    return [GroupLimit(rule.value, rule.resource or "", queue.branch(rule.name), limits[rule.name]) for rule in rules]


def without_groups(amounts: Mapping[str, int]) -> Resources:
    """Leaves out the counts by node group, whose names are not those of resources."""
    return Resources((name, amount) for name, amount in amounts.items() if IN_GROUP not in name)


@dataclass
class QueueRow:
    """One queue of the tree. Its usage and its waiting jobs include those of its descendants."""

    name: str
    parent: str | None
    depth: int
    state: str
    weight: int
    priority: int
    guarantee: Resources
    capability: Resources
    deserved: Resources = NOTHING
    share: Resources = NOTHING
    problems: list[str] = field(default_factory=list)
    used: Tally = field(default_factory=Tally)
    models: Tally = field(default_factory=Tally)
    """These are the GPUs that it holds of each model. `used` has only the models that some queue has a quota for."""
    groups: list[GroupLimit] = field(default_factory=list)
    asked: Tally = field(default_factory=Tally)
    """This is what the waiting jobs ask for."""
    running_jobs: int = 0
    waiting_jobs: int = 0
    waiting_pods: int = 0
    waiting_since: float = inf

    def add_waiting(self, pods: int, asks: Resources, since: float) -> None:
        self.waiting_jobs += 1
        self.waiting_pods += pods
        self.waiting_since = min(self.waiting_since, since)
        self.asked.add(asks)

    def holds(self, resource: str) -> int:
        return self.models[resource] or self.used[resource]

    def over_share(self, resource: str) -> int:
        return max(self.holds(resource) - self.share[resource], 0) if resource in self.share else 0

    @property
    def ranks(self) -> list[str]:
        """Its weight and priority in words, leaving out those that have the default value."""
        ranks = (("weight", self.weight, 1), ("priority", self.priority, 0))
        return [f"{name} {value:,}" for name, value, usual in ranks if value != usual]

    @property
    def resources(self) -> list[str]:
        """The resources that it uses, asks for or has any setting for, with the scarcest first."""
        amounts = (Resources(self.used) + self.models + self.asked + self.share + self.guarantee).items()
        told = Resources((name, amount) for name, amount in amounts if amount and name != PODS) + self.capability
        # A share of 0 is worth a line for a model, since all that the queue holds of it is then borrowed.
        told += {name: 0 for name in self.share if name.startswith(MODEL_PREFIX)}
        return sorted((name for name, _ in told.scarce_first()), key=_order_of_display)

    @property
    def stated(self) -> set[str]:
        """The resources for which its spec has an amount."""
        return {*self.guarantee, *self.capability, *self.deserved}

    @property
    def minor_classes(self) -> list[str]:
        """The keys of device classes that a table leaves out, since one device may count under many.

        It keeps those for which the queue has a setting, and the few others that it uses and asks for most.
        """
        stated = self.stated
        classes = [name for name in self.resources if CLASS_PREFIX in name and name not in stated]
        classes.sort(key=lambda name: (not name.startswith(CLASS_PREFIX), -self.used[name] - self.asked[name]))
        return classes[_MOST_UNSTATED_CLASSES:]


def _order_of_display(resource: str) -> tuple[bool, bool]:
    """Puts the models after the other devices, which they divide, and before CPU and memory."""
    return resource in (CPU, MEMORY, PODS), resource.startswith(MODEL_PREFIX)


def queue_tree(cluster: Cluster, scheduler: Scheduler) -> dict[str, list[QueueRow]]:
    """Maps each queue's name to its own row, followed by its ancestors' rows. No job is counted in them yet.

    The map is in the order of display, in which children follow their parent.
    """
    tree: dict[str, list[QueueRow]] = {}
    paths = {queue: _path(queue) for queue in cluster.queues.values()}
    parents = {path[-2] for path in paths.values() if len(path) > 1}
    for queue in sorted(paths, key=paths.__getitem__):
        parent = paths[queue][-2] if len(paths[queue]) > 1 else None
        state = "Invalid" if queue.problem else queue.state if queue.exists else "Missing"
        spec, depth = queue.spec, len(paths[queue]) - 1
        amounts = (spec.guarantee.resource, queue.capability, spec.deserved)
        row = QueueRow(queue.name, parent, depth, state, spec.weight, spec.priority, *amounts)
        if queue.exists:
            share, row.groups = scheduler.share_of(queue), group_limits(cluster, queue)
            # Where queues do not form a tree, a parent's share says nothing of what its children hold.
            if share and (share.is_of_branch or queue.name not in parents):
                row.share = Resources(share.deserved)
        tree[queue.name] = [row, *tree[parent]] if parent else [row]
        for each in tree[queue.name]:
            each.used.add(without_groups(queue.allocated))
    return tree


def _path(queue: Queue) -> list[str]:
    """Returns the names from the root down to this queue. If its parents form a circle, the queue stands alone."""
    names = [each.name for each in (*reversed(queue.ancestors), queue)]
    return names if not queue.ancestors or queue.ancestors[-1].parent_name not in names else [queue.name]


def queues_as_json(status: "ClusterStatus") -> bytes:
    now = status.now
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
            "gpuModels": _quantities(row.models),
            "nodeGroups": [
                {
                    "name": group,
                    "resource": resource,
                    "used": format_quantity(resource, used),
                    "limit": format_quantity(resource, limit),
                }
                for group, resource, used, limit in row.groups
            ],
            "problems": row.problems,
        }
        for row in status.queues
    ]
    models = {"total": _quantities(status.model_total), "used": _quantities(status.model_used)}
    return as_json({"total": _quantities(status.total), "gpuModels": models, "queues": entries})


def _quantities(amounts: Mapping[str, int]) -> dict[str, str]:
    return {name: format_quantity(name, amount) for name, amount in sorted(amounts.items())}


@dataclass
class ClusterStatus:
    """A copy of a cluster's totals, queues, nodes and jobs."""

    now: float
    horizon: Horizon = Horizon.NOW
    """At `LATER` the terminating pods have left, and the pods that stand as nominated have come."""
    total: Resources = NOTHING
    used: Resources = NOTHING
    model_total: Resources = NOTHING
    """These are the GPUs of each model, whether or not any queue has a quota for it."""
    model_used: Resources = NOTHING
    leaving: int = 0
    """The number of pods that count as `used` although they are terminating."""
    resources: list[str] = field(default_factory=list)
    """The few resources that are shown: the main devices with GPUs first, the main models, CPU and memory."""
    queues: list[QueueRow] = field(default_factory=list)
    jobs: JobRows = field(default_factory=JobRows)
    nodes: list[NodeRow] = field(default_factory=list)
    users: defaultdict[str, UserRow] = field(default_factory=lambda: defaultdict(UserRow))

    @classmethod
    def of(cls, cluster: Cluster, scheduler: Scheduler, now: float, horizon: Horizon = Horizon.NOW) -> "ClusterStatus":
        """Returns the status of a cluster on which the scheduler has just run a cycle or a survey."""
        status = cls(now, horizon)
        for _ in status.take(cluster, scheduler, scheduler.reason_of):
            pass
        return status

    def take(self, cluster: Cluster, scheduler: Scheduler, reason_of: Callable[[Job], Reason | None]) -> Iterator[None]:
        """Fills in the status in small steps, so that a server can run its cycles between them.

        The cluster may change between two steps. Each row is then true of one moment, though not all of the same. The
        first step asks the plugins about the queues, so it must follow the scheduler's cycle or survey directly.
        """
        tree = queue_tree(cluster, scheduler)
        self.queues = [own for own, *_ in tree.values()]
        for name, problem in queue_problems(cluster, scheduler):
            tree[name][0].problems.append(problem)
        self._take_totals(cluster)
        yield from self.jobs.take(cluster, reason_of, self.now)
        yield from self.jobs.add_up_users(self.users)
        models = GpuModels(cluster, self.horizon)
        yield from models.count(every_node=True)
        self.model_total, self.model_used = Resources(models.total), Resources(models.used)
        yield from self._add_up_queues(tree, models)

        wanted = sum((Resources(row.asked) for row in self.queues), self.used)
        stated = {name for row in self.queues for name in row.stated}
        self.resources = [*_main_devices(self.total, wanted, stated), *_main_models(models.total, stated), CPU, MEMORY]
        # A standby has run no cycle, and knows only the nominations that are written on the pods.
        promised = {cluster.pods.get(pod.key): node for pod, node in scheduler.nominations()} or cluster.nominations
        reader = NodeReader(cluster, models, self.horizon, ((pod, node) for pod, node in promised.items() if pod))
        for row in reader.rows(self.resources):
            self.nodes.append(row)
            yield

    def _take_totals(self, cluster: Cluster) -> None:
        total, used = Tally(cluster.nodes.total), Tally(cluster.nodes.used)
        if self.horizon is Horizon.NOW:
            self.leaving = cluster.nodes.leaving
        else:
            signs = {State.PROMISED: 1, State.RELEASING: -1}
            for pod in cluster.pods.values():
                if (sign := signs.get(pod.state)) and pod.node and pod.node.facts:
                    used.add(pod.charge, sign)
                    total.add(NOTHING if pod.node.is_open else pod.charge, sign)
        self.total, self.used = without_groups(total), without_groups(used)

    def _add_up_queues(self, tree: Mapping[str, list[QueueRow]], models: GpuModels) -> Iterator[None]:
        for queue, held in models.held.items():
            for row in tree.get(queue.name, ()):
                row.models.add(held)
        for running in self.jobs.running:
            for row in tree.get(running.owner.queue, ()):
                row.running_jobs += 1
        for waiting in self.jobs.waiting:
            for row in tree.get(waiting.owner.queue, ()):
                row.add_waiting(waiting.pods, waiting.asks, waiting.since)
            yield

    def use_of(self, resource: str) -> tuple[int, int]:
        """Returns how much of the resource is in use, and how much there is."""
        if resource in self.model_total:
            return self.model_used[resource], self.model_total[resource]
        return self.used[resource], self.total[resource]

    @property
    def use(self) -> str:
        return ", ".join(amount_of(name, *self.use_of(name)) for name in self.resources if name not in self.model_total)

    @property
    def use_by_model(self) -> str:
        return ", ".join(amount_of(name, *self.use_of(name)) for name in sorted(self.model_total)).replace(
            MODEL_PREFIX, ""
        )


def amount_of(resource: str, part: int, whole: int) -> str:
    return f"{describe_amount(resource, part)} of {describe_amount(resource, whole)} {resource}"


def _main_models(total: Mapping[str, int], stated: Container[str]) -> list[str]:
    """Returns the few models that are shown: those that a queue has a setting for, and then the commonest."""
    return sorted(sorted(total, key=lambda name: (name not in stated, -total[name], name))[:_MOST_MODELS])


def _main_devices(total: Mapping[str, int], wanted: Mapping[str, int], stated: Container[str]) -> list[str]:
    """Returns the few devices that are shown.

    Whole GPUs come first, even if nobody wants any. Of many other devices, those that a queue has a setting for are
    chosen first, and then slices of GPUs. Plain ones come before classes, and of those the ones that are wanted most.
    The number of vGPU sharers says little, and a capacity of a class little more.
    """

    def is_whole_gpu(name: str) -> bool:
        return name.endswith("/gpu") and CLASS_PREFIX not in name

    def place(name: str) -> tuple[bool, ...]:
        is_class = name.startswith(CLASS_PREFIX)
        is_minor = name == vgpu.NUMBER or (CLASS_PREFIX in name and not is_class)
        is_gpu = bool(gpus_in(Resources({name: 1}))) or name in vgpu.RESOURCES or (is_class and "gpu" in name)
        return not is_whole_gpu(name), is_minor, not is_gpu, is_class

    def rank(name: str) -> tuple[object, ...]:
        demand = wanted.get(name, 0) if name.startswith(CLASS_PREFIX) else 0
        return not is_whole_gpu(name), name not in stated, place(name), -demand, name

    def among(names: Iterable[str]) -> set[str]:
        return {name for name in names if "/" in name and not name.startswith(MODEL_PREFIX)}

    devices = (among(wanted) or among(total)) | set(filter(is_whole_gpu, total))
    return sorted(sorted(devices, key=rank)[:_MOST_DEVICES], key=lambda name: (place(name), name))
