"""A shape is all that the choice of a pod's node depends on. Equal pods share one, and so the work done for it."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, TypeVar, cast
from weakref import WeakValueDictionary

import msgspec

from lahar import objects
from lahar.cluster.allocator import Allocator
from lahar.cluster.terms import NO_TERMS, PodSelector, Terms, compile_terms
from lahar.objects import vgpu
from lahar.objects.devices import IMPLICIT_RESOURCE_PREFIX
from lahar.objects.literals import is_true
from lahar.objects.placement import NodeAffinity, Taint, Toleration
from lahar.objects.quantity import CPU, MEMORY, PODS
from lahar.objects.requests import pod_request, sizes_of
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.selectors import NO_LABELS, Labels, NodeSelector, Requirements, equal_to
from lahar.objects.volcano import COOLDOWN_KEY, PREEMPTABLE_KEY, REVOCABLE_ZONE_KEY

if TYPE_CHECKING:
    from lahar.cluster.pod import Pod

_ONE_POD = {PODS: 1}
_ASSUMED_WHEN_UNSTATED = Resources({CPU: 100, MEMORY: 200 * 2**20})
_RESIDENT_OWNERS = ("DaemonSet", "Node")
_ANNOTATIONS_KEPT = (PREEMPTABLE_KEY, COOLDOWN_KEY, REVOCABLE_ZONE_KEY)
_EVERY_ADDRESS = "0.0.0.0"
_SHARED_DEVICE = re.compile(r"volcano\.sh/gpu-|huawei\.com/(npu-core$|Ascend.*-memory$)")
_WRITINGS_KEPT = 4096

T = TypeVar("T", covariant=True)

Traits = tuple[tuple[str, Hashable], ...]
"""Traits are what plugins have noted of a pod, each under the plugin's name."""

NodeChoice = tuple[Requirements, NodeSelector | None]


class HasTrait(Protocol[T]):
    """A plugin that notes something of each pod, so that pods which differ in it get different shapes."""

    name: ClassVar[str]

    def trait(self, pod: "Pod") -> T: ...


class Assumed(msgspec.Struct, frozen=True):
    """The key of a meter that counts the little which containers that ask for no `resource` are taken to use.

    That amount makes such pods spread over the nodes.
    """

    resource: str


class Staying(msgspec.Struct, frozen=True):
    """The key of a meter that counts `resource` for the pods whose end no job may count on. See `footprint_of`."""

    resource: str


class HostPort(NamedTuple):
    """A port that a pod opens on its node. It is also the key of the meter that counts that port's users."""

    protocol: str
    number: int
    address: str
    """This is empty in the key that counts the port's users on any address."""

    @property
    def on_any_address(self) -> "HostPort":
        return self._replace(address="")

    @property
    def rivals(self) -> tuple["HostPort", ...]:
        """Returns the keys of the counts that must be zero for this port to be free."""
        if self.address == _EVERY_ADDRESS:
            return (self.on_any_address,)
        return (self, self._replace(address=_EVERY_ADDRESS))


class NodeRules(msgspec.Struct, frozen=True, cache_hash=True):
    """The fields of a shape that say which nodes suit it. They compare by value."""

    node_selector: Requirements
    node_affinity: NodeAffinity
    tolerations: tuple[Toleration, ...]
    node_features: frozenset[str]
    annotations: Labels
    is_preemptable: bool
    traits: Traits


