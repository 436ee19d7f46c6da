"""What actions work with. It lives as long as its scheduler and its cluster."""

from collections.abc import Container, Iterator, Sequence
from functools import partial
from math import inf
from typing import TYPE_CHECKING

from lahar.cluster import Cluster, Horizon, Job, Pod, Reason
from lahar.framework.policy import Policy
from lahar.objects.resources import Resources
from lahar.scheduler.actions.repair_gangs import BrokenGangs
from lahar.scheduler.actions.resume import Holds
from lahar.scheduler.evictions import VictimBooks
from lahar.scheduler.model.decisions import ClaimWait, Nominate, Start
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.reasons import NoNodeFits, OverShare
from lahar.scheduler.model.settings import Evictions
from lahar.scheduler.model.work import Work
from lahar.scheduler.pending.admitted import AdmittedQuota
from lahar.scheduler.pending.failure_memory import Memory
from lahar.scheduler.pending.job_class import JobClass, Stage
from lahar.scheduler.pending.jobs import PendingJobs
from lahar.scheduler.pending.nominations import Promises, placements_of
from lahar.scheduler.pending.unevictable import UnevictableLimit
from lahar.scheduler.placement.placer import NodeMask, Placer
from lahar.scheduler.placement.search import Found, Search
from lahar.scheduler.reservations.backfill import Reservations
from lahar.scheduler.reservations.lost_members import Vacancies
from lahar.scheduler.reservations.prospects import Prospects
from lahar.scheduler.reservations.shares import KeptRoom
from lahar.scheduler.status import Reporter
from lahar.scheduler.trial import Trial

if TYPE_CHECKING:
    pass


if TYPE_CHECKING:
    from lahar.scheduler.actions.action import BuiltInAction


