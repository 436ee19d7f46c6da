"""Keeps each shape's score on every node between pods, and refreshes it only where a node's load has changed."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lahar.cluster import Cluster, Horizon, Nodes, Shape
from lahar.cluster.node import LARGEST
from lahar.cluster.nodes import Amounts, Mask, Scores, Subset, Supposed
from lahar.cluster.shape import NodeRules
from lahar.framework.answers import Depends, Filter, Scorer
from lahar.framework.policy import Policy
from lahar.lru import LRU
from lahar.scheduler.model.work import Work

UNFIT = -np.inf

_SCORES_KEPT = 4_000_000
"""All rankings together keep no more scores than this, at 16 bytes each."""
_RANKINGS_KEPT = 2000

# Scoring a few hundred nodes costs NumPy little more than scoring one. So when pods of one shape come in a run,
# the best nodes are scored for the next several pods in one go, and most placements then need no scoring at all.
_NODES_AHEAD = 64
_PODS_AHEAD = 8
_MORE = np.tile(np.arange(_PODS_AHEAD, -1, -1), 2 * _NODES_AHEAD)
_RANKINGS_AHEAD = 32
"""Only so many rankings, those used last, keep the scores that they have worked out ahead."""

_FEW = 3
"""If fewer than one node in so many would take a pod, picking those out is cheaper than scoring all."""


class Rules:
    """Holds the filters and scorers that depend on one thing: the node's object, its load, or the whole cluster."""

    def __init__(self, depends: Depends, filters: Sequence[Filter], scorers: Sequence[Scorer]) -> None:
        self.filters = [rule for rule in filters if rule.depends is depends]
        self.scorers = [rule for rule in scorers if rule.depends is depends]
        self._depends = depends

    def that_apply(self, shape: Shape, nodes: Nodes) -> "Rules":
        filters = [rule for rule in self.filters if not rule.applies or rule.applies(shape, nodes)]
        scorers = [rule for rule in self.scorers if not rule.applies or rule.applies(shape, nodes)]
        return Rules(self._depends, filters, scorers)

    def mask(self, shape: Shape, nodes: Nodes) -> Mask | None:
        """Returns the nodes that pass every filter, or None if no filter has anything to say."""
        mask = None
        for rule in self.filters:
            if (passes := rule.passes(shape, nodes)) is not None:
                mask = passes if mask is None else mask & passes
        return mask

    def score(self, shape: Shape, nodes: Nodes) -> Scores | None:
        """Returns the weighted sum of the scores, or None if no scorer has anything to say."""
        total = None
        for rule in self.scorers:
            if (scores := rule.score(shape, nodes)) is not None:
                scores = scores if rule.weight == 1 else scores * rule.weight
                total = scores if total is None else total + scores
        return total


def has_room(shape: Shape, nodes: Nodes, resource: str) -> Mask:
    return nodes.free(resource) >= min(shape.request[resource], LARGEST)


