"""What a node's pods ask for beyond what the node has.

Anybody can create a pod with a `nodeName` and any request, and it counts until a kubelet rejects it. Such a pod can
fill its own node and no more. If the rest counted too, it would make the cluster, or its queue, look full to others.
"""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from lahar.cluster.meter import Horizon, Meter
from lahar.cluster.node import Node
from lahar.cluster.pod import Pod
from lahar.cluster.states import CHARGED, State
from lahar.objects.quantity import PODS
from lahar.objects.resources import NOTHING, Resources, Tally

_ONE_POD = Resources({PODS: 1})


class Overfill(NamedTuple):
    """By how much one node makes each of the cluster's sums too large."""

    used: Resources
    unqueued: Resources
    total: Resources
    charged: Resources
    """What queues are charged for on a node that does not exist."""
    charges: Mapping[Pod, Resources]
    """What each pod that is charged less than its request is charged instead."""


def overfill_of(node: Node, meters: Mapping[Hashable, Meter], total: Mapping[str, int]) -> Overfill | None:
    """Returns None for a node that holds all its pods. `total` is what the whole cluster has."""
    room = node.facts.allocatable if node.facts else NOTHING
    resources = set[str]().union(*[pod.shape.request for pod in node.pods])
    excess = Resources({name: meters[name].held(node, Horizon.NOW) for name in resources}).beyond(room)
    if not excess:
        return None
    charged = [pod for pod in node.pods if pod.job and pod.job.queue and pod.state in CHARGED]
    if node.facts is None:
        return _on_absent_node(charged, total)

    unqueued = Tally()
    for pod in node.pods:
        if pod.job is None and pod.state is not State.RELEASING:
            unqueued.add(pod.shape.request)
    # The kubelet lets pods in as they come, so the latest are those that the node cannot hold.
    left, charges = room.beyond(unqueued), {}
    for pod in sorted(charged, key=lambda pod: (pod.state is not State.BINDING, pod.since, pod.key)):
        if pod.state is not State.BINDING and pod.shape.request.beyond(left):
            charges[pod] = pod.shape.request.at_most(left).at_least(_ONE_POD)
        left = left.beyond(pod.shape.request)
    return Overfill(excess, Resources(unqueued).beyond(room), NOTHING if node.is_open else excess, NOTHING, charges)


def _on_absent_node(pods: list[Pod], total: Mapping[str, int]) -> Overfill:
    """Charges these pods in full, as the node may only be out of sight, unless they cannot be real."""

    def is_made_up(pod: Pod) -> bool:
        is_huge = any(0 < total[name] < amount for name, amount in pod.shape.request.items())
        return pod.state is not State.BINDING and (is_huge or not pod.is_ours)

    charges = dict.fromkeys(filter(is_made_up, pods), _ONE_POD)
    return Overfill(
        NOTHING, NOTHING, NOTHING, sum((charges.get(pod, pod.shape.request) for pod in pods), NOTHING), charges
    )
