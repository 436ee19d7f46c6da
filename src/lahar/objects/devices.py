"""The objects of dynamic resource allocation: the devices that drivers publish, their classes, and claims on them."""

from typing import Annotated, Any

import msgspec

from lahar.objects.meta import Api, Condition, Object, Struct, Timestamp
from lahar.objects.quantity import in_thousandths
from lahar.objects.selectors import NodeSelector

_API_VERSION = "resource.k8s.io/v1"
_OLDER_VERSIONS = ("resource.k8s.io/v1beta2", "resource.k8s.io/v1alpha3")

FINALIZER = "resource.kubernetes.io/delete-protection"
EXTENDED_CLAIM_ANNOTATION = "resource.kubernetes.io/extended-resource-claim"
"""A scheduler puts this on the claim that it makes for a pod's extended resources."""
IMPLICIT_RESOURCE_PREFIX = "deviceclass.resource.kubernetes.io/"
"""Every class can be asked for as an extended resource, under this prefix and its name."""
CLASS_PREFIX = "deviceclass/"
"""Queues count the devices of a class under this prefix and its name."""

MOST_DEVICES = 32
"""The API server stores no more devices than this in one claim's allocation."""
MOST_CONSUMERS = 256
"""The API server reserves one claim for no more pods than this."""


class Thousandths(int):
    """A quantity of a device's capacity or counter, in thousandths of its unit."""

    @classmethod
    def parse(cls, quantity: object) -> "Thousandths":
        try:
            return cls(in_thousandths(quantity))
        except ValueError as error:
            raise ValueError(str(error).partition(": ")[2]) from None


class Attribute(Struct, frozen=True):
    """One of these fields is set."""

    string: str | None = None
    integer: int | None = msgspec.field(default=None, name="int")
    boolean: bool | None = msgspec.field(default=None, name="bool")
    version: str | None = None


class ValidRange(Struct, frozen=True):
    min: Thousandths | None = None
    max: Thousandths | None = None
    step: Thousandths | None = None


class RequestPolicy(Struct, frozen=True):
    default: Thousandths | None = None
    valid_values: tuple[Thousandths, ...] = ()
    valid_range: ValidRange | None = None


class Capacity(Struct, frozen=True):
    value: Thousandths
    request_policy: RequestPolicy | None = None


class Counter(Struct, frozen=True):
    value: Thousandths


class CounterSet(Struct, frozen=True):
    name: str
    counters: dict[str, Counter] = {}


class CounterConsumption(Struct, frozen=True):
    counter_set: str
    counters: dict[str, Counter] = {}


class DeviceTaint(Struct, frozen=True):
    key: str
    effect: str
    value: str = ""

    @property
    def bars(self) -> bool:
        """Returns whether it keeps the device from requests that do not tolerate it. An unknown effect does not."""
        return self.effect in ("NoSchedule", "NoExecute")


class DeviceToleration(Struct, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: DeviceTaint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        return self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value)


class Device(Struct, frozen=True):
    name: str
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, Capacity] = {}
    consumes_counters: tuple[CounterConsumption, ...] = ()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    taints: tuple[DeviceTaint, ...] = ()
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    allow_multiple_allocations: bool = False


class ResourcePool(Struct, frozen=True):
    name: str
    generation: int = 0
    resource_slice_count: int = 1


class SliceSpec(Struct, frozen=True):
    driver: str
    pool: ResourcePool
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    per_device_node_selection: bool = False
    shared_counters: tuple[CounterSet, ...] = ()
    devices: tuple[Device, ...] = ()


class ResourceSlice(Object, frozen=True):
    api = Api(_API_VERSION, "ResourceSlice", "resourceslices", is_optional=True)

    spec: SliceSpec


class CelSelector(Struct, frozen=True):
    expression: str


class DeviceSelector(Struct, frozen=True):
    cel: CelSelector


