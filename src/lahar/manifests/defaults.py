"""The defaults that the API server, its admission plugins and the kubelet give to pods and nodes."""

from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from lahar.manifests.names import some_of, title
from lahar.objects import Metadata, Node, Pod, PriorityClass
from lahar.objects.core import default_class
from lahar.objects.placement import Toleration
from lahar.objects.pod import Container, PodSpec, ResourceRequirements
from lahar.objects.quantity import CPU, MEMORY, PODS
from lahar.objects.requests import is_pod_level, pod_request
from lahar.objects.resources import Resources

SYSTEM_CLASSES = (
    PriorityClass(Metadata("system-cluster-critical"), 2_000_000_000),
    PriorityClass(Metadata("system-node-critical"), 2_000_001_000),
)
_KUBELET_MAX_PODS = 110
_TOLERATED_AT_FIRST = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")

_LABELS = ("kubernetes.io/os", "kubernetes.io/arch")


class Priorities:
    """The priority classes by name, and the one for pods that name none."""

    def __init__(self, classes: Iterable[PriorityClass]) -> None:
        self.by_name = {each.metadata.name: each for each in classes}
        self.default = default_class(self.by_name.values()) or PriorityClass(Metadata())

    def value_of(self, name: str) -> int:
        return self.by_name[name].value if name in self.by_name else 0


def default_node(node: Node) -> Node:
    """Returns the node with the pod limit and the hostname label that its kubelet would report.

    Without them a hand-written node would have room for no pod, and pod affinity by host would not see it.
    """
    allocatable = Resources({PODS: _KUBELET_MAX_PODS} | (node.status.allocatable or node.status.capacity))
    labels = {"kubernetes.io/hostname": node.metadata.name} | node.metadata.labels
    return Node(replace(node.metadata, labels=labels), node.spec, replace(node.status, allocatable=allocatable))


def default_pod_spec(spec: PodSpec, priorities: Priorities) -> PodSpec:
    """Returns the spec with its default requests, host ports, tolerations and priority."""
    priority_class = priorities.by_name.get(spec.priority_class_name, priorities.default)
    spec = replace(
        spec,
        containers=tuple(_default_container(each, spec.host_network) for each in spec.containers),
        init_containers=tuple(_default_container(each, spec.host_network) for each in spec.init_containers),
        tolerations=spec.tolerations + _default_tolerations(spec.tolerations),
        priority_class_name=spec.priority_class_name or priority_class.metadata.name,
        priority=priority_class.value if spec.priority is None else spec.priority,
        preemption_policy=spec.preemption_policy or priority_class.preemption_policy or "PreemptLowerPriority",
    )
    return replace(spec, resources=_default_pod_level(spec)) if spec.resources.limits else spec


def containers_total(spec: PodSpec) -> Resources:
    """Returns the sum of the containers' requests, ignoring any resources that are set on the pod itself."""
    return pod_request(Pod(Metadata(), PodSpec(spec.containers, spec.init_containers)))


def limits_of(spec: PodSpec) -> Resources:
    """Returns the limits of the whole pod, without its overhead. They add up in the same way as requests."""

    def by_limits(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(replace(each, resources=ResourceRequirements(each.resources.limits)) for each in containers)

    whole = ResourceRequirements(spec.resources.limits)
    return pod_request(Pod(Metadata(), PodSpec(by_limits(spec.containers), by_limits(spec.init_containers), whole)))


def _default_container(container: Container, host_network: bool) -> Container:
    if limits := container.resources.limits:
        requests = Resources(limits | container.resources.requests)
        container = replace(container, resources=ResourceRequirements(requests, limits))
    if host_network:
        ports = tuple(replace(port, host_port=port.host_port or port.container_port) for port in container.ports)
        container = replace(container, ports=ports)
    return container


def _default_pod_level(spec: PodSpec) -> ResourceRequirements:
    """Fills in missing pod-level requests: from the containers' total if any states one, or else from the limit."""
    total = containers_total(spec)
    stated = {name for each in spec.containers + spec.init_containers for name in each.resources.requests}
    requests = {name: limit for name, limit in spec.resources.limits.items() if is_pod_level(name)}
    requests |= {name: total[name] for name in (CPU, MEMORY) if name in stated}
    return ResourceRequirements(Resources(requests | spec.resources.requests), spec.resources.limits)


def _default_tolerations(stated: tuple[Toleration, ...]) -> tuple[Toleration, ...]:
    covered = {toleration.key for toleration in stated if toleration.effect in ("", "NoExecute")}
    missing = (key for key in _TOLERATED_AT_FIRST if covered.isdisjoint((key, "")))
    return tuple(Toleration(key, "Exists", effect="NoExecute") for key in missing)


def missing_platform_labels(nodes: Collection[Node], pods: Collection[Pod]) -> Iterator[str]:
    """Warns if a pod selects nodes by operating system or architecture, and some of these nodes lack that label.

    A kubelet sets both labels, but we cannot guess their values for a hand-written node.
    """
    selective = [
        pod
        for pod in pods
        if not pod.spec.node_name and (pod.spec.node_selector or pod.spec.affinity.node_affinity.required)
    ]
    for key in _LABELS:
        needing = [title(pod) for pod in selective if _needs(pod.spec, key)]
        if needing and (lacking := [title(node) for node in nodes if key not in node.metadata.labels]):
            yield (
                f"{some_of(needing)}: nodes are chosen by the label {key}, which a kubelet would set;"
                f" it is missing from {some_of(lacking)}"
            )


def _needs(spec: PodSpec, key: str) -> bool:
    if key in spec.node_selector:
        return True
    if (required := spec.affinity.node_affinity.required) is None:
        return False
    rules = (rule for term in required.node_selector_terms for rule in term.match_expressions)
    return any(rule.key == key and not rule.accepts(None) for rule in rules)
