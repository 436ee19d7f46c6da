"""LimitRange and RuntimeClass, the two kinds that change or refuse a pod when it is admitted."""

from collections.abc import Iterator
from typing import Self

from msgspec import field
from msgspec.structs import replace

from lahar.manifests.defaults import limits_of
from lahar.objects import Api, Metadata, Object, Pod
from lahar.objects.meta import Struct
from lahar.objects.placement import Toleration
from lahar.objects.pod import Container, PodSpec, ResourceRequirements
from lahar.objects.quantity import format_quantity, in_thousandths
from lahar.objects.requests import pod_request
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.selectors import NO_LABELS, Labels
from lahar.objects.storage import ClaimSpec


class Ratios(dict[str, int]):
    """A map from resource names to ratios, in thousandths.

    `Resources` cannot be used for this, because it would round a ratio of 1.5 for memory up to 2 bytes.
    """

    __slots__ = ()

    @classmethod
    def parse(cls, ratios: object) -> Self:
        if not isinstance(ratios, dict):
            raise ValueError("a map of resource names to ratios is needed")
        return cls({name: in_thousandths(ratio) for name, ratio in ratios.items()})


class LimitRangeItem(Struct, frozen=True):
    """The defaults and bounds that a LimitRange sets for one type: containers, pods or claims."""

    type: str
    min: Resources = NOTHING
    max: Resources = NOTHING
    default: Resources = NOTHING
    default_request: Resources = NOTHING
    max_limit_request_ratio: Ratios = field(default_factory=Ratios)

    def __post_init__(self) -> None:
        if self.type not in ("Container", "Pod", "PersistentVolumeClaim") and "/" not in self.type:
            raise ValueError(f"the type must be Container, Pod or PersistentVolumeClaim, not {self.type!r:.40}")

    def fill_in(self, container: Container) -> Container:
        """Returns the container with default requests and limits where it states none.

        Without a default limit, the maximum is used. Without a default request, the default limit is used, or else the
        minimum.
        """
        limits = self.max | self.default
        requests = self.min | limits | self.default_request
        stated = container.resources
        filled = ResourceRequirements(Resources(requests | stated.requests), Resources(limits | stated.limits))
        return replace(container, resources=filled)

    def breaches(self, requests: Resources, limits: Resources) -> Iterator[str]:
        """Yields a message for each bound that these amounts break."""
        for name, least in self.min.items():
            if (amount := min(requests[name], limits.get(name, least))) < least:
                yield f"{_bound(self, 'at least', name, least)}, not {format_quantity(name, amount)}"
        for name, most in self.max.items():
            if name not in limits:
                yield f"{_bound(self, 'at most', name, most)}, so a limit is needed"
            elif (amount := max(requests[name], limits[name])) > most:
                yield f"{_bound(self, 'at most', name, most)}, not {format_quantity(name, amount)}"
        for name, ratio in self.max_limit_request_ratio.items():
            if not 0 < limits[name] * 1000 <= requests[name] * ratio:
                yield f"each {self.type} needs a request for {name}, and a limit of at most {ratio / 1000:g} times that"


def _bound(item: LimitRangeItem, side: str, resource: str, amount: int) -> str:
    return f"each {item.type} must have {side} {format_quantity(resource, amount)} {resource}"


class LimitRangeSpec(Struct, frozen=True):
    limits: tuple[LimitRangeItem, ...] = ()


class LimitRange(Object, frozen=True):
    """A namespace's default resources for containers, and its bounds on the size of pods and claims."""

    api = Api("v1", "LimitRange", "limitranges", namespaced=True)

    spec: LimitRangeSpec = LimitRangeSpec()

    def fill_in(self, pod: PodSpec) -> PodSpec:
        for item in self._items("Container"):
            containers, init_containers = map(item.fill_in, pod.containers), map(item.fill_in, pod.init_containers)
            pod = replace(pod, containers=tuple(containers), init_containers=tuple(init_containers))
        return pod

    def breaches_by_pod(self, pod: PodSpec) -> Iterator[str]:
        for item in self._items("Container"):
            for container in pod.init_containers + pod.containers:
                yield from item.breaches(container.resources.requests, container.resources.limits)
        for item in self._items("Pod"):
            yield from item.breaches(pod_request(Pod(Metadata(), replace(pod, overhead=NOTHING))), limits_of(pod))

    def breaches_by_claim(self, claim: ClaimSpec) -> Iterator[str]:
        """Yields a message for each broken bound. Both the minimum and the maximum apply to a claim's request."""
        for item in self._items("PersistentVolumeClaim"):
            yield from item.breaches(claim.resources.requests, claim.resources.requests)

    def _items(self, kind: str) -> Iterator[LimitRangeItem]:
        return (item for item in self.spec.limits if item.type == kind)


class Overhead(Struct, frozen=True):
    """The resources that a runtime takes for each pod, beyond those of its containers."""

    pod_fixed: Resources = NOTHING


class Scheduling(Struct, frozen=True):
    """The node selector and the tolerations that a RuntimeClass adds to its pods."""

    node_selector: Labels = NO_LABELS
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Object, frozen=True):
    """A container runtime. It adds an overhead to its pods, and may steer them to the nodes that have it."""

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
        """Yields a message for each field of the pod that contradicts this class."""
        if pod.overhead and pod.overhead != self.overhead.pod_fixed:
            yield "the pod states an overhead, and it is not the class's"
        for key, value in self.scheduling.node_selector.items():
            if pod.node_selector.get(key, value) != value:
                yield f"it selects nodes with {key}={value}, and the pod those with {key}={pod.node_selector[key]}"
