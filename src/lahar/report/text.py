"""Words and figures, as every report writes them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import msgspec

_UNITS = (("d", 86_400), ("h", 3_600), ("m", 60), ("s", 1))

Tone = Literal["good", "bad", "wary", "plain"]

COUNTS = frozenset({"Pods"})
"""The columns that hold numbers."""


def printable(text: str) -> str:
    """A name or a message from a file must not be able to move the cursor or start a line of its own."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def abridged(names: Sequence[str], most: int = 4) -> str:
    if len(names) <= most:
        return ", ".join(names)
    return f"{', '.join(names[: most - 1])} and {len(names) - most + 1:,} more"


def roughly(seconds: float) -> str:
    """A time in its largest unit, and the next. `Duration.parse` can read it back."""
    left, parts = max(round(seconds), 0), list[str]()
    for unit, size in _UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"


def as_json(document: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(document)) + b"\n"


class Listing(NamedTuple):
    title: str
    summary: str
    tone: Tone
    columns: Sequence[str]
    rows: Iterable[Sequence[str]]
    """Worded as they are asked for, and once only."""
    length: int
    noun: str = "job"


def spread_over(nodes: Iterable[str]) -> str:
    """Where some pods are, given the node of each."""
    pods_on = sorted(Counter(nodes).items())
    return abridged([node if pods == 1 else f"{node} ({pods})" for node, pods in pods_on])
