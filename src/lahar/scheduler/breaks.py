"""When a gang came to be under its minimums, and how long it may wait for the binds that it lacks.

All of it is read from the objects, so that the next process comes to the same view.
"""

from math import inf

from lahar.cluster import Job, Pod, State
from lahar.cluster.reason import BindFailed
from lahar.cluster.states import PLACED
from lahar.objects.meta import find_condition
from lahar.objects.volcano import Phase

STARTING_TAKES = 120.0
"""Seconds from a gang's first bind. Within them a kubelet rejects a pod, or Kubernetes removes one without a node."""

WAIT_AT_START = 30.0
"""Seconds. A gang that has not begun to work loses nothing by starting again."""

WAIT_AT_WORK = 600.0


class Break:
    def __init__(self, job: Job, now: float) -> None:
        self._job = job
        self._menders: list[Pod] = []
        self._since = _broken_since(job, now)
        first_bind, has_been_whole = self._first_bind, job.phase in (Phase.RUNNING, Phase.UNKNOWN)
        self._has_worked = has_been_whole and first_bind is not None and self._since > first_bind + STARTING_TAKES

    @property
    def since(self) -> float:
        return max(self._since, self._first_bind or -inf)

    @property
    def is_cut_short(self) -> bool:
        """Whether it broke while it started, and has had pods waiting since then."""
        if self._has_worked or (first_bind := self._first_bind) is None:
            return False
        return any(pod.created <= first_bind + STARTING_TAKES for pod in _pending(self._job) if not pod.obstacle)

    @property
    def patience(self) -> float:
        """For how many seconds it may wait for the binds that it lacks. One that only lost a member has for ever."""
        if any(pod.setbacks and pod.setbacks.refused_binds for pod in _pending(self._job)):
            return WAIT_AT_WORK if self._has_worked else WAIT_AT_START
        return WAIT_AT_START if self.is_cut_short else inf

    def pause(self) -> None:
        """Binds are under way that would end it."""
        self._menders = [pod for pod in self._job.pods if pod.state is State.BINDING]

    def resume(self) -> bool:
        """Whether the gang is broken still, and not anew."""
        menders, self._menders = self._menders, []
        return not menders or any(pod.state is State.PENDING for pod in menders)

    @property
    def _first_bind(self) -> float | None:
        return min((pod.scheduled for pod in self._job.pods if pod.scheduled and pod.state in PLACED), default=None)


def give_last_try(job: Job, deadline: float) -> bool:
    """Ends the pauses of its refused pods, once, so that no gang is released for a refusal that has been lifted."""
    is_given = False
    for pod in _pending(job):
        if isinstance(pod.obstacle, BindFailed) and pod.setbacks and pod.setbacks.last_try != deadline:
            pod.obstacle, pod.setbacks.last_try, is_given = None, deadline, True
    return is_given


def _pending(job: Job) -> list[Pod]:
    return [pod for pod in job.pods if pod.state is State.PENDING] if job.count(State.PENDING) else []


def _broken_since(job: Job, now: float) -> float:
    """After a restart, its condition remembers. Volcano leaves stale ones, but then `Scheduled` stands beside them."""
    conditions = job.group.status.conditions if job.group and job.group.status.phase == Phase.UNKNOWN else ()
    waiting, scheduled = (find_condition(conditions, kind) for kind in ("Unschedulable", "Scheduled"))
    if (
        waiting
        and waiting.status == "True"
        and waiting.last_transition_time
        and not (scheduled and scheduled.status == "True")
    ):
        return min(waiting.last_transition_time.timestamp(), now)
    return now
