"""Decides which taints the jobs of a trace tolerate.

Most clusters taint their GPU nodes to keep other pods off, and every GPU job tolerates that. A trace has no column for
it, so the tolerations are worked out from the nodes.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np

from lahar.cluster.label_charges import gpus_in
from lahar.cluster.reason import counted
from lahar.manifests.names import some_of
from lahar.objects import Node, Object, Unreadable, vgpu
from lahar.objects.devices import ResourceSlice
from lahar.objects.placement import Taint, Toleration
from lahar.objects.quantity import CPU, MEMORY
from lahar.objects.resources import Resources
from lahar.simulation.scenario import GPU
from lahar.simulation.traces.rows import PodSet

_PODS_ON_A_NODE = 110
_OUT_OF_SERVICE = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/",
    "lahar.sh/",
)
"""A taint whose key begins so says that a node is broken, leaving or not for jobs. No job tolerates it."""


class GpuTaints:
    """Holds the taints that the GPU nodes have, and gives the tolerations of a trace's pods."""

    def __init__(self, objects: Sequence[Object | Unreadable]) -> None:
        nodes = [each for each in objects if isinstance(each, Node)]
        sliced = {each.spec.node_name for each in objects if isinstance(each, ResourceSlice)}
        with_gpus = (node for node in nodes if _has_gpus(node) or node.metadata.name in sliced)
        self._nodes_with = Counter(key for node in with_gpus for key in set(map(_key, node.spec.taints)) if key)
        self._tolerations = tuple(Toleration(key, "Exists") for key in sorted(self._nodes_with))
        # Hardly two real nodes or jobs are of one size, so each request is compared with all the nodes at once.
        rooms = [node.status.allocatable for node in nodes if _is_open(node)]
        self._untainted = {name: np.array([room[name] for room in rooms], float) for name in (CPU, MEMORY)}
        self._places = np.array([room.get("pods", _PODS_ON_A_NODE) for room in rooms], float)
        self._room_for = cache(self._count_room)

    @property
    def notes(self) -> list[str]:
        keys = [f"{key} ({counted(count, 'node')})" for key, count in sorted(self._nodes_with.items())]
        return [f"the trace's jobs tolerate the GPU nodes' taints: {some_of(keys)}"] if keys else []

    def tolerations(self, pods: PodSet) -> tuple[Toleration, ...]:
        """Pods without GPUs keep off the tainted nodes, unless the others could never hold them."""
        if not self._tolerations or GPU in pods.request or vgpu.NUMBER in pods.request:
            return self._tolerations
        return () if self._room_for(pods.request) >= pods.replicas else self._tolerations

    def _count_room(self, request: Resources) -> int:
        """Returns how many such pods the untainted nodes could hold, if they were empty."""
        fitting = [self._untainted[name] // amount for name, amount in request.items()]
        return int(np.min([self._places, *fitting], axis=0).sum())


def _has_gpus(node: Node) -> bool:
    return bool(gpus_in(node.status.allocatable)) or vgpu.CARDS_ANNOTATION in node.metadata.annotations


def _key(taint: Taint) -> str:
    return "" if taint.key.startswith(_OUT_OF_SERVICE) else taint.key


def _is_open(node: Node) -> bool:
    return not node.spec.unschedulable and all(taint.effect == "PreferNoSchedule" for taint in node.spec.taints)
