"""The live cluster as a page.

Only a leader knows why jobs wait. A standby quotes the reasons that the leader has written on the PodGroups, and `lahar
run --dry-run` quotes its latest plan.
"""

import time
from collections.abc import Iterator

from lahar.cluster import Job, Reason
from lahar.cluster.podgroups import podgroup_of
from lahar.objects.meta import find_condition
from lahar.report.cluster_status import ClusterStatus
from lahar.report.pages.cluster import Heading, cluster_page
from lahar.report.pages.rendering import LIVE_POLICY
from lahar.scheduler import Scheduler
from lahar.scheduler.model.reasons import NotTried
from lahar.service.dependencies import Dependencies
from lahar.service.outage import Outage
from lahar.service.shadow.plan import Act, Intent, ShadowPlan
from lahar.service.status.groups import UNSCHEDULABLE

__all__ = ["LIVE_POLICY", "StatusPage"]

_LEADER = Heading("Leader", "This process schedules the cluster.")
_STANDBY = Heading("Standby", "Another process schedules the cluster. The reasons are those that it has written.")
_DRY_RUN = Heading("Dry run", "Another scheduler acts. The reasons say what Lahar would do with the jobs that wait.")


class _QuotedReason(Reason, frozen=True):
    """A reason of which only the code and the words are known."""

    kind: str
    message: str

    @property
    def code(self) -> str:  # type: ignore[override]
        return self.kind

    def __str__(self) -> str:
        return self.message


class StatusPage:
    """One rendering of the page. It is read between cycles, and then drawn while cycles go on."""

    def __init__(self, dependencies: Dependencies, viewpoint: Scheduler | ShadowPlan | None) -> None:
        self.html = bytearray()
        self._cluster, self._viewpoint = dependencies.cluster, viewpoint
        self._status = ClusterStatus(time.time())
        configuration = dependencies.source.current.configuration
        self._scheduler = (
            viewpoint
            if isinstance(viewpoint, Scheduler)
            else Scheduler(configuration, zone=None, on_plugin_failure=lambda *_: None)
        )

    def survey(self) -> Iterator[None]:
        """Finds the jobs that wait, unless the leader's cycles have. The cluster must not change meanwhile."""
        if self._scheduler is not self._viewpoint:
            yield from (None for _ in self._scheduler.survey(self._cluster, self._status.now))

    def read(self) -> Iterator[None]:
        """Reads the cluster, which may change between two steps but not before the first."""
        return self._status.take(self._cluster, self._scheduler, self._reason_of)

    def draw(self, outage: Outage | None) -> Iterator[None]:
        """During an outage the page bears the time at which Lahar last knew the cluster, and not the present one."""
        heading = {Scheduler: _LEADER, ShadowPlan: _DRY_RUN, type(None): _STANDBY}[type(self._viewpoint)]
        if outage:
            self._status.now = min(outage.since, self._status.now)
            heading = heading._replace(warning=str(outage))
        for piece in cluster_page(heading._replace(is_live=True), self._status):
            self.html += piece.encode()
            yield

    def _reason_of(self, job: Job) -> Reason | None:
        if (reason := self._scheduler.reason_of(job)) is None:
            return None
        match self._viewpoint:
            case ShadowPlan(intents=intents, reasons=reasons):
                if start := intents.get(Intent(Act.START, job.key)):
                    return _QuotedReason("WouldStart", f"Lahar would start {start}")
                return reasons.get(job.key, reason)
            case None if isinstance(reason, NotTried):
                group = podgroup_of(job)
                written = find_condition(group.status.conditions, UNSCHEDULABLE) if group else None
                if written and written.status == "True":
                    return _QuotedReason(written.reason, written.message)
                return _QuotedReason("NotWritten", "its PodGroup gives no reason; the leader's page has one")
        return reason
