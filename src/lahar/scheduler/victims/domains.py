"""Which network domain to clear. Making a plan in each would be too slow, so they are ranked by their nodes' prices."""

from collections.abc import Hashable, Iterator, Sequence
from functools import reduce

import numpy as np

from lahar.cluster import Horizon
from lahar.scheduler.contracts.views import Claim
from lahar.scheduler.placement.placer import Fence, Placer
from lahar.scheduler.topology.counting import Room, possible
from lahar.scheduler.victims.bids import Offer
from lahar.scheduler.victims.market import Market
from lahar.scheduler.victims.units import NO_HARM, Harm
from lahar.scheduler.waiting.need import Need, pods_by_shape

_Estimate = tuple[int, float, float, float]
"""The leading fields of a `Harm`."""

_REFUSED_TRIED = 8
"""Of the domains that their quotes rule out, since a quote can be out of date."""


def cheapest_domains(
    placer: Placer, market: Market, claim: Claim, need: Need, fences: Sequence[Fence]
) -> Iterator[Fence]:
    """Around each widest domain within the limit that could hold the need, were the whole pool gone."""
    network = placer.network
    cleared = _cleared(placer, market, need, fences)
    domains = list(possible(network, need, cleared))
    if len(domains) < 2:
        return map(placer.fence_around, domains)

    # The pods that take up the most of what could be freed stand for all.
    wanted = pods_by_shape(need.runs)
    shape = max(wanted, key=lambda shape: wanted[shape] / max(int(cleared[shape].sum()), 1))
    _, clashing = placer.curable(shape)
    idle = placer.rooms(need, Horizon.LATER, fences)[shape] * ~clashing
    lacking = (wanted[shape] - network.totals(idle)).tolist()
    short = network.mask(*(domain for domain in domains if lacking[domain] > 0))
    quotes = market.quotes(claim, shape, short & (cleared[shape] > idle), idle)

    def estimate(domain: int) -> tuple[_Estimate, int]:
        offers = list(filter(None, map(quotes.get, network.domains[domain].nodes.tolist())))
        return _estimate(offers, lacking[domain]), -lacking[domain]

    priced = [index for index, offer in quotes.items() if offer]
    idle[priced] = cleared[shape][priced]
    held = network.totals(idle)
    is_likely = held >= wanted[shape]
    likely = sorted((domain for domain in domains if is_likely[domain]), key=estimate)

    # A node can lack a price for want of a neighbour that the claimant itself would bring.
    refused = [index for index, offer in quotes.items() if not (offer or clashing[index])]
    cleared[shape][refused] = idle[refused]
    has_hope = (network.totals(cleared[shape]) >= wanted[shape]) & ((held > 0) | (len(wanted) > 1))
    has_hope &= placer.looks_around(shape)
    unlikely = [domain for domain in domains if not is_likely[domain]]
    hopeful, ruled_out = ([domain for domain in unlikely if has_hope[domain] == hope] for hope in (True, False))
    return map(placer.fence_around, likely + hopeful + ruled_out[:_REFUSED_TRIED])


def snuggest_domains(placer: Placer, market: Market, need: Need, fences: Sequence[Fence]) -> Iterator[Fence]:
    """The same domains by least room to spare, whatever they cost, so that larger ones are left for other subgroups."""
    cleared = _cleared(placer, market, need, fences)
    room = placer.network.totals(reduce(np.add, cleared.values())).tolist()
    return map(placer.fence_around, sorted(possible(placer.network, need, cleared), key=room.__getitem__))


def _cleared(placer: Placer, market: Market, need: Need, fences: Sequence[Fence]) -> Room:
    return placer.within(fences, {shape: market.room(shape) for shape in need.shapes})


def _estimate(offers: Sequence[Offer], pods: int) -> _Estimate:
    """Each offer makes room for one pod. Those of a job that spans several nodes are paid for once."""
    if pods <= 0:
        return _times(NO_HARM, 1)
    bundles: dict[Hashable, list[Offer]] = {}
    for offer in offers:
        victims = frozenset([unit.job if unit.is_whole else unit.pods[0] for unit in offer.units])
        bundles.setdefault(victims, []).append(offer)

    def per_pod(bundle: list[Offer]) -> _Estimate:
        return _times(bundle[0].harm, 1 / min(len(bundle), pods))

    taken, seated = [], 0
    for bundle in sorted(bundles.values(), key=per_pod):
        if seated < pods:
            taken.append(bundle[0].harm)
            seated += len(bundle)
    return _times(Harm.of(taken), max(pods / seated, 1))


def _times(harm: Harm, factor: float) -> _Estimate:
    return (harm.queue_rank, harm.jobs_stopped * factor, harm.pod_priority, harm.work_lost * factor)
