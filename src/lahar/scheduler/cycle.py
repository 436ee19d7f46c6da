"""`Cycle` is the one door through which actions read the scheduler's state and change it.

An action decides what to try, and for whom. The cycle holds the job to the right rules, has the search made, and keeps
every index in step with what is decided. An action admits, binds, nominates, reserves and evicts only through its
methods.

Actions may read the cycle's parts. They also note there how their turns went, which decides nothing for a pod: why a
class was refused, that it may sleep, and which classes are left for the next cycle.
"""

from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import partial
from itertools import chain
from math import inf
from typing import NamedTuple

from lahar.cluster import Cluster, Horizon, Job, Pod, Reason, State
from lahar.cluster.pod import LONGEST_WAIT_FOR_VICTIM
from lahar.cluster.transaction import Transaction
from lahar.framework.policy import Policy
from lahar.objects.volcano import Phase
from lahar.scheduler.evictions import EvictionGate
from lahar.scheduler.model.constraints import Cause, Constraints, NodeMask
from lahar.scheduler.model.decisions import ClaimWait, Decision, Nominate, Placement, PodRef, Start, placements_of
from lahar.scheduler.model.job_limits import JobLimits, with_user_limit
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.proposal import Assignment, Proposal
from lahar.scheduler.model.reasons import NoNodeFits, OverShare
from lahar.scheduler.model.rounds import Round
from lahar.scheduler.model.settings import Brake, Evictions
from lahar.scheduler.model.timers import Timers
from lahar.scheduler.model.unevictable import UnevictableLimit
from lahar.scheduler.model.work import Work
from lahar.scheduler.pending.admitted import AdmittedQuota
from lahar.scheduler.pending.broken_gangs import BrokenGangs
from lahar.scheduler.pending.job_class import JobClass, Stage
from lahar.scheduler.pending.jobs import PendingJobs
from lahar.scheduler.pending.maintenance import Maintenance
from lahar.scheduler.pending.nominations import Nominations
from lahar.scheduler.pending.runs import Runs
from lahar.scheduler.pending.sizes import Sizes
from lahar.scheduler.placement.placer import Placer
from lahar.scheduler.placement.search import GangSearch
from lahar.scheduler.preemption.joint import JointRules
from lahar.scheduler.preemption.prices import Prices
from lahar.scheduler.preemption.rules import PreemptionRules
from lahar.scheduler.preemption.search import VictimSearch
from lahar.scheduler.preemption.units import Units
from lahar.scheduler.reservations.backfill import BackfillReservations
from lahar.scheduler.reservations.borrowing import Borrowing
from lahar.scheduler.reservations.lost_members import LostMemberReservations
from lahar.scheduler.reservations.planner import Reservation
from lahar.scheduler.reservations.replacements import Replacements
from lahar.scheduler.reservations.shares import ShareReservations
from lahar.scheduler.screen import Screen, size_of


class Purpose(Enum):
    """Says why a search is made. That decides which rules it is held to."""

    WITHIN_SHARE = auto()
    BORROWING = auto()
    PREEMPTING = auto()
    PREEMPTING_ANYWHERE = auto()
    """The job takes its own pods, or fits without victims. To mask reserved nodes would make it evict for nothing."""
    PREEMPTING_AGAIN = auto()
    """Slow victims of its own queue have already gone for the job, so their room is no loan."""
    RESUMING = auto()
    """The job has been given this room once: it was nominated for it, or is a gang that was bound in part."""
    MOVING = auto()
    """A running pod is to be evicted, and the search is for its replacement."""
    CONSOLIDATING = auto()
    """Running pods are to be moved for the job. That frees nothing in its queue, and is not done for a borrower."""
    REPLACING = auto()
    """The search is for the replacements of pods that `consolidate` moves. Their queue held that much before."""
    PROBING = auto()
    """Nothing will be started. The caller asks whether the job fits idle room."""
    PROBING_EVICTIONS = auto()
    """Nothing will be evicted. Admission asks whether evictions could start the job."""


