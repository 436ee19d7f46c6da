"""The text of a condition or an Event. It is apart from `events.py` so that it can be used without a client."""

from typing import NamedTuple, Self

_MOST_BYTES = 1024
"""The API refuses an Event with a longer note."""

_ELLIPSIS = "..."


class Notice(NamedTuple):
    """A reason in one word, for programs, and a message for people."""

    reason: str
    message: str

    @classmethod
    def cut_to_fit(cls, reason: str, text: str) -> Self:
        encoded = text.encode()
        if len(encoded) <= _MOST_BYTES:
            return cls(reason, text)
        return cls(reason, encoded[: _MOST_BYTES - len(_ELLIPSIS)].decode(errors="ignore") + _ELLIPSIS)
