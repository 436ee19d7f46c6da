"""Finds nodes for a gang when placing each pod on its best node has failed.

Scores spread pods, and so can take the one node that a later pod needed. This search minds no score. It packs, takes
pods back when it is stuck, and tries every arrangement that a count does not rule out. That is exact for a small gang.
For a large one it ends after a fixed number of steps, so a `False` from it is not always a proof.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lahar.cluster import Cluster, Horizon, Node, Shape, State
from lahar.cluster.job import Subgroup
from lahar.cluster.node import LARGEST
from lahar.cluster.nodes import Amounts, Mask
from lahar.cluster.transaction import Transaction
from lahar.objects.resources import NOTHING, dominant_share
from lahar.scheduler.model.constraints import NodeMask, QueueCheck
from lahar.scheduler.model.need import Need, PodKind, PodSet, Shortfall, TopologyConstraint
from lahar.scheduler.model.pending_pods import PendingPods
from lahar.scheduler.model.proposal import Assignment
from lahar.scheduler.placement.domains import allowed
from lahar.scheduler.placement.placer import Placer

MOST_KINDS = 32
"""A step counts the room for every kind of pod, so a gang with more kinds than this is not searched for."""
_STEPS_FOR_A_GANG = 3000
_STEPS_FOR_A_CYCLE = 6000


class Steps:
    """Bounds the exact searches of one cycle, for nodes and for victims, so that hard gangs stall nobody.

    If the steps run out, the searches that have failed sit out the next cycles, until the others have had their turns.
    """

    def __init__(self) -> None:
        self.left = _STEPS_FOR_A_CYCLE
        self._sitting_out: set[Hashable] = set()
        self._failed: set[Hashable] = set()
        self._is_anybody_short = False

    def renew(self) -> None:
        self._sitting_out = self._sitting_out | self._failed if self.are_owed else set()
        self.left, self._failed, self._is_anybody_short = _STEPS_FOR_A_CYCLE, set(), False

    def allowed_for(self, search: Hashable) -> int:
        return 0 if search in self._sitting_out else max(min(_STEPS_FOR_A_GANG, self.left), 0)

    def note_failure(self, search: Hashable, allowed: int, *, has_run_out: bool) -> None:
        """Notes a search that found nothing. It has had its turn, unless it ran out of too small an allowance."""
        if search in self._sitting_out or search in self._failed:
            return
        if has_run_out and allowed < _STEPS_FOR_A_GANG:
            self._is_anybody_short = True
        else:
            self._failed.add(search)

    @property
    def are_owed(self) -> bool:
        """Returns whether some search was cut short, and would get further in another cycle."""
        return self._is_anybody_short and bool(self._failed)

    @property
    def are_plenty(self) -> bool:
        """This is false once the rest should go to starts that would be missed, and not to better victims."""
        return self.left > _STEPS_FOR_A_GANG


def is_worth_backtracking(placer: Placer, need: Need) -> bool:
    """Returns False if one greedy pass places the need whenever anything can, or if the need is too varied."""
    if need.size < 2 or len({pod_set.kind for pod_set in need.pod_sets}) > MOST_KINDS:
        return False
    if len(need.shapes) > 1 or len({(part.lacking, part.topology_constraint) for part in need.parts}) > 1:
        return True
    # Equal pods can stand in each other's way only by affinity, by rules about two topologies that cut across, or by
    # their choice of devices.
    shape = need.shapes[0]
    if placer.devices.has_choice(shape):
        return True
    keys = placer.counts.wide_topologies(shape)
    return bool(shape.terms.affinity) or len(keys) + bool(need.parts and keys) > 1


class Backtracking:
    """One search for one need. If the need has subgroups, it must leave no choice among them."""

    def __init__(
        self,
        cluster: Cluster,
        placer: Placer,
        pending_pods: PendingPods,
        need: Need,
        horizon: Horizon,
        masks: Sequence[NodeMask],
        steps: Steps,
    ) -> None:
        self._cluster, self._placer, self._nodes = cluster, placer, cluster.view(horizon)
        self._pending_pods, self._need, self._horizon, self._masks, self._steps = (
            pending_pods,
            need,
            horizon,
            masks,
            steps,
        )
        self._listed = Counter[PodKind]()
        for pod_set in need.pod_sets:
            self._listed[pod_set.kind] += pod_set.pods
        self._resources = sorted({name for shape in need.shapes for name in shape.request})
        self._requests = {
            shape: np.array([[min(shape.request[name], LARGEST)] for name in self._resources]) for shape in need.shapes
        }
        self._placed: list[tuple[PodKind, Assignment]] = []
        self._taken = Counter[PodKind]()
        self._within_limits: dict[TopologyConstraint, Mask] = {}
        self._counted = 0

    def place(
        self,
        transaction: Transaction,
        state: State,
        check_queue: QueueCheck | None = None,
        costs: Amounts | None = None,
    ) -> list[Assignment] | None:
        """Places the pods in the transaction, or leaves it as it was. Nodes with lower `costs` are tried first."""
        # One pass from the first pod to the last is always allowed, however many steps others have used.
        one_pass = (self._need.size + 1) * len(self._listed)
        most = one_pass + (steps := self._steps.allowed_for(self._need))
        dead_ends: set[Hashable] = set()
        choices = [self._choices(check_queue, costs)]
        while choices and self._counted <= most:
            self._placer.work.pause()
            if (choice := next(choices[-1], None)) is None:
                choices.pop()
                dead_ends.add(self._arrangement())
                self._take_back(transaction, len(choices) - 1)
                continue
            kind, node = choice
            [pod] = self._pending_pods.next_pods(PodSet(kind[0], kind[1], 1, kind[2]), self._taken[kind], 1)
            self._placed.append((kind, Assignment(pod, kind[0], node)))
            self._taken[kind] += 1
            if dead_ends and self._arrangement() in dead_ends:
                self._taken[self._placed.pop()[0]] -= 1
                continue
            transaction.move(pod, state, node)
            if not self._shortfall().pods:
                break
            choices.append(self._choices(check_queue, costs))
        self._steps.left -= max(self._counted - one_pass, 0)
        if self._shortfall().pods:
            self._take_back(transaction, 0)
            if state is not State.TENTATIVE and self._counted > one_pass:
                self._steps.note_failure(self._need, steps, has_run_out=bool(choices))
            return None
        return [assignment for _, assignment in self._placed]

    def _take_back(self, transaction: Transaction, kept: int) -> None:
        while len(self._placed) > max(kept, 0):
            kind, assignment = self._placed.pop()
            self._taken[kind] -= 1
            transaction.revert([assignment.pod])

    def _arrangement(self) -> Hashable:
        """Returns which kinds of pod stand on which nodes, whatever the order in which they came."""
        return frozenset(Counter((kind, assignment.node) for kind, assignment in self._placed).items())

    def _shortfall(self) -> Shortfall:
        shortfall = Shortfall(self._need.missing)
        for (_, role, _), pods in self._taken.items():
            shortfall.fill(role, pods)
        return shortfall

    def _choices(self, check_queue: QueueCheck | None, costs: Amounts | None) -> Iterator[tuple[PodKind, Node]]:
        """Yields each way to place one more pod, the most promising first. Of equal nodes it yields only one."""
        if (first := next(self._ranked(check_queue, costs), None)) is None:
            return
        yield first
        # Most first choices hold. So the arrays are not kept meanwhile, and are worked out again only now.
        seen: set[Hashable] = set()
        traits = self._node_traits()
        for kind, node in list(self._ranked(check_queue, costs)):
            if (key := (kind, traits[:, node.index].tobytes())) not in seen:
                seen.add(key)
                if (kind, node) != first:
                    yield kind, node

    def _ranked(self, check_queue: QueueCheck | None, costs: Amounts | None) -> Iterator[tuple[PodKind, Node]]:
        shortfall = self._shortfall()
        left = {kind: pods for kind, pods in (self._listed - self._taken).items() if shortfall.wants(kind[1])}
        self._counted += len(left)
        takers = {kind: self._takers(kind) for kind in left}
        room = {kind: self._room(kind, takers[kind], left) for kind in left}
        free = np.array([self._nodes.free(name) for name in self._resources])
        if not self._could_hold(left, room, free, shortfall):
            return
        for kind in self._next_kinds(left, room):
            if check_queue and check_queue(kind[0].charge):
                continue
            nodes = np.flatnonzero(takers[kind])
            after = free[:, nodes] - self._requests[kind[0]]
            # The best node is the one that costs the other pods least of their room, and then the tightest.
            lost = np.zeros(len(nodes))
            for other, places in room.items():
                if other != kind and (total := places.sum()):
                    lost += np.maximum(places[nodes] - self._held_by(after, other[0]), 0) * left[other] / total
            keys = [self._held_by(after, kind[0]), lost, *([] if costs is None else [costs[nodes]])]
            yield from ((kind, self._cluster.nodes.ordered[index]) for index in nodes[np.lexsort(keys)].tolist())

    def _next_kinds(self, left: dict[PodKind, int], room: dict[PodKind, Amounts]) -> list[PodKind]:
        """Returns the kinds to try next, the hardest first. One is enough if it makes no difference when it comes."""
        total = self._cluster.nodes.total
        kinds = sorted(left, key=lambda kind: (np.count_nonzero(room[kind]), -dominant_share(kind[0].request, total)))
        if self._need.leaves_choice:
            return kinds
        return [kind for kind in kinds if not self._minds_order(kind[0])][:1] or kinds

    def _minds_order(self, shape: Shape) -> bool:
        """Returns whether it can matter if such a pod is placed before the gang's other pods, or after them."""
        if shape.terms.affinity or shape.terms.required_spread or not self._placer.goes_by_terms:
            return True
        for other in self._need.shapes:
            drawn_together = (term.selector for term in other.terms.affinity if term.selector in other.selected_by)
            if not shape.selected_by.isdisjoint(
                [*drawn_together, *(each.selector for each in other.terms.required_spread)]
            ):
                return True
        return False

    def _takers(self, kind: PodKind) -> Mask:
        return self._placer.takers(kind[0], self._horizon, self._masks) & self._near_enough(kind)

    def _room(self, kind: PodKind, takers: Mask, left: dict[PodKind, int]) -> Amounts:
        """Returns the most such pods that each node could take, now or once more of the gang has been placed."""
        shape, counts = kind[0], self._placer.counts
        room = counts.within(self._masks, {shape: counts.room(shape, self._horizon)})[shape]
        awaited = {term.selector for term in shape.terms.affinity}
        may_open = any(other is not shape and awaited & other.selected_by for other, _, _ in left)
        if may_open or shape.terms.required_spread or not self._placer.goes_by_terms:
            return room * self._near_enough(kind)
        return room * takers

    def _could_hold(
        self, left: dict[PodKind, int], room: dict[PodKind, Amounts], free: Amounts, shortfall: Shortfall
    ) -> bool:
        """Returns False if a count shows that the pods which are left cannot make up the need."""
        most = {kind: min(pods, self._placer.counts.most_pods(kind[0], room[kind])) for kind, pods in left.items()}
        if shortfall.of_use(PodSet(kind[0], kind[1], pods) for kind, pods in most.items()) < shortfall.pods:
            return False
        if self._need.leaves_choice:
            return True
        asked = sum((kind[0].request * pods for kind, pods in left.items()), NOTHING)
        usable = np.logical_or.reduce([places > 0 for places in room.values()])
        there = np.maximum(free[:, usable], 0).sum(axis=1, dtype=np.float64).tolist()
        return all(float(asked[name]) <= amount for name, amount in zip(self._resources, there, strict=True))

    def _held_by(self, free: Amounts, shape: Shape) -> Amounts:
        request = self._requests[shape]
        is_asked = request[:, 0] > 0
        held: Amounts = np.maximum((free[is_asked] // request[is_asked]).min(axis=0), 0)
        return held

    def _near_enough(self, kind: PodKind) -> Mask:
        """Returns the nodes that the network topology of the job, and that of the pod's subgroup, still allow."""
        network, subgroup = self._placer.counts.network, kind[2]
        nodes = np.ones(len(self._nodes), np.bool_)
        limits: dict[Subgroup | None, TopologyConstraint | None] = {None: self._need.topology_constraint}
        limits |= {part.subgroup: part.topology_constraint for part in self._need.parts if part.subgroup == subgroup}
        for of, constraint in limits.items():
            if constraint and constraint.topology.is_limit:
                used = [assignment.node for placed, assignment in self._placed if of is None or placed[2] == of]
                tied = constraint._replace(occupied=constraint.occupied.union(used), waiting=())
                if tied not in self._within_limits:
                    self._within_limits[tied] = network.mask(*allowed(network, tied, only_widest=True).nonzero()[0])
                nodes &= self._within_limits[tied]
        return nodes

    def _node_traits(self) -> Amounts:
        """Returns a column for each node. Two nodes with equal columns are the same to this gang."""
        nodes, shapes = self._nodes, self._need.shapes
        if any(shape.allocators for shape in shapes) or any(each.explain and each.recheck for each in self._masks):
            return np.arange(len(nodes))[None, :]
        rows: list[NDArray[Any]] = [nodes.free(name) for name in self._resources]
        rows += [self._placer.takers(shape, self._horizon, self._masks) for shape in shapes]
        rows += [self._placer.eligible(shape) for shape in shapes]
        rows += [nodes.pods_matching(selector) for shape in shapes for selector in shape.terms.selectors]
        rows += [nodes.domains(key).codes for shape in shapes for key in self._placer.counts.wide_topologies(shape)]
        return np.array([*rows, *(self._placer.counts.network.homes if self._need.has_layout else ())], np.int64)
