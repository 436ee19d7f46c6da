"""The small parts that all reports share: safe text, short lists, durations, JSON and listings."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import msgspec

_UNITS = (("d", 86_400), ("h", 3_600), ("m", 60), ("s", 1))

Tone = Literal["good", "bad", "wary", "plain"]

COUNTS = frozenset({"Pods", "Jobs running", "Jobs waiting"})
"""The titles of the columns that hold numbers, and so are aligned to the right."""


def printable(text: str) -> str:
    """Escapes control characters, so that a name from a file cannot move the cursor or start a line of its own."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def spreadsheet_text(name: str) -> str:
    """Keeps a spreadsheet from taking a name for a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def abridged(names: Sequence[str], most: int = 4) -> str:
    """Joins the names with commas. If there are more than `most`, it names the first few and counts the rest."""
    if len(names) <= most:
        return ", ".join(names)
    return f"{', '.join(names[: most - 1])} and {len(names) - most + 1:,} more"


def roughly(seconds: float) -> str:
    """Writes a duration in its two largest units, such as `1h30m`. `Duration.parse` can read it back."""
    left, parts = max(round(seconds), 0), list[str]()
    for unit, size in _UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"


def as_json(document: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(document)) + b"\n"


class Best(str):
    """The text of a cell that holds the better value of a comparison. A page marks it."""

    __slots__ = ()


class Listing(NamedTuple):
    """Rows of text under a heading. A terminal shows the first few, and a page shows them all."""

    title: str
    summary: str
    tone: Tone
    columns: Sequence[str]
    rows: Iterable[Sequence[str]]
    """The rows may be a generator, which words only those that are shown and can be read only once."""
    length: int
    noun: str = "job"


def spread_over(nodes: Iterable[str]) -> str:
    """Says where some pods are, given the node of each, as in `gpu-1 (2), gpu-2`."""
    pods_on = sorted(Counter(nodes).items())
    return abridged([node if pods == 1 else f"{node} ({pods})" for node, pods in pods_on])
