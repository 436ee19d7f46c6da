"""How many pods were evicted in each minute of the last hour, as an annotation on the root queue stores it.

The hourly budget is counted from it, so neither a restart nor a change of leader renews that. A queue is in no
namespace, so tenants cannot write to it, and every snapshot has it.
"""

from collections.abc import Collection, Mapping
from typing import Annotated, Literal

import msgspec

ANNOTATION_PREFIX = "evictions.lahar.sh/"
HOUR = 3600

_LONGEST_NAME = 63
_MOST_MINUTES = 200


class _Stored(msgspec.Struct):
    version: Literal[1]
    pods: Annotated[
        dict[Annotated[int, msgspec.Meta(ge=0, le=2**53)], Annotated[int, msgspec.Meta(ge=0)]],
        msgspec.Meta(max_length=_MOST_MINUTES),
    ]
    """By the Unix time at which the minute ends."""


def encode_count(pods: Mapping[int, int]) -> str:
    return msgspec.json.encode(_Stored(1, dict(sorted(pods.items())))).decode()


class EvictionCount:
    def __init__(self, scheduler_names: Collection[str] = ()) -> None:
        self.annotation = ANNOTATION_PREFIX + min(scheduler_names, default="")[:_LONGEST_NAME].rstrip(".-")
        """Schedulers of different names keep separate counts."""
        self.pods: Mapping[int, int] = {}
        """By the Unix time at which the minute ends."""
        self.problem: str | None = None
        """Why the annotation could not be read."""
        self.is_final = False
        """Set when this process begins to lead. From then on the annotation repeats what it has counted itself."""

    def read(self, annotations: Mapping[str, str]) -> None:
        if self.is_final:
            return
        self.pods, self.problem = {}, None
        try:
            if self.annotation in annotations:
                self.pods = msgspec.json.decode(annotations[self.annotation], type=_Stored).pods
        except msgspec.DecodeError as error:
            self.problem = str(error)

    def within_hour_of(self, now: float) -> int:
        """Later minutes count too, since the clock of whoever wrote them may have been ahead."""
        return sum(pods for minute, pods in self.pods.items() if now - HOUR < minute <= now + HOUR)
