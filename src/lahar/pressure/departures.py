"""Which pods are on their way out, and so will free what they use without another eviction."""

from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from lahar.pressure.pods import Pod

STUCK_AFTER = 30
"""Seconds past its grace period after which nothing more is expected of a pod."""


class _Evicted(NamedTuple):
    pod: Pod
    deadline: float
    is_urgent: bool


class Departures:
    def __init__(self, urgent_grace: float, *, is_dry_run: bool) -> None:
        self.last_eviction = -inf
        self._urgent_grace = urgent_grace
        self._is_dry_run = is_dry_run
        self._evicted: dict[str, _Evicted] = {}

    def record(self, pod: Pod, grace: float, now: float, *, is_urgent: bool) -> None:
        """The watch shows an eviction only later, and that of a dry run never."""
        self._evicted[pod.uid] = _Evicted(pod, now + grace, is_urgent)
        self.last_eviction = now

    def forget_all_but(self, pods: Iterable[Pod], before: float) -> None:
        """A pod that has gone is remembered a little, for the sake of the gang that it broke."""
        if self._evicted:
            uids = {pod.uid for pod in pods}
            self._evicted = {uid: each for uid, each in self._evicted.items() if uid in uids or each.deadline > before}

    def is_leaving(self, pod: Pod, now: float, *, is_urgent: bool) -> bool:
        if self._is_dry_run and pod.uid in self._evicted:
            return True
        deadline = self._deadline(pod)
        return now - STUCK_AFTER < deadline < inf and not (is_urgent and self._is_slow(pod, now))

    def can_be_asked(self, pod: Pod, now: float, *, is_urgent: bool) -> bool:
        """Urgency can also cut short a long grace period that has begun."""
        if self._is_dry_run and pod.uid in self._evicted:
            return False
        return self._deadline(pod) == inf or (is_urgent and self._is_slow(pod, now))

    def has_begun(self, pod: Pod) -> bool:
        return self._deadline(pod) < inf

    def needed_members(self) -> dict[str | None, list[Pod]]:
        """By gang, the pods that were evicted although it needed them."""
        members: dict[str | None, list[Pod]] = {}
        for each in self._evicted.values():
            if each.pod.is_needed:
                members.setdefault(each.pod.gang, []).append(each.pod)
        return members

    def _deadline(self, pod: Pod) -> float:
        return evicted.deadline if (evicted := self._evicted.get(pod.uid)) else pod.deadline

    def _is_slow(self, pod: Pod, now: float) -> bool:
        was_hurried = pod.uid in self._evicted and self._evicted[pod.uid].is_urgent
        return not was_hurried and self._deadline(pod) > now + self._urgent_grace
