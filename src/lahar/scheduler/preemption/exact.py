"""Finds the victims that the greedy plan misses, by choosing the victims first and the nodes after.

Among a few running jobs, every set of victims is tried in order of cost, so the first that works is the best. A count
rules most sets out without moving a pod. Among many jobs, only the set of all is tried, and then cut down.
"""

from collections.abc import Iterator, Mapping, Sequence
from heapq import heappop, heappush
from math import comb

import numpy as np

from lahar.cluster import Cluster, Horizon, Job, Node, Pod, Shape, State
from lahar.cluster.nodes import Amounts
from lahar.cluster.pod import EVICTABLE, PLACED, request_of
from lahar.objects.resources import NOTHING, Tally
from lahar.scheduler.model.constraints import NodeMask
from lahar.scheduler.model.need import Need, pods_by_shape
from lahar.scheduler.placement.backtracking import MOST_KINDS, Backtracking
from lahar.scheduler.placement.domains import allowed
from lahar.scheduler.placement.placer import Placer
from lahar.scheduler.placement.search import GangSearch
from lahar.scheduler.preemption.candidates import Candidates
from lahar.scheduler.preemption.plan import VictimPlan, size_of
from lahar.scheduler.preemption.pool import PlanCost
from lahar.scheduler.preemption.preemptor import Preemptor
from lahar.scheduler.preemption.units import Unit

MOST_PODS = 64
"""A pool with more pods than this is never searched set by set."""
_MOST_SETS = 4096
_STEPS_FOR_A_PLAN = 25
"""A step counts one set. To move that set's pods and look for nodes takes about so many steps."""


def suits_exact_search(need: Need) -> bool:
    """Returns whether its pods may all displace the same pods, and are of few enough kinds."""
    rights = {(shape.may_preempt, shape.is_best_effort) for shape in need.shapes}
    return len(rights) == 1 and len({pod_set.kind for pod_set in need.pod_sets}) <= MOST_KINDS


