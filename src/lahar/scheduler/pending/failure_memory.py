"""Remembered failures: when waiting jobs fall asleep, what wakes them, and the audit that checks on both."""

from collections.abc import Sized

from lahar.cluster import Cluster, Reason
from lahar.scheduler.model.reasons import NoNodeFits
from lahar.scheduler.model.work import Work
from lahar.scheduler.pending.admitted import AdmittedQuota
from lahar.scheduler.pending.job_class import JobClass, Stage
from lahar.scheduler.pending.jobs import PendingJobs
from lahar.scheduler.placement.search import Search

_STAGES = tuple(Stage)


class Memory:
    def __init__(
        self,
        cluster: Cluster,
        backlog: PendingJobs,
        search: Search,
        commitments: AdmittedQuota,
        promises: Sized,
        work: Work,
        *,
        is_on: bool,
    ) -> None:
        self.is_on = is_on
        self._cluster, self._backlog, self._search = cluster, backlog, search
        self._commitments, self._promises, self._work = commitments, promises, work
        self._eased = cluster.wakeups
        self._audited: set[JobClass] | None = None
        """During an audit, the twins that nothing else would have woken."""

    def wake_if_eased(self) -> None:
        is_less_committed = self._commitments.refresh()
        if self._eased != self._cluster.wakeups:
            self._eased = self._cluster.wakeups
            self._wake(_STAGES)
        elif is_less_committed:
            self._wake((Stage.ADMISSION,))

    def _wake(self, stages: tuple[Stage, ...]) -> None:
        self._backlog.wake(stages)
        if self._audited:
            self._audited = {job_class for job_class in self._audited if job_class.stage not in stages}

    def set_audit(self, is_due: bool) -> None:
        """In an audit every failure is found again by a search, with fresh numbers."""
        self._audited = {job_class for stage in Stage for job_class in self._backlog.asleep(stage)} if is_due else None
        if is_due:
            self._backlog.wake(Stage)

    def last_refusal(self, job_class: JobClass) -> Reason | None:
        """What is remembered of these twins, if it may be relied on."""
        return job_class.reason if self.is_on and self._audited is None else None

    def still_lacks_room(self, job_class: JobClass) -> bool:
        """Whether the twins were short of room before, and a count shows that they still are."""
        was_short = isinstance(self.last_refusal(job_class), NoNodeFits)
        return was_short and job_class.need is not None and self._search.lacks_room(job_class.need)

    def sleep(self, job_class: JobClass) -> None:
        """Remembers that these jobs cannot go on. Not if that may be due to a promise, which ends with the cycle."""
        if self.is_on and not self._promises:
            self._backlog.sleep(job_class)

    def note_success(self, job_class: JobClass) -> None:
        self._work.audit_mismatches += job_class in (self._audited or ())
