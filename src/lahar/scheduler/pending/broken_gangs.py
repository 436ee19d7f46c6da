"""Keeps track of when a gang came to be under its minimums, and of how long it may wait for the binds that it lacks.

The break is read from the objects, so that the next process comes to the same view. Only the time of the first refused
bind is not: after a restart that wait begins again.
"""

from collections.abc import Container
from functools import reduce
from math import inf
from operator import attrgetter

from lahar.cluster import Job, Pod, State
from lahar.cluster.pod import OCCUPANCY, PLACED, Failures
from lahar.cluster.reason import BindFailed
from lahar.objects.resources import Resources
from lahar.objects.volcano import Phase
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.timers import Timers

STARTING_TAKES = 120.0
"""A kubelet rejects a pod, or Kubernetes removes one without a node, within this many seconds of a bind."""

WAIT_AT_START = 30.0
"""A gang that has not begun to work waits only this many seconds, since it loses nothing by starting again."""

WAIT_AT_WORK = 600.0
"""A gang that has been at work waits this many seconds for binds that are being refused."""


class Break:
    """One spell in which a gang has pods on nodes and is under its minimums."""

    def __init__(self, job: Job, now: float) -> None:
        self._job = job
        self._menders: list[Pod] = []
        self._since = min(job.stored.broken_since or now, now)
        self._refused_since = inf
        # A pod that is leaving counts: late in a rolling update it is the only old one.
        first_bind = _first_bind(job, OCCUPANCY)
        has_run_long = first_bind is not None and self._since > first_bind + STARTING_TAKES
        self._has_worked = _has_been_whole(job) and (has_run_long or job.count(State.SUCCEEDED) > 0)

    @property
    def since(self) -> float:
        return max(self._since, _first_bind(self._job, PLACED) or -inf)

    @property
    def is_cut_short(self) -> bool:
        """Returns whether it broke while it started, and has had pods waiting since then."""
        if self._has_worked or (first_bind := _first_bind(self._job, PLACED)) is None:
            return False
        return any(pod.created <= first_bind + STARTING_TAKES for pod in _pending(self._job))

    def is_owed_its_rest(self, need: Need, began: float) -> bool:
        """Returns whether it was cut short, and asks for no more than it had been given.

        Without that limit a job could start one tiny pod, raise its minimum, and so pass every other job. `began` is
        when this process started.
        """
        job = self._job
        if not self.is_cut_short:
            return False
        if job.granted is not None:
            return not (need.least + job.allocated).beyond(job.granted)
        # An earlier process ended in the middle of its binds. Then the job has never been shown as running.
        placed = reduce(
            Resources.at_least, {pod.shape.request + pod.surcharge for pod in job.pods if pod.state in PLACED}
        )
        is_of_earlier_process = (_first_bind(job, PLACED) or inf) <= began and not _has_been_whole(job)
        return is_of_earlier_process and not any(shape.charge.beyond(placed) for shape in need.shapes)

    def deadline(self, now: float, *, lacks_pods: bool) -> float:
        """Returns until when it may wait for the binds that it lacks. For a pod or a claim it may wait for ever.

        Refusals are timed from the first of the present run of them, however long the gang had waited for room before.
        """
        failures = [pod.obstacle for pod in _pending(self._job) if isinstance(pod.obstacle, BindFailed)]
        if not self.is_cut_short:
            failures = [each for each in failures if not each.is_about_claims]
        self._refused_since = min(self._refused_since, now) if failures else inf
        if not self.is_cut_short:
            return self._refused_since + WAIT_AT_WORK
        return (self._refused_since if lacks_pods else self.since) + WAIT_AT_START

    def pause(self) -> None:
        """Notes that binds are under way which would end the break."""
        self._menders = [pod for pod in self._job.pods if pod.state is State.BINDING]

    def resume(self) -> bool:
        """Returns whether this break goes on. If the binds went through, the gang has broken anew."""
        menders, self._menders = self._menders, []
        return not menders or any(pod.state is State.PENDING for pod in menders)


class BrokenGangs:
    """Lists the jobs that have pods on nodes and are under their minimums, each with its `Break`."""

    def __init__(self, timers: Timers) -> None:
        self.breaks: dict[Job, Break] = {}
        self._timers = timers
        self._paused: dict[Job, Break] = {}
        """These are kept while binds are unconfirmed, or each refused try would set the clock back."""

    def note(self, job: Job, *, is_whole: bool) -> None:
        """Brings a job that has changed up to date."""
        earlier = self.breaks.pop(job, None) or self._paused.pop(job, None)
        if not is_whole and job.source and job.count(*PLACED):
            self.breaks[job] = earlier if earlier and earlier.resume() else Break(job, self._timers.now)
        elif earlier and job.source and job.count(State.BINDING):
            earlier.pause()
            self._paused[job] = earlier

    def by_name(self) -> list[Job]:
        return sorted(self.breaks, key=attrgetter("key"))


def give_last_try(job: Job, deadline: float) -> bool:
    """Ends the back-off of its refused pods, once, so that no gang is released for a refusal that has been lifted."""
    is_given = False
    for pod in _pending(job):
        if isinstance(pod.obstacle, BindFailed) and not (pod.failures and pod.failures.last_try == deadline):
            pod.failures = pod.failures or Failures()
            pod.obstacle, pod.failures.last_try, is_given = None, deadline, True
    return is_given


def _has_been_whole(job: Job) -> bool:
    return job.phase in (Phase.RUNNING, Phase.UNKNOWN)


def _first_bind(job: Job, states: Container[State]) -> float | None:
    """Returns when Lahar first bound a pod of the job. A pod that got its node some other way does not count."""
    ours = (pod for pod in job.pods if pod.is_ours and pod.state in states)
    return min((pod.scheduled for pod in ours if pod.scheduled), default=None)


def _pending(job: Job) -> list[Pod]:
    return [pod for pod in job.pods if pod.state is State.PENDING] if job.count(State.PENDING) else []