class ExactSearch:
    """Searches one pool for one need, which must leave no choice of pods."""

    def __init__(self, search: GangSearch, candidates: Candidates, preemptor: Preemptor) -> None:
        self._search, self._cluster, self._placer, self._steps = search, search.cluster, search.placer, search.steps
        self._candidates, self._pool, self._preemptor = candidates, candidates.pool, preemptor
        self._claim, self._need, self._masks, self._check_queue = (
            preemptor.claim,
            preemptor.need,
            preemptor.masks,
            preemptor.check_queue,
        )

    def with_all_gone(self, judged: dict[Job, list[Unit]]) -> VictimPlan | None:
        """Returns a plan that starts from every unit which has a ground by itself.

        `judged` has what each job could lose. It is filled in, so that a search in a larger pool need not ask again.
        """
        jobs = list(self._pool.jobs())
        further = {job: self._most_of(job) for job in jobs if job not in judged}
        self._steps.left -= sum(job.count(*PLACED) for job in further)
        judged |= further
        # If no further pod may go, this is the search that has just failed.
        units = [unit for job in jobs for unit in judged[job]] if any(further.values()) else []
        if not (units and _Count(self._cluster, self._placer, self._need, self._masks, units).could_fit(units)):
            return None
        # The nodes on which the fewest pods would go are tried first.
        nodes = [pod.node.index for unit in units for pod in unit.pods if pod.node and pod.node.facts]
        return self._plan(units, np.bincount(nodes, minlength=len(self._cluster.nodes.ordered)))

    def best(self, to_beat: PlanCost | None, victims: int) -> VictimPlan | None:
        """Returns the plan that costs least, if that is less than `to_beat`, which has so many `victims`.

        It does not begin if there are too many sets of that size, and it gives up when the cycle's steps are spent.
        """
        pool, claim = self._pool, self._claim
        units = [unit for job in pool.jobs() for unit in self._units_of(job)]
        self._steps.left -= len(units)
        own_costs = [pool.plan_cost(claim, [unit], [pool.cost(unit)], have_gone=False) for unit in units]
        ranked = sorted(
            (each for each in zip(own_costs, units, strict=True) if not to_beat or each[0] < to_beat),
            key=lambda each: each[0],
        )
        units = [unit for _, unit in ranked]
        choices = min(len(units), len({pod for unit in units for pod in unit.pods}))
        if sum(comb(choices, size) for size in range(1, min(victims, choices) + 1)) > _MOST_SETS:
            return None
        units = [unit for unit in units if not pool.objection(unit, claim, self._need.shapes[0])]
        count = _Count(self._cluster, self._placer, self._need, self._masks, units)
        if not (count.could_fit(units) and (to_beat or self._could_work(units))):
            return None
        for chosen in self._sets(units, to_beat):
            if count.could_fit(chosen) and self._could_be_allowed(chosen):
                self._steps.left -= _STEPS_FOR_A_PLAN
                if plan := self._plan(chosen):
                    return plan
        return None

    def _plan(self, units: Sequence[Unit], costs: Amounts | None = None) -> VictimPlan | None:
        plan = VictimPlan(self._search, self._candidates, self._preemptor)
        with plan.proposal.transaction.undone_if_abandoned():
            if plan.make_without(units, self._backtracking(), costs):
                return plan
        plan.proposal.rollback()
        return None

    def _backtracking(self) -> Backtracking:
        pods = self._preemptor.pending_pods
        return Backtracking(self._cluster, self._placer, pods, self._need, Horizon.LATER, self._masks, self._steps)

    def _sets(self, units: Sequence[Unit], to_beat: PlanCost | None) -> Iterator[list[Unit]]:
        """Yields the sets that jobs can lose, in order of cost. Each is found by adding a later unit to another."""
        pool, costs = self._pool, list(map(self._pool.cost, units))
        heap: list[tuple[PlanCost, tuple[int, ...]]] = []
        chosen: tuple[int, ...] = ()
        while self._steps.left > 0:
            for further in range(chosen[-1] + 1 if chosen else 0, len(units)):
                members = [units[each] for each in (*chosen, further)]
                if self._can_go_together(members):
                    self._steps.left -= 1
                    plan_cost = pool.plan_cost(
                        self._claim, members, [costs[each] for each in (*chosen, further)], have_gone=False
                    )
                    if not to_beat or plan_cost < to_beat:
                        heappush(heap, (plan_cost, (*chosen, further)))
            if not heap:
                return
            self._placer.work.pause()
            _, chosen = heappop(heap)
            yield [units[each] for each in chosen]

    def _can_go_together(self, units: Sequence[Unit]) -> bool:
        """Returns whether the last unit's job can lose it beside the others."""
        job = units[-1].job
        own = [unit for unit in units if unit.job is job]
        if len(own) == 1:
            return True
        pods = [pod for unit in own for pod in unit.pods]
        return (
            not any(unit.is_whole for unit in own)
            and len(set(pods)) == len(pods)
            and self._pool.units.can_lose(job, pods)
        )

    def _could_work(self, units: Sequence[Unit]) -> bool:
        """Returns False if the job would find no nodes even without all these pods, and needs none of them to stay."""
        pods, selects = {pod for unit in units for pod in unit.pods}, self._cluster.view(Horizon.LATER).selects
        selectors = {term.selector for shape in self._need.shapes for term in shape.terms.affinity}
        selectors.update(each.selector for shape in self._need.shapes for each in shape.terms.required_spread)
        if not self._placer.goes_by_terms or any(selects(selector, pod) for selector in selectors for pod in pods):
            return True
        with self._cluster.transaction() as supposed:
            for pod in pods:
                supposed.evict(pod)
            return not self._check_queue(self._claim.request) and bool(
                self._backtracking().place(supposed, State.TENTATIVE)
            )

    def _could_be_allowed(self, units: Sequence[Unit]) -> bool:
        """Returns False if the queues' totals show that the job would pass a limit, or that a victim has no ground."""
        claim, rules = self._claim, self._pool.rules
        claims = (
            [claim._replace(short=[name]) for name in claim.request]
            if rules.is_reclaim and rules.policy.is_monotonic
            else []
        )
        self._steps.left -= len(units)
        with self._cluster.transaction() as supposed:
            for unit in sorted(units, key=lambda unit: size_of(unit, claim)):
                if claims and not any(rules.ground(each, unit.pods) for each in claims):
                    return False
                assert unit.job.queue
                supposed.suppose_charged(unit.job.queue, request_of(unit.pods), -1)
            return not self._check_queue(claim.request)

    def _units_of(self, job: Job) -> list[Unit]:
        """Lists each least part that the job can lose, and the whole job."""
        units, found = self._pool.units, dict[frozenset[Pod], Unit]()
        pods = sorted((pod for pod in job.pods if pod.state in EVICTABLE), key=lambda pod: pod.key)
        self._placer.work.evaluate(len(pods))
        for pod in pods:
            if not (unit := units.holding(pod)).is_whole:
                found[frozenset(unit.pods)] = unit
            if job.subgroups and (subgroup := job.subgroups.of(pod)):
                members = [each for each in pods if each in job.subgroups.members[subgroup]]
                if units.can_lose(job, members):
                    found[frozenset(members)] = Unit(job, members, False)
        return [*found.values(), units.whole(job)] if pods else []

    def _most_of(self, job: Job) -> list[Unit]:
        """Returns the whole job if it may go, and otherwise as many of its parts as may."""
        pool, shape = self._pool, self._need.shapes[0]
        claim = self._claim._replace(short=[self._claim.request.scarce_first()[0][0]])

        def may_go(unit: Unit) -> bool:
            return pool.judge(unit, claim, shape) is not None

        self._placer.work.evaluate(len(job.pods))
        if (whole := pool.units.whole(job)).pods and may_go(whole):
            return [whole]
        if job.subgroups:
            pods = sorted((pod for pod in job.pods if pod.state in EVICTABLE), key=lambda pod: pod.key)
            return list(filter(may_go, pool.units.surplus_units(job, job.subgroups, pods, whole_subgroups=True)))
        parts = (
            pod
            for pod in sorted(job.pods, key=lambda pod: pod.key)
            if pod.state in EVICTABLE and may_go(Unit(job, [pod], False))
        )
        return [Unit(job, [pod], False) for pod in pool.units.surplus_pods(job, parts)]


