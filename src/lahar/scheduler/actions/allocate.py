"""`allocate` places jobs: first within their queues' shares, then on loan in the room that nobody else waits for."""

from collections.abc import Callable, Generator, Iterator

from lahar.cluster import Job, Reason
from lahar.scheduler.actions.action import NO_ERROR_CACHE, Action
from lahar.scheduler.actions.claims_ahead import EarlyClaims
from lahar.scheduler.actions.turns import in_turns
from lahar.scheduler.context import Context
from lahar.scheduler.decisions import Decision, Pause
from lahar.scheduler.reasons import OverShare
from lahar.scheduler.search import Found
from lahar.scheduler.twins import Lane, Twins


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
        yield from allocation.lend()
        for twins, reason in allocation.refused.items():
            context.backlog.refuse(twins, reason)


class _Allocation:
    def __init__(self, context: Context) -> None:
        self.refused: dict[Twins, Reason] = {}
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
        early = EarlyClaims(context, action, served + self._borrowers())
        done = set(self.refused) - early.claimants.keys()
        for job, twins in in_turns(context.policy, {*served, *early.claimants}, done, self._next_step):
            is_open = twins.lane is Lane.ORDINARY and twins not in self.refused and not context.backlog.is_asleep(twins)
            if not (is_open and (yield from self._turn(job, twins, context.search_within_share))):
                yield from early.claim(job, twins)
                if job in twins.jobs:
                    done.add(twins)

    def lend(self) -> Iterator[Decision]:
        served = []
        for twins in [twins for twins in self._borrowers() if twins.jobs]:
            outcome = self._context.search_or_borrow(twins.any_job, twins)
            if isinstance(outcome, Found):
                outcome.trial.undo()
                served.append(twins)
                del self.refused[twins]
            else:
                self.refused[twins] = outcome
            yield Pause()
        for job, twins in in_turns(self._context.policy, served, self.refused, self._next_step):
            yield from self._turn(job, twins, self._context.search_or_borrow)

    def _turn(
        self, job: Job, twins: Twins, search: Callable[[Job, Twins], Found | Reason]
    ) -> Generator[Decision, None, bool]:
        outcome = search(job, twins)
        if isinstance(outcome, Found):
            yield from self._context.commit(job, twins, outcome)
        else:
            self.refused[twins] = outcome
            yield Pause()
        return isinstance(outcome, Found)

    def _borrowers(self) -> list[Twins]:
        return [twins for twins, reason in self.refused.items() if isinstance(reason, OverShare)]

    def _next_step(self, job: Job) -> Twins | None:
        twins = self._context.backlog.twins_of(job, Lane.ORDINARY)
        return None if twins is None or self._context.backlog.is_asleep(twins) else twins

    def _refusal_without_search(self, twins: Twins) -> Reason | None:
        memory = self._context.memory
        assert twins.need
        reason = self._context.over_share_or_limit(twins, twins.need.least)
        if reason is None or isinstance(reason, OverShare):
            if not memory.still_lacks_room(twins):
                return reason
            reason = twins.reason
        memory.sleep(twins)
        return reason
