"""Whether a pod may go on a node."""

from testbed.builders import REQUIRED
from tests.scheduler.placement.reference import spread
from tests.scheduler.placement.reference.matching import (
    full_selector,
    selects,
    term_selects,
    tolerates,
    untolerated,
    wants_node,
)
from tests.scheduler.placement.reference.state import (
    allocatable,
    dig,
    is_sidecar,
    labels,
    requested_resources,
    same_domain,
)

CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
ANY_ADDRESS = "0.0.0.0"


def failed_checks(pod, state, arguments):
    """For each node in the order of names, the checks that the pod fails there."""
    switched = {
        "NodeAffinity": lambda node: wants_node(pod, node),
        "TaintToleration": lambda node: not untolerated(pod, node, "NoSchedule", "NoExecute"),
        "NodePorts": lambda node: ports_are_free(pod, node, state),
        "PodAffinity": pod_affinity(pod, state),
        "PodTopologySpread": topology_spread(pod, state),
    }
    checks = {
        "Fit": lambda node: fits(pod, node, state),
        "Cordon": lambda node: not node["spec"].get("unschedulable") or tolerates(pod, CORDON),
    } | {check: test for check, test in switched.items() if arguments.get(f"predicate.{check}Enable", True)}
    return [[check for check, passes in checks.items() if not passes(node)] for node in state.nodes]


def fits(pod, node, state):
    return all(
        state.used_with(pod, node, each) <= allocatable(node, each) for each in ["pods", *requested_resources(pod)]
    )


def host_ports(pod):
    lasting = [*pod["spec"]["containers"], *filter(is_sidecar, dig(pod, "spec", "initContainers"))]
    return [
        (port["hostPort"], port.get("protocol", "TCP"), port.get("hostIP", ANY_ADDRESS))
        for container in lasting
        for port in dig(container, "ports")
        if port.get("hostPort")
    ]


def ports_are_free(pod, node, state):
    return not any(
        port == their_port and (address == their_address or ANY_ADDRESS in (address, their_address))
        for *port, address in host_ports(pod)
        for other in state.pods_on(node)
        for *their_port, their_address in host_ports(other)
    )


def required_terms(pod, kind):
    return dig(pod, "spec", "affinity", kind, REQUIRED)


def pod_affinity(pod, state):
    terms = required_terms(pod, "podAffinity")
    keys = [term["topologyKey"] for term in terms]

    def is_companion(other):
        """One and the same pod has to match every term."""
        return all(term_selects(term, pod, other, state) for term in terms)

    companions = [host for other, host in state.placed() if is_companion(other) and labels(host).keys() & keys]
    first_of_its_kind = not companions and is_companion(pod)
    forbidden = [
        (host, term["topologyKey"])
        for other, host in state.placed()
        for owner, target in [(pod, other), (other, pod)]
        for term in required_terms(owner, "podAntiAffinity")
        if term_selects(term, owner, target, state)
    ]

    def passes(node):
        return (
            all(key in labels(node) for key in keys)
            and (first_of_its_kind or all(any(same_domain(node, host, key) for host in companions) for key in keys))
            and not any(same_domain(node, host, key) for host, key in forbidden)
        )

    return passes


def topology_spread(pod, state):
    constraints = spread.constraints_of(pod, "DoNotSchedule")
    labelled = [node for node in state.nodes if spread.has_keys(node, constraints)]
    counted = [(each, spread.count_by_domain(each, pod, labelled, state)) for each in constraints]

    def skew(node, constraint, counts):
        fewest = min(counts.values()) if len(counts) >= constraint.get("minDomains", 1) else 0
        itself = selects(full_selector(constraint, pod), labels(pod))
        return counts[labels(node)[constraint["topologyKey"]]] + itself - fewest

    def passes(node):
        return spread.has_keys(node, constraints) and all(
            skew(node, each, counts) <= each["maxSkew"] for each, counts in counted
        )

    return passes
