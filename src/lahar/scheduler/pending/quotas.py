"""What admitted jobs take of their namespaces' quotas. A namespace is followed from when it is first asked about."""

from collections.abc import Iterable
from typing import NamedTuple

from lahar.cluster import Cluster, Job
from lahar.cluster.charging import already_counted, of_pods
from lahar.framework.views import QuotaUse
from lahar.objects.resources import NOTHING, Resources, Tally
from lahar.objects.volcano import Phase


class _Line(NamedTuple):
    whole: Resources = NOTHING
    uncounted: Resources = NOTHING


class NamespaceUsage:
    def __init__(self, cluster: Cluster) -> None:
        self.totals: dict[str, tuple[Tally, Tally]] = {}
        self._cluster = cluster
        self._changes = cluster.quotas.changes
        self._stale: set[Job] = set()
        self._lines: dict[Job, _Line] = {}

    def note(self, job: Job) -> None:
        if job.namespace in self.totals:
            self._stale.add(job)

    def refresh(self) -> bool:
        """Brings the stale jobs up to date, and says whether a quota may have more room."""
        eased = False
        if self._changes != self._cluster.quotas.changes:
            self._changes, eased = self._cluster.quotas.changes, True
        while self._stale:
            eased |= self._enter(self._stale.pop())
        return eased

    def use(self, namespace: str, key: str, supposed: Iterable[Job]) -> QuotaUse:
        """With these further jobs admitted."""
        if namespace not in self.totals:
            self.totals[namespace] = (Tally(), Tally())
            for job in self._cluster.jobs.values():
                if job.namespace == namespace:
                    self._enter(job)
        lines = [self.totals[namespace], *(_line(job, Phase.INQUEUE) for job in supposed if job.namespace == namespace)]
        return QuotaUse(sum(whole[key] for whole, _ in lines), sum(uncounted[key] for _, uncounted in lines))

    def _enter(self, job: Job) -> bool:
        """Says whether the job now takes less."""
        old, new = self._lines.pop(job, _Line()), _line(job, job.phase)
        if any(new):
            self._lines[job] = new
        for total, before, now in zip(self.totals[job.namespace], old, new, strict=True):
            total.add(before, -1)
            total.add(now)
        return any(before.beyond(now) for before, now in zip(old, new, strict=True))


def _line(job: Job, phase: Phase) -> _Line:
    if phase is Phase.PENDING:
        return _Line(of_pods(job, bound_only=True))
    whole = of_pods(job).at_least(job.spec.quota_resources or NOTHING) if phase is Phase.INQUEUE else of_pods(job)
    return _Line(whole, whole.beyond(already_counted(job)))
