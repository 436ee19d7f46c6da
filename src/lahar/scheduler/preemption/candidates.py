"""Finds the cheapest way to clear a node for a pod, or to make room under a queue's limit.

A candidate is a set of victims that would do for one pod. The nodes wait in a heap by the cost of their candidates, and
only the one at the top is evaluated again, so the many pods of a job class share one pass over the nodes.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from heapq import heapify, heappop, heappush
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from lahar.cluster import Cluster, Horizon, Job, Node, Pod, Reason, Shape
from lahar.cluster.allocator import Allocator
from lahar.cluster.job import Subgroups
from lahar.cluster.nodes import Amounts, Mask
from lahar.cluster.pod import EVICTABLE, PLACED
from lahar.cluster.priority_bands import PriorityBand
from lahar.framework.answers import Ground
from lahar.framework.views import Claim
from lahar.scheduler.model.constraints import NodeMask
from lahar.scheduler.model.work import Work
from lahar.scheduler.placement.placer import Placer
from lahar.scheduler.placement.ranking import has_room
from lahar.scheduler.preemption import reasons
from lahar.scheduler.preemption.cover import Lack, Option, cost_of, cover, coverage
from lahar.scheduler.preemption.rules import PreemptionRules
from lahar.scheduler.preemption.units import NO_COST, Cost, Unit, Units

T = TypeVar("T")


class Candidate(NamedTuple):
    """A set of victims that would make room for one pod."""

    cost: Cost
    units: Sequence[Unit]
    short: Collection[str]
    """They would go for lack of these resources."""


class LazyHeap(Generic[T]):
    """A heap in which only the top item is evaluated again. So an estimate may be too low, and must not be too high."""

    def __init__(self, estimates: Iterable[tuple[Cost, str, T]]) -> None:
        self._heap = list(estimates)
        heapify(self._heap)
        self._reconsidered: dict[str, T] = {}

    @property
    def is_exhausted(self) -> bool:
        return not (self._heap or self._reconsidered)

    def reconsider(self, name: str, item: T) -> None:
        """Has the item evaluated again before the next is taken, because its cost may have fallen."""
        self._reconsidered[name] = item

    def pop(self, evaluate: Callable[[T], Candidate | None]) -> tuple[T, Candidate] | None:
        while self._reconsidered:
            heappush(self._heap, (NO_COST, *self._reconsidered.popitem()))
        while self._heap:
            _, name, item = heappop(self._heap)
            if candidate := evaluate(item):
                if not self._heap or (candidate.cost, name) <= self._heap[0][:2]:
                    return item, candidate
                heappush(self._heap, (candidate.cost, name, item))
        return None


class Pool:
    """The jobs of some priority bands, from which one search may take victims."""

    def __init__(
        self,
        rules: PreemptionRules,
        units: Units,
        bands: Sequence[PriorityBand],
        only: Job | None,
        longest_grace: float,
    ) -> None:
        self.units = units
        self.bands = bands
        self.protected: dict[Pod, Reason] = {}
        self._rules = rules
        self._only, self._longest_grace = only, longest_grace
        self._queues = list(dict.fromkeys(band.queue for band in bands))
        self._ranks = {(queue, priority): self._queues.index(queue) for queue, priority in bands}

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

    def _objection(self, unit: Unit, claim: Claim, shape: Shape) -> Reason | None:
        if shape.is_best_effort and not all(pod.shape.is_best_effort for pod in unit.pods):
            return reasons.NOT_BEST_EFFORT
        if guard := self._rules.guards.against(unit.pods, claim.queue):
            return guard
        against_whole = reasons.OWN_GANG if unit.job is claim.job else self._rules.against_whole_gangs
        if against_whole and self.units.breaks_gang(unit):
            return against_whole
        return reasons.SLOW_TO_LEAVE if any(pod.grace_seconds > self._longest_grace for pod in unit.pods) else None


class Candidates:
    """Finds candidates in one pool. The jobs of a class share it, so the nodes are evaluated once for them all."""

    def __init__(self, cluster: Cluster, placer: Placer, pool: Pool, work: Work, smaller: "Candidates | None") -> None:
        """The pool of `smaller` is the first few of this pool's bands."""
        self.pool = pool
        self.banned: set[Pod] = set()
        """These pods had a ground alone, and lost it once others were taken."""
        self._cluster = cluster
        self._placer = placer
        self._work = work
        self._smaller = smaller
        self._nodes: dict[Shape, tuple[LazyHeap[Node], int]] = {}
        self._holders: dict[frozenset[str], LazyHeap[Pod]] = {}
        self._known_costs: dict[Shape, tuple[dict[int, Candidate | None], int]] = {}

    def forget_costs(self) -> None:
        """Drops the costs. Call it when victims have been put back, since any cost may then have fallen."""
        self.banned.clear()
        self._nodes.clear()
        self._holders.clear()

    def may_take(self, unit: Unit, claim: Claim, shape: Shape) -> bool:
        return self.banned.isdisjoint(unit.pods) and self.pool.judge(unit, claim, shape) is not None

    def cheapest_node(self, claim: Claim, shape: Shape, masks: Sequence[NodeMask]) -> tuple[Node, Candidate] | None:
        """Returns the node that costs least to clear for one pod, with the victims that would go."""
        curable, clashing = self._placer.curable(shape)
        for node_mask in masks:
            curable = curable & node_mask.allowed if node_mask.applies_to(shape) else curable

        def evaluate(node: Node, *, trusting: bool = False) -> Candidate | None:
            if not curable[node.index]:
                return None
            return self._evaluate(claim, shape, node, has_clashes=clashing[node.index], trusting=trusting)

        table = self._cluster.nodes
        heap, position = self._nodes.get(shape, (None, -1))
        changes = table.changes_since(position)
        if heap is None or changes is None:
            worth_evaluating = curable & (self.room(shape) > 0) & (clashing | self._could_add_candidates(shape))
            nodes = [table.ordered[index] for index in np.flatnonzero(worth_evaluating)]
            heap = LazyHeap(
                (candidate.cost, node.name, node) for node in nodes if (candidate := evaluate(node, trusting=True))
            )
        else:
            for index, _ in changes:
                heap.reconsider(table.ordered[index].name, table.ordered[index])
        self._nodes[shape] = (heap, table.position)
        if found := heap.pop(evaluate):
            heap.reconsider(found[0].name, found[0])
        return found

    def room(self, shape: Shape) -> Amounts:
        """Returns how many such pods each node could take if the whole pool had gone."""
        *_, room = self._placer.counts.room_without(shape, self.pool.bands)
        return room

    def known_costs(self, claim: Claim, shape: Shape, wanted: Mask, idle: Amounts) -> Mapping[int, Candidate | None]:
        """Returns each node's candidate for one pod beyond its `idle` room. It may be stale, so it is only a guide."""
        table = self._cluster.nodes
        known_costs, position = self._known_costs.get(shape, ({}, -1))
        changes = table.changes_since(position)
        for index in list(known_costs) if changes is None else [index for index, _ in changes]:
            known_costs.pop(index, None)
        self._known_costs[shape] = (known_costs, table.position)
        curable, clashing = self._placer.curable(shape)
        for index in np.flatnonzero(wanted & curable).tolist():
            if index not in known_costs:
                node, pods = table.ordered[index], int(idle[index]) + 1
                known_costs[index] = self._evaluate(claim, shape, node, has_clashes=clashing[index], pods=pods)
        return known_costs

    def cheapest_holder(self, claim: Claim, shape: Shape) -> Candidate | None:
        """Returns the cheapest unit, on any node, that uses some of what the preemptor is `short` of."""
        pool, short = self.pool, frozenset(claim.short)

        def evaluate(pod: Pod) -> Candidate | None:
            if pod.state not in EVICTABLE or not pool.judge(unit := pool.units.holding(pod), claim, shape):
                return None
            return Candidate(pool.cost(unit), [unit], short)

        if short not in self._holders:
            alone = [Unit(job, [pod], False) for job in pool.jobs() for pod in job.pods if pod.state in EVICTABLE]
            self._work.victims_evaluated += len(alone)
            holders = (unit for unit in alone if not short.isdisjoint(unit.pods[0].shape.request))
            self._holders[short] = LazyHeap((pool.cost(unit), unit.pods[0].key, unit.pods[0]) for unit in holders)
        found = self._holders[short].pop(evaluate)
        return found[1] if found else None

    def _could_add_candidates(self, shape: Shape) -> Mask:
        """Returns the nodes worth evaluating once the smaller pool has run out.

        They are those on which the further bands use something that the shape is short of.
        """
        smaller, nodes = self._smaller, self._cluster.view(Horizon.LATER)
        heap, position = smaller._nodes.get(shape, (None, -1)) if smaller else (None, -1)
        changes = self._cluster.nodes.changes_since(position)
        if not (smaller and heap and heap.is_exhausted) or changes is None or shape.allocators:
            return np.ones(len(nodes), np.bool_)
        has_more = np.zeros(len(nodes), np.bool_)
        has_more[[index for index, _ in changes]] = True
        for band in self.pool.bands[len(smaller.pool.bands) :]:
            for resource in shape.request:
                has_more |= ~has_room(shape, nodes, resource) & (nodes.used((band, resource)) > 0)
        return has_more

    def _evaluate(
        self, claim: Claim, shape: Shape, node: Node, *, has_clashes: bool, trusting: bool = False, pods: int = 1
    ) -> Candidate | None:
        self._work.victims_evaluated += len(node.pods)
        clashes = self._placer.clashes(shape, node) if has_clashes else set()
        if has_clashes and not clashes:
            return None
        short = self._placer.shortfall(shape, node, Horizon.LATER, pods)
        chosen = _Clearing(self, node, shape, short, clashes, None).cheapest()
        # Most pods that are cheap may also go, so the plugins are asked about the others only if these may not.
        if chosen and not trusting:
            asking = claim._replace(short=short.keys())
            if not all(self.may_take(option.unit, asking, shape) for option in chosen):
                chosen = _Clearing(self, node, shape, short, clashes, asking).cheapest()
        return Candidate(cost_of(chosen), [option.unit for option in chosen], short.keys()) if chosen else None


