"""Defines what can happen to a cluster, beside a new or changed object. A driver gives each to `Cluster.apply`.

Most of them report that a decision could not be carried out. Those name the pod by its key and its UID, so late news of
a pod that has been replaced does nothing.
"""

from collections.abc import Mapping

from msgspec import Struct

from lahar.objects import NodeMetrics, Object
from lahar.objects.node_load import Load


class ObjectDeleted(Struct, frozen=True):
    """An object has gone from the API server."""

    kind: type[Object]
    key: str


class LoadsMeasured(Struct, frozen=True):
    """These readings replace all that is known of how busy the nodes are."""

    readings: Mapping[str, Load | NodeMetrics]


class JobHeld(Struct, frozen=True):
    """The job is held for this reason, although its source does not show that yet."""

    key: str
    why: str


class PodEvent(Struct, frozen=True):
    """Something has become of a decision about one pod."""

    key: str
    uid: str


class BindCalledOff(PodEvent, frozen=True):
    """Its bind was never sent, so it may be placed again at once."""


class BindRefused(PodEvent, frozen=True):
    """Its bind failed. It is not tried again before `retry_at`, and then on other nodes first."""

    error: str
    retry_at: float


class DryRunRefused(PodEvent, frozen=True):
    """A dry run shows that its bind to this node would be refused."""

    node: str
    error: str
    retry_at: float


class ClaimsFailed(PodEvent, frozen=True):
    """Its wait for its claims to be bound has failed. If its node is to blame, other nodes are tried first."""

    error: str
    retry_at: float
    blames_node: bool = False
    is_about_devices: bool = False


class EvictionFailed(PodEvent, frozen=True):
    """Its eviction was refused or got no answer. It stays, and is not chosen again before `retry_at`."""

    error: str
    retry_at: float


class NominationOverruled(PodEvent, frozen=True):
    """Another process leads, so the pod's `nominatedNodeName` counts from now on, and not what we remember of it."""


Event = ObjectDeleted | LoadsMeasured | JobHeld | PodEvent
