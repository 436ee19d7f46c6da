"""Remembers since when each queue has had its time limits, because a limit never ends a job that started before it.

An annotation does not say when it was written. So each change is noted when it is first seen, and stored with the rest
of the history, where no tenant can edit it. If that is lost, the jobs that run at the time are left to finish.
"""

from collections.abc import Iterable
from math import inf

from lahar.cluster.job import Job
from lahar.cluster.queue import Queue
from lahar.objects.history import Stored, TimeLimit
from lahar.objects.volcano import RUNTIME_ANNOTATION

_CHANGES_KEPT = 16
_CLOCK_ERROR = 10.0
"""A pod's times are whole seconds by the API server's clock, which may differ from ours by so much."""


class TimeLimitLog:
    """Has each queue's time limits, the oldest first. A queue that ends no jobs has none."""

    def __init__(self) -> None:
        self.by_queue: dict[str, list[TimeLimit]] = {}
        self._beginnings: dict[str, float] = {}
        self._stored_at = -inf

    def restore(self, stored: Stored) -> None:
        self.by_queue, self._beginnings, self._stored_at = stored.time_limits, stored.beginnings, stored.as_of

    def beginning_of(self, job: Job, oldest_pod: float) -> float:
        """Returns when the job's run began. What was stored counts only if some pod has run ever since."""
        return self._beginnings.get(job.key, oldest_pod) if oldest_pod <= self._stored_at else oldest_pod

    def follow(self, queues: Iterable[Queue], now: float) -> bool:
        """Takes in the limits that the queues have now, and returns whether any is new."""
        before, self.by_queue = self.by_queue, {}
        for queue in queues:
            log, stated = before.get(queue.name, []), (queue.limits.default_runtime, queue.limits.max_runtime)
            if log and (queue.problem or (log[-1].default, log[-1].most) == stated):
                self.by_queue[queue.name] = log
            elif any(stated) and not queue.problem:
                spared = frozenset(job.key for job in queue.jobs if now - _CLOCK_ERROR <= start_of_run(job, now) < inf)
                self.by_queue[queue.name] = [*log, TimeLimit(now, *stated, spared)][-_CHANGES_KEPT:]
        return self.by_queue != before

    def limit_of(self, job: Job, began: float) -> float:
        """Returns for how many seconds a job may run that began at this time.

        It keeps the limit under which it started, unless the queue has had a longer one since.
        """
        log = self.by_queue.get(job.queue.name, []) if job.queue and not job.queue.problem else []
        for place, each in reversed(list(enumerate(log))):
            is_spared = job.key in each.spared and began <= each.since + _CLOCK_ERROR
            if began >= each.since - _CLOCK_ERROR and not is_spared:
                return max(_seconds_for(job, later) for later in log[place:])
        return inf


def start_of_run(job: Job, now: float) -> float:
    """Returns when the oldest pod that the job still runs got its node, or infinity if it runs none."""
    times = [pod.since for pod in job.pods if pod.is_on_node and pod.deletion_deadline is None]
    return min(*times, now) if times else inf


def _seconds_for(job: Job, limit: TimeLimit) -> float:
    """The default is only for a job that is known to state nothing.

    A run time that is mistyped, or that stands on the pods where it is not read, must not shorten the job's time.
    """
    is_stated = job.runtime or job.annotations.get(RUNTIME_ANNOTATION)
    is_silent = job.source and not (is_stated or any(pod.annotations.get(RUNTIME_ANNOTATION) for pod in job.pods))
    default = limit.default if is_silent else None
    return min(job.spec.runtime or default or inf, limit.most or inf)
