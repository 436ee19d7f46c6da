"""Defines what every Kubernetes object has, and where its kind lives in the API."""

from datetime import datetime
from typing import Annotated, ClassVar, NamedTuple

import msgspec

from lahar import limits

Timestamp = Annotated[datetime, msgspec.Meta(tz=True)]
Count = Annotated[int, msgspec.Meta(ge=0, le=limits.COUNT)]
Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31 - 1)]


class Api(NamedTuple):
    """Says where a kind lives in the API."""

    api_version: str
    kind: str
    plural: str
    namespaced: bool = False
    is_optional: bool = False
    """A cluster may lack the CRD of an optional kind, and then simply has no such objects."""
    older_versions: tuple[str, ...] = ()
    """A cluster that does not serve `api_version` may serve the kind, with the same fields, under one of these."""

    @property
    def versions(self) -> "tuple[Api, ...]":
        """Returns the kind under each version that a cluster may serve it, the newest first."""
        return (self, *(self._replace(api_version=each, older_versions=()) for each in self.older_versions))


# Objects form no cycles, so the garbage collector need not follow the millions of them in a large cluster.
class Struct(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True, gc=False):
    """The base of objects and their parts. Each has only the fields that Lahar reads."""


class OwnerReference(Struct, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False
    block_owner_deletion: bool = False


class _SpecFields(Struct, frozen=True):
    """The two fields of a pod's spec whose managers tell who gave it a node."""

    node_name: Struct | None = msgspec.field(default=None, name="f:nodeName")
    scheduler_name: Struct | None = msgspec.field(default=None, name="f:schedulerName")


class _Fields(Struct, frozen=True):
    """The part of `fieldsV1` that is about the spec."""

    spec: _SpecFields = msgspec.field(default=_SpecFields(), name="f:spec")


class ManagedFields(Struct, frozen=True):
    """Says which fields one client has written."""

    manager: str = ""
    fields_v1: _Fields = _Fields()


CREATED_ON_NODE = (ManagedFields(fields_v1=_Fields(_SpecFields(node_name=Struct()))),)
"""The smallest `managedFields` for which `was_created_on_node` is true."""
_UNKNOWN_MANAGER = "before-first-apply"
"""The API server credits this manager with every field of an object whose managers were lost."""


class Metadata(Struct, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: Timestamp | None = None
    deletion_timestamp: Timestamp | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    managed_fields: tuple[ManagedFields, ...] = ()
    finalizers: tuple[str, ...] = ()
    deletion_grace_period_seconds: int | None = None

    @property
    def key(self) -> str:
        """The object's key is `namespace/name`, or the name alone if it has no namespace."""
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def created(self) -> float:
        """The Unix time of creation. What has not been submitted yet is younger than everything that has."""
        return self.creation_timestamp.timestamp() if self.creation_timestamp else float("inf")

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None

    @property
    def was_created_on_node(self) -> bool:
        """Returns whether a pod's creator wrote its `nodeName`.

        A bind leaves that field without a manager, but whoever applies the whole pod later becomes one.
        """
        is_written = False
        for each in self.managed_fields:
            spec = each.fields_v1.spec
            if spec.node_name is not None:
                if each.manager != _UNKNOWN_MANAGER:
                    is_written = True
            elif spec.scheduler_name is not None:  # That field cannot be changed, so its manager is the creator.
                return False
        return is_written

    def setting(self, key: str) -> str | None:
        """Returns the annotation of this key, or else the label. Volcano takes many settings from either."""
        return self.annotations.get(key, self.labels.get(key))


class Condition(Struct, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: Timestamp | None = None


class Object(Struct, frozen=True):
    """A whole object, of the kind that `api` names."""

    api: ClassVar[Api]
    metadata: Metadata


class Unreadable(msgspec.Struct, frozen=True):
    """An object that the API server has stored and that makes no sense, such as a queue with a negative limit."""

    kind: type[Object]
    metadata: Metadata
    problem: str
    remains: Object | None = None
    """For a bound pod, this is a stand-in that keeps its room taken."""


def find_condition(conditions: tuple[Condition, ...], kind: str) -> Condition | None:
    for condition in conditions:
        if condition.type == kind:
            return condition
    return None
