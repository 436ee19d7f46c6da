"""The states of a pod, the small record that is kept of one, and how that is read from the API's object."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum, auto
from functools import lru_cache
from math import inf
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from lahar import limits, objects
from lahar.cluster.allocator import Allocator
from lahar.cluster.devices.allocations import Allocations
from lahar.cluster.devices.requests import CardRequest, DeviceRequests, read_device_requests
from lahar.cluster.reason import EvictionRefused, Gated, Mention, Reason, Unsupported
from lahar.cluster.shape import Shape, ShapeTable
from lahar.cluster.terms import OWNER_LABEL
from lahar.cluster.volumes.mounts import ClaimUse, claims_of
from lahar.objects.literals import as_integer
from lahar.objects.meta import find_condition
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.selectors import NO_LABELS
from lahar.objects.volcano import (
    CHARGED_QUEUE_ANNOTATION,
    GROUP_ANNOTATION,
    MOVED_ANNOTATION,
    NUMA_POLICY_ANNOTATION,
    POD_PRIORITY_ANNOTATION,
    ROLE_KEY,
)

if TYPE_CHECKING:
    from lahar.cluster.job import Job
    from lahar.cluster.node import Node

PodSize = tuple[Shape, tuple[CardRequest, ...], Resources | None]
"""This is a pod's base shape, what it wants of vGPU cards, and what it is charged for the devices of its claims."""


class State(IntEnum):
    """Says where a pod is in its life, as far as the scheduler is concerned."""

    PENDING = auto()
    TENTATIVE = auto()
    """The pod occupies a node during a search for victims, and is charged to nobody yet."""
    PROMISED = auto()
    """The pod is nominated for room that is still being freed. Plugins know the state by this name."""
    BINDING = auto()
    """We have given the pod a node, and the API server has yet to confirm it."""
    BOUND = auto()
    RUNNING = auto()
    RELEASING = auto()
    """The pod is terminating or is queued for eviction, and its room will soon be free."""
    STUCK = auto()
    """The pod will not leave its node soon. It is long past its deletion deadline, or out of the cluster's sight."""
    LINGERING = auto()
    """The pod is being deleted with so long a grace period that nobody should wait for it. It may still be at work."""
    SUCCEEDED = auto()
    FAILED = auto()


class Occupancy(IntEnum):
    """The way in which a pod occupies its node, which decides the horizons in which it counts."""

    USING = auto()
    NOMINATED = auto()
    LEAVING = auto()
    STUCK = auto()


OCCUPANCY = {
    State.TENTATIVE: Occupancy.NOMINATED,
    State.PROMISED: Occupancy.NOMINATED,
    State.BINDING: Occupancy.USING,
    State.BOUND: Occupancy.USING,
    State.RUNNING: Occupancy.USING,
    State.RELEASING: Occupancy.LEAVING,
    State.STUCK: Occupancy.STUCK,
    State.LINGERING: Occupancy.STUCK,
}
TERMINATING = (Occupancy.LEAVING, Occupancy.STUCK)

PLACED = frozenset({State.BINDING, State.BOUND, State.RUNNING})
"""Pods in these states have their nodes for good."""
READY = PLACED | {State.SUCCEEDED}
"""Pods in these states count towards their job's minimums."""
CHARGED = PLACED | {State.PROMISED, State.LINGERING}
"""Pods in these states count against the shares of their job and their queue."""
DEMANDING = CHARGED | {State.PENDING, State.TENTATIVE}
"""Pods in these states count towards what their job and their queue ask for."""
EVICTABLE = frozenset({State.BOUND, State.RUNNING})

LONGEST_WAIT = 600.0
"""A terminating pod counts as room being freed only once its deletion deadline is within so many seconds."""
LONGEST_WAIT_FOR_VICTIM = 3600.0
"""This replaces `LONGEST_WAIT` for a preempted pod. Its work is lost already, so its preemptor waits longer."""

_NO_PREEMPTION_FOR = 600.0
"""Nothing is evicted for a pod for so many seconds after a first refused bind. Each further refusal doubles it."""

_REPLICA_OWNERS = ("ReplicaSet", "StatefulSet", "ReplicationController")
_PRIORITY_WHEN_UNSTATED = 1
_NOT_KEPT = frozenset(
    {GROUP_ANNOTATION, ROLE_KEY, CHARGED_QUEUE_ANNOTATION, "kubectl.kubernetes.io/last-applied-configuration"}
)


