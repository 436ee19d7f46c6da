"""Chooses the node for one pod, and says why there is none."""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial, reduce

import numpy as np

from lahar.cluster import Cluster, Horizon, Node, Nodes, Pod, Reason, Shape, State
from lahar.cluster.allocator import Cause
from lahar.cluster.nodes import Amounts, Mask, Scores, Subset
from lahar.cluster.reason import Mention
from lahar.framework.policy import Policy
from lahar.lru import LRU
from lahar.objects.resources import Resources
from lahar.scheduler.model.constraints import NodeMask
from lahar.scheduler.model.reasons import Obstacle
from lahar.scheduler.model.work import Work
from lahar.scheduler.placement.counts import RoomCounter
from lahar.scheduler.placement.flavors import Flavors
from lahar.scheduler.placement.ranking import UNFIT, Rankings, Rules, has_room

_STUCK_PODS_NAMED = 3
_OBSTACLES_KEPT = 256


class Placer:
    """Answers questions about one pod and the nodes as they stand. It changes nothing."""

    def __init__(self, cluster: Cluster, policy: Policy, work: Work) -> None:
        self.rankings = Rankings(cluster, policy, work)
        self.counts = RoomCounter(cluster, policy, self.rankings)
        self.flavors = Flavors(cluster, policy, self.eligible)
        self.devices = cluster.devices
        self.work = work
        self.goes_by_terms = all(rule.goes_by_terms for rule in self.rankings.by_cluster.filters)
        """This is true if pods on other nodes matter to the filters only through affinity and spread."""
        self._cluster, self._policy = cluster, policy
        self._obstacles: LRU[Hashable, tuple[Obstacle, ...]] = LRU(_OBSTACLES_KEPT)
        self._obstacles_as_of = (-1, -1)
        self._views = [cluster.view(horizon) for horizon in Horizon]

    def choose(self, shape: Shape, horizon: Horizon, masks: Sequence[NodeMask] = ()) -> Node | None:
        """Returns the best node that takes the pod. Of equals, it returns the first by name."""
        if self._cluster.nodes.leaving and self.counts.is_too_large(shape, horizon):
            return None
        nodes = self._views[horizon]
        domain = next((each.allowed for each in reversed(masks) if each.is_domain), None) if masks else None
        scores = self.rankings.for_placing(shape, horizon).scores(domain)
        around = self.rankings.rules_around(shape, in_domain=domain is not None)
        if around.filters and (mask := around.mask(shape, nodes)) is not None:
            scores = np.where(mask, scores, UNFIT)
        if shape.allocators:
            scores = np.where(self._allocatable(shape, horizon), scores, UNFIT)
            for allocator in shape.allocators:
                scores = scores if (added := allocator.scores(shape, horizon)) is None else scores + added
        for node_mask in masks:
            if node_mask.applies_to(shape):
                scores = np.where(node_mask.recheck(shape) if node_mask.recheck else node_mask.allowed, scores, UNFIT)
        if not len(scores) or scores[best := scores.argmax()] == UNFIT:
            return None
        if around.scorers:
            candidates = Subset(nodes, lambda: (scores != UNFIT).nonzero()[0])
            if (added := around.score(shape, candidates)) is not None:
                best = candidates.index[(candidates.pick(scores) + added).argmax()]
        return self._cluster.nodes.ordered[best]

    def choose_several(self, shape: Shape, pods: int, masks: Sequence[NodeMask]) -> list[Node]:
        """Returns what `choose` would give for some of the next pods, or nothing if other nodes' pods have a say."""
        around = self.rankings.rules_around(shape, in_domain=False)
        if around.filters or around.scorers or any(each.recheck or each.is_domain for each in masks):
            return []
        rooms = [each.allowed * pods for each in masks if each.applies_to(shape)]
        for allocator in shape.allocators:
            if (room := allocator.exact_room(shape)) is None:
                return []
            rooms.append(room)
        ranking = self.rankings.for_placing(shape, Horizon.NOW)
        ordered = self._cluster.nodes.ordered
        return [ordered[index] for index in ranking.next_best(pods, reduce(np.minimum, rooms) if rooms else None)]

    def choose_cards(self, pod: Pod, node: Node, horizon: Horizon) -> Sequence[int]:
        """Returns the places among the node's vGPU cards of those that a plugin would have the pod take."""
        if not ((plugin := self._policy.card_chooser) and pod.devices):
            return ()
        return plugin.choose_cards(pod.charge, pod.devices.cards, self._only(node, horizon))

    def takers(self, shape: Shape, horizon: Horizon, masks: Sequence[NodeMask]) -> Mask:
        """Returns all the nodes that would take the pod. It scores none."""
        nodes, takers = self._views[horizon], self.counts.room(shape, horizon) > 0
        for passes in (self.rankings.by_load.mask(shape.base, nodes), self.rankings.by_cluster.mask(shape, nodes)):
            takers &= True if passes is None else passes
        if shape.allocators:
            takers &= self._allocatable(shape, horizon)
        for node_mask in masks:
            if node_mask.applies_to(shape):
                takers &= node_mask.recheck(shape) if node_mask.recheck else node_mask.allowed
        return takers

    def accepts(self, shape: Shape, node: Node, horizon: Horizon) -> bool:
        """Returns whether this one node would take the pod."""
        nodes, allowed = self._views[horizon], self.rankings.allowed(shape)
        if node.facts is None or not allowed[node.index] or self.shortfall(shape, node, horizon):
            return False
        if shape.allocators and not self._allocatable(shape, horizon)[node.index]:
            return False
        by_load = self.rankings.by_load.mask(shape.base, self._only(node, horizon))
        by_cluster = self.rankings.by_cluster.mask(shape, nodes)
        return bool((by_load is None or by_load[0]) and (by_cluster is None or by_cluster[node.index]))

    def shortfall(self, shape: Shape, node: Node, horizon: Horizon, pods: int = 1) -> dict[str, int]:
        """Returns how much more of each resource the node would need for so many more such pods."""
        assert node.facts
        table, room = self._cluster.nodes, node.facts.allocatable
        asked = shape.request.items()
        over = {name: table.used_on(name, node, horizon) + amount * pods - room[name] for name, amount in asked}
        return {name: amount for name, amount in over.items() if amount > 0}

    def eligible(self, shape: Shape) -> Mask:
        """Returns the nodes that could take the pod, whatever runs on them."""
        allowed = self.rankings.allowed(shape)
        return allowed & self._within_reach(shape) if shape.allocators else allowed

    def curable(self, shape: Shape) -> tuple[Mask, Mask]:
        """Returns the Ready nodes that evictions could make fit, and the nodes on which some pod clashes with it."""
        nodes = self._views[Horizon.LATER]
        curable = self.rankings.allowed(shape) & nodes.is_ready()
        clashing = np.zeros(len(nodes), np.bool_)
        for rule in self.rankings.by_load.filters + self.rankings.by_cluster.filters:
            if (passes := rule.passes(shape, nodes)) is not None:
                curable, clashing = (curable, clashing | ~passes) if rule.clashes else (curable & passes, clashing)
        if shape.allocators:
            return curable & self._within_reach(shape), clashing | bool(_rivals(shape))
        return curable, clashing

    def clashes(self, shape: Shape, node: Node) -> set[Pod]:
        """Returns the pods that must leave before the node takes this shape, whatever room it has."""
        nodes, rules = self._only(node, Horizon.LATER), self.rankings.by_load.filters + self.rankings.by_cluster.filters
        found = (pod for rule in rules if rule.clashes for pod in rule.clashes(shape, nodes))
        return {pod for pod in found if pod.state is not State.RELEASING} | _rivals(shape)

    def is_affected_by(self, shape: Shape, pod: Pod) -> bool:
        """Returns False if that pod can have no say in whether other nodes than its own take the shape."""
        if shape.allocators or not self.goes_by_terms:
            return True
        selects = self._views[Horizon.LATER].selects
        is_avoided = any(term.selector in shape.selected_by for term in pod.shape.terms.anti_affinity)
        return is_avoided or any(selects(selector, pod) for selector in shape.terms.selectors)

    def mask_around(self, domain: int) -> NodeMask:
        """Returns a mask that keeps a search inside one domain of the network."""
        network = self.counts.network
        return NodeMask(f"outside {network.domains[domain].name}", network.mask(domain), is_domain=True)

    def domain_scores(self, request: Resources) -> Scores | None:
        plugin = self._policy.domain_scorer
        return plugin.domain_scores(request, self._views[Horizon.NOW]) if plugin else None

    def obstacles(self, shape: Shape, horizon: Horizon, masks: Sequence[NodeMask]) -> tuple[Obstacle, ...]:
        """Counts each node that refuses the pod once, under the first check that it fails."""
        nodes, key = self._views[horizon], None
        # In a full cluster, all the shapes that ask for the same devices are stopped before their other sizes matter.
        if (
            self.rankings.ignore_size
            and self._policy.trusts_filters
            and not (shape.allocators or any(each.is_domain for each in masks))
        ):
            if self._obstacles_as_of != (state := (self._cluster.nodes.version, self._cluster.nodes.position)):
                self._obstacles_as_of = state
                self._obstacles.clear()
            key = (shape.base.node_rules, shape.request.scarce_first()[0], horizon)
            if (known := self._obstacles.get(key)) is not None:
                return known

        left = np.ones(len(nodes), np.bool_)
        found, resources = [], 0
        for cause, passes, free in self._checks(shape, horizon, masks):
            resources += free is not None
            if count := np.count_nonzero(refused := left & ~passes):
                words = cause if isinstance(cause, str) else cause(refused)
                found.append(Obstacle(int(count), words, None if free is None else int(free[refused].max())))
                left &= passes
                # A user's filter is asked even then, since its failure is the better reason.
                if self._policy.trusts_filters and not left.any():
                    break
        # Among equal counts a shortage goes first, since those are the nodes that the job is waiting for.
        obstacles = tuple(sorted(found, key=lambda obstacle: (-obstacle.nodes, obstacle.most_free is None)))
        if key and resources == 1 and free is not None and not left.any():
            self._obstacles.put(key, obstacles)
        return obstacles

    def filter_failure(self, shape: Shape) -> Reason | None:
        return self._policy.filter_failure(shape)

    def stuck_pods(self, shape: Shape) -> tuple[Mention, ...]:
        """Names a few pods that should have left, and that use what this shape lacks on a node large enough for it."""
        if not self._cluster.nodes.stuck:
            return ()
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
    ) -> Iterator[tuple[Cause, Mask, Amounts | None]]:
        """Yields each check's cause and the nodes that pass it. The checks that waiting cannot cure come first."""
        nodes = self._views[horizon]

        def filters(rules: Rules, about: Shape) -> Iterator[tuple[str, Mask, None]]:
            return (
                (each.cause, mask, None) for each in rules.filters if (mask := each.passes(about, nodes)) is not None
            )

        yield from ((node_mask.cause, node_mask.allowed, None) for node_mask in reversed(masks) if node_mask.is_domain)
        yield from filters(self.rankings.by_node, shape.base)
        yield from ((cause, mask, None) for each in shape.allocators for cause, mask in each.reach(shape))
        for resource, _ in shape.request.scarce_first():
            yield resource, has_room(shape, nodes, resource), nodes.free(resource)
        yield from ((cause, mask, None) for each in shape.allocators for cause, mask in each.contention(shape, horizon))
        yield from filters(self.rankings.by_load, shape.base)
        yield from filters(self.rankings.by_cluster, shape)
        for node_mask in masks:
            if node_mask.explain:
                allowed = node_mask.recheck(shape) if node_mask.recheck else node_mask.allowed
                yield partial(node_mask.explain, shape), allowed, None
            elif not node_mask.is_domain:
                yield node_mask.cause, node_mask.allowed, None


def _rivals(shape: Shape) -> set[Pod]:
    return {pod for allocator in shape.allocators for pod in allocator.rivals(shape)}
