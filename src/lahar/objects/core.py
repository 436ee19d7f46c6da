"""Nodes, namespaces with their quotas, and priority classes."""

from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta

from lahar.objects.meta import Api, Int32, Object, Struct
from lahar.objects.placement import Taint
from lahar.objects.resources import NOTHING, Resources


class NodeSpec(Struct, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeCondition(Struct, frozen=True):
    """A node's condition without its times, so that a heartbeat is no change."""

    type: str = ""
    status: str = ""


class Image(Struct, frozen=True):
    names: tuple[str, ...] | None = None
    size_bytes: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0


class NodeStatus(Struct, frozen=True):
    allocatable: Resources = NOTHING
    capacity: Resources = NOTHING
    conditions: tuple[NodeCondition, ...] = ()
    images: tuple[Image, ...] = ()
    declared_features: tuple[str, ...] = ()


class Node(Object, frozen=True):
    api = Api("v1", "Node", "nodes")

    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class Namespace(Object, frozen=True):
    api = Api("v1", "Namespace", "namespaces")


class QuotaAmounts(Struct, frozen=True):
    hard: Resources = NOTHING
    used: Resources = NOTHING


class ScopeRequirement(Struct, frozen=True):
    scope_name: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"] = "Exists"
    values: tuple[str, ...] = ()


class ScopeSelector(Struct, frozen=True):
    match_expressions: tuple[ScopeRequirement, ...] = ()


class QuotaSpec(Struct, frozen=True):
    hard: Resources = NOTHING
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = ScopeSelector()


class ResourceQuota(Object, frozen=True):
    api = Api("v1", "ResourceQuota", "resourcequotas", namespaced=True)

    spec: QuotaSpec = QuotaSpec()
    status: QuotaAmounts = QuotaAmounts()


class PriorityClass(Object, frozen=True):
    api = Api("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")

    value: Int32 = 0
    global_default: bool = False
    preemption_policy: Literal["", "PreemptLowerPriority", "Never"] = ""


def default_class(classes: Iterable[PriorityClass]) -> PriorityClass | None:
    """Returns the global default, if there is one.

    Two can exist through a race, and then Kubernetes takes the lower.
    """
    defaults = (each for each in classes if each.global_default)
    return min(defaults, key=lambda each: (each.value, each.metadata.name), default=None)
