"""`allocate` places jobs: first within their queues' shares, then on loan in the room that nobody else waits for."""

from collections.abc import Callable, Generator, Iterator
from functools import partial

from lahar.cluster import Job, Reason
from lahar.scheduler.actions.action import NO_ERROR_CACHE, BuiltInAction
from lahar.scheduler.actions.claims_ahead import EarlyClaims
from lahar.scheduler.actions.loop import in_turns
from lahar.scheduler.actions.reserve import Line
from lahar.scheduler.cycle import Context
from lahar.scheduler.model.decisions import Decision, Pause
from lahar.scheduler.model.reasons import OverShare
from lahar.scheduler.pending.job_class import JobClass, Stage
from lahar.scheduler.placement.search import Found, would_fit
from lahar.scheduler.reservations.reasons import HeldBack


class Allocate(BuiltInAction):
    """Binds the pods that ask for resources, a gang's minimum at once."""

    name = "allocate"
    inert_arguments = NO_ERROR_CACHE

    def run(self, context: Context) -> Iterator[Decision]:
        # Without `enqueue` there is no vote.
        for job_class in [] if context.runs("enqueue") else context.backlog.awake(Stage.ADMISSION):
            for job in list(job_class.jobs):
                context.admit(job, job_class)
        allocation = _Allocation(context)
        yield from allocation.serve_shares(self)
        if allocation.borrowers():
            yield from allocation.let_reserved_jobs_borrow()
            yield from allocation.lend()
        for job_class, reason in allocation.refused.items():
            context.backlog.refuse(job_class, reason)
        if context.reservations.is_on:
            context.reservations.tell(allocation.held_back)


def reserve_before_claims(context: Context, action: BuiltInAction) -> Iterator[Decision]:
    """If the first action that evicts comes before `allocate`, serves the line early, so that reservations bind it."""
    if not (context.reservations.is_on and context.backlog.has_claimants and context.runs("allocate")):
        return
    if action is next(each for each in context.actions if each.claims or isinstance(each, Allocate)):
        yield from _Allocation(context).serve_line(None)
        context.prepare_action()


