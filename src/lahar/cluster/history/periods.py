"""The days and months by which usage is added up. They are in UTC, and named as in `2026-01-31` and `2026-01`."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import lru_cache

DAY = 86_400
DAYS_KEPT = 62
MONTHS_KEPT = 13
"""So many days and months are kept before the present ones."""


@lru_cache(maxsize=1024)
def _names_of(day: int) -> tuple[str, str]:
    name = f"{datetime.fromtimestamp(day * DAY, UTC):%Y-%m-%d}"
    return name, name[:7]


def day_of(moment: float) -> str:
    return _names_of(int(moment // DAY))[0]


def month_of(moment: float) -> str:
    return _names_of(int(moment // DAY))[1]


def is_month(period: str) -> bool:
    return period.count("-") == 1


def start_of_month(moment: float, months_earlier: int = 0) -> float:
    date = datetime.fromtimestamp(moment, UTC)
    year, month = divmod(date.year * 12 + date.month - 1 - months_earlier, 12)
    return datetime(year, month + 1, 1, tzinfo=UTC).timestamp()


def end_of_month(moment: float) -> float:
    return start_of_month(start_of_month(moment) + timedelta(days=32).total_seconds())


def is_open(period: str, now: float) -> bool:
    """Returns whether the period has yet to end."""
    return period >= (month_of(now) if is_month(period) else day_of(now))


def is_kept(period: str, now: float) -> bool:
    if is_month(period):
        return period >= month_of(start_of_month(now, MONTHS_KEPT))
    return period >= day_of(now - DAYS_KEPT * DAY)


def split(start: float, end: float) -> Iterator[tuple[str, float]]:
    """Yields each day and each month that the time between overlaps, with the seconds in it.

    Periods that would not be kept at the end are left out.
    """
    if start // DAY == end // DAY:
        for name in _names_of(int(start // DAY)):
            yield name, end - start
        return
    moment = max(start, (end // DAY - DAYS_KEPT) * DAY)
    while moment < end:
        since, moment = moment, min((moment // DAY + 1) * DAY, end)
        yield day_of(since), moment - since
    moment = max(start, start_of_month(end, MONTHS_KEPT))
    while moment < end:
        since, moment = moment, min(end_of_month(moment), end)
        yield month_of(since), moment - since
