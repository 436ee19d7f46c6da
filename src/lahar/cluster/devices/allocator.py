"""Devices as an allocator: the nodes that have them for a shape, and what victims would free for it."""

from collections.abc import Collection, Hashable, Iterable, Iterator
from functools import partial
from typing import cast

import numpy as np

from lahar.cluster.allocator import Cause, ClaimBinding, Surcharges
from lahar.cluster.devices.allocations import Allocations
from lahar.cluster.devices.demands import Cards, Demand, DemandPart
from lahar.cluster.devices.fits import NO_LIMIT, Fit
from lahar.cluster.devices.ledger import Devices
from lahar.cluster.devices.usage import Use
from lahar.cluster.devices.wording import why_never, why_not_now
from lahar.cluster.node import Horizon, Node
from lahar.cluster.nodes import Amounts, Classes, Mask, Nodes, Scores
from lahar.cluster.pod import Pod, State
from lahar.cluster.shape import Shape
from lahar.lru import LRU
from lahar.objects import vgpu
from lahar.objects.devices import MOST_CONSUMERS
from lahar.objects.resources import NOTHING, Resources

_WORDS_KEPT = 64
_BIND_TIMEOUT = 600.0
"""kube-scheduler waits as long for a device's binding conditions."""


class DeviceAllocator:
    """Answers the scheduler's questions from the ledger of devices. `Allocator` says what each method does."""

    def __init__(self, devices: Devices, nodes: Nodes) -> None:
        self._devices, self._usage, self._nodes = devices, devices.usage, nodes
        self._words: LRU[Hashable, str] = LRU(_WORDS_KEPT)

    @property
    def bind_timeout(self) -> float:
        return _BIND_TIMEOUT

    def serves(self, pod: Pod) -> bool:
        return self._devices.serves(pod)

    def add(self, pod: Pod) -> Iterable[Pod]:
        self._devices.add(pod)
        return ()

    def remove(self, pod: Pod) -> Iterable[Pod]:
        self._devices.remove(pod)
        return ()

    def move(self, pod: Pod, state: State, node: Node | None, restored: Allocations = ()) -> None:
        self._devices.move(pod, state, node, restored)

    def review(self, pod: Pod) -> None:
        self._devices.review(pod)

    def demand_of(self, pod: Pod) -> Demand | None:
        pod_demand = self._devices.pod_demands[pod]
        return None if pod_demand.obstacle else pod_demand.demand

    def unbound_claims(self, pods: Iterable[Pod]) -> tuple[ClaimBinding, ...]:
        return ()

    # These methods say where a shape can go.

    def reach(self, shape: Shape) -> Iterator[tuple[Cause, Mask]]:
        parts, uses = self._devices.split(self._demand(shape))
        for use in uses:
            yield f"away from the devices of its claim {_name(use)}", self._within_reach(use)
        if parts:
            fit = self._fit(parts)
            yield partial(self._worded, fit, None), fit.is_ever_met

    def contention(self, shape: Shape, horizon: Horizon) -> Iterator[tuple[Cause, Mask]]:
        parts, uses = self._devices.split(self._demand(shape))
        for use in uses:
            if cause := self._against_joining(use, horizon):
                yield cause, np.zeros(len(self._nodes), np.bool_)
        if parts:
            fit = self._fit(parts)
            yield partial(self._worded, fit, horizon), fit.room(horizon) > 0

    def most_pods(self, shape: Shape, horizon: Horizon | None) -> Amounts:
        def room_for(parts: list[DemandPart]) -> Amounts:
            if not parts:
                return np.full(len(self._nodes), NO_LIMIT)
            return self._fit(parts).room_when_bare if horizon is None else self._fit(parts).room(horizon)

        parts, uses = self._devices.split(self._demand(shape))
        most = room_for(parts)
        # Only the first pod needs devices for a claim that they all share.
        if any(part.shared for part in parts):
            most = np.where(most > 0, room_for([part for part in parts if not part.shared]), 0)
        for use in uses:
            most = most * self._within_reach(use)
        return most

    def exact_room(self, shape: Shape) -> Amounts | None:
        demand = self._demand(shape)  # A demand with a shared claim never has a fixed charge.
        return fit.room(Horizon.NOW) if demand.is_charge_fixed and (fit := self._fit(demand.parts)).is_counted else None

    def scores(self, shape: Shape, horizon: Horizon) -> Scores | None:
        parts, _ = self._devices.split(self._demand(shape))
        return fit.scores(horizon) if parts and (fit := self._fit(parts)).has_scores else None

    def looks_around(self, shape: Shape) -> bool:
        parts = self._demand(shape).parts
        return any(part.shared for part in parts) or self._fit(parts).is_wide

    def is_settled_by_first_pod(self, shape: Shape) -> bool:
        return any(part.shared for part in self._devices.split(self._demand(shape))[0])

    def shared_domains(self, shape: Shape) -> Classes | None:
        """Returns each node as a domain of its own, unless the shared claims could have devices that several reach."""
        shared = [part for part in self._devices.split(self._demand(shape))[0] if part.shared]
        return Classes.of(range(len(self._nodes))) if shared and not self._fit(shared).is_wide else None

    def competes(self, shape: Shape, other: Shape) -> bool:
        ours, theirs = (self._devices.split(self._demand(each))[0] for each in (shape, other))
        return bool(ours and theirs) and self._fit(ours).competes_with(self._fit(theirs))

    # These methods say what a shape is charged.

    def least_surcharge(self, demand: object) -> Resources:
        return cast(Demand, demand).least

    def surcharges(self, shape: Shape, *, when_bare: bool) -> Surcharges | None:
        demand = self._demand(shape)
        if demand.is_charge_fixed:
            return None
        parts, uses = self._devices.split(demand)
        unpaid = sum((use.charge for use in uses if use.payer is None), NOTHING)
        # The amount will be multiplied by a number of pods, and only one of them pays for a shared claim.
        if when_bare:
            parts, unpaid = [part for part in parts if not part.shared], NOTHING
        if not parts:
            return Surcharges(np.zeros(len(self._nodes), np.intp), [unpaid])
        codes, charges = self._fit(parts).charges(when_bare=when_bare)
        return Surcharges(codes, [unpaid + claimed + requested.beyond(shape.request) for claimed, requested in charges])

    # These methods serve the search for victims.

    def rivals(self, shape: Shape) -> set[Pod]:
        return set()

    def holders(self, shape: Shape, node: Node) -> Iterable[Pod]:
        parts, _ = self._devices.split(self._demand(shape))
        inventory, pods = self._usage.inventory, {pod: None for pod in node.pods if pod.allocations}
        if parts and self._fit(parts).is_wide:
            for use in self._usage.uses.values():
                if any(result.device in inventory.wide for result in use.allocation.results):
                    pods |= dict.fromkeys(use.pods)
        return pods

    def shortage(self, shape: Shape, node: Node, victims: Collection[Pod], pods: int) -> Collection[str]:
        parts, _ = self._devices.split(self._demand(shape))
        if not parts:
            return ()
        fit = self._fit(parts)
        with self._usage.without(victims) as load:
            if fit.answer(node.index, load).room >= (1 if any(part.shared for part in parts) else pods):
                return ()
        if any(isinstance(part.asked, Cards) for part in parts):
            return {vgpu.MEMORY, *fit.resources_on(node.index), *({vgpu.CORES} & shape.charge.keys())}
        return fit.resources_on(node.index)

    def _worded(self, fit: Fit, horizon: Horizon | None, refused: Mask) -> str:
        """Says why these nodes lack the devices. A backlog has thousands of jobs that lack the same ones."""
        key = (fit, horizon, horizon is None or self._usage.position, refused.tobytes())
        if horizon is None:
            return self._words.remember(key, partial(why_never, fit, refused))
        return self._words.remember(key, partial(why_not_now, fit, self._usage.loads[horizon], refused))

    def _demand(self, shape: Shape) -> Demand:
        return cast(Demand, shape.allocators[self])

    def _fit(self, parts: Iterable[DemandPart]) -> Fit:
        return self._devices.fit(tuple([part.asked for part in parts]))

    def _within_reach(self, use: Use) -> Mask:
        """Returns the nodes on which a pod could use the devices that a claim has already."""
        nodes, inventory = self._nodes, self._usage.inventory
        mask = np.ones(len(nodes), np.bool_)
        if (claim := self._devices.catalog.claims.get(use.stored_in or "")) and claim.status.allocation:
            selector = claim.status.allocation.node_selector
            return nodes.matching_any(selector.node_selector_terms) if selector else mask
        for result in use.allocation.results:
            offer = inventory.find(result.device)
            is_remote = offer is not None and not (offer.node or offer.spec.binds_to_node)
            mask &= inventory.reaching(result.device) if is_remote else nodes.named(use.node)
        return mask

    def _against_joining(self, use: Use, horizon: Horizon) -> str | None:
        """Says why no further pod can use a claim that has its devices."""
        claim = self._devices.catalog.claims.get(use.stored_in or "")
        consumers = {each.name for each in claim.status.reserved_for} if claim else set()
        if len(consumers.union(pod.name for pod in use.pods)) >= MOST_CONSUMERS:
            return f"barred while its claim {_name(use)} serves {MOST_CONSUMERS} pods, which is the most"
        if horizon is Horizon.NOW and not use.is_real:
            return f"barred while its claim {_name(use)} waits for its devices to be freed"
        later = self._usage.loads[Horizon.LATER].users
        if not use.counts[Horizon.LATER] and any(result.device in later for result in use.allocation.results):
            return f"barred while the devices of its claim {_name(use)} pass to others"
        return None


def _name(use: Use) -> str:
    return (use.stored_in or use.allocation.claim).partition("/")[2]
