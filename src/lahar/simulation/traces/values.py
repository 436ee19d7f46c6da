"""Numbers, lengths of time and dates, as a trace or an annotation has them. A bad one raises ValueError."""

import re
from collections.abc import Callable
from datetime import UTC, datetime

from lahar import limits
from lahar.objects.duration import Duration
from lahar.simulation.traces.rows import MOST_SECONDS

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_DATE = re.compile(r"\d{4}[-/]\d\d[-/]\d\d", re.ASCII)
YEARS = range(1971, 2200)

_EITHER_WAY = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(?!\d)[^.,]*", re.ASCII)
_MARKED = re.compile(
    r"(?P<whole>\d+|[1-9]\d{0,2}(?P<mark>[,. '\xa0\u202f])\d{3}(?:(?P=mark)\d{3})*)"
    r"(?:(?!(?P=mark))[.,](?P<fraction>\d+))?(?P<unit>[A-Za-z]*|[eE][+-]?\d+)",
    re.ASCII,
)


def plain_number(text: str, *, point_may_group: bool) -> str:
    """`1.234,5` and `1,234.5` as `1234.5`. What is no such number stays as it is."""
    if doubt := _EITHER_WAY.fullmatch(text):
        if doubt[1] == "." and not point_may_group:
            return text
        mark = "comma" if doubt[1] == "," else "point"
        raise ValueError(f"its {mark} could mark decimals or thousands; write 1500, or 1.5 or 1.5000")
    if not (parts := _MARKED.fullmatch(text)):
        return text
    whole = parts["whole"].replace(parts["mark"] or " ", "")
    return f"{whole}.{parts['fraction']}{parts['unit']}" if parts["fraction"] else whole + parts["unit"]


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (_NUMBER.fullmatch(text) and least <= (number := float(text)) <= most and number.is_integer()):
            raise ValueError(f"a whole number from {least:,} to the limit of {most:,} is needed")
        return int(number)

    return parse


def seconds(text: str) -> float:
    try:
        number = float(text) if _NUMBER.fullmatch(text) else Duration.parse(text)
    except ValueError:
        raise ValueError("seconds are needed, or a duration such as 10m or 1h30m") from None
    if not 0 <= number <= MOST_SECONDS:
        raise ValueError(f"a time from 0 to the limit of {limits.TRACE_YEARS} years is needed")
    return round(float(number), 3)


def is_date(text: str) -> bool:
    return _DATE.match(text) is not None


def moment(text: str) -> float:
    """Without a zone it is in UTC."""
    try:
        date = datetime.fromisoformat(text.replace("/", "-")) if is_date(text) else None
    except ValueError:
        date = None
    if date is None:
        raise ValueError("a date and time such as 2026-01-31 14:00:00 is needed, with the year first")
    if date.year not in YEARS:
        raise ValueError(f"a year from {YEARS[0]} to {YEARS[-1]} is needed")
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
