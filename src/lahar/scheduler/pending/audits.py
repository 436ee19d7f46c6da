"""Says when the waiting jobs are all tried again, although nothing has happened that could start them.

Such an audit has two purposes. A missed wake-up must not starve a job, so one is held every minute. And a class that is
asleep or screened out keeps the reason of its last search, so one also follows soon after any change.
"""

from math import inf

from lahar.scheduler.model.reasons import NoNodeFits
from lahar.scheduler.model.work import Work
from lahar.scheduler.pending.job_class import Stage
from lahar.scheduler.pending.jobs import PendingJobs

AUDIT_EVERY = 60.0
"""The most seconds between two audits."""
AUDIT_AFTER_A_CHANGE = 1.0
"""An audit follows a change by so many seconds, since changes come in bursts."""

# The next audit waits a second for so much work of the last one. Audits then take about a tenth of the time at most.
_CLASSES_A_SECOND = 2000
_SEARCHES_A_SECOND = 400
_VICTIMS_A_SECOND = 4000


class Audits:
    """Keeps the time of the next audit. It goes by counts of work, since the core reads no clock."""

    def __init__(self, pending: PendingJobs, work: Work) -> None:
        self.due = inf
        self._pending, self._work = pending, work
        self._explained: tuple[int, int] | None = None
        """No reason is older than this version of the cluster and this count of decisions."""
        self._rested_at = -inf
        self._cost: float | None = None
        """The work so far of the audit that is under way, as seconds of rest."""
        self._spent_before = 0.0

    def begin_cycle(self, now: float, version: int, progress: int) -> bool:
        """Wakes the classes that this cycle is to audit, and returns whether there are any."""
        if (begins := self.due <= now) or self._explained is None:
            self._explained = (version, progress)
        if begins:
            self.due, self._cost = inf, 0
        self._spent_before = self._spent(progress)
        return self._pending.audit(begins=begins) or begins

    def end_cycle(self, now: float, version: int, progress: int) -> None:
        if self._cost is not None:
            self._cost += max(self._spent(progress) - self._spent_before, 0)
        if self._pending.is_audit_under_way:
            return
        if self._cost is not None:
            self._rested_at, self._cost = now + self._cost + self._cost_of_backlog(), None
        if not self._pending:
            self.due, self._explained = inf, None
            return
        self.due = min(self.due, now + AUDIT_EVERY)
        if self._explained != (version, progress):
            self.due = min(self.due, max(now + AUDIT_AFTER_A_CHANGE, self._rested_at))

    def _spent(self, progress: int) -> float:
        """Leaves out the searches that led to a decision, as those would have been made anyway."""
        return (self._work.searches - progress) / _SEARCHES_A_SECOND + self._work.victims_evaluated / _VICTIMS_A_SECOND

    def _cost_of_backlog(self) -> float:
        """Counts each pod that a search placed before it failed like a search, since a large gang has only one."""
        classes = self._pending.waiting(*Stage)
        placed = sum(each.reason.placed for each in classes if isinstance(each.reason, NoNodeFits))
        return len(classes) / _CLASSES_A_SECOND + placed / _SEARCHES_A_SECOND
