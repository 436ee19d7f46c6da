"""Adds up who used how much in a period, and sets their decayed usage beside their share."""

import csv
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from io import StringIO
from math import prod
from typing import NamedTuple, Self

from lahar.cluster import Cluster, Queue
from lahar.cluster.history import periods
from lahar.cluster.history.usage import GPUS, Totals, shares_among_siblings
from lahar.cluster.label_charges import WHOLE_GPU
from lahar.objects.quantity import CPU, MODEL_PREFIX
from lahar.report.text import as_json, spreadsheet_text

_AN_HOUR = WHOLE_GPU * 3600
"""One CPU or one GPU for an hour comes to this much in the totals."""


class UsageRow(NamedTuple):
    """The figures of one user in one queue, or of a queue with all those below it."""

    queue: str
    user: str | None
    parent: str | None
    depth: int
    used: Mapping[str, int]
    decayed: float
    """This is its part of the whole cluster's decayed usage."""
    share: float
    """This is the part that would be fair. A queue's is divided evenly among the users who have any usage or job."""

    @property
    def cpu_hours(self) -> float:
        return round(self.used.get(CPU, 0) / _AN_HOUR, 4)

    @property
    def gpu_hours(self) -> float:
        return round(sum(amount for name, amount in self.used.items() if name != CPU) / _AN_HOUR, 4)

    @property
    def gpu_hours_by_model(self) -> dict[str, float]:
        named = {name.removeprefix(MODEL_PREFIX): amount for name, amount in self.used.items() if name != CPU}
        return {model: round(amount / _AN_HOUR, 4) for model, amount in sorted(named.items()) if model}


class UsageReport(NamedTuple):
    """The rows in the order of the tree, each queue followed by its users."""

    first_day: str
    last_day: str
    recorded_since: str | None
    """This is given if the history began within the period."""
    resource: str
    """Decayed usage and shares are of this: GPUs, unless nobody has used any."""
    half_life: float
    rows: Sequence[UsageRow]

    @classmethod
    def of(cls, cluster: Cluster, start: float, end: float) -> Self:
        """Reports on whole days, from `start` up to `end`. Raises ValueError if some of them are no longer kept."""
        history, usage = cluster.history, cluster.history.usage
        for _ in usage.bring_up_to_date():
            pass
        known, totals = usage.periods | history.archived, Totals()
        for period in _periods_between(start, min(end, usage.now + periods.DAY), usage.now):
            for key, used in known.get(period, {}).items():
                totals.setdefault(key, Counter()).update(used)
        resource = (
            GPUS if any(account.decayed.get(GPUS) or account.held[GPUS] for account in usage.accounts.values()) else CPU
        )
        since = periods.day_of(usage.since) if usage.since > start else None
        days = (periods.day_of(start), periods.day_of(min(end - 1, usage.now)))
        return cls(*days, since, resource, usage.half_life, list(_Rows(cluster, totals, resource)))

    def only(self, queues: Collection[str], users: Collection[str]) -> Self:
        """Keeps the rows of these branches and users. With users, no queue has a row of its own."""
        wanted, rows = set(queues), []
        for row in self.rows:
            if row.parent in wanted:
                wanted.add(row.queue)
            if (not queues or row.queue in wanted) and (not users or row.user in users):
                rows.append(row)
        return self._replace(rows=rows)

    @property
    def models(self) -> list[str]:
        return sorted({model for row in self.rows for model in row.gpu_hours_by_model})


def _periods_between(start: float, end: float, now: float) -> Iterator[str]:
    """Yields a month wherever all of it so far is wanted, and days for the rest."""
    while start < end:
        month_ends = periods.end_of_month(start)
        is_whole = start == periods.start_of_month(start) and min(month_ends, now) <= end
        period = periods.month_of(start) if is_whole else periods.day_of(start)
        if not periods.is_kept(period, now):
            raise ValueError(
                f"{period} is no longer kept: the history has the last {periods.DAYS_KEPT} days,"
                f" and the last {periods.MONTHS_KEPT} months as whole months"
            )
        yield period
        start = month_ends if is_whole else start + periods.DAY


