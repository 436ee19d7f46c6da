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
from lahar.cluster.strata import Stratum
from lahar.objects.quantity import PODS
from lahar.objects.resources import Resources
from lahar.scheduler.contracts.answers import SortKey
from lahar.scheduler.contracts.views import Claim
from lahar.scheduler.placement.attempt import QueueCheck
from lahar.scheduler.placement.colocation import roomy_domains
from lahar.scheduler.placement.placer import Fence
from lahar.scheduler.topology.counting import usable_runs
from lahar.scheduler.victims import reasons
from lahar.scheduler.victims.bids import Offer
from lahar.scheduler.victims.domains import cheapest_domains
from lahar.scheduler.victims.failures import no_victims, objection_to
from lahar.scheduler.victims.large_jobs import large_jobs, offers_of
from lahar.scheduler.victims.market import Market
from lahar.scheduler.victims.pieces import Piece, pieces_of, rearranged
from lahar.scheduler.victims.plan import Plan
from lahar.scheduler.victims.pool import Pool
from lahar.scheduler.victims.rules import ClaimRules
from lahar.scheduler.victims.units import Units
from lahar.scheduler.waiting.lineup import Lineup
from lahar.scheduler.waiting.need import Need

if TYPE_CHECKING:
    from lahar.scheduler.context import Context


_MOST_DEPTHS = 8
_LARGE_JOBS_TRIED = 2
_DOMAINS_COMPARED = 4


def claim_of(lineup: Lineup, need: Need) -> Claim:
    """For the pods that are tried first."""
    need = need.pinned(need.runs)
    assert lineup.job.queue
    return Claim(lineup.job, lineup.job.queue, [pod for pod, _ in lineup.pods_for(need)], need.first_choice())


