"""`reservation`: the first job that cannot start reserves room, and others may only fill the gaps before it."""

from enum import StrEnum
from math import inf
from typing import Annotated

from msgspec import Meta

from lahar.plugin import Duration, Job, Key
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
    """Among jobs of one priority: `arrival`, or the `shortest` stated run time first."""
    max_wait: Annotated[Duration, Key("maxWait")] = Duration(24 * 3600)
    """After this long, a job larger than its queue's share gets a turn, and under `shortest` any job goes first."""

    def job_order(self, job: Job) -> tuple[int, float]:
        return (-job.priority, 0 if self.order is JobOrder.ARRIVAL else job.runtime or inf)

    def line_order(self, job: Job) -> tuple[int, float]:
        if self.order is JobOrder.ARRIVAL or self._has_passed(job.created + self.max_wait):
            return (-job.priority, 0)
        return (-job.priority, job.runtime or inf)

    def reserves(self, job: Job) -> bool:
        return True

    def reservation_depth(self) -> int:
        return self.depth

    def reservation_patience(self) -> float:
        return self.max_wait