class _Share(Enum):
    """Says what a queue's share means for a search."""

    ENFORCED = auto()
    BORROWS = auto()
    """The job may pass the share, but not on nodes that are kept for others' shares, unless it is exempt."""
    IF_GROWING = auto()
    """The share holds only if the queue would grow, and the pods could land on such nodes."""
    IGNORED = auto()


class _Backfill(Enum):
    """Says what the jobs that have reserved room mean for a search."""

    CHECKED = auto()
    """The placement must not delay them."""
    MASKED = auto()
    """The pod keeps to the nodes that they can do without."""
    AVOIDED = auto()
    """The pods keep off all their nodes."""
    IGNORED = auto()


class _Rules(NamedTuple):
    """Holds one row of the table: the rules that a search keeps for one purpose."""

    has_limits: bool
    """This says whether the queue's limits hold, and those on each user and on pods that cannot be evicted."""
    share: _Share
    minds_lost_members: bool
    backfill: _Backfill


# fmt: off
_RULES = {
    Purpose.WITHIN_SHARE:        _Rules(True,  _Share.ENFORCED,   True,  _Backfill.CHECKED),
    Purpose.BORROWING:           _Rules(True,  _Share.BORROWS,    True,  _Backfill.CHECKED),
    Purpose.PREEMPTING:          _Rules(True,  _Share.IF_GROWING, True,  _Backfill.AVOIDED),
    Purpose.PREEMPTING_ANYWHERE: _Rules(True,  _Share.IF_GROWING, True,  _Backfill.IGNORED),
    Purpose.PREEMPTING_AGAIN:    _Rules(True,  _Share.IGNORED,    True,  _Backfill.AVOIDED),
    Purpose.RESUMING:            _Rules(True,  _Share.IGNORED,    False, _Backfill.IGNORED),
    Purpose.MOVING:              _Rules(False, _Share.IGNORED,    True,  _Backfill.MASKED),
    Purpose.CONSOLIDATING:       _Rules(True,  _Share.ENFORCED,   True,  _Backfill.AVOIDED),
    Purpose.REPLACING:           _Rules(True,  _Share.IGNORED,    True,  _Backfill.IGNORED),
    Purpose.PROBING:             _Rules(True,  _Share.IGNORED,    False, _Backfill.IGNORED),
    Purpose.PROBING_EVICTIONS:   _Rules(True,  _Share.IF_GROWING, False, _Backfill.IGNORED),
}
# fmt: on
_EVICTING = (Purpose.PREEMPTING, Purpose.PREEMPTING_ANYWHERE, Purpose.PREEMPTING_AGAIN, Purpose.PROBING_EVICTIONS)
_AFTER_VICTIMS = {*_EVICTING, Purpose.MOVING, Purpose.CONSOLIDATING, Purpose.REPLACING} - {Purpose.PREEMPTING_ANYWHERE}
"""These pods start only once victims have left, and must still end before a maintenance window if that takes long."""


class Setup(NamedTuple):
    """Holds what the configuration and the driver have settled for all of a scheduler's cycles."""

    actions: Sequence[str]
    preemptions: Mapping[str, PreemptionRules]
    """The rules of each action that evicts for waiting jobs, in the configured order."""
    ignored_resources: Collection[str]
    evictions: Evictions
    short_cuts: bool
    reports: bool


class Displaced(NamedTuple):
    """Nominated jobs that are out of the way while a transaction is open. Their queued victims show as staying."""

    transaction: Transaction
    assignments: Mapping[Job, Sequence[Assignment]]
    victims: Mapping[Job, Sequence[Pod]]


