"""Jobs that keep their place in line although their pods do not exist yet."""

from math import inf

from lahar.cluster import Job, State
from lahar.objects.volcano import Phase
from lahar.scheduler.pending.blocked import defect_of


class Unborn:
    def __init__(self, *, knows_network: bool) -> None:
        self._knows_network = knows_network
        self._until: dict[Job, float] = {}

    def note(self, job: Job) -> None:
        if job.min_resources and job.phase is Phase.INQUEUE and lacks_pods(job):
            self._until.setdefault(job, job.pods_awaited_until)
        elif self._until:
            self._until.pop(job, None)

    def awaited(self, now: float) -> list[Job]:
        jobs = [job for job, until in self._until.items() if now < until]
        return [job for job in jobs if not defect_of(job, knows_network=self._knows_network)]

    def deadline(self, job: Job) -> float:
        return self._until.get(job, inf)


def lacks_pods(job: Job) -> bool:
    return not (job.ready() or job.allocated) and job.count(State.PENDING) < max(job.spec.min_member, 1)
