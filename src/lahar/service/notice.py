"""What a condition or an Event says."""

from typing import NamedTuple, Self

from lahar.cluster import Reason
from lahar.objects import Unreadable
from lahar.scheduler.reasons import Invalid

_MOST_BYTES = 1024
"""The API refuses an Event with a longer note."""

_ELLIPSIS = "..."


class Notice(NamedTuple):
    reason: str
    message: str

    @classmethod
    def of(cls, reason: Reason) -> Self:
        return cls(reason.code, _cut(str(reason)))

    @classmethod
    def of_unreadable(cls, item: Unreadable) -> Self:
        return cls.of(Invalid(item.kind.api.kind, item.metadata.name, item.problem))


def _cut(text: str) -> str:
    encoded = text.encode()
    if len(encoded) <= _MOST_BYTES:
        return text
    return encoded[: _MOST_BYTES - len(_ELLIPSIS)].decode(errors="ignore") + _ELLIPSIS
