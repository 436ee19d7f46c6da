"""A kubelet labels its node with its system and architecture. Of a written node, we cannot know either."""

from collections.abc import Collection, Iterator

from lahar.manifests.names import some_of, title
from lahar.objects import Node, Pod
from lahar.objects.pod import PodSpec

_LABELS = ("kubernetes.io/os", "kubernetes.io/arch")


def missing_platform_labels(nodes: Collection[Node], pods: Collection[Pod]) -> Iterator[str]:
    """A warning for each such label that a pod needs, and that one of these nodes lacks."""
    choosy = [
        pod
        for pod in pods
        if not pod.spec.node_name and (pod.spec.node_selector or pod.spec.affinity.node_affinity.required)
    ]
    for key in _LABELS:
        needing = [title(pod) for pod in choosy if _needs(pod.spec, key)]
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
