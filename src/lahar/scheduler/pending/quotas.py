"""Keeps count of what admitted jobs take of their namespaces' ResourceQuotas."""

from collections.abc import Iterable
from typing import NamedTuple

from lahar.cluster import Cluster, Job
from lahar.cluster.charging import already_counted, of_pods
from lahar.framework.views import QuotaUse
from lahar.objects.resources import NOTHING, Resources, Tally
from lahar.objects.volcano import Phase


class _Entry(NamedTuple):
    """Says what one job takes of a quota in all, and how much of that the quota's own status does not count yet."""

    whole: Resources = NOTHING
    uncounted: Resources = NOTHING


class NamespaceUsage:
    """Sums up the jobs of each namespace, from the time that a plugin first asks about it."""

    def __init__(self, cluster: Cluster) -> None:
        self.totals: dict[str, tuple[Tally, Tally]] = {}
        self._cluster = cluster
        self._changes = cluster.quotas.changes
        self._stale: set[Job] = set()
        self._entries: dict[Job, _Entry] = {}

    def note(self, job: Job) -> None:
        if job.namespace in self.totals:
            self._stale.add(job)

    def refresh(self) -> bool:
        """Brings the stale jobs up to date, and returns whether a quota may have more room."""
        has_more_room = False
        if self._changes != self._cluster.quotas.changes:
            self._changes, has_more_room = self._cluster.quotas.changes, True
        while self._stale:
            has_more_room |= self._enter(self._stale.pop())
        return has_more_room

    def use(self, namespace: str, key: str, supposed: Iterable[Job]) -> QuotaUse:
        """Returns the use of one of the namespace's quotas, with these further jobs admitted."""
        if namespace not in self.totals:
            self.totals[namespace] = (Tally(), Tally())
            for job in self._cluster.jobs.values():
                if job.namespace == namespace:
                    self._enter(job)
        entries = [
            self.totals[namespace],
            *(_entry(job, Phase.INQUEUE) for job in supposed if job.namespace == namespace),
        ]
        return QuotaUse(sum(whole[key] for whole, _ in entries), sum(uncounted[key] for _, uncounted in entries))

    def _enter(self, job: Job) -> bool:
        """Updates the job's entry, and returns whether it now takes less."""
        old, new = self._entries.pop(job, _Entry()), _entry(job, job.phase)
        if any(new):
            self._entries[job] = new
        for total, before, now in zip(self.totals[job.namespace], old, new, strict=True):
            total.add(before, -1)
            total.add(now)
        return any(before.beyond(now) for before, now in zip(old, new, strict=True))


def _entry(job: Job, phase: Phase) -> _Entry:
    if phase is Phase.PENDING or job.hold is not None:
        return _Entry(of_pods(job, bound_only=True))
    whole = of_pods(job).at_least(job.spec.quota_resources or NOTHING) if phase is Phase.INQUEUE else of_pods(job)
    return _Entry(whole, whole.beyond(already_counted(job)))
