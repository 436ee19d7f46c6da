"""Gangs whose pods must be near each other. The first pod settles the domain for all, so it must settle a roomy one."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from lahar.cluster import Nodes, Shape
from lahar.cluster.nodes import Amounts
from lahar.scheduler.need import Need
from lahar.scheduler.placer import Fence

_DOMAINS_TRIED = 8


def roomy_domains(need: Need, nodes: Nodes, room: Callable[[Shape], Amounts]) -> Iterator[Fence]:
    """A fence around each domain that has `room` for all such pods, the tightest first."""
    together = Counter[Shape]()
    for run in need.pinned(need.runs).runs:
        if run.shape.terms.affinity and run.shape.terms.affinity[0].selector in run.shape.selected_by:
            together[run.shape] += run.pods
    if together.total() < 2:
        return
    domains = nodes.domains(next(iter(together)).terms.affinity[0].topology_key)
    spare = np.min([domains.totals(room(shape)) - pods for shape, pods in together.items()], axis=0)
    for code in [code for code in np.argsort(spare, kind="stable") if spare[code] >= 0][:_DOMAINS_TRIED]:
        yield Fence("outside the domain that was tried", domains.codes == code, frozenset(together))