@dataclass(slots=True)
class Failures:
    """Holds what the API server has refused to do with a pod, kept so that trying again does no harm."""

    refused_nodes: set[str] = field(default_factory=set)
    """The pod's bind to these nodes was refused, so others are tried first."""
    refused_binds: int = 0
    """This count includes the dry runs that were refused."""
    last_try: float | None = None
    """This is the deadline of the pod's gang for which its back-off was cut short."""
    preempts_again_at: float | None = None
    """Until this time nothing is evicted for the pod, since it might well not be bound afterwards."""
    eviction: EvictionRefused | None = None
    """This refusal stands until its `retry_at`."""
    has_resisted_eviction: bool = False
    _bans: int = 0

    def note_refused_dry_run(self, node: str) -> None:
        """Notes a refused dry run, and lets the pod preempt again.

        That is safe, because a dry run comes before each preemption's evictions, and would show this refusal again.
        """
        self._note_refusal(node)
        self.preempts_again_at, self._bans = None, 0

    def note_refused_bind(self, node: str, retry_at: float) -> float:
        """Notes a refused bind, and returns the time from which the pod may preempt again."""
        self._note_refusal(node)
        self.preempts_again_at = again = retry_at + _NO_PREEMPTION_FOR * 2.0 ** min(self._bans, 20)
        self._bans += 1
        return again

    def note_refused_eviction(self, refusal: EvictionRefused) -> None:
        self.eviction, self.has_resisted_eviction = refusal, True

    def expire(self, now: float) -> None:
        if (self.preempts_again_at or inf) <= now:
            self.preempts_again_at = None
        if self.eviction and self.eviction.retry_at <= now:
            self.eviction = None

    def _note_refusal(self, node: str) -> None:
        self.refused_nodes.add(node)
        self.refused_binds += 1


class Ending(NamedTuple):
    """Says when a pod that has finished did so, and on which node."""

    at: float
    node: str


