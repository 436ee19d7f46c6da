"""The API server's rules for slices and claims. `validation.py` applies them along with those for pods and nodes."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from lahar.objects.devices import (
    Device,
    DeviceClaim,
    DeviceConstraint,
    DeviceRequest,
    DeviceToleration,
    ExactRequest,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
    SliceSpec,
    TemplateSpec,
)
from lahar.objects.meta import Object, Struct
from lahar.objects.pod import PodSpec

_Written = dict[str, Any]

_OLDER_FORMS: dict[type[Object], str] = {
    ResourceSlice: "each device's fields stand beside its name, without `basic`",
    ResourceClaim: "each request's fields stand under `exactly`",
    ResourceClaimTemplate: "each request's fields stand under `exactly`",
}
"""These kinds changed in v1beta2, which has the same fields as v1. The text says how."""
_OLDER_VERSIONS = ("v1alpha1", "v1alpha2", "v1alpha3", "v1beta1")


def version_fault(kind: type[Object], api_version: str) -> str | None:
    """Says why an object of an older version cannot be read. It would decode, but lose its devices or requests."""
    if kind in _OLDER_FORMS and api_version.rpartition("/")[2] in _OLDER_VERSIONS:
        return f"apiVersion: {api_version} has other fields; use {kind.api.api_version}, where {_OLDER_FORMS[kind]}"
    return None


def pod_claim_faults(spec: PodSpec, written: _Written) -> Iterator[str]:
    """Yields what is wrong with a pod's `resourceClaims`, and with its containers' references to them."""
    names = [claim.name for claim in spec.resource_claims]
    yield from _named_twice("resourceClaims", names)
    for index, claim in enumerate(spec.resource_claims):
        if bool(claim.resource_claim_name) == bool(claim.resource_claim_template_name):
            yield f"resourceClaims[{index}]: exactly one of resourceClaimName and resourceClaimTemplateName is needed"
    for key in ("initContainers", "containers"):
        for index, container in enumerate(written.get(key) or ()):
            match container:
                case {"resources": {"claims": [*claims]}}:
                    for name in (each.get("name") if isinstance(each, dict) else each for each in claims):
                        if name not in names:
                            yield f"{key}[{index}].resources.claims: {name!r:.70} is not among the pod's resourceClaims"


def _slice(spec: SliceSpec, _: _Written) -> Iterator[str]:
    if _count_set(spec.node_name, spec.node_selector, spec.all_nodes, spec.per_device_node_selection) != 1:
        yield "nodeName: exactly one of nodeName, nodeSelector, allNodes and perDeviceNodeSelection is needed"
    if spec.pool.resource_slice_count < 1:
        yield "pool.resourceSliceCount: must be at least 1"
    yield from _named_twice("devices", (device.name for device in spec.devices))
    for index, device in enumerate(spec.devices):
        stated = _count_set(device.node_name, device.node_selector, device.all_nodes)
        if spec.per_device_node_selection and stated != 1:
            yield f"devices[{index}]: exactly one of nodeName, nodeSelector and allNodes is needed"
        elif stated and not spec.per_device_node_selection:
            yield f"devices[{index}]: a device may name its own nodes only with perDeviceNodeSelection"


def _device(device: Device, written: _Written) -> Iterator[str]:
    if written.get("basic"):
        yield f"basic: belongs to v1beta1; in v1, {_OLDER_FORMS[ResourceSlice]}"
    for name, attribute in device.attributes.items():
        values = (attribute.string, attribute.integer, attribute.boolean, attribute.version)
        if sum(value is not None for value in values) != 1:
            yield f"attributes[{name}]: exactly one of string, int, bool and version is needed"
    for name, capacity in device.capacity.items():
        if capacity.request_policy and not device.allow_multiple_allocations:
            yield f"capacity[{name}].requestPolicy: is only for a device with allowMultipleAllocations"


def _template(_: TemplateSpec, written: _Written) -> Iterator[str]:
    if written.get("devices"):
        yield "devices: belongs one level down, as a template holds the claim's spec in spec.spec"


def _claim(claim: DeviceClaim, _: _Written) -> Iterator[str]:
    names = [request.name for request in claim.requests]
    yield from _named_twice("requests", names)
    names += [f"{request.name}/{each.name}" for request in claim.requests for each in request.first_available]
    for index, constraint in enumerate(claim.constraints):
        for name in constraint.requests:
            if name not in names:
                yield f"constraints[{index}].requests: the claim has no request {name!r:.70}"


def _request(request: DeviceRequest, _: _Written) -> Iterator[str]:
    if _count_set(request.exactly, request.first_available) != 1:
        yield "exactly: either this or firstAvailable is needed, with the deviceClassName under it"
    if not all(each.name for each in request.first_available):
        yield "firstAvailable: each alternative needs a name"
    yield from _named_twice("firstAvailable", (each.name for each in request.first_available))


def _exact_request(request: ExactRequest, written: _Written) -> Iterator[str]:
    if request.allocation_mode not in ("ExactCount", "All"):
        yield f"allocationMode: ExactCount or All is needed, not {request.allocation_mode!r:.40}"
    elif request.allocation_mode == "All" and written.get("count"):
        yield "count: is only for allocationMode: ExactCount"


def _constraint(constraint: DeviceConstraint, _: _Written) -> Iterator[str]:
    if _count_set(constraint.match_attribute, constraint.distinct_attribute) != 1:
        yield "matchAttribute: exactly one of matchAttribute and distinctAttribute is needed"
    elif "/" not in (name := constraint.match_attribute or constraint.distinct_attribute):
        key = "matchAttribute" if constraint.match_attribute else "distinctAttribute"
        yield f"{key}: {name!r:.70} needs its domain, which is usually the driver's name, as in gpu.nvidia.com/uuid"


def _toleration(toleration: DeviceToleration, _: _Written) -> Iterator[str]:
    if toleration.operator not in ("", "Equal", "Exists"):
        yield f"operator: Equal or Exists is needed, not {toleration.operator!r:.40}"
    elif toleration.operator == "Exists" and toleration.value:
        yield "value: must be empty with the operator Exists"


def _count_set(*fields: object) -> int:
    return sum(map(bool, fields))


def _named_twice(key: str, names: Iterable[str]) -> Iterator[str]:
    return (f"{key}: two are called {name}" for name, times in Counter(names).items() if times > 1)


DEVICE_RULES: dict[type[Struct], Callable[[Any, _Written], Iterator[str]]] = {
    SliceSpec: _slice,
    Device: _device,
    TemplateSpec: _template,
    DeviceClaim: _claim,
    DeviceRequest: _request,
    ExactRequest: _exact_request,
    DeviceConstraint: _constraint,
    DeviceToleration: _toleration,
}
