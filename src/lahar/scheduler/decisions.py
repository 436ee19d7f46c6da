"""What a cycle yields. Decisions are plain values: they stay as they are when the cluster moves on."""

from typing import NamedTuple

from lahar.cluster import Pod, Reason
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


class Placement(NamedTuple):
    pod: PodRef
    node: str


class Start(NamedTuple):
    """Bind these pods, which belong together. The cluster already counts them as bound."""

    job: str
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


class Pause(NamedTuple):
    """Nothing to report yet. It lets the driver attend to other work during a long search."""


class Sleep(NamedTuple):
    """The last of every cycle. Unless the cluster changes, the next is not needed before `until`."""

    until: float


Decision = Start | JobStatus | QueueStatus | Pause | Sleep
