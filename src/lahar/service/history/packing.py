"""Makes a part of the history fit its ConfigMap, however many users there are."""

from collections import Counter
from itertools import islice

from msgspec.structs import replace

from lahar.cluster.history.usage import OTHERS
from lahar.objects.history import Stored, StoredAccount, StoredTotal
from lahar.objects.quantity import CPU

MOST_BYTES = 900_000
"""A ConfigMap may hold 1 MiB."""
_MOST_ROWS = 16_384
_PROFILES_FOR_A_ROW = 4


def packed_to_fit(stored: Stored) -> bytes:
    """Returns the content, without the smallest users if it would be too large. No queue's totals change by that."""
    rows = _MOST_ROWS
    while len(packed := _cut_to(rows, stored).packed()) > MOST_BYTES and rows:
        rows //= 2
    return packed


def _cut_to(rows: int, stored: Stored) -> Stored:
    return replace(
        stored,
        periods={name: _largest_totals(rows, totals) for name, totals in stored.periods.items()},
        accounts=sorted(stored.accounts, key=_importance, reverse=True)[:rows],
        beginnings=dict(islice(stored.beginnings.items(), rows)),
        run_times=stored.run_times[max(len(stored.run_times) - rows * _PROFILES_FOR_A_ROW, 0) :],
    )


def _importance(account: StoredAccount) -> tuple[bool, bool, tuple[int, int]]:
    return (account.user is None, bool(account.held), _size(account.decayed))


def _size(amounts: dict[str, int]) -> tuple[int, int]:
    """Ranks by devices, and then by CPU."""
    return (sum(amounts.values()) - amounts.get(CPU, 0), amounts.get(CPU, 0))


def _largest_totals(rows: int, totals: list[StoredTotal]) -> list[StoredTotal]:
    if len(totals) <= rows:
        return totals
    ranked, others = sorted(totals, key=lambda each: _size(each.used), reverse=True), dict[str, Counter[str]]()
    for each in ranked[rows:]:
        others.setdefault(each.queue, Counter()).update(each.used)
    return ranked[:rows] + [StoredTotal(queue, OTHERS, dict(used)) for queue, used in others.items()]