class Ranking:
    """Holds one shape's score on every node, by the rules that depend on that node alone."""

    def __init__(
        self, cluster: Cluster, shape: Shape, horizon: Horizon, by_node: Rules, by_load: Rules, work: Work
    ) -> None:
        self._work = work
        self._table = cluster.nodes
        self._nodes = cluster.view(horizon)
        self._shape, self._plain = shape, shape.plain
        self._by_load = by_load
        self._fixed = by_node.score(shape, self._nodes)
        allowed = by_node.mask(shape, self._nodes)
        self.allowed: Mask = np.ones(len(self._nodes), np.bool_) if allowed is None else allowed
        """These nodes would do if they had room."""
        self._scores: Scores = np.empty(0)
        self._ahead: dict[int, list[float]] = {}
        """For some nodes, this lists the score after each further pod of this shape, the soonest last."""
        self._is_ahead = np.zeros(len(self._nodes), np.bool_)
        """These are the nodes whose lists have not run out."""
        self._position = -1

    def scores(self, likely: Mask | None = None) -> Scores:
        """Returns every node's score, or UNFIT. If the next pods are `likely` to go to some nodes, it looks ahead
        there.
        """
        changes = self._table.changes_since(self._position)
        self._position = self._table.position
        if changes is None or len(changes) > _NODES_AHEAD + len(self.allowed) // 4:
            self._scores = self._score_all()
            self.forget_ahead()
            self._work.full_scorings += 1
            return self._scores
        stale = set()
        for index, added in changes:
            if added is self._plain and (ladder := self._ahead.get(index)):
                self._scores[index] = ladder.pop()
                if not ladder:
                    self._is_ahead[index] = False
            else:
                self._ahead.pop(index, None)
                stale.add(index)
        if stale:
            touched = np.fromiter(stale, np.intp, len(stale))
            self._is_ahead[touched] = False
            if changes[-1][1] is self._plain and len(stale) <= _NODES_AHEAD:
                self._look_ahead(np.concatenate((touched, self._next_in_line(likely))))
            else:
                self._scores[touched] = self._score(Subset(self._nodes, lambda: touched))
        return self._scores

    def next_best(self, pods: int, room: Amounts | None = None) -> list[int]:
        """Returns the best node for each of some pods in turn, as far as scores have been worked out ahead.

        If `room` is given, no node gets more pods than that.
        """
        among = None if room is None else room > 0
        scores = self.scores().copy() if among is None else np.where(among, self.scores(among), UNFIT)
        chosen, taken = list[int](), dict[int, int]()
        while len(chosen) < pods and len(scores) and scores[best := int(scores.argmax())] != UNFIT:
            if not chosen and pods > 1 and not self._ahead.get(best):
                self._look_ahead(self._next_in_line(among))
            chosen.append(best)
            depth = taken[best] = taken.get(best, 0) + 1
            if room is not None and depth >= room[best]:
                scores[best] = UNFIT
            elif depth > len(ladder := self._ahead.get(best, ())):
                break
            else:
                scores[best] = ladder[-depth]
        return chosen

    def forget_ahead(self) -> None:
        self._ahead.clear()
        self._is_ahead.fill(False)

    def _look_ahead(self, nodes: NDArray[np.intp]) -> None:
        more = _MORE[: len(nodes) * (_PODS_AHEAD + 1)]
        supposed = Supposed(self._nodes, nodes.repeat(_PODS_AHEAD + 1), self._shape, more)
        ladders = self._score(supposed).reshape(len(nodes), -1)
        self._scores[nodes] = ladders[:, -1]
        self._ahead.update(zip(nodes.tolist(), ladders[:, :-1].tolist(), strict=True))
        self._is_ahead[nodes] = True

    def _next_in_line(self, among: Mask | None = None) -> NDArray[np.intp]:
        """Returns the best nodes that fit and have no scores ahead. Ties go to the first, as when a node is chosen.

        Rules about other pods may send each pod elsewhere than the last, so every look ahead covers new nodes.
        """
        is_wanted = (self._scores != UNFIT) & ~self._is_ahead
        nodes: NDArray[np.intp] = (is_wanted if among is None else is_wanted & among).nonzero()[0]
        if len(nodes) <= _NODES_AHEAD:
            return nodes
        scores = self._scores[nodes]
        last = np.partition(scores, -_NODES_AHEAD)[-_NODES_AHEAD]
        return np.concatenate((nodes[scores > last], nodes[scores == last]))[:_NODES_AHEAD]

    def _score_all(self) -> Scores:
        """Returns every node's score. A pod that is pinned, or that meets a full cluster, costs only its few nodes."""
        likely = self.allowed if _are_few(self.allowed) else self._fits(self._nodes)
        if not _are_few(likely):
            return self._by_rules(self._nodes, likely)
        scores, few = np.full(len(likely), UNFIT), likely.nonzero()[0]
        if len(few):
            scores[few] = self._score(Subset(self._nodes, lambda: few))
        return scores

    def _score(self, nodes: Nodes) -> Scores:
        return self._by_rules(nodes, self._fits(nodes))

    def _fits(self, nodes: Nodes) -> Mask:
        fits = nodes.pick(self.allowed)
        for resource in self._shape.request:
            fits = fits & has_room(self._shape, nodes, resource)
        return fits

    def _by_rules(self, nodes: Nodes, fits: Mask) -> Scores:
        self._work.nodes_scored += len(fits)
        scores, passes = self._by_load.score(self._shape, nodes), self._by_load.mask(self._shape, nodes)
        if self._fixed is not None:
            scores = nodes.pick(self._fixed) if scores is None else nodes.pick(self._fixed) + scores
        return np.where(fits if passes is None else fits & passes, 0.0 if scores is None else scores, UNFIT)


