"""The one victim search, behind `preempt`, `reclaim` and their gang variants.

A priority band is one queue's pods at one job priority. Victims are sought in as few bands as will do, the lowest
first. Arrays say how many bands that must at least be, and which nodes could then hold the pod, so only the pods on
those nodes are looked at.

Pod by pod, several small jobs look cheaper than the one large job that would make room for the whole preemptor. So a
plan that stops several jobs is made again, starting from such a job, and the cheaper of the two is kept.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from math import inf
from operator import itemgetter

from lahar.cluster import Horizon, Job, Pod, Reason, Shape
from lahar.cluster.pod import PLACED
from lahar.cluster.priority_bands import PriorityBand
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
from lahar.scheduler.preemption.candidates import Candidate, Candidates, Pool
from lahar.scheduler.preemption.cover import coverage
from lahar.scheduler.preemption.domains import cheapest_domains
from lahar.scheduler.preemption.plan import Piece, VictimPlan, pieces_of, rearranged
from lahar.scheduler.preemption.rules import PreemptionRules
from lahar.scheduler.preemption.units import Units

_MOST_DEPTHS = 8
_LARGE_JOBS_TRIED = 2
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
        now: float,
        *,
        inside: Job | None,
        longest_grace: float,
    ) -> None:
        """With `inside`, it takes only that job's own pods. It leaves out those whose grace period is too long."""
        self._cluster, self._placer, self._work = search.cluster, search.placer, search.work
        self._policy, self._rules, self._constraints, self._inside = rules.policy, rules, constraints, inside
        self._longest_grace = longest_grace if self._cluster.max_grace > longest_grace else inf
        self._units = Units(self._policy, self._cluster.nodes.total, now)
        self._candidates_by_bands: dict[tuple[PriorityBand, ...], Candidates] = {}
        self._protected: dict[Pod, Reason] = {}
        """The pods that were looked at and may not go, each with the reason."""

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

    def rule_out(self, pending_pods: PendingPods, need: Need) -> Reason | None:
        """Returns why no plan can exist, if that shows without looking at any pod."""
        if need.leaves_choice:
            return None
        claim = claim_of(pending_pods, need)
        if objection := self._objection_to(claim, need):
            return objection
        bands = self._bands(claim)
        return no_victims(bands, self._protected) if next(self._depths(need, bands), None) is None else None

    def _objection_to(self, claim: Claim, need: Need) -> Reason | None:
        """Returns why nobody may be evicted for this job, whoever that would be."""
        if not (claim.job.may_preempt and any(pod_set.shape.may_preempt for pod_set in need.pod_sets)):
            return reasons.NEVER_PREEMPTS
        if not all(pod.may_preempt_now for pod in claim.pods):
            return reasons.BIND_WAS_REFUSED
        if not self._rules.is_entitled(claim):
            return _not_owed(claim, self._policy)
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
        for depth in self._depths(need, bands):
            candidates = self._candidates(tuple(bands[:depth]))
            if need.is_limited:
                plan = self._in_cheapest_domain(candidates, claim, need, pieces)
            else:
                plan = self._within(self._constraints.masks, candidates, claim, need, pieces)
            if plan:
                return plan
            self._protected |= candidates.pool.protected
            # In a moment these pods can go, and the next band need not pay for them.
            if JUST_BOUND in candidates.pool.protected.values():
                break
        return no_victims(bands, self._protected)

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

    def _bands(self, claim: Claim) -> list[PriorityBand]:
        if self._inside:
            return [PriorityBand(claim.queue, claim.job.priority)]
        bands = self._rules.bands(claim, self._cluster.queues.values())
        if not self._rules.is_reclaim:
            return bands
        for queue in {queue for queue, _ in bands if not queue.spec.reclaimable}:
            running = (pod for job in queue.jobs for pod in job.pods if pod.node)
            self._protected |= dict.fromkeys(running, reasons.NOT_RECLAIMABLE)
        return [band for band in bands if band.queue.spec.reclaimable]

    def _depths(self, need: Need, bands: Sequence[PriorityBand]) -> Iterator[int]:
        """Yields how many bands to search. The first is the fewest that would free enough if all their pods went."""
        if len(bands) == 1 and tuple(bands) in self._candidates_by_bands:
            yield 1
            return
        placer = self._placer
        by_depth = zip(*(placer.counts.room_without(shape, bands) for shape in need.shapes), strict=True)
        rooms = (dict(zip(need.shapes, each, strict=True)) for each in by_depth)
        least = next((depth for depth, room in enumerate(rooms) if placer.counts.could_hold(need, room)), None)
        if least is not None:
            least = min(max(least, 1), len(bands))
            yield from range(least, len(bands), 1 + (len(bands) - least) // _MOST_DEPTHS)
            yield len(bands)

    def _candidates(self, bands: tuple[PriorityBand, ...]) -> Candidates:
        if bands not in self._candidates_by_bands:
            pool = Pool(self._rules, self._units, bands, self._inside, self._longest_grace)
            fewer = (self._candidates_by_bands.get(bands[:depth]) for depth in reversed(range(len(bands))))
            smaller = next(filter(None, fewer), None)
            self._candidates_by_bands[bands] = Candidates(self._cluster, self._placer, pool, self._work, smaller)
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
        if plan.make(pieces, masks, first):
            return plan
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
    return large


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


def no_victims(bands: Sequence[PriorityBand], protected: Mapping[Pod, Reason]) -> Reason:
    """Sums up why the pods that were looked at may not go."""
    # That most pods give no ground is no news, so guards come first.
    counts = Counter(protected.values())
    named = sorted(counts, key=lambda why: (why is reasons.NO_GROUND, -counts[why], str(why)))[:_GUARDS_NAMED]
    examples = [
        reasons.Protected(counts[why], _first(pod for pod, its in protected.items() if its == why).mention, why)
        for why in named
    ]
    return reasons.NoVictims(sum(queue.placed[priority] for queue, priority in bands), tuple(examples))


def _first(pods: Iterable[Pod]) -> Pod:
    return min(pods, key=lambda pod: pod.key)


def _not_owed(claim: Claim, policy: Policy) -> Reason:
    queue, share = claim.queue, policy.share_of(claim.queue, {})
    for resource, amount in claim.request.scarce_first():
        if share and (wanted := queue.allocated[resource] + amount) > (owed := share.deserved.get(resource, 0)):
            return reasons.NotOwed(queue.name, resource, wanted, owed)
    return reasons.NO_SHARE_LEFT
