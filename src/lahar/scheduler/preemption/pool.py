"""The jobs from which one search may take victims, and the verdict on each unit of them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import inf
from typing import NamedTuple

from lahar.cluster import Job, Pod, Queue, Reason, Shape
from lahar.cluster.pod import request_of
from lahar.cluster.priority_bands import PriorityBand, pods_in
from lahar.framework.answers import Ground
from lahar.framework.views import Claim
from lahar.objects.resources import Resources, Tally
from lahar.scheduler.evictions import JUST_BOUND, STILL_STARTING
from lahar.scheduler.preemption import reasons
from lahar.scheduler.preemption.rules import PreemptionRules
from lahar.scheduler.preemption.units import Cost, Unit, Units

_FEW_PODS = 16


class PlanCost(NamedTuple):
    """What a set of victims costs. Less is better, field by field, and no further victim makes it less."""

    queue_rank: int
    is_below_share: bool
    """This is true if some queue loses more than it has borrowed."""
    job_priority: float
    cost: Cost


class Pool:
    """The jobs of some priority bands, from which one search may take victims."""

    def __init__(
        self,
        rules: PreemptionRules,
        units: Units,
        bands: tuple[PriorityBand, ...],
        queue_ranks: Mapping[Queue, int],
        only: Job | None,
        longest_grace: float,
    ) -> None:
        self.units = units
        self.bands = bands
        self.key = (bands, *queue_ranks.values())
        """Pools with equal keys give their units the same costs."""
        self.keeps_shares = False
        """While this is true, no unit may go that would leave its queue below its share."""
        self.protected: dict[Pod, Reason] = {}
        self.rules = rules
        self._only, self._longest_grace = only, longest_grace
        self._queues = list(dict.fromkeys(band.queue for band in bands))
        self._ranks = {(queue, priority): queue_ranks[queue] for queue, priority in bands}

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

    def has_run_dry(self, claim: Claim) -> bool:
        """Returns whether the victims so far have left no queue of a large pool with anything to give back.

        A small pool is looked through all the same, so that the job's reason can name the pods that had no ground.
        """
        rules = self.rules
        if not rules.is_reclaim or rules.is_joint or pods_in(self.bands) < _FEW_PODS:
            return False
        return not any(any(rules.bands(claim, [queue])) for queue in self._queues)

    def plan_cost(self, claim: Claim, units: Sequence[Unit], costs: Sequence[Cost], *, have_gone: bool) -> PlanCost:
        """Sums up these units, whose `costs` are given. If they `have_gone`, their queues no longer count them."""
        lost: defaultdict[Queue, Tally] = defaultdict(Tally)
        for unit in units:
            if self.rules.is_reclaim and unit.job.queue:
                lost[unit.job.queue].add(request_of(unit.pods))
        is_below_share = any(
            self.rules.leaves_below_share(
                claim, queue, Resources(amounts) + queue.allocated if have_gone else queue.allocated, amounts
            )
            for queue, amounts in lost.items()
        )
        cost = Cost.of(costs)
        return PlanCost(cost.queue_rank, is_below_share, max([unit.job.priority for unit in units], default=-inf), cost)

    def judge(self, unit: Unit, claim: Claim, shape: Shape) -> Ground | None:
        """Returns the ground for taking the unit now, for a pod of this shape. If it may not go, this notes why."""
        ground = self.rules.ground(claim, unit.pods)
        objection = self.objection(unit, claim, shape) if ground else reasons.NO_GROUND
        if objection is None:
            return ground
        for pod in unit.pods:
            self.protected.setdefault(pod, objection)
        return None

    def lasting_guard(self, unit: Unit, for_queue: Queue) -> Reason | None:
        """Returns a guard that holds against every preemptor of this queue, and that will not be gone in a moment."""
        rules = self.rules.about(unit.job, for_queue)
        guard = rules.guards.against(unit.pods, for_queue)
        if guard and guard not in (JUST_BOUND, STILL_STARTING):
            return guard
        against_whole = rules.against_whole_gangs
        return against_whole if against_whole and self.units.breaks_gang(unit) else None

    def objection(self, unit: Unit, claim: Claim, shape: Shape) -> Reason | None:
        """Returns what keeps the unit from going even if there is a ground."""
        rules, queue = self.rules.about(unit.job, claim.queue), unit.job.queue
        if (
            self.keeps_shares
            and queue
            and rules.leaves_below_share(claim, queue, queue.allocated, request_of(unit.pods))
        ):
            return reasons.BELOW_SHARE
        if shape.is_best_effort and not all(pod.shape.is_best_effort for pod in unit.pods):
            return reasons.NOT_BEST_EFFORT
        if guard := rules.guards.against(unit.pods, claim.queue):
            return guard
        against_whole = reasons.OWN_GANG if unit.job is claim.job else rules.against_whole_gangs
        if against_whole and self.units.breaks_gang(unit):
            return against_whole
        return reasons.SLOW_TO_LEAVE if any(pod.grace_seconds > self._longest_grace for pod in unit.pods) else None
