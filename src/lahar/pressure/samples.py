"""What is known of the node at one time. None stands for a figure that is missing or stale."""

from collections.abc import Collection, Mapping, Sequence
from math import inf
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from lahar import objects
from lahar.objects import Metadata
from lahar.objects.meta import Condition, find_condition
from lahar.objects.quantity import CPU, MEMORY
from lahar.objects.requests import pod_request
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.volcano import group_key_of

KATALYST_LEVEL = "katalyst.kubewharf.io/qos_level"
STORAGE = "ephemeral-storage"

_BATCH_LEVELS = {"volcano.sh/qos-level": "BE", KATALYST_LEVEL: "reclaimed_cores"}
# What batch pods ask for in place of cpu and memory. Both count CPU in thousandths, as we do.
_BATCH_RESOURCES = {
    CPU: ("kubernetes.io/batch-cpu", "resource.katalyst.kubewharf.io/reclaimed_millicpu"),
    MEMORY: ("kubernetes.io/batch-memory", "resource.katalyst.kubewharf.io/reclaimed_memory"),
}


class DiskUse(Struct, frozen=True):
    bytes: int | None = None
    inodes: int | None = None


class Use(Struct, frozen=True, kw_only=True):
    """None stands for a figure that is missing or stale."""

    working_set: int | None = None
    """Bytes, as the kubelet counts them: with hot page cache."""
    memory: int | None = None
    """The working set without any cache, which is what an eviction frees."""
    numa_memory: Mapping[int, int] = {}
    cpu: int | None = None
    """Thousandths of a core, over the last few seconds."""
    disks: Mapping[str, DiskUse] = {}


class Pod(Struct, frozen=True, kw_only=True):
    metadata: objects.Metadata
    priority: int
    is_batch: bool
    request: Resources
    """What it asks for, with the batch resources counted as CPU and memory."""
    reserved: Resources = NOTHING
    """What the node has set aside for it. Batch resources are not part of that, as they are other pods' unused room."""
    grace_seconds: int
    use: Use = Use()
    is_needed: bool = False
    """Whether its gang or its subgroup would fall under a minimum without it. This is known only in `rank`."""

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
        )

    def use_over(self, request: Resources, resource: str, held: float) -> float:
        """Returns how much of what it holds is beyond this request, which is 0 if it stays within it.

        It may hold more elsewhere, on another NUMA node or another disk, and the request has to cover that too.
        """
        whole = {MEMORY: self.use.memory, STORAGE: sum(disk.bytes or 0 for disk in self.use.disks.values())}
        return max(0, min(held, max(held, whole.get(resource) or 0) - request[resource]))

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def gang(self) -> str | None:
        """The key of its PodGroup."""
        return group_key_of(self.metadata)

    @property
    def deadline(self) -> float:
        """When its grace period ends, if it is terminating."""
        return self.metadata.deletion_timestamp.timestamp() if self.metadata.deletion_timestamp else inf


def _granted(pod: objects.Pod) -> Resources:
    """Returns the request without a resize that the kubelet has deferred, as anybody may ask for room that is full."""
    if find_condition(pod.status.conditions, "PodResizePending"):
        refused = Condition("PodResizePending", "True", "Infeasible")
        pod = replace(pod, status=replace(pod.status, conditions=(refused,)))
    return pod_request(pod)


class Memory(Struct, frozen=True):
    """In bytes."""

    total: int
    available: int
    """With the page cache that the kernel could drop."""
    cold: int | None = None
    """Free memory and cold page cache alone. To the kubelet, the rest is in use."""
    huge_pages: int = 0
    """The part of the total that is set aside as huge pages. It is never available, whether or not pods use it."""


class Cpu(Struct, frozen=True):
    """In thousandths of a core."""

    total: int
    used: int
    seconds: float
    """Over how long `used` is the mean."""


class Space(Struct, frozen=True):
    total: int
    free: int


class Disk(Struct, frozen=True):
    time: float
    """When the kubelet measured it."""
    bytes: Space | None = None
    inodes: Space | None = None
    images: int | None = None
    """The bytes that images take, if this is their disk."""


class Sample(Struct, frozen=True, kw_only=True):
    time: float
    node: Metadata
    memory: Memory | None = None
    numa: Mapping[int, Memory] = {}
    """Empty unless there are several NUMA nodes."""
    reclaims: float | None = None
    """Allocations a second that found every NUMA node full that they may use. None unless there are several."""
    stalls: Mapping[str, float] = {}
    """For `cpu`, `memory` and `io`, the percentage of recent time in which some task waited. Empty without PSI."""
    cpu: Cpu | None = None
    disks: Mapping[str, Disk] = {}
    """`nodefs`, then `imagefs` and `containerfs`, each only if it is another disk than those before it."""
    withheld_storage: float | None = None
    """The share of the node's ephemeral storage that is not allocatable. It includes the kubelet's threshold."""
    pods: Sequence[Pod] = ()
    """All that have not finished."""
    is_fresh: bool = False
    """Whether the pods' cgroups were read for this very sample."""
    taints: Collection[str] = ()
    """The keys of those that the agent holds, or in a dry run would."""
