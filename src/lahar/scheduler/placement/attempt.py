"""Makes one try at placing a need's pods, and lists the few ways in which a search tries.

Pods are placed one by one, each on its best node, and none is moved again. So the order matters, and so does the node
of the first pod if the others must be near it. A search makes up for that by trying several orders and domains.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import inf
from typing import TypeVar

import numpy as np

from lahar.cluster import Cluster, Horizon, Node, Nodes, Pod, Reason, Shape, State
from lahar.cluster.nodes import Amounts, Classes
from lahar.cluster.transaction import Transaction
from lahar.scheduler.model.constraints import NodeMask, QueueCheck
from lahar.scheduler.model.need import Need, PodKind, PodSet, Shortfall, pods_by_shape
from lahar.scheduler.model.pending_pods import PendingPods
from lahar.scheduler.model.proposal import Assignment
from lahar.scheduler.model.reasons import NoNodeFits, OverShare
from lahar.scheduler.placement.domains import with_the_larger
from lahar.scheduler.placement.placer import Placer

_PODS_BETWEEN_PAUSES = 64


class Attempt:
    """One greedy pass over a need's pod sets, in one order. What it places stands in its transaction."""

    def __init__(
        self,
        cluster: Cluster,
        placer: Placer,
        pending_pods: PendingPods,
        need: Need,
        horizon: Horizon,
        check_queue: QueueCheck,
        masks: Sequence[NodeMask],
    ) -> None:
        self.transaction = cluster.transaction()
        self._placer = placer
        self._pending_pods = pending_pods
        self._need = need
        self._horizon = horizon
        # Without a choice of pods, the queue has been asked about all of them already.
        self._check_queue = check_queue if need.leaves_choice else None
        self._masks = masks
        self._shortfall = Shortfall(need.missing)
        self._taken = Counter[PodKind]()
        self._left: list[int] = []

    def complete(self, pod_sets: Sequence[PodSet]) -> bool:
        """Places pods in this order until the need is met, and returns whether it has been."""
        self._left = [pod_set.pods for pod_set in pod_sets]
        while True:
            before = self._shortfall.pods
            for position, pod_set in enumerate(pod_sets):
                self._left[position] -= self._place(
                    pod_set, min(self._left[position], self._shortfall.wants(pod_set.role))
                )
            # A pod that found no node may find one beside a pod that was placed after it.
            if self._shortfall.pods in (0, before) or len(pod_sets) == 1:
                return not self._shortfall.pods

    def left_behind(self, pod_sets: Sequence[PodSet]) -> list[PodSet]:
        return [
            pod_set
            for pod_set, left in zip(pod_sets, self._left, strict=True)
            if left and self._shortfall.wants(pod_set.role)
        ]

    def reason(self, pod_sets: Sequence[PodSet]) -> Reason:
        """Returns why the pods that are still wanted stayed behind."""
        wanted = [pod_set.shape for pod_set in self.left_behind(pod_sets)]
        refusals = [self._check_queue(shape.charge) if self._check_queue else None for shape in wanted]
        # A job that a share alone holds back must be seen as such, since it may yet borrow.
        if refusal := next((each for each in refusals if isinstance(each, OverShare)), refusals[0]):
            return refusal
        shape, placer = wanted[0], self._placer
        obstacles = placer.obstacles(shape, self._horizon, self._masks)
        # More nodes would not help a pod that a filter fails on.
        return placer.filter_failure(shape) or NoNodeFits(
            self._taken.total(), self._need.size, shape.request, obstacles, placer.stuck_pods(shape)
        )

    def _place(self, pod_set: PodSet, count: int) -> int:
        while count and self._check_queue and self._check_queue(pod_set.shape.charge * count):
            count -= 1
        if not count:
            return 0
        pods = self._pending_pods.next_pods(pod_set, self._taken[pod_set.kind], count)
        state = State.BINDING if self._horizon is Horizon.NOW else State.PROMISED
        placed = 0
        for start in range(0, len(pods), _PODS_BETWEEN_PAUSES):
            if start or self._taken:
                with self.transaction.undone_if_abandoned():
                    self._placer.work.pause()
            if placed == start:
                placed += self._place_some(pods[start : start + _PODS_BETWEEN_PAUSES], pod_set.shape, state)
        self._taken[pod_set.kind] += placed
        return self._shortfall.fill(pod_set.role, placed)

    def _place_some(self, pods: Sequence[Pod], shape: Shape, state: State) -> int:
        placed = self._place_in_steps(pods, shape) if state is State.BINDING else 0
        if placed < len(pods):
            placed += self.transaction.place(pods[placed:], state, lambda: self._choose(shape))
        return placed

    def _place_in_steps(self, pods: Sequence[Pod], shape: Shape) -> int:
        placed = 0
        while placed < len(pods) and (nodes := self._placer.choose_several(shape, len(pods) - placed, self._masks)):
            self.transaction.place_on(pods[placed : placed + len(nodes)], State.BINDING, nodes)
            placed += len(nodes)
        return placed

    def _choose(self, shape: Shape) -> Node | None:
        node = self._placer.choose(shape, Horizon.NOW, self._masks)
        if node is None and self._horizon is Horizon.LATER:
            return self._placer.choose(shape, Horizon.LATER, self._masks)
        return node


T = TypeVar("T")


