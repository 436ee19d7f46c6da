"""The one victim search, behind `preempt`, `reclaim` and their gang variants.

Victims are sought in as few strata (a queue at one job priority) as will do. Arrays say how many that must at least be,
and which nodes could then hold the pod; only the pods on those nodes are looked at.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from math import inf
from operator import itemgetter
from typing import TYPE_CHECKING

from lahar.cluster import Horizon, Job, Pod, Reason
from lahar.cluster.priority_bands import PriorityBand
from lahar.framework.answers import SortKey
from lahar.framework.views import Claim
from lahar.objects.quantity import PODS
from lahar.objects.resources import Resources
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.pending_pods import PendingPods
from lahar.scheduler.placement.attempt import QueueCheck
from lahar.scheduler.placement.colocation import roomy_domains
from lahar.scheduler.placement.domain_counts import usable_pod_sets
from lahar.scheduler.placement.placer import NodeMask
from lahar.scheduler.preemption import reasons
from lahar.scheduler.preemption.bids import Candidate
from lahar.scheduler.preemption.candidates import Candidates
from lahar.scheduler.preemption.domains import cheapest_domains
from lahar.scheduler.preemption.failures import no_victims, objection_to
from lahar.scheduler.preemption.large_jobs import candidates_of, large_jobs
from lahar.scheduler.preemption.pieces import Piece, pieces_of, rearranged
from lahar.scheduler.preemption.plan import Plan
from lahar.scheduler.preemption.pool import Pool
from lahar.scheduler.preemption.rules import PreemptionRules
from lahar.scheduler.preemption.units import Units

if TYPE_CHECKING:
    from lahar.scheduler.cycle import Context


_MOST_DEPTHS = 8
_LARGE_JOBS_TRIED = 2
_DOMAINS_COMPARED = 4


def claim_of(pending_pods: PendingPods, need: Need) -> Claim:
    """For the pods that are tried first."""
    need = need.pinned(need.pod_sets)
    assert pending_pods.job.queue
    return Claim(
        pending_pods.job, pending_pods.job.queue, [pod for pod, _ in pending_pods.pods_for(need)], need.first_choice()
    )


class VictimSearch:
    """For one set of twins, for the length of one action."""

    def __init__(
        self,
        context: "Context",
        rules: PreemptionRules,
        masks: Sequence[NodeMask],
        inside: Job | None = None,
        *,
        longest_grace: float,
    ) -> None:
        """With `inside`, victims are sought among that job's own pods.

        It spares the pods that could take longer than `longest_grace` to leave.
        """
        self._longest_grace = longest_grace if context.cluster.max_grace > longest_grace else inf
        self.checks_share = True
        self._context, self._rules, self._masks, self._inside = context, rules, masks, inside
        self._units = Units(context.policy, context.cluster.nodes.total, context.now)
        self._candidates_by_bands: dict[tuple[PriorityBand, ...], Candidates] = {}
        self._protected: dict[Pod, Reason] = {}

    @property
    def has_left_out_slow_pods(self) -> bool:
        return any(why is reasons.SLOW_TO_LEAVE for why in self._protected.values())

    def run(self, pending_pods: PendingPods, need: Need) -> Plan | Reason:
        """On success the plan stands in the books. It may have no victims."""
        refusal = None
        for pinned in dict.fromkeys(self._choices(pending_pods, need)):
            outcome = self._run_in_order(pending_pods, pinned)
            if isinstance(outcome, Plan):
                return outcome
            refusal = refusal or outcome
        assert refusal
        return refusal

    def rule_out(self, pending_pods: PendingPods, need: Need) -> Reason | None:
        """Why no plan can exist, if that shows without looking at any pod."""
        if need.leaves_choice:
            return None
        claim = claim_of(pending_pods, need)
        if objection := self._objection_to(claim, need):
            return objection
        bands = self._bands(claim)
        return no_victims(bands, self._protected) if next(self._depths(need, bands), None) is None else None

    def _objection_to(self, claim: Claim, need: Need) -> Reason | None:
        context = self._context
        objection = objection_to(claim, need, self._rules, context.policy)
        return objection or (reasons.MAY_NOT_BORROW if context.unevictable.refuse_need(claim.job, need) else None)

    def _choices(self, pending_pods: PendingPods, need: Need) -> Iterator[Need]:
        placer = self._context.placer
        if need.parts and need.leaves_choice:
            candidates = self._candidates(tuple(self._bands(claim_of(pending_pods, need))))
            room = placer.within(self._masks, {shape: candidates.room(shape) for shape in need.shapes})
            yield from filter(None, [need.choice(usable_pod_sets(placer.network, need, room))])
        yield from map(need.pinned, self._context.search.orders(need))

    def _run_in_order(self, pending_pods: PendingPods, need: Need) -> Plan | Reason:
        claim, pieces = claim_of(pending_pods, need), pieces_of(pending_pods, need)
        if objection := self._objection_to(claim, need):
            return objection
        bands = self._bands(claim)
        for depth in self._depths(need, bands):
            candidates = self._candidates(tuple(bands[:depth]))
            if need.is_limited:
                plan = self._in_cheapest_domain(candidates, claim, need, pieces)
            else:
                plan = self._within(self._masks, candidates, claim, need, pieces)
            if plan:
                return plan
            self._protected |= candidates.pool.protected
            # In a moment these pods can go, and the next stratum need not pay for them.
            if reasons.JUST_BOUND in candidates.pool.protected.values():
                break
        return no_victims(bands, self._protected)

    def _in_cheapest_domain(
        self, candidates: Candidates, claim: Claim, need: Need, pieces: Sequence[Piece]
    ) -> Plan | None:
        """Plans are made in the few domains that look cheapest, and the best is kept."""
        plans: list[tuple[SortKey, Plan]] = []
        for domain in cheapest_domains(self._context.placer, candidates, claim, need, self._masks):
            candidates.forget_costs()
            if plan := self._within([*self._masks, domain], candidates, claim, need, pieces):
                if not plan.victims:
                    return plan
                plans.append((plan.cost(), plan))
                plan.undo()
            if len(plans) == _DOMAINS_COMPARED:
                break
        candidates.forget_costs()
        if not plans:
            return None
        _, best = min(plans, key=itemgetter(0))
        best.redo()
        return best

    def _within(
        self, outer: Sequence[NodeMask], candidates: Candidates, claim: Claim, need: Need, pieces: Sequence[Piece]
    ) -> Plan | None:
        for masks in self._ways(need, candidates, outer):
            for arranged in chain([pieces], rearranged(pieces, candidates.room)):
                if plan := self._plan(candidates, claim, arranged, masks):
                    return self._improved(plan, candidates, claim, arranged, masks)
        return None

    def _ways(self, need: Need, candidates: Candidates, outer: Sequence[NodeMask]) -> Iterator[Sequence[NodeMask]]:
        yield outer
        nodes = self._context.cluster.view(Horizon.LATER)
        for domain in roomy_domains(need, nodes, candidates.room):
            # Prices hold for one set of fences.
            candidates.forget_costs()
            self._candidates_by_bands.clear()
            yield [*outer, domain]

    def _bands(self, claim: Claim) -> list[PriorityBand]:
        if self._inside:
            return [PriorityBand(claim.queue, claim.job.priority)]
        bands = self._rules.bands(claim, self._context.cluster.queues.values())
        if not self._rules.is_reclaim:
            return bands
        for queue in {queue for queue, _ in bands if not queue.spec.reclaimable}:
            held = (pod for job in queue.jobs for pod in job.pods if pod.node)
            self._protected |= dict.fromkeys(held, reasons.NOT_RECLAIMABLE)
        return [band for band in bands if band.queue.spec.reclaimable]

    def _depths(self, need: Need, bands: Sequence[PriorityBand]) -> Iterator[int]:
        """How many strata to search: first the fewest whose pods hold enough, if all of them went."""
        if len(bands) == 1 and tuple(bands) in self._candidates_by_bands:
            yield 1
            return
        placer = self._context.placer
        by_depth = zip(*(placer.room_without(shape, bands) for shape in need.shapes), strict=True)
        rooms = (dict(zip(need.shapes, each, strict=True)) for each in by_depth)
        least = next((depth for depth, room in enumerate(rooms) if placer.could_hold(need, room)), None)
        if least is not None:
            least = min(max(least, 1), len(bands))
            yield from range(least, len(bands), 1 + (len(bands) - least) // _MOST_DEPTHS)
            yield len(bands)

    def _candidates(self, bands: tuple[PriorityBand, ...]) -> Candidates:
        if bands not in self._candidates_by_bands:
            context = self._context
            pool = Pool(self._rules, self._units, bands, self._inside, self._longest_grace)
            fewer = (self._candidates_by_bands.get(bands[:depth]) for depth in reversed(range(len(bands))))
            smaller = next(filter(None, fewer), None)
            self._candidates_by_bands[bands] = Candidates(context.cluster, context.placer, pool, context.work, smaller)
        return self._candidates_by_bands[bands]

    def _plan(
        self,
        candidates: Candidates,
        claim: Claim,
        pieces: Sequence[Piece],
        masks: Sequence[NodeMask],
        first: Candidate | None = None,
    ) -> Plan | None:
        context = self._context
        plan = Plan(
            context.cluster, context.placer, context.policy, candidates, claim, self._queue_check(claim, pieces)
        )
        if plan.make(pieces, masks, first):
            return plan
        plan.undo()
        if plan.has_taken:
            candidates.forget_costs()
        return None

    def _improved(
        self, plan: Plan, candidates: Candidates, claim: Claim, pieces: Sequence[Piece], masks: Sequence[NodeMask]
    ) -> Plan:
        shape = pieces[0].pods[0][1]
        if not (large := large_jobs(plan, candidates.pool, shape)):
            return plan
        least = plan.cost()
        plan.undo()
        found = candidates_of(large, candidates.pool, self._context.placer, claim._replace(short=plan.short), shape)
        for first in list(islice(found, _LARGE_JOBS_TRIED)):
            candidates.forget_costs()
            if other := self._plan(candidates, claim, pieces, masks, first):
                least, plan = min((least, plan), (other.cost(), other), key=lambda each: each[0])
                other.undo()
        candidates.forget_costs()
        plan.redo()
        return plan

    def _queue_check(self, claim: Claim, pieces: Sequence[Piece]) -> QueueCheck:
        """Limits hold as they will be after the evictions. Preempting must not be a way to borrow kept room."""
        context, queue = self._context, claim.queue
        before, shapes = Resources(queue.allocated), {shape for piece in pieces for _, shape in piece.pods}

        def refuse(request: Resources) -> Reason | None:
            if (limit := context.policy.over_limit(queue, request)) or self._rules.is_reclaim or not self.checks_share:
                return limit
            growing = [
                name for name in request if name != PODS and queue.allocated[name] + request[name] > before[name]
            ]
            share = growing and context.policy.over_share(queue, Resources({name: request[name] for name in growing}))
            return share if share and context.kept_room.bars(shapes) else None

        return refuse
