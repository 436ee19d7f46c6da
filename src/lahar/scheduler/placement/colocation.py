"""Gangs whose pods must be near each other, or near one volume that is yet to be chosen.

The first pod settles the domain for all, so it must settle a roomy one.
"""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from lahar.cluster import Nodes, Shape
from lahar.cluster.nodes import Amounts, Classes
from lahar.scheduler.model.need import Need
from lahar.scheduler.placement.placer import NodeMask

_DOMAINS_TRIED = 8


def roomy_domains(need: Need, nodes: Nodes, room: Callable[[Shape], Amounts]) -> Iterator[NodeMask]:
    """A fence around each domain that has `room` for all such pods, the tightest first."""
    near, sharing = Counter[Shape](), Counter[Shape]()
    for pod_set in need.pinned(need.pod_sets).pod_sets:
        if pod_set.shape.terms.affinity and pod_set.shape.terms.affinity[0].selector in pod_set.shape.selected_by:
            near[pod_set.shape] += pod_set.pods
        if any(allocator.is_settled_by_first_pod(pod_set.shape) for allocator in pod_set.shape.allocators):
            sharing[pod_set.shape] += pod_set.pods
    if near.total() > 1:
        yield from _masks(near, nodes.domains(next(iter(near)).terms.affinity[0].topology_key), room)
    if sharing.total() > 1:
        first = next(iter(sharing))
        for allocator in first.allocators:
            if domains := allocator.shared_domains(first):
                yield from _masks(sharing, domains, room)


def _masks(together: Counter[Shape], domains: Classes, room: Callable[[Shape], Amounts]) -> Iterator[NodeMask]:
    spare = np.min([domains.totals(room(shape)) - pods for shape, pods in together.items()], axis=0)
    codes = [code for code in np.argsort(spare, kind="stable") if spare[code] >= 0]
    # Room is counted for each shape alone, so every tight domain may be too small for several together.
    roomiest = codes[_DOMAINS_TRIED:][-1:] if len(together) > 1 else []
    for code in codes[:_DOMAINS_TRIED] + roomiest:
        yield NodeMask("outside the domain that was tried", domains.codes == code, frozenset(together))