class ClassSpec(Struct, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()
    config: tuple[dict[str, Any], ...] = ()
    """This is meant for the driver, and is passed on as it is."""
    extended_resource_name: str = ""


class DeviceClass(Object, frozen=True):
    api = Api(_API_VERSION, "DeviceClass", "deviceclasses", is_optional=True)

    spec: ClassSpec = ClassSpec()


class TaintSelector(Struct, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()


class TaintRuleSpec(Struct, frozen=True):
    taint: DeviceTaint
    device_selector: TaintSelector | None = None
    """Without one, the rule taints no device."""


class DeviceTaintRule(Object, frozen=True):
    api = Api(_API_VERSION, "DeviceTaintRule", "devicetaintrules", is_optional=True, older_versions=_OLDER_VERSIONS)

    spec: TaintRuleSpec


class CapacityRequirements(Struct, frozen=True):
    requests: dict[str, Thousandths] = {}


class ExactRequest(Struct, frozen=True):
    """The `exactly` of a request, or one of its alternatives. Only an alternative has a name."""

    device_class_name: str
    name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: Annotated[int, msgspec.Meta(ge=0)] = 1
    admin_access: bool = False
    tolerations: tuple[DeviceToleration, ...] = ()
    capacity: CapacityRequirements = CapacityRequirements()


class DeviceRequest(Struct, frozen=True):
    name: str
    exactly: ExactRequest | None = None
    first_available: tuple[ExactRequest, ...] = ()


class DeviceConstraint(Struct, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class DeviceClaim(Struct, frozen=True):
    requests: tuple[DeviceRequest, ...] = ()
    constraints: tuple[DeviceConstraint, ...] = ()
    config: tuple[dict[str, Any], ...] = ()
    """This is meant for the driver, and is passed on as it is."""


class ResourceClaimSpec(Struct, frozen=True):
    devices: DeviceClaim = DeviceClaim()


class AllocationResult(Struct, frozen=True):
    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False
    share_id: str = msgspec.field(default="", name="shareID")
    consumed_capacity: dict[str, Thousandths] = {}
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()


class AllocatedDevices(Struct, frozen=True):
    results: tuple[AllocationResult, ...] = ()


class ClaimAllocation(Struct, frozen=True):
    devices: AllocatedDevices = AllocatedDevices()
    node_selector: NodeSelector | None = None
    allocation_timestamp: Timestamp | None = None


class Consumer(Struct, frozen=True):
    name: str
    uid: str = ""
    resource: str = "pods"
    api_group: str = ""


class DeviceStatus(Struct, frozen=True):
    driver: str
    pool: str
    device: str
    share_id: str = msgspec.field(default="", name="shareID")
    conditions: tuple[Condition, ...] | None = None


class ResourceClaimStatus(Struct, frozen=True):
    allocation: ClaimAllocation | None = None
    reserved_for: tuple[Consumer, ...] = ()
    devices: tuple[DeviceStatus, ...] = ()


class ResourceClaim(Object, frozen=True):
    api = Api(_API_VERSION, "ResourceClaim", "resourceclaims", namespaced=True, is_optional=True)

    spec: ResourceClaimSpec = ResourceClaimSpec()
    status: ResourceClaimStatus = ResourceClaimStatus()


class TemplateSpec(Struct, frozen=True):
    spec: ResourceClaimSpec = ResourceClaimSpec()


class ResourceClaimTemplate(Object, frozen=True):
    api = Api(_API_VERSION, "ResourceClaimTemplate", "resourceclaimtemplates", namespaced=True, is_optional=True)

    spec: TemplateSpec = TemplateSpec()


DEVICE_KINDS: tuple[type[Object], ...] = (
    DeviceClass,
    ResourceSlice,
    DeviceTaintRule,
    ResourceClaimTemplate,
    ResourceClaim,
)

NEEDED_TO_ALLOCATE: tuple[type[Object], ...] = (DeviceClass, ResourceSlice, ResourceClaim)
"""Whoever cannot read one of these kinds must allocate no device, since it might give out one that is in use."""
