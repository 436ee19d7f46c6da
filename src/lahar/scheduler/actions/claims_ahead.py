"""Claims that cannot wait for their action's place in the cycle, as other jobs would take their room by then."""

from collections.abc import Collection, Iterator
from math import inf

from lahar.cluster import Job, Queue
from lahar.scheduler.actions.action import BuiltInAction
from lahar.scheduler.actions.claiming import Claiming, PreemptionAction
from lahar.scheduler.cycle import Context
from lahar.scheduler.model.decisions import Decision
from lahar.scheduler.model.settings import Brake
from lahar.scheduler.pending.job_class import JobClass


def actions_that_evict(context: Context) -> list[PreemptionAction]:
    if not context.backlog.files_claims:
        return []
    brake = context.victim_books.settings.brake
    return [each for each in context.actions if isinstance(each, PreemptionAction) and brake(each.name) is Brake.ON]


def plan_again(context: Context) -> Iterator[Decision]:
    """A claimant whose hold is no longer good gets a new plan before others can take what was freed for it."""
    for action in actions_that_evict(context):
        if lost := context.holds.lost():
            context.prepare_action()
            yield from Claiming(context, action, only=lost).serve(context.backlog.claimants())


class EarlyClaims:
    """Lets a claimant claim in its turn of `allocate`, if a job that it could evict might else take its idle room."""

    def __init__(self, context: Context, after: BuiltInAction, rivals: Collection[JobClass]) -> None:
        later = context.actions[context.actions.index(after) :]
        claimings = [Claiming(context, action) for action in actions_that_evict(context) if action in later]
        lowest: dict[Queue, int] = {}
        for job_class in rivals if claimings else ():
            if (
                job_class.need
                and job_class.priority < lowest.get(job_class.queue, inf)
                and not context.search.lacks_room(job_class.need)
            ):
                lowest[job_class.queue] = job_class.priority
        self.claimants: dict[JobClass, list[Claiming]] = {}
        for job_class in context.backlog.claimants() if lowest else ():
            if urgent := [
                each for each in claimings if each.has_rival(job_class, lowest) and each.is_worth_trying(job_class)
            ]:
                self.claimants[job_class] = urgent

    def claim(self, job: Job, job_class: JobClass) -> Iterator[Decision]:
        for claiming in self.claimants.get(job_class, ()):
            if job in job_class.jobs and job_class not in claiming.refused:
                yield from claiming.turn(job, job_class)


def challenged(context: Context, held: Collection[Job]) -> set[Job]:
    """The held jobs whose room a waiting job of higher priority may yet take in this cycle."""
    if not held or all(action.rules(context.policy).is_reclaim for action in actions_that_evict(context)):
        return set()
    highest: dict[Queue, float] = {}
    for job_class in context.backlog.claimants():
        highest[job_class.queue] = max(job_class.priority, highest.get(job_class.queue, -inf))
    return {job for job in held if job.queue and job.priority < highest.get(job.queue, -inf)}
