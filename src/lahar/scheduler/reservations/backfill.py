"""Backfill, as HPC schedulers do it: the reservations of one cycle, and the test that every later job must pass.

A job that cannot start reserves room for the earliest time at which it will fit. Another job may then start only if it
will end by that time, or if it fits beside the reserved job. So backfill never delays a job that has reserved,
as long as run times are stated and kept. Where they are predicted, it can, by as much as a prediction is wrong.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import takewhile
from math import inf
from typing import NamedTuple

from lahar.cluster import Horizon, Job, Pod, Reason, State
from lahar.cluster.history.run_times import lengthened
from lahar.framework.policy import Policy
from lahar.objects.resources import Resources
from lahar.objects.volcano import RUNTIME_ANNOTATION, Phase
from lahar.scheduler.model.constraints import BackfillCheck, Cause, NodeMask
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.proposal import Proposal
from lahar.scheduler.model.timers import Timers
from lahar.scheduler.pending.blocked import defect_of
from lahar.scheduler.pending.job_class import JobClass, Stage
from lahar.scheduler.pending.jobs import PendingJobs
from lahar.scheduler.pending.nominations import Nominations
from lahar.scheduler.placement.search import GangSearch
from lahar.scheduler.reservations.borrowing import Borrowing
from lahar.scheduler.reservations.planner import Planner, Reservation
from lahar.scheduler.reservations.reasons import HeldBack, Reserved
from lahar.scheduler.reservations.simulation import assignments_of
from lahar.scheduler.reservations.timeline import is_service

_CHANCES = 40
"""A reserved job gives way to one that may be short until it has waited so many times that job's longest run."""
_MOVES_TRIED = 4
"""In one cycle, so many searches may fail to find other nodes for a reserved job. After that, none is moved."""


class _Verdict(NamedTuple):
    """The reservation that holds a job back, and whether it does so by its queue's limit and not by nodes."""

    reservation: Reservation
    is_by_limit: bool