class Cycle:
    """The scheduler's state, and the verbs that change it. One serves all the cycles on a cluster.

    Actions may read the parts. Each part is given only the few others that it uses, and never the cycle.
    """

    def __init__(self, cluster: Cluster, policy: Policy, setup: Setup, work: Work) -> None:
        policy.configure(cluster)
        self.cluster, self.policy, self.setup, self.work = cluster, policy, setup, work
        self.timers = timers = Timers()
        self.round = Round(work)
        self.progress = 0
        """Counts what has been decided. While it grows, another cycle may get further."""
        self.has_allocated = False
        """This says whether `allocate` has had its turn in this cycle, and so has made the reservations."""
        self.touched: set[Job] = set()
        """The jobs whose status may have changed. Whoever reports statuses empties it."""

        short_cuts = setup.short_cuts
        reclaims = any(rules.is_reclaim for rules in setup.preemptions.values())
        self.placer = placer = Placer(cluster, policy, work)
        self.search = search = GangSearch(cluster, placer, work, explains=setup.reports)
        self.admitted = AdmittedQuota(cluster, policy, setup.ignored_resources)
        read = partial(size_of, policy, placer, self.admitted.asked)
        sizes = {stage: Sizes(cluster.view(Horizon.LATER), read) for stage in (Stage.ADMISSION, Stage.ORDINARY)}
        self.maintenance = Maintenance(cluster, timers)
        self.pending = pending = PendingJobs(
            cluster,
            policy,
            setup.actions,
            work,
            sizes,
            self.maintenance,
            preemptions=setup.preemptions,
            sleeps=short_cuts,
        )
        self.screen = Screen(cluster, policy, placer, pending, sizes, is_on=short_cuts, explains=setup.reports)
        self.nominations = Nominations(cluster, policy, placer, pending)
        self.broken_gangs = BrokenGangs(timers)
        self.runs_of_jobs = Runs(cluster, timers)
        self.gate = EvictionGate(cluster, policy, setup.evictions, timers)
        self._job_limits = JobLimits(UnevictableLimit(cluster, policy, reclaims=reclaims))
        self.borrowing = Borrowing(policy, placer.counts, pending, timers, reclaims=reclaims)
        self.shares = ShareReservations(search, policy, pending, self.screen, self._job_limits)
        self.lost_members = LostMemberReservations(cluster, pending)
        self.replacements = Replacements(search, policy)
        self.backfill = BackfillReservations(
            search, policy, pending, self.nominations, self.borrowing, timers, short_cuts=short_cuts
        )
        self._wakeups = (cluster.wakeups, 0)

    @property
    def now(self) -> float:
        return self.timers.now

    @property
    def has_unfinished_work(self) -> bool:
        """Returns whether there is a queued victim, a move, a written nomination or a broken gang. That is rare."""
        cluster, awaiting = self.cluster, self.nominations.awaiting_slow_victims
        evicting = cluster.evictions.queued or cluster.evictions.moves
        return bool(evicting or cluster.nominations or self.broken_gangs.breaks or awaiting)

    def runs(self, action: str) -> bool:
        return action in self.setup.actions

    def preemptions_that_are_on(self) -> list[PreemptionRules]:
        brake = self.setup.evictions.brake
        return [rules for action, rules in self.setup.preemptions.items() if brake(action) is Brake.ON]

    def joint_preemptions(self) -> list[PreemptionRules]:
        """Returns rules for victims of both kinds together, if an action of each kind is on."""
        by_kind = {rules.is_reclaim: rules for rules in reversed(self.preemptions_that_are_on())}
        return [JointRules(self.cluster, by_kind[False], by_kind[True])] if len(by_kind) == 2 else []

    # These methods say what a job is held to, and search.

    def constraints(self, job: Job, job_class: JobClass, need: Need | None, purpose: Purpose) -> Constraints:
        """Returns the rules for one search. All but `UNCONSTRAINED` are made here, by the table above."""
        rules, queue = _RULES[purpose], job_class.queue
        wait = LONGEST_WAIT_FOR_VICTIM if purpose in _AFTER_VICTIMS else 0
        masks = self.maintenance.masks(job, wait)
        # A window that only the wait for victims would reach counts as a reservation: the job may fit there now.
        windows = (overlap,) if wait and (overlap := job_class.maintenance) and len(set(overlap)) > 1 else ()
        masks += self.lost_members.masks(job_class) if rules.minds_lost_members else []
        if rules.share is _Share.BORROWS and need and not self.borrowing.is_exempt(job, queue, need.least):
            masks += self.shares.masks()

        backfill, avoided = None, {}
        if need and self.backfill:
            if rules.backfill is _Backfill.CHECKED:
                backfill = self.backfill.check_for(job, job_class, need)
            elif rules.backfill is _Backfill.MASKED and (check := self.backfill.check_for(job, job_class, need)):
                masks += check.preferred_nodes()
            elif rules.backfill is _Backfill.AVOIDED:
                avoided = self.backfill.avoided_by(job, job_class, need)
                masks += avoided.values()

        if not rules.has_limits:
            return Constraints(masks=masks)
        over_limit = with_user_limit(job, partial(self.policy.over_limit, queue))
        limit_mask = own_room = None
        # A preemptor's queue may have room only after the evictions, so its search judges the real charge by itself.
        if need and purpose not in _EVICTING and (flavors := self.placer.flavors).matter_to(need):
            limit_mask, own_room = flavors.limit_mask(need, over_limit), flavors.own_room_mask(need, queue)
        check_queue = over_limit
        if rules.share is _Share.ENFORCED:
            check_queue = with_user_limit(job, partial(self.borrowing.over_limit_or_share, job_class))
        check_growth = partial(self.shares.refusal_to_grow, queue) if rules.share is _Share.IF_GROWING else None
        return Constraints(
            check_queue, masks, self._job_limits, backfill, check_growth, (*avoided, *windows), limit_mask, own_room
        )

    def place(
        self, job: Job, job_class: JobClass, purpose: Purpose, need: Need | None = None, on: NodeMask | None = None
    ) -> Proposal | Reason:
        """Searches for nodes for the job's next step, or for another `need` of its. `on` keeps it to some nodes."""
        need = need or job_class.need
        assert need
        constraints = self.constraints(job, job_class, need, purpose)
        if on:
            constraints = constraints._replace(masks=[*constraints.masks, on])
        return self.search.place(self.pending.pods_of(job), need, constraints)

    def would_fit(self, job: Job, job_class: JobClass, purpose: Purpose, need: Need | None = None) -> bool:
        """Returns whether `place` would succeed."""
        need = need or job_class.need
        assert need
        return self.search.would_fit(self.pending.pods_of(job), need, self.constraints(job, job_class, need, purpose))

    def place_or_borrow(self, job: Job, job_class: JobClass, need: Need | None = None) -> Proposal | Reason:
        """Searches within the queue's share, and as a borrower if only the share is in the way."""
        need = need or job_class.need
        assert need
        self.shares.masks()  # What is kept from borrowers must be settled before any pod is placed.
        refusal = self.place(job, job_class, Purpose.WITHIN_SHARE, need)
        if not isinstance(refusal, OverShare):
            return refusal
        outcome = self.place(job, job_class, Purpose.BORROWING, need)
        is_kept = isinstance(outcome, NoNodeFits) and any(
            each.cause is Cause.KEPT_FOR_SHARE for each in outcome.obstacles
        )
        if is_kept and not self.search.lacks_room(need, self.maintenance.masks(job)):
            return OverShare(refusal.why, self.shares.waiter_for(need))
        return outcome

    def victim_search(
        self,
        rules: PreemptionRules,
        constraints: Constraints,
        prices: Prices | None = None,
        *,
        inside: Job | None = None,
        longest_grace: float = LONGEST_WAIT_FOR_VICTIM,
    ) -> VictimSearch:
        """Returns a search for victims. While one action runs, a class can share it, and all can share `prices`."""
        prices = prices or self.new_prices()
        return VictimSearch(self.search, rules, constraints, prices, inside=inside, longest_grace=longest_grace)

    def new_prices(self) -> Prices:
        units = Units(self.policy, self.cluster.nodes.total, self.now)
        return Prices(self.cluster, units, self.work, short_cuts=self.setup.short_cuts)

    def still_lacks_room(self, job_class: JobClass) -> bool:
        """Returns whether the class was short of room before, and a count shows that it still is."""
        was_short = isinstance(self.pending.last_refusal(job_class), NoNodeFits)
        return was_short and self.lacks_room(job_class)

    def lacks_room(self, job_class: JobClass) -> bool:
        """Returns whether a count shows that the class fits none of the nodes that maintenance leaves open to it."""
        need, overlap = job_class.need, job_class.maintenance
        return need is not None and self.search.lacks_room(need, self.maintenance.masks_of_class(overlap))

    # These methods decide.

    def admit(self, job: Job, job_class: JobClass | None = None) -> None:
        """Admits the job. Its class is given unless evictions are the cause, since those wake nobody."""
        if job_class:
            self.pending.note_success(job_class)
        job.decided_phase, job.served_at = Phase.INQUEUE, self.now
        self.pending.refile_admitted(job)
        self._note(job)
        # A job that is owed nothing and has no pod to place changes nothing for anybody else.
        self.progress += bool(job.min_resources or job.count(State.PENDING))

    def readmit(self, job: Job) -> None:
        """Keeps a released gang admitted, so that its controller makes new pods and it keeps its place in line."""
        job.decided_phase, job.served_at = Phase.INQUEUE, self.now

    def plan_reservation(self, job: Job, job_class: JobClass, need: Need) -> Reservation | None:
        """Returns what the job would reserve, or None if waiting would not let it in."""
        if self._job_limits.refuse_first_choice(job, need):
            return None
        return self.backfill.plan(job, job_class, need)

    def reserve(self, reservation: Reservation) -> None:
        """Keeps the room from the jobs that come later in this cycle."""
        self.backfill.add(reservation)

    def clear_reservations(self) -> None:
        """Gives up the reserved room, before the jobs reserve afresh."""
        self.backfill.clear()

    def commit(self, job: Job, job_class: JobClass, proposal: Proposal) -> Iterator[Decision]:
        """Keeps a placement. If its room is free the pods are bound, and otherwise they are nominated."""
        if proposal.horizon is Horizon.NOW:
            self.pending.note_success(job_class)
            self.pending.refile_rest(job)
            yield from self._start(job, proposal.transaction)
        else:
            self.nominate(job, proposal, is_minimum=self.pending.lacks_minimum(job))

    def nominate(self, job: Job, proposal: Proposal, *, is_minimum: bool) -> None:
        """Keeps, until this cycle ends, a placement on room that is still being freed."""
        self.backfill.note_placed(job, pods := proposal.pods)
        self.nominations.add(job, proposal.transaction, pods, is_minimum=is_minimum)

    def nominate_again(self, job: Job, transaction: Transaction) -> None:
        """Gives a job back the nominations that it had. The transaction has put its pods on those nodes."""
        self.nominations.restore(job, transaction)

    def drop_nominations(self) -> None:
        """Takes every nominated pod off its node. What has been written to the pods stays."""
        for job in list(self.nominations):
            self.nominations.drop(job)

    def note_failed_preemption(self, job: Job) -> None:
        """Notes that the job's victims have not let it start, so that it pauses before it takes more."""
        if job.preemptions:
            job.preemptions.note_failure()
            self.pending.refile(job)

    def start_nominated(self, job: Job, transaction: Transaction, displaced: Displaced) -> Iterator[Decision]:
        """Binds a job that is `displaced` from its own nominations, and withdraws the victims still queued for it."""
        with transaction:
            yield from self._keep_displaced(displaced)
            yield from self._start(job, transaction)
        self.pending.refile(job)

    def _start(self, job: Job, transaction: Transaction) -> Iterator[Decision]:
        """Binds the pods that the transaction has placed."""
        cluster, pods = self.cluster, transaction.pods
        assert job.queue
        start = Start(job.key, placements_of(pods), self._claim_wait(job, pods), job.queue.name)
        with transaction:
            if start.claims and start.claims.bindings:
                # The wait for the claims can be long. Should this process end, the next one finds the nominations.
                yield Nominate(start.placements)
            transaction.commit()
        self.progress += 1
        self._note(job)
        self.backfill.note_placed(job, pods)
        self.borrowing.note_start(job)
        if job in self.broken_gangs.breaks:
            self.broken_gangs.note(job, is_whole=self.policy.is_whole(job))
        if cluster.nominations:
            for pod in pods:
                cluster.nominations.pop(pod, None)
        # What runs on a closed node adds to the cluster's total, and so to every limit that is cut from it.
        if cluster.nodes.closed and any(pod.node and not pod.node.is_open for pod in pods):
            cluster.wake_waiting_jobs()
        job.note_start(pods, self.now)
        yield start

    def evict(
        self,
        proposal: Proposal,
        action: str,
        asked_by: Job | str,
        *,
        displaced: Displaced | None = None,
        expected: tuple[Placement, ...] = (),
        is_under_way: bool = False,
    ) -> Generator[Decision, None, Reason | None]:
        """Evicts the proposal's victims and nominates its pods. Every eviction passes through here.

        If the brake, the budget or the preemptor's pause is against it, this returns why, and leaves the proposal open.
        Nothing holds back the rest of a job whose eviction `is_under_way`.
        """
        if not is_under_way and (refusal := (yield from self.gate.check(proposal, action, asked_by))):
            return refusal
        if displaced:
            yield from self._keep_displaced(displaced)
        if proposal.victims and isinstance(asked_by, Job):
            self.cluster.evictions.circles.note_eviction(proposal.pods, proposal.victims, self.now)
        nominations = self._nominate_preemptor(asked_by, proposal) if isinstance(asked_by, Job) else ()
        self.progress += 1
        if proposal.victims:
            eviction = self.gate.queue(proposal, action, asked_by, is_under_way=is_under_way)
            yield eviction._replace(nominations=nominations, expected=expected)
            if isinstance(asked_by, Job):
                self.refile_changed()
        else:
            yield Nominate(nominations)
        if nominations:
            self._renew_reservations()
        return None

    def withdraw(self, pods: Collection[Pod]) -> Iterator[Decision]:
        """Calls off the evictions of these queued victims."""
        return self.keep_put_back(self.put_back(pods))

    def withdraw_unsent(self, pods: Collection[Pod]) -> None:
        """Does the same for victims of which the driver was never told, so it needs no `Withdraw`."""
        list(self.withdraw(pods))

    def put_back(self, pods: Iterable[Pod]) -> Transaction:
        """Shows these queued victims as staying, in a transaction that is to be rolled back or else kept below."""
        transaction = self.cluster.transaction()
        self.gate.put_back(pods, transaction)
        return transaction

    def put_back_gang(self, job: Job, pods: Iterable[Pod]) -> Transaction:
        """Does the same for pods of one job, and files the job as it would then be, so that it can be placed."""
        transaction = self.put_back(pods)
        self.pending.refile(job)
        transaction.on_rollback(partial(self.pending.refile, job))
        return transaction

    def keep_put_back(self, staying: Transaction, taken_again: Iterable[Proposal] = ()) -> Iterator[Decision]:
        """Calls off the evictions of the victims that were put back. Those `taken_again` keep their queued ones."""
        pods = set(staying.pods)
        staying.commit()
        for proposal in taken_again:
            pods -= proposal.victims.keys()
            proposal.transaction.commit()
        return self.gate.unqueue(pods)

    def displace(self, jobs: Sequence[Job], queued: Mapping[Job | str, Sequence[Pod]]) -> Displaced:
        """Takes nominated jobs out of the way, so that their room can be tried. `queued` has each one's victims."""
        transaction, victims = self.cluster.transaction(), {job: queued.get(job, ()) for job in jobs}
        assignments = self.nominations.set_aside(jobs, transaction)
        self.gate.put_back(chain.from_iterable(victims.values()), transaction)
        return Displaced(transaction, assignments, victims)

    def _keep_displaced(self, displaced: Displaced) -> Iterator[Decision]:
        """Leaves these jobs without their nominations for good, and so calls off the evictions that were for them."""
        displaced.transaction.commit()
        return self.gate.unqueue(chain.from_iterable(displaced.victims.values()))

    def hold(self, job: Job, why: str | None) -> None:
        """Keeps the job from starting any pod until its source shows the hold too. None takes that back."""
        job.decide_hold(why)
        self.cluster.touch(job)

    def try_again(self, job: Job) -> None:
        """Asks for another cycle at once, because an obstacle of this job has been lifted."""
        self.cluster.touch(job)
        self.progress += 1
        self.wake_at(self.now)

    def wake_at(self, moment: float) -> None:
        """Asks for a cycle at this time, even if nothing happens."""
        self.timers.wake_at(moment)

    # These methods keep the indexes in step with the cluster.

    def begin(self) -> None:
        """Prepares for one run of the phases."""
        self.timers.next, self.timers.next_retry, self.has_allocated = inf, inf, False
        self.gate.begin()
        self.search.steps.renew()
        if self.backfill.is_on:
            self.backfill.begin()
            self.borrowing.begin()

    def begin_phase(self) -> None:
        """Takes in what the earlier phases have changed."""
        self.refile_changed()
        self.wake_classes()
        self.shares.forget()

    def wake_classes(self) -> None:
        """Wakes the classes that something has happened for: room has been freed, or admitted jobs are owed less."""
        is_less_owed = self.admitted.refresh()
        if self._wakeups != (wakeups := (self.cluster.wakeups, self.nominations.dropped)):
            self._wakeups = wakeups
            self.pending.wake()
        elif is_less_owed:
            self.pending.wake((Stage.ADMISSION,))

    def refile(self, job: Job) -> None:
        """Brings every index up to date with a job that has changed."""
        now, is_whole = self.timers.now, self.policy.is_whole(job)
        self.cluster.changed_jobs.discard(job)
        job.seen_at = min(job.seen_at, now)
        if is_whole and job.is_at_work:
            self.pending.remove(job)
        elif job not in self.nominations:  # A nominated job is filed again when its nomination ends.
            self.pending.refile(job)
        self.lost_members.note(job, now)
        self.broken_gangs.note(job, is_whole=is_whole)
        self._note(job)

    def refile_changed(self) -> None:
        changed, self.cluster.changed_jobs = self.cluster.changed_jobs, set()
        for job in changed:
            self.refile(job)

    def _note(self, job: Job) -> None:
        self.runs_of_jobs.note(job)
        self.cluster.history.note(job)
        self.admitted.note(job)
        self.backfill.note(job)
        self.touched.add(job)

    def _nominate_preemptor(self, job: Job, proposal: Proposal) -> tuple[Placement, ...]:
        """Nominates the pods that the proposal has placed, and returns the nominations that are to be written."""
        if not (pods := proposal.pods):
            self.nominations.awaiting_slow_victims.add(job)
            return ()
        for pod in pods:
            proposal.transaction.move(pod, State.PROMISED, pod.node)
        self.nominations.add(job, proposal.transaction, pods, is_minimum=self.policy.lacks_preemption_minimum(job))
        return self.nominations.write(job)

    def _renew_reservations(self) -> None:
        """Plans the reservations again, because pods that were expected to leave later have been evicted."""
        waiting = [each for each in self.backfill if each.job in each.job_class.jobs]
        self.clear_reservations()
        for each in waiting:
            if planned := self.plan_reservation(each.job, each.job_class, each.need):
                self.reserve(planned)

    def _claim_wait(self, job: Job, pods: Sequence[Pod]) -> ClaimWait | None:
        """Returns the claims that must be bound before these pods can be, if there are any."""
        allocators = {allocator: None for pod in pods for allocator in pod.allocators}
        if not allocators:
            return None
        unbound = {each: claims for each in allocators if (claims := each.unbound_claims(pods))}
        devices = tuple([(PodRef.of(pod), pod.allocations) for pod in pods if pod.allocations])
        if not (unbound or devices):
            return None
        is_minimum = (bool(job.subgroups) and len(pods) > 1) or any(
            (role is not None or least > 1) and job.ready_without(role, pods) < least
            for role, least in self.policy.minimums(job)
        )
        timeout = max(each.bind_timeout for each in unbound or allocators)
        return ClaimWait(tuple(chain.from_iterable(unbound.values())), timeout, is_minimum, devices)
