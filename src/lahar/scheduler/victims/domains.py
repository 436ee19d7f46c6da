"""Which network domain to clear. Making a plan in each would be too slow, so they are ranked by their nodes' prices."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from lahar.cluster import Horizon
from lahar.scheduler.contracts import Claim
from lahar.scheduler.need import Need
from lahar.scheduler.placer import Fence, Placer
from lahar.scheduler.topology.counting import pods_by_shape, possible
from lahar.scheduler.victims.bids import Offer
from lahar.scheduler.victims.market import Market
from lahar.scheduler.victims.units import Harm

_Estimate = tuple[bool, int, float, float, float]
"""Whether no node has a price, and then the fields of a `Harm`."""


def cheapest_domains(
    placer: Placer, market: Market, claim: Claim, need: Need, fences: Sequence[Fence]
) -> Iterator[Fence]:
    """Around each widest domain within the limit that could hold the need, were the whole pool gone."""
    network = placer.network
    cleared = placer.within(fences, {shape: market.room(shape) for shape in need.shapes})
    domains = list(possible(network, need, cleared))
    if len(domains) > 1:
        # The pods that take up the most of what could be freed stand for all.
        wanted = pods_by_shape(need.runs)
        shape = max(wanted, key=lambda shape: wanted[shape] / max(cleared[shape].sum(), 1))
        idle = placer.rooms(need, Horizon.LATER, fences)[shape]
        lacking = (wanted[shape] - network.totals(idle)).tolist()
        short = network.mask(*(domain for domain in domains if lacking[domain] > 0))
        quotes = market.quotes(claim, shape, short & (cleared[shape] > idle))

        def estimate(domain: int) -> tuple[_Estimate, int]:
            offers = list(filter(None, map(quotes.get, network.domains[domain].nodes.tolist())))
            return _estimate(offers, lacking[domain]), -lacking[domain]

        domains.sort(key=estimate)
    return map(placer.fence_around, domains)


def _estimate(offers: Sequence[Offer], pods: int) -> _Estimate:
    """Each offer makes room for one pod. Those of a job that spans several nodes are paid for once."""
    if pods <= 0:
        return (False, 0, 0, -np.inf, 0)
    bundles: dict[Hashable, list[Offer]] = {}
    for offer in offers:
        victims = frozenset([unit.job if unit.is_whole else unit.pods[0] for unit in offer.units])
        bundles.setdefault(victims, []).append(offer)

    def per_pod(bundle: list[Offer]) -> tuple[int, float, float, float]:
        return _times(bundle[0].harm, 1 / min(len(bundle), pods))

    taken, seated = [], 0
    for bundle in sorted(bundles.values(), key=per_pod):
        if seated < pods:
            taken.append(bundle[0].harm)
            seated += len(bundle)
    return (not taken, *_times(Harm.of(taken), max(pods / max(seated, 1), 1)))


def _times(harm: Harm, factor: float) -> tuple[int, float, float, float]:
    return (harm.queue_rank, harm.jobs_stopped * factor, harm.pod_priority, harm.work_lost * factor)