class VictimSearch:
    """For one set of twins, for the length of one action."""

    def __init__(
        self,
        context: "Context",
        rules: ClaimRules,
        fences: Sequence[Fence],
        inside: Job | None = None,
        *,
        longest_grace: float,
    ) -> None:
        """With `inside`, victims are sought among that job's own pods.

        It spares the pods that could take longer than `longest_grace` to leave.
        """
        self._longest_grace = longest_grace if context.cluster.max_grace > longest_grace else inf
        self.checks_share = True
        self._context, self._rules, self._fences, self._inside = context, rules, fences, inside
        self._units = Units(context.policy, context.cluster.nodes.total, context.now)
        self._markets: dict[tuple[Stratum, ...], Market] = {}
        self._spared: dict[Pod, Reason] = {}

    @property
    def has_spared_slow_pods(self) -> bool:
        return any(why is reasons.SLOW_TO_LEAVE for why in self._spared.values())

    def run(self, lineup: Lineup, need: Need) -> Plan | Reason:
        """On success the plan stands in the books. It may have no victims."""
        refusal = None
        for pinned in dict.fromkeys(self._choices(lineup, need)):
            outcome = self._run_in_order(lineup, pinned)
            if isinstance(outcome, Plan):
                return outcome
            refusal = refusal or outcome
        assert refusal
        return refusal

    def rule_out(self, lineup: Lineup, need: Need) -> Reason | None:
        """Why no plan can exist, if that shows without looking at any pod."""
        if need.leaves_choice:
            return None
        claim = claim_of(lineup, need)
        if objection := self._objection_to(claim, need):
            return objection
        strata = self._strata(claim)
        return no_victims(strata, self._spared) if next(self._depths(need, strata), None) is None else None

    def _objection_to(self, claim: Claim, need: Need) -> Reason | None:
        context = self._context
        objection = objection_to(claim, need, self._rules, context.policy)
        return objection or (reasons.MAY_NOT_BORROW if context.unevictable.refuse_need(claim.job, need) else None)

    def _choices(self, lineup: Lineup, need: Need) -> Iterator[Need]:
        placer = self._context.placer
        if need.parts and need.leaves_choice:
            market = self._market(tuple(self._strata(claim_of(lineup, need))))
            room = placer.within(self._fences, {shape: market.room(shape) for shape in need.shapes})
            yield from filter(None, [need.choice(usable_runs(placer.network, need, room))])
        yield from map(need.pinned, self._context.search.orders(need))

    def _run_in_order(self, lineup: Lineup, need: Need) -> Plan | Reason:
        claim, pieces = claim_of(lineup, need), pieces_of(lineup, need)
        if objection := self._objection_to(claim, need):
            return objection
        strata = self._strata(claim)
        for depth in self._depths(need, strata):
            market = self._market(tuple(strata[:depth]))
            if need.is_limited:
                plan = self._in_cheapest_domain(market, claim, need, pieces)
            else:
                plan = self._within(self._fences, market, claim, need, pieces)
            if plan:
                return plan
            self._spared |= market.pool.spared
            # In a moment these pods can go, and the next stratum need not pay for them.
            if reasons.JUST_BOUND in market.pool.spared.values():
                break
        return no_victims(strata, self._spared)

    def _in_cheapest_domain(self, market: Market, claim: Claim, need: Need, pieces: Sequence[Piece]) -> Plan | None:
        """Plans are made in the few domains that look cheapest, and the best is kept."""
        plans: list[tuple[SortKey, Plan]] = []
        for domain in cheapest_domains(self._context.placer, market, claim, need, self._fences):
            market.forget_prices()
            if plan := self._within([*self._fences, domain], market, claim, need, pieces):
                if not plan.victims:
                    return plan
                plans.append((plan.harm(), plan))
                plan.undo()
            if len(plans) == _DOMAINS_COMPARED:
                break
        market.forget_prices()
        if not plans:
            return None
        _, best = min(plans, key=itemgetter(0))
        best.redo()
        return best

    def _within(
        self, outer: Sequence[Fence], market: Market, claim: Claim, need: Need, pieces: Sequence[Piece]
    ) -> Plan | None:
        for fences in self._ways(need, market, outer):
            for arranged in chain([pieces], rearranged(pieces, market.room)):
                if plan := self._plan(market, claim, arranged, fences):
                    return self._improved(plan, market, claim, arranged, fences)
        return None

    def _ways(self, need: Need, market: Market, outer: Sequence[Fence]) -> Iterator[Sequence[Fence]]:
        yield outer
        nodes = self._context.cluster.view(Horizon.LATER)
        for domain in roomy_domains(need, nodes, self._context.placer.volumes, market.room):
            # Prices hold for one set of fences.
            market.forget_prices()
            self._markets.clear()
            yield [*outer, domain]

    def _strata(self, claim: Claim) -> list[Stratum]:
        if self._inside:
            return [Stratum(claim.queue, claim.job.priority)]
        strata = self._rules.strata(claim, self._context.cluster.queues.values())
        if not self._rules.is_reclaim:
            return strata
        for queue in {queue for queue, _ in strata if not queue.spec.reclaimable}:
            held = (pod for job in queue.jobs for pod in job.pods if pod.node)
            self._spared |= dict.fromkeys(held, reasons.NOT_RECLAIMABLE)
        return [stratum for stratum in strata if stratum.queue.spec.reclaimable]

    def _depths(self, need: Need, strata: Sequence[Stratum]) -> Iterator[int]:
        """How many strata to search: first the fewest whose pods hold enough, if all of them went."""
        if len(strata) == 1 and tuple(strata) in self._markets:
            yield 1
            return
        placer = self._context.placer
        by_depth = zip(*(placer.room_without(shape, strata) for shape in need.shapes), strict=True)
        rooms = (dict(zip(need.shapes, each, strict=True)) for each in by_depth)
        least = next((depth for depth, room in enumerate(rooms) if placer.could_hold(need, room)), None)
        if least is not None:
            least = min(max(least, 1), len(strata))
            yield from range(least, len(strata), 1 + (len(strata) - least) // _MOST_DEPTHS)
            yield len(strata)

    def _market(self, strata: tuple[Stratum, ...]) -> Market:
        if strata not in self._markets:
            context = self._context
            pool = Pool(self._rules, self._units, strata, self._inside, self._longest_grace)
            fewer = (self._markets.get(strata[:depth]) for depth in reversed(range(len(strata))))
            smaller = next(filter(None, fewer), None)
            self._markets[strata] = Market(context.cluster, context.placer, pool, context.work, smaller)
        return self._markets[strata]

    def _plan(
        self, market: Market, claim: Claim, pieces: Sequence[Piece], fences: Sequence[Fence], first: Offer | None = None
    ) -> Plan | None:
        context = self._context
        plan = Plan(context.cluster, context.placer, context.policy, market, claim, self._queue_check(claim, pieces))
        if plan.make(pieces, fences, first):
            return plan
        plan.undo()
        if plan.has_taken:
            market.forget_prices()
        return None

    def _improved(
        self, plan: Plan, market: Market, claim: Claim, pieces: Sequence[Piece], fences: Sequence[Fence]
    ) -> Plan:
        shape = pieces[0].pods[0][1]
        if not (large := large_jobs(plan, market.pool, shape)):
            return plan
        least = plan.harm()
        plan.undo()
        offers = offers_of(large, market.pool, self._context.placer, claim._replace(short=plan.short), shape)
        for first in list(islice(offers, _LARGE_JOBS_TRIED)):
            market.forget_prices()
            if other := self._plan(market, claim, pieces, fences, first):
                least, plan = min((least, plan), (other.harm(), other), key=lambda each: each[0])
                other.undo()
        market.forget_prices()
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
