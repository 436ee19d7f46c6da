"""Keeps time for the jobs that run in a queue with a minimum run time or a time limit.

A run begins when a job that has no pod on a node gets one, so time in the queue never counts.
"""

from math import inf

from lahar.cluster import Cluster, Job, Pod, State
from lahar.cluster.history.time_limits import start_of_run
from lahar.cluster.job import Run
from lahar.scheduler.model.timers import Alarms, Timers

_LONGEST_NOTICE = 600.0
_NOTICE_PART = 0.2
"""A job is warned when this part of its time is left, unless that is more than the longest notice."""
_NEVER_ENDED = "kube-system"
"""A limit that is set on the root queue must not end the cluster's own services."""


def notice_for(run: Run) -> float:
    return min(run.limit * _NOTICE_PART, _LONGEST_NOTICE)


class Runs:
    """Keeps `Job.run` up to date, and knows which jobs are near their time limits."""

    def __init__(self, cluster: Cluster, timers: Timers) -> None:
        self.near_limit: set[Job] = set()
        """These jobs are due their warning, or their end."""
        self.overstaying: set[Job] = set()
        """These jobs have a pod that has reached its time limit in a long grace period."""
        self._cluster, self._timers = cluster, timers
        self._safety_ends, self._warnings = Alarms(), Alarms()

    def next_deadline(self, *, has_waiting_jobs: bool) -> float:
        """Returns when a cycle is due. That a job can be evicted from now on matters only if another waits."""
        return min(self._warnings.next, self._safety_ends.next if has_waiting_jobs else inf)

    def advance(self) -> None:
        now = self._timers.now
        for job in self._safety_ends.due(now):
            self.note(job)
            self._cluster.wake_waiting_jobs()
        for job in self._warnings.due(now):
            self.note(job)
            self._cluster.touch(None)

    def note(self, job: Job) -> None:
        limits, now = job.queue and job.queue.limits, self._timers.now
        is_timed = limits and (limits.min_runtime or limits.default_runtime or limits.max_runtime)
        if not (is_timed or job.run or job in self.overstaying):
            return
        self.near_limit.discard(job)
        self.overstaying.discard(job)
        safe_until = warned_at = inf
        if not (limits and is_timed) or (began := start_of_run(job, now)) == inf:
            job.run = None
        else:
            # A run keeps its beginning when its oldest pod goes, or replacing pods in turn would stop the clock.
            run, log = job.run or Run(began), self._cluster.history.time_limits
            job.run, run.began = run, min(run.began, log.beginning_of(job, began))
            run.is_safe = now < run.began + (limits.min_runtime or 0)
            if run.is_safe:
                safe_until = run.began + (limits.min_runtime or 0)
            run.ends = inf
            if job.namespace != _NEVER_ENDED and (seconds := log.limit_of(job, run.began)) < inf:
                run.limit = max(run.limit, seconds)
                run.ends = max(run.began + run.limit, run.notice_ends)
                warned_at = run.began + run.limit - notice_for(run)
            if warned_at <= now:
                self.near_limit.add(job)
                warned_at = inf
        overstays_at = inf
        if job.count(State.LINGERING):
            overstays_at = min(pod.since + self.limit_of_deleted(pod) for pod in job.pods)
        if overstays_at <= now:
            self.overstaying.add(job)
            overstays_at = inf
        self._safety_ends.set(job, safe_until)
        self._warnings.set(job, min(warned_at, overstays_at))

    def limit_of_deleted(self, pod: Pod) -> float:
        """Returns the time limit of a pod that was deleted with more grace than its end at that limit would give it.

        Such a pod is no longer part of its job's run, which may have begun afresh. So its time counts from its own
        start. For any other pod this is infinite.
        """
        has_too_much = pod.deletion_grace > max(self._cluster.grace_at_time_limit(pod), 0)
        if not (pod.job and has_too_much and pod.state is State.LINGERING) or pod.namespace == _NEVER_ENDED:
            return inf
        return self._cluster.history.time_limits.limit_of(pod.job, pod.since)