@dataclass(frozen=True, eq=False)
class Shape:
    """Says what a pod asks of a node. Shapes are interned, so they compare by identity."""

    request: Resources
    """This always includes one of the resource `pods`."""
    assumed_request: Resources
    host_ports: tuple[HostPort, ...] = ()
    images: tuple[str, ...] = ()
    node_selector: Requirements = ()
    node_affinity: NodeAffinity = field(default_factory=NodeAffinity)
    tolerations: tuple[Toleration, ...] = ()
    is_resident: bool = False
    may_preempt: bool = True
    annotations: Labels = NO_LABELS
    """Only the annotations that bear on eviction are kept."""
    is_preemptable: bool = True
    """This is false if the pod's own annotation or label guards it against eviction."""
    priority: int = 0
    """This is the pod's `spec.priority`, by which Kubernetes compares it with the pods of other jobs."""
    node_features: frozenset[str] = frozenset()
    terms: Terms = NO_TERMS
    selected_by: frozenset[PodSelector] = frozenset()
    """These selectors are in use and match the pod. This is the only way in which its labels can split a shape."""
    allocators: Mapping[Allocator, Hashable] = field(default_factory=dict)
    """These allocators have a say in where the pod goes. Each is listed with what the pod asks of it."""
    surcharge: Resources = NOTHING
    """Those allocators would charge its job at least this much, beyond the request."""
    traits: Traits = ()
    _base: "Shape | None" = None
    _plain: "Shape | None" = None

    @property
    def base(self) -> "Shape":
        """Returns the shape without `terms`, `selected_by` and `allocators`. A node on its own is judged by that."""
        return self._base or self

    @property
    def plain(self) -> "Shape":
        """Returns the base without `traits`, which is all that decides what a pod does to its node."""
        return self._plain or self.base

    @cached_property
    def node_rules(self) -> "NodeRules":
        """Returns what decides which nodes suit the pod, apart from its size. Many shapes differ in nothing else."""
        rules = (self.node_selector, self.node_affinity, self.tolerations, self.node_features)
        return NodeRules(*rules, self.annotations, self.is_preemptable, self.traits)

    @property
    def node_choice(self) -> NodeChoice | None:
        """Returns its node selector and its required node affinity, or None if it has neither."""
        required = self.node_affinity.required
        return (self.node_selector, required) if self.node_selector or required is not None else None

    @cached_property
    def charge(self) -> Resources:
        """Returns the least that such a pod counts for against its job and its queue."""
        return self.request + self.surcharge

    @cached_property
    def implicit_resources(self) -> tuple[str, ...]:
        """Returns the resources of its request that name a device class."""
        return tuple([name for name in self.request if name.startswith(IMPLICIT_RESOURCE_PREFIX)])

    @cached_property
    def wants_cards(self) -> bool:
        return not vgpu.RESOURCES.isdisjoint(self.request)

    @cached_property
    def kind(self) -> frozenset[str]:
        """Returns the names of the resources that it asks for."""
        return frozenset(self.request)

    @cached_property
    def is_best_effort(self) -> bool:
        return len(self.charge) == len(_ONE_POD)

    @cached_property
    def demands(self) -> int:
        """Returns how many resources, host ports and rules must be checked for each node."""
        required = self.node_affinity.required.node_selector_terms if self.node_affinity.required else ()
        terms = (*required, *(each.preference for each in self.node_affinity.preferred))
        rules = len(self.node_selector) + sum(len(term.match_expressions + term.match_fields) for term in terms)
        return len(self.request) - len(_ONE_POD) + len(self.host_ports) + rules + sum(map(len, self.terms))

    @cached_property
    def shared_device(self) -> str | None:
        """Returns a resource of its request that stands for a share of one device, of a kind that is not supported."""
        return next(filter(_SHARED_DEVICE.match, self.request), None)

    @cached_property
    def footprint(self) -> Mapping[Hashable, int]:
        """Returns what a pod of this shape adds to its node's meters."""
        counts: dict[Hashable, int] = dict(self.request.items())
        for name in _ASSUMED_WHEN_UNSTATED:
            counts[Assumed(name)] = self.assumed_request[name] - self.request[name]
        for key in (*self.terms.symmetric, *self.host_ports, *[port.on_any_address for port in self.host_ports]):
            counts[key] = counts.get(key, 0) + 1
        return {key: amount for key, amount in counts.items() if amount > 0}

    @cached_property
    def staying_footprint(self) -> Mapping[Hashable, int]:
        """Returns the footprint of such a pod if no job may count on its end."""
        return {**self.footprint, **{Staying(name): amount for name, amount in self.request.items()}}

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.tolerations)

    def trait(self, plugin: HasTrait[T]) -> T:
        """Returns what the plugin's `trait` hook says of these pods."""
        return cast(T, next((value for name, value in self.traits if name == plugin.name), None))