class _Clearing:
    """Works out what could be taken from one node. Without a `Claim` it asks no plugin, and finds a lower bound."""

    def __init__(
        self,
        candidates: Candidates,
        node: Node,
        shape: Shape,
        short: dict[str, int],
        clashes: set[Pod],
        claim: Claim | None,
    ) -> None:
        self._candidates, self._pool = candidates, candidates.pool
        self._node, self._shape, self._short, self._clashes, self._claim = node, shape, short, clashes, claim
        self._lack: dict[Hashable, int] = dict.fromkeys(clashes, 1)
        self._lack.update(short.items())
        self._allocators: list[Allocator] = []
        """The allocators that lack something for the pod on this node."""
        for allocator in shape.allocators:
            if lacking := allocator.shortfall(shape, node):
                self._allocators.append(allocator)
                self._lack.update(lacking)

    def cheapest(self) -> list[Option] | None:
        useful: dict[Job, list[Pod]] = {}
        short = self._short.keys()
        for pod in (*self._node.pods, *(pod for pod in self._clashes if pod.node is not self._node)):
            is_useful = (
                not short.isdisjoint(pod.shape.request) or pod in self._clashes or (self._allocators and pod.allocators)
            )
            if pod.job and pod.state in PLACED and is_useful:
                useful.setdefault(pod.job, []).append(pod)
        surplus, wholes = [], []
        for job, pods in useful.items():
            if (rank := self._pool.rank(job)) is None:
                continue
            is_alone = len(job.pods) == 1
            own = [] if is_alone else self._surplus_options(job, pods, rank)
            surplus += own
            if len(own) < len(pods):
                unit = Unit(job, pods, True) if is_alone else self._pool.units.whole(job)
                if whole := self._option(unit, pods, rank):
                    wholes.append(whole)
        return cover(self._lack, surplus, wholes)

    def _surplus_options(self, job: Job, pods: list[Pod], rank: int) -> list[Option]:
        """Returns an option for each surplus pod. If not all can go, those that free the most are listed."""
        if job.subgroups:
            return self._subgroup_options(job, job.subgroups, pods, rank)
        if not self._pool.units.surplus_pods(job, pods):
            return []
        options = {pod: option for pod in pods if (option := self._option(Unit(job, [pod], False), [pod], rank))}
        order = sorted(options, key=lambda pod: (-coverage(options[pod].frees, self._lack), options[pod].cost))
        return [options[pod] for pod in self._pool.units.surplus_pods(job, order)]

    def _subgroup_options(self, job: Job, subgroups: Subgroups, pods: list[Pod], rank: int) -> list[Option]:
        """Returns the options of a job with subgroups. Whole subgroups come in only if single pods free too little."""
        order = sorted(pods, key=lambda pod: (-coverage(self._freed_by([pod]), self._lack), pod.key))
        options: list[Option] = []
        for whole_subgroups in (False, True):
            if cover(self._lack, options, ()) is None:
                units = self._pool.units.surplus_units(job, subgroups, order, whole_subgroups=whole_subgroups)
                listed = (self._option(unit, [pod for pod in pods if pod in unit.pods], rank) for unit in units)
                options = list(filter(None, listed))
        return options

    def _option(self, unit: Unit, here: Sequence[Pod], rank: int) -> Option | None:
        if self._claim and not self._candidates.may_take(unit, self._claim, self._shape):
            return None
        return Option(self._pool.units.cost(unit, rank), unit, self._freed_by(here))

    def _freed_by(self, pods: Sequence[Pod]) -> Lack:
        if len(pods) == 1 and not (self._clashes or self._allocators):
            return pods[0].shape.request
        freed: dict[Hashable, int] = dict.fromkeys(self._clashes.intersection(pods), 1)
        for pod in pods:
            if pod.node is self._node:
                for resource in self._short:
                    if amount := pod.shape.request[resource]:
                        freed[resource] = freed.get(resource, 0) + amount
        for allocator in self._allocators:
            freed.update(allocator.freed_by(self._shape, self._node, pods).items())
        return freed
