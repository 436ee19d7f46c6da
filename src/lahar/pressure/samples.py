"""A sample: what is known of the node and its pods at one time, as the agent's plugins see it.

Throughout, None stands for a figure that is missing or stale.
"""

from collections.abc import Collection, Mapping, Sequence
from math import inf
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from lahar import objects
from lahar.objects import Metadata
from lahar.objects.meta import Condition, find_condition
from lahar.objects.podgroups import job_key_of
from lahar.objects.quantity import CPU, MEMORY
from lahar.objects.requests import pod_request
from lahar.objects.resources import NOTHING, Resources

KATALYST_LEVEL = "katalyst.kubewharf.io/qos_level"
STORAGE = "ephemeral-storage"

_BATCH_LEVELS = {"volcano.sh/qos-level": "BE", KATALYST_LEVEL: "reclaimed_cores"}
# Batch pods ask for these resources in place of cpu and memory. Both count CPU in thousandths, as Lahar does.
_BATCH_RESOURCES = {
    CPU: ("kubernetes.io/batch-cpu", "resource.katalyst.kubewharf.io/reclaimed_millicpu"),
    MEMORY: ("kubernetes.io/batch-memory", "resource.katalyst.kubewharf.io/reclaimed_memory"),
}


class DiskUse(Struct, frozen=True):
    """Says what one pod has written to one disk."""

    bytes: int | None = None
    inodes: int | None = None


class Use(Struct, frozen=True, kw_only=True):
    """Says what one pod really uses, as opposed to what it requests."""

    working_set: int | None = None
    """The bytes in use as the kubelet counts them, which includes hot page cache."""
    memory: int | None = None
    """The working set without any cache. This is what an eviction frees."""
    numa_memory: Mapping[int, int] = {}
    cpu: int | None = None
    """The mean use over the last few seconds, in thousandths of a core."""
    disks: Mapping[str, DiskUse] = {}


class Pod(Struct, frozen=True, kw_only=True):
    """A pod on the node, with what it requests and what it uses."""

    metadata: Metadata
    priority: int
    is_batch: bool
    request: Resources
    """This is what the pod asks for, with the batch resources counted as CPU and memory."""
    reserved: Resources = NOTHING
    """This is what the node has set aside for the pod.

    Batch resources are left out, as they are other pods' unused room.
    """
    grace_seconds: int
    gang: str | None = None
    """This is the key of the pod's job, if it names a PodGroup."""
    use: Use = Use()
    is_needed: bool = False
    """This says whether its gang or its subgroup would fall under a minimum without it.

    This is known only in `rank`.
    """

    @classmethod
    def of(cls, pod: objects.Pod) -> Self:
        request, annotations = pod_request(pod), pod.metadata.annotations
        batch = {name: sum(request[alias] for alias in aliases) for name, aliases in _BATCH_RESOURCES.items()}
        return cls(
            metadata=pod.metadata,
            priority=pod.spec.priority or 0,
            is_batch=any(annotations.get(key) == level for key, level in _BATCH_LEVELS.items()),
            request=request.at_least(batch),
            reserved=_granted(pod),
            grace_seconds=pod.spec.termination_grace_period_seconds,
            gang=job_key_of(pod),
        )

    def use_over(self, request: Resources, resource: str, used: float) -> float:
        """Returns how much of `used` is beyond this request, which is 0 if the pod stays within it.

        The pod may use more elsewhere, on another NUMA node or another disk, and the request has to cover that too.
        """
        whole = {MEMORY: self.use.memory, STORAGE: sum(disk.bytes or 0 for disk in self.use.disks.values())}
        return max(0, min(used, max(used, whole.get(resource) or 0) - request[resource]))

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def deadline(self) -> float:
        """Returns when the pod's grace period ends. It is infinite unless the pod is terminating."""
        return self.metadata.deletion_timestamp.timestamp() if self.metadata.deletion_timestamp else inf


def _granted(pod: objects.Pod) -> Resources:
    """Returns the request without a resize that the kubelet has deferred, as anybody may ask for room that is full."""
    if find_condition(pod.status.conditions, "PodResizePending"):
        refused = Condition("PodResizePending", "True", "Infeasible")
        pod = replace(pod, status=replace(pod.status, conditions=(refused,)))
    return pod_request(pod)


class Memory(Struct, frozen=True):
    """The memory of the machine or of one NUMA node, in bytes."""

    total: int
    available: int
    """Free memory, and the page cache that the kernel could drop."""
    cold: int | None = None
    """Free memory and cold page cache alone. The kubelet counts all the rest as in use."""
    huge_pages: int = 0
    """The part of the total that is set aside as huge pages. It is never available, whether or not pods use it."""


class Cpu(Struct, frozen=True):
    """The machine's CPU, in thousandths of a core."""

    total: int
    used: int
    seconds: float
    """The time over which `used` was averaged."""


class Space(Struct, frozen=True):
    """The size of a disk and its free part, either in bytes or in inodes."""

    total: int
    free: int


class Disk(Struct, frozen=True):
    """One of the node's disks, as the kubelet reports it."""

    time: float
    """This is when the kubelet measured it."""
    bytes: Space | None = None
    inodes: Space | None = None
    images: int | None = None
    """The bytes that images take, if this is the disk that they are on."""


class Sample(Struct, frozen=True, kw_only=True):
    """All measurements of the node at one time."""

    time: float
    node: Metadata
    memory: Memory | None = None
    numa: Mapping[int, Memory] = {}
    """The memory of each NUMA node. It is empty unless there are several."""
    reclaims: float | None = None
    """This says how many allocations a second found all their NUMA nodes full. It is None unless there are several."""
    stalls: Mapping[str, float] = {}
    """For `cpu`, `memory` and `io`, the percentage of recent time in which some task waited. Empty without PSI."""
    cpu: Cpu | None = None
    disks: Mapping[str, Disk] = {}
    """It has `nodefs`, and also `imagefs` and `containerfs` if each is another disk than those before it."""
    withheld_storage: float | None = None
    """The share of the node's ephemeral storage that is not allocatable. It includes the kubelet's threshold."""
    pods: Sequence[Pod] = ()
    """The node's pods that have not finished."""
    is_fresh: bool = False
    """This says whether the pods' cgroups were read for this very sample."""
    taints: Collection[str] = ()
    """The keys of the taints that the agent has set, or in a dry run would have."""
