"""The evictions that have been decided and that the watch does not show yet, and how many there have been."""

from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from lahar.cluster.job import Job
from lahar.cluster.pod import Pod, State

ANNOTATION_PREFIX = "evictions.lahar.sh/"
HOUR = 3600

_LONGEST_NAME = 63
_MOST_MINUTES = 200


class _Stored(msgspec.Struct):
    version: Literal[1]
    pods: Annotated[
        dict[Annotated[int, msgspec.Meta(ge=0, le=2**53)], Annotated[int, msgspec.Meta(ge=0)]],
        msgspec.Meta(max_length=_MOST_MINUTES),
    ]
    """By the Unix time at which the minute ends."""


def encode_count(pods: Mapping[int, int]) -> str:
    return msgspec.json.encode(_Stored(1, dict(sorted(pods.items())))).decode()


class EvictionCount:
    def __init__(self, scheduler_names: Collection[str] = ()) -> None:
        self.annotation = ANNOTATION_PREFIX + min(scheduler_names, default="")[:_LONGEST_NAME].rstrip(".-")
        """Schedulers of different names keep separate counts."""
        self.pods: Mapping[int, int] = {}
        """By the Unix time at which the minute ends."""
        self.problem: str | None = None
        """Why the annotation could not be read."""
        self.is_final = False
        """Set when this process begins to lead. From then on the annotation repeats what it has counted itself."""

    def read(self, annotations: Mapping[str, str]) -> None:
        if self.is_final:
            return
        self.pods, self.problem = {}, None
        try:
            if self.annotation in annotations:
                self.pods = msgspec.json.decode(annotations[self.annotation], type=_Stored).pods
        except msgspec.DecodeError as error:
            self.problem = str(error)

    def within_hour_of(self, now: float) -> int:
        """Later minutes count too, since the clock of whoever wrote them may have been ahead."""
        return sum(pods for minute, pods in self.pods.items() if now - HOUR < minute <= now + HOUR)


@dataclass(slots=True)
class WholeJob:
    """Shared by the evictions of one job's pods, when all of them must go or none."""

    has_begun: bool = False


@dataclass(slots=True)
class Eviction:
    action: str
    asked_by: Job | str
    """The claimant, the name of a shuffle plugin, or `release`."""
    whole: WholeJob | None
    at: float
    was: State
    """What the pod goes back to if it is spared."""


class EvictionTracker:
    """It is kept with the cluster, not the scheduler, so that it outlives a change of configuration."""

    def __init__(self) -> None:
        self.queued: dict[Pod, Eviction] = {}
        self.refusals = 0
        self.earlier = EvictionCount()
        """What earlier processes have evicted."""
        self._carried_out: deque[float] = deque()

    def settle(self, pod: Pod, *, is_evicted: bool) -> None:
        """The watch shows the pod leaving. One that has finished by itself is not evicted."""
        if (eviction := self.queued.pop(pod, None)) and is_evicted:
            if eviction.whole:
                eviction.whole.has_begun = True
            if isinstance(eviction.asked_by, Job):
                eviction.asked_by.note_victim(eviction.at)
            self._carried_out.append(eviction.at)
            self.spent(eviction.at)

    def spent(self, now: float) -> int:
        """Pods evicted in the last hour, and pods about to be."""
        while self._carried_out and self._carried_out[0] <= now - HOUR:
            self._carried_out.popleft()
        return self.earlier.within_hour_of(now) + len(self._carried_out) + len(self.queued)

    def withdrawable(self) -> dict[Job | str, list[Pod]]:
        """The queued victims by who asked for them, but for those of a job that has begun to go whole."""
        by_asker: dict[Job | str, list[Pod]] = {}
        for pod, eviction in self.queued.items():
            if not (eviction.whole and eviction.whole.has_begun):
                by_asker.setdefault(eviction.asked_by, []).append(pod)
        return by_asker
