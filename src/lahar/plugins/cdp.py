"""`cdp`: a pod that has only just started is left to cool down."""

from collections.abc import Sequence
from math import inf
from typing import Annotated

from lahar.plugin import Duration, Key, Overview, Plugin, Pod, Queue, Reason, State
from lahar.plugins.internals import COOLDOWN_KEY


class CoolingDown(Reason, frozen=True):
    code = "CoolingDown"

    seconds: float

    def __str__(self) -> str:
        return f"it was bound less than its cooldown of {Duration(self.seconds)} ago"


class Cdp(Plugin):
    """Guards a running pod for its `volcano.sh/cooldown-time` after it was bound."""

    name = "cdp"

    longest: Annotated[Duration, Key("maxCooldownTime")] = Duration(86_400)
    """The most that a pod's own cooldown time counts as."""

    def __init__(self, **arguments: object) -> None:
        super().__init__(**arguments)
        # They outlast the cycle, because a claimant that failed does not ask again until it is woken.
        self._awaited_ends: set[float] = set()

    def begin(self, cluster: Overview) -> None:
        self._now = cluster.now
        self._awaited_ends = {end for end in self._awaited_ends if end > cluster.now}

    def next_change(self) -> float:
        return min(self._awaited_ends, default=inf)

    def guard(self, victims: Sequence[Pod], for_queue: Queue | None) -> Reason | None:
        """Pods within their cooldown time."""
        for pod in victims:
            if pod.state is not State.RUNNING or pod.scheduled is None or not (seconds := _cooldown(pod)):
                continue
            seconds = min(seconds, self.longest)
            if (end := pod.scheduled + seconds) > self._now:
                self._awaited_ends.add(end)
                return CoolingDown(seconds)
        return None


def _cooldown(pod: Pod) -> float | None:
    return Duration.positive(pod.labels.get(COOLDOWN_KEY, pod.shape.annotations.get(COOLDOWN_KEY)))
