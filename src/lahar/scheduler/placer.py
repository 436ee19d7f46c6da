"""Chooses the node for a pod, and says why there is none."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from lahar.cluster import Cluster, Horizon, Node, Nodes, Pod, Shape, State
from lahar.cluster.meter import LARGEST
from lahar.cluster.network import Network
from lahar.cluster.nodes import Amounts, Classes, Mask, Scores, Subset
from lahar.cluster.shape import Resident
from lahar.cluster.strata import Stratum
from lahar.objects.resources import Resources
from lahar.scheduler.contracts import Depends
from lahar.scheduler.need import Need
from lahar.scheduler.policy import Policy
from lahar.scheduler.ranking import UNFIT, Ranking, Rules, has_room
from lahar.scheduler.reasons import Obstacle
from lahar.scheduler.topology.counting import Room, possible
from lahar.scheduler.volume_fit import VolumeFit
from lahar.scheduler.work import Work

_SCORES_KEPT = 4_000_000
"""Over all rankings, at 16 bytes each."""
_RANKINGS_KEPT = 2000
_ROOMS_KEPT = 32
_STUCK_PODS_NAMED = 3


class Fence(NamedTuple):
    """Keeps one search to some of the nodes."""

    cause: str
    allowed: Mask
    shapes: frozenset[Shape] | None = None
    """The shapes that it holds for, if not all."""
    is_domain: bool = False
    """Whether it stands for a network topology."""

    def holds_for(self, shape: Shape) -> bool:
        return self.shapes is None or shape in self.shapes


class Placer:
    def __init__(self, cluster: Cluster, policy: Policy, work: Work) -> None:
        self.volumes = VolumeFit(cluster)
        self._cluster = cluster
        self._work = work
        self._by_node, self._by_load, self._by_cluster = (
            Rules(depends, policy.filters, policy.scorers) for depends in (Depends.NODE, Depends.LOAD, Depends.CLUSTER)
        )
        self._policy = policy
        self._untethered = Rules(Depends.CLUSTER, policy.filters, [*policy.scorers, *policy.untethered_scorers])
        self._views = [cluster.view(horizon) for horizon in Horizon]
        self._rankings: OrderedDict[tuple[Shape, Horizon], Ranking] = OrderedDict()
        self._around: dict[tuple[Shape, bool], Rules] = {}
        self._nodes_version = cluster.nodes.version
        self._rooms: dict[tuple[Shape, Horizon], Amounts] = {}
        self._counted_at = (-1, -1)

    def choose(self, shape: Shape, horizon: Horizon, fences: Sequence[Fence] = ()) -> Node | None:
        """The best node that takes the pod. Of equals, the first by name."""
        nodes = self._views[horizon]
        domain = next((each.allowed for each in reversed(fences) if each.is_domain), None) if fences else None
        scores = self._ranking(shape, horizon).scores(domain)
        around = self._around.get((shape, domain is None)) or self._rules_around(shape, is_untethered=domain is None)
        if around.filters and (mask := around.mask(shape, nodes)) is not None:
            scores = np.where(mask, scores, UNFIT)
        if shape.mounts:
            scores = np.where(self.volumes.mask(shape, horizon), scores, UNFIT)
        for fence in fences:
            scores = np.where(fence.allowed, scores, UNFIT) if fence.holds_for(shape) else scores
        if not len(scores) or scores[best := scores.argmax()] == UNFIT:
            return None
        if around.scorers:
            candidates = Subset(nodes, lambda: np.flatnonzero(scores != UNFIT))
            if (added := around.score(shape, candidates)) is not None:
                best = candidates.index[(candidates.pick(scores) + added).argmax()]
        return self._cluster.nodes.ordered[best]

    def accepts(self, shape: Shape, node: Node, horizon: Horizon) -> bool:
        nodes, allowed = self._views[horizon], self._ranking(shape, Horizon.NOW).allowed
        if node.facts is None or not allowed[node.index] or self.shortfall(shape, node, horizon):
            return False
        if shape.mounts and not self.volumes.mask(shape, horizon)[node.index]:
            return False
        by_load = self._by_load.mask(shape.base, self._only(node, horizon))
        by_cluster = self._by_cluster.mask(shape, nodes)
        return bool((by_load is None or by_load[0]) and (by_cluster is None or by_cluster[node.index]))

    def shortfall(self, shape: Shape, node: Node, horizon: Horizon) -> dict[str, int]:
        """How much more of each resource the node would need for one more such pod."""
        assert node.facts
        table, room = self._cluster.nodes, node.facts.allocatable
        over = {name: table.held(name, node, horizon) + amount - room[name] for name, amount in shape.request.items()}
        return {name: amount for name, amount in over.items() if amount > 0}

    def looks_around(self, shape: Shape) -> bool:
        """Whether pods on other nodes can have a say in where this shape may go."""
        is_exclusive = any(mount.is_exclusive for mount in shape.mounts)
        return is_exclusive or self._by_cluster.mask(shape, self._views[Horizon.LATER]) is not None

    def curable(self, shape: Shape) -> tuple[Mask, Mask]:
        """The Ready nodes on which only room and clashing pods can be in the way, and those where pods do clash."""
        nodes = self._views[Horizon.LATER]
        curable = self._ranking(shape, Horizon.NOW).allowed & nodes.is_ready()
        clashing = np.zeros(len(nodes), np.bool_)
        for rule in self._by_load.filters + self._by_cluster.filters:
            if (passes := rule.passes(shape, nodes)) is not None:
                curable, clashing = (curable, clashing | ~passes) if rule.clashes else (curable & passes, clashing)
        if shape.mounts:
            return curable & self.volumes.reachable(shape), clashing | bool(self.volumes.rivals(shape))
        return curable, clashing

    def clashes(self, shape: Shape, node: Node) -> set[Pod]:
        nodes, rules = self._only(node, Horizon.LATER), self._by_load.filters + self._by_cluster.filters
        found = (pod for rule in rules if rule.clashes for pod in rule.clashes(shape, nodes))
        return {pod for pod in found if pod.state is not State.RELEASING} | self.volumes.rivals(shape)

    def room(self, shape: Shape, horizon: Horizon) -> Amounts:
        """The most pods of this shape that each node could take, going by its object and its free resources alone."""
        nodes, table = self._views[horizon], self._cluster.nodes
        if self._counted_at != (table.version, table.position) or len(self._rooms) >= _ROOMS_KEPT:
            self._counted_at, self._rooms = (table.version, table.position), {}
        if shape.mounts or (room := self._rooms.get((shape, horizon))) is None:
            room = self._rooms[shape, horizon] = self._how_many(shape, [nodes.free(name) for name in shape.request])
        return room.copy()

    def rooms(self, need: Need, horizon: Horizon, fences: Sequence[Fence] = ()) -> Room:
        """The same for each of a need's shapes, within the fences."""
        return self.within(fences, {shape: self.room(shape, horizon) for shape in need.shapes})

    def within(self, fences: Sequence[Fence], room: Room) -> Room:
        """Without the nodes that are fenced off, and with one pod a node where they must keep apart."""
        left = {}
        for shape, counts in room.items():
            for fence in fences:
                counts = counts * fence.allowed if fence.holds_for(shape) else counts
            is_one_a_node = any(len(domains.values) > len(counts) for domains in self._kept_apart_by(shape))
            left[shape] = np.minimum(counts, 1) if is_one_a_node else counts
        return left

    def room_without(self, shape: Shape, strata: Iterable[Stratum]) -> Iterator[Amounts]:
        """The same, later on: as things stand, and then once the pods of each stratum in turn have left too."""
        nodes = self._views[Horizon.LATER]
        free = [nodes.free(resource) for resource in shape.request]
        yield self._how_many(shape, free)
        for stratum in strata:
            self._cluster.strata.start_counting(stratum)
            free = [amounts + nodes.used((stratum, name)) for amounts, name in zip(free, shape.request, strict=True)]
            yield self._how_many(shape, free)

    def room_when_empty(self, shape: Shape) -> Amounts:
        """The same, if every pod that can leave had left."""
        nodes = self._views[Horizon.LATER]
        return self._how_many(shape, [nodes.allocatable(name) - nodes.used(Resident(name)) for name in shape.request])

    def could_hold(self, need: Need, room: Room) -> bool:
        """False proves that the need does not fit this room, in any domain of the network that it may use."""
        if not need.could_be_met({shape: self.most_pods(shape, counts) for shape, counts in room.items()}):
            return False
        return not (need.tether or need.parts) or next(possible(self.network, need, self.within((), room)), -1) >= 0

    def nodes_for(self, need: Need, room: Room) -> Mask | None:
        """The nodes of this room that could be of use to the need. None if it does not fit."""
        if not self.could_hold(need, room):
            return None
        useful: Mask = np.logical_or.reduce([counts > 0 for counts in room.values()])
        if need.tether:
            useful &= self.network.mask(*possible(self.network, need, self.within((), room)))
        return useful

    def most_pods(self, shape: Shape, room: Amounts) -> int:
        """How many pods of the shape that room holds, given that some must keep apart from each other."""
        most = int(room.sum())
        for domains in self._kept_apart_by(shape):
            most = min(most, int(np.count_nonzero(domains.totals(room)) + room[domains.codes == 0].sum()))
        return most

    @property
    def network(self) -> Network:
        """Without a plugin that knows it, the only domain is the whole cluster."""
        nodes, plugin = self._views[Horizon.NOW], self._policy.network
        return plugin.network(nodes) if plugin else nodes.remember(Network, lambda: Network(len(nodes)))

    def fence_around(self, domain: int) -> Fence:
        network = self.network
        return Fence(f"outside {network.domains[domain].name}", network.mask(domain), is_domain=True)

    def domain_scores(self, request: Resources) -> Scores | None:
        plugin = self._policy.domain_scorer
        return (
            plugin.domain_scores(request, self._views[Horizon.NOW])
            if plugin is self._policy.network and plugin
            else None
        )

    def obstacles(self, shape: Shape, horizon: Horizon, fences: Sequence[Fence]) -> tuple[Obstacle, ...]:
        nodes = self._views[horizon]
        left = np.ones(len(nodes), np.bool_)
        found = []
        for cause, passes, free in self._checks(shape, horizon, fences):
            if (refused := left & ~passes).any():
                found.append(Obstacle(int(refused.sum()), cause, None if free is None else int(free[refused].max())))
                left &= passes
        return tuple(sorted(found, key=lambda obstacle: -obstacle.nodes))

    def stuck_pods(self, shape: Shape) -> tuple[str, ...]:
        """A few of the pods that should have left and hold what this shape lacks, on nodes large enough for it."""
        stuck = [
            pod.key
            for pod in self._cluster.nodes.stranded
            if pod.node and pod.node.facts and not shape.request.beyond(pod.node.facts.allocatable)
            if self.shortfall(shape, pod.node, Horizon.LATER).keys() & pod.shape.request.keys()
        ]
        return tuple(sorted(stuck)[:_STUCK_PODS_NAMED])

    def _kept_apart_by(self, shape: Shape) -> list[Classes]:
        """The topologies in each of whose domains one pod of this shape at most may be."""
        terms = [term for term in shape.terms.anti_affinity if term.selector in shape.selected_by]
        nodes = self._views[Horizon.LATER]
        return [nodes.domains(term.topology_key) for term in terms] if terms and self.looks_around(shape) else []

    def _only(self, node: Node, horizon: Horizon) -> Nodes:
        return Subset(self._views[horizon], lambda: np.array([node.index]))

    def _checks(
        self, shape: Shape, horizon: Horizon, fences: Sequence[Fence]
    ) -> Iterator[tuple[str, Mask, Amounts | None]]:
        """What waiting cannot cure comes first."""
        nodes = self._views[horizon]

        def filters(rules: Rules, about: Shape) -> Iterator[tuple[str, Mask, None]]:
            return (
                (each.cause, mask, None) for each in rules.filters if (mask := each.passes(about, nodes)) is not None
            )

        yield from ((fence.cause, fence.allowed, None) for fence in fences if fence.is_domain)
        yield from filters(self._by_node, shape.base)
        yield from ((cause, mask, None) for cause, mask in self.volumes.places(shape))
        for resource, _ in shape.request.scarce_first():
            yield resource, has_room(shape, nodes, resource), nodes.free(resource)
        yield from ((cause, mask, None) for cause, mask in self.volumes.contention(shape, horizon))
        yield from filters(self._by_load, shape.base)
        yield from filters(self._by_cluster, shape)
        yield from ((fence.cause, fence.allowed, None) for fence in fences if not fence.is_domain)

    def _how_many(self, shape: Shape, free: list[Amounts]) -> Amounts:
        each = [amounts // min(asked, LARGEST) for amounts, asked in zip(free, shape.request.values(), strict=True)]
        counts: Amounts = (
            np.maximum(np.minimum(reduce(np.minimum, each), 2**31), 0) * self._ranking(shape, Horizon.NOW).allowed
        )
        return np.minimum(counts, self.volumes.most_pods(shape)) if shape.mounts else counts

    def _rules_around(self, shape: Shape, *, is_untethered: bool) -> Rules:
        """Those that depend on the cluster and may have something to say of this shape."""
        if len(self._around) >= _RANKINGS_KEPT:
            self._around.clear()
        rules = (self._untethered if is_untethered else self._by_cluster).that_apply(shape, self._views[Horizon.NOW])
        self._around[shape, is_untethered] = rules
        return rules

    def _ranking(self, shape: Shape, horizon: Horizon) -> Ranking:
        if self._nodes_version != self._cluster.nodes.version:
            self._nodes_version = self._cluster.nodes.version
            self._rankings.clear()
            self._around.clear()
        key = (shape.base, horizon)
        if ranking := self._rankings.get(key):
            self._rankings.move_to_end(key)
            return ranking
        if len(self._rankings) >= min(_RANKINGS_KEPT, _SCORES_KEPT // (len(self._views[horizon]) + 1) + 1):
            self._rankings.popitem(last=False)
        ranking = self._rankings[key] = Ranking(self._cluster, *key, self._by_node, self._by_load, self._work)
        return ranking
