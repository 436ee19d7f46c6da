"""The orders in which jobs are served."""

from collections.abc import Callable, Collection, Container, Iterable, Iterator
from heapq import heapify, heappop, heappush, heapreplace

from lahar.cluster import Job, Queue
from lahar.scheduler.contracts import SortKey
from lahar.scheduler.policy import Policy
from lahar.scheduler.twins import Twins


def in_fixed_order(policy: Policy, served: Collection[Twins]) -> list[tuple[Job, Twins]]:
    """For actions that change no share as they go."""
    queue_order = {queue: policy.queue_order(queue) for queue in {twins.queue for twins in served}}
    line = [(job, twins) for twins in served for job in twins.jobs]
    return sorted(line, key=lambda each: (queue_order[each[1].queue], policy.job_order(each[0])))


def in_turns(
    policy: Policy,
    served: Iterable[Twins],
    refused: Container[Twins],
    next_step: Callable[[Job], Twins | None],
    *,
    queues_interact: bool = False,
) -> Iterator[tuple[Job, Twins]]:
    """The first queue's first job takes a turn, and then both are ranked anew.

    So a gang gets its minimum in one turn, and then one pod a turn. When a job is `refused`, so are its twins.
    """
    lines: dict[Queue, list[tuple[SortKey, Job, Twins]]] = {}
    for twins in served:
        lines.setdefault(twins.queue, []).extend([(policy.job_order(job), job, twins) for job in twins.jobs])
    for line in lines.values():
        heapify(line)
    queues = sorted((policy.queue_order(queue), queue) for queue in lines)

    while queues:
        queue = queues[0][1]
        if not lines[queue]:
            heappop(queues)
            continue
        _, job, twins = heappop(lines[queue])
        if twins in refused or job not in twins.jobs:
            continue
        yield job, twins
        if twins in refused:
            continue
        if following := next_step(job):
            heappush(lines[queue], (policy.job_order(job), job, following))
        if queues_interact or policy.queues_interact:
            queues = sorted((policy.queue_order(each), each) for _, each in queues)
        elif len(queues) > 1:
            heapreplace(queues, (policy.queue_order(queue), queue))
