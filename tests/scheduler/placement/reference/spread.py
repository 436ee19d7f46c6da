"""Counting for topology spread, which the filter and the score do alike."""

from collections import Counter

from tests.scheduler.placement.reference.matching import full_selector, selects, untolerated, wants_node
from tests.scheduler.placement.reference.state import dig, labels, namespace

REPLICA_CONTROLLERS = ("ReplicaSet", "StatefulSet", "ReplicationController")


def constraints_of(pod, when):
    return [each for each in dig(pod, "spec", "topologySpreadConstraints") if each["whenUnsatisfiable"] == when]


def replica_controller(pod):
    for owner in dig(pod, "metadata", "ownerReferences"):
        if owner.get("controller") and owner["kind"] in REPLICA_CONTROLLERS:
            return owner["kind"], owner["name"]
    return None


def has_keys(node, constraints):
    return all(each["topologyKey"] in labels(node) for each in constraints)


def count_on(node, constraint, pod, state):
    peers = [
        other
        for other in state.pods_on(node)
        if namespace(other) == namespace(pod) and "deletionTimestamp" not in other["metadata"]
    ]
    if constraint.get("isDefault"):
        return sum(replica_controller(other) == replica_controller(pod) for other in peers)
    selector = full_selector(constraint, pod)
    return sum(selects(selector, labels(other)) for other in peers)


def count_by_domain(constraint, pod, nodes, state):
    """Has an entry, if only of zero, for each domain with a node that the constraint's policies include."""
    counts = Counter()
    for node in nodes:
        if constraint.get("nodeAffinityPolicy", "Honor") == "Honor" and not wants_node(pod, node):
            continue
        if constraint.get("nodeTaintsPolicy") == "Honor" and untolerated(pod, node, "NoSchedule", "NoExecute"):
            continue
        counts[labels(node).get(constraint["topologyKey"])] += count_on(node, constraint, pod, state)
    return counts