@dataclass(slots=True, eq=False, repr=False)
class Pod:
    """The record that is kept of a pod. Once the cluster has it, only the cluster changes its state and its node."""

    namespace: str
    name: str
    uid: str
    created: float
    labels: dict[str, str]
    role: str
    priority: int
    """This ranks the pod within its job. Its owner may write any value, so between jobs `shape.priority` counts."""
    priority_class: str
    shape: Shape
    obstacle: Reason | None
    """If this is set, it keeps the pod, or one made like it, from being tried at all."""
    deletion_deadline: float | None = None
    started: float | None = None
    scheduled: float | None = None
    """The pod was bound at this time."""
    ending: Ending | None = None
    time_limit: float | None = None
    """This is the pod's `activeDeadlineSeconds`."""
    is_ours: bool = True
    """This is true if its node is ours to choose: the pod names this scheduler, and was not created with a node."""
    grace_seconds: int = 30
    deletion_grace: int = 0
    """The pod has been deleted with so many seconds of grace. Whoever deletes it may give more than `grace_seconds`."""
    claims: tuple[ClaimUse, ...] = ()
    """These are the pod's persistent volume claims."""
    devices: DeviceRequests | None = None
    allocations: Allocations = ()
    """These are the devices that it has on its node."""
    surcharge: Resources = NOTHING
    """Its job is charged this beyond its request. It is the sum of the next two."""
    device_charge: Resources = NOTHING
    """While the pod is pending, this is the least that any node would charge for its devices."""
    label_charge: Resources = NOTHING
    """This is for the labels of its node, such as the model of GPU."""
    allocators: tuple[Allocator, ...] = ()
    """These allocators serve the pod. Most pods have none."""
    annotations: Mapping[str, str] = NO_LABELS
    """These leave out the pod's group, its queue, its role, and kubectl's copy of its manifest."""
    queue: str | None = None
    """While the pod has a node, this names the queue in which it started, if that is known."""
    has_controller: bool = False
    """This is true if something would make another pod, were this one deleted."""
    is_preempted: bool = False
    """This is true if a scheduler has deleted the pod to make room for another."""
    is_evicted: bool = False
    """This is true if the pod has been deleted through the Eviction API."""
    was_moved: bool = False
    """This is true if the pod replaces one that `consolidate` moved. It is never moved itself."""
    reduced_charge: Resources | None = None
    """If the pod's node has less than it asks for, its job is charged this instead of its request."""
    failures: Failures | None = None
    state: State = State.PENDING
    node: "Node | None" = None
    job: "Job | None" = None
    key: str = field(init=False)

    def __post_init__(self) -> None:
        self.key = f"{self.namespace}/{self.name}"

    @property
    def node_name(self) -> str | None:
        return self.node.name if self.node else None

    @property
    def node_labels(self) -> Mapping[str, str]:
        """Returns the labels of its node, which are none if it has no node or that does not exist."""
        return self.node.facts.labels if self.node and self.node.facts else NO_LABELS

    @property
    def is_preemptable(self) -> bool:
        return self.shape.is_preemptable

    @property
    def since(self) -> float:
        """Returns when it got its node, as nearly as its object tells, or infinity until the bind is confirmed."""
        if (moment := self.started if self.scheduled is None else self.scheduled) is not None:
            return moment
        return self.created if self.state > State.BINDING else inf

    @property
    def is_on_node(self) -> bool:
        """Returns whether it takes up its node, be it as a victim. No search that is being tried changes the answer."""
        if self.state is State.STUCK:  # One that should long have gone is no longer at work for its owner.
            return self.deletion_deadline is None
        return State.BINDING <= self.state <= State.LINGERING

    @property
    def refusal(self) -> EvictionRefused | None:
        return self.failures.eviction if self.failures else None

    @property
    def may_preempt_now(self) -> bool:
        return self.failures is None or self.failures.preempts_again_at is None

    @property
    def mention(self) -> Mention:
        return Mention(self.key, f"a pod of {self.job.owner_in_public if self.job else 'another namespace'}")

    @property
    def charge(self) -> Resources:
        """Returns what the pod counts for against its job and its queue."""
        return (self.reduced_charge or self.shape.request) + self.surcharge

    @property
    def kind(self) -> frozenset[str]:
        """Returns the names of the resources that it is charged for."""
        return _kind_of(self.shape.kind, self.surcharge) if self.surcharge else self.shape.kind

    @property
    def size(self) -> PodSize:
        if (devices := self.devices) is None:
            return (self.shape.base, (), None)
        return (self.shape.base, devices.cards, self.surcharge if devices.claims else None)

    def set_device_charge(self, charge: Resources) -> None:
        before, self.device_charge = self.device_charge, charge
        if charge != before:
            self._sum_surcharge()

    def set_label_charge(self, charge: Resources) -> None:
        if charge != self.label_charge:
            self.label_charge = charge
            self._sum_surcharge()

    def _sum_surcharge(self) -> None:
        surcharge = self.device_charge + self.label_charge if self.device_charge else self.label_charge
        if self.job:
            self.job.change_surcharge(self, surcharge)
        self.surcharge = surcharge

    def recharge(self, reduced: Resources | None) -> bool:
        """Sets `reduced_charge`, and returns whether that is a change."""
        if reduced == self.reduced_charge or self.job is None:
            return False
        self.job.recount(self, self.state, None)
        self.reduced_charge = reduced
        self.job.recount(self, None, self.state)
        return True

    def placeholder(self) -> "Pod":
        """Returns a nameless copy that can keep room for a pod which does not exist yet. No selector counts it."""
        return Pod(self.namespace, "", "", self.created, {}, self.role, self.priority, "", self.shape, None)

    def copy(self, name: str, created: float) -> "Pod":
        """Returns a pending pod from the same template, which is not part of a job yet."""
        obstacle = self.obstacle if isinstance(self.obstacle, Gated | Unsupported) else None
        like = (self.labels, self.role, self.priority, self.priority_class, self.shape, obstacle)
        pod = Pod(self.namespace, name, "", created, *like)
        pod.grace_seconds, pod.time_limit = self.grace_seconds, self.time_limit
        pod.claims, pod.annotations, pod.has_controller = self.claims, self.annotations, self.has_controller
        pod.devices = self.devices and self.devices.for_another_pod()
        return pod

    def is_like(self, other: "Pod") -> bool:
        """Returns whether two readings of a pod agree on all that the totals of its job and its node depend on."""
        return _identity(self) == _identity(other)

    def __repr__(self) -> str:
        return f"<Pod {self.key} {self.state.name}>"


_identity = attrgetter("uid", "shape", "created", "role", "priority", "labels", "claims", "devices")


@lru_cache(maxsize=1024)
def _kind_of(requested: frozenset[str], surcharge: Resources) -> frozenset[str]:
    return requested.union(surcharge)


def request_of(pods: Sequence[Pod]) -> Resources:
    """Returns what these pods ask for in all, with the devices that they have been given."""
    total = pods[0].shape.request + pods[0].surcharge
    for pod in pods[1:]:
        total = total + pod.shape.request + pod.surcharge
    return total