class BackfillReservations:
    """The jobs that have reserved in this cycle, in order. Unless a plugin reserves, there are none."""

    def __init__(
        self,
        search: GangSearch,
        policy: Policy,
        pending: PendingJobs,
        nominations: Nominations,
        borrowing: Borrowing,
        timers: Timers,
        *,
        short_cuts: bool,
    ) -> None:
        self.is_on = bool(policy.reservers)
        self.held_back: Mapping[Job, float] = {}
        """The jobs that the latest `allocate` held back, each with the start that it would have delayed."""
        self._cluster, self._search, self._policy, self._pending = search.cluster, search, policy, pending
        self._nominations, self._borrowing, self._timers = nominations, borrowing, timers
        self._planner = Planner(search, policy, pending, borrowing, timers, short_cuts=short_cuts)
        self._timeline = self._planner.timeline
        self._made: list[Reservation] = []
        self._awaiting_pods: dict[Job, float] = {}
        """The admitted jobs whose pods do not exist yet, and until when each keeps its place in line."""
        self._moves_left = _MOVES_TRIED
        self._patience = min((each.reservation_patience() for each in policy.reservers), default=inf)
        self._ends: dict[tuple[Job, Job, bool], float] = {}
        self._most_pods: dict[Hashable, float] = {}
        self._too_large: dict[Hashable, list[Resources]] = {}
        """For a reservation and a queue, the requests that would take its limit. So would any that is larger."""
        self._verdicts: dict[Hashable, _Verdict] = {}
        """The jobs of a class that outlast the same reservations share one verdict."""

    def __iter__(self) -> Iterator[Reservation]:
        return iter(self._made)

    def __len__(self) -> int:
        return len(self._made)

    # These methods follow the cluster.

    def begin(self) -> None:
        self._timeline.begin(self._timers.now)
        self._moves_left = _MOVES_TRIED
        self._ends.clear()
        self.clear()

    def note(self, job: Job) -> None:
        """Brings a job that has changed up to date."""
        if not self.is_on:
            return
        self._timeline.note(job)
        if job.min_resources and job.phase is Phase.INQUEUE and awaits_pods(job):
            self._awaiting_pods.setdefault(job, job.pods_awaited_until)
        elif self._awaiting_pods:
            self._awaiting_pods.pop(job, None)

    def note_placed(self, job: Job, pods: Sequence[Pod]) -> None:
        """Ends the job's own reservation, and tells the others of pods that will have left before they start."""
        if self._made:
            self._made = [each for each in self._made if each.job is not job]
            if in_time := [each for each in self._made if self._ends_in_time(job, each)]:
                assignments = assignments_of(self._cluster, pods)
                for each in in_time:
                    each.let_pass(job, pods, assignments)

    # These methods make reservations.

    def jobs_awaiting_pods(self) -> list[Job]:
        """Returns the admitted jobs that keep their place in line although their pods do not exist yet."""
        jobs = [job for job, until in self._awaiting_pods.items() if self._timers.now < until]
        return [job for job in jobs if not defect_of(job, knows_network=self._policy.network is not None)]

    def clear(self) -> None:
        self._made = []
        self._verdicts.clear()
        self._most_pods.clear()
        self._too_large.clear()

    def plan(self, job: Job, job_class: JobClass, need: Need) -> Reservation | None:
        """Returns what the job would reserve, or None if waiting would not let it in."""
        for changed in (*self._nominations, *self._cluster.changed_jobs):
            self._timeline.note(changed)
        planned = self._planner.plan(job, job_class, need, self._made)
        if planned:
            self._timers.wake_at(self._timeline.next_overrun)
        return planned

    def add(self, reservation: Reservation) -> None:
        if reservation.nodes:
            # It has counted on the nodes that the earlier ones leave, so those can no longer move.
            for earlier in self._made:
                if earlier.nodes:
                    earlier.nodes.pin()
        self._made.append(reservation)
        self._timers.wake_at(self._awaiting_pods.get(reservation.job, inf))

    def give_reasons(self, held_back: Mapping[Job, HeldBack]) -> None:
        """Tells the jobs that were held back, and those that have reserved, why they wait."""
        now, told = self._timers.now, self._pending.own_reasons
        reasons: dict[Job, Reason] = {job: why.or_as_told(told.get(job)) for job, why in held_back.items()}
        reserved = {each.job: each for each in self._made}
        for job, each in reserved.items():
            if why := reasons.get(job) or each.job_class.reason:
                reasons[job] = Reserved(
                    why, each.start if each.start > now else -inf, bool(each.nodes), each.is_estimate
                )
        self._pending.set_own_reasons(reasons)

        before = self.held_back
        self.held_back = {job: why.until for job, why in held_back.items() if job not in reserved}
        # Admission goes by who is held back, so it must look again.
        if self.held_back != before and self._pending.count(Stage.ADMISSION):
            self._timers.wake_at(now)

    # These methods hold other jobs to the reservations.

    def check_for(self, job: Job, job_class: JobClass, need: Need) -> BackfillCheck | None:
        """Returns the check that this step must pass, or None if no reservation binds it."""
        binding = self._that_bind(job, job_class, need) if self._made else None
        return _DelayCheck(self, job, (job_class, need, *binding), need, binding) if binding else None

    def avoided_by(self, job: Job, job_class: JobClass, need: Need) -> dict[Reservation, NodeMask]:
        """Returns the reservations whose nodes a preemptor must keep off, each with a mask for that.

        Evictions make room that no count foresees, so it is not enough for a preemptor to leave enough nodes free.
        """
        binding = self._that_bind(job, job_class, need)
        return {each: NodeMask(Cause.RESERVED, ~each.nodes.assigned()) for each in binding if each.nodes}

    def masks_ahead_of(self, job: Job) -> list[NodeMask]:
        """Returns masks that leave out the nodes of the reservations which were made before the job's own, if any."""
        ahead = takewhile(lambda each: each.job is not job, self._made)
        return [NodeMask(Cause.RESERVED, ~each.nodes.assigned()) for each in ahead if each.nodes]

    def _that_bind(self, job: Job, job_class: JobClass, need: Need) -> list[Reservation]:
        """Returns the reservations that are ahead of the job in line, and that start before it would end."""
        binding = []
        for each in self._made:
            if each.job is job:
                break
            if not (self._ends_in_time(job, each) or self._is_ahead(job, job_class, need, each) or each.waits_for(job)):
                binding.append(each)
        return binding

    def _is_ahead(self, job: Job, job_class: JobClass, need: Need, of: Reservation) -> bool:
        policy = self._policy
        # What a tenant writes on its own job must not cost other tenants their places in line.
        if job.namespace != of.job.namespace and job.created < of.job.created and job.priority >= of.job.priority:
            sponsors = [plugin for plugin in policy.reservers if plugin.reserves(of.job)]
            if all(plugin.reserves_on_request(of.job) for plugin in sponsors):
                return True
        if job_class.queue is of.job_class.queue:
            return job.priority > of.job.priority and bool(policy.line_order(job) < policy.line_order(of.job))
        rank = self._borrowing.rank
        return rank(job, job_class, need.least) < rank(of.job, of.job_class, of.need.least)

    def _ends_in_time(self, job: Job, reservation: Reservation) -> bool:
        """Returns whether pods that the job is given now will have left before the reservation's start."""
        key = (job, reservation.job, reservation.is_estimate)
        if (end := self._ends.get(key)) is None:
            now, runtime = self._timers.now, self.runtime_against(job, reservation)
            # Pods that have deadlines of their own count from now, and all others from the start of their job.
            started = now if not job.ready() or (job.runtime and not job.spec.runtime) else min(job.started, now)
            if runtime and not job.runtime:
                runtime = lengthened(runtime, now - started)
            end = started + (runtime or inf)
            end = self._ends[key] = end if end > now else inf
        return end <= reservation.start < inf

    def runtime_against(self, job: Job, reservation: Reservation) -> float | None:
        """Returns for how long the job counts as running, if it wants to start ahead of this reservation.

        A job that may be short gets its chance, so the shortest of the earlier runs counts. But such chances could
        delay the reserved job for ever, so once that has waited for several of the longest, the longest counts. A job
        of which nothing is known may pass only a start that is itself a guess.
        """
        if stated := job.runtime:
            return stated
        if any(map(is_service, job.pods)) and not (job.queue and job.queue.limits.time_limit):
            return None
        history, waited = self._cluster.history, self._timers.now - reservation.job.created
        if (longest := history.expected_runtime(job, "longest")) is None:
            return self._planner.max_overrun if reservation.is_estimate else None
        is_overdue = waited >= min(self._patience, _CHANCES * longest)
        return longest if is_overdue else history.expected_runtime(job, "shortest")

    def _try_to_move(self, reservation: Reservation) -> bool:
        """Looks for other nodes on which the reserved job can start at the same time."""
        if not (self._moves_left and reservation.nodes and reservation.nodes.can_move):
            return False
        if not (has_moved := reservation.nodes.move()):
            self._moves_left -= 1
        return has_moved


