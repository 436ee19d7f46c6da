"""A wait can be long, and a new volume can turn up elsewhere than expected, so each node is checked again."""

from lahar.cluster import Cluster
from lahar.cluster.states import SEATS
from lahar.cluster.volumes.mounts import Reach
from lahar.scheduler.decisions import Placement


def departure(cluster: Cluster, placement: Placement) -> str | None:
    """Which of the two has gone, if the pod or its node has."""
    pod = cluster.pods.get(placement.pod.key)
    if not (pod and pod.uid == placement.pod.uid and pod.state in SEATS):
        return f"pod {placement.pod.name} has gone"
    return None if pod.node and pod.node.facts else f"node {placement.node} has gone"


def misfit(cluster: Cluster, placement: Placement) -> str | None:
    """Why a pod whose claims are bound must not be bound to its node after all."""
    if gone := departure(cluster, placement):
        return gone
    pod, volumes = cluster.pods[placement.pod.key], cluster.volumes
    node = pod.node
    assert node
    assert node.facts
    for use in pod.claims:
        name, reach = use.key.partition("/")[2], volumes.catalog.place_of(use.key, volumes.checks, is_shared=False)
        if problem := volumes.catalog.problem(pod, use):
            return f"claim {name} {problem}"
        if isinstance(reach, Reach) and not reach.includes(node.name, node.facts.labels):
            return f"claim {name} got a volume that {node.name} cannot reach"
    return None
