"""The record that is kept of a queue, and how the queues are linked into a tree."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from itertools import islice
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from lahar import limits, objects
from lahar.cluster.queue_limits import NO_LIMITS, QueueLimits
from lahar.objects.placement import Toleration
from lahar.objects.quantity import CPU, IN_GROUP, MEMORY, UNLIMITED
from lahar.objects.resources import NOTHING, Resources, Tally
from lahar.objects.volcano import NODE_GROUP_LIMITS_ANNOTATION, ROOT_QUEUE, QueueAffinity, QueueSpec, allowed_namespaces

if TYPE_CHECKING:
    from lahar.cluster.job import Job
    from lahar.cluster.pod import Pod, PodSize
    from lahar.cluster.shape import Shape

NO_QUEUE = ""
"""Running jobs that no queue is charged for are counted under this name. No Queue can have it."""

_TOO_DEEP = f"it has more than the limit of {limits.QUEUE_DEPTH} queues above it"


class Allowlist(NamedTuple):
    """The namespaces that may use a queue and the queues below it."""

    queue: str
    namespaces: frozenset[str]


@dataclass(slots=True, eq=False, repr=False)
class Queue:
    """The record that is kept of a queue. Jobs that name it are counted in it, whether or not its object exists."""

    name: str
    exists: bool = False
    misreading: str | None = None
    """This says why the queue's object could not be read."""
    created: float = 0
    state: str = "Open"
    spec: QueueSpec = field(default_factory=QueueSpec)
    capability: Resources = NOTHING
    """These are the queue's hard limits. A resource that is not named has none."""
    allocated: Tally = field(default_factory=Tally)
    demand: Tally = field(default_factory=Tally)
    """This is what the queue is allocated, and what the pending pods of jobs that are not held ask for."""
    unevictable: Tally = field(default_factory=Tally)
    """This is the part of `allocated` that `volcano.sh/preemptable: "false"` keeps from eviction."""
    lingering: Tally = field(default_factory=Tally)
    """This is the part of `allocated` whose pods have been deleted, and are slow to leave."""
    jobs: "dict[Job, None]" = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    ancestors: tuple["Queue", ...] = ()
    """These are listed from the parent up. The list ends at the root, at a missing parent, or at a loop."""
    is_too_deep: bool = False
    """A queue with too many ancestors stands alone, and takes no jobs."""
    allowlist: Allowlist | None = None
    allowlists: tuple[Allowlist, ...] = ()
    """These are the lists of the queue and of its ancestors. A job's namespace must be on each."""
    own_limits: QueueLimits = NO_LIMITS
    """These are the limits that its annotations state, or last stated readably."""
    misread_limits: str | None = None
    limits: QueueLimits = NO_LIMITS
    """These are its own limits, with the run times that it inherits."""
    limits_problem: str | None = None
    """This says why its limits, or an ancestor's, cannot be read."""
    user_limiters: tuple["Queue", ...] = ()
    """These are the queues, among itself and its ancestors, that limit what each user holds."""
    held_by_user: dict[str, Tally] = field(default_factory=dict)
    """If the queue has such a limit, this is what each user is allocated in it and in its descendants."""
    below: Tally = field(default_factory=Tally)
    """This is what the queue's descendants are allocated."""
    placed: Counter[int] = field(default_factory=Counter)
    """This counts the queue's placed pods at each job priority."""
    placed_pods: int = 0
    kinds: Counter[frozenset[str]] = field(default_factory=Counter)
    """This counts the pods in `demand` by the set of resources that they ask for. It stores no zeros."""
    sizes: "dict[PodSize, int]" = field(default_factory=dict)
    """This counts the same pods by their sizes. It stores no zeros either."""
    tolerating: dict[tuple[Toleration, ...], Tally] = field(default_factory=dict)
    """This is what the queue's pending pods ask for, by their tolerations. Pods that have none are left out."""
    changes: int = 0
    """This goes up whenever the totals of one of the queue's jobs change."""
    branch_changes: int = 0
    """This goes up whenever the queue or one of its descendants is charged."""

    @property
    def problem(self) -> str | None:
        """Returns why the queue cannot be used, or None if it can."""
        return _TOO_DEEP if self.is_too_deep else self.misreading or self.limits_problem

    @property
    def is_open(self) -> bool:
        return self.state == "Open"

    @property
    def priority(self) -> int:
        return self.spec.priority

    @property
    def weight(self) -> int:
        return self.spec.weight

    @property
    def guarantee(self) -> Resources:
        """Returns the guarantee that the queue states, which may be more than the cluster has."""
        return self.spec.guarantee.resource

    @property
    def deserved(self) -> Resources:
        """Returns the share that the queue states. It is up to a plugin whether that counts."""
        return self.spec.deserved

    @property
    def max_per_user(self) -> Resources:
        return self.own_limits.per_user

    @property
    def affinity(self) -> QueueAffinity | None:
        return self.spec.affinity

    @property
    def node_group_limits(self) -> Mapping[str, int] | str:
        """Returns its limits in node groups, under the names that it is charged by, or why they cannot be read."""
        text = self.annotations.get(NODE_GROUP_LIMITS_ANNOTATION, "").strip()
        return _read_limits(text) if text else {}

    @property
    def parent_name(self) -> str | None:
        return None if self.name == ROOT_QUEUE else self.spec.parent or ROOT_QUEUE

    def list_without(self, namespace: str) -> Allowlist | None:
        """Returns the allowlist, its own or an ancestor's, that leaves out the namespace."""
        for allowlist in self.allowlists:
            if namespace not in allowlist.namespaces:
                return allowlist
        return None

    def branch(self, resource: str) -> int:
        """Returns how much of the resource the queue and its descendants are allocated."""
        return self.allocated[resource] + self.below[resource]

    def charge(self, amounts: Mapping[str, int], times: int) -> None:
        self.allocated.add(amounts, times)
        self.branch_changes += 1
        for ancestor in self.ancestors:
            ancestor.below.add(amounts, times)
            ancestor.branch_changes += 1

    def charge_user(self, user: str, amounts: Mapping[str, int], times: int) -> None:
        for limiter in self.user_limiters:
            held = limiter.held_by_user.setdefault(user, Tally())
            held.add(amounts, times)
            if not held:
                del limiter.held_by_user[user]

    def count_demand(self, like: "Pod", pods: int) -> None:
        kind, size = like.kind, like.size
        if count := self.sizes.pop(size, 0) + pods:
            self.sizes[size] = count
        self.kinds[kind] += pods
        if not self.kinds[kind]:
            del self.kinds[kind]

    def count_tolerating(self, shape: "Shape", pods: int) -> None:
        if pods and shape.tolerations:
            asked = self.tolerating.setdefault(shape.tolerations, Tally())
            asked.add(shape.request, pods)
            if not asked:
                del self.tolerating[shape.tolerations]

    def read(self, queue: objects.Queue) -> None:
        self.exists, self.misreading, self.annotations = True, None, queue.metadata.annotations
        self.created, self.state, self.spec = queue.metadata.created, queue.status.state or "Open", queue.spec
        namespaces = allowed_namespaces(queue.metadata)
        self.allowlist = None if namespaces is None else Allowlist(self.name, namespaces)
        try:
            self.own_limits, self.misread_limits = QueueLimits.read(self.annotations), None
        except ValueError as error:
            self.misread_limits = str(error)
        # To Volcano a zero forbids a device, but for CPU and memory it is the same as no entry.
        self.capability = Resources(
            (name, amount)
            for name, amount in queue.spec.capability.items()
            if amount < UNLIMITED and (amount or name not in (CPU, MEMORY))
        )

    def clear(self, problem: str | None = None) -> None:
        self.exists, self.misreading, self.annotations = problem is not None, problem, {}
        self.created, self.state, self.spec, self.capability = 0, "Open", QueueSpec(), NOTHING
        self.allowlist, self.own_limits, self.misread_limits = None, NO_LIMITS, None

    def __repr__(self) -> str:
        return f"<Queue {self.name}>"


