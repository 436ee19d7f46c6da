"""The orders in which jobs are served."""

from collections.abc import Callable, Collection, Iterable, Iterator
from heapq import heapify, heappop, heappush, heapreplace

from lahar.cluster import Job, Queue, Reason
from lahar.scheduler.backlog import Lane, Twins
from lahar.scheduler.context import Context
from lahar.scheduler.contracts import SortKey
from lahar.scheduler.decisions import Decision, Pause
from lahar.scheduler.search import Found

Turn = Callable[[Job, Twins], Found | Reason]


def in_fixed_order(context: Context, served: Collection[Twins]) -> list[tuple[Job, Twins]]:
    """For actions that change no share as they go."""
    queue_order = {queue: context.policy.queue_order(queue) for queue in {twins.queue for twins in served}}
    line = [(job, twins) for twins in served for job in twins.jobs]
    return sorted(line, key=lambda each: (queue_order[each[1].queue], context.policy.job_order(each[0])))


def take_turns(
    context: Context, served: Iterable[Twins], turn: Turn, refused: dict[Twins, Reason]
) -> Iterator[Decision]:
    """The first queue's first job takes a turn, and then both are ranked anew.

    A gang gets its minimum in one turn, then one pod a turn. When a job is `refused`, so are its twins.
    """
    policy, backlog = context.policy, context.backlog
    lines: dict[Queue, list[tuple[SortKey, Job, Twins]]] = {}
    for twins in served:
        lines.setdefault(twins.queue, []).extend([(policy.job_order(job), job, twins) for job in twins.jobs])
    for line in lines.values():
        heapify(line)
    queues = [(policy.queue_order(queue), queue) for queue in lines]
    heapify(queues)

    while queues:
        queue = queues[0][1]
        if not lines[queue]:
            heappop(queues)
            continue
        _, job, twins = heappop(lines[queue])
        if twins in refused:
            continue
        outcome = turn(job, twins)
        if isinstance(outcome, Reason):
            refused[twins] = outcome
            yield Pause()
            continue
        yield from context.commit(job, twins, outcome)
        if (next_twins := backlog.twins_of(job, Lane.ORDINARY)) and not backlog.is_asleep(next_twins):
            heappush(lines[queue], (policy.job_order(job), job, next_twins))
        heapreplace(queues, (policy.queue_order(queue), queue))
