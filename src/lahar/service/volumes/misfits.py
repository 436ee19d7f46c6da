"""A new volume can turn up elsewhere than expected, so after a wait each pod's claims are checked again."""

from collections.abc import Container

from lahar.cluster import Cluster, Horizon, Node
from lahar.cluster.states import OCCUPANCY
from lahar.cluster.volumes.mounts import Attached, Reach
from lahar.scheduler.model.decisions import Placement


def departure(cluster: Cluster, placement: Placement) -> str | None:
    """Which of the two has gone, if the pod or its node has."""
    pod = cluster.pods.get(placement.pod.key)
    if not (pod and pod.uid == placement.pod.uid and pod.state in OCCUPANCY):
        return f"pod {placement.pod.name} has gone"
    return None if pod.node and pod.node.facts else f"node {placement.node} has gone"


def misfit(cluster: Cluster, placement: Placement, awaited: Container[str]) -> str | None:
    """Why a pod must not be bound to its node after all, now that the `awaited` claims are bound."""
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
        # A volume that was there already may be another driver's than its class says.
        if use.key in awaited and _is_over_limit(cluster, node, driver := volumes.usages[use.key].driver):
            return f"claim {name} got a volume beyond the attach limit of {driver} on {node.name}"
    return None


def _is_over_limit(cluster: Cluster, node: Node, driver: str) -> bool:
    if not cluster.volumes.checks.attach_limits:
        return False
    [limit] = cluster.volumes.catalog.attach_limits(driver, [node.name])
    return limit is not None and cluster.nodes.held(Attached(driver), node, Horizon.NOW) > limit
