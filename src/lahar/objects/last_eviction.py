"""The record of a job's last eviction, which stays on its PodGroup after the pods and their Events have gone.

The record is for people, and no decision reads it. Whoever may edit the group can write anything there, so a record
that cannot be read is treated as absent, and its text is never trusted.
"""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

import msgspec

LAST_EVICTION_ANNOTATION = "lahar.sh/last-eviction"

_LONGEST_MESSAGE = 300
_LONGEST_ACTION = 63
_LONGEST_RECORD = 4096
_LAST_TIME = 2**35


class LastEviction(msgspec.Struct, frozen=True):
    """The JSON value of the annotation."""

    version: Literal[1]
    time: Annotated[int, msgspec.Meta(ge=0, le=_LAST_TIME)]
    """The API server accepted the eviction at this Unix time."""
    action: Annotated[str, msgspec.Meta(max_length=_LONGEST_ACTION)]
    """This is one of Lahar's, or else the reason in the pod's `DisruptionTarget` condition."""
    message: Annotated[str, msgspec.Meta(max_length=_LONGEST_MESSAGE)]
    """This says why. It begins with the action, and names no job of another namespace."""

    @classmethod
    def of(cls, time: float, action: str, message: str) -> Self:
        """Returns a record that can be read back, whatever these say."""
        action, message = ("".join(c if c.isprintable() else " " for c in text) for text in (action, message))
        return cls(1, max(int(time), 0), action[:_LONGEST_ACTION], message[:_LONGEST_MESSAGE])

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


def last_eviction_in(annotations: Mapping[str, str]) -> LastEviction | None:
    """Returns the record in a PodGroup's annotations, or None if there is none that this release can read."""
    text = annotations.get(LAST_EVICTION_ANNOTATION)
    if text is None or len(text) > _LONGEST_RECORD:
        return None
    try:
        record = msgspec.json.decode(text, type=LastEviction)
    except (msgspec.DecodeError, RecursionError):
        return None
    return record if (record.action + record.message).isprintable() else None
