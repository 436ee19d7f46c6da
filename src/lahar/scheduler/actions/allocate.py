"""`allocate` places jobs: first within their queues' shares, and then on loan in the room that nobody waits for.

It makes up to four passes, which `Allocate.run` lists. The two that go through the reserving line happen only if a
plugin lets jobs reserve.
"""

from collections.abc import Collection, Generator, Iterator, Sequence
from itertools import filterfalse

from lahar.cluster import Job, Reason
from lahar.scheduler.actions import NO_ERROR_CACHE, BuiltInAction
from lahar.scheduler.actions.early_preemption import EarlyPreemption, PostponedPreemptors
from lahar.scheduler.actions.loop import Rescreening, in_changing_order
from lahar.scheduler.actions.reserve import ReservingLine
from lahar.scheduler.cycle import Cycle, Purpose
from lahar.scheduler.model.decisions import Decision, Pause
from lahar.scheduler.model.proposal import Proposal, would_fit
from lahar.scheduler.model.reasons import OverShare
from lahar.scheduler.pending.job_class import JobClass, Stage
from lahar.scheduler.preemption.rules import PreemptionRules
from lahar.scheduler.reservations.reasons import HeldBack


class Allocate(BuiltInAction):
    """Binds the pods that ask for resources, a gang's minimum at once."""

    name = "allocate"
    inert_arguments = NO_ERROR_CACHE

    def run(self, cycle: Cycle, preempts_early: Sequence[PreemptionRules] = ()) -> Iterator[Decision]:
        """Gives the jobs their turns. An urgent preemptor of an action in `preempts_early` may evict in its turn."""
        if not cycle.runs("enqueue"):
            _admit_all(cycle)
        allocation = _Allocation(cycle)
        yield from allocation.set_aside_hopeless_classes()
        allocation.let_preempt_early(preempts_early)

        # 1. Jobs start in the order of the line, until those that cannot have made their reservations.
        if cycle.backfill.is_on:
            yield from allocation.serve_line()
        # 2. The other jobs start, as far as their queues' shares go.
        yield from allocation.serve_within_shares()
        allocation.let_preempt_early(())

        if allocation.has_borrowers:
            # 3. Jobs that have reserved get the first chance to borrow.
            if cycle.backfill.is_on:
                yield from allocation.let_reserved_jobs_borrow()
            else:
                cycle.shares.forget()  # An early preemptor may have asked what is kept, before others had started.
            # 4. What is still idle is lent.
            yield from allocation.lend()
        allocation.give_reasons()
        cycle.has_allocated = True


def reserve_before_preemption(cycle: Cycle) -> Iterator[Decision]:
    """Makes the first pass early, so that the reservations also bind a preemption that comes before `allocate`."""
    if cycle.backfill.is_on and cycle.pending.may_have_preemptors:
        yield from _Allocation(cycle).serve_line()
        cycle.begin_phase()


def _admit_all(cycle: Cycle) -> None:
    """Admits the waiting jobs, since without `enqueue` there is no vote."""
    for job_class in cycle.pending.awake(Stage.ADMISSION):
        for job in list(job_class.jobs):
            cycle.admit(job, job_class)


