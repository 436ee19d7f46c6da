"""The one victim search, behind `preempt`, `reclaim` and their gang variants.

A priority band is one queue's pods at one job priority. Victims are sought in as few bands as will do, the lowest
first. Arrays say how many bands that must at least be, and a greedy plan is made in those. Where that fails, or could
be bettered, an exact search follows, for as long as the cycle has steps left for it.
"""

from bisect import bisect_left
from collections.abc import Iterator
from functools import partial
from math import inf
from operator import itemgetter

import numpy as np

from lahar.cluster import Horizon, Job, Reason
from lahar.cluster.pod import PLACED, request_of
from lahar.cluster.priority_bands import Bands, PriorityBand, pods_in
from lahar.framework.views import Claim
from lahar.objects.resources import NOTHING
from lahar.scheduler.evictions import JUST_BOUND
from lahar.scheduler.model.constraints import Constraints
from lahar.scheduler.model.job_limits import UserLimit
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.pending_pods import PendingPods
from lahar.scheduler.model.proposal import Proposal
from lahar.scheduler.placement.attempt import pod_orders
from lahar.scheduler.placement.backtracking import is_worth_backtracking
from lahar.scheduler.placement.domains import Room, usable_pod_sets
from lahar.scheduler.placement.flavors import Flavor
from lahar.scheduler.placement.search import GangSearch
from lahar.scheduler.preemption import reasons
from lahar.scheduler.preemption.candidates import Candidates
from lahar.scheduler.preemption.exact import MOST_PODS, ExactSearch, suits_exact_search
from lahar.scheduler.preemption.findings import Findings, not_owed
from lahar.scheduler.preemption.greedy import GreedySearch
from lahar.scheduler.preemption.plan import VictimPlan
from lahar.scheduler.preemption.pool import PlanCost, Pool
from lahar.scheduler.preemption.preemptor import Preemptor, claim_of
from lahar.scheduler.preemption.prices import Prices
from lahar.scheduler.preemption.rules import PreemptionRules
from lahar.scheduler.preemption.units import Unit

