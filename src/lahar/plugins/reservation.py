"""`reservation`: the first job that cannot start reserves room, and others may only fill the gaps before it."""

from enum import StrEnum
from math import inf
from typing import Annotated

from msgspec import Meta

from lahar.plugin import MAX_OVERRUN, Duration, Job, Key, Overview, Period
from lahar.plugins.common.alarm import AlarmPlugin

MOST_RESERVATIONS = 64


class JobOrder(StrEnum):
    """Says how jobs of one priority are ordered."""

    ARRIVAL = "arrival"
    SHORTEST = "shortest"


class ReservationPlugin(AlarmPlugin):
    """Reserves room for the first job that cannot start. Others start only if they cannot delay it."""

    name = "reservation"
    skips_checks = True
    has_steady_order = True
    depth: Annotated[int, Meta(ge=1, le=MOST_RESERVATIONS)] = 1
    """How many jobs reserve at a time."""
    order: JobOrder = JobOrder.ARRIVAL
    """Among jobs of one priority: `arrival`, or the `shortest` stated or predicted run time first."""
    max_wait: Annotated[Duration, Key("maxWait")] = Duration(24 * 3600)
    """After this long, a job larger than its queue's share gets a turn, and under `shortest` any job goes first."""
    max_overrun: Annotated[Period, Key("maxOverrun")] = Period(MAX_OVERRUN)
    """For how long room stays idle for a pod that has no expected end, or has passed the one that it states."""

    def begin(self, cluster: Overview) -> None:
        super().begin(cluster)
        self._expected_runtime = cluster.expected_runtime

    def job_order(self, job: Job) -> tuple[int, float]:
        return (-job.priority, 0 if self.order is JobOrder.ARRIVAL else self._expected_runtime(job) or inf)

    def line_order(self, job: Job) -> tuple[int, float]:
        if self.order is JobOrder.ARRIVAL or self._has_passed(job.created + self.max_wait):
            return (-job.priority, 0)
        return (-job.priority, self._expected_runtime(job) or inf)

    def reserves(self, job: Job) -> bool:
        return True

    def reservation_depth(self) -> int:
        return self.depth

    def reservation_patience(self) -> float:
        return self.max_wait

    def reservation_max_overrun(self) -> float:
        return self.max_overrun
