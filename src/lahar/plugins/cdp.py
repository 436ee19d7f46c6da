"""`cdp`: a pod that has only just started is left to cool down."""

from collections.abc import Sequence
from typing import Annotated

from lahar.plugin import COOLDOWN_KEY, Duration, Key, Pod, Queue, Reason, State
from lahar.plugins.common.alarm import AlarmPlugin


class CoolingDown(Reason, frozen=True):
    """The pod is still within its cooldown time."""

    code = "CoolingDown"

    seconds: float

    def __str__(self) -> str:
        return f"it was bound less than its cooldown of {Duration(self.seconds)} ago"


class Cdp(AlarmPlugin):
    """Guards a running pod for its `volcano.sh/cooldown-time` after it was bound."""

    name = "cdp"
    skips_checks = True

    longest: Annotated[Duration, Key("maxCooldownTime")] = Duration(86_400)
    """The most that a pod's own cooldown time counts as."""

    def guard(self, victims: Sequence[Pod], for_queue: Queue | None) -> Reason | None:
        """Pods within their cooldown time."""
        for pod in victims:
            if pod.state is not State.RUNNING or pod.scheduled is None or not (seconds := _cooldown(pod)):
                continue
            seconds = min(seconds, self.longest)
            if not self._has_passed(pod.scheduled + seconds):
                return CoolingDown(seconds)
        return None


def _cooldown(pod: Pod) -> float | None:
    return Duration.positive(pod.labels.get(COOLDOWN_KEY, pod.shape.annotations.get(COOLDOWN_KEY)))