def in_passes(items: Sequence[T], place: Callable[[T], bool]) -> bool:
    """Returns whether all were placed. One that fails is tried again, as a later one may be the neighbour it needs."""
    while items:
        left = [item for item in items if not place(item)]
        if len(left) == len(items):
            return False
        items = left
    return True


def assign_all(transaction: Transaction, placer: Placer, assignments: Sequence[Assignment], state: State) -> bool:
    """Puts all of these pending pods on their nodes, or none. They need room now only if they are to be bound."""
    horizon = Horizon.NOW if state is State.BINDING else Horizon.LATER

    def place(assignment: Assignment) -> bool:
        placer.work.pause()
        if is_accepted := placer.accepts(assignment.shape, assignment.node, horizon):
            attempt.move(assignment.pod, state, assignment.node)
        return is_accepted

    nodes = {each.pod: each.node for each in assignments if each.shape.allocators}
    # Pods that share a node's devices may fit only if those are chosen for all of them together.
    for gang in ({}, nodes) if len(set(nodes.values())) < len(nodes) else ({},):
        with transaction.nested() as attempt, placer.devices.leaving_room_for(gang):
            if in_passes(assignments, place):
                attempt.commit()
                return True
    return False


def pod_orders(nodes: Nodes, placer: Placer, need: Need) -> Iterator[Sequence[PodSet]]:
    """Yields the orders in which to try a need's pods: as listed, the hardest first, and perhaps the easiest first."""
    yield need.pod_sets
    if len(need.shapes) > 1:
        freedom = {shape: _freedom(nodes, placer, shape) for shape in need.shapes}
        yield sorted(need.pod_sets, key=lambda pod_set: freedom[pod_set.shape])
        if need.leaves_choice:
            yield sorted(need.pod_sets, key=lambda pod_set: freedom[pod_set.shape], reverse=True)


def ways_to_try(
    cluster: Cluster, placer: Placer, need: Need, horizon: Horizon, masks: Sequence[NodeMask]
) -> Iterator[tuple[Sequence[PodSet], Sequence[NodeMask]]]:
    """Yields each order on all the nodes, and then, for pods that must be near each other, each in a few domains."""
    nodes, orders = cluster.view(horizon), []
    for pod_sets in pod_orders(nodes, placer, need):
        orders.append(pod_sets)
        yield pod_sets, ()
    for domain in roomy_domains(placer, need, nodes, partial(placer.counts.room, horizon=horizon), masks):
        for pod_sets in dict.fromkeys(map(tuple, orders)):
            yield pod_sets, [domain]


def _freedom(nodes: Nodes, placer: Placer, shape: Shape) -> tuple[int, float]:
    """Returns a key that is lowest for the hardest pod: the fewest nodes fit it, and it takes the most of one."""
    fitting = placer.counts.room(shape, Horizon.LATER) > 0
    large_enough = fitting if fitting.any() else placer.counts.room_when_empty(shape) > 0
    if not large_enough.any():
        return (0, -inf)
    share = max(amount / np.mean(nodes.allocatable(name)[large_enough]) for name, amount in shape.request.items())
    return (int(fitting.sum()), -float(share))


_DOMAINS_TRIED = 8


def roomy_domains(
    placer: Placer, need: Need, nodes: Nodes, room_of: Callable[[Shape], Amounts], masks: Sequence[NodeMask]
) -> Iterator[NodeMask]:
    """Yields a mask for each of a few domains with room for the pods that must be together, the tightest first."""
    if not any(shape.terms.affinity or shape.allocators for shape in need.shapes):
        return
    pods = pods_by_shape(need.pinned(need.pod_sets).pod_sets)

    def room(shape: Shape) -> Amounts:
        return placer.counts.within(masks, {shape: room_of(shape)})[shape]

    # Pods that must be near others of their own gang go wherever the first of those goes.
    terms = (shape.terms.affinity[0] for shape in pods if shape.terms.affinity)
    if term := next((each for each in terms if any(each.selector in shape.selected_by for shape in pods)), None):
        near = Counter(
            {
                shape: n
                for shape, n in pods.items()
                if term in shape.terms.affinity or term.selector in shape.selected_by
            }
        )
        if near.total() > 1:
            yield from _masks(near, nodes.domains(term.topology_key), room)
    sharing = Counter(
        {shape: n for shape, n in pods.items() if any(each.is_settled_by_first_pod(shape) for each in shape.allocators)}
    )
    if sharing.total() > 1:
        first = next(iter(sharing))
        for allocator in first.allocators:
            if domains := allocator.shared_domains(first):
                yield from _masks(sharing, domains, room)


def _masks(together: Counter[Shape], domains: Classes, room: Callable[[Shape], Amounts]) -> Iterator[NodeMask]:
    places = with_the_larger(together, rooms := {shape: room(shape) for shape in together})
    left_over = np.min([domains.totals(rooms[shape]) - pods for shape, pods in places.items()], axis=0)
    codes = [code for code in np.argsort(left_over, kind="stable") if left_over[code] >= 0]
    # A count does not see every rule, so all the tight domains may turn out too small.
    for code in codes[:_DOMAINS_TRIED] + codes[_DOMAINS_TRIED:][-1:]:
        yield NodeMask("outside the domain that was tried", domains.codes == code, frozenset(together))
