"""`sla`: a job that has waited too long is admitted, and keeps the room that comes free."""

from functools import lru_cache
from math import inf
from typing import Annotated

from msgspec import Meta

from lahar.plugin import Commitments, Duration, Job, Key, Resources, Vote
from lahar.plugins.common.alarm import AlarmPlugin
from lahar.plugins.reservation import MOST_RESERVATIONS

_KEY = "sla-waiting-time"
_PREFIXED_KEY = f"volcano.sh/{_KEY}"
ANNOTATIONS = (_KEY, _PREFIXED_KEY)

_parsed = lru_cache(maxsize=1024)(Duration.positive)


class Sla(AlarmPlugin):
    """Serves first the job whose waiting time ends soonest. Once that is past, it is admitted and reserves room."""

    name = "sla"
    skips_checks = True
    is_monotonic = True
    has_steady_order = True
    waiting_time: Annotated[Duration, Key(_KEY)] = Duration(0)
    """For jobs that state none. Zero is no limit."""
    shortest: Annotated[Duration | None, Key("minWaitingTime")] = None
    """The least that a job's own annotation counts as in the order of jobs. If unset, `sla-waiting-time`."""
    depth: Annotated[int, Meta(ge=1, le=MOST_RESERVATIONS)] = 8
    """How many overdue jobs reserve at a time."""

    def job_order(self, job: Job) -> float:
        """Without a lower bound, any tenant could write `1s` and go before all the jobs that have waited longer."""
        return max(self._deadline(job), job.created + (self.waiting_time if self.shortest is None else self.shortest))

    def twin_key(self, job: Job) -> float:
        return self._deadline(job)

    def admit(self, job: Job, asked: Resources, commitments: Commitments) -> Vote:
        return Vote.PERMIT if self._is_overdue(job) else Vote.ABSTAIN

    def reserves(self, job: Job) -> bool:
        return self._is_overdue(job)

    def reserves_on_request(self, job: Job) -> bool:
        return not self._has_passed(job.created + (self.waiting_time or inf))

    def reservation_depth(self) -> int:
        return self.depth

    def reservation_patience(self) -> float:
        """Only the configured time counts here, since a job's own annotation must not take other queues' shares."""
        return self.waiting_time or inf

    def _is_overdue(self, job: Job) -> bool:
        return self._has_passed(self._deadline(job))

    def _deadline(self, job: Job) -> float:
        annotations = job.annotations
        stated = _parsed(annotations.get(_PREFIXED_KEY)) or _parsed(annotations.get(_KEY))
        return job.created + (stated or self.waiting_time or inf)
