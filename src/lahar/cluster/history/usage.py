"""Counts what each user has used in each queue: in all for each period, and decayed, so that the past fades.

Decayed usage is a moving average of what was held. Whoever holds 8 GPUs for long enough has a usage of 8, which halves
with each half-life after they stop. As it is in the resource's own unit, it keeps its meaning if the half-life changes.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from math import inf

from lahar.cluster.history import periods
from lahar.cluster.label_charges import gpus_in
from lahar.cluster.queue import Queue
from lahar.objects.history import Stored, StoredAccount, StoredTotal
from lahar.objects.quantity import CPU, MODEL_PREFIX
from lahar.objects.resources import Resources, Tally

GPUS = "nvidia.com/gpu"
"""Usage under this name is of all GPUs, in thousandths: whole ones, shares of cards, and the devices of claims."""
HALF_LIFE = 4 * 3600.0
OTHERS = "(others)"
"""If users are too many to store, the smallest are added up under this name, which no label can have."""

UNKNOWN_QUEUE = "(none)"
"""Usage and metrics have this name for all queues that do not exist, since a tenant can make up any number."""

_FINER = 1000

Totals = dict[tuple[str, str], Counter[str]]
"""For each queue and user, this has the amounts times seconds of CPU and of each model of GPU."""


@dataclass(slots=True)
class Account:
    """What one user, or one whole queue, holds now and has held lately."""

    as_of: float
    held: Tally = field(default_factory=Tally)
    decayed: dict[str, float] = field(default_factory=dict)


class Usage:
    """Has an account for each queue and for each of its users, and their totals in each period."""

    def __init__(self) -> None:
        self.now = 0.0
        self.half_life = HALF_LIFE
        self.since = -inf
        """Nothing before this time is added to a period. Earlier use only counts towards decayed usage."""
        self.accounts: dict[tuple[str, str | None], Account] = {}
        self.periods: dict[str, Totals] = {}

    def decayed(self, queue: str, user: str | None, resource: str, now: float | None = None) -> float:
        """Returns the decayed usage of a user in a queue, or of the whole queue if the user is None."""
        if (account := self.accounts.get((queue, user))) is None:
            return 0
        held = account.held[resource]
        return held + (account.decayed.get(resource, 0) - held) * self._left_after((now or self.now) - account.as_of)

    def held(self, queue: str, user: str | None, resource: str) -> int:
        account = self.accounts.get((queue, user))
        return account.held[resource] if account else 0

    def this_month(self, now: float) -> Totals:
        """Returns the month's totals up to this time, and changes nothing, so it may be called during a cycle."""
        totals = {key: used.copy() for key, used in self.periods.get(periods.month_of(now), {}).items()}
        start = max(periods.start_of_month(now), self.since)
        for (queue, user), account in self.accounts.items():
            if user is not None and account.held and (seconds := now - max(account.as_of, start)) > 0:
                used = {name: round(amount * seconds) for name, amount in _accounted(account.held)}
                totals.setdefault((queue, user), Counter()).update(used)
        return totals

    def change(self, queue: str, user: str, amounts: Mapping[str, int], sign: int) -> None:
        """Notes that from now on the user holds so much more (sign 1), or less (-1)."""
        for key in ((queue, user), (queue, None)):
            self._current(*key).held.add(amounts, sign)

    def charge_past(self, queue: str, user: str, amounts: Mapping[str, int], start: float, end: float) -> None:
        """Adds use between two times that have passed."""
        weight = self._left_after(self.now - end) - self._left_after(self.now - start)
        for key in ((queue, user), (queue, None)):
            decayed = self._current(*key).decayed
            for name, amount in amounts.items():
                decayed[name] = decayed.get(name, 0) + amount * weight
        self._add_to_periods(queue, user, amounts, start, end)

    def bring_up_to_date(self) -> Iterator[None]:
        """Charges one account a step up to the present, and drops what has faded or is too old to keep."""
        for key in list(self.accounts):
            account = self._current(*key)
            account.decayed = {name: amount for name, amount in account.decayed.items() if amount * _FINER >= 1}
            if not (account.held or account.decayed):
                del self.accounts[key]
            yield
        self.periods = {name: totals for name, totals in self.periods.items() if periods.is_kept(name, self.now)}

    def _current(self, queue: str, user: str | None) -> Account:
        """Returns the account, charged up to the present."""
        account = self.accounts.get((queue, user)) or self.accounts.setdefault((queue, user), Account(self.now))
        if account.as_of < self.now:
            held, decayed, left = account.held, account.decayed, self._left_after(self.now - account.as_of)
            for name in held.keys() | decayed.keys():
                decayed[name] = held[name] + (decayed.get(name, 0) - held[name]) * left
            if held and user is not None:
                self._add_to_periods(queue, user, held, account.as_of, self.now)
            account.as_of = self.now
        return account

    def _left_after(self, seconds: float) -> float:
        return float(2.0 ** (-max(seconds, 0) / self.half_life))

    def _add_to_periods(self, queue: str, user: str, amounts: Mapping[str, int], start: float, end: float) -> None:
        counted = _accounted(amounts)
        if counted and end > self.since:
            for period, seconds in periods.split(max(start, self.since), end):
                totals = self.periods.setdefault(period, {})
                used = totals.get((queue, user)) or totals.setdefault((queue, user), Counter())
                for name, amount in counted:
                    used[name] += round(amount * seconds)

    # These methods convert to and from the stored form.

    def stored_accounts(self) -> Iterator[StoredAccount]:
        for (queue, user), account in list(self.accounts.items()):
            decayed = {name: round(amount * _FINER) for name, amount in account.decayed.items()}
            yield StoredAccount(queue, user, dict(account.held), decayed)

    def restore(self, stored: Stored, until: float) -> None:
        """Replaces everything by what was stored, and charges what was held then up to `until`, but no further."""
        as_of, self.now, self.since = min(stored.as_of, until), until, stored.since
        self.periods = {name: totals_of(rows) for name, rows in stored.periods.items()}
        self.accounts = {}
        for each in stored.accounts:
            decayed = {name: amount / _FINER for name, amount in each.decayed.items()}
            self.accounts[each.queue, each.user] = Account(as_of, Tally(each.held), decayed)
            self._current(each.queue, each.user).held.clear()


