"""Notices evictions that go round in a circle, so that they come to an end.

Each eviction has a ground, and yet a few can undo each other. A job may preempt its own queue's GPU job for its CPUs,
that one may reclaim CPUs for which another queue has no share, and so on back to the first. Users' plugins can give any
ground, too. This goes by kinds of pod and not by jobs, as a controller may submit an evicted job under a new name.
"""

from collections.abc import Collection, Iterable
from math import inf
from typing import NamedTuple

from lahar.cluster.job import pause_after
from lahar.cluster.pod import Pod
from lahar.lru import LRU
from lahar.objects.resources import Resources

_KINDS_KEPT = 1000
_FREE_LAPS = 1
"""Two queues may each be owed what the other has, so room may change hands back once."""


class Kind(NamedTuple):
    """Pods of one size, in jobs of one queue and priority."""

    queue: str
    priority: int
    request: Resources


class _History(NamedTuple):
    """What one kind of pod has won and lost by evictions."""

    victims: frozenset[Kind] = frozenset()
    """Pods of these kinds have been evicted for this one."""
    has_lost_since: bool = False
    laps: int = 0
    """So many times it has lost pods, and then evicted those that it had lost them to, or to whom those had."""
    lapped_at: float = -inf


class Circles:
    """Remembers which kinds of pod were evicted for which, for as long as the workload stays as it is."""

    def __init__(self) -> None:
        self.histories: LRU[Kind, _History] = LRU(_KINDS_KEPT)

    def pause_for(self, preemptors: Iterable[Pod], victims: Iterable[Pod]) -> tuple[int, float, float] | None:
        """If this eviction would close a circle yet again, returns the laps so far, and the pause's length and end."""
        lost = _kinds_of(victims) if self.histories else set()
        for kind in sorted(_kinds_of(preemptors) & self.histories.keys(), key=repr):
            _, has_lost_since, laps, lapped_at = self.histories[kind]
            if has_lost_since and laps >= _FREE_LAPS and self._lead_to(lost, kind):
                pause = pause_after(laps - _FREE_LAPS)
                return laps, pause, lapped_at + pause
        return None

    def note_eviction(self, preemptors: Iterable[Pod], victims: Iterable[Pod], now: float) -> None:
        lost = _kinds_of(victims)
        for kind in sorted(_kinds_of(preemptors), key=repr):
            history = self.histories.get(kind, _History())
            if history.has_lost_since and self._lead_to(lost, kind):
                history = history._replace(has_lost_since=False, laps=history.laps + 1, lapped_at=now)
            self.histories.put(kind, history._replace(victims=history.victims | lost))
        for kind in sorted(lost, key=repr):
            self.histories.put(kind, self.histories.get(kind, _History())._replace(has_lost_since=True))

    def note_end(self, pod: Pod) -> None:
        """Forgets the kind of a pod that has ended without being evicted, since such pods are getting somewhere."""
        if self.histories:
            for kind in _kinds_of([pod]):
                self.histories.pop(kind, None)

    def _lead_to(self, kinds: Collection[Kind], goal: Kind) -> bool:
        seen, unseen = set[Kind](), set(kinds)
        while unseen:
            seen.add(kind := unseen.pop())
            if history := self.histories.get(kind):
                if goal in history.victims:
                    return True
                unseen |= history.victims - seen
        return False


def _kinds_of(pods: Iterable[Pod]) -> set[Kind]:
    jobs = {(pod.job, pod.shape) for pod in pods}
    return {Kind(job.queue.name, job.priority, shape.request) for job, shape in jobs if job and job.queue}
