"""Chooses the node for a pod, and says why there is none."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from lahar.cluster import Cluster, Horizon, Node, Nodes, Pod, Reason, Shape, State
from lahar.cluster.nodes import Amounts, Emptied, Mask, Scores, Subset
from lahar.cluster.reason import Mention
from lahar.framework.answers import Depends
from lahar.framework.policy import Policy
from lahar.objects.resources import Resources
from lahar.scheduler.model.constraints import NodeMask
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.reasons import Obstacle
from lahar.scheduler.model.work import Work
from lahar.scheduler.placement.counts import RoomCounter
from lahar.scheduler.placement.domain_counts import Room
from lahar.scheduler.placement.ranking import UNFIT, Rules, has_room

_STUCK_PODS_NAMED = 3


class Placer(RoomCounter):
    def __init__(self, cluster: Cluster, policy: Policy, work: Work) -> None:
        super().__init__(cluster, policy, work)
        self._without_topology = Rules(
            Depends.CLUSTER, policy.filters, [*policy.scorers, *policy.scorers_without_topology]
        )

    def choose(self, shape: Shape, horizon: Horizon, masks: Sequence[NodeMask] = ()) -> Node | None:
        """The best node that takes the pod. Of equals, the first by name."""
        nodes = self._views[horizon]
        domain = next((each.allowed for each in reversed(masks) if each.is_domain), None) if masks else None
        scores = self._ranking(shape, horizon).scores(domain)
        around = self._rules_around(shape, has_no_topology=domain is None)
        if around.filters and (mask := around.mask(shape, nodes)) is not None:
            scores = np.where(mask, scores, UNFIT)
        if shape.allocators:
            scores = np.where(self._allocatable(shape, horizon), scores, UNFIT)
        for node_mask in masks:
            if node_mask.applies_to(shape):
                scores = np.where(node_mask.recheck(shape) if node_mask.recheck else node_mask.allowed, scores, UNFIT)
        if not len(scores) or scores[best := scores.argmax()] == UNFIT:
            return None
        if around.scorers:
            candidates = Subset(nodes, lambda: np.flatnonzero(scores != UNFIT))
            if (added := around.score(shape, candidates)) is not None:
                best = candidates.index[(candidates.pick(scores) + added).argmax()]
        return self._cluster.nodes.ordered[best]

    def choose_several(self, shape: Shape, pods: int) -> list[Node]:
        """What `choose` would give for some of the next pods, in turn. Empty if pods on other nodes have a say."""
        ranking = self._ranking(shape, Horizon.NOW)
        around = self._rules_around(shape, has_no_topology=True)
        if around.filters or around.scorers or shape.allocators:
            return []
        ordered = self._cluster.nodes.ordered
        return [ordered[index] for index in ranking.next_best(pods)]

    def accepts(self, shape: Shape, node: Node, horizon: Horizon) -> bool:
        nodes, allowed = self._views[horizon], self._ranking(shape, Horizon.NOW).allowed
        if node.facts is None or not allowed[node.index] or self.shortfall(shape, node, horizon):
            return False
        if shape.allocators and not self._allocatable(shape, horizon)[node.index]:
            return False
        by_load = self._by_load.mask(shape.base, self._only(node, horizon))
        by_cluster = self._by_cluster.mask(shape, nodes)
        return bool((by_load is None or by_load[0]) and (by_cluster is None or by_cluster[node.index]))

    def shortfall(self, shape: Shape, node: Node, horizon: Horizon, pods: int = 1) -> dict[str, int]:
        """How much more of each resource the node would need for so many more such pods."""
        assert node.facts
        table, room = self._cluster.nodes, node.facts.allocatable
        asked = shape.request.items()
        over = {name: table.used_on(name, node, horizon) + amount * pods - room[name] for name, amount in asked}
        return {name: amount for name, amount in over.items() if amount > 0}

    def minds_only_room(self, shape: Shape) -> bool:
        """Whether `room` is exact: no rule about a node's load or its neighbours has anything to say of this shape."""
        nodes = self._views[Horizon.LATER]
        around = self._rules_around(shape, has_no_topology=True)
        return (
            not shape.allocators and self._by_load.mask(shape.base, nodes) is None and around.mask(shape, nodes) is None
        )

    def eligible(self, shape: Shape) -> Mask:
        """The nodes that could take the pod, whatever runs on them."""
        allowed = self._ranking(shape, Horizon.NOW).allowed
        return allowed & self._within_reach(shape) if shape.allocators else allowed

    def curable(self, shape: Shape) -> tuple[Mask, Mask]:
        """The Ready nodes on which only room and clashing pods can be in the way, and those where pods do clash."""
        nodes = self._views[Horizon.LATER]
        curable = self._ranking(shape, Horizon.NOW).allowed & nodes.is_ready()
        clashing = np.zeros(len(nodes), np.bool_)
        for rule in self._by_load.filters + self._by_cluster.filters:
            if (passes := rule.passes(shape, nodes)) is not None:
                curable, clashing = (curable, clashing | ~passes) if rule.clashes else (curable & passes, clashing)
        if shape.allocators:
            return curable & self._within_reach(shape), clashing | bool(_rivals(shape))
        return curable, clashing

    def worth_waiting_for(self, need: Need) -> Room:
        """The room of the Ready nodes when empty, but for those that a filter refuses both now and then."""
        return self._on_suitable_nodes({shape: self.room_when_empty(shape) for shape in need.shapes})

    def suited_to(self, need: Need) -> Room:
        """The same, with the nodes that pods which stay have filled. It shows whose pods are in a job's way."""
        return self._on_suitable_nodes({shape: self.room_when_bare(shape) for shape in need.shapes})

    def _on_suitable_nodes(self, anywhere: Room) -> Room:
        nodes = self._views[Horizon.LATER]
        room = {shape: counts * nodes.is_ready() for shape, counts in anywhere.items()}
        # Pods of one shape cannot be the neighbours that each other lack.
        rules = self._by_load.filters + (self._by_cluster.filters if len(room) == 1 else [])
        for shape, rule in product(room, rules):
            if not rule.clashes and (now := rule.passes(shape, nodes)) is not None:
                then = rule.passes(shape, Emptied(nodes))
                room[shape] *= True if then is None else now | then
        return room

    def clashes(self, shape: Shape, node: Node) -> set[Pod]:
        nodes, rules = self._only(node, Horizon.LATER), self._by_load.filters + self._by_cluster.filters
        found = (pod for rule in rules if rule.clashes for pod in rule.clashes(shape, nodes))
        return {pod for pod in found if pod.state is not State.RELEASING} | _rivals(shape)

    def rooms(self, need: Need, horizon: Horizon, masks: Sequence[NodeMask] = ()) -> Room:
        """The `room` for each of a need's shapes, within the fences."""
        return self.within(masks, {shape: self.room(shape, horizon) for shape in need.shapes})

    def within(self, masks: Sequence[NodeMask], room: Room) -> Room:
        """Without the nodes that are fenced off, and with one pod a node where they must keep apart."""
        left = {}
        for shape, counts in room.items():
            for node_mask in masks:
                counts = counts * node_mask.allowed if node_mask.applies_to(shape) else counts
            left[shape] = self._kept_apart(shape, counts)
        return left

    def mask_around(self, domain: int) -> NodeMask:
        network = self.network
        return NodeMask(f"outside {network.domains[domain].name}", network.mask(domain), is_domain=True)

    def domain_scores(self, request: Resources) -> Scores | None:
        plugin = self._policy.domain_scorer
        return plugin.domain_scores(request, self._views[Horizon.NOW]) if plugin else None

    def obstacles(self, shape: Shape, horizon: Horizon, masks: Sequence[NodeMask]) -> tuple[Obstacle, ...]:
        nodes = self._views[horizon]
        left = np.ones(len(nodes), np.bool_)
        found = []
        for cause, passes, free in self._checks(shape, horizon, masks):
            if (refused := left & ~passes).any():
                found.append(Obstacle(int(refused.sum()), cause, None if free is None else int(free[refused].max())))
                left &= passes
        return tuple(sorted(found, key=lambda obstacle: -obstacle.nodes))

    def filter_failure(self, shape: Shape) -> Reason | None:
        return self._policy.filter_failure(shape)

    def stuck_pods(self, shape: Shape) -> tuple[Mention, ...]:
        """A few of the pods that should have left and hold what this shape lacks, on nodes large enough for it."""
        stuck = [
            pod.mention
            for pod in self._cluster.nodes.stuck
            if pod.node and pod.node.facts and not shape.request.beyond(pod.node.facts.allocatable)
            if self.shortfall(shape, pod.node, Horizon.LATER).keys() & pod.shape.request.keys()
        ]
        return tuple(sorted(stuck)[:_STUCK_PODS_NAMED])

    def _within_reach(self, shape: Shape) -> Mask:
        """Returns the nodes that its allocators could ever give the shape. No eviction can add to these."""
        mask = np.ones(len(self._views[Horizon.NOW]), np.bool_)
        for allocator in shape.allocators:
            for _, passes in allocator.reach(shape):
                mask &= passes
        return mask

    def _allocatable(self, shape: Shape, horizon: Horizon) -> Mask:
        """Returns the nodes on which its allocators have what the shape needs."""
        mask = self._within_reach(shape)
        for allocator in shape.allocators:
            for _, passes in allocator.contention(shape, horizon):
                mask &= passes
        return mask

    def _only(self, node: Node, horizon: Horizon) -> Nodes:
        return Subset(self._views[horizon], lambda: np.array([node.index]))

    def _checks(
        self, shape: Shape, horizon: Horizon, masks: Sequence[NodeMask]
    ) -> Iterator[tuple[str, Mask, Amounts | None]]:
        """What waiting cannot cure comes first."""
        nodes = self._views[horizon]

        def filters(rules: Rules, about: Shape) -> Iterator[tuple[str, Mask, None]]:
            return (
                (each.cause, mask, None) for each in rules.filters if (mask := each.passes(about, nodes)) is not None
            )

        yield from ((node_mask.cause, node_mask.allowed, None) for node_mask in reversed(masks) if node_mask.is_domain)
        yield from filters(self._by_node, shape.base)
        yield from ((cause, mask, None) for each in shape.allocators for cause, mask in each.reach(shape))
        for resource, _ in shape.request.scarce_first():
            yield resource, has_room(shape, nodes, resource), nodes.free(resource)
        yield from ((cause, mask, None) for each in shape.allocators for cause, mask in each.contention(shape, horizon))
        yield from filters(self._by_load, shape.base)
        yield from filters(self._by_cluster, shape)
        yield from ((node_mask.cause, node_mask.allowed, None) for node_mask in masks if not node_mask.is_domain)

    def _rules_around(self, shape: Shape, *, has_no_topology: bool) -> Rules:
        """Those that depend on the cluster and may have something to say of this shape."""
        if known := self._around.get((shape, has_no_topology)):
            return known
        rules = (self._without_topology if has_no_topology else self._by_cluster).that_apply(
            shape, self._views[Horizon.NOW]
        )
        return self._around.put((shape, has_no_topology), rules)


def _rivals(shape: Shape) -> set[Pod]:
    return {pod for allocator in shape.allocators for pod in allocator.rivals(shape)}