class _Count:
    """Counts the room that a set of victims would leave for each shape. It can be too high, and never too low."""

    def __init__(
        self, cluster: Cluster, placer: Placer, need: Need, masks: Sequence[NodeMask], units: Sequence[Unit]
    ) -> None:
        self._wanted = pods_by_shape(need.pod_sets)
        nodes = list({pod.node: None for unit in units for pod in unit.pods if pod.node and pod.node.facts})
        view, indexes = cluster.view(Horizon.LATER), [node.index for node in nodes]
        names = {name for shape in need.shapes for name in shape.request}
        free = {name: view.free(name)[indexes].tolist() for name in names}
        self._free = {node: {name: free[name][place] for name in names} for place, node in enumerate(nodes)}
        network = placer.counts.network
        domains = (
            allowed(network, need.topology_constraint, only_widest=True).nonzero()[0].tolist()
            if need.is_limited
            else [network.whole]
        )
        self._domains: dict[int, dict[Shape, tuple[int, dict[Node, int]]]] = {domain: {} for domain in domains}
        """For each domain and shape, this has the room on other nodes, and the most that each of these could take."""
        self._clashes: dict[tuple[Shape, Node], set[Pod]] = {}
        for shape in need.shapes:
            most = placer.counts.within(masks, {shape: placer.counts.room_when_bare(shape)})[shape]
            elsewhere = np.minimum(most, most if shape.allocators else placer.counts.room(shape, Horizon.LATER))
            elsewhere[indexes] = 0
            totals = network.totals(elsewhere).tolist()
            for domain, by_shape in self._domains.items():
                inside = (most * network.mask(domain))[indexes].tolist()
                by_shape[shape] = (
                    totals[domain],
                    {node: pods for node, pods in zip(nodes, inside, strict=True) if pods},
                )
            # Too many pods in a domain can be cured in several ways, but an anti-affinity or a port in only one.
            if not (shape.terms.required_spread or shape.allocators) and placer.goes_by_terms:
                _, clashing = placer.curable(shape)
                self._clashes |= {(shape, node): placer.clashes(shape, node) for node in nodes if clashing[node.index]}

    def could_fit(self, units: Sequence[Unit]) -> bool:
        gone, freed = set[Pod](), dict[Node | None, Tally]()
        for unit in units:
            gone.update(unit.pods)
            for pod in unit.pods:
                (freed.get(pod.node) or freed.setdefault(pod.node, Tally())).add(pod.shape.request)
        return any(
            all(self._holds(shape, *room, gone, freed) for shape, room in by_shape.items())
            for by_shape in self._domains.values()
        )

    def _holds(
        self, shape: Shape, elsewhere: int, most: dict[Node, int], gone: set[Pod], freed: Mapping[Node | None, Tally]
    ) -> bool:
        lacking = self._wanted[shape] - elsewhere
        for node, pods in most.items():
            if lacking <= 0:
                break
            if gone.issuperset(self._clashes.get((shape, node), ())):
                free, more = self._free[node], freed.get(node, NOTHING)
                lacking -= max(
                    min(pods, *[(free[name] + more[name]) // each for name, each in shape.request.items()]), 0
                )
        return lacking <= 0
