"""Counts how many pods the nodes could take, without placing any.

A count looks only at each node's own object and its free resources. It leaves out the rules about other pods, so it can
be too high and never too low. That is what makes a count that falls short a proof.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product

import numpy as np

from lahar.cluster import Cluster, Horizon, Shape
from lahar.cluster.network import Network
from lahar.cluster.node import LARGEST
from lahar.cluster.nodes import Amounts, Classes, Emptied, Mask, Supposed
from lahar.cluster.priority_bands import PriorityBand
from lahar.cluster.shape import Staying
from lahar.framework.policy import Policy
from lahar.lru import LRU
from lahar.objects.quantity import PODS
from lahar.scheduler.model.constraints import NodeMask
from lahar.scheduler.model.need import Need
from lahar.scheduler.placement.domains import Room, possible
from lahar.scheduler.placement.ranking import Rankings

_ROOMS_KEPT = 32


class RoomCounter:
    """Counts the room for a shape under various suppositions. Each count has one number of pods for each node."""

    def __init__(self, cluster: Cluster, policy: Policy, rankings: Rankings) -> None:
        self._cluster, self._policy, self._rankings = cluster, policy, rankings
        self._views = [cluster.view(horizon) for horizon in Horizon]
        self._rooms: LRU[tuple[Shape, Horizon], tuple[Amounts, int]] = LRU(_ROOMS_KEPT)
        self._frees: dict[tuple[str, Horizon], tuple[Amounts, int]] = {}
        self._freed: dict[str, dict[tuple[PriorityBand, ...], Amounts]] = {}
        self._counted_at = (-1, -1, -1)

    @property
    def network(self) -> Network:
        """Returns the network's domains. Without a plugin that knows them, the only one is the whole cluster."""
        nodes, plugin = self._views[Horizon.NOW], self._policy.network
        return plugin.network(nodes) if plugin else nodes.remember(Network, lambda: Network(len(nodes)))

    def room(self, shape: Shape, horizon: Horizon) -> Amounts:
        """Returns the most pods of this shape that each node could take at this horizon."""
        return self._count(shape, horizon)[0].copy()

    def total_room(self, shape: Shape, horizon: Horizon) -> int:
        return 0 if self.is_too_large(shape, horizon) else self._count(shape, horizon)[1]

    def is_too_large(self, shape: Shape, horizon: Horizon) -> bool:
        """Returns whether no node has enough free of the shape's scarcest resource. In a full cluster that is usual."""
        self._follow_loads()
        resource, amount = shape.request.scarce_first()[0]
        return min(amount, LARGEST) > self._free(resource, horizon)[1]

    def _free(self, resource: str, horizon: Horizon) -> tuple[Amounts, int]:
        """Returns what each node has free, and the most that any has."""
        if (known := self._frees.get((resource, horizon))) is None:
            free = self._views[horizon].free(resource)
            known = self._frees[resource, horizon] = (free, int(free[free.argmax()]) if len(free) else 0)
        return known

    def _follow_loads(self) -> None:
        table = self._cluster.nodes
        if self._counted_at != (state := (table.version, table.position, self._cluster.version)):
            self._counted_at = state
            self._rooms.clear()
            self._frees.clear()
            self._freed.clear()

    def _count(self, shape: Shape, horizon: Horizon) -> tuple[Amounts, int]:
        """Returns the room and its sum. Many jobs ask about one shape, so both are kept until a load changes."""
        self._follow_loads()
        if shape.allocators or (counted := self._rooms.get((shape, horizon))) is None:
            room = self.how_many(shape, [self._free(name, horizon)[0] for name in shape.request], horizon)
            counted = self._rooms.put((shape, horizon), (room, int(room.sum())))
        return counted

    def room_without(self, shape: Shape, bands: tuple[PriorityBand, ...]) -> Amounts:
        """Returns the room once terminating pods have left, and the pods of these priority bands too."""
        room = self.how_many(shape, [self.free_without(bands, resource) for resource in shape.request])
        if not shape.allocators or any(allocator.looks_around(shape) for allocator in shape.allocators):
            return room
        # Where none of those pods runs, the allocators have no more to give than they would have anyway.
        is_touched = self.free_without(bands, PODS) > self._free(PODS, Horizon.LATER)[0]
        return np.where(is_touched, room, self._count(shape, Horizon.LATER)[0])

    def free_without(self, bands: tuple[PriorityBand, ...], resource: str) -> Amounts:
        """Returns how much of the resource each node would then have free. It is kept until a load changes."""
        self._follow_loads()
        known = self._freed.setdefault(resource, {})
        if bands not in known:
            nodes = self._views[Horizon.LATER]
            # A search asks about ever longer runs of the same bands, so each sum can start from an earlier one.
            start = max((each for each in known if bands[: len(each)] == each), key=len, default=())
            free = (known[start] if start else nodes.free(resource)).copy()
            for band in bands[len(start) :]:
                self._cluster.bands.add_use(band, resource, free)
            if len(known) >= _ROOMS_KEPT:
                known.clear()
            known[bands] = free
        return known[bands]

    @property
    def emptied_state(self) -> tuple[int, int]:
        """Returns a value that stays the same for as long as the nodes, when empty, would have the same room."""
        return (self._cluster.nodes.version, self._cluster.nodes.staying_changes)

    def room_when_empty(self, shape: Shape) -> Amounts:
        """Returns the room if every pod that can leave had left."""
        nodes = self._views[Horizon.LATER]
        return self.how_many(shape, [nodes.allocatable(name) - nodes.used(Staying(name)) for name in shape.request])

    def room_when_bare(self, shape: Shape) -> Amounts:
        """Returns the room if even the pods that never leave, such as a DaemonSet's, had left."""
        nodes = self._views[Horizon.LATER]
        return self.how_many(shape, [nodes.allocatable(name) for name in shape.request])

    def room_on_open_nodes(self, shape: Shape) -> Amounts:
        """Returns the room for a placeholder. No plugin is asked, since only its size is known."""
        nodes = self._views[Horizon.LATER]
        each = [nodes.free(name) // min(asked, LARGEST) for name, asked in shape.request.items()]
        counts: Amounts = reduce(np.minimum, each).clip(0, 2**31) * nodes.is_open()
        return counts

    def minds_only_room(self, shape: Shape) -> bool:
        """Returns whether `room` is exact, because no rule about other pods applies to this shape."""
        nodes = self._views[Horizon.LATER]
        around = self._rankings.rules_around(shape, in_domain=False)
        return (
            not shape.allocators
            and self._rankings.by_load.mask(shape.base, nodes) is None
            and around.mask(shape, nodes) is None
        )

    def worth_waiting_for(self, need: Need) -> Room:
        """Returns the room of the Ready nodes when empty, without those that a filter would still refuse."""
        return self._on_suitable_nodes({shape: self.room_when_empty(shape) for shape in need.shapes})

    def suited_to(self, need: Need) -> Room:
        """Returns the room of the suitable nodes when bare. It shows whose pods are in a job's way."""
        return self._on_suitable_nodes({shape: self.room_when_bare(shape) for shape in need.shapes})

    def _on_suitable_nodes(self, anywhere: Room) -> Room:
        nodes = self._views[Horizon.LATER]
        room = {shape: counts * nodes.is_ready() for shape, counts in anywhere.items()}
        # Pods of one shape cannot be the neighbours that each other lack.
        rules = self._rankings.by_load.filters + (self._rankings.by_cluster.filters if len(room) == 1 else [])
        for shape, rule in product(room, rules):
            if not rule.clashes and (now := rule.passes(shape, nodes)) is not None:
                then = rule.passes(shape, Emptied(nodes))
                room[shape] *= True if then is None else now | then
        return room

    def rooms(self, need: Need, horizon: Horizon, masks: Sequence[NodeMask] = ()) -> Room:
        """Returns the `room` for each of a need's shapes, on the nodes that the masks allow."""
        return self.within(masks, {shape: self.room(shape, horizon) for shape in need.shapes})

    def within(self, masks: Sequence[NodeMask], room: Room) -> Room:
        """Returns this room on the nodes that the masks allow, with one pod a node where pods must keep apart."""
        left = {}
        for shape, counts in room.items():
            for node_mask in masks:
                counts = counts * node_mask.allowed if node_mask.applies_to(shape) else counts
            left[shape] = self._kept_apart(shape, counts)
        return left

    def could_hold(self, need: Need, room: Room) -> bool:
        """Returns False if the need cannot fit this room, in any domain of the network that it may use."""
        if not need.could_be_met({shape: self.most_pods(shape, counts) for shape, counts in room.items()}):
            return False
        if not need.has_layout:
            return True
        return next(self._possible_domains(need, room), None) is not None

    def nodes_for(self, need: Need, room: Room) -> Mask | None:
        """Returns the nodes of this room that could be of use to the need, or None if it does not fit."""
        if not self.could_hold(need, room):
            return None
        useful: Mask = np.logical_or.reduce([counts > 0 for counts in room.values()])
        if need.topology_constraint:
            useful &= self.network.mask(*self._possible_domains(need, room))
        return useful

    def most_pods(self, shape: Shape, room: Amounts) -> int:
        """Returns how many pods of the shape this room holds, given that some must keep apart."""
        most = int(room.sum())
        for domains in self._kept_apart_by(shape):
            most = min(most, int(np.count_nonzero(domains.totals(room)) + room[domains.codes == 0].sum()))
        return most

    def looks_around(self, shape: Shape) -> bool:
        """Returns whether pods on other nodes can have a say in where this shape may go."""
        if any(allocator.looks_around(shape) for allocator in shape.allocators):
            return True
        return self._rankings.by_cluster.mask(shape, self._views[Horizon.LATER]) is not None

    def wide_topologies(self, shape: Shape) -> list[str]:
        """Returns the topology keys of the shape's requirements, without those that give each node its own domain."""
        terms, nodes = shape.terms, self._views[Horizon.LATER]
        keys = {term.topology_key for term in (*terms.affinity, *terms.anti_affinity)}
        keys.update(each.constraint.topology_key for each in terms.required_spread)
        return sorted(key for key in keys if len(nodes.domains(key).values) <= len(nodes))

    def _possible_domains(self, need: Need, room: Room) -> Iterator[int]:
        return possible(self.network, need, {shape: self._kept_apart(shape, counts) for shape, counts in room.items()})

    def _kept_apart(self, shape: Shape, room: Amounts) -> Amounts:
        """Cuts the room to one pod a node, if pods of this shape may not share a node."""
        if any(len(domains.values) > len(room) for domains in self._kept_apart_by(shape)):
            return np.minimum(room, 1)
        if shape.host_ports and len(room):
            beside_one = Supposed(self._views[Horizon.LATER], np.zeros(1, np.intp), shape, np.ones(1, np.int64))
            verdicts = (rule.passes(shape.base, beside_one) for rule in self._rankings.by_load.filters if rule.clashes)
            return np.minimum(room, 1) if any(each is not None and not each[0] for each in verdicts) else room
        return room

    def _kept_apart_by(self, shape: Shape) -> list[Classes]:
        """Returns the topologies in which each domain may have only one pod of this shape."""
        terms = [term for term in shape.terms.anti_affinity if term.selector in shape.selected_by]
        nodes = self._views[Horizon.LATER]
        return [nodes.domains(term.topology_key) for term in terms] if terms and self.looks_around(shape) else []

    def how_many(self, shape: Shape, free: list[Amounts], horizon: Horizon | None = None) -> Amounts:
        """Counts in what is free of each resource. Without a horizon, the allocators have all that evictions give."""
        each = [amounts // min(asked, LARGEST) for amounts, asked in zip(free, shape.request.values(), strict=True)]
        counts: Amounts = np.maximum(np.minimum(reduce(np.minimum, each), 2**31), 0) * self._rankings.allowed(shape)
        for allocator in shape.allocators:
            counts = np.minimum(counts, allocator.most_pods(shape, horizon))
        return counts
