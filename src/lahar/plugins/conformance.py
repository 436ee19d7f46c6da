"""`conformance`: the cluster's own pods are never evicted."""

from lahar.plugin import Plugin, Pod, Reason

_CRITICAL_CLASSES = ("system-cluster-critical", "system-node-critical")


class Critical(Reason, frozen=True):
    code = "Critical"

    def __str__(self) -> str:
        return "critical to the cluster"


class Conformance(Plugin):
    """Guards the pods in `kube-system` and those of a system priority class."""

    name = "conformance"

    def guard(self, pod: Pod) -> Reason | None:
        return Critical() if pod.namespace == "kube-system" or pod.priority_class in _CRITICAL_CLASSES else None
