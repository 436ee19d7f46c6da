"""Kubernetes' and Volcano's objects as typed structs, with the quantities, durations and selectors in them.

A large cluster has millions of these, and any of them may be malformed. So a struct has only the fields that Lahar
reads, is checked once as it is decoded, and never changes afterwards. Amounts are integers, so that sums are exact.
Objects from the API server and from files are the same types, and nothing here does I/O.

A struct without a docstring mirrors the part of the API that it is named after, which the API's reference describes.
"""

from lahar.objects.codec import convert, decode
from lahar.objects.core import Namespace, Node, PriorityClass, ResourceQuota
from lahar.objects.devices import DEVICE_KINDS
from lahar.objects.disruption_budget import PodDisruptionBudget
from lahar.objects.hypernode import HyperNode
from lahar.objects.meta import Api, Metadata, Object, Unreadable
from lahar.objects.node_load import NodeMetrics
from lahar.objects.pod import Pod
from lahar.objects.podgroups import GROUP_KINDS
from lahar.objects.storage import STORAGE_KINDS
from lahar.objects.volcano import PodGroup, Queue

KINDS: tuple[type[Object], ...] = (
    Namespace,
    PriorityClass,
    Node,
    HyperNode,
    Queue,
    *GROUP_KINDS,
    PodDisruptionBudget,
    ResourceQuota,
    *STORAGE_KINDS,
    *DEVICE_KINDS,
    Pod,
)
"""The kinds that a scheduling decision depends on."""

__all__ = [
    "KINDS",
    "Api",
    "HyperNode",
    "Metadata",
    "Namespace",
    "Node",
    "NodeMetrics",
    "Object",
    "Pod",
    "PodDisruptionBudget",
    "PodGroup",
    "PriorityClass",
    "Queue",
    "ResourceQuota",
    "Unreadable",
    "convert",
    "decode",
]
