"""RuntimeClasses, which add an overhead to their pods and may steer them to the nodes that have the runtime."""

from collections.abc import Iterator

from msgspec.structs import replace

from lahar.objects import Api, Object
from lahar.objects.meta import Struct
from lahar.objects.placement import Toleration
from lahar.objects.pod import PodSpec
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.selectors import NO_LABELS, Labels


class Overhead(Struct, frozen=True):
    pod_fixed: Resources = NOTHING


class Scheduling(Struct, frozen=True):
    node_selector: Labels = NO_LABELS
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Object, frozen=True):
    api = Api("node.k8s.io/v1", "RuntimeClass", "runtimeclasses")

    overhead: Overhead = Overhead()
    scheduling: Scheduling = Scheduling()

    def fill_in(self, pod: PodSpec) -> PodSpec:
        added = tuple(each for each in self.scheduling.tolerations if each not in pod.tolerations)
        return replace(
            pod,
            overhead=self.overhead.pod_fixed,
            node_selector=Labels(pod.node_selector | self.scheduling.node_selector),
            tolerations=pod.tolerations + added,
        )

    def conflicts_with(self, pod: PodSpec) -> Iterator[str]:
        if pod.overhead and pod.overhead != self.overhead.pod_fixed:
            yield "the pod states an overhead, and it is not the class's"
        for key, value in self.scheduling.node_selector.items():
            if pod.node_selector.get(key, value) != value:
                yield f"it selects nodes with {key}={value}, and the pod those with {key}={pod.node_selector[key]}"
