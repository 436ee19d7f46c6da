"""The record of a job, which is a set of pods that are scheduled together, and the records of its subgroups."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import reduce
from math import inf
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from lahar import objects
from lahar.cluster.job_spec import JobSpec, StoredStatus
from lahar.cluster.node import Node
from lahar.cluster.pod import CHARGED, DEMANDING, PLACED, READY, Pod, State
from lahar.cluster.queue import Allowlist, Queue
from lahar.cluster.reason import Mention
from lahar.cluster.shape import Shape
from lahar.objects.last_eviction import LastEviction, last_eviction_in
from lahar.objects.quantity import PODS
from lahar.objects.resources import NOTHING, Resources, Tally
from lahar.objects.selectors import all_accept
from lahar.objects.titles import title_of
from lahar.objects.volcano import USER_LABEL, NetworkTopology, Phase, SubGroupPolicy

T = TypeVar("T")

_FIRST_PAUSE = 120.0
_PAUSE_GROWS = 4.0

PODS_AWAITED = 60.0
"""Room is kept for so many seconds for an admitted job's pods. Pods that never come must not keep it for ever."""
_GROWS_FOR = 540.0
"""Each new pod renews that wait, but only for so many seconds from the job's start.

Otherwise one tiny pod a minute would prolong it for ever.
"""

_PENDING = State.PENDING
_LINGERING = State.LINGERING
_NO_SPEC, _NO_STATUS = JobSpec(), StoredStatus()
_CHANGES = {
    (old, new): tuple(
        [(new in states) - (old in states) for states in (PLACED, READY, CHARGED, DEMANDING, {_LINGERING})]
    )
    for old in (None, *State)
    for new in (None, *State)
}
"""For each move, this gives the change to the counts of placed, ready, charged, demanding and lingering pods."""


class SubgroupPolicy(NamedTuple):
    """One of a job's subgroup policies. As the subject of a minimum, it stands for its whole subgroups."""

    position: int
    name: str
    size: int
    topology: NetworkTopology | None


class Subgroup(NamedTuple):
    """One of the smaller gangs inside a job. Its pods have the same values for the label keys of one policy."""

    policy: SubgroupPolicy
    values: tuple[str, ...]

    def __str__(self) -> str:
        return "/".join((self.policy.name or str(self.policy.position), *self.values))


class Subgroups:
    """The subgroups into which a job's policies divide its pods, with counts of the ready pods and whole subgroups."""

    def __init__(self, policies: Sequence[SubGroupPolicy], pods: Iterable[Pod]) -> None:
        self.policies = {
            SubgroupPolicy(position, each.name, max(each.sub_group_size, 1), each.network_topology): each
            for position, each in enumerate(policies)
        }
        self.members: dict[Subgroup, dict[Pod, None]] = {}
        self.ready = Counter[Subgroup]()
        self.whole = Counter[SubgroupPolicy]()
        self._rules = [(policy, stated, stated.label_selector.requirements) for policy, stated in self.policies.items()]
        for pod in pods:
            self.add(pod)
            if pod.state in READY:
                self.count(pod, 1)

    def of(self, pod: Pod) -> Subgroup | None:
        """Returns the pod's subgroup, under the first policy that selects it and whose keys are among its labels."""
        for policy, stated, requirements in self._rules:
            if (values := stated.values_of(pod.labels)) and all_accept(requirements, pod.labels):
                return Subgroup(policy, values)
        return None

    def add(self, pod: Pod) -> None:
        if subgroup := self.of(pod):
            self.members.setdefault(subgroup, {})[pod] = None

    def remove(self, pod: Pod) -> None:
        if subgroup := self.of(pod):
            del self.members[subgroup][pod]
            if not self.members[subgroup]:
                del self.members[subgroup]

    def count(self, like: Pod, ready: int) -> None:
        """Notes that so many more pods of this pod's subgroup are ready."""
        if ready and (subgroup := self.of(like)):
            self.whole[subgroup.policy] += self._whole_gained(subgroup, ready)
            self.ready[subgroup] += ready
            if not self.ready[subgroup]:
                del self.ready[subgroup]

    def whole_after(self, policy: SubgroupPolicy, pods: Iterable[Pod], sign: int) -> int:
        """Returns how many subgroups would be whole if these pods became ready (sign 1), or ceased to be (-1)."""
        changes = Counter(each for each in map(self.of, pods) if each and each.policy == policy)
        return self.whole[policy] + sum(self._whole_gained(each, sign * pods) for each, pods in changes.items())

    def _whole_gained(self, subgroup: Subgroup, more: int) -> int:
        ready, size = self.ready[subgroup], subgroup.policy.size
        return (ready + more >= size) - (ready >= size)


