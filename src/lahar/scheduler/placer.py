"""Chooses the node for a pod, and says why there is none."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lahar.cluster import Cluster, Horizon, Node, Nodes, Shape
from lahar.cluster.meter import LARGEST
from lahar.cluster.nodes import Amounts, Mask, Subset
from lahar.cluster.shape import Resident
from lahar.scheduler.contracts import Depends
from lahar.scheduler.policy import Policy
from lahar.scheduler.ranking import UNFIT, Ranking, Rules, has_room
from lahar.scheduler.reasons import Obstacle
from lahar.scheduler.work import Work

_SCORES_KEPT = 4_000_000
"""Over all rankings, at 16 bytes each."""
_RANKINGS_KEPT = 2000


class Fence(NamedTuple):
    """Keeps one search to some of the nodes."""

    cause: str
    allowed: Mask


class Placer:
    def __init__(self, cluster: Cluster, policy: Policy, work: Work) -> None:
        self._cluster = cluster
        self._work = work
        self._by_node, self._by_load, self._by_cluster = (
            Rules(depends, policy.filters, policy.scorers) for depends in (Depends.NODE, Depends.LOAD, Depends.CLUSTER)
        )
        self._views = [cluster.view(horizon) for horizon in Horizon]
        self._rankings: OrderedDict[tuple[Shape, Horizon], Ranking] = OrderedDict()
        self._nodes_version = cluster.nodes.version

    def choose(self, shape: Shape, horizon: Horizon, fences: Sequence[Fence] = ()) -> Node | None:
        """The best node that takes the pod. Of equals, the first by name."""
        nodes = self._views[horizon]
        scores = self._ranking(shape, horizon).scores()
        if (mask := self._by_cluster.mask(shape, nodes)) is not None:
            scores = np.where(mask, scores, UNFIT)
        for fence in fences:
            scores = np.where(fence.allowed, scores, UNFIT)
        if not len(scores) or scores[best := scores.argmax()] == UNFIT:
            return None
        candidates = Subset(nodes, lambda: np.flatnonzero(scores != UNFIT))
        if (added := self._by_cluster.score(shape, candidates)) is not None:
            best = candidates.index[(candidates.pick(scores) + added).argmax()]
        return self._cluster.nodes.ordered[best]

    def room(self, shape: Shape, horizon: Horizon) -> Amounts:
        """The most pods of this shape that each node could take, going by its object and its free resources alone."""
        nodes = self._views[horizon]
        return self._how_many(shape, [nodes.free(resource) for resource in shape.request])

    def room_when_empty(self, shape: Shape) -> Amounts:
        """The same, if every pod that can leave had left."""
        nodes = self._views[Horizon.LATER]
        return self._how_many(shape, [nodes.allocatable(name) - nodes.used(Resident(name)) for name in shape.request])

    def obstacles(self, shape: Shape, horizon: Horizon, fences: Sequence[Fence]) -> tuple[Obstacle, ...]:
        nodes = self._views[horizon]
        left = np.ones(len(nodes), np.bool_)
        found = []
        for cause, passes, free in self._checks(shape, nodes, fences):
            if (refused := left & ~passes).any():
                found.append(Obstacle(int(refused.sum()), cause, None if free is None else int(free[refused].max())))
                left &= passes
        return tuple(sorted(found, key=lambda obstacle: -obstacle.nodes))

    def _checks(
        self, shape: Shape, nodes: Nodes, fences: Sequence[Fence]
    ) -> Iterator[tuple[str, Mask, Amounts | None]]:
        """What waiting cannot cure comes first."""

        def filters(rules: Rules, about: Shape) -> Iterator[tuple[str, Mask, None]]:
            return (
                (each.cause, mask, None) for each in rules.filters if (mask := each.passes(about, nodes)) is not None
            )

        yield from filters(self._by_node, shape.base)
        for resource, _ in shape.request.scarce_first():
            yield resource, has_room(shape, nodes, resource), nodes.free(resource)
        yield from filters(self._by_load, shape.base)
        yield from filters(self._by_cluster, shape)
        yield from ((fence.cause, fence.allowed, None) for fence in fences)

    def _how_many(self, shape: Shape, free: list[Amounts]) -> Amounts:
        each = [amounts // min(asked, LARGEST) for amounts, asked in zip(free, shape.request.values(), strict=True)]
        counts: Amounts = np.minimum.reduce(each).clip(0, 2**31) * self._ranking(shape, Horizon.NOW).allowed
        return counts

    def _ranking(self, shape: Shape, horizon: Horizon) -> Ranking:
        if self._nodes_version != self._cluster.nodes.version:
            self._nodes_version = self._cluster.nodes.version
            self._rankings.clear()
        key = (shape.base, horizon)
        if ranking := self._rankings.get(key):
            self._rankings.move_to_end(key)
            return ranking
        if len(self._rankings) >= min(_RANKINGS_KEPT, _SCORES_KEPT // (len(self._views[horizon]) + 1) + 1):
            self._rankings.popitem(last=False)
        ranking = self._rankings[key] = Ranking(self._cluster, *key, self._by_node, self._by_load, self._work)
        return ranking
