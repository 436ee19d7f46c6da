"""The one victim search, behind `preempt`, `reclaim` and their gang variants.

A priority band is one queue's pods at one job priority. Victims are sought in as few bands as will do, the lowest
first. Arrays say how many bands that must at least be, and which nodes could then hold the pod, so only the pods on
those nodes are looked at.

Pod by pod, several small jobs look cheaper than the one large job that would make room for the whole preemptor. So a
plan that stops several jobs is made again, starting from such a job, and the cheaper of the two is kept.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from heapq import nsmallest
from itertools import chain, islice
from math import inf
from operator import attrgetter, itemgetter

import numpy as np
from msgspec.structs import replace

from lahar.cluster import Horizon, Job, Pod, Queue, Reason, Shape
from lahar.cluster.nodes import Mask
from lahar.cluster.pod import PLACED, request_of
from lahar.cluster.priority_bands import Bands, PriorityBand
from lahar.framework.answers import SortKey
from lahar.framework.policy import Policy
from lahar.framework.views import Claim
from lahar.objects.quantity import PODS
from lahar.objects.resources import Resources
from lahar.scheduler.evictions import JUST_BOUND
from lahar.scheduler.model.constraints import Constraints, NodeMask, QueueCheck
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.pending_pods import PendingPods
from lahar.scheduler.model.proposal import Proposal
from lahar.scheduler.placement.attempt import pod_orders, roomy_domains
from lahar.scheduler.placement.domains import usable_pod_sets
from lahar.scheduler.placement.placer import Placer
from lahar.scheduler.placement.search import GangSearch
from lahar.scheduler.preemption import reasons
from lahar.scheduler.preemption.candidates import Candidates
from lahar.scheduler.preemption.clearing import Candidate
from lahar.scheduler.preemption.cover import coverage
from lahar.scheduler.preemption.domains import cheapest_domains
from lahar.scheduler.preemption.plan import Piece, VictimPlan, pieces_of, rearranged
from lahar.scheduler.preemption.pool import Pool
from lahar.scheduler.preemption.prices import PriceList, Prices
from lahar.scheduler.preemption.rules import PreemptionRules

_MOST_DEPTHS = 8
_LARGE_JOBS_TRIED = 2
_LEAST_PART = 1 / 8
"""A job that holds less than this part of what all the victims do could save too little to be worth a new plan."""
_DOMAINS_COMPARED = 4


def claim_of(pending_pods: PendingPods, need: Need) -> Claim:
    """Returns what plugins are shown of a preemption: the job, its queue, and the pods that are tried first."""
    need = need.pinned(need.pod_sets)
    assert pending_pods.job.queue
    return Claim(
        pending_pods.job, pending_pods.job.queue, [pod for pod, _ in pending_pods.pods_for(need)], need.first_choice()
    )


class VictimSearch:
    """Searches for the jobs of one class. It keeps the costs of nodes, so it must not outlive one run of an action."""

    def __init__(
        self,
        search: GangSearch,
        rules: PreemptionRules,
        constraints: Constraints,
        prices: Prices,
        *,
        inside: Job | None,
        longest_grace: float,
    ) -> None:
        """With `inside`, it takes only that job's own pods. It leaves out those whose grace period is too long."""
        self._search = search
        self._cluster, self._placer, self._work = search.cluster, search.placer, search.work
        self._policy, self._rules, self._constraints, self._inside = rules.policy, rules, constraints, inside
        self._longest_grace = longest_grace if self._cluster.max_grace > longest_grace else inf
        self._prices = prices
        self._candidates_by_bands: dict[tuple[PriorityBand, ...], Candidates] = {}
        self._protected: dict[Pod, Reason] = {}
        """The pods that were looked at and may not go, each with the reason."""
        self._latest_bands: tuple[object, Bands] | None = None
        self._unreclaimable: set[Queue] = set()
        self._priced: dict[PriceList, Mask] = {}

    @property
    def has_left_out_slow_pods(self) -> bool:
        return any(why is reasons.SLOW_TO_LEAVE for why in self._protected.values())

    def run(self, pending_pods: PendingPods, need: Need) -> Proposal | Reason:
        """Returns a proposal that stands in the cluster, and that may have no victims, or else why there is none."""
        refusal = None
        for pinned in dict.fromkeys(self._choices(pending_pods, need)):
            outcome = self._run_in_order(pending_pods, pinned)
            if isinstance(outcome, VictimPlan):
                return outcome.proposal
            refusal = refusal or outcome
        assert refusal
        return refusal

    def rule_out(self, pending_pods: PendingPods, need: Need, *, needs_victims: bool = True) -> Reason | None:
        """Returns why no plan can exist, if that shows without looking at any pod.

        If it `needs_victims`, a job that has nobody to evict is ruled out even if it fits, and so left to `allocate`.
        """
        if need.leaves_choice:
            return None
        claim = claim_of(pending_pods, need)
        if objection := self._objection_to(claim, need):
            return objection
        bands = self._bands(claim)
        # The first band is often enough, and then the others need not be found.
        is_enough = partial(self._could_be_enough, need)
        if (bands.first(1) or not needs_victims) and (is_enough(bands.first(1)) or is_enough(tuple(bands))):
            return None
        return self._no_victims(claim, bands)

    def _could_be_enough(self, need: Need, bands: tuple[PriorityBand, ...]) -> bool:
        counts = self._placer.counts
        return counts.could_hold(need, {shape: counts.room_without(shape, bands) for shape in need.shapes})

    def would_take_nobody(self, pending_pods: PendingPods, need: Need) -> bool:
        """Returns True if the job may preempt, and a count shows that it needs no victim or has none to choose from."""
        if need.leaves_choice or self._objection_to(claim := claim_of(pending_pods, need), need):
            return False
        fits = not self._search.lacks_room(need, self._constraints.masks) and self._search.is_a_count(need)
        if fits and not self._queue_check(claim, pieces_of(pending_pods, need))(claim.request):
            return True
        return not self._bands(claim).first(1)

    def bands_for(self, claim: Claim, need: Need) -> Bands | None:
        """Returns the bands that the preemptor may take from, or None if it may not preempt at all."""
        return self._bands(claim) if _may_preempt(claim.job, need) and self._rules.is_entitled(claim) else None

    def refusal_within(self, bands: Bands | None, claim: Claim, need: Need) -> Reason:
        """Says why evictions cannot help a preemptor, when it is known that these bands are too little for it."""
        if not _may_preempt(claim.job, need):
            return reasons.NEVER_PREEMPTS
        if bands is None:
            return not_owed(claim.queue, claim.request, self._policy) or reasons.NO_SHARE_LEFT
        return self._no_victims(claim, bands)

    def _objection_to(self, claim: Claim, need: Need) -> Reason | None:
        """Returns why nobody may be evicted for this job, whoever that would be."""
        if not _may_preempt(claim.job, need):
            return reasons.NEVER_PREEMPTS
        if not all(pod.may_preempt_now for pod in claim.pods):
            return reasons.BIND_WAS_REFUSED
        if not self._rules.is_entitled(claim):
            return not_owed(claim.queue, claim.request, self._policy) or reasons.NO_SHARE_LEFT
        limit = self._constraints.unevictable
        return reasons.MAY_NOT_BORROW if limit and limit.refuse_need(claim.job, need) else None

    def _choices(self, pending_pods: PendingPods, need: Need) -> Iterator[Need]:
        """Yields the sets of pods to try, if the need leaves a choice, and the orders to try them in."""
        placer = self._placer
        if need.parts and need.leaves_choice:
            candidates = self._candidates(tuple(self._bands(claim_of(pending_pods, need))))
            room = placer.counts.within(
                self._constraints.masks, {shape: candidates.room(shape) for shape in need.shapes}
            )
            yield from filter(None, [need.choice(usable_pod_sets(placer.counts.network, need, room))])
        yield from map(need.pinned, pod_orders(self._cluster.view(Horizon.LATER), self._placer, need))

    def _run_in_order(self, pending_pods: PendingPods, need: Need) -> VictimPlan | Reason:
        claim, pieces = claim_of(pending_pods, need), pieces_of(pending_pods, need)
        if objection := self._objection_to(claim, need):
            return objection
        bands = self._bands(claim)
        for searched in self._depths(need, bands):
            candidates = self._candidates(searched)
            if need.is_limited:
                plan = self._in_cheapest_domain(candidates, claim, need, pieces)
            else:
                plan = self._within(self._constraints.masks, candidates, claim, need, pieces)
            if plan:
                return plan
            self._protected |= candidates.pool.protected
            self._priced |= candidates.priced
            # In a moment these pods can go, and the next band need not pay for them.
            if JUST_BOUND in candidates.pool.protected.values():
                break
        return self._no_victims(claim, bands)

    def _no_victims(self, claim: Claim, bands: Bands) -> Reason:
        """Says why the search has failed. Preemptors that have met the same guards share the answer."""
        queue, every_band = claim.queue, tuple(bands)
        is_shut_out = self._rules.is_reclaim and not (every_band or self._unreclaimable)
        if is_shut_out and (reason := not_owed(queue, claim.request, self._policy, only_named=True)):
            return reason
        candidates = sum(band.queue.placed[band.priority] for band in every_band)

        def sum_up() -> reasons.NoVictims:
            running = (pod for each in self._unreclaimable for job in each.jobs for pod in job.pods if pod.node)
            guarded: dict[Pod, Reason] = dict.fromkeys(running, reasons.NOT_RECLAIMABLE)
            for prices, nodes in self._priced.items():
                guarded |= prices.guarded_pods(np.flatnonzero(nodes).tolist(), queue)
            return no_victims(candidates, guarded | self._protected)

        if self._protected or not (self._priced or self._unreclaimable):
            return sum_up()
        # Guards only tighten within a run, so an earlier summary stays true.
        seen = [(prices, nodes.tobytes()) for prices, nodes in self._priced.items()]
        summary = self._prices.refusals.remember((queue, frozenset(self._unreclaimable), *seen), sum_up)
        return replace(summary, candidates=candidates)

    def _in_cheapest_domain(
        self, candidates: Candidates, claim: Claim, need: Need, pieces: Sequence[Piece]
    ) -> VictimPlan | None:
        """Makes plans in the few domains that look cheapest, and keeps the best."""
        plans: list[tuple[SortKey, VictimPlan]] = []
        for domain in cheapest_domains(self._placer, candidates, claim, need, self._constraints.masks):
            candidates.forget_costs()
            if plan := self._within([*self._constraints.masks, domain], candidates, claim, need, pieces):
                if not plan.proposal.victims:
                    return plan
                plans.append((plan.cost(), plan))
                plan.suspend()
            if len(plans) == _DOMAINS_COMPARED:
                break
        candidates.forget_costs()
        if not plans:
            return None
        _, best = min(plans, key=itemgetter(0))
        best.resume()
        return best

    def _within(
        self, outer: Sequence[NodeMask], candidates: Candidates, claim: Claim, need: Need, pieces: Sequence[Piece]
    ) -> VictimPlan | None:
        for masks in self._ways(need, candidates, outer):
            for arranged in chain([pieces], rearranged(pieces, candidates.room)):
                if plan := self._plan(candidates, claim, arranged, masks):
                    return self._improved(plan, candidates, claim, arranged, masks)
        return None

    def _ways(self, need: Need, candidates: Candidates, outer: Sequence[NodeMask]) -> Iterator[Sequence[NodeMask]]:
        yield outer
        nodes = self._cluster.view(Horizon.LATER)
        for domain in roomy_domains(need, nodes, candidates.room):
            # Costs are valid for one set of masks only.
            candidates.forget_costs()
            self._candidates_by_bands.clear()
            yield [*outer, domain]

    def _bands(self, claim: Claim) -> Bands:
        if self._inside:
            return Bands(iter([PriorityBand(claim.queue, claim.job.priority)]))
        state = (claim.job, claim.request, self._cluster.nodes.position, self._cluster.version)
        if self._latest_bands is None or self._latest_bands[0] != state:
            bands = self._rules.bands(claim, self._cluster.queues.values())
            self._latest_bands = (
                state,
                Bands(filter(self._is_reclaimable, bands) if self._rules.is_reclaim else bands),
            )
        return self._latest_bands[1]

    def _is_reclaimable(self, band: PriorityBand) -> bool:
        if not band.queue.spec.reclaimable:
            self._unreclaimable.add(band.queue)
        return band.queue.spec.reclaimable

    def _depths(self, need: Need, bands: Bands) -> Iterator[tuple[PriorityBand, ...]]:
        """Yields ever more bands to search. The first are the fewest that would free enough if all their pods went."""
        if self._candidates_by_bands and len(only := bands.first(2)) == 1 and only in self._candidates_by_bands:
            yield only
            return
        fewest = bands.first(1)
        if not self._could_be_enough(need, fewest):
            every = tuple(bands)
            least = bisect_left(
                range(len(every) + 1),
                True,
                lo=min(2, len(every) + 1),
                key=lambda depth: self._could_be_enough(need, every[:depth]),
            )
            if least > len(every):
                return
            fewest = every[:least]
        yield fewest
        every_band = tuple(bands)
        if further := len(every_band) - len(fewest):
            step = 1 + further // _MOST_DEPTHS
            yield from (every_band[:depth] for depth in range(len(fewest) + step, len(every_band), step))
            yield every_band

    def _candidates(self, bands: tuple[PriorityBand, ...]) -> Candidates:
        if bands not in self._candidates_by_bands:
            pool = Pool(self._rules, self._prices.units, bands, self._inside, self._longest_grace)
            fewer = (self._candidates_by_bands.get(bands[:depth]) for depth in reversed(range(len(bands))))
            smaller = next(filter(None, fewer), None)
            candidates = Candidates(self._cluster, self._placer, pool, self._prices, self._work, smaller)
            self._candidates_by_bands[bands] = candidates
        return self._candidates_by_bands[bands]

    def _plan(
        self,
        candidates: Candidates,
        claim: Claim,
        pieces: Sequence[Piece],
        masks: Sequence[NodeMask],
        first: Candidate | None = None,
    ) -> VictimPlan | None:
        plan = VictimPlan(
            self._cluster, self._placer, self._policy, candidates, claim, self._queue_check(claim, pieces)
        )
        try:
            if plan.make(pieces, masks, first):
                return plan
        except BaseException:  # A driver can abandon the cycle wherever the search pauses.
            plan.proposal.rollback()
            raise
        plan.proposal.rollback()
        if plan.has_taken:
            candidates.forget_costs()
        return None

    def _improved(
        self, plan: VictimPlan, candidates: Candidates, claim: Claim, pieces: Sequence[Piece], masks: Sequence[NodeMask]
    ) -> VictimPlan:
        """Makes the plan again, starting from a large job, and returns the cheapest. That one is left standing."""
        shape = pieces[0].pods[0][1]
        if not (large := large_jobs(plan, candidates.pool, shape)):
            return plan
        least = plan.cost()
        plan.suspend()
        found = candidates_of(large, candidates.pool, self._placer, claim._replace(short=plan.short), shape)
        for first in list(islice(found, _LARGE_JOBS_TRIED)):
            candidates.forget_costs()
            if other := self._plan(candidates, claim, pieces, masks, first):
                least, plan = min((least, plan), (other.cost(), other), key=lambda each: each[0])
                other.suspend()
        candidates.forget_costs()
        plan.resume()
        return plan

    def _queue_check(self, claim: Claim, pieces: Sequence[Piece]) -> QueueCheck:
        """Returns a check that judges the queue as it will be once the victims that stand have gone."""
        check_queue, check_growth, queue = self._constraints.check_queue, self._constraints.check_growth, claim.queue
        # The grounds for reclaim already keep a queue within its share.
        if check_growth is None or self._rules.is_reclaim:
            return check_queue
        before, shapes = Resources(queue.allocated), {shape for piece in pieces for _, shape in piece.pods}

        def refuse(request: Resources) -> Reason | None:
            if limit := check_queue(request):
                return limit
            growing = [
                name for name in request if name != PODS and queue.allocated[name] + request[name] > before[name]
            ]
            return check_growth(Resources({name: request[name] for name in growing}), shapes) if growing else None

        return refuse


