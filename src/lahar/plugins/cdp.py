"""`cdp`: a pod that has only just started is left to cool down."""

from collections.abc import Sequence
from math import inf

from lahar.plugin import Duration, Overview, Plugin, Pod, Queue, Reason, State

_COOLDOWN_KEY = "volcano.sh/cooldown-time"


class CoolingDown(Reason, frozen=True):
    code = "CoolingDown"

    seconds: float

    def __str__(self) -> str:
        return f"it was bound less than its cooldown of {Duration(self.seconds)} ago"


class Cdp(Plugin):
    """Guards a running pod for its `volcano.sh/cooldown-time` after it was bound."""

    name = "cdp"

    def begin(self, cluster: Overview) -> None:
        self._now, self._next_end = cluster.now, inf

    def next_change(self) -> float:
        return self._next_end

    def guard(self, victims: Sequence[Pod], for_queue: Queue | None) -> Reason | None:
        """Pods within their cooldown time."""
        for pod in victims:
            seconds = _cooldown(pod)
            if (
                seconds
                and pod.state is State.RUNNING
                and pod.scheduled is not None
                and self._now < pod.scheduled + seconds
            ):
                self._next_end = min(self._next_end, pod.scheduled + seconds)
                return CoolingDown(seconds)
        return None


def _cooldown(pod: Pod) -> float:
    stated = pod.labels.get(_COOLDOWN_KEY, pod.shape.annotations.get(_COOLDOWN_KEY))
    try:
        return Duration.parse(stated) if stated else 0
    except ValueError:
        return 0
