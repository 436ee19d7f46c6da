"""Reads the limits that a queue's annotations put on users and on run times, and passes them down the tree."""

import re
from collections.abc import Mapping
from typing import NamedTuple, Self

from lahar.objects.duration import Duration
from lahar.objects.quantity import parse_amount
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.volcano import (
    DEFAULT_RUNTIME_ANNOTATION,
    MAX_PER_USER_ANNOTATION,
    MAX_RUNTIME_ANNOTATION,
    MIN_RUNTIME_ANNOTATION,
)

_AMOUNT = re.compile(r"""["']?([\w./-]+)["']?\s*[=:]\s*["']?([^\s,;"'{}]+)["']?""", re.ASCII)
_BETWEEN_AMOUNTS = re.compile(r"[\s,;{}]*")


class QueueLimits(NamedTuple):
    """The limits of one queue. A run time of None is not stated."""

    per_user: Resources = NOTHING
    min_runtime: float | None = None
    default_runtime: float | None = None
    max_runtime: float | None = None

    @classmethod
    def read(cls, annotations: Mapping[str, str]) -> Self:
        """Returns the limits that these annotations state, or raises ValueError."""
        limits = cls(
            _amounts(annotations.get(MAX_PER_USER_ANNOTATION, "")),
            *(_seconds(annotations, key) for key in (MIN_RUNTIME_ANNOTATION, *_ENDING_JOBS)),
        )
        if 0 in (limits.default_runtime, limits.max_runtime):
            raise ValueError(f"{' and '.join(_ENDING_JOBS)} cannot be zero: remove them to have no time limit")
        return limits

    def below(self, parent: Self) -> Self:
        """Returns the run times that hold under a parent with these. A child cannot raise its parent's maximum."""
        return self._replace(
            min_runtime=parent.min_runtime if self.min_runtime is None else self.min_runtime,
            default_runtime=self.default_runtime or parent.default_runtime,
            max_runtime=min(filter(None, (self.max_runtime, parent.max_runtime)), default=None),
        )

    @property
    def time_limit(self) -> float | None:
        """Returns for how long a job may run that states no run time. It is None if the queue ends no job."""
        return min(filter(None, (self.default_runtime, self.max_runtime)), default=None)


NO_LIMITS = QueueLimits()
_ENDING_JOBS = (DEFAULT_RUNTIME_ANNOTATION, MAX_RUNTIME_ANNOTATION)


def _seconds(annotations: Mapping[str, str], key: str) -> float | None:
    text = annotations.get(key, "").strip()
    try:
        return float(Duration.parse(text)) if text else None
    except ValueError as error:
        raise ValueError(f"{key}: {text!r:.40}: {error}") from error


def _amounts(text: str) -> Resources:
    """Reads `nvidia.com/gpu=16, cpu=256`. The same written as a map of YAML or JSON can mean nothing else."""
    pairs = _AMOUNT.findall(text)
    try:
        if not _BETWEEN_AMOUNTS.fullmatch(_AMOUNT.sub("", text)):
            raise ValueError("amounts such as nvidia.com/gpu=16, cpu=256 are needed")
        if len(dict(pairs)) < len(pairs):
            raise ValueError("a resource is named twice")
        return Resources({name: parse_amount(name, amount) for name, amount in pairs})
    except ValueError as error:
        raise ValueError(f"{MAX_PER_USER_ANNOTATION}: {text!r:.60}: {error}") from error
