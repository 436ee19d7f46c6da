"""The evictions that have been decided and that the watch does not show yet, and how many there have been."""

from collections import deque
from dataclasses import dataclass

from lahar.cluster.eviction_count import HOUR, EvictionCount
from lahar.cluster.job import Job
from lahar.cluster.pod import Pod
from lahar.cluster.states import State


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


class Evictions:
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