FEW_VICTIMS = 64
"""So few pods are all looked at, so that a waiting job's reason can name each guard."""
_MOST_DEPTHS = 8
_MOST_FLAVORS = 8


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
        self._search, self._cluster, self._placer = search, search.cluster, search.placer
        self._rules, self._constraints, self._prices, self._inside = rules, constraints, prices, inside
        self._longest_grace = longest_grace if self._cluster.max_grace > longest_grace else inf
        self._candidates_by_bands: dict[tuple[PriorityBand, ...], Candidates] = {}
        self._findings = Findings(rules, prices)
        self._has_failed_with_victims = False
        self._latest_bands: tuple[object, Bands] | None = None

    @property
    def has_left_out_slow_pods(self) -> bool:
        return self._findings.include(reasons.SLOW_TO_LEAVE)

    def run(self, pending_pods: PendingPods, need: Need, *, any_will_do: bool = False) -> Proposal | Reason:
        """Returns a proposal that stands in the cluster, and that may have no victims, or else why there is none.

        If `any_will_do`, nobody is going to be evicted, and no time is spent on finding better victims.
        """
        refusal = None
        for pinned in dict.fromkeys(self._choices(pending_pods, need)):
            outcome = self._in_best_flavor(pending_pods, pinned, any_will_do)
            if isinstance(outcome, Reason):
                outcome = self._without_full_classes(pending_pods, pinned, any_will_do) or outcome
            if isinstance(outcome, VictimPlan):
                return outcome.proposal
            refusal = refusal or outcome
        assert refusal
        return refusal

    # These methods answer without looking at any pod.

    def rule_out(self, pending_pods: PendingPods, need: Need, *, needs_victims: bool = True) -> Reason | None:
        """Returns why no plan can exist, if that shows without looking at any pod.

        If it `needs_victims`, a job that has nobody to evict is ruled out even if it fits, and so left to `allocate`.
        """
        if need.leaves_choice:
            return None
        claim = claim_of(pending_pods, need)
        flavors = self._flavors(need, claim)
        claims = [*(claim._replace(request=each.charge) for each in flavors), claim]
        refusals = [self._rule_out(each, need, needs_victims=needs_victims) for each in claims]
        return refusals[0] if all(refusals) else None

    def _rule_out(self, claim: Claim, need: Need, *, needs_victims: bool) -> Reason | None:
        if objection := self._objection_to(claim, need):
            return objection
        bands = self._bands(claim)
        # The first band is often enough, and then the others need not be found.
        is_enough = partial(self._could_be_enough, need)
        if (bands.first(1) or not needs_victims) and (is_enough(bands.first(1)) or is_enough(tuple(bands))):
            return None
        return self._no_victims(claim, bands)

    def would_take_nobody(self, pending_pods: PendingPods, need: Need) -> bool:
        """Returns True if the job may preempt, and a count shows that it needs no victim or has none to choose from."""
        if need.leaves_choice or self._objection_to(claim := claim_of(pending_pods, need), need):
            return False
        if self._flavors(need, claim):
            return False
        fits = not self._search.lacks_room(need, self._constraints.masks) and self._search.is_a_count(need)
        if fits and not Preemptor.of(pending_pods, need, self._rules, self._constraints).check_queue(claim.request):
            return True
        return not self._bands(claim).first(1)

    def bands_for(self, claim: Claim, need: Need) -> Bands | None:
        """Returns the bands that the preemptor may take from, or None if it may not preempt at all."""
        # Its right to reclaim depends on a charge that this request does not show, so no band is ruled out.
        if self._rules.is_reclaim and self._placer.flavors.are_in_shares and self._placer.flavors.matter_to(need):
            queues = self._cluster.queues.values()
            return Bands(
                PriorityBand(each, priority) for each in queues for priority, pods in each.placed.items() if pods
            )
        return self._bands(claim) if _may_preempt(claim.job, need) and self._rules.is_entitled(claim) else None

    def refusal_within(self, bands: Bands | None, claim: Claim, need: Need) -> Reason:
        """Says why evictions cannot help a preemptor, when it is known that these bands are too little for it."""
        if not _may_preempt(claim.job, need):
            return reasons.NEVER_PREEMPTS
        if bands is None:
            return not_owed(claim, self._rules.policy) or reasons.NO_SHARE_LEFT
        return self._no_victims(claim, bands)

    def _objection_to(self, claim: Claim, need: Need) -> Reason | None:
        """Returns why nobody may be evicted for this job, whoever that would be."""
        if not _may_preempt(claim.job, need):
            return reasons.NEVER_PREEMPTS
        if not all(pod.may_preempt_now for pod in claim.pods):
            return reasons.BIND_WAS_REFUSED
        if not self._rules.is_entitled(claim):
            return not_owed(claim, self._rules.policy) or reasons.NO_SHARE_LEFT
        limits = self._constraints.job_limits
        if refusal := limits.refuse_first_choice(claim.job, need) if limits else None:
            return reasons.OVER_USER_LIMIT if isinstance(refusal, UserLimit) else reasons.MAY_NOT_BORROW
        return None

    def _flavors(self, need: Need, claim: Claim) -> list[Flavor]:
        flavors = self._placer.flavors.for_evictions(need, claim.queue, is_reclaim=self._rules.is_reclaim)
        mixed = self._placer.flavors.mixed(need, claim.queue, claim.pods) if len(flavors) > 1 else None
        return [*filter(None, [mixed]), *flavors][:_MOST_FLAVORS]

    def _no_victims(self, claim: Claim, bands: Bands) -> Reason:
        return self._findings.refusal(claim, bands, self._cluster.queues.values())

    # These methods search.

    def _choices(self, pending_pods: PendingPods, need: Need) -> Iterator[Need]:
        """Yields the sets of pods to try, if the need leaves a choice, and the orders to try them in."""
        placer = self._placer
        if need.parts and need.leaves_choice:
            candidates = self._candidates(claim := claim_of(pending_pods, need), tuple(self._bands(claim)))
            room = placer.counts.within(
                self._constraints.masks, {shape: candidates.room(shape) for shape in need.shapes}
            )
            yield from filter(None, [need.choice(usable_pod_sets(placer.counts.network, need, room))])
        yield from map(need.pinned, pod_orders(self._cluster.view(Horizon.LATER), self._placer, need))

    def _without_full_classes(self, pending_pods: PendingPods, need: Need, any_will_do: bool) -> VictimPlan | None:
        """Searches again for other devices, if the first choice was of a class in which the queue has no room."""
        assert pending_pods.job.queue
        if not (full := self._placer.flavors.full_classes(need, pending_pods.job.queue)):
            return None
        self._candidates_by_bands.clear()
        with self._cluster.devices.without_classes(full):
            outcome = self._in_best_flavor(pending_pods, need, any_will_do)
        self._candidates_by_bands.clear()
        return outcome if isinstance(outcome, VictimPlan) else None

    def _in_best_flavor(self, pending_pods: PendingPods, need: Need, any_will_do: bool) -> VictimPlan | Reason:
        """Searches in each flavor, and keeps the plan that costs least. A mix of flavors is the last resort."""
        flavors, best = self._flavors(need, claim_of(pending_pods, need)), None
        refusal: Reason | None = None
        for flavor in flavors:
            outcome = self._at_its_real_charge(pending_pods, need, flavor, any_will_do)
            self._candidates_by_bands.clear()
            if isinstance(outcome, Reason):
                refusal = refusal or outcome
            elif any_will_do or not outcome.proposal.victims:
                return outcome
            else:
                best = min(filter(None, (best, (outcome.cost(), outcome))), key=itemgetter(0))
                outcome.suspend()
        if best:
            best[1].resume()
            return best[1]
        if refusal and len(flavors) == 1:
            return refusal
        outcome = self._at_its_real_charge(pending_pods, need, None, any_will_do, is_by_flavor=bool(flavors))
        if flavors:
            self._candidates_by_bands.clear()
        return refusal if refusal and isinstance(outcome, Reason) else outcome

    def _at_its_real_charge(
        self,
        pending_pods: PendingPods,
        need: Need,
        flavor: Flavor | None,
        any_will_do: bool,
        *,
        is_by_flavor: bool = True,
    ) -> VictimPlan | Reason:
        """Searches for what the pods are expected to be charged, and again if their nodes would charge more.

        Otherwise a claim for `All` could take eight devices with a right to one.
        """
        charge, constraints = flavor.charge if flavor else NOTHING, self._constraints
        if flavor:
            constraints = constraints._replace(masks=[*constraints.masks, flavor.mask])
        for _ in range(_MOST_FLAVORS):
            preemptor = Preemptor.of(pending_pods, need, self._rules, constraints, charge)
            outcome = self._run_in_order(preemptor, any_will_do)
            if isinstance(outcome, Reason) or not (
                is_by_flavor or any(pod.device_charge for pod in preemptor.claim.pods)
            ):
                return outcome
            if not (real := request_of(preemptor.claim.pods)).beyond(preemptor.claim.request):
                return outcome
            outcome.proposal.rollback()
            self._candidates_by_bands.clear()
            charge = charge.at_least(real)
        return self._no_victims(preemptor.claim, self._bands(preemptor.claim))

    def _run_in_order(self, preemptor: Preemptor, any_will_do: bool) -> VictimPlan | Reason:
        if objection := self._objection_to(preemptor.claim, preemptor.need):
            return objection
        bands = self._bands(preemptor.claim)
        if plan := self._greedy(preemptor, bands):
            return plan if any_will_do or not plan.proposal.victims else self._cheapest(preemptor, bands, plan)
        return self._missed_by_greedy(preemptor, bands) or self._no_victims(preemptor.claim, bands)

    def _greedy(self, preemptor: Preemptor, bands: Bands, *, keeps_shares: bool = False) -> VictimPlan | None:
        """Makes a plan pod by pod, in as few bands as will do."""
        most_room: Room = {}
        for tries, fewest in enumerate(self._depths(preemptor.need, bands)):
            # The first bands are often enough. If they are not, a closer count can save the search in all the others.
            if tries == 1:
                most_room = self._closer_count(preemptor, bands)
            if most_room and not self._could_be_enough(preemptor.need, fewest, most_room):
                continue
            searched = self._rules.with_equals(fewest, bands)
            candidates = self._candidates(preemptor.claim, searched, keeps_shares=keeps_shares)
            search = GreedySearch(self._search, candidates, preemptor)
            with candidates.within(most_room):
                if plan := search.run():
                    return plan
            self._has_failed_with_victims |= search.has_failed_with_victims
            if not keeps_shares:
                self._findings.add(candidates)
            # In a moment these pods can go, and the next band need not pay for them.
            if JUST_BOUND in candidates.pool.protected.values():
                break
        return None

    def _closer_count(self, preemptor: Preemptor, bands: Bands) -> Room:
        """Returns the most room that reclaim could make, or nothing if that is not worth counting."""
        if self._prices.reclaimable is None or not self._rules.is_reclaim or pods_in(bands) <= FEW_VICTIMS:
            return {}
        counts, own = self._placer.counts, [band for band in bands if band.queue is preemptor.claim.queue]
        room = self._prices.reclaimable.room(self._rules, counts, preemptor.need.shapes, own)
        return counts.within(preemptor.masks, room)

    def _missed_by_greedy(self, preemptor: Preemptor, bands: Bands) -> VictimPlan | None:
        """Chooses the victims first and the nodes after, if a greedy plan could have failed by its own choices."""
        need, steps = preemptor.need, self._search.steps
        is_tangled = is_worth_backtracking(self._placer, need) or any(
            shape.terms.required_spread for shape in need.shapes
        )
        if not (is_tangled or self._has_failed_with_victims) or self._findings.include(JUST_BOUND):
            return None
        if not (suits_exact_search(need) and self._could_be_enough(need, every := tuple(bands))):
            return None
        if not self._could_be_enough(need, every, self._closer_count(preemptor, bands)):
            return None
        key, allowed = (self._rules.action, self._rules.is_joint, need), steps.left
        if steps.allowed_for(key) and (plan := self._exactly(preemptor, bands, is_tangled=is_tangled)):
            return plan
        if is_tangled or pods_in(every) <= MOST_PODS:
            steps.note_failure(key, allowed, has_run_out=steps.left <= 0)
        return None

    def _exactly(self, preemptor: Preemptor, bands: Bands, *, is_tangled: bool) -> VictimPlan | None:
        every = tuple(bands)
        if (pods := pods_in(every)) <= MOST_PODS and (plan := self._exact(preemptor, every).best(None, pods)):
            return plan
        if is_tangled:
            judged: dict[Job, list[Unit]] = {}
            for searched in self._depths(preemptor.need, bands):
                if self._search.steps.left > 0 and (plan := self._exact(preemptor, searched).with_all_gone(judged)):
                    return plan
        return None

    def _cheapest(self, preemptor: Preemptor, bands: Bands, plan: VictimPlan) -> VictimPlan:
        """Looks for a plan that costs less than this one, and leaves the best standing."""
        plan_cost, losses = plan.cost(), plan.proposal.victims_by_job()
        losers = {PriorityBand(job.queue, job.priority) for job in losses if job.queue}
        victims = sum(len(pods) if job.count(*PLACED) else 1 for job, pods in losses.items())
        # Within one queue, the cheapest single victim for a single pod cannot be bettered.
        is_best = preemptor.need.size == len(plan.proposal.victims) == 1 and not self._rules.is_reclaim
        may_be_exact = not is_best and self._search.steps.are_plenty and suits_exact_search(preemptor.need)
        if not (plan_cost.is_below_share or (may_be_exact and pods_in(losers) <= MOST_PODS)):
            return plan

        plan.suspend()
        rivals = self._bands_no_worse(bands, losers, preemptor.claim, plan_cost)
        if plan_cost.is_below_share and (other := self._greedy(preemptor, Bands(iter(rivals)), keeps_shares=True)):
            plan_cost, plan = min((plan_cost, plan), (other.cost(), other), key=itemgetter(0))
            other.suspend()
        while rivals[-1] not in losers and pods_in(rivals) > MOST_PODS:
            rivals.pop()
        is_small = may_be_exact and pods_in(rivals) <= MOST_PODS
        if is_small and (other := self._exact(preemptor, tuple(rivals)).best(plan_cost, victims + 1)):
            plan = other
        else:
            plan.resume()
        self._candidates_by_bands.clear()
        return plan

    def _exact(self, preemptor: Preemptor, bands: tuple[PriorityBand, ...]) -> ExactSearch:
        return ExactSearch(self._search, self._candidates(preemptor.claim, bands), preemptor)

    # These methods choose the bands to search.

    def _bands(self, claim: Claim) -> Bands:
        if self._inside:
            return Bands(iter([PriorityBand(claim.queue, claim.job.priority)]))
        state = (claim.job, claim.request, self._cluster.nodes.position, self._cluster.version)
        if self._latest_bands is None or self._latest_bands[0] != state:
            bands = self._rules.bands(claim, self._cluster.queues.values())
            self._latest_bands = (
                state,
                Bands(filter(partial(self._is_reclaimable, claim), bands) if self._rules.is_reclaim else bands),
            )
        return self._latest_bands[1]

    def _is_reclaimable(self, claim: Claim, band: PriorityBand) -> bool:
        if not (is_reclaimable := band.queue.spec.reclaimable or band.queue is claim.queue):
            self._findings.unreclaimable.add(band.queue)
        return is_reclaimable

    def _bands_no_worse(
        self, bands: Bands, losers: set[PriorityBand], claim: Claim, plan_cost: PlanCost
    ) -> list[PriorityBand]:
        """Returns the bands up to the last of the losers, and those after it that could cost as little."""
        found, unseen = list[PriorityBand](), set(losers)
        for band in bands:
            if not unseen:
                last = found[-1]
                if band.priority > plan_cost.job_priority and not plan_cost.is_below_share:
                    break
                # Equal queues can be many, so a further one is added only to a small pool.
                if band.queue is not last.queue and (
                    pods_in(found) > MOST_PODS or any(self._rules.ranks(claim, [last, band]).values())
                ):
                    break
            found.append(band)
            unseen.discard(band)
        return found

    def _depths(self, need: Need, bands: Bands) -> Iterator[tuple[PriorityBand, ...]]:
        """Yields ever more bands to search. The first are the fewest that would free enough if all their pods went."""
        if self._candidates_by_bands and len(only := bands.first(2)) == 1 and only in self._candidates_by_bands:
            yield only
            return
        is_enough = partial(self._could_be_enough, need)
        if not is_enough(fewest := bands.first(1)):
            every = tuple(bands)
            depths = range(2, len(every) + 1)
            if (first := bisect_left(depths, True, key=lambda depth: is_enough(every[:depth]))) == len(depths):
                return
            fewest = every[: depths[first]]
        yield fewest
        every = tuple(bands)
        if further := len(every) - len(fewest):
            step = 1 + further // _MOST_DEPTHS
            yield from (every[:depth] for depth in range(len(fewest) + step, len(every), step))
            yield every

    def _could_be_enough(self, need: Need, bands: tuple[PriorityBand, ...], most_room: Room | None = None) -> bool:
        counts = self._placer.counts
        room = {shape: counts.room_without(shape, bands) for shape in need.shapes}
        return counts.could_hold(
            need, room | {each: np.minimum(room[each], n) for each, n in (most_room or {}).items()}
        )

    def _candidates(self, claim: Claim, bands: tuple[PriorityBand, ...], *, keeps_shares: bool = False) -> Candidates:
        """Returns the candidates in these bands. Those of a search that `keeps_shares` are not kept."""
        kept = {} if keeps_shares else self._candidates_by_bands
        if any(candidates.is_for_one_job for candidates in kept.values()):
            kept.clear()
        if bands not in kept:
            ranks = self._rules.ranks(claim, bands)
            pool = Pool(self._rules, self._prices.units, bands, ranks, self._inside, self._longest_grace)
            # Under joint rules, a queue that fell below its share could reclaim the room in turn.
            pool.keeps_shares = keeps_shares or self._rules.is_joint
            smaller = next(filter(None, (kept.get(bands[:depth]) for depth in reversed(range(len(bands))))), None)
            kept[bands] = Candidates(self._cluster, self._placer, pool, self._prices, self._search.work, smaller)
        return kept[bands]


def _may_preempt(job: Job, need: Need) -> bool:
    return job.may_preempt and any(shape.may_preempt for shape in need.shapes)
