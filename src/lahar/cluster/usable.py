"""Works out how much of the cluster the queues can really use, so that their shares are cut from that.

Other schedulers' pods, nodes in maintenance, and tainted nodes that no waiting pod tolerates, would otherwise make a
queue that holds all the rest look as if it were within its share.
"""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from lahar.cluster.node import NodeFacts
from lahar.cluster.node_table import NodeTable
from lahar.cluster.nodes import Mask, Nodes
from lahar.cluster.queue import Queue
from lahar.objects.placement import Taint, Toleration
from lahar.objects.resources import Resources, Tally


def usable_total(
    table: NodeTable,
    nodes: Nodes,
    queues: Iterable[Queue],
    awaited: Callable[[Queue, str], int],
    in_maintenance: Mask | None,
) -> Resources:
    """Returns what queues hold, and the idle room that their waiting pods could take.

    Tainted room counts only as far as pods that tolerate it ask for, or one small pod could bring in a whole pool. Pods
    that are `awaited` do not exist yet, and are taken to tolerate anything.
    """
    total = Tally(table.total)
    total.add(table.unqueued, -1)
    classes = nodes.classes(_hard_taints)
    if len(classes.values) == 1 and in_maintenance is None:
        return Resources(total).beyond({})
    queues, free = list(queues), {name: np.maximum(nodes.free(name), 0) for name in table.total}
    if in_maintenance is not None:
        for name, amounts in free.items():
            total.add({name: int(amounts[nodes.is_open() & in_maintenance].sum(dtype=float))}, -1)
            amounts[in_maintenance] = 0
    idle = {name: classes.totals(amounts).tolist() for name, amounts in free.items()}
    for taints, code in classes.values.items():
        if taints:
            wanted = _wanted_on(taints, queues)
            for name in table.total:
                asked = wanted[name] + sum(awaited(queue, name) for queue in queues if queue.jobs)
                total.add({name: max(int(idle[name][code]) - asked, 0)}, -1)
    return Resources(total).beyond({})


def _wanted_on(taints: tuple[Taint, ...], queues: Iterable[Queue]) -> Mapping[str, int]:
    wanted = Tally()
    for queue in queues:
        for tolerations, asked in queue.tolerating.items():
            if _tolerates(tolerations, taints):
                wanted.add(asked)
    return wanted


def _tolerates(tolerations: tuple[Toleration, ...], taints: tuple[Taint, ...]) -> bool:
    return all(any(each.tolerates(taint) for each in tolerations) for taint in taints)


def _hard_taints(node: NodeFacts) -> tuple[Taint, ...] | None:
    """Returns the taints that keep pods off an open node. A closed node adds no idle room to the total anyway."""
    return tuple([each for each in node.taints if each.effect != "PreferNoSchedule" and node.is_open]) or None
