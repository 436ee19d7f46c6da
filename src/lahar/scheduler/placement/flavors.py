"""Keeps a queue's limits where what a pod is charged depends on its node.

A pod that takes any GPU counts against the quota for the model that it gets, and a claim for `All` costs more on a
larger node. Before a search, a queue is asked only about the least charge. So a placement is given a mask that closes
the nodes on which the real charge would be too much. Evictions and reservations must know the charge before any pod
has a node. They go by flavors, as Kueue calls them: sets of nodes on which the whole job would be charged alike.
"""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from lahar.cluster import Cluster, Pod, Queue, Reason, Shape
from lahar.cluster.allocator import Surcharges
from lahar.cluster.nodes import Amounts, Mask
from lahar.framework.policy import Policy
from lahar.lru import LRU
from lahar.objects.devices import CLASS_PREFIX
from lahar.objects.quantity import IN_GROUP, MODEL_PREFIX, depends_on_node
from lahar.objects.resources import NOTHING, Resources
from lahar.scheduler.model.constraints import NodeMask, QueueCheck
from lahar.scheduler.model.need import Need, pods_by_shape

_NEEDS_KEPT = 256


class Flavor(NamedTuple):
    """The nodes on which a job's step would be charged one amount."""

    nodes: Mask
    charge: Resources
    """This is all that its pods would be charged, with their requests."""
    shapes: frozenset[Shape]
    """Only the pods of these shapes are charged by their nodes. The others may go anywhere."""
    recheck: Callable[[Shape], Mask] | None = None
    """For a mix of flavors, this closes the nodes of each once it has its part of the pods."""

    @property
    def mask(self) -> NodeMask:
        return NodeMask("of another model or size than was tried", self.nodes, self.shapes, recheck=self.recheck)


