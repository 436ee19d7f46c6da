"""Remembered failures: when waiting jobs fall asleep, what wakes them, and the audit that checks on both."""

from collections.abc import Sized

from lahar.cluster import Cluster, Reason
from lahar.scheduler.admission.commitments import CommitmentBooks
from lahar.scheduler.placement.search import Search
from lahar.scheduler.reasons import NoNodeFits
from lahar.scheduler.waiting.backlog import Backlog
from lahar.scheduler.waiting.twins import Lane, Twins
from lahar.scheduler.work import Work

_LANES = tuple(Lane)


class Memory:
    def __init__(
        self,
        cluster: Cluster,
        backlog: Backlog,
        search: Search,
        commitments: CommitmentBooks,
        promises: Sized,
        work: Work,
        *,
        is_on: bool,
    ) -> None:
        self.is_on = is_on
        self._cluster, self._backlog, self._search = cluster, backlog, search
        self._commitments, self._promises, self._work = commitments, promises, work
        self._eased = cluster.eased
        self._audited: set[Twins] | None = None
        """During an audit, the twins that nothing else would have woken."""

    def wake_if_eased(self) -> None:
        is_less_committed = self._commitments.refresh()
        if self._eased != self._cluster.eased:
            self._eased = self._cluster.eased
            self._wake(_LANES)
        elif is_less_committed:
            self._wake((Lane.ADMISSION,))

    def _wake(self, lanes: tuple[Lane, ...]) -> None:
        self._backlog.wake(lanes)
        if self._audited:
            self._audited = {twins for twins in self._audited if twins.lane not in lanes}

    def set_audit(self, is_due: bool) -> None:
        """In an audit every failure is found again by a search, with fresh numbers."""
        self._audited = {twins for lane in Lane for twins in self._backlog.asleep(lane)} if is_due else None
        if is_due:
            self._backlog.wake(Lane)

    def last_refusal(self, twins: Twins) -> Reason | None:
        """What is remembered of these twins, if it may be relied on."""
        return twins.reason if self.is_on and self._audited is None else None

    def still_lacks_room(self, twins: Twins) -> bool:
        """Whether the twins were short of room before, and a count shows that they still are."""
        was_short = isinstance(self.last_refusal(twins), NoNodeFits)
        return was_short and twins.need is not None and self._search.lacks_room(twins.need)

    def sleep(self, twins: Twins) -> None:
        """Remembers that these jobs cannot go on. Not if that may be due to a promise, which ends with the cycle."""
        if self.is_on and not self._promises:
            self._backlog.sleep(twins)

    def note_success(self, twins: Twins) -> None:
        self._work.audit_mismatches += twins in (self._audited or ())
