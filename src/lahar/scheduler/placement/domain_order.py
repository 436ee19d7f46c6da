"""Which of the domains that could hold a job is tried first, and where inside it the job's pods go."""

from collections.abc import Callable

import numpy as np

from lahar.cluster import Shape
from lahar.cluster.network import Network
from lahar.cluster.nodes import Mask, Scores
from lahar.objects.resources import NOTHING, Resources
from lahar.scheduler.model.need import Need, TopologyConstraint, pods_by_shape
from lahar.scheduler.placement.domain_counts import Room, allowed, holding, pods_held, possible, roomy, totals_of


def tightest_first(
    network: Network,
    need: Need,
    topology_constraint: TopologyConstraint,
    room: Room,
    score: Callable[[Resources], Scores | None],
) -> list[int]:
    """The lowest tier, then the best score, then the least room to spare.

    A job cannot leave the domain that it starts in. So before all that comes how many of its pods a domain holds,
    counting those beyond its minimum.
    """
    domains = np.flatnonzero(allowed(network, topology_constraint) & holding(network, need, room))
    if len(domains) < 2 or topology_constraint.occupied:
        return list(domains.tolist())
    totals = {shape: network.totals(counts)[domains] for shape, counts in room.items()}
    waiting = [pod_set for pod_set in topology_constraint.waiting if pod_set.shape in totals]
    scores = score(sum((pod_set.shape.request * pod_set.pods for pod_set in waiting), NOTHING))
    preference = np.zeros(len(domains)) if scores is None else scores[domains]
    spare = totals[_commonest(need)]
    order = np.lexsort((spare, -preference, network.tiers[domains], -pods_held(waiting, totals)))
    return list(domains[order].tolist())


def fewest_below(
    network: Network, domain: int, need: Need, topology_constraint: TopologyConstraint, room: Room
) -> tuple[Shape, Mask] | None:
    """The nodes of as few lower domains as hold its commonest shape, so that a job in a row is not in every rack.

    Tier by tier, domains are taken whole until one alone holds the rest. The tightest such is then searched in turn.
    """
    levels = [level for level in network.levels if network.tiers[level[0]] < network.tiers[domain]]
    if not levels:
        return None
    shape, taken, searched = _commonest(need), network.mask(), network.mask(domain)
    is_occupied = network.count_of(topology_constraint.places) > 0
    pods = min(pods_by_shape(topology_constraint.waiting)[shape], int(room[shape][searched].sum()))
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
    """Of the domains that it may use, if there are any. Of equals, one that could hold more if it were empty."""
    domains = np.flatnonzero(allowed(network, need.topology_constraint, only_widest=True)).tolist()
    now, ever = (pods_held(need.pod_sets, totals_of(network, each)) for each in (room, when_empty))
    most_held = max(domains, key=lambda domain: (now[domain], ever[domain]), default=None)
    return next(possible(network, need, room), most_held)


def lowest_above(network: Network, limit: int, need: Need, topology_constraint: TopologyConstraint, room: Room) -> str:
    """In words, the lowest tier beyond the limit that has room for it, if any has."""
    above = allowed(network, topology_constraint.without_limit) & (network.tiers > limit) & holding(network, need, room)
    for domain in roomy(network, need, room, np.flatnonzero(above).tolist()):
        return "the whole cluster" if domain == network.whole else network.describe(network.domains[domain].tier)
    return ""


def _commonest(need: Need) -> Shape:
    return pods_by_shape(need.pod_sets).most_common(1)[0][0]
