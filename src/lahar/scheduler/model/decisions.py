"""A cycle yields these decisions. They are plain values, which stay as they are when the cluster moves on."""

from collections.abc import Iterable
from typing import NamedTuple

from lahar.cluster import Pod, Reason
from lahar.cluster.allocator import ClaimBinding
from lahar.cluster.devices.allocations import Allocations
from lahar.objects import Metadata
from lahar.objects.resources import Resources
from lahar.objects.volcano import Phase


class PodRef(NamedTuple):
    """Names one pod. The UID tells it from a later pod of the same name."""

    namespace: str
    name: str
    uid: str

    @classmethod
    def of(cls, pod: Pod) -> "PodRef":
        return cls(pod.namespace, pod.name, pod.uid)

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def metadata(self) -> Metadata:
        return Metadata(self.name, self.namespace, self.uid)


class Placement(NamedTuple):
    """Pairs a pod with the name of its node."""

    pod: PodRef
    node: str


def placements_of(pods: Iterable[Pod]) -> tuple[Placement, ...]:
    """Returns where these pods now stand."""
    return tuple([Placement(PodRef.of(pod), pod.node.name) for pod in pods if pod.node])


class ClaimWait(NamedTuple):
    """Lists the volumes and the devices that must be written to claims before any pod of a `Start` is bound."""

    bindings: tuple[ClaimBinding, ...]
    timeout: float
    is_minimum: bool
    """This is true if the job's later pods would be a partial gang without these."""
    devices: tuple[tuple[PodRef, Allocations], ...] = ()
    """These pods have been given devices."""


class Start(NamedTuple):
    """Tells the driver to bind these pods, which belong together. The cluster already counts them as bound."""

    job: str
    placements: tuple[Placement, ...]
    claims: ClaimWait | None = None
    queue: str = ""
    """The pods stay charged to this queue, whatever becomes of their PodGroup. Each bind records it on the pod."""


class Victim(NamedTuple):
    """Describes one pod that is to be evicted, and the ground on which it may be."""

    pod: PodRef
    node: str
    job: str
    mark: str | None
    """If the job goes whole, its PodGroup gets this value for `EVICTING_ANNOTATION` while its pods leave."""
    ground: str
    grace_seconds: int
    """This is the pod's own grace period, or what is left of it at a time limit. The configuration may cap it."""
    has_resisted: bool = False
    """This is true if an earlier eviction of the pod was refused or failed."""


class Evict(NamedTuple):
    """Tells the driver to evict these pods, which belong together. The cluster already counts them as leaving."""

    action: str
    """This is an action's name, `release` for a gang that cannot be completed, or `timelimit`."""
    preemptor: str | None
    """This is the key of the job that gets the room, if there is one."""
    nominations: tuple[Placement, ...]
    """The preemptor's nominations must be written before the first victim goes."""
    victims: tuple[Victim, ...]
    is_under_way: bool = False
    """This is true for the rest of a job that has begun to go whole. Nothing may hold such an eviction back."""
    expected: tuple[Placement, ...] = ()
    """If its victims are too slow for the preemptor to be nominated, it gets its dry runs on these nodes."""


class WouldEvict(NamedTuple):
    """Reports what an action under the `report` brake would have done. Nothing has changed in the cluster."""

    eviction: Evict


class Withdraw(NamedTuple):
    """Calls off the eviction of these pods, since its reason has gone. The cluster already counts them as staying."""

    pods: tuple[PodRef, ...]


class Nominate(NamedTuple):
    """Tells the driver to write `nominatedNodeName`, or to clear it if the node is empty. The latest one stands."""

    placements: tuple[Placement, ...]


class Warn(NamedTuple):
    """Tells the driver to warn the owner of a job that runs."""

    job: str
    why: Reason


class JobStatus(NamedTuple):
    """Says where a job stands. It is yielded whenever that changes."""

    namespace: str
    name: str
    """The name is empty for the pods of a namespace that name no group."""
    uid: str | None
    """The UID is None if there is no such PodGroup."""
    queue: str | None
    phase: Phase
    running: int
    succeeded: int
    failed: int
    has_minimum: bool
    reason: Reason | None
    """This says why the job, or its remaining pods, cannot start."""
    waiting: tuple[tuple[PodRef, Reason], ...]
    """Each pod that has no node is listed, with its own reason or else the job's."""
    nominations: tuple[Placement, ...]
    """These waiting pods get the node that is named once its room has been freed."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class QueueStatus(NamedTuple):
    """Says where a queue stands. It is yielded whenever that changes."""

    name: str
    allocated: Resources
    """This includes what the queue's descendants have."""
    warning: Reason | None


JOBS_BETWEEN_PAUSES = 200
"""A pass that costs little for each job pauses after this many."""


class Pause(NamedTuple):
    """Decides nothing. It lets the driver attend to other work during a long search."""


class Sleep(NamedTuple):
    """Ends every cycle. Unless the cluster changes, the next cycle is not needed before `until`."""

    until: float


Decision = Start | Evict | WouldEvict | Withdraw | Nominate | Warn | JobStatus | QueueStatus | Pause | Sleep
