"""What a cycle yields. Decisions are plain values: they stay as they are when the cluster moves on."""

from collections.abc import Iterable
from typing import NamedTuple

from lahar.cluster import Pod, Reason
from lahar.cluster.allocator import ClaimBinding
from lahar.objects import Metadata
from lahar.objects.resources import Resources
from lahar.objects.volcano import Phase


class PodRef(NamedTuple):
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
    pod: PodRef
    node: str


def placements_of(pods: Iterable[Pod]) -> tuple[Placement, ...]:
    """Returns where these pods now stand."""
    return tuple([Placement(PodRef.of(pod), pod.node.name) for pod in pods if pod.node])


class ClaimWait(NamedTuple):
    """The claims that must be bound before any pod of a `Start` is."""

    bindings: tuple[ClaimBinding, ...]
    timeout: float
    is_minimum: bool
    """Whether the job's later pods would be a partial gang without these."""


class Start(NamedTuple):
    """Bind these pods, which belong together. The cluster already counts them as bound."""

    job: str
    placements: tuple[Placement, ...]
    claims: ClaimWait | None = None
    queue: str = ""
    """The pods stay charged to it, whatever becomes of their PodGroup. Each bind records it on the pod."""


class Victim(NamedTuple):
    pod: PodRef
    node: str
    job: str
    mark: str | None
    """Given if its job goes whole: the value of `EVICTING_ANNOTATION` for the PodGroup while the job's pods leave."""
    ground: str
    grace_seconds: int
    """The pod's own."""
    has_resisted: bool = False
    """An earlier eviction of it was refused or failed."""


class Evict(NamedTuple):
    """Evict these pods, which belong together. The cluster already counts them as leaving."""

    action: str
    """An action's name, or `release` for a gang that cannot be completed."""
    preemptor: str | None
    """The job that gets the room."""
    nominations: tuple[Placement, ...]
    """The claimant's. They must be written before the first victim goes."""
    victims: tuple[Victim, ...]
    is_under_way: bool = False
    """The rest of a job that has begun to go whole. Nothing may hold it back."""
    expected: tuple[Placement, ...] = ()
    """Where the preemptor is to go, if its victims are too slow for it to be nominated. It gets its dry runs there."""


class WouldEvict(NamedTuple):
    """What an action under the `report` brake would have done. Nothing has changed in the cluster."""

    eviction: Evict


class Withdraw(NamedTuple):
    """The reason to evict these pods has gone. The cluster already counts them as staying."""

    pods: tuple[PodRef, ...]


class Nominate(NamedTuple):
    """Write `nominatedNodeName`, or clear it where the node is empty. The latest decision for a pod stands."""

    placements: tuple[Placement, ...]


class JobStatus(NamedTuple):
    """Where a job stands. It is yielded when it changes."""

    namespace: str
    name: str
    """Empty for the pods of a namespace that name no group."""
    uid: str | None
    """None if there is no such PodGroup."""
    queue: str | None
    phase: Phase
    running: int
    succeeded: int
    failed: int
    has_minimum: bool
    reason: Reason | None
    """Why the job, or its remaining pods, cannot start."""
    waiting: tuple[tuple[PodRef, Reason], ...]
    """Each pod that has no node, with its own reason or else the job's."""
    promised: tuple[Placement, ...]
    """Those of them that wait for room which is being freed."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class QueueStatus(NamedTuple):
    """Where a queue stands. It is yielded when it changes."""

    name: str
    allocated: Resources
    """With its descendants'."""
    warning: Reason | None


JOBS_BETWEEN_PAUSES = 200
"""In a pass that costs little for each."""


class Pause(NamedTuple):
    """Nothing to report yet. It lets the driver attend to other work during a long search."""


class Sleep(NamedTuple):
    """The last of every cycle. Unless the cluster changes, the next is not needed before `until`."""

    until: float


Decision = Start | Evict | WouldEvict | Withdraw | Nominate | JobStatus | QueueStatus | Pause | Sleep
