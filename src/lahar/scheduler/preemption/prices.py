"""Prices the nodes once for all the preemptors of one run of an action.

Preemptors often differ by a few MiB, and what really decides their victims is the one resource that the nodes lack. So
each node is priced for that resource alone, at an amount that is rounded down. Such a price is a lower bound. A search
takes the nodes in order of price, and works out exactly only the few that come to the top.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from lahar.cluster import Cluster, Horizon, Node, Pod, Queue, Reason, Shape
from lahar.cluster.node_table import NodeTable
from lahar.cluster.nodes import Mask
from lahar.lru import LRU
from lahar.scheduler.model.work import Work
from lahar.scheduler.placement.ranking import has_room
from lahar.scheduler.preemption.clearing import Candidate, Clearing
from lahar.scheduler.preemption.known import KnownByNode
from lahar.scheduler.preemption.pool import Pool
from lahar.scheduler.preemption.reasons import Protected
from lahar.scheduler.preemption.reclaimable import Reclaimable
from lahar.scheduler.preemption.units import NO_COST, Cost, Unit, Units

_LISTS_KEPT = 256
_BITS_KEPT = 3
"""An amount keeps so many leading bits. It then loses under a quarter, and 8 devices or fewer stay exact."""

Price = tuple[Cost, str, Node]
"""A price compares by its cost, and then by the node's name."""


class PriceList:
    """Says what it would cost on each node to have one thing free. A node is priced when it is first wanted."""

    def __init__(self, table: NodeTable, pool: Pool, wanted: tuple[str, int] | Shape, work: Work) -> None:
        """What is wanted is so much of one resource, or else all that a shape asks of its allocators."""
        self._table, self._pool, self._wanted, self._work = table, pool, wanted, work
        self._prices = KnownByNode[Price | None](table)
        """These prices take every pod of the pool to be allowed. None stands for a node that cannot be cleared."""
        self._heeded: dict[Queue, KnownByNode[Price | None]] = {}
        """For the preemptors of each queue, these prices leave out the pods that guards keep from them."""
        self._guarded: dict[tuple[Queue, int], dict[Pod, Reason]] = {}

    def of(self, wanted: Sequence[int], for_queue: Queue) -> list[Price]:
        """Returns the prices of those of these nodes that could be cleared."""
        heeded = self._heeded.get(for_queue)
        for index in self._prices.missing(heeded.missing(wanted) if heeded else wanted):
            self._price(self._table.ordered[index], self._prices)
        prices = self._prices.values | heeded.values if heeded else self._prices.values
        return list(filter(None, map(prices.__getitem__, wanted)))

    def heed_guards(self, node: Node, for_queue: Queue) -> bool:
        """Prices the node again without its guarded pods, so that the queue's later preemptors are not misled.

        Returns whether the node could still be cleared. Call it only while no plan has victims, since those could
        spend a budget that their reprieve would restore.
        """
        heeded = self._heeded.get(for_queue) or self._heeded.setdefault(for_queue, KnownByNode(self._table))
        if heeded.missing([node.index]):
            guarded = self._guarded[for_queue, node.index] = {}

            def may_take(unit: Unit) -> bool:
                if guard := self._pool.lasting_guard(unit, for_queue):
                    guarded.update(dict.fromkeys(unit.pods, guard))
                return guard is None

            self._price(node, heeded, may_take)
        return heeded.values[node.index] is not None

    def guarded_pods(self, nodes: Iterable[int], for_queue: Queue) -> dict[Pod, Reason]:
        """Returns the pods that are known to be guarded on these nodes, each with its guard."""
        found: dict[Pod, Reason] = {}
        for index in nodes:
            found |= self._guarded.get((for_queue, index), {})
        return found

    def _price(
        self, node: Node, known: KnownByNode[Price | None], may_take: Callable[[Unit], bool] | None = None
    ) -> None:
        assert node.facts
        if isinstance(self._wanted, Shape):
            clearing = Clearing(self._pool, node, {}, self._wanted)
        else:
            resource, amount = self._wanted
            lacking = amount + self._table.used_on(resource, node, Horizon.LATER) - node.facts.allocatable[resource]
            clearing = Clearing(self._pool, node, {resource: lacking} if lacking > 0 else {})
        if clearing.is_clear:
            known.put(node, (NO_COST, node.name, node))
            return
        self._work.evaluate(len(node.pods))
        candidate = clearing.cheapest(may_take)
        known.put(node, (candidate.cost, node.name, node) if candidate else None, clearing.considered_whole)


class Prices:
    """All that the searches of one run of an action share. Make a new one once an eviction has been withdrawn."""

    def __init__(self, cluster: Cluster, units: Units, work: Work, *, short_cuts: bool) -> None:
        self.units = units
        self.refusals: LRU[Hashable, tuple[Protected, ...]] = LRU(_LISTS_KEPT)
        """Each of these sums up thousands of guarded pods, which is slow."""
        self.reclaimable = Reclaimable(cluster, work) if short_cuts else None
        self._cluster, self._work = cluster, work
        self._lists: LRU[Hashable, PriceList] = LRU(_LISTS_KEPT)
        self._guides: LRU[Hashable, KnownByNode[Candidate | None]] = LRU(_LISTS_KEPT)

    def list_for(self, pool: Pool, shape: Shape, among: Mask) -> PriceList:
        """Returns the prices for the resource, or the devices, that the shape lacks on the most of these nodes."""
        nodes = self._cluster.view(Horizon.LATER)
        resource, amount = min(
            shape.request.scarce_first(), key=lambda each: np.count_nonzero(has_room(shape, nodes, each[0]) & among)
        )
        if shape.allocators and not any(each.looks_around(shape) for each in shape.allocators):
            served = np.logical_and.reduce([each.most_pods(shape, Horizon.LATER) > 0 for each in shape.allocators])
            if np.count_nonzero(served & among) < np.count_nonzero(has_room(shape, nodes, resource) & among):
                return self._list(pool, shape, (frozenset(shape.allocators.items()), self._cluster.devices.barred))
        dropped = max(amount.bit_length() - _BITS_KEPT, 0)
        amount = amount >> dropped << dropped
        return self._list(pool, (resource, amount), (resource, amount))

    def _list(self, pool: Pool, wanted: tuple[str, int] | Shape, key: Hashable) -> PriceList:
        return self._lists.remember((pool.key, key), lambda: PriceList(self._cluster.nodes, pool, wanted, self._work))

    def guide(self, key: Hashable) -> KnownByNode[Candidate | None]:
        """Returns the candidates that have been noted under this key."""
        return self._guides.remember(key, lambda: KnownByNode(self._cluster.nodes))
