"""Finds values that have the right type, but that the API server would still refuse.

The rules are Kubernetes' own, for the fields that decide where a pod goes. `_RULES`, at the end, has one for each
struct. They check only what a manifest states, so a sketch may leave out what a plan does not need, such as a
container's name and image.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache
from itertools import combinations
from typing import Any, TypeVar

from msgspec.structs import fields

from lahar.manifests.admission_kinds import LimitRangeItem
from lahar.manifests.defaults import SYSTEM_CLASSES, containers_total
from lahar.manifests.device_rules import DEVICE_RULES, pod_claim_faults
from lahar.manifests.misspellings import struct_in
from lahar.manifests.workloads import TemplateSpec
from lahar.objects import Metadata, Object, PriorityClass
from lahar.objects.core import NodeSpec, NodeStatus
from lahar.objects.meta import Struct
from lahar.objects.placement import NodePreference, PodAffinityTerm, PodPreference, SpreadConstraint, Toleration
from lahar.objects.pod import Container, ContainerPort, PodSpec, ResourceRequirements
from lahar.objects.quantity import CPU, MEMORY, PODS, format_quantity, is_extended, is_whole
from lahar.objects.requests import is_pod_level
from lahar.objects.selectors import LabelSelector, NodeSelector, NodeSelectorTerm, Requirement

T = TypeVar("T", bound=Hashable)

_Written = dict[str, Any]
"""A part of a manifest before it was decoded. A fraction can be seen only there, because decoding rounds it up."""

_HIGHEST_PORT = 65_535
_HIGHEST_WEIGHT = 100
_HIGHEST_PRIORITY = 1_000_000_000
_HUGE_PAGES = "hugepages-"


def fault_in(found: Object, written: object) -> str | None:
    """Returns the first field for which the API server would refuse the object, with the reason, or None."""
    fault = _first_fault(found, written)
    return fault and fault.removeprefix(".")


def resource_faults(spec: PodSpec) -> Iterator[str]:
    """Yields each contradiction between requests and limits. The defaults of a LimitRange can cause one too."""
    for key, containers in (("initContainers", spec.init_containers), ("containers", spec.containers)):
        for index, container in enumerate(containers):
            path = f"{key}[{index}].resources"
            yield from (f"{path}.{fault}" for fault in _requests_against_limits(container.resources))
            for name, limit in container.resources.limits.items():
                if limit > (most := spec.resources.limits.get(name, limit)):
                    yield f"{path}.limits: {_exceeds(name, limit, 'the limit of the whole pod', most)}"
    yield from (f"resources.{fault}" for fault in _requests_against_limits(spec.resources))
    for name, most in (spec.resources.limits | spec.resources.requests).items():
        if (total := containers_total(spec)[name]) > most:
            together, whole = format_quantity(name, total), format_quantity(name, most)
            yield f"resources: {name}: the containers request {together}, which is more than the whole pod's {whole}"


def needs_limit(resource: str) -> bool:
    """Returns whether a request for this resource must come with an equal limit, because it cannot be overcommitted."""
    return is_extended(resource) or resource.startswith(_HUGE_PAGES)


def _first_fault(part: object, written: Any) -> str | None:
    """Walks the decoded structs and the written values side by side, and returns the first fault with its path.

    The path is built on the way back from a fault, so a valid object costs no strings.
    """
    if isinstance(written, list) and isinstance(part, tuple):
        stated = [item for item in written if item is not None]
        for index, item in enumerate(part):
            if fault := _first_fault(item, stated[index]):
                return f"[{index}]{fault}"
    elif isinstance(written, dict) and isinstance(part, Struct):
        if (rule := _RULES.get(type(part))) and (fault := next(rule(part, written), None)):
            return f".{fault}"
        for key, name in _fields_with_structs(type(part)):
            if key in written and (fault := _first_fault(getattr(part, name), written[key])):
                return f".{key}{fault}"
    return None


@cache
def _fields_with_structs(kind: type[Struct]) -> list[tuple[str, str]]:
    """Returns the manifest key and the attribute name of each field that holds further structs to check."""
    return [(each.encode_name, each.name) for each in fields(kind) if struct_in(each.type) not in (None, Metadata)]


def _pod(spec: PodSpec, written: _Written) -> Iterator[str]:
    yield from resource_faults(spec)
    yield from pod_claim_faults(spec, written)
    for name in spec.resources.requests | spec.resources.limits:
        if not is_pod_level(name):
            yield f"resources: {name}: only a container can ask for this"
    for name in _repeated(each.name for each in spec.init_containers + spec.containers if each.name):
        yield f"containers: two are called {name}"
    ports = [port for container in spec.containers for port in container.ports]
    if spec.host_network and any(port.host_port not in (0, port.container_port) for port in ports):
        yield "containers: with hostNetwork, each hostPort must equal its containerPort"
    for port, *_others in _repeated((each.host_port, each.protocol, each.host_ip) for each in ports if each.host_port):
        yield f"containers: the hostPort {port} is used twice"
    for key, when in _repeated(
        (each.topology_key, each.when_unsatisfiable) for each in spec.topology_spread_constraints
    ):
        yield f"topologySpreadConstraints: two have the topologyKey {key} and {when}"
    if spec.node_name and spec.scheduling_gates:
        yield "nodeName: cannot be set while there are schedulingGates"


def _container(container: Container, _: _Written) -> Iterator[str]:
    for name in container.resources.requests | container.resources.limits:
        if not (name in (CPU, MEMORY, "ephemeral-storage") or name.startswith(_HUGE_PAGES) or "/" in name):
            yield f"resources: {name}: is no resource of a container; a device has a domain, as in nvidia.com/gpu"


def _requests_against_limits(resources: ResourceRequirements) -> Iterator[str]:
    for name, request in resources.requests.items():
        limit = resources.limits.get(name, request)
        if request > limit:
            yield f"requests: {_exceeds(name, request, 'its limit', limit)}"
        elif request < limit and needs_limit(name):
            amounts = f"{format_quantity(name, request)} must equal its limit, {format_quantity(name, limit)}"
            yield f"requests: {name}: {amounts}, as this resource cannot be overcommitted"


def _exceeds(resource: str, amount: int, what: str, most: int) -> str:
    return f"{resource}: {format_quantity(resource, amount)} is more than {what}, {format_quantity(resource, most)}"


def _whole_numbers(*keys: str) -> Callable[[Struct, _Written], Iterator[str]]:
    """Returns a rule that refuses fractions of devices or pods in the maps of quantities under these keys."""

    def rule(_: Struct, written: _Written) -> Iterator[str]:
        for key in keys:
            for name, quantity in (written.get(key) or {}).items():
                if quantity is not None and (name == PODS or is_extended(str(name))) and not is_whole(quantity):
                    yield f"{key}: {name}: a whole number is needed, not {quantity}"

    return rule


def _port(port: ContainerPort, _: _Written) -> Iterator[str]:
    for key, number in (("containerPort", port.container_port), ("hostPort", port.host_port)):
        if number > _HIGHEST_PORT:
            yield f"{key}: {number} is more than the highest port, {_HIGHEST_PORT}"
    if port.protocol not in ("", "TCP", "UDP", "SCTP"):
        yield f"protocol: TCP, UDP or SCTP is needed, not {port.protocol!r:.40}"


def _toleration(toleration: Toleration, _: _Written) -> Iterator[str]:
    if toleration.operator not in ("", "Equal", "Exists", "Gt", "Lt"):
        yield f"operator: Equal, Exists, Gt or Lt is needed, not {toleration.operator!r:.40}"
    elif toleration.operator == "Exists" and toleration.value:
        yield "value: must be empty with the operator Exists"
    elif toleration.operator != "Exists" and not toleration.key:
        yield "operator: must be Exists if there is no key"


def _requirement(requirement: Requirement, _: _Written) -> Iterator[str]:
    operator, count = requirement.operator, len(requirement.values)
    if operator in ("In", "NotIn") and count == 0:
        yield f"values: the operator {operator} needs at least one"
    elif operator in ("Exists", "DoesNotExist") and count > 0:
        yield f"values: the operator {operator} takes none"
    elif operator in ("Gt", "Lt") and count != 1:
        yield f"values: the operator {operator} needs exactly one"


def _label_selector(selector: LabelSelector, _: _Written) -> Iterator[str]:
    if any(each.operator in ("Gt", "Lt") for each in selector.match_expressions):
        yield "matchExpressions: the operators Gt and Lt are only for node affinity"


def _node_selector(selector: NodeSelector, _: _Written) -> Iterator[str]:
    if not selector.node_selector_terms:
        yield "nodeSelectorTerms: at least one is needed"


def _node_selector_term(term: NodeSelectorTerm, _: _Written) -> Iterator[str]:
    for each in term.match_fields:
        if each.key != "metadata.name" or each.operator not in ("In", "NotIn") or len(each.values) != 1:
            yield "matchFields: each needs the key metadata.name, the operator In or NotIn, and exactly one value"


def _preference(preference: NodePreference | PodPreference, _: _Written) -> Iterator[str]:
    if not 1 <= preference.weight <= _HIGHEST_WEIGHT:
        yield f"weight: a number from 1 to {_HIGHEST_WEIGHT} is needed, not {preference.weight}"


def _topology_key(rule: PodAffinityTerm | SpreadConstraint, _: _Written) -> Iterator[str]:
    if not rule.topology_key:
        yield "topologyKey: must not be empty"


def _spread(constraint: SpreadConstraint, written: _Written) -> Iterator[str]:
    yield from _topology_key(constraint, written)
    for key, number in (("maxSkew", constraint.max_skew), ("minDomains", constraint.min_domains)):
        if number == 0:
            yield f"{key}: must be at least 1"
    if written.get("minDomains") and constraint.when_unsatisfiable != "DoNotSchedule":
        yield "minDomains: is only for whenUnsatisfiable: DoNotSchedule"


def _node(spec: NodeSpec, _: _Written) -> Iterator[str]:
    for key, effect in _repeated((taint.key, taint.effect) for taint in spec.taints):
        yield f"taints: two have the key {key} and the effect {effect}"


def _priority_class(priority_class: PriorityClass, _: _Written) -> Iterator[str]:
    is_built_in = any(each.metadata.name == priority_class.metadata.name for each in SYSTEM_CLASSES)
    if priority_class.value > _HIGHEST_PRIORITY and not is_built_in:
        yield f"value: only the system's classes may be above {_HIGHEST_PRIORITY:,}"


def _limit_range(item: LimitRangeItem, _: _Written) -> Iterator[str]:
    if item.type == "Pod" and (item.default or item.default_request):
        yield "type: only Container can have a default or a defaultRequest"
    rising = {"min": item.min, "defaultRequest": item.default_request, "default": item.default, "max": item.max}
    for (low_key, lows), (high_key, highs) in combinations(rising.items(), 2):
        for name, low in lows.items():
            if low > highs.get(name, low):
                yield f"{low_key}: {_exceeds(name, low, f'the {high_key}', highs[name])}"


def _repeated(values: Iterable[T]) -> Iterator[T]:
    seen = set()
    for value in values:
        if value in seen:
            yield value
        seen.add(value)


_RULES: dict[type[Struct], Callable[[Any, _Written], Iterator[str]]] = {
    PodSpec: _pod,
    TemplateSpec: _pod,
    Container: _container,
    ResourceRequirements: _whole_numbers("requests", "limits"),
    ContainerPort: _port,
    Toleration: _toleration,
    Requirement: _requirement,
    LabelSelector: _label_selector,
    NodeSelector: _node_selector,
    NodeSelectorTerm: _node_selector_term,
    NodePreference: _preference,
    PodPreference: _preference,
    PodAffinityTerm: _topology_key,
    SpreadConstraint: _spread,
    NodeSpec: _node,
    NodeStatus: _whole_numbers("allocatable", "capacity"),
    PriorityClass: _priority_class,
    LimitRangeItem: _limit_range,
    **DEVICE_RULES,
}
