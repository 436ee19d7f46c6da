"""The jobs from which one search may take victims, and the verdict on each unit of them."""

from lahar.cluster import Job, Pod, Queue, Reason, Shape
from lahar.cluster.priority_bands import PriorityBand
from lahar.framework.answers import Ground
from lahar.framework.views import Claim
from lahar.scheduler.evictions import JUST_BOUND, STILL_STARTING
from lahar.scheduler.preemption import reasons
from lahar.scheduler.preemption.rules import PreemptionRules
from lahar.scheduler.preemption.units import Cost, Unit, Units


class Pool:
    """The jobs of some priority bands, from which one search may take victims."""

    def __init__(
        self,
        rules: PreemptionRules,
        units: Units,
        bands: tuple[PriorityBand, ...],
        only: Job | None,
        longest_grace: float,
    ) -> None:
        self.units = units
        self.bands = bands
        self.protected: dict[Pod, Reason] = {}
        self._rules = rules
        self._only, self._longest_grace = only, longest_grace
        self._queues = {queue: rank for rank, queue in enumerate(dict.fromkeys(band.queue for band in bands))}
        self._ranks = {(queue, priority): self._queues[queue] for queue, priority in bands}

    def rank(self, job: Job) -> int | None:
        """Returns its queue's place in the order of losing pods, or None for a job that is not in the pool."""
        return self._ranks.get((job.queue, job.priority)) if job.queue and (self._only or job) is job else None

    def jobs(self) -> list[Job]:
        return [job for queue in self._queues for job in queue.jobs if job.allocated and self.rank(job) is not None]

    def jobs_holding(self, resource: str, amount: int) -> list[Job]:
        jobs = (job for queue in self._queues for job in queue.jobs if job.allocated[resource] >= amount)
        return [job for job in jobs if self.rank(job) is not None]

    def cost(self, unit: Unit) -> Cost:
        return self.units.cost(unit, self.rank(unit.job) or 0)

    def judge(self, unit: Unit, claim: Claim, shape: Shape) -> Ground | None:
        """Returns the ground for taking the unit now, for a pod of this shape. If it may not go, this notes why."""
        ground = self._rules.ground(claim, unit.pods)
        objection = self._objection(unit, claim, shape) if ground else reasons.NO_GROUND
        if objection is None:
            return ground
        for pod in unit.pods:
            self.protected.setdefault(pod, objection)
        return None

    def lasting_guard(self, unit: Unit, for_queue: Queue) -> Reason | None:
        """Returns a guard that holds against every preemptor of this queue, and that will not be gone in a moment."""
        guard = self._rules.guards.against(unit.pods, for_queue)
        if guard and guard not in (JUST_BOUND, STILL_STARTING):
            return guard
        against_whole = self._rules.against_whole_gangs
        return against_whole if against_whole and self.units.breaks_gang(unit) else None

    def _objection(self, unit: Unit, claim: Claim, shape: Shape) -> Reason | None:
        if shape.is_best_effort and not all(pod.shape.is_best_effort for pod in unit.pods):
            return reasons.NOT_BEST_EFFORT
        if guard := self._rules.guards.against(unit.pods, claim.queue):
            return guard
        against_whole = reasons.OWN_GANG if unit.job is claim.job else self._rules.against_whole_gangs
        if against_whole and self.units.breaks_gang(unit):
            return against_whole
        return reasons.SLOW_TO_LEAVE if any(pod.grace_seconds > self._longest_grace for pod in unit.pods) else None