class _DelayCheck:
    """The `BackfillCheck` for one step of one job. What it finds out is shared through the reservations' caches."""

    def __init__(
        self, backfill: BackfillReservations, job: Job, key: Hashable, need: Need, binding: Sequence[Reservation]
    ) -> None:
        self._backfill, self._job, self._key, self._need, self._binding = backfill, job, key, need, binding
        self._limits_before: list[Reason | None] = []

    def known_refusal(self) -> Reason | None:
        verdict = self._backfill._verdicts.get(self._key)
        return self._refuse(verdict) if verdict else None

    def refusal_by_count(self, masks: Sequence[NodeMask]) -> Reason | None:
        """Returns a refusal if counts show both that the job fits and that it must not start, as they usually do."""
        search, known, need = self._backfill._search, self._backfill._most_pods, self._need
        nodes, shape = search.cluster.nodes, need.pod_sets[0].shape
        if need.leaves_choice or not search.is_a_count(need):
            return None
        is_countable = not nodes.leaving and not any(each.recheck or each.is_domain for each in masks)
        for each in self._binding:
            if each.nodes and is_countable:
                key = (each, shape, nodes.position, *[mask.allowed.tobytes() for mask in masks])
                if key not in known:
                    known[key] = each.nodes.most_pods(
                        shape, search.placer.counts.rooms(need, Horizon.LATER, masks)[shape]
                    )
                if known[key] < need.size:
                    return self._refuse(_Verdict(each, is_by_limit=False))
        over = next(filter(self._would_take_limit_of, self._binding), None)
        return self._refuse(_Verdict(over, is_by_limit=True)) if over else None

    def _would_take_limit_of(self, reservation: Reservation) -> bool:
        """Returns whether the job would leave the reserved job too little under a queue's limit, on whatever nodes."""
        backfill, queue, request = self._backfill, self._job.queue, self._need.least
        if reservation.start == inf or not (queue and backfill._policy.is_monotonic):
            return False
        too_large = backfill._too_large.setdefault((reservation, queue), [])
        if any(not smaller.beyond(request) for smaller in too_large):
            return True
        with backfill._cluster.transaction() as supposed:
            supposed.suppose_charged(queue, request, 1)
            if reservation.is_allowed(None):
                return False
        too_large.append(request)
        return True

    def preferred_nodes(self) -> list[NodeMask]:
        self._limits_before = [each.check() if each.start == inf else None for each in self._binding]
        return [each.nodes.mask_for(self._need.shapes) for each in self._binding if each.nodes]

    def refusal_of(self, proposal: Proposal) -> Reason | None:
        taken = assignments_of(self._backfill._cluster, proposal.pods)
        for each, before in zip(self._binding, self._limits_before, strict=True):
            is_allowed = each.is_allowed(before)
            has_nodes = not each.nodes or each.nodes.stands(taken) or (is_allowed and self._backfill._try_to_move(each))
            if not (is_allowed and has_nodes):
                return self._refuse(_Verdict(each, is_by_limit=has_nodes))
        return None

    def _refuse(self, verdict: _Verdict) -> HeldBack:
        self._backfill._verdicts[self._key] = verdict
        job, by, now = self._job, verdict.reservation, self._backfill._timers.now
        queue = by.job_class.queue.name if verdict.is_by_limit else ""
        stated = (job.runtime, job.annotations.get(RUNTIME_ANNOTATION))
        predicted = None if job.runtime else self._backfill.runtime_against(job, by)
        return HeldBack(
            by.job.mention, by.start if by.start > now else -inf, queue, *stated, now, predicted, by.is_estimate
        )


def awaits_pods(job: Job) -> bool:
    """Returns whether nothing of the job runs, and its controller has yet to create the pods of its minimum."""
    return not (job.ready() or job.allocated) and job.count(State.PENDING) < max(job.spec.min_member, 1)
