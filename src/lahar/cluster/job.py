"""A job: a PodGroup and its pods."""

from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import lru_cache
from math import inf
from typing import Any, TypeVar

from lahar import objects
from lahar.cluster.node import Node
from lahar.cluster.pod import Pod
from lahar.cluster.queue import Allowlist, Queue
from lahar.cluster.states import CHARGED, DEMANDING, PLACED, READY, State
from lahar.cluster.subgroups import Division, Subgroups
from lahar.objects.duration import Duration
from lahar.objects.literals import is_true
from lahar.objects.quantity import CPU, MEMORY, PODS
from lahar.objects.resources import Resources, Tally
from lahar.objects.volcano import PREEMPTABLE_KEY, RUNTIME_ANNOTATION, Phase, PodGroupSpec

T = TypeVar("T")

_NO_SPEC = PodGroupSpec()
_PHASES = {phase.value: phase for phase in Phase}
_CHANGES = {
    (old, new): tuple([(new in states) - (old in states) for states in (PLACED, READY, CHARGED, DEMANDING)])
    for old in (None, *State)
    for new in (None, *State)
}
"""What a pod's move adds to each count."""


@dataclass(slots=True, eq=False, repr=False)
class Job:
    namespace: str
    name: str
    """Empty in the one job of each namespace that gathers the pending pods which name no group."""
    key: str = field(init=False)
    group: objects.PodGroup | None = None
    spec: PodGroupSpec = field(default_factory=lambda: _NO_SPEC)
    problem: str | None = None
    """Why its PodGroup could not be read."""
    queue: Queue | None = None
    priority: int = 0
    may_preempt: bool = True
    created: float = 0
    min_resources: Resources | None = None
    stated_runtime: float | None = None
    """What its PodGroup's annotation says."""
    decided_phase: Phase | None = None
    """A phase that we chose and the PodGroup does not show yet."""
    pods: dict[Pod, None] = field(default_factory=dict)
    subgroups: Subgroups | None = None
    """None unless its PodGroup has a `subGroupPolicy`."""
    allocated: Tally = field(default_factory=Tally)
    demand: Tally = field(default_factory=Tally)
    vacated: tuple[Node, ...] = ()
    """Where it has lost pods since the scheduler last looked."""
    remembered: dict[Hashable, Any] | None = None
    _shown_phase: Phase = Phase.PENDING
    _ready: int = 0
    _by_state: list[int] = field(default_factory=lambda: [0] * (len(State) + 1))
    _ready_by_role: Tally = field(default_factory=Tally)

    def __post_init__(self) -> None:
        self.key = f"{self.namespace}/{self.name}"

    @property
    def min_member(self) -> int:
        return self.spec.min_member

    @property
    def labels(self) -> Mapping[str, str]:
        return self.group.metadata.labels if self.group else {}

    @property
    def annotations(self) -> Mapping[str, str]:
        return self.group.metadata.annotations if self.group else {}

    @property
    def preemptable(self) -> bool | None:
        """None if its PodGroup does not say."""
        stated = self.group.metadata.setting(PREEMPTABLE_KEY) if self.group else None
        return None if stated is None else is_true(stated)

    @property
    def runtime(self) -> float | None:
        """The seconds that it expects to run: its annotation's, else the longest limit if all its pods have one."""
        if self.stated_runtime is not None:
            return self.stated_runtime
        longest = 0.0
        for pod in self.pods:
            if pod.time_limit is None:
                return None
            longest = max(longest, pod.time_limit)
        return longest or None

    @property
    def started(self) -> float:
        """When the first of its placed or succeeded pods got its node. Infinite if none has yet."""
        return min([pod.since for pod in self.pods if pod.state in READY], default=inf)

    @property
    def barred_by(self) -> Allowlist | None:
        """The list, of its queue or one above, that leaves its namespace out."""
        for allowlist in self.queue.allowlists if self.queue else ():
            if self.namespace not in allowlist.namespaces:
                return allowlist
        return None

    @property
    def phase(self) -> Phase:
        return self.decided_phase or self._shown_phase

    @property
    def is_at_work(self) -> bool:
        """Whether it and all its pods are running, as most of a cluster's jobs are."""
        return self.phase is Phase.RUNNING and self._by_state[State.RUNNING] == len(self.pods) >= max(
            self.spec.min_member, 1
        )

    def count(self, *states: State) -> int:
        pods = 0
        for state in states:
            pods += self._by_state[state]
        return pods

    def ready(self, role: str | Division | None = None) -> int:
        """How many of its pods, or of those with this role, are placed or have succeeded. Or how many subgroups."""
        if role is None:
            return self._ready
        if isinstance(role, Division):
            return self.subgroups.whole[role] if self.subgroups else 0
        return self._ready_by_role[role] if role else self._ready - sum(self._ready_by_role.values())

    def ready_without(self, role: str | Division | None, pods: Sequence[Pod]) -> int:
        """The same, were these of its pods not ready."""
        if isinstance(role, Division):
            return self.subgroups.whole_after(role, pods, -1) if self.subgroups else 0
        return self.ready(role) - sum(role in (None, pod.role) for pod in pods)

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Keeps something worked out from the PodGroup and its pods, until one of them changes, comes or goes."""
        kept = self.remembered = self.remembered or {}
        value: T = kept[key] if key in kept else kept.setdefault(key, compute())
        return value

    def read(self, group: objects.PodGroup | None, problem: str | None) -> None:
        is_same_object = group and self.group and group.metadata.uid == self.group.metadata.uid
        if not is_same_object or (group and group.status.phase == self.decided_phase):
            self.decided_phase = None
        self.group, self.problem = group, problem
        policies, self.spec = self.spec.sub_group_policy, group.spec if group else _NO_SPEC
        if policies != self.spec.sub_group_policy:
            self.subgroups = Subgroups(self.spec.sub_group_policy, self.pods) if self.spec.sub_group_policy else None
        self._shown_phase = _PHASES.get(group.status.phase if group else "", Phase.PENDING)
        self.created = group.metadata.created if group else 0
        self.stated_runtime = Duration.positive(self.annotations.get(RUNTIME_ANNOTATION))
        stated = self.spec.min_resources
        self.min_resources = None if stated is None else _node_resources(stated)

    def move_to(self, queue: Queue | None, priority: int) -> None:
        if self.queue:
            del self.queue.jobs[self]
            self._book_in(self.queue, -1)
        self.queue, self.priority = queue, priority
        if queue:
            queue.jobs[self] = None
            self._book_in(queue, 1)

    def _book_in(self, queue: Queue, sign: int) -> None:
        queue.charge(self.allocated, sign)
        queue.demand.add(self.demand, sign)
        queue.placed[self.priority] += sign * self.count(*PLACED)
        queue.changes += 1

    def recount(self, like: Pod, old: State | None, new: State | None, pods: int = 1) -> None:
        """Books the move of so many pods, of one shape, role and subgroup. None stands for not being in the job."""
        if old:
            self._by_state[old] -= pods
        if new:
            self._by_state[new] += pods
        placed, ready, charged, demanding = _CHANGES[old, new]
        queue, request = self.queue, like.shape.request
        if queue:
            queue.placed[self.priority] += placed * pods
            queue.changes += 1
        if ready:
            self._ready += ready * pods
            if self.subgroups:
                self.subgroups.count(like, ready * pods)
            if like.role:
                self._ready_by_role.add({like.role: pods}, ready)
        if charged:
            self.allocated.add(request, charged * pods)
            if queue:
                queue.charge(request, charged * pods)
        if demanding:
            self.demand.add(request, demanding * pods)
            if queue:
                queue.demand.add(request, demanding * pods)

    def __repr__(self) -> str:
        return f"<Job {self.key}>"


def in_order(jobs: Set[Job], every: Mapping[str, Job]) -> list[Job]:
    """Many jobs are listed as they lie in memory, since a pass over them in a set's order misses the cache."""
    if len(jobs) < len(every) // 2:
        return list(jobs)
    known = [job for job in every.values() if job in jobs]
    return known if len(known) == len(jobs) else [*known, *(jobs - set(known))]


@lru_cache(maxsize=1024)
def _node_resources(stated: Resources) -> Resources:
    """Controllers write `minResources` with quota keys: `cpu` beside `requests.cpu`, `limits.cpu`, `count/pods`."""
    amounts = {name.removeprefix("requests."): amount for name, amount in stated.items()} | stated
    return Resources((name, amount) for name, amount in amounts.items() if amount and _is_node_resource(name))


def _is_node_resource(name: str) -> bool:
    if name.startswith(("requests.", "limits.", "count/")) or ".storageclass.storage.k8s.io/" in name:
        return False
    return name in (CPU, MEMORY, PODS, "ephemeral-storage") or name.startswith("hugepages-") or "/" in name
