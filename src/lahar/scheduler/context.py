"""What actions work with. It lives as long as its scheduler and its cluster."""

from collections.abc import Iterator

from lahar.cluster import Cluster, Horizon, Job, Pod, Reason, State
from lahar.scheduler.backlog import Backlog, Lane, Twins
from lahar.scheduler.decisions import Placement, PodRef, Start
from lahar.scheduler.placer import Placer
from lahar.scheduler.policy import Policy
from lahar.scheduler.reasons import NoNodeFits, WaitingForRoom
from lahar.scheduler.reporter import Promise, Reporter
from lahar.scheduler.reservations import ReservationBooks
from lahar.scheduler.search import Found, Search
from lahar.scheduler.trial import Trial
from lahar.scheduler.vacancies import Vacancies
from lahar.scheduler.work import Work


class Context:
    def __init__(self, cluster: Cluster, policy: Policy, work: Work, *, remembers: bool, admits_all: bool) -> None:
        self.cluster = cluster
        self.policy = policy
        self.admits_all = admits_all
        """Without `enqueue` among the actions there is no vote."""
        self.placer = Placer(cluster, policy, work)
        self.search = Search(cluster, self.placer, work)
        self.backlog = Backlog(cluster, policy)
        self.reservations = ReservationBooks()
        self.vacancies = Vacancies(cluster)
        self.reporter = Reporter(cluster, policy, self.backlog)
        self.commits = 0
        self._work = work
        self._remembers = remembers
        self._audited: set[Twins] | None = None
        """During an audit, the twins that nothing else would have woken."""
        self._eased = cluster.eased
        self._promises = Trial(cluster)
        self._promised: dict[Job, list[Pod]] = {}

    def wake_if_eased(self) -> None:
        lanes = {Lane.ADMISSION} if self.reservations.refresh() else set()
        if self._eased != self.cluster.eased:
            self._eased, lanes = self.cluster.eased, set(Lane)
        self.backlog.wake(lanes)
        if self._audited and lanes:
            self._audited = {twins for twins in self._audited if twins.lane not in lanes}

    def set_audit(self, is_due: bool) -> None:
        """In an audit every failure is found again by a search, with fresh numbers."""
        self._audited = {twins for lane in Lane for twins in self.backlog.asleep(lane)} if is_due else None
        if is_due:
            self.backlog.wake(Lane)

    def last_refusal(self, twins: Twins) -> Reason | None:
        """What is remembered of these twins, if it may be relied on."""
        return twins.reason if self._remembers and self._audited is None else None

    def still_lacks_room(self, twins: Twins) -> bool:
        """Whether the twins were short of room before, and a count shows that they still are."""
        was_short = isinstance(self.last_refusal(twins), NoNodeFits)
        return was_short and twins.need is not None and self.search.lacks_room(twins.need)

    def sleep(self, twins: Twins) -> None:
        """Remembers that these jobs cannot go on. Not if that may be due to a promise, which ends with the cycle."""
        if self._remembers and not self._promised:
            self.backlog.sleep(twins)

    def admit(self, job: Job, twins: Twins) -> None:
        self.backlog.admit(job)
        self._note_commit(job, twins)

    def commit(self, job: Job, twins: Twins, found: Found) -> Iterator[Start]:
        pods = found.trial.pods
        if found.horizon is Horizon.NOW:
            self.backlog.advance(job)
            self._note_commit(job, twins)
            # What runs on a closed node adds to the cluster's total, and so to every limit cut from it.
            if any(pod.node and not pod.node.is_open for pod in pods):
                self.cluster.ease()
            yield Start(job.key, _placements(pods))
            return
        self._promises.absorb(found.trial)
        self._promised.setdefault(job, []).extend(pods)
        # Spare pods must not be bound ahead of a minimum that is only promised.
        if self.backlog.lacks_minimum(job):
            self.backlog.withdraw(job)
        else:
            self.backlog.advance(job)

    def end_promises(self) -> dict[Job, Promise]:
        """A promise keeps later jobs off its room for one cycle. The next weighs the job against the others anew."""
        promises = {job: _promise(pods) for job, pods in self._promised.items()}
        self._promises.undo()
        self._promised.clear()
        for job in promises:
            self.backlog.refile(job)
        return promises

    def _note_commit(self, job: Job, twins: Twins) -> None:
        self.commits += 1
        self._work.audit_mismatches += twins in (self._audited or ())
        self.reservations.note(job)
        self.reporter.stale.add(job)


def _placements(pods: list[Pod]) -> tuple[Placement, ...]:
    return tuple([Placement(PodRef.of(pod), pod.node.name) for pod in pods if pod.node])


def _promise(pods: list[Pod]) -> Promise:
    nodes = {pod.node for pod in pods if pod.node}
    terminating = sum(pod.state is State.RELEASING for node in nodes for pod in node.pods)
    return Promise(_placements(pods), WaitingForRoom(len(pods), terminating))
