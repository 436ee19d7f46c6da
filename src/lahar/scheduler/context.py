"""What actions work with. It lives as long as its scheduler and its cluster."""

from collections.abc import Iterator

from lahar.cluster import Cluster, Horizon, Job, Pod, State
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
        self.audited: set[Twins] = set()
        """Twins that are awake in this cycle only because of the audit."""
        self._work = work
        self._remembers = remembers
        self._eased = cluster.eased
        self._promises = Trial(cluster)
        self._promised: dict[Job, list[Pod]] = {}

    def wake_if_eased(self) -> None:
        if self._eased != self.cluster.eased:
            self._eased = self.cluster.eased
            self.backlog.wake(Lane)
        if self.reservations.refresh():
            self.backlog.wake([Lane.ADMISSION])

    def begin_audit(self) -> None:
        """Forgets every failure, so that each is found again by a search, with fresh numbers."""
        self.audited = {twins for lane in Lane for twins in self.backlog.asleep(lane)}
        self.backlog.wake(Lane)

    def still_lacks_room(self, twins: Twins) -> bool:
        """Whether the twins were short of room before, and a count shows that they still are."""
        was_short = isinstance(twins.reason, NoNodeFits) and twins not in self.audited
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
        self._work.audit_mismatches += twins in self.audited
        self.reservations.note(job)
        self.reporter.stale.add(job)


def _placements(pods: list[Pod]) -> tuple[Placement, ...]:
    return tuple([Placement(PodRef.of(pod), pod.node.name) for pod in pods if pod.node])


def _promise(pods: list[Pod]) -> Promise:
    nodes = {pod.node for pod in pods if pod.node}
    terminating = sum(pod.state is State.RELEASING for node in nodes for pod in node.pods)
    return Promise(_placements(pods), WaitingForRoom(len(pods), terminating))