class _Allocation:
    def __init__(self, context: Context) -> None:
        self.refused: dict[JobClass, Reason] = {}
        self.held_back: dict[Job, HeldBack] = {}
        """A job's twins may be shorter, so this refuses none of them."""
        self._context = context

    def serve_shares(self, action: BuiltInAction) -> Iterator[Decision]:
        # Twins that are sure to be refused are set aside before their jobs are sorted: there can be thousands.
        served = []
        for job_class in self._context.backlog.awake(Stage.ORDINARY):
            if reason := self._refusal_without_search(job_class):
                self.refused[job_class] = reason
                yield Pause()
            else:
                served.append(job_class)
        context = self._context
        early = EarlyClaims(context, action, served + self.borrowers())
        if context.reservations.is_on:
            yield from self.serve_line(early)
            served = self._unrefused()
        if served or early.claimants:
            yield from self._serve(served, early)

    def serve_line(self, early: EarlyClaims | None) -> Iterator[Decision]:
        return Line(self._context, partial(self._turn_in_line, early), matters=self._is_contested).serve()

    def let_reserved_jobs_borrow(self) -> Iterator[Decision]:
        """Now that all have had their shares. One that has room and still may not borrow it must not keep it idle."""
        context = self._context
        if not context.reservations.is_on:
            return
        context.keep_room_again({context.backlog.class_of(job, Stage.ORDINARY) for job in self.held_back})
        if any(self._is_borrower(each.job_class) for each in context.reservations):
            yield from Line(context, partial(self._turn_in_line, None), is_futile=self._is_borrower).serve()
            yield from self._serve(self._unrefused(), None)

    def lend(self) -> Iterator[Decision]:
        served = []
        for job_class in [job_class for job_class in self.borrowers() if job_class.jobs]:
            outcome = self._context.search_or_borrow(job_class.any_job, job_class)
            if would_fit(outcome) or isinstance(outcome, HeldBack):
                served.append(job_class)
                del self.refused[job_class]
            elif isinstance(outcome, Reason):
                self.refused[job_class] = outcome
            yield Pause()
        for job, job_class in in_turns(self._context.policy, served, self.refused, self._next_step):
            yield from self._turn(job, job_class, self._context.search_or_borrow)

    def _serve(self, served: list[JobClass], early: EarlyClaims | None) -> Iterator[Decision]:
        context, claimants = self._context, early.claimants if early else {}
        done = set(self.refused) - claimants.keys()
        for job, job_class in in_turns(context.policy, {*served, *claimants}, done, self._next_step):
            is_open = (
                job_class.stage is Stage.ORDINARY
                and job_class not in self.refused
                and not context.backlog.is_asleep(job_class)
            )
            if not (is_open and (yield from self._turn(job, job_class, context.search_within_share))):
                yield from early.claim(job, job_class) if early else ()
                if job in job_class.jobs and job not in self.held_back:
                    done.add(job_class)

    def _unrefused(self) -> list[JobClass]:
        return [job_class for job_class in self._context.backlog.awake(Stage.ORDINARY) if job_class not in self.refused]

    def _is_borrower(self, job_class: JobClass) -> bool:
        return isinstance(self.refused.get(job_class), OverShare)

    def _is_contested(self) -> bool:
        """A simulation shows no reasons, so it can skip a reservation that has nobody to hold back or to admit."""
        backlog = self._context.backlog
        return bool(
            self._context.search.explains
            or self._unrefused()
            or backlog.has_claimants
            or backlog.waiting(Stage.ADMISSION, Stage.BEST_EFFORT)
            or self.borrowers()
            or self._context.promises
        )

    def _turn_in_line(
        self, early: EarlyClaims | None, job: Job, job_class: JobClass
    ) -> Generator[Decision, None, bool]:
        context, refusal = self._context, self.refused.get(job_class)
        is_open = not context.backlog.is_asleep(job_class) and (refusal is None or isinstance(refusal, OverShare))
        if is_open and (yield from self._turn(job, job_class, self._search_in_line)):
            return True
        yield from early.claim(job, job_class) if early else ()
        return job not in job_class.jobs

    def _search_in_line(self, job: Job, job_class: JobClass) -> Found | Reason:
        """Only a borrower that has room needs to know which nodes are kept for others."""
        context, need = self._context, job_class.need
        outcome = context.search_within_share(job, job_class)
        if not (need and isinstance(outcome, OverShare)):
            return outcome
        if context.search.lacks_room(need):
            return context.search.run(
                context.backlog.pending_pods(job), need, partial(context.policy.over_limit, job_class.queue)
            )
        return context.search_or_borrow(job, job_class)

    def _turn(
        self, job: Job, job_class: JobClass, search: Callable[[Job, JobClass], Found | Reason]
    ) -> Generator[Decision, None, bool]:
        outcome = search(job, job_class)
        self.held_back.pop(job, None)
        if isinstance(outcome, Found):
            yield from self._context.commit(job, job_class, outcome)
        elif isinstance(outcome, HeldBack):
            self.held_back[job] = outcome
        else:
            self.refused[job_class] = outcome
            yield Pause()
        return isinstance(outcome, Found)

    def borrowers(self) -> list[JobClass]:
        return [job_class for job_class, reason in self.refused.items() if isinstance(reason, OverShare)]

    def _next_step(self, job: Job) -> JobClass | None:
        job_class = None if job in self.held_back else self._context.backlog.class_of(job, Stage.ORDINARY)
        return None if job_class is None or self._context.backlog.is_asleep(job_class) else job_class

    def _refusal_without_search(self, job_class: JobClass) -> Reason | None:
        memory = self._context.memory
        assert job_class.need
        reason = self._context.over_share_or_limit(job_class, job_class.need.least)
        if not job_class.need.leaves_choice and (reason is None or isinstance(reason, OverShare)):
            reason = self._context.unevictable.refuse_need(job_class.any_job, job_class.need) or reason
        if reason is None or isinstance(reason, OverShare):
            if not memory.still_lacks_room(job_class):
                return reason
            reason = job_class.reason
        memory.sleep(job_class)
        return reason
