"""Finds the cheapest way to clear a node for a pod, or to make room under a queue's limit.

A candidate is a set of victims that would do for one pod. The nodes wait in a heap by their prices, and only the one at
the top is evaluated, so the many pods of a job class share one pass over the nodes.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from heapq import heapify, heappop, heappush
from itertools import chain, filterfalse
from operator import itemgetter
from typing import Generic, TypeVar

import numpy as np

from lahar.cluster import Cluster, Horizon, Job, Node, Pod, Shape
from lahar.cluster.nodes import Amounts, Mask
from lahar.cluster.pod import EVICTABLE
from lahar.framework.views import Claim
from lahar.objects.quantity import PODS
from lahar.scheduler.model.constraints import NodeMask
from lahar.scheduler.model.work import Work
from lahar.scheduler.placement.domains import Room
from lahar.scheduler.placement.placer import Placer
from lahar.scheduler.placement.ranking import has_room
from lahar.scheduler.preemption.clearing import Candidate, Clearing
from lahar.scheduler.preemption.pool import Pool
from lahar.scheduler.preemption.prices import PriceList, Prices
from lahar.scheduler.preemption.units import NO_COST, Cost, Unit

T = TypeVar("T")


class LazyHeap(Generic[T]):
    """A heap in which only the top item is evaluated again. So an estimate may be too low, and must not be too high."""

    def __init__(self, estimates: Iterable[tuple[Cost, str, T]]) -> None:
        self._heap = list(estimates)
        heapify(self._heap)
        self._reconsidered: dict[str, T] = {}
        self._blocked: dict[str, tuple[Cost, str, T]] = {}

    @property
    def is_exhausted(self) -> bool:
        return not (self._heap or self._reconsidered or self._blocked)

    def reconsider(self, name: str, item: T) -> None:
        """Has the item evaluated again before the next is taken, because its cost may have fallen."""
        self._reconsidered[name] = item

    def pop(
        self, evaluate: Callable[[T], Candidate | None], is_blocked: Callable[[T], object] = lambda _: False
    ) -> tuple[T, Candidate] | None:
        """Returns the cheapest item. One that is blocked is passed over, and keeps its place for a later time."""
        for name in [name for name, (_, _, item) in self._blocked.items() if not is_blocked(item)]:
            heappush(self._heap, self._blocked.pop(name))
        while self._reconsidered:
            heappush(self._heap, (NO_COST, *self._reconsidered.popitem()))
        while self._heap:
            _, name, item = entry = heappop(self._heap)
            if is_blocked(item):
                self._blocked[name] = min(entry, self._blocked.get(name, entry), key=itemgetter(0))
            elif candidate := evaluate(item):
                if not self._heap or (candidate.cost, name) <= self._heap[0][:2]:
                    return item, candidate
                heappush(self._heap, (candidate.cost, name, item))
        return None


class Candidates:
    """Finds candidates in one pool. The jobs of a class share it, so the nodes are evaluated once for them all."""

    def __init__(
        self, cluster: Cluster, placer: Placer, pool: Pool, prices: Prices, work: Work, smaller: "Candidates | None"
    ) -> None:
        """The pool of `smaller` is the first few of this pool's bands."""
        self.pool = pool
        self.banned: set[Pod] = set()
        """These pods had a ground alone, and lost it once others were taken."""
        self.is_for_one_job = False
        """This is true once its costs hold only for masks that the class's next job will not share."""
        self.priced: dict[PriceList, Mask] = {}
        """The nodes that it has asked each list about. Guarded pods on those were passed over without a look."""
        self._most_room: Room = {}
        self._cluster, self._placer, self._prices, self._work, self._smaller = cluster, placer, prices, work, smaller
        self._nodes: dict[Shape, tuple[LazyHeap[Node], int]] = {}
        self._curable: dict[Shape, Mask] = {}
        self._lists: dict[Shape, PriceList] = {}
        self._holders: dict[tuple[frozenset[str], bool], LazyHeap[Pod]] = {}

    @contextmanager
    def within(self, most_room: Room) -> Iterator[None]:
        """Counts on no more room than this for a while. Such a count holds for one preemptor, and for one moment."""
        self._most_room = most_room
        try:
            yield
        finally:
            self._most_room = {}

    def forget_costs(self) -> None:
        """Drops the costs. Call it when victims have been put back, since any cost may then have fallen."""
        self.banned.clear()
        self._nodes.clear()
        self._holders.clear()

    def may_take(self, unit: Unit, claim: Claim, shape: Shape) -> bool:
        return self.banned.isdisjoint(unit.pods) and self.pool.judge(unit, claim, shape) is not None

    def cheapest_node(
        self, claim: Claim, shape: Shape, masks: Sequence[NodeMask], *, has_victims: bool
    ) -> tuple[Node, Candidate] | None:
        """Returns the node that costs least to clear for one pod, with the victims that would go.

        `has_victims` says whether the plan that asks has taken any so far.
        """
        if has_victims and self.pool.has_run_dry(claim):
            return None
        curable, clashing = self._placer.curable(shape)
        for node_mask in masks:
            if node_mask.applies_to(shape):
                curable = curable & (node_mask.recheck(shape) if node_mask.recheck else node_mask.allowed)

        def evaluate(node: Node) -> Candidate | None:
            if not curable[node.index]:
                return None
            prices = None if has_victims else self._lists.get(shape)
            return self._evaluate(claim, shape, node, has_clashes=clashing[node.index], prices=prices)

        table = self._cluster.nodes
        heap, position = self._nodes.get(shape, (None, -1))
        changes = table.changes_since(position)
        spreads = bool(shape.terms.required_spread)
        # A pod of the gang that has been placed since may be the neighbour that further nodes lacked.
        if heap is None or changes is None or (shape.terms.affinity and (curable & ~self._curable[shape]).any()):
            worth_evaluating = (
                curable & (self.room(shape) > 0) & (clashing | spreads | self._could_add_candidates(shape))
            )
            heap = LazyHeap(self._estimates(claim, shape, worth_evaluating, clashing & (not spreads)))
            self._curable[shape] = curable
        else:
            for index, _ in changes:
                heap.reconsider(table.ordered[index].name, table.ordered[index])
        self._nodes[shape] = (heap, table.position)
        if not spreads:
            found = heap.pop(evaluate)
        # A domain that is over the skew now is no longer so once the gang's next pods have gone elsewhere.
        elif not (found := heap.pop(evaluate, lambda node: clashing[node.index])):
            over_the_skew = LazyHeap(
                self._estimates(claim, shape, curable & clashing & (self.room(shape) > 0), clashing)
            )
            found = over_the_skew.pop(evaluate)
        if found:
            heap.reconsider(found[0].name, found[0])
        return found

    def room(self, shape: Shape) -> Amounts:
        """Returns how many such pods each node could take if the whole pool had gone."""
        room = self._placer.counts.room_without(shape, self.pool.bands)
        return np.minimum(room, self._most_room[shape]) if shape in self._most_room else room

    def known_costs(self, claim: Claim, shape: Shape, wanted: Mask, idle: Amounts) -> Mapping[int, Candidate | None]:
        """Returns each node's candidate for one pod beyond its `idle` room. It may be stale, so it is only a guide.

        Preemptors of one queue and priority share it, if their pods differ only in what no node is short of.
        """
        curable, clashing = self._placer.curable(shape)
        nodes, wanted = self._cluster.view(Horizon.LATER), wanted & curable
        lacking: Hashable = (shape, clashing.tobytes())
        if not (shape.allocators or clashing.any()):
            asked = shape.request.scarce_first()
            short = [
                (name, amount) for name, amount in asked if (nodes.free(name) // (idle + 1) < amount)[wanted].any()
            ]
            lacking = (shape.node_rules, *short)
        known = self._prices.guide((self.pool.key, claim.queue, claim.job.priority, lacking))
        indexes = np.flatnonzero(wanted).tolist()
        for index in known.missing(indexes):
            node, pods = self._cluster.nodes.ordered[index], int(idle[index]) + 1
            known.put(node, self._evaluate(claim, shape, node, has_clashes=clashing[index], pods=pods))
        return {index: known.values[index] for index in indexes}

    def cheapest_holder(self, claim: Claim, shape: Shape, *, only_own: bool) -> Candidate | None:
        """Returns the cheapest unit, on any node, that uses some of what the preemptor is `short` of.

        With `only_own`, it looks only in the preemptor's queue.
        """
        pool, short = self.pool, frozenset(claim.short)

        def evaluate(pod: Pod) -> Candidate | None:
            if pod.state not in EVICTABLE or not pool.judge(unit := pool.units.holding(pod), claim, shape):
                return None
            return Candidate(pool.cost(unit), [unit], short)

        if (key := (short, only_own)) not in self._holders:
            jobs = [job for job in pool.jobs() if job.queue is claim.queue or not only_own]
            self._holders[key] = LazyHeap(chain.from_iterable(self._holders_in(job, short) for job in jobs))
        found = self._holders[key].pop(evaluate)
        return found[1] if found else None

    def _holders_in(self, job: Job, short: frozenset[str]) -> list[tuple[Cost, str, Pod]]:
        """Returns a lower bound for each of the job's pods that uses some of these resources, or for the whole job."""
        pods = [pod for pod in job.pods if pod.state in EVICTABLE and not short.isdisjoint(pod.kind)]
        self._work.evaluate(len(pods))
        if pods and not (job.subgroups or self.pool.units.surplus_pods(job, pods)):
            return [(self.pool.cost(self.pool.units.whole(job)), pods[0].key, pods[0])]
        return [(self.pool.cost(Unit(job, [pod], False)), pod.key, pod) for pod in pods]

    def _could_add_candidates(self, shape: Shape) -> Mask:
        """Returns the nodes worth evaluating once the smaller pool has run out.

        They are those on which the further bands use something that the shape is, or may be, short of.
        """
        smaller, nodes = self._smaller, self._cluster.view(Horizon.LATER)
        heap, position = smaller._nodes.get(shape, (None, -1)) if smaller else (None, -1)
        changes = self._cluster.nodes.changes_since(position)
        looks_around = any(each.looks_around(shape) for each in shape.allocators)
        if not (smaller and heap and heap.is_exhausted) or changes is None or looks_around:
            return np.ones(len(nodes), np.bool_)
        has_more = np.zeros(len(nodes), np.bool_)
        has_more[[index for index, _ in changes]] = True
        for band in self.pool.bands[len(smaller.pool.bands) :]:
            for resource in shape.request:
                has_more |= ~has_room(shape, nodes, resource) & (nodes.used((band, resource)) > 0)
            if shape.allocators:
                has_more |= nodes.used((band, PODS)) > 0
        return has_more

    def _estimates(self, claim: Claim, shape: Shape, nodes: Mask, clashing: Mask) -> list[tuple[Cost, str, Node]]:
        """Returns a lower bound for each of these nodes. A price will do where no pod clashes with the shape."""
        estimates, priced = [], nodes & ~clashing
        if priced.any():
            prices = self._lists[shape] = self._prices.list_for(self.pool, shape, priced)
            self.priced[prices] = self.priced.get(prices, priced) | priced
            estimates = prices.of(np.flatnonzero(priced).tolist(), claim.queue)
        for index in np.flatnonzero(nodes & ~priced).tolist():
            node = self._cluster.nodes.ordered[index]
            clearing = self._clearing(shape, node, has_clashes=clashing[index])
            if clearing and (candidate := clearing.cheapest()):
                estimates.append((candidate.cost, node.name, node))
        return estimates

    def _evaluate(
        self,
        claim: Claim,
        shape: Shape,
        node: Node,
        *,
        has_clashes: bool,
        pods: int = 1,
        prices: PriceList | None = None,
    ) -> Candidate | None:
        """Returns the node's cheapest candidate that may go. If the cheapest of all may not, `prices` hears of it."""
        clearing = self._clearing(shape, node, has_clashes=has_clashes, pods=pods)
        if not (clearing and (candidate := clearing.cheapest())):
            return None
        # Most pods that are cheap may also go, so the plugins are asked about the others only if these may not.
        may_take = partial(self.may_take, claim=claim._replace(short=candidate.short), shape=shape)
        if not list(filterfalse(may_take, candidate.units)):
            return candidate
        if prices and not has_clashes and not prices.heed_guards(node, claim.queue):
            return None
        return clearing.cheapest(may_take)

    def _clearing(self, shape: Shape, node: Node, *, has_clashes: bool, pods: int = 1) -> Clearing | None:
        self._work.evaluate(len(node.pods))
        clashes = self._placer.clashes(shape, node) if has_clashes else set()
        if has_clashes and not clashes:
            return None
        return Clearing(self.pool, node, self._placer.shortfall(shape, node, Horizon.LATER, pods), shape, clashes, pods)
