"""The contract of the agent's plugins: their hooks, their answers, and the types of their arguments."""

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
    """A percentage in the configuration, written as `80` or `80%`."""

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
    """An amount in the configuration: a quantity such as `500Mi`, or a percentage such as `5%`."""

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
        """The amount that was written, or None if it was a percentage."""
        return None if isinstance(self._value, Percent) else self._value

    def of(self, total: int) -> int:
        """Returns the amount that this threshold stands for, where the whole is `total`."""
        return self._value.of(total) if isinstance(self._value, Percent) else self._value

    def __str__(self) -> str:
        return self._text


class Level(IntEnum):
    """Says how severe a shortage is."""

    SOFT = auto()
    """The agent taints the node."""
    HARD = auto()
    """The agent taints the node and evicts pods."""


@dataclass(frozen=True, kw_only=True)
class Shortage:
    """A plugin's report that a measured figure has crossed a threshold."""

    scope: str
    """This is what was measured, in words such as "available memory". Each scope of a plugin is timed separately."""
    level: Level
    measured: float
    threshold: float
    relief: Callable[[Pod], float | None]
    """Says how far the figure would move back if a pod left. A pod with None or 0 is never evicted for it."""
    resource: str = ""
    """The resource of the figures. It gives their unit, and the request that a pod's relief is compared with."""
    hold: float = 0
    """The seconds for which the level must last without a break before the agent acts."""
    lag: float = 0
    """The seconds for which a pod that has gone may still show in the figure."""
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
    """A plugin's request to evict one pod, whatever the state of the node. Such an eviction is never urgent."""

    pod: Pod
    why: str
    hold: float = 0
    """The seconds for which the plugin must name the pod without a break before it is evicted."""
    is_forced: bool = False
    """Forced offenders are all queued at once. Of all plugins' other offenders, one at most is queued in a pass."""

    def __post_init__(self) -> None:
        if not (isinstance(self.pod, Pod) and isinstance(self.why, str)):
            raise TypeError("an Offender needs a pod of the sample, and a text that says why")
        _check_numbers(self.hold)


class Plugin(Configurable):
    """The base class of the agent's plugins. Each hook must be a pure function of what it is given."""

    enabled: bool = False
    """Whether it runs. Naming it in the file turns this on."""
    dry_run: Annotated[bool, Key("dryRun")] = False
    """Whether it only reports."""
    taint: str = ""
    """The key of its `NoSchedule` taint. An empty one sets none."""

    def shortages(self, sample: Sample) -> Iterable[Shortage]:
        """Returns the thresholds that this sample meets."""
        return ()

    def offenders(self, sample: Sample) -> Iterable[Offender]:
        """Returns the pods that should be evicted whatever the state of the node."""
        return ()

    def rank(self, pod: Pod, shortage: Shortage) -> tuple[Any, ...]:
        """Returns a sort key for a pod that is to blame for the shortage. The lowest key is evicted first."""
        used, request = shortage.relief(pod) or 0, pod.request if pod.is_batch else pod.reserved
        over_request = pod.use_over(request, shortage.resource, used)
        return not pod.is_batch, not over_request, pod.priority, pod.is_needed, -over_request, -used


def importance(pod: Pod) -> tuple[bool, int, bool]:
    """Returns the sort key for offenders, which have no shortage to be ranked by. The lowest is evicted first."""
    return not pod.is_batch, pod.priority, pod.is_needed


def _check_numbers(*numbers: float) -> None:
    if not all(map(isfinite, numbers)):
        raise ValueError(f"figures and times must be finite, not {numbers}")
