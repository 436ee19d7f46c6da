"""Chooses which domain of the network to clear. A plan for each would be too slow, so their nodes' costs rank them."""

from collections.abc import Hashable, Iterator, Sequence
from functools import reduce

import numpy as np

from lahar.cluster import Horizon
from lahar.framework.views import Claim
from lahar.scheduler.model.constraints import NodeMask
from lahar.scheduler.model.need import Need, pods_by_shape
from lahar.scheduler.placement.domains import Room, possible
from lahar.scheduler.placement.placer import Placer
from lahar.scheduler.preemption.candidates import Candidates
from lahar.scheduler.preemption.clearing import Candidate
from lahar.scheduler.preemption.units import NO_COST, Cost

_Estimate = tuple[int, float, float, float]
"""An estimate has the leading fields of a `Cost`."""

_REFUSED_TRIED = 8
"""A known cost can be out of date, so this many of the domains that such costs rule out are tried anyway."""


def cheapest_domains(
    placer: Placer, candidates: Candidates, claim: Claim, need: Need, masks: Sequence[NodeMask]
) -> Iterator[NodeMask]:
    """Yields a mask for each widest domain that could hold the need if the pool had gone, the cheapest first."""
    network = placer.counts.network
    cleared = _cleared(placer, candidates, need, masks)
    domains = list(possible(network, need, cleared))
    if len(domains) < 2:
        return map(placer.mask_around, domains)

    # The pods that take up the most of what could be freed stand for all.
    wanted = pods_by_shape(need.pod_sets)
    shape = max(wanted, key=lambda shape: wanted[shape] / max(int(cleared[shape].sum()), 1))
    _, clashing = placer.curable(shape)
    idle = placer.counts.rooms(need, Horizon.LATER, masks)[shape] * ~clashing
    lacking = (wanted[shape] - network.totals(idle)).tolist()
    short = network.mask(*(domain for domain in domains if lacking[domain] > 0))
    known_costs = candidates.known_costs(claim, shape, short & (cleared[shape] > idle), idle)

    def estimate(domain: int) -> tuple[_Estimate, int]:
        found = list(filter(None, map(known_costs.get, network.domains[domain].nodes.tolist())))
        return _estimate(found, lacking[domain]), -lacking[domain]

    evaluated = [index for index, candidate in known_costs.items() if candidate]
    idle[evaluated] = cleared[shape][evaluated]
    held = network.totals(idle)
    is_likely = held >= wanted[shape]
    likely = sorted((domain for domain in domains if is_likely[domain]), key=estimate)

    # A node can lack a candidate for want of a neighbour that the preemptor itself would bring.
    refused = [index for index, candidate in known_costs.items() if not (candidate or clashing[index])]
    cleared[shape][refused] = idle[refused]
    has_hope = (network.totals(cleared[shape]) >= wanted[shape]) & ((held > 0) | (len(wanted) > 1))
    has_hope &= placer.counts.looks_around(shape)
    unlikely = [domain for domain in domains if not is_likely[domain]]
    hopeful, ruled_out = ([domain for domain in unlikely if has_hope[domain] == hope] for hope in (True, False))
    return map(placer.mask_around, likely + hopeful + ruled_out[:_REFUSED_TRIED])


def snuggest_domains(
    placer: Placer, candidates: Candidates, need: Need, masks: Sequence[NodeMask]
) -> Iterator[NodeMask]:
    """Yields the same domains, the smallest first, so that larger ones are left for other subgroups."""
    cleared = _cleared(placer, candidates, need, masks)
    room = placer.counts.network.totals(reduce(np.add, cleared.values())).tolist()
    return map(placer.mask_around, sorted(possible(placer.counts.network, need, cleared), key=room.__getitem__))


def _cleared(placer: Placer, candidates: Candidates, need: Need, masks: Sequence[NodeMask]) -> Room:
    return placer.counts.within(masks, {shape: candidates.room(shape) for shape in need.shapes})


def _estimate(found: Sequence[Candidate], pods: int) -> _Estimate:
    """Estimates the cost of room for so many pods. A job that spans several nodes is counted once."""
    if pods <= 0:
        return _times(NO_COST, 1)
    bundles: dict[Hashable, list[Candidate]] = {}
    for candidate in found:
        victims = frozenset([unit.job if unit.is_whole else unit.pods[0] for unit in candidate.units])
        bundles.setdefault(victims, []).append(candidate)

    def per_pod(bundle: list[Candidate]) -> _Estimate:
        return _times(bundle[0].cost, 1 / min(len(bundle), pods))

    taken, assigned = [], 0
    for bundle in sorted(bundles.values(), key=per_pod):
        if assigned < pods:
            taken.append(bundle[0].cost)
            assigned += len(bundle)
    return _times(Cost.of(taken), max(pods / assigned, 1))


def _times(cost: Cost, factor: float) -> _Estimate:
    return (cost.queue_rank, cost.jobs_stopped * factor, cost.pod_priority, cost.work_lost * factor)