def _are_few(nodes: Mask) -> bool:
    return bool(np.count_nonzero(nodes) * _FEW <= len(nodes))


class Rankings:
    """Sorts the plugins' filters and scorers by what they depend on, and keeps the rankings of recent shapes."""

    def __init__(self, cluster: Cluster, policy: Policy, work: Work) -> None:
        self.by_node = Rules(Depends.NODE, policy.filters, policy.scorers)
        self.by_load = Rules(Depends.LOAD, policy.filters, policy.scorers)
        self.by_cluster = Rules(Depends.CLUSTER, policy.filters, policy.scorers)
        self._outside_domains = Rules(
            Depends.CLUSTER, policy.filters, [*policy.scorers, *policy.scorers_without_topology]
        )
        self.ignore_size = all(rule.ignores_size for rule in self.by_node.filters)
        """This says whether shapes with the same `node_rules` are allowed on the same nodes."""
        self._allowed: LRU[NodeRules, Mask] = LRU(_RANKINGS_KEPT)
        self._cluster, self._work = cluster, work
        self._rankings: LRU[tuple[Shape, Horizon], Ranking] = LRU(_RANKINGS_KEPT)
        self._recent: LRU[Ranking, None] = LRU(_RANKINGS_AHEAD, on_drop=lambda ranking, _: ranking.forget_ahead())
        self._around: LRU[tuple[Shape, bool], Rules] = LRU(_RANKINGS_KEPT)
        self._nodes_version = cluster.nodes.version

    def of(self, shape: Shape, horizon: Horizon) -> Ranking:
        """Returns the shape's ranking. All rankings are dropped when a node's object changes."""
        self._follow_nodes()
        key = (shape.base, horizon)
        if ranking := self._rankings.get(key):
            self._rankings.move_to_end(key)
            return ranking
        self._rankings.limit = min(_RANKINGS_KEPT, _SCORES_KEPT // (len(self._cluster.view(horizon)) + 1) + 1)
        return self._rankings.put(key, Ranking(self._cluster, *key, self.by_node, self.by_load, self._work))

    def for_placing(self, shape: Shape, horizon: Horizon) -> Ranking:
        """Returns the shape's ranking, and lets it keep what it works out ahead for a while."""
        ranking = self.of(shape, horizon)
        self._recent.put(ranking, None)
        return ranking

    def allowed(self, shape: Shape) -> Mask:
        """Returns the nodes that would do for the shape if they had room."""
        if not self.ignore_size:
            return self.of(shape, Horizon.NOW).allowed
        self._follow_nodes()
        if (allowed := self._allowed.get(shape.base.node_rules)) is None:
            nodes = self._cluster.view(Horizon.NOW)
            mask = self.by_node.mask(shape.base, nodes)
            allowed = self._allowed.put(shape.base.node_rules, np.ones(len(nodes), np.bool_) if mask is None else mask)
        return allowed

    def has(self, shape: Shape) -> bool:
        return (shape.base, Horizon.NOW) in self._rankings or (shape.base, Horizon.LATER) in self._rankings

    def rules_around(self, shape: Shape, *, in_domain: bool) -> Rules:
        """Returns the rules that look at other nodes' pods, and that may have something to say of this shape."""
        if known := self._around.get((shape, in_domain)):
            return known
        rules = self.by_cluster if in_domain else self._outside_domains
        return self._around.put((shape, in_domain), rules.that_apply(shape, self._cluster.view(Horizon.NOW)))

    def _follow_nodes(self) -> None:
        if self._nodes_version != self._cluster.nodes.version:
            self._nodes_version = self._cluster.nodes.version
            for cache in (self._rankings, self._recent, self._around, self._allowed):
                cache.clear()
