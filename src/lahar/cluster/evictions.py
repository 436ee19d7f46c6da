"""The evictions that have been decided but not yet seen, and the count of those of the last hour.

The hourly budget is checked against that count. An annotation on the root queue stores it by the minute, so neither a
restart nor a change of leader renews the budget. A queue is in no namespace, so tenants cannot write to it, and every
snapshot includes it.
"""

from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from lahar.cluster.circles import Circles
from lahar.cluster.job import Job
from lahar.cluster.moves import Moves
from lahar.cluster.pod import Pod, State

ANNOTATION_PREFIX = "evictions.lahar.sh/"
HOUR = 3600

_LONGEST_NAME = 63
_MOST_MINUTES = 200


class _Stored(msgspec.Struct):
    """The JSON value of the annotation."""

    version: Literal[1]
    pods: Annotated[
        dict[Annotated[int, msgspec.Meta(ge=0, le=2**53)], Annotated[int, msgspec.Meta(ge=0)]],
        msgspec.Meta(max_length=_MOST_MINUTES),
    ]
    """This maps the Unix time at which each minute ends to the number of pods evicted in it."""


def encode_count(pods: Mapping[int, int]) -> str:
    return msgspec.json.encode(_Stored(1, dict(sorted(pods.items())))).decode()


class EvictionCount:
    """The number of pods that earlier processes evicted in each minute, as read from the root queue."""

    def __init__(self, scheduler_names: Collection[str] = ()) -> None:
        self.annotation = ANNOTATION_PREFIX + min(scheduler_names, default="")[:_LONGEST_NAME].rstrip(".-")
        """This is the annotation's key. Schedulers with different names keep separate counts."""
        self.pods: Mapping[int, int] = {}
        """This maps the Unix time at which each minute ends to the number of pods evicted in it."""
        self.problem: str | None = None
        """This says why the annotation could not be read."""
        self.is_final = False
        """This is set when the process begins to lead. From then on the annotation only repeats our own count."""

    def read(self, annotations: Mapping[str, str]) -> None:
        if self.is_final:
            return
        self.pods, self.problem = {}, None
        try:
            if self.annotation in annotations:
                self.pods = msgspec.json.decode(annotations[self.annotation], type=_Stored).pods
        except (msgspec.DecodeError, RecursionError) as error:
            self.problem = str(error)

    def within_hour_of(self, now: float) -> int:
        """Returns the count for the last hour. Later minutes count too, as the writer's clock may have been ahead."""
        return sum(pods for minute, pods in self.pods.items() if now - HOUR < minute <= now + HOUR)


@dataclass(slots=True)
class WholeJobEviction:
    """A mark that the evictions of one job's pods share, when either all of the pods must go or none."""

    has_begun: bool = False


@dataclass(slots=True)
class Eviction:
    """The decision to evict one pod."""

    action: str
    asked_by: Job | str
    """This is the preemptor, the name of a shuffle plugin, or `release`."""
    whole: WholeJobEviction | None
    at: float
    was: State
    """The pod returns to this state if the eviction is withdrawn or fails."""


class EvictionTracker:
    """Tracks each eviction from the decision until the watch shows it, and counts those of the last hour.

    It belongs to the cluster and not to the scheduler, so that it outlives a change of configuration.
    """

    def __init__(self) -> None:
        self.queued: dict[Pod, Eviction] = {}
        self.moves: Moves = {}
        """These victims of each job are being moved, and their replacements have yet to come."""
        self.refusals = 0
        self.circles = Circles()
        self.earlier = EvictionCount()
        """This is what earlier processes have evicted."""
        self._carried_out: deque[float] = deque()

    def settle(self, pod: Pod, *, is_evicted: bool) -> None:
        """Takes a pod off the list of queued victims. One that has finished by itself does not count as evicted."""
        if (eviction := self.queued.pop(pod, None)) and is_evicted:
            if eviction.whole:
                eviction.whole.has_begun = True
            if isinstance(eviction.asked_by, Job):
                eviction.asked_by.note_victim(eviction.at)
            self._carried_out.append(eviction.at)
            self.spent(eviction.at)

    def spent(self, now: float) -> int:
        """Returns how many pods have been evicted in the last hour, or are about to be."""
        while self._carried_out and self._carried_out[0] <= now - HOUR:
            self._carried_out.popleft()
        return self.earlier.within_hour_of(now) + len(self._carried_out) + len(self.queued)

    def withdrawable(self) -> dict[Job | str, list[Pod]]:
        """Returns the queued victims by who asked for them, except those of a job that has begun to go whole."""
        by_asker: dict[Job | str, list[Pod]] = {}
        for pod, eviction in self.queued.items():
            if not (eviction.whole and eviction.whole.has_begun):
                by_asker.setdefault(eviction.asked_by, []).append(pod)
        return by_asker
