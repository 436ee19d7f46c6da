"""Which domains could hold a need, for all domains at once. A no is a proof, and a yes is worth a try."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import permutations

import numpy as np

from lahar.cluster import Shape
from lahar.cluster.network import ABOVE_ALL, Network
from lahar.cluster.nodes import Amounts, Mask
from lahar.objects.volcano import NetworkTopology
from lahar.scheduler.model.need import Need, PodSet, TopologyConstraint, pods_by_shape

Room = Mapping[Shape, Amounts]
"""How many pods of each shape each node could take."""

_SHAPES_COMPARED = 8


def limit_of(network: Network, topology: NetworkTopology) -> int | None:
    """The highest tier that may be spanned. None if it is given by a name that no tier has."""
    if not topology.is_limit:
        return ABOVE_ALL
    number = topology.highest_tier_allowed
    return network.tiers_by_name.get(topology.highest_tier_name) if number is None else number


def allowed(network: Network, topology_constraint: TopologyConstraint | None, *, only_widest: bool = False) -> Mask:
    """The domains within the limit that have all the nodes on which its pods are already."""
    limit = limit_of(network, topology_constraint.topology) if topology_constraint else ABOVE_ALL
    if limit is None:
        return np.zeros(len(network.domains), np.bool_)
    within: Mask = network.widest(limit) if only_widest else network.tiers <= limit
    occupied = topology_constraint.places if topology_constraint else []
    return within & (network.count_of(occupied) == len(occupied)) if occupied else within


def holding(network: Network, need: Need, room: Room) -> Mask:
    """The domains with room for enough of its pods, whatever its limits and those of its subgroups."""
    totals = totals_of(network, room)
    holds: Mask = pods_held(need.pod_sets, totals) >= need.fewest
    for role, pods in need.missing:
        if isinstance(role, str):
            holds &= pods_held([pod_set for pod_set in need.pod_sets if pod_set.role == role], totals) >= pods
    if len(room) > 1 and not need.leaves_choice:
        for shape, pods in _with_the_larger(pods_by_shape(need.pod_sets), room).items():
            holds &= totals[shape] >= pods
    return holds


def roomy(network: Network, need: Need, room: Room, domains: Iterable[int]) -> Iterator[int]:
    """Those of the domains that have room for its subgroups too, each in a domain of its own."""
    for domain in domains:
        mask = network.mask(domain) if need.parts else None
        if mask is None or need.choice(usable_pod_sets(network, need, {shape: room[shape] * mask for shape in room})):
            yield domain


def possible(network: Network, need: Need, room: Room) -> Iterator[int]:
    """The widest domains that it may use and that could hold it."""
    domains = allowed(network, need.topology_constraint, only_widest=True) & holding(network, need, room)
    return roomy(network, need, room, np.flatnonzero(domains).tolist())


def usable_pod_sets(network: Network, need: Need, room: Room) -> list[PodSet]:
    """Without the pods for which there is no room: of equal subgroups, as many are kept as their domains could hold."""
    totals = totals_of(network, room)
    by_subgroup = need.pod_sets_by_subgroup
    usable = {pod_set for pod_set in by_subgroup.get(None, ()) if totals[pod_set.shape][-1]}
    vacant: dict[Hashable, int] = {}
    for part in need.parts:
        pod_sets, topology_constraint = by_subgroup[part.subgroup], part.topology_constraint
        domains = allowed(network, topology_constraint, only_widest=True)
        kind = (tuple([pod_set[:3] for pod_set in pod_sets]), part.lacking, topology_constraint)
        if kind not in vacant:
            vacant[kind] = int(_copies_held(pod_sets, max(part.lacking, 1), totals)[domains].sum())
        if vacant[kind]:
            vacant[kind] -= 1
            usable.update(pod_set for pod_set in pod_sets if totals[pod_set.shape][domains].any())
    return [pod_set for pod_set in need.pod_sets if pod_set in usable]


def totals_of(network: Network, room: Room) -> Room:
    return {shape: network.totals(counts) for shape, counts in room.items()}


def pods_held(pod_sets: Iterable[PodSet], totals: Room) -> Amounts:
    """The most of these pods that each domain could hold."""
    held = np.zeros_like(next(iter(totals.values())))
    for shape, pods in pods_by_shape(pod_sets).items():
        held += np.minimum(totals[shape], pods)
    return held


def _copies_held(pod_sets: Sequence[PodSet], size: int, totals: Room) -> Amounts:
    """How many times each domain could hold `size` of these pods."""
    wanted = pods_by_shape(pod_sets)
    copies: Amounts = (
        np.minimum.reduce([totals[shape] // pods for shape, pods in wanted.items()])
        if wanted.total() == size
        else np.add.reduce([totals[shape] for shape in wanted]) // size * (pods_held(pod_sets, totals) >= size)
    )
    return copies


def _with_the_larger(wanted: Counter[Shape], room: Room) -> Counter[Shape]:
    """A pod takes the place of any that is no larger, and that could be wherever it can: a worker's, say."""
    places = wanted.copy()
    for small, large in permutations(wanted, 2) if len(wanted) <= _SHAPES_COMPARED else ():
        is_bound_by_size_alone = not (small.allocators or small.host_ports or small.terms.anti_affinity)
        if is_bound_by_size_alone and not small.request.beyond(large.request) and (room[large] <= room[small]).all():
            places[small] += wanted[large]
    return places
