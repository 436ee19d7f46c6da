"""`conformance`: the cluster's own pods are never evicted."""

from collections.abc import Sequence

from lahar.plugin import Plugin, Pod, Queue, Reason

_CRITICAL_CLASSES = ("system-cluster-critical", "system-node-critical")


class Critical(Reason, frozen=True):
    """The cluster itself depends on the pod."""

    code = "Critical"

    def __str__(self) -> str:
        return "conformance: it is critical to the cluster"


class Conformance(Plugin):
    """Guards the pods in `kube-system` and those of a system priority class."""

    name = "conformance"
    skips_checks = True

    def guard(self, victims: Sequence[Pod], for_queue: Queue | None) -> Reason | None:
        """Pods in kube-system or of a system priority class."""
        is_critical = any(pod.namespace == "kube-system" or pod.priority_class in _CRITICAL_CLASSES for pod in victims)
        return Critical() if is_critical else None