class Context:
    def __init__(
        self,
        cluster: Cluster,
        policy: Policy,
        actions: Sequence["BuiltInAction"],
        evictions: Evictions,
        work: Work,
        *,
        remembers: bool,
    ) -> None:
        self.cluster, self.policy, self.actions, self.work = cluster, policy, actions, work
        self.now = -inf
        self.began = inf
        """The time of its first cycle. What happened before that may have been another process's doing."""
        self.commits = 0
        self.call_again_at = inf
        """Actions lower this to be run again at some time, even if nothing happens."""
        cluster.volumes.configure(policy.volume_checks())
        cluster.traits_of = policy.traits_of
        self.placer = Placer(cluster, policy, work)
        self._action_names = {each.name for each in actions}
        self.reclaims = self.runs("reclaim") or self.runs("gangreclaim")
        self.unevictable = UnevictableLimit(cluster, policy, reclaims=self.reclaims)
        self.search = Search(cluster, self.placer, self.unevictable, work)
        self.prospects = Prospects(self)
        self.backlog = PendingJobs(
            cluster, policy, self._action_names, files_claims=any(each.claims for each in actions)
        )
        self.commitments = AdmittedQuota(cluster)
        self.promises = Promises(cluster, self.placer, self.backlog)
        self.memory = Memory(cluster, self.backlog, self.search, self.commitments, self.promises, work, is_on=remembers)
        self.vacancies = Vacancies(cluster, self.backlog)
        self.victim_books = VictimBooks(cluster, policy, evictions)
        self.holds = Holds(self)
        self.broken_gangs = BrokenGangs(self)
        self.reporter = Reporter(cluster, policy, self.backlog)
        self.reservations = Reservations(self)
        self._kept_room: KeptRoom | None = None

    def runs(self, action: str) -> bool:
        return action in self._action_names

    def call_again(self, at: float) -> None:
        self.call_again_at = min(self.call_again_at, at)

    def prepare_action(self) -> None:
        self.refile_changed()
        self.memory.wake_if_eased()
        self._kept_room = None

    @property
    def kept_room(self) -> KeptRoom:
        """Worked out once in an action, before anything is lent."""
        self._kept_room = self._kept_room or KeptRoom(self)
        return self._kept_room

    def keep_room_again(self, held_back: Container[JobClass | None]) -> None:
        """Jobs that a reservation holds back keep nothing from borrowers, or each could wait for the other."""
        self._kept_room = KeptRoom(self, held_back)

    def refile(self, job: Job) -> None:
        self.cluster.changed_jobs.discard(job)
        job.seen_at = min(job.seen_at, self.now)
        is_whole = self.policy.is_whole(job)
        if is_whole and job.is_at_work:
            self.backlog.withdraw(job)
        elif job not in self.promises:  # One with a promise is filed again when that ends.
            self.backlog.refile(job)
        self.vacancies.note(job, self.now)
        self.broken_gangs.note(job, is_whole=is_whole)
        self.commitments.note(job)
        self.reservations.note(job)
        self.reporter.stale.add(job)

    def refile_changed(self) -> None:
        changed, self.cluster.changed_jobs = self.cluster.changed_jobs, set()
        for job in changed:
            self.refile(job)

    def over_share_or_limit(self, job_class: JobClass, request: Resources) -> Reason | None:
        if (reason := self.policy.over_limit(job_class.queue, request)) or job_class.stage is Stage.BEST_EFFORT:
            return reason
        why = self.policy.over_share(job_class.queue, request)
        return OverShare(why) if why else None

    def search_within_share(
        self, job: Job, job_class: JobClass, need: Need | None = None, masks: Sequence[NodeMask] = ()
    ) -> Found | Reason:
        need = need or job_class.need
        assert need
        refuse = partial(self.over_share_or_limit, job_class)
        return self.reservations.search(job, job_class, need, refuse, [*self.vacancies.masks(job_class), *masks])

    def search_or_borrow(self, job: Job, job_class: JobClass, need: Need | None = None) -> Found | Reason:
        """Beyond its share, a job may use only the nodes that are not kept for others, unless it has a turn."""
        need, kept = need or job_class.need, self.kept_room
        refusal = self.search_within_share(job, job_class, need)
        if not (need and isinstance(refusal, OverShare)):
            return refusal
        has_turn = self.reservations.is_on and self.reservations.oversized.has_turn(job, job_class.queue, need.least)
        masks = [*self.vacancies.masks(job_class), *([] if has_turn else kept.masks)]
        outcome = self.reservations.search(
            job, job_class, need, partial(self.policy.over_limit, job_class.queue), masks
        )
        if isinstance(outcome, NoNodeFits) and kept.stood_in_the_way(outcome) and not self.search.lacks_room(need):
            return OverShare(refusal.why, kept.waiter_for(need))
        return outcome

    def admit(self, job: Job, job_class: JobClass) -> None:
        self.memory.note_success(job_class)
        self.backlog.admit(job, self.now)
        self.note_commit(job)

    def commit(self, job: Job, job_class: JobClass, found: Found) -> Iterator[Start | Nominate]:
        if found.horizon is Horizon.NOW:
            self.memory.note_success(job_class)
            self.backlog.advance(job)
            yield from self.start(job, found.trial)
        else:
            self.reservations.note_placed(job, found.trial.pods)
            self.promises.make(job, found.trial, is_minimum=self.backlog.lacks_minimum(job))

    def start(self, job: Job, trial: Trial) -> Iterator[Start | Nominate]:
        pods = trial.pods
        self.note_commit(job)
        self.reservations.note_placed(job, pods)
        self.reservations.oversized.note_start(job)
        self.broken_gangs.note_start(job)
        for pod in pods if self.cluster.nominations else ():
            self.cluster.nominations.pop(pod, None)
        # What runs on a closed node adds to the cluster's total, and so to every limit cut from it.
        if self.cluster.nodes.closed and any(pod.node and not pod.node.is_open for pod in pods):
            self.cluster.wake_waiting_jobs()
        assert job.queue
        job.note_start(pods, self.now)
        start = Start(job.key, placements_of(pods), self._claim_wait(job, pods), job.queue.name)
        if start.claims:
            # The wait can be long. Should this process end, the next finds a hold.
            yield Nominate(start.placements)
        yield start

    def _claim_wait(self, job: Job, pods: Sequence[Pod]) -> ClaimWait | None:
        allocators = {allocator: None for pod in pods for allocator in pod.allocators}
        if not (bindings := tuple([claim for each in allocators for claim in each.unbound_claims(pods)])):
            return None
        is_minimum = (bool(job.subgroups) and len(pods) > 1) or any(
            (role is not None or least > 1) and job.ready_without(role, pods) < least
            for role, least in self.policy.minimums(job)
        )
        return ClaimWait(bindings, max(each.bind_timeout for each in allocators), is_minimum)

    def note_commit(self, job: Job) -> None:
        self.commits += 1
        self.commitments.note(job)
        self.reservations.note(job)
        self.reporter.stale.add(job)
