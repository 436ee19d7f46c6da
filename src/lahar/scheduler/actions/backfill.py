"""`backfill` places best-effort pods. The name is Volcano's: to fill gaps by run time is the work of reservations."""

from collections.abc import Iterator

from lahar.cluster import Job
from lahar.scheduler.actions import NO_ERROR_CACHE, BuiltInAction
from lahar.scheduler.actions.loop import in_fixed_order
from lahar.scheduler.cycle import Cycle, Purpose
from lahar.scheduler.model.decisions import Decision, Pause
from lahar.scheduler.model.proposal import Proposal
from lahar.scheduler.pending.job_class import JobClass, Stage


class Backfill(BuiltInAction):
    """Binds the pods that ask for nothing but a place on a node. Queues set them no limit."""

    name = "backfill"
    inert_arguments = NO_ERROR_CACHE

    def run(self, cycle: Cycle) -> Iterator[Decision]:
        hopeful = []
        for job_class in cycle.pending.awake(Stage.BEST_EFFORT):
            if cycle.still_lacks_room(job_class):
                cycle.pending.sleep(job_class)
            else:
                hopeful.append(job_class)
        if hopeful:
            refused: set[JobClass] = set()
            for job, _ in in_fixed_order(cycle, hopeful, refused):
                yield from _place_all(cycle, job, refused)


def _place_all(cycle: Cycle, job: Job, refused: set[JobClass]) -> Iterator[Decision]:
    """Places as many of the job's best-effort pods as fit. They move no share, so jobs need not take turns."""
    pending = cycle.pending
    while (job_class := pending.class_of(job, Stage.BEST_EFFORT)) and job_class not in refused:
        if pending.is_asleep(job_class):
            return
        outcome = cycle.place(job, job_class, Purpose.WITHIN_SHARE)
        if isinstance(outcome, Proposal):
            yield from cycle.commit(job, job_class, outcome)
        else:
            pending.refuse(job_class, outcome)
            refused.add(job_class)
            yield Pause()
