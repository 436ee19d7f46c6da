"""Counts what happens to each queue's jobs: for how long they wait, and what evictions cost them.

A tenant can name any queue, so only those that exist get series. Each has its series from the start, at zero, since
`increase` would miss the first count of a new one.
"""

import time
from collections.abc import Iterator, Mapping

from prometheus_client import Counter, Histogram, Metric

from lahar.cluster import Cluster, Job
from lahar.cluster.history.usage import UNKNOWN_QUEUE
from lahar.objects import Queue
from lahar.scheduler.model.decisions import Start
from lahar.service.cache import ObjectCache

_WAITS = (1, 10, 60, 300, 900, 3600, 3 * 3600, 8 * 3600, 86_400, 3 * 86_400, 7 * 86_400)


class QueueCounts:
    """A collector of the counters and the histogram that each queue has."""

    def __init__(self, cluster: Cluster, cache: ObjectCache) -> None:
        self._cluster, labels = cluster, ["queue_name"]
        self._waits = Histogram(
            "lahar_queue_wait_seconds",
            "The time from a job's creation until its minimum starts.",
            labels,
            registry=None,
            buckets=_WAITS,
        )
        self._evicted = Counter("lahar_queue_evicted_pods", "The queue's evicted pods.", labels, registry=None)
        self._lost = Counter(
            "lahar_queue_lost_gpu_seconds", "The GPU time that the queue's victims had run.", labels, registry=None
        )
        self._all = (self._waits, self._evicted, self._lost)
        cache.subscribe_to_deletions(Queue, self._forget)

    def note_start(self, start: Start, *, has_started_before: bool) -> None:
        """Counts the wait of a job that gets its minimum. One that has run before waited since its new pods came."""
        job, pods = self._cluster.jobs[start.job], [self._cluster.pods[each.pod.key] for each in start.placements]
        earlier = job.ready() - len(pods)
        if earlier < max(job.min_member, 1) <= job.ready() and not any(pod.failures for pod in pods):
            since = min(pod.created for pod in pods)
            if not (earlier or has_started_before or job.last_eviction):
                since = min(since, job.created)
            self._waits.labels(queue_label(job)).observe(max(time.time() - since, 0))

    def note_eviction(self, facts: Mapping[str, object]) -> None:
        """Counts a victim whose eviction has been accepted, from the facts that its log record has."""
        queue = self._cluster.queues.get(str(facts["queue"] or ""))
        name = queue.name if queue and queue.exists else UNKNOWN_QUEUE
        self._evicted.labels(name).inc()
        if isinstance(gpus := facts["gpus"], float) and isinstance(seconds := facts["ranSeconds"], int):
            self._lost.labels(name).inc(gpus * seconds)

    def collect(self) -> Iterator[Metric]:
        for metric in self._all:
            for name in (UNKNOWN_QUEUE, *(name for name, queue in self._cluster.queues.items() if queue.exists)):
                metric.labels(name)
            yield from metric.collect()

    def _forget(self, name: str) -> None:
        for metric in self._all:
            metric.labels(name)
            metric.remove(name)


def queue_label(job: Job) -> str:
    return job.queue.name if job.queue and job.queue.exists else UNKNOWN_QUEUE
