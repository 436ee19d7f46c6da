"""Works out which domains of the network could hold a need, and in which order they are tried.

Every function counts for all domains at once. If a count says no, that is a proof. If it says yes, the domain is only
worth a try.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import permutations

import numpy as np

from lahar.cluster import Job, Node, Pod, Shape
from lahar.cluster.job import SubgroupPolicy
from lahar.cluster.network import ABOVE_ALL, Network
from lahar.cluster.nodes import Amounts, Mask, Scores
from lahar.framework.answers import Minimum
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.volcano import NetworkTopology
from lahar.scheduler.model.need import Need, PodSet, TopologyConstraint, pods_by_shape, topology_constraint_of

Room = Mapping[Shape, Amounts]
"""For each shape, this says how many such pods each node could take."""

_SHAPES_COMPARED = 8


def limit_of(network: Network, topology: NetworkTopology) -> int | None:
    """Returns the highest tier that may be spanned, or None if it is given by a name that no tier has."""
    if not topology.is_limit:
        return ABOVE_ALL
    number = topology.highest_tier_allowed
    return network.tiers_by_name.get(topology.highest_tier_name) if number is None else number


def allowed(network: Network, constraint: TopologyConstraint | None, *, only_widest: bool = False) -> Mask:
    """Returns the domains within the limit that contain every node on which the job already has pods."""
    limit = limit_of(network, constraint.topology) if constraint else ABOVE_ALL
    if limit is None:
        return np.zeros(len(network.domains), np.bool_)
    within: Mask = network.widest(limit) if only_widest else network.tiers <= limit
    occupied = constraint.node_indexes if constraint else []
    return within & (network.count_of(occupied) == len(occupied)) if occupied else within


def holding(network: Network, need: Need, room: Room) -> Mask:
    """Returns the domains with room for enough of the need's pods, whatever its limits and those of its subgroups."""
    totals = totals_of(network, room)
    holds: Mask = pods_held(need.pod_sets, totals) >= need.fewest
    for role, pods in need.missing:
        if isinstance(role, str):
            holds &= pods_held([pod_set for pod_set in need.pod_sets if pod_set.role == role], totals) >= pods
    if len(room) > 1 and not need.leaves_choice:
        for shape, pods in with_the_larger(pods_by_shape(need.pod_sets), room).items():
            holds &= totals[shape] >= pods
    return holds


def roomy(network: Network, need: Need, room: Room, domains: Iterable[int]) -> Iterator[int]:
    """Yields those of the domains that have room for the need's subgroups too, each in a domain of its own."""
    for domain in domains:
        mask = network.mask(domain) if need.parts else None
        if mask is None or need.choice(usable_pod_sets(network, need, {shape: room[shape] * mask for shape in room})):
            yield domain


def possible(network: Network, need: Need, room: Room) -> Iterator[int]:
    """Yields the widest domains that the need may use and that could hold it."""
    domains = allowed(network, need.topology_constraint, only_widest=True) & holding(network, need, room)
    return roomy(network, need, room, np.flatnonzero(domains).tolist())


def usable_pod_sets(network: Network, need: Need, room: Room) -> list[PodSet]:
    """Leaves out the pods that have no room. Of equal subgroups, it keeps as many as the domains could hold."""
    totals = totals_of(network, room)
    by_subgroup = need.pod_sets_by_subgroup
    usable = {pod_set for pod_set in by_subgroup.get(None, ()) if totals[pod_set.shape][-1]}
    vacant: dict[Hashable, int] = {}
    for part in need.parts:
        pod_sets, constraint = by_subgroup[part.subgroup], part.topology_constraint
        domains = allowed(network, constraint, only_widest=True)
        kind = (tuple([pod_set[:3] for pod_set in pod_sets]), part.lacking, constraint)
        if kind not in vacant:
            vacant[kind] = int(_copies_held(pod_sets, max(part.lacking, 1), totals)[domains].sum())
        if vacant[kind]:
            vacant[kind] -= 1
            usable.update(pod_set for pod_set in pod_sets if totals[pod_set.shape][domains].any())
    return [pod_set for pod_set in need.pod_sets if pod_set in usable]


def totals_of(network: Network, room: Room) -> Room:
    return {shape: network.totals(counts) for shape, counts in room.items()}


def pods_held(pod_sets: Iterable[PodSet], totals: Room) -> Amounts:
    """Returns the most of these pods that each domain could hold."""
    held = np.zeros_like(next(iter(totals.values())))
    for shape, pods in pods_by_shape(pod_sets).items():
        held += np.minimum(totals[shape], pods)
    return held


