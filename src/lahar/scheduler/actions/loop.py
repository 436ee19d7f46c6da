"""The orders in which jobs are served."""

from collections.abc import Callable, Collection, Container, Iterable, Iterator
from heapq import heappop, heappush, heapreplace

from lahar.cluster import Job, Queue
from lahar.framework.answers import SortKey
from lahar.framework.policy import Policy
from lahar.scheduler.pending.job_class import JobClass

_Turn = tuple[SortKey, Job, JobClass]


class _Line:
    """Most jobs take one turn, and sorting those once is much cheaper than keeping them all in a heap."""

    def __init__(self, first_turns: list[_Turn]) -> None:
        self.further_turns: list[_Turn] = []
        self._first_turns = sorted(first_turns, reverse=True)

    def pop(self) -> _Turn | None:
        first, further = self._first_turns, self.further_turns
        if further and not (first and first[-1][0] < further[0][0]):
            return heappop(further)
        return first.pop() if first else None


def in_fixed_order(policy: Policy, served: Collection[JobClass]) -> list[tuple[Job, JobClass]]:
    """For actions that change no share as they go."""
    queue_order = {queue: policy.queue_order(queue) for queue in {job_class.queue for job_class in served}}
    line = [(job, job_class) for job_class in served for job in job_class.jobs]
    return sorted(line, key=lambda each: (queue_order[each[1].queue], policy.job_order(each[0])))


def in_turns(
    policy: Policy,
    served: Iterable[JobClass],
    refused: Container[JobClass],
    next_step: Callable[[Job], JobClass | None],
    *,
    queues_interact: bool = False,
) -> Iterator[tuple[Job, JobClass]]:
    """The first queue's first job takes a turn, and then both are ranked anew.

    So a gang gets its minimum in one turn, and then one pod a turn. When a job is `refused`, so are its twins.
    """
    turns: dict[Queue, list[_Turn]] = {}
    for job_class in served:
        turns.setdefault(job_class.queue, []).extend(
            [(policy.job_order(job), job, job_class) for job in job_class.jobs]
        )
    lines = {queue: _Line(first) for queue, first in turns.items()}
    queues = sorted((policy.queue_order(queue), queue) for queue in lines)

    while queues:
        queue = queues[0][1]
        if (turn := lines[queue].pop()) is None:
            heappop(queues)
            continue
        _, job, job_class = turn
        if job_class in refused or job not in job_class.jobs:
            continue
        yield job, job_class
        if job_class in refused:
            continue
        if following := next_step(job):
            heappush(lines[queue].further_turns, (policy.job_order(job), job, following))
        if queues_interact or policy.queues_interact:
            queues = sorted((policy.queue_order(each), each) for _, each in queues)
        elif len(queues) > 1:
            heapreplace(queues, (policy.queue_order(queue), queue))