def _may_preempt(job: Job, need: Need) -> bool:
    return job.may_preempt and any(shape.may_preempt for shape in need.shapes)


def large_jobs(plan: VictimPlan, pool: Pool, shape: Shape) -> set[Job]:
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


def candidates_of(jobs: set[Job], pool: Pool, placer: Placer, claim: Claim, shape: Shape) -> Iterator[Candidate]:
    """Yields the jobs that may go whole: first those with the most of what is asked, and of these the cheapest."""
    asked = claim.request.beyond({PODS: claim.request[PODS]}) or claim.request
    units = [pool.units.whole(job) for job in jobs]
    for unit in sorted(units, key=lambda unit: (-coverage(unit.job.allocated, asked), pool.cost(unit))):
        nodes = {pod.node for pod in unit.pods if pod.node and pod.node.facts}
        short = {name for node in nodes for name in placer.shortfall(shape, node, Horizon.LATER)} or claim.short
        if pool.judge(unit, claim._replace(short=short), shape):
            yield Candidate(pool.cost(unit), [unit], short)


_GUARDS_NAMED = 3


def no_victims(candidates: int, protected: Mapping[Pod, Reason]) -> reasons.NoVictims:
    """Sums up why the pods that were looked at may not go."""
    pods: dict[Reason, list[Pod]] = {}
    for pod, why in protected.items():
        pods.setdefault(why, []).append(pod)
    # That most pods give no ground is no news, so guards come first.
    named = nsmallest(_GUARDS_NAMED, pods, key=lambda why: (why is reasons.NO_GROUND, -len(pods[why]), str(why)))
    examples = [reasons.Protected(len(pods[why]), min(pods[why], key=attrgetter("key")).mention, why) for why in named]
    return reasons.NoVictims(candidates, tuple(examples))


def not_owed(queue: Queue, request: Resources, policy: Policy, *, only_named: bool = False) -> Reason | None:
    """Returns the first resource in which the request would take the queue beyond its share."""
    if (deserved := policy.deserved(queue)) is not None:
        for resource, amount in request.scarce_first():
            if only_named and (resource == PODS or resource not in deserved):
                continue
            if (wanted := queue.allocated[resource] + amount) > (owed := deserved.get(resource, 0)):
                return reasons.NotOwed(queue.name, resource, wanted, owed)
    return None
