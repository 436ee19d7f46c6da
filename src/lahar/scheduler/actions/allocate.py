"""`allocate` places jobs: first within their queues' shares, then on loan in the room that nobody else waits for."""

from collections.abc import Callable, Generator, Iterator
from functools import partial

from lahar.cluster import Job, Reason
from lahar.scheduler.actions.action import NO_ERROR_CACHE, Action
from lahar.scheduler.actions.claims_ahead import EarlyClaims
from lahar.scheduler.actions.reserving_line import Line
from lahar.scheduler.actions.turns import in_turns
from lahar.scheduler.context import Context
from lahar.scheduler.decisions import Decision, Pause
from lahar.scheduler.placement.search import Found, would_fit
from lahar.scheduler.reasons import OverShare
from lahar.scheduler.reservations.reasons import HeldBack
from lahar.scheduler.waiting.twins import Lane, Twins


class Allocate(Action):
    """Binds the pods that ask for resources, a gang's minimum at once."""

    name = "allocate"
    inert_arguments = NO_ERROR_CACHE

    def run(self, context: Context) -> Iterator[Decision]:
        # Without `enqueue` there is no vote.
        for twins in [] if context.runs("enqueue") else context.backlog.awake(Lane.ADMISSION):
            for job in list(twins.jobs):
                context.admit(job, twins)
        allocation = _Allocation(context)
        yield from allocation.serve_shares(self)
        if allocation.borrowers():
            yield from allocation.let_reserved_jobs_borrow()
            yield from allocation.lend()
        for twins, reason in allocation.refused.items():
            context.backlog.refuse(twins, reason)
        if context.reservations.is_on:
            context.reservations.tell(allocation.held_back)


def reserve_before_claims(context: Context, action: Action) -> Iterator[Decision]:
    """If the first action that evicts comes before `allocate`, serves the line early, so that reservations bind it."""
    if not (context.reservations.is_on and context.backlog.has_claimants and context.runs("allocate")):
        return
    if action is next(each for each in context.actions if each.claims or isinstance(each, Allocate)):
        yield from _Allocation(context).serve_line(None)
        context.prepare_action()


class _Allocation:
    def __init__(self, context: Context) -> None:
        self.refused: dict[Twins, Reason] = {}
        self.held_back: dict[Job, HeldBack] = {}
        """A job's twins may be shorter, so this refuses none of them."""
        self._context = context

    def serve_shares(self, action: Action) -> Iterator[Decision]:
        # Twins that are sure to be refused are set aside before their jobs are sorted: there can be thousands.
        served = []
        for twins in self._context.backlog.awake(Lane.ORDINARY):
            if reason := self._refusal_without_search(twins):
                self.refused[twins] = reason
                yield Pause()
            else:
                served.append(twins)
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
        context.keep_room_again({context.backlog.twins_of(job, Lane.ORDINARY) for job in self.held_back})
        if any(self._is_borrower(each.twins) for each in context.reservations):
            yield from Line(context, partial(self._turn_in_line, None), is_futile=self._is_borrower).serve()
            yield from self._serve(self._unrefused(), None)

    def lend(self) -> Iterator[Decision]:
        served = []
        for twins in [twins for twins in self.borrowers() if twins.jobs]:
            outcome = self._context.search_or_borrow(twins.any_job, twins)
            if would_fit(outcome) or isinstance(outcome, HeldBack):
                served.append(twins)
                del self.refused[twins]
            elif isinstance(outcome, Reason):
                self.refused[twins] = outcome
            yield Pause()
        for job, twins in in_turns(self._context.policy, served, self.refused, self._next_step):
            yield from self._turn(job, twins, self._context.search_or_borrow)

    def _serve(self, served: list[Twins], early: EarlyClaims | None) -> Iterator[Decision]:
        context, claimants = self._context, early.claimants if early else {}
        done = set(self.refused) - claimants.keys()
        for job, twins in in_turns(context.policy, {*served, *claimants}, done, self._next_step):
            is_open = twins.lane is Lane.ORDINARY and twins not in self.refused and not context.backlog.is_asleep(twins)
            if not (is_open and (yield from self._turn(job, twins, context.search_within_share))):
                yield from early.claim(job, twins) if early else ()
                if job in twins.jobs and job not in self.held_back:
                    done.add(twins)

    def _unrefused(self) -> list[Twins]:
        return [twins for twins in self._context.backlog.awake(Lane.ORDINARY) if twins not in self.refused]

    def _is_borrower(self, twins: Twins) -> bool:
        return isinstance(self.refused.get(twins), OverShare)

    def _is_contested(self) -> bool:
        """A simulation shows no reasons, so it can skip a reservation that has nobody to hold back or to admit."""
        backlog = self._context.backlog
        return bool(
            self._context.search.explains
            or self._unrefused()
            or backlog.has_claimants
            or backlog.waiting(Lane.ADMISSION, Lane.BEST_EFFORT)
            or self.borrowers()
            or self._context.promises
        )

    def _turn_in_line(self, early: EarlyClaims | None, job: Job, twins: Twins) -> Generator[Decision, None, bool]:
        context, refusal = self._context, self.refused.get(twins)
        is_open = not context.backlog.is_asleep(twins) and (refusal is None or isinstance(refusal, OverShare))
        if is_open and (yield from self._turn(job, twins, self._search_in_line)):
            return True
        yield from early.claim(job, twins) if early else ()
        return job not in twins.jobs

    def _search_in_line(self, job: Job, twins: Twins) -> Found | Reason:
        """Only a borrower that has room needs to know which nodes are kept for others."""
        context, need = self._context, twins.need
        outcome = context.search_within_share(job, twins)
        if not (need and isinstance(outcome, OverShare)):
            return outcome
        if context.search.lacks_room(need):
            return context.search.run(
                context.backlog.lineup(job), need, partial(context.policy.over_limit, twins.queue)
            )
        return context.search_or_borrow(job, twins)

    def _turn(
        self, job: Job, twins: Twins, search: Callable[[Job, Twins], Found | Reason]
    ) -> Generator[Decision, None, bool]:
        outcome = search(job, twins)
        self.held_back.pop(job, None)
        if isinstance(outcome, Found):
            yield from self._context.commit(job, twins, outcome)
        elif isinstance(outcome, HeldBack):
            self.held_back[job] = outcome
        else:
            self.refused[twins] = outcome
            yield Pause()
        return isinstance(outcome, Found)

    def borrowers(self) -> list[Twins]:
        return [twins for twins, reason in self.refused.items() if isinstance(reason, OverShare)]

    def _next_step(self, job: Job) -> Twins | None:
        twins = None if job in self.held_back else self._context.backlog.twins_of(job, Lane.ORDINARY)
        return None if twins is None or self._context.backlog.is_asleep(twins) else twins

    def _refusal_without_search(self, twins: Twins) -> Reason | None:
        memory = self._context.memory
        assert twins.need
        reason = self._context.over_share_or_limit(twins, twins.need.least)
        if not twins.need.leaves_choice and (reason is None or isinstance(reason, OverShare)):
            reason = self._context.unevictable.refuse_need(twins.any_job, twins.need) or reason
        if reason is None or isinstance(reason, OverShare):
            if not memory.still_lacks_room(twins):
                return reason
            reason = twins.reason
        memory.sleep(twins)
        return reason
