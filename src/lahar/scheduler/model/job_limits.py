"""The limits that depend on more of a job than its queue and its size: on who its user is, and on its guards.

No eviction lifts these, and a job that they refuse keeps no room from anybody.
"""

from collections.abc import Callable, Hashable, Sequence

from lahar.cluster import Job, Reason, Shape
from lahar.cluster.job import Charged
from lahar.objects.quantity import describe_amount
from lahar.objects.resources import NOTHING, Resources
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.unevictable import UnevictableLimit


class UserLimit(Reason, frozen=True):
    """The job would take its user beyond a queue's `max-per-user`."""

    code = "UserLimit"

    user: str
    queue: str
    resource: str
    needed: int
    held: int
    limit: int

    def __str__(self) -> str:
        needed, held, limit = (describe_amount(self.resource, n) for n in (self.needed, self.held, self.limit))
        allows = f"queue {self.queue} allows each user {limit} {self.resource}"
        return f"{allows}: user {self.user} holds {held}, and it needs {needed}"


class JobLimits:
    """Asks about the limit for each user, and then about the one on pods that cannot be evicted."""

    def __init__(self, unevictable: UnevictableLimit) -> None:
        self._unevictable = unevictable

    def refuse_need(self, job: Job, need: Need) -> Reason | None:
        """Returns why the job may not start the least that this need could come to."""
        if refusal := over_user_limit(job, need.least):
            return refusal
        return None if need.leaves_choice else self._unevictable.refuse_need(job, need)

    def refuse_first_choice(self, job: Job, need: Need) -> Reason | None:
        """Does the same for the pods of this need that are tried first."""
        return over_user_limit(job, need.first_choice()) or self._unevictable.refuse_need(job, need)

    def refuse(self, job: Job, pods: Sequence[tuple[Shape | Charged, int]]) -> Reason | None:
        """Returns why the job may not start so many more pods of each shape."""
        total = sum((each.charge * count for each, count in pods), NOTHING)
        return over_user_limit(job, total) or self._unevictable.refuse(job, pods)


def over_user_limit(job: Job, request: Resources) -> UserLimit | None:
    """Returns the limit that the job's user would pass with this much more."""
    if job.queue:
        for queue in job.queue.user_limiters:
            held = queue.held_by_user.get(job.user, NOTHING)
            for name, limit in sorted(queue.max_per_user.items()):
                if request[name] and held[name] + request[name] > limit:
                    return UserLimit(job.user, queue.name, name, request[name], held[name], limit)
    return None


def with_user_limit(job: Job, check: Callable[[Resources], Reason | None]) -> Callable[[Resources], Reason | None]:
    """Returns a check of a queue that asks about the job's user first. A search gives it each node's real charge."""
    if not (job.queue and job.queue.user_limiters):
        return check
    return lambda request: over_user_limit(job, request) or check(request)


def user_key(job: Job) -> Hashable:
    """Returns what `over_user_limit` reads of a job beside its queue. The jobs of a class must agree in it."""
    return job.user if job.queue and job.queue.user_limiters else None