def _accounted(amounts: Mapping[str, int]) -> list[tuple[str, int]]:
    """Returns the amounts that periods add up: CPU, and each model of GPU. A GPU of no known model has no name."""
    return [(name, amount) for name, amount in amounts.items() if name == CPU or name.startswith(MODEL_PREFIX)]


def totals_of(rows: Iterable[StoredTotal]) -> Totals:
    totals: Totals = {}
    for row in rows:
        totals.setdefault((row.queue, row.user), Counter()).update(row.used)
    return totals


def stored_totals(totals: Totals) -> list[StoredTotal]:
    return [StoredTotal(queue, user, dict(used)) for (queue, user), used in totals.items()]


def shares_among_siblings(queues: Iterable[Queue], resource: str) -> dict[Queue, float]:
    """Returns each queue's part of its parent's share. It goes by `deserved` if any sibling has one, or weight."""
    by_parent: defaultdict[Queue | None, list[Queue]] = defaultdict(list)
    for queue in queues:
        by_parent[queue.ancestors[0] if queue.ancestors else None].append(queue)
    shares = {}
    for siblings in by_parent.values():
        parts = [queue.deserved[resource] for queue in siblings]
        parts = parts if any(parts) else [max(queue.weight, 1) for queue in siblings]
        whole = sum(parts)
        shares.update({queue: part / whole for queue, part in zip(siblings, parts, strict=True)})
    return shares


def amount_asked(request: Resources, resource: str) -> int:
    """Returns how much of a resource a request is, in the unit in which usage is counted."""
    return gpus_in(request) if resource == GPUS else request[resource]