def read_pod(pod: objects.Pod, shapes: ShapeTable) -> Pod:
    """Returns a record of the pod, which is not yet part of a job or on a node."""
    meta = pod.metadata
    owner = meta.controller
    labels = (
        meta.labels | {OWNER_LABEL: owner.uid or owner.name} if owner and owner.kind in _REPLICA_OWNERS else meta.labels
    )
    shape, bound = shapes.of(pod, labels), find_condition(pod.status.conditions, "PodScheduled")
    record = Pod(  # Some arguments are positional, as Python builds a dict for a call with over 15 keywords.
        meta.namespace,
        meta.name,
        meta.uid,
        meta.created,
        labels,
        role=meta.setting(ROLE_KEY) or "",
        priority=_priority(pod),
        priority_class=pod.spec.priority_class_name,
        shape=shape,
        obstacle=_obstacle(pod, shape),
        deletion_deadline=_seconds(meta.deletion_timestamp),
        started=_seconds(pod.status.start_time),
        scheduled=_seconds(bound.last_transition_time) if bound and bound.status == "True" else None,
        time_limit=pod.spec.active_deadline_seconds,
        grace_seconds=pod.spec.termination_grace_period_seconds,
        claims=claims_of(pod) if pod.spec.volumes else (),
        annotations=NO_LABELS if _NOT_KEPT.issuperset(meta.annotations) else _kept(meta.annotations),
    )
    if pod.spec.resource_claims or shape.wants_cards:
        record.devices = read_device_requests(pod, wants_cards=shape.wants_cards)
    if pod.status.has_finished:
        record.ending = _ending(pod)
    record.queue = meta.annotations.get(CHARGED_QUEUE_ANNOTATION)
    record.was_moved = MOVED_ANNOTATION in meta.annotations
    # A static pod's mirror names its node as the controller, but to delete that moves nothing.
    record.has_controller = owner is not None and owner.kind != "Node"
    record.deletion_grace = meta.deletion_grace_period_seconds or 0
    if meta.deletion_timestamp and (target := find_condition(pod.status.conditions, "DisruptionTarget")):
        record.is_preempted = target.status == "True" and target.reason == "PreemptionByScheduler"
        record.is_evicted = target.status == "True" and target.reason == "EvictionByEvictionAPI"
    return record


def observed_state(pod: objects.Pod) -> State:
    """Returns the state that the pod's object shows, without regard to what we have decided about it."""
    match pod.status.phase:
        case "Succeeded":
            return State.SUCCEEDED
        case "Failed":
            return State.FAILED
        case _ if not pod.spec.node_name:
            return State.PENDING
        case _ if pod.metadata.deletion_timestamp:
            return State.RELEASING
        case "Pending" | "":
            return State.BOUND
        case "Running":
            return State.RUNNING
    return State.STUCK


def _ending(pod: objects.Pod) -> Ending | None:
    """Goes by the last container to end, or else by when the pod ceased to be ready."""
    ended = (each.state.terminated for each in pod.status.container_statuses)
    last = max((each.finished_at for each in ended if each and each.finished_at), default=None)
    if last is None and (ready := find_condition(pod.status.conditions, "Ready")) and ready.status == "False":
        last = ready.last_transition_time
    return Ending(last.timestamp(), pod.spec.node_name) if last and pod.spec.node_name else None


def _kept(annotations: Mapping[str, str]) -> Mapping[str, str]:
    return {key: value for key, value in annotations.items() if key not in _NOT_KEPT}


def _seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None


def _priority(pod: objects.Pod) -> int:
    stated = as_integer(pod.metadata.annotations.get(POD_PRIORITY_ANNOTATION))
    if stated is not None and -(2**31) <= stated < 2**31:
        return stated
    return _PRIORITY_WHEN_UNSTATED if pod.spec.priority is None else pod.spec.priority


def _obstacle(pod: objects.Pod, shape: Shape) -> Reason | None:
    if pod.spec.scheduling_gates:
        return Gated(tuple(gate.name for gate in pod.spec.scheduling_gates))
    if shape.demands + len(pod.spec.resource_claims) > limits.DEMANDS:
        return Unsupported(f"more than the limit of {limits.DEMANDS:,} resources, ports and rules")
    if shape.shared_device:
        return Unsupported(f"a share of one device ({shape.shared_device})")
    if (policy := pod.metadata.annotations.get(NUMA_POLICY_ANNOTATION, "")) not in ("", "none"):
        return Unsupported(f"the NUMA policy {policy}")
    return None