@lru_cache(maxsize=4096)
def _read_limits(text: str) -> Mapping[str, int] | str:
    try:
        groups = msgspec.json.decode(text, type=dict[str, dict[str, str | int | float]])
        parsed = {group: Resources.parse(amounts) for group, amounts in groups.items()}
    except (msgspec.DecodeError, ValueError) as error:
        return str(error)
    return {f"{name}{IN_GROUP}{group}": amount for group, each in parsed.items() for name, amount in each.items()}


def link_queues(queues: Mapping[str, Queue]) -> list[Queue]:
    """Sets every queue's `ancestors`, and all that follows from those. Returns the queues with new rules for jobs."""
    changed = []
    for queue in queues.values():
        queue.below.clear()
        queue.held_by_user.clear()
    for queue in queues.values():
        before = _rules_for_jobs(queue)
        ancestors = tuple(islice(_ancestors(queue, queues), limits.QUEUE_DEPTH + 1))
        queue.is_too_deep = len(ancestors) > limits.QUEUE_DEPTH
        queue.ancestors = () if queue.is_too_deep else ancestors
        for ancestor in queue.ancestors:
            ancestor.below.add(queue.allocated)
        queue.allowlists = tuple(each.allowlist for each in (queue, *queue.ancestors) if each.allowlist)
        _inherit_limits(queue)
        if before != _rules_for_jobs(queue):
            changed.append(queue)
    return changed


_rules_for_jobs = attrgetter("is_too_deep", "allowlists", "limits", "limits_problem", "user_limiters")


def _inherit_limits(queue: Queue) -> None:
    path = (queue, *queue.ancestors)
    queue.limits = reduce(QueueLimits.below, (each.own_limits for each in path))
    problems = (
        each.misread_limits if each is queue else f"queue {each.name} above it has {each.misread_limits}"
        for each in path
        if each.misread_limits
    )
    queue.limits_problem = next(problems, None)
    queue.user_limiters = tuple(each for each in path if each.max_per_user)
    if queue.user_limiters:
        for job in queue.jobs:
            queue.charge_user(job.user, job.allocated, 1)


def _ancestors(queue: Queue, queues: Mapping[str, Queue]) -> Iterator[Queue]:
    seen = {queue}
    while queue.exists and (parent := queues.get(queue.parent_name or "")) and parent.exists and parent not in seen:
        yield parent
        seen.add(parent)
        queue = parent
