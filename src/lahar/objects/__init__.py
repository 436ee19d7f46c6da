"""Kubernetes and Volcano objects, as structs that hold only the fields Lahar reads."""

from lahar.objects.codec import convert, decode
from lahar.objects.core import Namespace, Node, PriorityClass, ResourceQuota
from lahar.objects.disruption_budget import PodDisruptionBudget
from lahar.objects.hypernode import HyperNode
from lahar.objects.meta import Api, Metadata, Object, Unreadable
from lahar.objects.node_load import NodeMetrics
from lahar.objects.pod import Pod
from lahar.objects.storage import STORAGE_KINDS
from lahar.objects.volcano import PodGroup, Queue

KINDS: tuple[type[Object], ...] = (
    Namespace,
    PriorityClass,
    Node,
    HyperNode,
    Queue,
    PodGroup,
    PodDisruptionBudget,
    ResourceQuota,
    *STORAGE_KINDS,
    Pod,
)
"""Everything that a scheduling decision depends on."""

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
