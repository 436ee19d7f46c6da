"""`backfill` places best-effort pods. The name is Volcano's: it does not fill gaps by run time."""

from collections.abc import Iterator

from lahar.cluster import Job, Reason
from lahar.scheduler.actions.action import NO_ERROR_CACHE, BuiltInAction
from lahar.scheduler.actions.loop import in_fixed_order
from lahar.scheduler.cycle import Context
from lahar.scheduler.model.decisions import Decision, Pause
from lahar.scheduler.pending.job_class import JobClass, Stage


class Backfill(BuiltInAction):
    """Binds the pods that ask for nothing but a place on a node. Queues set them no limit."""

    name = "backfill"
    inert_arguments = NO_ERROR_CACHE

    def run(self, context: Context) -> Iterator[Decision]:
        served = []
        for job_class in context.backlog.awake(Stage.BEST_EFFORT):
            if context.memory.still_lacks_room(job_class):
                context.memory.sleep(job_class)
            else:
                served.append(job_class)
        refused: set[JobClass] = set()
        for job, _ in in_fixed_order(context.policy, served) if served else ():
            yield from self._serve(context, job, refused)

    def _serve(self, context: Context, job: Job, refused: set[JobClass]) -> Iterator[Decision]:
        backlog = context.backlog
        while (job_class := backlog.class_of(job, Stage.BEST_EFFORT)) and job_class.need:
            if job_class in refused or backlog.is_asleep(job_class):
                return
            outcome = context.search_within_share(job, job_class)
            if isinstance(outcome, Reason):
                backlog.refuse(job_class, outcome)
                refused.add(job_class)
                yield Pause()
            else:
                yield from context.commit(job, job_class, outcome)
