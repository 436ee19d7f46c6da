"""What a plugin of the agent is asked, and what it answers."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum, auto
from math import isfinite
from typing import Annotated, Any, Self

from lahar.configurable.arguments import Configurable, Key
from lahar.objects.quantity import describe_amount, parse_amount
from lahar.pressure.samples import Pod, Sample

_PERCENT = re.compile(r"(\d{1,3}(?:\.\d{1,9})?) ?%?", re.ASCII)


class Percent(float):
    """`80` or `80%`."""

    @classmethod
    def parse(cls, text: object) -> Self:
        form = _PERCENT.fullmatch(str(text).strip())
        if form is None or float(form[1]) > 100:
            raise ValueError("a percentage from 0% to 100% is needed")
        return cls(form[1])

    def of(self, total: int) -> int:
        return round(total * self / 100)

    def __str__(self) -> str:
        return f"{self:g}%"


class Threshold:
    """A quantity such as `500Mi`, or a percentage such as `5%`."""

    def __init__(self, text: str) -> None:
        self._text = text = text.strip()
        try:
            self._value = Percent.parse(text) if text.endswith("%") else parse_amount("", text)
        except ValueError:
            raise ValueError("a quantity such as 500Mi, or a percentage from 0% to 100%, is needed") from None

    @classmethod
    def parse(cls, text: object) -> Self:
        return cls(str(text))

    @property
    def quantity(self) -> int | None:
        return None if isinstance(self._value, Percent) else self._value

    def of(self, total: int) -> int:
        return self._value.of(total) if isinstance(self._value, Percent) else self._value

    def __str__(self) -> str:
        return self._text


class Level(IntEnum):
    SOFT = auto()
    """Taints the node."""
    HARD = auto()
    """Also evicts."""


@dataclass(frozen=True, kw_only=True)
class Shortage:
    """A threshold that is met."""

    scope: str
    """What was measured, in words such as "available memory". Each scope of a plugin has its own timers."""
    level: Level
    measured: float
    threshold: float
    relief: Callable[[Pod], float | None]
    """How far the figure would move back if this pod left. None or 0 spares the pod."""
    resource: str = ""
    """That of the figures: it words them, and names the request that a pod's relief is compared with."""
    hold: float = 0
    """Seconds for which the level must last unbroken."""
    lag: float = 0
    """Seconds for which a pod that has gone may still show in the figure."""
    is_urgent: bool = False
    """The node is about to fail: the cluster's budget does not apply, and grace periods are capped."""
    note: str = ""
    batch_only: bool = False
    """Only batch pods may be evicted. The others still share the blame, so no batch pod goes in place of a hog."""

    def __post_init__(self) -> None:
        if not (isinstance(self.scope, str) and isinstance(self.resource, str) and isinstance(self.level, Level)):
            raise TypeError("a Shortage needs a Level, and texts for its scope and its resource")
        _check_numbers(self.measured, self.threshold, self.hold, self.lag)
        if min(self.measured, self.threshold) < 0 and self.resource:
            raise ValueError(f"an amount of {self.resource} cannot be negative")

    @property
    def shortfall(self) -> float:
        return abs(self.measured - self.threshold)

    def describe(self, amount: float) -> str:
        return describe_amount(self.resource, round(amount)) if self.resource else f"{amount:.10g}"

    def __str__(self) -> str:
        side = "under" if self.measured < self.threshold else "over"
        threshold = f"the {self.level.name.lower()} threshold of {self.describe(self.threshold)}"
        note = f" ({self.note})" if self.note else ""
        return f"{self.scope} is {self.describe(self.measured)}, {side} {threshold}{note}"


@dataclass(frozen=True)
class Offender:
    """A pod that should go whatever the state of the node. That is never urgent."""

    pod: Pod
    why: str
    hold: float = 0
    """Seconds for which the pod must be named unbroken."""
    is_forced: bool = False
    """Otherwise it is a candidate, and of all plugins' candidates one at most is asked for in a pass."""

    def __post_init__(self) -> None:
        if not (isinstance(self.pod, Pod) and isinstance(self.why, str)):
            raise TypeError("an Offender needs a pod of the sample, and a text that says why")
        _check_numbers(self.hold)


class Plugin(Configurable):
    """Each hook is a pure function of what it is given."""

    enabled: bool = False
    dry_run: Annotated[bool, Key("dryRun")] = False
    taint: str = ""
    """The key of the `NoSchedule` taint that it raises."""

    def shortages(self, sample: Sample) -> Iterable[Shortage]:
        """The thresholds that are met."""
        return ()

    def offenders(self, sample: Sample) -> Iterable[Offender]:
        return ()

    def rank(self, pod: Pod, shortage: Shortage) -> tuple[Any, ...]:
        """The pod with the lowest key is evicted first. Only pods that the shortage may be blamed on are ranked."""
        held, request = shortage.relief(pod) or 0, pod.request if pod.is_batch else pod.reserved
        over_request = pod.use_over(request, shortage.resource, held)
        return not pod.is_batch, not over_request, pod.priority, pod.is_needed, -over_request, -held


def importance(pod: Pod) -> tuple[bool, int, bool]:
    return not pod.is_batch, pod.priority, pod.is_needed


def _check_numbers(*numbers: float) -> None:
    if not all(map(isfinite, numbers)):
        raise ValueError(f"figures and times must be finite, not {numbers}")
