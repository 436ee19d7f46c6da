"""Claims that cannot wait for their action's place in the cycle, as other jobs would take their room by then."""

from collections.abc import Collection, Iterator
from math import inf

from lahar.cluster import Job, Queue
from lahar.scheduler.actions.action import Action
from lahar.scheduler.actions.claiming import ClaimAction, Claiming
from lahar.scheduler.config.settings import Brake
from lahar.scheduler.context import Context
from lahar.scheduler.decisions import Decision
from lahar.scheduler.waiting.twins import Twins


def actions_that_evict(context: Context) -> list[ClaimAction]:
    if not context.backlog.files_claims:
        return []
    brake = context.victim_books.settings.brake
    return [each for each in context.actions if isinstance(each, ClaimAction) and brake(each.name) is Brake.ON]


def plan_again(context: Context) -> Iterator[Decision]:
    """A claimant whose hold is no longer good gets a new plan before others can take what was freed for it."""
    for action in actions_that_evict(context):
        if lost := context.holds.lost():
            context.prepare_action()
            yield from Claiming(context, action, only=lost).serve(context.backlog.claimants())


class EarlyClaims:
    """Lets a claimant claim in its turn of `allocate`, if a job that it could evict might else take its idle room."""

    def __init__(self, context: Context, after: Action, rivals: Collection[Twins]) -> None:
        later = context.actions[context.actions.index(after) :]
        claimings = [Claiming(context, action) for action in actions_that_evict(context) if action in later]
        lowest: dict[Queue, int] = {}
        for twins in rivals if claimings else ():
            if (
                twins.need
                and twins.priority < lowest.get(twins.queue, inf)
                and not context.search.lacks_room(twins.need)
            ):
                lowest[twins.queue] = twins.priority
        self.claimants: dict[Twins, list[Claiming]] = {}
        for twins in context.backlog.claimants() if lowest else ():
            if urgent := [each for each in claimings if each.has_rival(twins, lowest) and each.is_worth_trying(twins)]:
                self.claimants[twins] = urgent

    def claim(self, job: Job, twins: Twins) -> Iterator[Decision]:
        for claiming in self.claimants.get(twins, ()):
            if job in twins.jobs and twins not in claiming.refused:
                yield from claiming.turn(job, twins)


def challenged(context: Context, held: Collection[Job]) -> set[Job]:
    """The held jobs whose room a waiting job of higher priority may yet take in this cycle."""
    if not held or all(action.rules(context.policy).is_reclaim for action in actions_that_evict(context)):
        return set()
    highest: dict[Queue, float] = {}
    for twins in context.backlog.claimants():
        highest[twins.queue] = max(twins.priority, highest.get(twins.queue, -inf))
    return {job for job in held if job.queue and job.priority < highest.get(job.queue, -inf)}