class Charged(NamedTuple):
    """What one pod is charged on the node that it has been given. It can stand where its shape does, in a sum."""

    charge: Resources
    is_preemptable: bool


def pause_after(earlier_pauses: int) -> float:
    """Returns the seconds for which a preemptor whose evictions have come to nothing gets no more victims."""
    return _FIRST_PAUSE * _PAUSE_GROWS ** min(earlier_pauses, 10)


@dataclass(slots=True)
class PreemptionHistory:
    """The evictions that were carried out for a job, and have not started it yet.

    If victims get stuck, or others take their room, the next victims may well fare the same. Without a growing pause,
    one waiting pod would then empty the cluster.
    """

    evicted_at: float | None = None
    """The victims for which the job is waiting were chosen at this time."""
    failures: int = 0
    pause: float = 0
    paused_until: float = -inf
    was_refused: bool = False
    """The API server has refused to evict one of the victims for which the job is waiting."""
    has_replaced_a_victim: bool = False

    def note_failure(self) -> None:
        """Starts a pause, because the room that the job's victims were to free can no longer be counted on.

        The first victim that is refused may be replaced at once, or those that have gone would have gone for nothing.
        """
        was_refused, self.was_refused = self.was_refused, False
        if self.evicted_at is None:
            return
        if was_refused and not self.has_replaced_a_victim:
            self.has_replaced_a_victim = True
        else:
            self.pause = pause_after(self.failures)
            self.paused_until, self.failures = self.evicted_at + self.pause, self.failures + 1
        self.evicted_at = None


@dataclass(slots=True)
class Run:
    """The present stay of a job on the nodes. It is kept only in a queue with a minimum run time or a time limit."""

    began: float
    is_safe: bool = False
    """This is true until the job has had its queue's minimum run time."""
    limit: float = 0
    """This is the longest time limit that it has had, in seconds. An edit never shortens the time of a running job."""
    ends: float = inf
    """The job is to be ended at this time."""
    notice_ends: float = -inf
    """It is not ended before this time, so that even a first warning which comes late is of use."""
    warned_of: float = inf
    """This is the latest end of which its owner has been told."""