class ShapeTable:
    """Interns shapes, so that equal ones are one object. A shape is forgotten with the last pod that has it."""

    def __init__(self) -> None:
        self._shapes: WeakValueDictionary[Hashable, Shape] = WeakValueDictionary()
        self._as_written: WeakValueDictionary[Hashable, Shape] = WeakValueDictionary()

    def of(self, pod: objects.Pod, labels: Mapping[str, str]) -> Shape:
        """Returns the shape that the pod's own object gives it."""
        spec, annotations = pod.spec, pod.metadata.annotations
        # This key has all that `_base_fields` reads, just as it was written. It is cheap to build for every pod, and
        # only the first pod of each kind pays for `_base_fields`.
        written = (
            sizes_of(pod),
            tuple(spec.node_selector.items()),
            spec.affinity.node_affinity,
            spec.tolerations,
            is_resident(pod),
            spec.preemption_policy,
            spec.priority,
            spec.host_network and not spec.host_users,
            labels.get(PREEMPTABLE_KEY),
            *map(annotations.get, _ANNOTATIONS_KEPT),
        )
        if (base := self._as_written.get(written)) is None:
            # An `LRU` would keep shapes alive after their last pods, which these weak references do not.
            if len(self._as_written) >= _WRITINGS_KEPT:
                self._as_written.clear()
            fields = _base_fields(pod)
            base = self._as_written[written] = self._shapes.setdefault(fields, Shape(*fields))
        if (terms := compile_terms(pod, labels)) is NO_TERMS:
            return base
        key = (base, terms)
        return self._shapes.get(key) or self._shapes.setdefault(key, replace(base, terms=terms, _base=base))

    def tolerating_all(self, request: Resources) -> Shape:
        """Returns the shape of a pod of which only the size is known."""
        return self._shapes.get(request) or self._shapes.setdefault(
            request, Shape(request, request, tolerations=(Toleration(operator="Exists"),))
        )

    def split(self, shape: Shape, selectors: frozenset[PodSelector], allocators: Mapping[Allocator, Hashable]) -> Shape:
        """Returns the variant of the shape that these selectors match, and that asks this of its allocators."""
        key = (shape, selectors, *allocators.items())
        if (known := self._shapes.get(key)) is None:
            surcharge = sum((each.least_surcharge(demand) for each, demand in allocators.items()), NOTHING)
            known = self._shapes[key] = replace(
                shape, selected_by=selectors, allocators=allocators, surcharge=surcharge, _base=shape.base
            )
        return known

    def with_traits(self, shape: Shape, of_base: Traits, others: Traits) -> Shape:
        """Returns the variant of the shape that has these traits.

        Only the traits `of_base` are shown to the rules whose answers are cached, so the others cost no scoring.
        """
        key = (shape, "traits", of_base, others)
        if (known := self._shapes.get(key)) is None:
            base = None
            if others or shape is not shape.base:
                base = self.with_traits(shape.base, of_base, ()) if of_base else shape.base
            known = self._shapes[key] = replace(shape, traits=of_base + others, _base=base, _plain=shape.base)
        return known


def is_resident(pod: objects.Pod) -> bool:
    """Returns whether the pod comes with its node and never leaves it, as a DaemonSet's pod does."""
    return (owner := pod.metadata.controller) is not None and owner.kind in _RESIDENT_OWNERS


def _base_fields(pod: objects.Pod) -> tuple[Any, ...]:
    """Returns the values of the fields of `Shape` that come before `terms`."""
    spec, annotations = pod.spec, pod.metadata.annotations
    return (
        pod_request(pod) + _ONE_POD,
        pod_request(pod, missing=_ASSUMED_WHEN_UNSTATED),
        _host_ports(pod),
        tuple(container.image for container in spec.init_containers + spec.containers),
        equal_to(spec.node_selector),
        spec.affinity.node_affinity,
        spec.tolerations,
        is_resident(pod),
        spec.preemption_policy != "Never",
        Labels({key: annotations[key] for key in _ANNOTATIONS_KEPT if key in annotations}) or NO_LABELS,
        is_true(annotations.get(PREEMPTABLE_KEY, pod.metadata.labels.get(PREEMPTABLE_KEY, "true"))),
        spec.priority or 0,
        spec.node_features,
    )


def _host_ports(pod: objects.Pod) -> tuple[HostPort, ...]:
    sidecars = [container for container in pod.spec.init_containers if container.keeps_running]
    return tuple(
        HostPort(port.protocol or "TCP", port.host_port, port.host_ip or _EVERY_ADDRESS)
        for container in (*sidecars, *pod.spec.containers)
        for port in container.ports
        if port.host_port
    )
