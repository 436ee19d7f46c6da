"""Makes greedy plans in one pool of victims, in the few ways that are worth a try, and keeps the best.

Pod by pod, several small jobs look cheaper than the one large job that would make room for the whole preemptor. So a
plan that stops several jobs is made again, starting from such a job, and the cheaper of the two is kept.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from operator import itemgetter

from lahar.cluster import Horizon, Job, Shape
from lahar.cluster.nodes import Amounts
from lahar.cluster.pod import PLACED, request_of
from lahar.framework.views import Claim
from lahar.objects.quantity import PODS
from lahar.scheduler.model.constraints import NodeMask
from lahar.scheduler.placement.attempt import roomy_domains
from lahar.scheduler.placement.placer import Placer
from lahar.scheduler.placement.search import GangSearch
from lahar.scheduler.preemption.candidates import Candidates
from lahar.scheduler.preemption.clearing import Candidate
from lahar.scheduler.preemption.cover import coverage
from lahar.scheduler.preemption.domains import cheapest_domains
from lahar.scheduler.preemption.plan import VictimPlan
from lahar.scheduler.preemption.pool import PlanCost, Pool
from lahar.scheduler.preemption.preemptor import Piece, Preemptor

_DOMAINS_COMPARED = 4
_VICTIMS_COMPARED = 500
"""Once two or more plans have had this many victims in all, no further domain is tried."""
_LARGE_JOBS_TRIED = 2
_LEAST_PART = 1 / 8
"""A job that holds less than this part of what all the victims do could save too little to be worth a new plan."""


class GreedySearch:
    """Searches one pool for one preemptor."""

    def __init__(self, search: GangSearch, candidates: Candidates, preemptor: Preemptor) -> None:
        self.has_failed_with_victims = False
        """This is true once a plan has taken victims, and failed all the same."""
        self._search, self._placer, self._candidates, self._preemptor = search, search.placer, candidates, preemptor

    def run(self) -> VictimPlan | None:
        """Returns a plan that stands in the cluster, if it finds one."""
        return self._in_cheapest_domain() if self._preemptor.need.is_limited else self._within(self._preemptor.masks)

    def _in_cheapest_domain(self) -> VictimPlan | None:
        """Makes plans in the few domains of the network that look cheapest, and keeps the best."""
        candidates, preemptor, plans = self._candidates, self._preemptor, list[tuple[PlanCost, VictimPlan]]()
        victims = 0
        for domain in cheapest_domains(self._placer, candidates, preemptor.claim, preemptor.need, preemptor.masks):
            candidates.forget_costs()
            if plan := self._within([*preemptor.masks, domain]):
                if not plan.proposal.victims:
                    return plan
                plans.append((plan.cost(), plan))
                victims += len(plan.proposal.victims)
                plan.suspend()
            if len(plans) == _DOMAINS_COMPARED or (len(plans) > 1 and victims > _VICTIMS_COMPARED):
                break
        candidates.forget_costs()
        if not plans:
            return None
        _, best = min(plans, key=itemgetter(0))
        best.resume()
        return best

    def _within(self, outer: Sequence[NodeMask]) -> VictimPlan | None:
        pieces = self._preemptor.pieces
        for masks in self._ways(outer):
            for arranged in chain([pieces], _rearranged(pieces, self._candidates.room)):
                if plan := self._plan(arranged, masks):
                    return self._improved(plan, arranged, masks)
        return None

    def _ways(self, outer: Sequence[NodeMask]) -> Iterator[Sequence[NodeMask]]:
        """Yields the masks as they are, and then with each of a few domains for pods that must be together."""
        yield outer
        nodes = self._search.cluster.view(Horizon.LATER)
        for domain in roomy_domains(self._placer, self._preemptor.need, nodes, self._candidates.room, outer):
            self._candidates.forget_costs()
            self._candidates.is_for_one_job = True
            yield [*outer, domain]

    def _plan(
        self, pieces: Sequence[Piece], masks: Sequence[NodeMask], first: Candidate | None = None
    ) -> VictimPlan | None:
        plan = VictimPlan(self._search, self._candidates, self._preemptor)
        with plan.proposal.transaction.undone_if_abandoned():
            if plan.make(pieces, masks, first):
                return plan
        plan.proposal.rollback()
        if plan.has_taken:
            self.has_failed_with_victims = True
            self._candidates.forget_costs()
        return None

    def _improved(self, plan: VictimPlan, pieces: Sequence[Piece], masks: Sequence[NodeMask]) -> VictimPlan:
        """Makes the plan again, starting from a large job, and returns the cheapest. That one is left standing."""
        candidates, shape = self._candidates, pieces[0].pods[0][1]
        if not (large := _large_jobs(plan, candidates.pool, shape)):
            return plan
        least, claim = plan.cost(), self._preemptor.claim._replace(short=plan.short)
        plan.suspend()
        for first in list(
            islice(_candidates_of(large, candidates.pool, self._placer, claim, shape), _LARGE_JOBS_TRIED)
        ):
            candidates.forget_costs()
            if other := self._plan(pieces, masks, first):
                least, plan = min((least, plan), (other.cost(), other), key=itemgetter(0))
                other.suspend()
        candidates.forget_costs()
        plan.resume()
        return plan


def _rearranged(pieces: Sequence[Piece], room: Callable[[Shape], Amounts]) -> Iterator[Sequence[Piece]]:
    """Yields other arrangements, for when the cheapest domain for one piece was the only one for another."""
    if not any(piece.subgroup for piece in pieces) or len({piece.kind for piece in pieces}) < 2:
        return
    snug = [piece._replace(is_snug=True) for piece in pieces]
    yield snug
    places = {shape: room(shape).sum() for shape in {shape for piece in pieces for _, shape in piece.pods}}
    hardest_first = sorted(snug, key=lambda piece: min(places[shape] for _, shape in piece.pods))
    if hardest_first != snug:
        yield hardest_first


def _large_jobs(plan: VictimPlan, pool: Pool, shape: Shape) -> set[Job]:
    """Returns the jobs that might do the work of several of a standing plan's victims."""
    losers, pods = plan.proposal.victims_by_job(), len(plan.assignments)
    if len(losers) < 2 or (pods < 2 and not plan.has_made_queue_room):
        return set()
    enough = {name: shape.request[name] * min(pods, 2) for name in plan.short & shape.request.keys()}
    stopped = [job for job in losers if not job.count(*PLACED)]
    large = {
        job
        for job in stopped
        if len(job.pods) > 1 or any(losers[job][0].shape.request[name] >= amount for name, amount in enough.items())
    }
    if len(stopped) > 1:
        large.update(job for name, amount in enough.items() for job in pool.jobs_holding(name, amount))
    lost = request_of(list(plan.proposal.victims))
    least = {name: lost[name] * _LEAST_PART for name in enough}

    def holds_enough(job: Job) -> bool:
        held = request_of(losers[job]) + job.allocated if job in losers else job.allocated
        return not least or any(held[name] >= amount for name, amount in least.items())

    return set(filter(holds_enough, large))


def _candidates_of(jobs: set[Job], pool: Pool, placer: Placer, claim: Claim, shape: Shape) -> Iterator[Candidate]:
    """Yields the jobs that may go whole: first those with the most of what is asked, and of these the cheapest."""
    asked = claim.request.beyond({PODS: claim.request[PODS]}) or claim.request
    units = [pool.units.whole(job) for job in jobs]
    for unit in sorted(units, key=lambda unit: (-coverage(unit.job.allocated, asked), pool.cost(unit))):
        nodes = {pod.node for pod in unit.pods if pod.node and pod.node.facts}
        short = {name for node in nodes for name in placer.shortfall(shape, node, Horizon.LATER)} or claim.short
        if pool.judge(unit, claim._replace(short=short), shape):
            yield Candidate(pool.cost(unit), [unit], short)
