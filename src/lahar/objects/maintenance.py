"""Reads and writes a node's maintenance window: two RFC 3339 times, as `START/END`."""

from datetime import UTC, datetime
from math import inf
from typing import NamedTuple, Self

from lahar.objects.meta import Metadata

MAINTENANCE_ANNOTATION = "lahar.sh/maintenance"
"""On a Node: nothing starts there that is expected to run into this window."""

_YEARS = range(1970, 3000)


class Window(NamedTuple):
    """The time for which a node is out of service, in Unix seconds. It includes its start and not its end."""

    start: float
    end: float
    problem: str = ""
    """This says why the annotation cannot be read. The window is then endless, since its author meant some time."""

    @classmethod
    def of(cls, node: Metadata) -> Self | None:
        if not (text := node.annotations.get(MAINTENANCE_ANNOTATION, "").strip()):
            return None
        try:
            start, slash, end = text.partition("/")
            if not slash:
                raise ValueError("two times are needed, as in 2026-01-01T18:00:00Z/2026-01-01T22:00:00Z")
            return cls.between(parse_time(start), parse_time(end))
        except ValueError as error:
            return cls(-inf, inf, f"{MAINTENANCE_ANNOTATION}: {error}")

    @classmethod
    def between(cls, start: float, end: float) -> Self:
        if end <= start:
            raise ValueError("the end must come after the start")
        return cls(start, end)

    @property
    def annotation(self) -> str:
        return f"{format_time(self.start)}/{format_time(self.end)}"

    def __str__(self) -> str:
        start, end = (datetime.fromtimestamp(moment, UTC) for moment in (self.start, self.end))
        day = "" if start.date() == end.date() else f"{end:%Y-%m-%d} "
        return f"{start:%Y-%m-%d %H:%M} to {day}{end:%H:%M} UTC"


def parse_time(text: str) -> float:
    """Returns the Unix time of an RFC 3339 time, or raises ValueError. A zone is needed, or it could mean any."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise ValueError(f"{text!r:.60} is not a time with its zone, such as 2026-01-01T12:00:00Z")
    if moment.year not in _YEARS:
        raise ValueError(f"{text!r:.60} is not in the years {_YEARS[0]} to {_YEARS[-1]}")
    return moment.timestamp()


def format_time(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%dT%H:%M:%SZ}"