class _Allocation:
    """One run of `allocate`, with what its passes have found out."""

    def __init__(self, cycle: Cycle) -> None:
        self._cycle, self._pending = cycle, cycle.pending
        self._refused: dict[JobClass, Reason | None] = {}
        """The screen gives no reason, so a class that it has refused keeps the one that it had."""
        self._borrowers: set[JobClass] = set()
        """Only their queue's share has stopped these classes."""
        self._held_back: dict[Job, HeldBack] = {}
        """The jobs that fit but would delay a reservation. A shorter job of the same class may still start."""
        self._early: EarlyPreemption | None = None
        self._postponed = PostponedPreemptors(cycle.policy)

    def set_aside_hopeless_classes(self) -> Iterator[Pause]:
        """Refuses the classes that need no search, before their jobs are sorted. There can be thousands of those."""
        unknown = (
            self._screen() if self._cycle.screen.suits(self._pending.count(Stage.ORDINARY, only_awake=True)) else None
        )
        classes = self._pending.awake(Stage.ORDINARY)
        if unknown is not None:
            classes = list(filter(unknown.__contains__, classes))
        for job_class in classes:
            if reason := self._refusal_without_search(job_class):
                self._refuse(job_class, reason)
                yield Pause()

    def let_preempt_early(self, actions: Sequence[PreemptionRules]) -> None:
        self._early = None
        if actions:
            about_to_start = [*self._unrefused(), *self._borrowers]
            self._early = EarlyPreemption(self._cycle, actions, about_to_start, self._postponed)

    def serve_line(self) -> Iterator[Decision]:
        return ReservingLine(self._cycle, self._take_turn_in_line, matters=self._would_reservation_matter).serve()

    def serve_within_shares(self) -> Iterator[Decision]:
        cycle, early = self._cycle, self._early
        preemptors = early.classes if early else set()
        if not (classes := {*self._unrefused(), *preemptors}):
            return
        done = self._refused.keys() - preemptors
        loop, rescreening = in_changing_order(cycle, classes, done, self._next_step), Rescreening(cycle, len(classes))
        for job, job_class in loop:
            is_ordinary = job_class.stage is Stage.ORDINARY
            if is_ordinary and self._is_open(job_class) and not self._postponed.could_evict(job_class):
                outcome = cycle.place(job, job_class, Purpose.WITHIN_SHARE)
                if (yield from self._settle(job, job_class, outcome)):
                    rescreening.note_success()
                    continue
            if early:
                yield from early.take_turn(job, job_class)
            if job in job_class.jobs and job not in self._held_back:
                done.add(job_class)
                is_cut_short = bool(preemptors) and cycle.round.is_cut_short
                if early and is_cut_short:
                    early.postpone_the_rest()
                    preemptors = set()
                # An eviction could bring a queue back within its share, so with preemptors every class gets its turn.
                if (is_cut_short and cycle.screen.suits(len(classes))) or (
                    not preemptors and rescreening.is_due_after_failure()
                ):
                    self._screen()
                    loop.keep_only(set(self._unrefused()))

    def let_reserved_jobs_borrow(self) -> Iterator[Decision]:
        """Goes through the line again. A job that fits and still may not borrow loses its reservation.

        Otherwise its nodes would stay idle for nothing. The jobs that it held back then get another chance.
        """
        cycle = self._cycle
        # A job that is held back keeps nothing from borrowers, or each of the two could wait for the other.
        cycle.shares.work_out(without={self._pending.class_of(job, Stage.ORDINARY) for job in self._held_back})
        if any(self._is_borrower(each.job_class) for each in cycle.backfill):
            yield from ReservingLine(cycle, self._take_turn_in_line, may_not_reserve=self._is_borrower).serve()
            yield from self.serve_within_shares()

    def lend(self) -> Iterator[Decision]:
        cycle, hopeful = self._cycle, []
        candidates = [
            each for each in self._could_borrow(self._borrowers) if each.jobs and not self._postponed.could_evict(each)
        ]
        # One try for a class of several jobs shows whether those are worth sorting.
        for job_class in candidates:
            if len(job_class.jobs) == 1 and cycle.setup.short_cuts:
                outcome = None
            else:
                outcome = cycle.place_or_borrow(job_class.any_job, job_class)
            if outcome is None or would_fit(outcome) or isinstance(outcome, HeldBack):
                hopeful.append(job_class)
                del self._refused[job_class]
            elif isinstance(outcome, Reason):
                self._refuse(job_class, outcome)
            yield Pause()
        if not hopeful:
            return
        loop, rescreening = (
            in_changing_order(cycle, hopeful, self._refused, self._next_step),
            Rescreening(cycle, len(hopeful)),
        )
        for job, job_class in loop:
            if (yield from self._settle(job, job_class, cycle.place_or_borrow(job, job_class))):
                rescreening.note_success()
            elif rescreening.is_due_after_failure():
                loop.keep_only(set(self._could_borrow(hopeful)))

    def give_reasons(self) -> None:
        for job_class, reason in self._refused.items():
            if reason:
                self._pending.refuse(job_class, reason)
        if self._cycle.backfill.is_on:
            self._cycle.backfill.give_reasons(self._held_back)

    @property
    def has_borrowers(self) -> bool:
        return bool(self._borrowers)

    def _screen(self) -> set[JobClass]:
        """Sets aside the classes that the screen rules out, and returns those about which it cannot tell."""
        borrowers, unknown = self._cycle.screen.before_allocate()
        borrowers = borrowers.intersection(self._unrefused())
        self._borrowers |= borrowers
        self._refused |= dict.fromkeys(borrowers)
        return unknown

    def _could_borrow(self, classes: Collection[JobClass]) -> Collection[JobClass]:
        """Leaves out those of many classes that lack room on the nodes which may be lent."""
        cycle = self._cycle
        if not cycle.screen.suits(len(classes)):
            return classes
        masks = [] if cycle.borrowing.has_exemptions else cycle.shares.masks()
        with_room = cycle.screen.could_borrow([each.allowed for each in masks])
        return (with_room | cycle.screen.unexplained()).intersection(classes)

    def _refuse(self, job_class: JobClass, reason: Reason) -> None:
        self._refused[job_class] = reason
        (self._borrowers.add if isinstance(reason, OverShare) else self._borrowers.discard)(job_class)

    def _settle(self, job: Job, job_class: JobClass, outcome: Proposal | Reason) -> Generator[Decision, None, bool]:
        """Commits what a search has found, or notes why it failed. Returns whether it succeeded."""
        self._held_back.pop(job, None)
        if isinstance(outcome, Proposal):
            yield from self._cycle.commit(job, job_class, outcome)
            return True
        if isinstance(outcome, HeldBack):
            self._held_back[job] = outcome
        else:
            self._refuse(job_class, outcome)
            yield Pause()
        return False

    def _take_turn_in_line(self, job: Job, job_class: JobClass) -> Generator[Decision, None, bool]:
        """Tries to start the job, even on loan, or to preempt for it. Returns whether it need wait no longer."""
        may_start = self._is_open(job_class) or (
            self._is_borrower(job_class) and not self._pending.is_asleep(job_class)
        )
        may_start = may_start and not self._postponed.could_evict(job_class)
        if may_start and (yield from self._settle(job, job_class, self._place_in_line(job, job_class))):
            return True
        if self._early:
            yield from self._early.take_turn(job, job_class)
        return job not in job_class.jobs

    def _place_in_line(self, job: Job, job_class: JobClass) -> Proposal | Reason:
        cycle, need = self._cycle, job_class.need
        outcome = cycle.place(job, job_class, Purpose.WITHIN_SHARE)
        if not (need and isinstance(outcome, OverShare)):
            return outcome
        # It is costly to work out which nodes are not lent. A job that lacks room needs only the numbers for that.
        if cycle.search.lacks_room(need):
            return cycle.place(job, job_class, Purpose.PROBING)
        return cycle.place_or_borrow(job, job_class)

    def _refusal_without_search(self, job_class: JobClass) -> Reason | None:
        """Returns why the class cannot start within its share. It goes to sleep unless it could borrow."""
        cycle, job, need = self._cycle, job_class.any_job, job_class.need
        assert need
        reason = cycle.constraints(job, job_class, None, Purpose.WITHIN_SHARE).refusal_of(job, need)
        if reason is None or isinstance(reason, OverShare):
            if cycle.still_lacks_room(job_class):
                reason = job_class.reason
            elif cycle.setup.short_cuts and (no_room := cycle.search.refusal_of_first_pod(need)):
                reason = no_room
            else:
                return reason
        cycle.pending.sleep(job_class)
        return reason

    def _would_reservation_matter(self) -> bool:
        """Returns whether a reservation would be shown to anybody, or could hold back or admit any job."""
        cycle = self._cycle
        return bool(
            cycle.setup.reports
            or self._unrefused()
            or self._borrowers
            or self._pending.may_have_preemptors
            or self._pending.count(Stage.ADMISSION)
            or self._pending.count(Stage.BEST_EFFORT)
            or cycle.nominations
            or cycle.runs("shuffle")
            or cycle.runs("consolidate")
        )

    def _next_step(self, job: Job) -> JobClass | None:
        job_class = None if job in self._held_back else self._pending.class_of(job, Stage.ORDINARY)
        return None if job_class is None or self._pending.is_asleep(job_class) else job_class

    def _unrefused(self) -> list[JobClass]:
        return list(filterfalse(self._refused.__contains__, self._pending.awake(Stage.ORDINARY)))

    def _is_open(self, job_class: JobClass) -> bool:
        return job_class not in self._refused and not self._pending.is_asleep(job_class)

    def _is_borrower(self, job_class: JobClass) -> bool:
        return job_class in self._borrowers