def _copies_held(pod_sets: Sequence[PodSet], size: int, totals: Room) -> Amounts:
    """Returns how many times each domain could hold `size` of these pods."""
    wanted = pods_by_shape(pod_sets)
    copies: Amounts = (
        np.minimum.reduce([totals[shape] // pods for shape, pods in wanted.items()])
        if wanted.total() == size
        else np.add.reduce([totals[shape] for shape in wanted]) // size * (pods_held(pod_sets, totals) >= size)
    )
    return copies


def with_the_larger(wanted: Counter[Shape], room: Room) -> Counter[Shape]:
    """Adds to each shape's pods the larger ones, since each of those takes a place that a smaller could have had."""
    places = wanted.copy()
    if len(wanted) > _SHAPES_COMPARED:
        return places
    for small, large in permutations(wanted, 2):
        is_bound_by_size_alone = not (small.allocators or small.host_ports or small.terms.anti_affinity)
        if is_bound_by_size_alone and not small.request.beyond(large.request) and (room[large] <= room[small]).all():
            places[small] += wanted[large]
    return places


def tightest_first(
    network: Network,
    need: Need,
    constraint: TopologyConstraint,
    room: Room,
    score: Callable[[Resources], Scores | None],
) -> list[int]:
    """Orders the domains that could hold the need: by lowest tier, then best score, then least room left over.

    A job cannot leave the domain that it starts in. So before all that comes how many of its pods a domain holds,
    counting those beyond its minimum.
    """
    domains = np.flatnonzero(allowed(network, constraint) & holding(network, need, room))
    if len(domains) < 2 or constraint.occupied:
        return list(domains.tolist())
    totals = {shape: network.totals(counts)[domains] for shape, counts in room.items()}
    waiting = [pod_set for pod_set in constraint.waiting if pod_set.shape in totals]
    scores = score(sum((pod_set.shape.request * pod_set.pods for pod_set in waiting), NOTHING))
    preference = np.zeros(len(domains)) if scores is None else scores[domains]
    left_over = totals[_commonest(need)]
    order = np.lexsort((left_over, -preference, network.tiers[domains], -pods_held(waiting, totals)))
    return list(domains[order].tolist())


def fewest_below(
    network: Network, domain: int, need: Need, constraint: TopologyConstraint, room: Room
) -> tuple[Shape, Mask] | None:
    """Returns the nodes of as few lower domains as hold its commonest shape, so that a job is not in every rack.

    Tier by tier, domains are taken whole until one alone holds the rest. The tightest such is then searched in turn.
    """
    levels = [level for level in network.levels if network.tiers[level[0]] < network.tiers[domain]]
    if not levels:
        return None
    shape, taken, searched = _commonest(need), network.mask(), network.mask(domain)
    is_occupied = network.count_of(constraint.node_indexes) > 0
    pods = min(pods_by_shape(constraint.waiting)[shape], int(room[shape][searched].sum()))
    for level in reversed(levels):
        held = network.totals(room[shape] * searched)[level]
        if not pods or held.sum() < pods:
            continue
        while True:
            beside_its_own = held * is_occupied[level]
            offered = beside_its_own if beside_its_own.any() else held
            if offered[largest := int(offered.argmax())] >= pods:
                break
            taken |= network.mask(level[largest]) & searched
            pods, held[largest] = pods - held[largest], 0
        searched &= network.mask(level[np.where(offered >= pods, offered, offered[largest] + 1).argmin()])
    return shape, taken | searched


def roomiest(network: Network, need: Need, room: Room, when_empty: Room) -> int | None:
    """Returns the allowed domain that holds the most pods. Of equals, it prefers one that would hold more if empty."""
    domains = np.flatnonzero(allowed(network, need.topology_constraint, only_widest=True)).tolist()
    now, ever = (pods_held(need.pod_sets, totals_of(network, each)) for each in (room, when_empty))
    most_held = max(domains, key=lambda domain: (now[domain], ever[domain]), default=None)
    return next(possible(network, need, room), most_held)


def lowest_above(network: Network, limit: int, need: Need, constraint: TopologyConstraint, room: Room) -> str:
    """Names the lowest tier beyond the limit that has room for the need, if any has."""
    above = allowed(network, constraint.without_limit) & (network.tiers > limit) & holding(network, need, room)
    for domain in roomy(network, need, room, np.flatnonzero(above).tolist()):
        return "the whole cluster" if domain == network.whole else network.describe(network.domains[domain].tier)
    return ""


def _commonest(need: Need) -> Shape:
    return pods_by_shape(need.pod_sets).most_common(1)[0][0]


def keeps_topology(job: Job, assignments: Mapping[Pod, Node], minimums: Iterable[Minimum], network: Network) -> bool:
    """Returns whether, with these pods on these nodes, their subgroups would be whole and every limit kept."""

    def is_close_enough(topology: NetworkTopology | None, pods: Mapping[Pod, None]) -> bool:
        if (constraint := topology_constraint_of(topology, pods)) is None:
            return True
        occupied = constraint.occupied | {assignments[pod] for pod in pods if pod in assignments}
        return bool(allowed(network, constraint._replace(occupied=occupied)).any())

    if subgroups := job.subgroups:
        required = {role: count for role, count in minimums if isinstance(role, SubgroupPolicy)}
        if any(subgroups.whole_after(policy, assignments, 1) < count for policy, count in required.items()):
            return False
        for subgroup in filter(None, set(map(subgroups.of, assignments))):
            members, policy = subgroups.members[subgroup], subgroup.policy
            ready = subgroups.ready[subgroup] + sum(pod in assignments for pod in members)
            if (policy in required and ready < policy.size) or not is_close_enough(policy.topology, members):
                return False
    return is_close_enough(job.spec.topology, job.pods)


def nodes_for_replacement(pod: Pod, network: Network) -> Mask:
    """Returns where the limits of its job and its subgroup let the replacement of a running pod go."""
    job, nodes = pod.job, network.mask(network.whole)
    constraints = [topology_constraint_of(job.spec.topology, job.pods)] if job else []
    if job and job.subgroups and (subgroup := job.subgroups.of(pod)):
        constraints.append(topology_constraint_of(subgroup.policy.topology, job.subgroups.members[subgroup]))
    for constraint in filter(None, constraints):
        nodes &= network.mask(*allowed(network, constraint, only_widest=True).nonzero()[0])
    return nodes