class Flavors:
    """Says what pods would be charged on each node."""

    def __init__(self, cluster: Cluster, policy: Policy, eligible: Callable[[Shape], Mask]) -> None:
        self._cluster, self._policy, self._eligible = cluster, policy, eligible
        self._flavors: LRU[Hashable, list[Flavor]] = LRU(_NEEDS_KEPT)
        self._are_in_shares: tuple[object, bool] | None = None

    def matter_to(self, need: Need) -> bool:
        """Returns whether the charge for any of the need's pods depends on its node."""
        has_rules = bool(self._cluster.label_charges.rules)
        return any((has_rules or shape.allocators) and self._surcharges(shape, when_bare=True) for shape in need.shapes)

    def of(self, need: Need, queue: Queue) -> list[Flavor]:
        """Returns the flavors that the need could have, those in which its queue has room of its own first."""
        if not self.matter_to(need):
            return []
        if any(shape.allocators for shape in need.shapes):
            flavors = self._work_out(need)
        else:
            flavors = self._flavors.remember((need, self._cluster.nodes.version), lambda: self._work_out(need))
        own = self._own_room(queue)
        return sorted(flavors, key=lambda each: not _is_within(each.charge, queue, own)) if own else flavors

    def _work_out(self, need: Need) -> list[Flavor]:
        pods = pods_by_shape(need.pinned(need.pod_sets).pod_sets)
        varying = {shape: each for shape in pods if (each := self._surcharges(shape, when_bare=True))}
        if not varying:
            return []
        # A pod that suits only one model is charged the same in every flavor, and has no say in which there are.
        fixed = {
            shape: amounts.pop() for shape, each in varying.items() if len(amounts := self._possible(shape, each)) == 1
        }
        if len(fixed) < len(varying):
            varying = {shape: each for shape, each in varying.items() if shape not in fixed}
        codes = np.array([np.where(self._eligible(shape), each.codes, -1) for shape, each in varying.items()])
        # A number for each column is much quicker to tell apart than the columns are.
        _, examples, numbers = np.unique(reduce(_paired, codes + 1), return_index=True, return_inverse=True)
        nodes_by_charge: dict[Resources, Mask] = {}
        for number, node in enumerate(examples.tolist()):
            there = {
                shape: each.amounts[code]
                for (shape, each), code in zip(varying.items(), codes[:, node], strict=True)
                if code >= 0
            }
            if there:
                charges = (
                    (shape.request + (fixed | there).get(shape, NOTHING)).at_least(shape.charge) * n
                    for shape, n in pods.items()
                )
                charge = sum(charges, NOTHING)
                nodes_by_charge[charge] = nodes_by_charge.get(charge, False) | (numbers == number)
        flavors = [Flavor(nodes, charge, frozenset(varying)) for charge, nodes in nodes_by_charge.items()]
        return sorted(flavors, key=lambda each: int(each.nodes.argmax()))

    def _possible(self, shape: Shape, surcharges: Surcharges) -> set[Resources]:
        """Returns what the shape could be charged, on the nodes that suit it."""
        codes = surcharges.codes[self._eligible(shape)]
        return {surcharges.amounts[code] for code in np.flatnonzero(np.bincount(codes)).tolist()}

    def for_evictions(self, need: Need, queue: Queue, *, is_reclaim: bool) -> list[Flavor]:
        """Returns the flavors, or none if no limit and no share tells them apart. One search then covers all nodes."""
        flavors = self.of(need, queue)
        if not flavors or (is_reclaim and self.are_in_shares):
            return flavors
        return flavors if any(self._policy.over_limit(queue, each.charge) for each in flavors) else []

    def mixed(self, need: Need, queue: Queue, pods: Sequence[Pod]) -> Flavor | None:
        """Returns a mix in which a gang of equal pods fits its queue's shares of several models, if it takes that."""
        flavors, own = self.of(need, queue), self._own_room(queue)
        if len(need.shapes) > 1 or not own or any(_is_within(each.charge, queue, own) for each in flavors):
            return None
        parts, charge, left = list[tuple[Mask, int]](), NOTHING, need.size
        for flavor in flavors:
            price = Resources((name, amount // need.size) for name, amount in flavor.charge.items())
            models = [name for name in price if name.startswith(MODEL_PREFIX)]
            most = min([(own.get(name, 0) - queue.allocated[name]) // price[name] for name in models], default=0)
            if (taken := min(most, left)) > 0:
                parts.append((flavor.nodes, taken))
                charge, left = charge + price * taken, left - taken
        if left:
            return None

        def still_open(_: Shape | None = None) -> Mask:
            placed = [pod.node.index for pod in pods if pod.node]
            open_nodes: Mask = np.logical_or.reduce([nodes & (nodes[placed].sum() < most) for nodes, most in parts])
            return open_nodes

        return Flavor(still_open(), charge, flavors[0].shapes, still_open)

    @property
    def are_in_shares(self) -> bool:
        """Returns whether any queue states a share of something that is charged by the node."""
        overview = self._policy.overview
        if self._are_in_shares is None or self._are_in_shares[0] is not overview:
            stated = {name for queue in overview.queues for name in (*queue.deserved, *queue.guarantee)}
            self._are_in_shares = (overview, any(map(depends_on_node, stated)))
        return self._are_in_shares[1]

    def within_limits(self, need: Need, queue: Queue) -> NodeMask | None:
        """Returns a mask for the flavors for which the queue has room now, or None if it makes no difference."""
        flavors = self.of(need, queue)
        allowed = [each.nodes for each in flavors if not self._policy.over_limit(queue, each.charge)]
        if len(allowed) == len(flavors):
            return None
        return flavors[0].mask._replace(allowed=np.logical_or.reduce([np.zeros_like(flavors[0].nodes), *allowed]))

    def refusal(self, need: Need, queue: Queue, rooms: Mapping[Shape, Amounts]) -> Reason | None:
        """Returns the limit that keeps the need from the nodes where it has room. `rooms` counts the pods that fit."""
        with_room = np.logical_or.reduce([each > 0 for each in rooms.values()])
        flavors = [each for each in self.of(need, queue) if (each.nodes & with_room).any()]
        flavors.sort(key=lambda each: -np.count_nonzero(each.nodes & with_room))
        charges = [each.charge for each in flavors]
        if len(flavors) > 1 and len(need.shapes) == 1 and need.size > 1:
            charges = [*self._for_the_rest(need.size, queue, flavors, rooms[need.shapes[0]]), *charges]
        return next(filter(None, (self._policy.over_limit(queue, charge) for charge in charges)), None)

    def _for_the_rest(self, pods: int, queue: Queue, flavors: Sequence[Flavor], room: Amounts) -> Iterator[Resources]:
        """Yields each flavor's charge for those of a gang's equal pods that the other flavors cannot take."""
        prices = [Resources((name, amount // pods) for name, amount in each.charge.items()) for each in flavors]
        fitting = [int(room[each.nodes].clip(max=pods).sum()) for each in flavors]

        def most(price: Resources, fit: int) -> int:
            counts = range(1, min(fit, pods) + 1)
            return bisect_left(counts, True, key=lambda count: bool(self._policy.over_limit(queue, price * count)))

        allowed = list(map(most, prices, fitting))
        for price, fit, own in zip(prices, fitting, allowed, strict=True):
            if own < (rest := min(pods - (sum(allowed) - own), fit)):
                yield price * rest

    def full_classes(self, need: Need, queue: Queue) -> set[str]:
        """Returns the device classes that the need could do without, and in which it might pass a limit."""
        most: dict[str, int] = {}
        for shape in need.shapes:
            if shape.allocators and (surcharges := self._surcharges(shape, when_bare=False)):
                # A pod may leave its first choice to another of its gang, and so take a device of any other class.
                others = Resources({CLASS_PREFIX + name: 1 for name in self._cluster.devices.catalog.classes})
                for name, amount in (each for amounts in (others, *surcharges.amounts) for each in amounts.items()):
                    if name.startswith(CLASS_PREFIX) and IN_GROUP not in name and name not in need.least:
                        most[name] = max(most.get(name, 0), amount * need.size)
        return {name for name, amount in most.items() if self._policy.over_limit(queue, Resources({name: amount}))}

    def limit_mask(self, need: Need, over_limit: QueueCheck) -> NodeMask:
        """Returns a mask for a placement. Pods are charged as they are placed, so each is judged after the last."""

        def explain(shape: Shape, refused: Mask) -> str:
            surcharges = self._surcharges(shape, when_bare=False)
            assert surcharges
            return (
                f"beyond a limit ({over_limit(shape.request + surcharges.amounts[surcharges.codes[refused.argmax()]])})"
            )

        mask = self._mask(need, "beyond a limit of its queue", lambda charge: not over_limit(charge))
        return mask._replace(explain=explain)

    def own_room_mask(self, need: Need, queue: Queue) -> NodeMask | None:
        """Returns a mask for the models in which the queue has room of its own, unless it has a share in none."""
        if not (own := self._own_room(queue)):
            return None
        return self._mask(need, "of a model that its queue would borrow", lambda charge: _is_within(charge, queue, own))

    def _mask(self, need: Need, cause: str, allows: Callable[[Resources], bool]) -> NodeMask:
        everywhere = np.ones(len(self._cluster.nodes.ordered), np.bool_)

        def verdicts(shape: Shape, surcharges: Surcharges, pods: int) -> list[bool]:
            return [allows((shape.request + amounts) * pods) for amounts in surcharges.amounts]

        def allowed(shape: Shape) -> Mask:
            surcharges = self._surcharges(shape, when_bare=False)
            return np.array(verdicts(shape, surcharges, 1))[surcharges.codes] if surcharges else everywhere

        # Mostly a node would take all of the pods or not one, and then nothing need be judged again after each.
        shape = need.shapes[0]
        if len(need.shapes) == 1 and not shape.allocators and (surcharges := self._surcharges(shape, when_bare=False)):
            for_one = verdicts(shape, surcharges, 1)
            if need.size == 1 or for_one == verdicts(shape, surcharges, need.size):
                return NodeMask(cause, np.array(for_one)[surcharges.codes])
        return NodeMask(cause, everywhere, recheck=allowed)

    def _own_room(self, queue: Queue) -> Mapping[str, int]:
        own = queue.guarantee.at_least(self._policy.deserved(queue) or {})
        return {name: amount for name, amount in own.items() if amount and name.startswith(MODEL_PREFIX)}

    def _surcharges(self, shape: Shape, *, when_bare: bool) -> Surcharges | None:
        by_label = self._cluster.label_charges.surcharges(shape.request, shape.surcharge)
        if not shape.allocators:
            return by_label
        found: Sequence[Surcharges | None] = [each.surcharges(shape, when_bare=when_bare) for each in shape.allocators]
        if by_label and not any(found):
            return by_label._replace(amounts=[each + shape.surcharge for each in by_label.amounts])
        parts = list(filter(None, (by_label, *found)))
        return reduce(Surcharges.plus, parts) if parts else None


def _paired(one: Amounts, other: Amounts) -> Amounts:
    return np.unique(one, return_inverse=True)[1] * (int(other.max(initial=0)) + 1) + other


def _is_within(charge: Resources, queue: Queue, own: Mapping[str, int]) -> bool:
    """Returns whether the charge is for some model, and fits what the queue has of its own in each."""
    models = [name for name in charge if name.startswith(MODEL_PREFIX)]
    return bool(models) and all(queue.allocated[name] + charge[name] <= own.get(name, 0) for name in models)
