"""`backfill` places best-effort pods. The name is Volcano's: it does not fill gaps by run time."""

from collections.abc import Iterator

from lahar.cluster import Job, Reason
from lahar.scheduler.actions.action import NO_ERROR_CACHE, Action
from lahar.scheduler.actions.turns import in_fixed_order
from lahar.scheduler.context import Context
from lahar.scheduler.decisions import Decision, Pause
from lahar.scheduler.waiting.twins import Lane, Twins


class Backfill(Action):
    """Binds the pods that ask for nothing but a place on a node. Queues set them no limit."""

    name = "backfill"
    inert_arguments = NO_ERROR_CACHE

    def run(self, context: Context) -> Iterator[Decision]:
        served = []
        for twins in context.backlog.awake(Lane.BEST_EFFORT):
            if context.memory.still_lacks_room(twins):
                context.memory.sleep(twins)
            else:
                served.append(twins)
        refused: set[Twins] = set()
        for job, _ in in_fixed_order(context.policy, served) if served else ():
            yield from self._serve(context, job, refused)

    def _serve(self, context: Context, job: Job, refused: set[Twins]) -> Iterator[Decision]:
        backlog = context.backlog
        while (twins := backlog.twins_of(job, Lane.BEST_EFFORT)) and twins.need:
            if twins in refused or backlog.is_asleep(twins):
                return
            outcome = context.search_within_share(job, twins)
            if isinstance(outcome, Reason):
                backlog.refuse(twins, outcome)
                refused.add(twins)
                yield Pause()
            else:
                yield from context.commit(job, twins, outcome)
