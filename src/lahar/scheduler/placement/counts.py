"""Counts how many pods the nodes could take, without placing any. `Placer` adds the choice of a node."""

from collections.abc import Iterable, Iterator
from functools import reduce

import numpy as np

from lahar.cluster import Cluster, Horizon, Shape
from lahar.cluster.network import Network
from lahar.cluster.node import LARGEST
from lahar.cluster.nodes import Amounts, Classes, Mask, Supposed
from lahar.cluster.priority_bands import PriorityBand
from lahar.cluster.shape import Staying
from lahar.framework.answers import Depends
from lahar.framework.policy import Policy
from lahar.lru import LRU
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.work import Work
from lahar.scheduler.placement.domain_counts import Room, possible
from lahar.scheduler.placement.ranking import Ranking, Rules

_SCORES_KEPT = 4_000_000
"""Over all rankings, at 16 bytes each."""
_RANKINGS_KEPT = 2000
_ROOMS_KEPT = 32
_RULES_KEPT = 2000


class RoomCounter:
    def __init__(self, cluster: Cluster, policy: Policy, work: Work) -> None:
        self._cluster = cluster
        self._work = work
        self._by_node, self._by_load, self._by_cluster = (
            Rules(depends, policy.filters, policy.scorers) for depends in (Depends.NODE, Depends.LOAD, Depends.CLUSTER)
        )
        self._policy = policy
        self._views = [cluster.view(horizon) for horizon in Horizon]
        self._rankings: LRU[tuple[Shape, Horizon], Ranking] = LRU(_RANKINGS_KEPT)
        self._around: LRU[tuple[Shape, bool], Rules] = LRU(_RULES_KEPT)
        self._nodes_version = cluster.nodes.version
        self._rooms: LRU[tuple[Shape, Horizon], tuple[Amounts, int]] = LRU(_ROOMS_KEPT)
        self._counted_at = (-1, -1)

    @property
    def network(self) -> Network:
        """Without a plugin that knows it, the only domain is the whole cluster."""
        nodes, plugin = self._views[Horizon.NOW], self._policy.network
        return plugin.network(nodes) if plugin else nodes.remember(Network, lambda: Network(len(nodes)))

    def room(self, shape: Shape, horizon: Horizon) -> Amounts:
        """The most pods of this shape that each node could take, going by its object and its free resources alone."""
        return self._count(shape, horizon)[0].copy()

    def total_room(self, shape: Shape, horizon: Horizon) -> int:
        return self._count(shape, horizon)[1]

    def _count(self, shape: Shape, horizon: Horizon) -> tuple[Amounts, int]:
        """Kept until a node's load changes, since many waiting jobs ask about one shape."""
        nodes, table = self._views[horizon], self._cluster.nodes
        if self._counted_at != (table.version, table.position):
            self._counted_at = (table.version, table.position)
            self._rooms.clear()
        if shape.allocators or (counted := self._rooms.get((shape, horizon))) is None:
            room = self._how_many(shape, [nodes.free(name) for name in shape.request])
            counted = self._rooms.put((shape, horizon), (room, int(room.sum())))
        return counted

    def room_without(self, shape: Shape, bands: Iterable[PriorityBand]) -> Iterator[Amounts]:
        """The same, later on: as things stand, and then once the pods of each stratum in turn have left too."""
        nodes = self._views[Horizon.LATER]
        free = [nodes.free(resource) for resource in shape.request]
        yield self._how_many(shape, free)
        for band in bands:
            self._cluster.bands.start_counting(band)
            free = [amounts + nodes.used((band, name)) for amounts, name in zip(free, shape.request, strict=True)]
            yield self._how_many(shape, free)

    def room_when_empty(self, shape: Shape) -> Amounts:
        """The same, if every pod that can leave had left."""
        nodes = self._views[Horizon.LATER]
        return self._how_many(shape, [nodes.allocatable(name) - nodes.used(Staying(name)) for name in shape.request])

    def room_when_bare(self, shape: Shape) -> Amounts:
        """The same, if even the pods that stay had left."""
        nodes = self._views[Horizon.LATER]
        return self._how_many(shape, [nodes.allocatable(name) for name in shape.request])

    def room_on_open_nodes(self, shape: Shape) -> Amounts:
        """The same for a placeholder, later on. No plugin is asked, since only its size is known."""
        nodes = self._views[Horizon.LATER]
        each = [nodes.free(name) // min(asked, LARGEST) for name, asked in shape.request.items()]
        counts: Amounts = reduce(np.minimum, each).clip(0, 2**31) * nodes.is_open()
        return counts

    def could_hold(self, need: Need, room: Room) -> bool:
        """False proves that the need does not fit this room, in any domain of the network that it may use."""
        if not need.could_be_met({shape: self.most_pods(shape, counts) for shape, counts in room.items()}):
            return False
        if not need.has_layout:
            return True
        return next(self._possible_domains(need, room), None) is not None

    def nodes_for(self, need: Need, room: Room) -> Mask | None:
        """The nodes of this room that could be of use to the need. None if it does not fit."""
        if not self.could_hold(need, room):
            return None
        useful: Mask = np.logical_or.reduce([counts > 0 for counts in room.values()])
        if need.topology_constraint:
            useful &= self.network.mask(*self._possible_domains(need, room))
        return useful

    def most_pods(self, shape: Shape, room: Amounts) -> int:
        """How many pods of the shape that room holds, given that some must keep apart from each other."""
        most = int(room.sum())
        for domains in self._kept_apart_by(shape):
            most = min(most, int(np.count_nonzero(domains.totals(room)) + room[domains.codes == 0].sum()))
        return most

    def looks_around(self, shape: Shape) -> bool:
        """Whether pods on other nodes can have a say in where this shape may go."""
        if any(allocator.looks_around(shape) for allocator in shape.allocators):
            return True
        return self._by_cluster.mask(shape, self._views[Horizon.LATER]) is not None

    def _possible_domains(self, need: Need, room: Room) -> Iterator[int]:
        return possible(self.network, need, {shape: self._kept_apart(shape, counts) for shape, counts in room.items()})

    def _kept_apart(self, shape: Shape, room: Amounts) -> Amounts:
        """At most one a node, for pods that may not share one."""
        if any(len(domains.values) > len(room) for domains in self._kept_apart_by(shape)):
            return np.minimum(room, 1)
        if shape.host_ports and len(room):
            beside_one = Supposed(self._views[Horizon.LATER], np.zeros(1, np.intp), shape, np.ones(1, np.int64))
            verdicts = (rule.passes(shape.base, beside_one) for rule in self._by_load.filters if rule.clashes)
            return np.minimum(room, 1) if any(each is not None and not each[0] for each in verdicts) else room
        return room

    def _kept_apart_by(self, shape: Shape) -> list[Classes]:
        """The topologies in each of whose domains one pod of this shape at most may be."""
        terms = [term for term in shape.terms.anti_affinity if term.selector in shape.selected_by]
        nodes = self._views[Horizon.LATER]
        return [nodes.domains(term.topology_key) for term in terms] if terms and self.looks_around(shape) else []

    def _how_many(self, shape: Shape, free: list[Amounts]) -> Amounts:
        each = [amounts // min(asked, LARGEST) for amounts, asked in zip(free, shape.request.values(), strict=True)]
        counts: Amounts = (
            np.maximum(np.minimum(reduce(np.minimum, each), 2**31), 0) * self._ranking(shape, Horizon.NOW).allowed
        )
        for allocator in shape.allocators:
            counts = np.minimum(counts, allocator.most_pods(shape))
        return counts

    def _ranking(self, shape: Shape, horizon: Horizon) -> Ranking:
        if self._nodes_version != self._cluster.nodes.version:
            self._nodes_version = self._cluster.nodes.version
            self._rankings.clear()
            self._around.clear()
        key = (shape.base, horizon)
        if ranking := self._rankings.get(key):
            self._rankings.move_to_end(key)
            return ranking
        self._rankings.limit = min(_RANKINGS_KEPT, _SCORES_KEPT // (len(self._views[horizon]) + 1) + 1)
        return self._rankings.put(key, Ranking(self._cluster, *key, self._by_node, self._by_load, self._work))
