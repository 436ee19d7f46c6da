"""`allocate` places jobs: first within their queues' shares, then on loan in the room that nobody else waits for."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

from lahar.cluster import Job, Reason
from lahar.objects.resources import Resources
from lahar.scheduler.actions.action import NO_ERROR_CACHE, Action
from lahar.scheduler.actions.lending import KeptRoom
from lahar.scheduler.actions.turns import take_turns
from lahar.scheduler.backlog import Lane, Twins
from lahar.scheduler.context import Context
from lahar.scheduler.decisions import Decision, Pause
from lahar.scheduler.placer import Fence
from lahar.scheduler.reasons import NoNodeFits, OverShare
from lahar.scheduler.search import Found, QueueCheck


class Allocate(Action):
    """Binds the pods that ask for resources, a gang's minimum at once."""

    name = "allocate"
    inert_arguments = NO_ERROR_CACHE

    def run(self, context: Context) -> Iterator[Decision]:
        if context.admits_all:
            for twins in context.backlog.awake(Lane.ADMISSION):
                for job in list(twins.jobs):
                    context.admit(job, twins)
        allocation = _Allocation(context)
        yield from allocation.serve_shares()
        yield from allocation.lend()
        for twins, reason in allocation.refused.items():
            context.backlog.refuse(twins, reason)


class _Allocation:
    def __init__(self, context: Context) -> None:
        self.refused: dict[Twins, Reason] = {}
        self._context = context

    def serve_shares(self) -> Iterator[Decision]:
        # Twins that are sure to be refused are set aside before their jobs are sorted: there can be thousands.
        served = []
        for twins in self._context.backlog.awake(Lane.ORDINARY):
            if reason := self._refusal_without_search(twins):
                self.refused[twins] = reason
                yield Pause()
            else:
                served.append(twins)
        yield from take_turns(self._context, served, self._within_share, self.refused)

    def lend(self) -> Iterator[Decision]:
        served = []
        for twins in [twins for twins, reason in self.refused.items() if isinstance(reason, OverShare)]:
            outcome = self._on_loan(twins.any_job, twins)
            if isinstance(outcome, Found):
                outcome.trial.undo()
                served.append(twins)
                del self.refused[twins]
            else:
                self.refused[twins] = outcome
            yield Pause()
        yield from take_turns(self._context, served, self._on_loan, self.refused)

    def _refusal_without_search(self, twins: Twins) -> Reason | None:
        context = self._context
        assert twins.need
        reason = self._over_share_or_limit(twins, twins.need.least())
        if reason is None or isinstance(reason, OverShare):
            if not context.still_lacks_room(twins):
                return reason
            reason = twins.reason
        context.sleep(twins)
        return reason

    def _within_share(self, job: Job, twins: Twins) -> Found | Reason:
        return self._search(job, twins, partial(self._over_share_or_limit, twins))

    def _on_loan(self, job: Job, twins: Twins) -> Found | Reason:
        kept = self._kept_room
        refusal = self._within_share(job, twins)
        if not isinstance(refusal, OverShare):
            return refusal
        outcome = self._search(job, twins, partial(self._context.policy.over_limit, twins.queue), kept.fences)
        if isinstance(outcome, NoNodeFits) and kept.stood_in_the_way(outcome):
            assert twins.need
            if not self._context.search.lacks_room(twins.need):
                return OverShare(refusal.why, kept.waiter_for(twins.need))
        return outcome

    @cached_property
    def _kept_room(self) -> KeptRoom:
        """Worked out once, before anything is lent."""
        return KeptRoom(self._context)

    def _search(self, job: Job, twins: Twins, refuse: QueueCheck, fences: Sequence[Fence] = ()) -> Found | Reason:
        context = self._context
        assert twins.need
        return context.search.run(
            context.backlog.lineup(job), twins.need, refuse, [*context.vacancies.fences(twins), *fences]
        )

    def _over_share_or_limit(self, twins: Twins, request: Resources) -> Reason | None:
        if reason := self._context.policy.over_limit(twins.queue, request):
            return reason
        why = self._context.policy.over_share(twins.queue, request)
        return OverShare(why) if why else None
