"""What a node's pods claim beyond what the node has.

Anybody can create a pod with a `nodeName` and any request, and it counts until a kubelet rejects it. Such a pod can
fill its own node and no more. If the rest counted too, it would make the whole cluster look full to every queue.
"""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from lahar.cluster.meter import Horizon, Meter
from lahar.cluster.node import Node
from lahar.cluster.states import CHARGED, State
from lahar.objects.resources import NOTHING, Resources, Tally


class Overfill(NamedTuple):
    """By how much one node makes each of the cluster's sums too large."""

    used: Resources
    unqueued: Resources
    total: Resources
    charged: Resources


def overfill_of(node: Node, meters: Mapping[Hashable, Meter]) -> Overfill | None:
    room = node.facts.allocatable if node.facts else NOTHING
    resources = set[str]().union(*[pod.shape.request for pod in node.pods])
    excess = Resources({name: meters[name].held(node, Horizon.NOW) for name in resources}).beyond(room)
    if not excess:
        return None
    unqueued, charged = Tally(), Tally()
    for pod in node.pods:
        if pod.job is None and pod.state is not State.RELEASING:
            unqueued.add(pod.shape.request)
        elif pod.job and pod.job.queue and pod.state in CHARGED:
            charged.add(pod.shape.request)
    overcharged = Resources(charged).beyond(room.beyond(unqueued))
    if node.facts is None:  # What is on a node that does not exist counts only against queues.
        return Overfill(NOTHING, NOTHING, NOTHING, overcharged)
    return Overfill(excess, Resources(unqueued).beyond(room), NOTHING if node.is_open else excess, overcharged)