class _Rows:
    """Walks the tree. A queue that has been deleted keeps its usage, and stands alone with no share."""

    def __init__(self, cluster: Cluster, totals: Totals, resource: str) -> None:
        usage = cluster.history.usage
        self._queues = {name: queue for name, queue in cluster.queues.items() if queue.exists}
        self._shares = shares_among_siblings(self._queues.values(), resource)
        self._totals = totals
        self._decayed = {
            (queue, user): usage.decayed(queue, user, resource) for queue, user in usage.accounts if user is not None
        }
        self._all_decayed = sum(self._decayed.values()) or 1
        self._active: defaultdict[str, set[str]] = defaultdict(set)
        waiting = ((job.queue.name, job.user) for job in cluster.jobs.values() if job.queue and job.demand)
        for queue, user in (*(key for key, amount in self._decayed.items() if amount), *waiting):
            self._active[queue].add(user)
        self._users = defaultdict[str, set[str]](set, {queue: set(users) for queue, users in self._active.items()})
        for queue, user in totals:
            self._users[queue].add(user)
        self._children: defaultdict[str | None, list[str]] = defaultdict(list)
        for name in sorted(self._queues.keys() | self._users.keys()):
            self._children[_parent_of(self._queues.get(name))].append(name)

    def __iter__(self) -> Iterator[UsageRow]:
        for name in self._children[None]:
            yield from self._branch(name, None, 0)

    def _branch(self, name: str, parent: str | None, depth: int) -> list[UsageRow]:
        """Returns the rows of a queue and of all below it, or none if nobody has used any of them."""
        queue, active = self._queues.get(name), self._active[name]
        share = prod(self._shares[each] for each in (queue, *queue.ancestors)) if queue else 0
        users = [
            UsageRow(
                name,
                user,
                parent,
                depth + 1,
                self._totals.get((name, user), {}),
                self._decayed.get((name, user), 0) / self._all_decayed,
                share / len(active) if user in active else 0,
            )
            for user in sorted(self._users[name])
        ]
        below = [row for child in self._children[name] for row in self._branch(child, name, depth + 1)]
        used, counted = Counter[str](), [row for row in (*users, *below) if row.user is not None]
        for row in counted:
            used.update(row.used)
        own = UsageRow(name, None, parent, depth, used, sum(row.decayed for row in counted), share)
        return [own, *users, *below] if counted else []


def _parent_of(queue: Queue | None) -> str | None:
    """A queue whose parents form a loop stands alone."""
    parent = queue.ancestors[0] if queue and queue.ancestors else None
    return parent.name if parent and queue not in parent.ancestors else None


def usage_as_json(report: UsageReport) -> bytes:
    def described(row: UsageRow) -> dict[str, object]:
        hours = {"gpuHours": row.gpu_hours, "cpuHours": row.cpu_hours, "gpuHoursByModel": row.gpu_hours_by_model}
        return hours | {"decayedUsage": round(row.decayed, 6), "share": round(row.share, 6)}

    return as_json(
        {
            "firstDay": report.first_day,
            "lastDay": report.last_day,
            "recordedSince": report.recorded_since,
            "resource": report.resource,
            "halfLifeSeconds": report.half_life,
            "queues": [
                {"name": row.queue, "parent": row.parent, **described(row)} for row in report.rows if row.user is None
            ],
            "users": [
                {"name": row.user, "queue": row.queue, **described(row)} for row in report.rows if row.user is not None
            ],
        }
    )


def usage_as_csv(report: UsageReport) -> bytes:
    """Has only the rows of users, so that a column can be added up."""
    text, models = StringIO(), report.models
    writer = csv.writer(text, lineterminator="\n")
    by_model = [f"gpu_hours:{model}" for model in models]
    writer.writerow(["queue", "user", "gpu_hours", "cpu_hours", "decayed_usage", "share", *by_model])
    for row in report.rows:
        if row.user is not None:
            figures = [row.gpu_hours, row.cpu_hours, round(row.decayed, 6), round(row.share, 6)]
            hours = row.gpu_hours_by_model
            writer.writerow(
                [
                    spreadsheet_text(row.queue),
                    spreadsheet_text(row.user),
                    *figures,
                    *(hours.get(each, 0) for each in models),
                ]
            )
    return text.getvalue().encode()