@dataclass(slots=True, eq=False, repr=False)
class Job:
    """The record that is kept of a job, with running totals of its pods."""

    namespace: str
    name: str
    """The name is empty in the one job of each namespace that gathers the pending pods which name no group."""
    source_kind: str
    """This is the kind of object that declares the job. Its pods say so, even while that object is missing."""
    key: str = field(init=False)
    user: str = field(init=False)
    """This is the user that its source names, or else that its pods do, or else its namespace."""
    source: objects.Object | None = None
    """This is the object that declares the job, such as a PodGroup. The core reads only its metadata."""
    spec: JobSpec = field(default_factory=lambda: _NO_SPEC)
    stored: StoredStatus = field(default_factory=lambda: _NO_STATUS)
    problem: str | None = None
    """This says why the job's source could not be read."""
    queue: Queue | None = None
    """The job is charged to this queue, which `charging.py` chooses."""
    shut_out_by: Allowlist | None = None
    """This is set if the job's pods run although this list leaves out its namespace. It then has no queue."""
    priority: int = 0
    may_preempt: bool = True
    created: float = 0
    min_resources: Resources | None = None
    decided_phase: Phase | None = None
    """This is a phase that we have chosen, and that the job's source does not show yet."""
    pods: dict[Pod, None] = field(default_factory=dict)
    subgroups: Subgroups | None = None
    """This is None unless it has a subgroup policy."""
    allocated: Tally = field(default_factory=Tally)
    demand: Tally = field(default_factory=Tally)
    unevictable: Resources = NOTHING
    """This is the part of `allocated` that `volcano.sh/preemptable: "false"` keeps from eviction."""
    seen_at: float = inf
    """A cycle of this process first saw the job at this time."""
    changes: int = 0
    """This goes up whenever one of its pods moves, comes or goes."""
    served_at: float = -inf
    """This process last admitted the job, or started pods of it, at this time."""
    granted: Resources | None = None
    """This is what the job was allocated when this process last started pods of it."""
    preemptions: PreemptionHistory | None = None
    """This is None unless evictions have been sent for the job since it last started any pods."""
    run: Run | None = None
    decided_hold: str | None = None
    """This says why we have held the job, for as long as its source does not show that. `decide_hold` sets it."""
    vacated: tuple[Node, ...] = ()
    """The job has lost pods on these nodes since the scheduler last looked."""
    remembered: dict[Hashable, Any] | None = None
    _guarded: Resources = NOTHING
    """This is the part of `allocated` whose pods are themselves marked as not preemptable."""
    _is_held: bool = False
    """This says whether the queue's totals treat the job as held, and so leave out its pending pods."""
    _users_of_pods: Tally | None = None
    _ready: int = 0
    _by_state: list[int] = field(default_factory=lambda: [0] * (len(State) + 1))
    _ready_by_role: Tally = field(default_factory=Tally)

    def __post_init__(self) -> None:
        self.key, self.user = f"{self.namespace}/{self.name}", self.namespace

    @property
    def min_member(self) -> int:
        return self.spec.min_member

    @property
    def title(self) -> str:
        """Returns the name that a person gave the job, such as `job/sweep`. Unlike `key`, it may not be unique."""
        pod = next(iter(self.pods), None)
        return title_of(self.name, self.source.metadata if self.source else None, pod.labels if pod else {})

    @property
    def full_title(self) -> str:
        """Returns the title after the namespace, such as `vision/job/sweep`."""
        return f"{self.namespace}/{self.title}"

    @property
    def last_eviction(self) -> LastEviction | None:
        """Returns what its group says of its last eviction. A tenant can edit that, so no decision may read it."""
        return last_eviction_in(self.annotations)

    @property
    def mention(self) -> Mention:
        return Mention(self.key, f"a job of {self.owner_in_public}", self.remember("title", lambda: self.full_title))

    @property
    def owner_in_public(self) -> str:
        """Returns the words by which other namespaces are told whose job it is."""
        return f"queue {self.queue.name}" if self.queue and self.queue.exists else "another namespace"

    @property
    def labels(self) -> Mapping[str, str]:
        return self.source.metadata.labels if self.source else {}

    @property
    def annotations(self) -> Mapping[str, str]:
        return self.source.metadata.annotations if self.source else {}

    @property
    def pods_awaited_until(self) -> float:
        """Returns the time until which its controller is expected to create pods, if it is admitted and has none."""
        created = [pod.created for pod in self.pods if pod.created < inf]
        latest = max(self.served_at, min(self.created, self.seen_at), *created)
        return min(latest, self.started + _GROWS_FOR) + PODS_AWAITED

    @property
    def has_pods_to_place(self) -> bool:
        return self.count(State.PENDING, State.PROMISED) > 0

    @property
    def awaits_pods(self) -> bool:
        """Returns whether it has no pods, and its controller is yet to create them."""
        return not self.pods and self.phase in (Phase.PENDING, Phase.INQUEUE) and not self.wants_no_pods

    @property
    def runtime(self) -> float | None:
        """Returns the seconds that it expects to run: those stated, or else the longest limit if all pods have one."""
        if self.spec.runtime is not None:
            return self.spec.runtime
        longest = 0.0
        for pod in self.pods:
            if pod.time_limit is None:
                return None
            longest = max(longest, pod.time_limit)
        return longest or None

    @property
    def started(self) -> float:
        """Returns when the first of its placed or succeeded pods got its node, or infinity if none has yet."""
        return min([pod.since for pod in self.pods if pod.state in READY], default=inf)

    @property
    def hold(self) -> str | None:
        """Returns None unless the job is held. The text says why, and may be empty."""
        return self.decided_hold or self.spec.hold

    @property
    def asks_of_queue(self) -> Tally:
        """Returns its part of its queue's demand. A held job asks for nothing beyond what it has."""
        return self.allocated if self._is_held else self.demand

    @property
    def barred_by(self) -> Allowlist | None:
        """Returns the allowlist, of its queue or of one above that, which leaves out its namespace."""
        return self.shut_out_by or (self.queue.list_without(self.namespace) if self.queue else None)

    @property
    def phase(self) -> Phase:
        return self.decided_phase or self.stored.phase

    @property
    def is_at_work(self) -> bool:
        """Returns whether the job and all its pods are running, as is true of most of a cluster's jobs."""
        if self.phase is not Phase.RUNNING:
            return False
        running = self._by_state[State.RUNNING]
        return running == len(self.pods) and running >= max(self.spec.min_member, 1)

    @property
    def wants_no_pods(self) -> bool:
        """Returns whether its pods do not wait for admission to be created, and yet it has none that waits or runs.

        So this is a suspended or failed Job, or the like, whose PodGroup has outlived its pods. Or its pods are for
        another scheduler.
        """
        is_eager = self.source is not None and self.spec.has_eager_controller
        return is_eager and self.count(*DEMANDING) == self.count(State.LINGERING)

    def count(self, *states: State) -> int:
        """Returns how many of its pods are in these states."""
        pods = 0
        for state in states:
            pods += self._by_state[state]
        return pods

    def ready(self, role: str | SubgroupPolicy | None = None) -> int:
        """Returns how many of its pods, or of those with this role, are placed or have succeeded.

        Given a subgroup policy, it returns how many of that policy's subgroups are whole.
        """
        if role is None:
            return self._ready
        if isinstance(role, SubgroupPolicy):
            return self.subgroups.whole[role] if self.subgroups else 0
        if role:
            return self._ready_by_role[role]
        return self._ready - sum(self._ready_by_role.values())

    def ready_without(self, role: str | SubgroupPolicy | None, pods: Sequence[Pod]) -> int:
        """Returns what `ready` would if these pods of the job were not ready."""
        if isinstance(role, SubgroupPolicy):
            return self.subgroups.whole_after(role, pods, -1) if self.subgroups else 0
        return self.ready(role) - sum(role in (None, pod.role) for pod in pods)

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Caches something that is worked out from the job and its pods, until one of them changes, comes or goes."""
        kept = self.remembered = self.remembered or {}
        if key not in kept:
            kept[key] = compute()
        value: T = kept[key]
        return value

    def declare(self, source: objects.Object, spec: JobSpec, stored: StoredStatus) -> None:
        """Takes in the object that declares the job, new or changed."""
        is_same_object = self.source is not None and source.metadata.uid == self.source.metadata.uid
        if is_same_object and stored.is_inferred:
            stored = replace(stored, phase=self.stored.phase)
        elif not is_same_object or stored.phase is self.decided_phase:
            self.decided_phase = None
        if spec.hold is not None:
            self.decided_hold = None
        self.source, self.stored, self.problem, self.created = source, stored, None, source.metadata.created
        self._set_spec(spec)

    def infer_phase(self) -> None:
        """Notes that a job whose source stores no phase is past admission, if its pods show that."""
        if self.stored.is_inferred and self.stored.phase is Phase.PENDING and self._ready:
            started = self.count(State.BOUND, State.RUNNING, State.SUCCEEDED, State.FAILED)
            self.stored = replace(self.stored, phase=Phase.RUNNING if started >= self.min_member else Phase.INQUEUE)

    def lose_source(self, problem: str | None) -> None:
        """Notes that the object which declared the job is gone, or cannot be read because of this problem."""
        self.source, self.stored, self.problem, self.created, self.decided_phase = None, _NO_STATUS, problem, 0, None
        # Pods that run are still the gang that they started as, so evictions go by its last minimums and guard.
        kept = replace(self.spec, min_resources=None, quota_resources=None, runtime=None)
        self._set_spec(kept if self.count(*PLACED) else _NO_SPEC)

    def _set_spec(self, spec: JobSpec) -> None:
        if spec.subgroup_policies != self.spec.subgroup_policies:
            self.subgroups = Subgroups(spec.subgroup_policies, self.pods) if spec.subgroup_policies else None
        self.spec, self.min_resources = spec, spec.min_resources
        self._recount_unevictable()
        self._settle_user()
        self._settle_hold()

    def decide_hold(self, why: str | None) -> None:
        """Holds the job until its source shows the hold too. None takes that back."""
        self.decided_hold = why
        self._settle_hold()

    def _settle_hold(self) -> None:
        if self._is_held != (self.hold is not None):
            if self.queue:
                self._count_in(self.queue, -1)
            self._is_held = not self._is_held
            if self.queue:
                self._count_in(self.queue, 1)

    def count_user_of(self, pod: Pod, sign: int) -> None:
        """Notes that a pod which names a user has joined the job (sign 1), or left it (-1)."""
        if user := pod.labels[USER_LABEL]:
            self._users_of_pods = self._users_of_pods or Tally()
            self._users_of_pods.add({user: sign})
            self._settle_user()

    def _settle_user(self) -> None:
        user = self.spec.user or (min(self._users_of_pods) if self._users_of_pods else self.namespace)
        if user != self.user and self.queue:
            self.queue.charge_user(self.user, self.allocated, -1)
            self.queue.charge_user(user, self.allocated, 1)
        self.user = user

    def forget_decisions(self) -> None:
        """Drops what cycles have noted on it, when those cycles are undone."""
        self.decided_phase, self.served_at, self.granted, self.run = None, -inf, None, None
        self.decide_hold(None)

    def note_start(self, pods: Iterable[Pod], now: float) -> None:
        """Notes that these pods of the job have been given their nodes for good."""
        self.served_at, self.granted, self.preemptions = now, Resources(self.allocated), None
        if queue := self.queue:
            for pod in pods:
                pod.queue = queue.name

    def asks_for_more_than_granted(self) -> bool:
        """Returns whether its minimum has grown, in number or in size, since this process last started pods of it."""
        pending = {pod.charge for pod in self.pods if pod.state is State.PENDING}
        if self.granted is None or not pending:
            return False
        rest = reduce(Resources.at_most, pending) * max(self.spec.min_member - self.ready(), 1)
        return bool((rest + self.allocated).beyond(self.granted))

    def note_victim(self, chosen_at: float) -> None:
        """Notes that a pod has been evicted for this job."""
        self.preemptions = self.preemptions or PreemptionHistory()
        self.preemptions.evicted_at = chosen_at

    def note_refused_victim(self) -> None:
        """Notes that a pod which was to be evicted for this job stays."""
        self.preemptions = self.preemptions or PreemptionHistory()
        self.preemptions.was_refused = True

    def unevictable_with(self, more: Iterable[tuple[Shape | Charged, int]] = ()) -> Resources:
        """Returns what `unevictable` would be with so many more pods of each shape.

        A gang with one guarded pod cannot be evicted whole, so the rest of its minimum is as safe as that pod.
        """
        total, guarded = Resources(self.allocated), self._guarded
        for shape, pods in more:
            total += shape.charge * pods
            if not shape.is_preemptable:
                guarded += shape.charge * pods
        if self.spec.preemptable is False or (guarded and total[PODS] <= self.spec.min_member):
            return total
        if not guarded or (needed := self.spec.min_member - guarded[PODS]) <= 0:
            return guarded
        others = total.beyond(guarded)
        return guarded + {name: amount * needed // others[PODS] for name, amount in others.items()}

    def _recount_unevictable(self) -> None:
        if self.spec.preemptable is False or self._guarded or self.unevictable:
            before, self.unevictable = self.unevictable, self.unevictable_with()
            if self.queue:
                self.queue.unevictable.add(before, -1)
                self.queue.unevictable.add(self.unevictable)

    def move_to(self, queue: Queue | None, priority: int) -> None:
        """Gives the job this queue and priority, and moves its totals from the old queue to the new one."""
        if self.queue:
            del self.queue.jobs[self]
            self._count_in(self.queue, -1)
        self.queue, self.priority = queue, priority
        if queue:
            queue.jobs[self] = None
            self._count_in(queue, 1)

    def _count_in(self, queue: Queue, sign: int) -> None:
        queue.charge(self.allocated, sign)
        queue.charge_user(self.user, self.allocated, sign)
        queue.demand.add(self.asks_of_queue, sign)
        asking = CHARGED if self._is_held else DEMANDING
        for pod in self.pods:
            if pod.state in asking:
                queue.count_demand(pod, sign)
            if pod.state is _PENDING and not self._is_held:
                queue.count_tolerating(pod.shape, sign)
        queue.unevictable.add(self.unevictable, sign)
        if self.count(_LINGERING):
            queue.lingering.add(sum((pod.charge for pod in self.pods if pod.state is _LINGERING), NOTHING), sign)
        queue.placed[self.priority] += sign * self.count(*PLACED)
        queue.placed_pods += sign * self.count(*PLACED)
        queue.changes += 1

    def recount(self, like: Pod, old: State | None, new: State | None, pods: int = 1) -> None:
        """Updates the totals of the job and its queue, for so many pods that move from one state to another.

        The pods have the shape, role and subgroup of `like`. A state of None stands for not being in the job.
        """
        # No state has the number 0, so that place takes the pods that come or go.
        self.changes += 1
        self._by_state[old or 0] -= pods
        self._by_state[new or 0] += pods
        placed, ready, charged, demanding, lingering = _CHANGES[old, new]
        queue, request = self.queue, like.charge if like.surcharge else like.reduced_charge or like.shape.request
        if queue:
            if placed:
                queue.placed[self.priority] += placed * pods
                queue.placed_pods += placed * pods
            queue.changes += 1
            if not self._is_held:
                queue.count_tolerating(like.shape, ((new is _PENDING) - (old is _PENDING)) * pods)
            if lingering:
                queue.lingering.add(request, lingering * pods)
        if ready:
            self._count_ready(like, ready * pods)
        if charged:
            self.allocated.add(request, charged * pods)
            if queue:
                queue.charge(request, charged * pods)
                if queue.user_limiters:
                    queue.charge_user(self.user, request, charged * pods)
            if not like.shape.is_preemptable:
                self._guarded = (self._guarded + request * (charged * pods)).beyond(NOTHING)
            self._recount_unevictable()
        if demanding:
            self.demand.add(request, demanding * pods)
        if queue and (asking := charged if self._is_held else demanding):
            queue.demand.add(request, asking * pods)
            queue.count_demand(like, asking * pods)

    def _count_ready(self, like: Pod, pods: int) -> None:
        self._ready += pods
        if self.subgroups:
            self.subgroups.count(like, pods)
        if like.role:
            self._ready_by_role.add({like.role: pods})

    def change_surcharge(self, pod: Pod, surcharge: Resources) -> None:
        """Gives one of its pods another surcharge. For a pod that is charged to nobody yet, only the demand changes."""
        if pod.state is not _PENDING:
            self.recount(pod, pod.state, None)
            pod.surcharge = surcharge
            self.recount(pod, None, pod.state)
            return
        for sign, amounts in ((-1, pod.surcharge), (1, surcharge)):
            pod.surcharge = amounts
            self.demand.add(amounts, sign)
            if (queue := self.queue) and not self._is_held:
                queue.demand.add(amounts, sign)
                queue.count_demand(pod, sign)
                queue.changes += 1

    def __repr__(self) -> str:
        return f"<Job {self.key}>"


def in_order(jobs: Set[Job], every: Mapping[str, Job]) -> list[Job]:
    """Returns the jobs as a list. If they are many, it has the order of `every`, in which they lie in memory.

    A pass over many jobs in the order of a set would keep missing the processor's cache.
    """
    if len(jobs) < len(every) // 2:
        return list(jobs)
    known = [job for job in every.values() if job in jobs]
    return known if len(known) == len(jobs) else [*known, *(jobs - set(known))]
