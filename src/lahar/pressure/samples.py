"""What is known of the node at one time. None stands for a figure that is missing or stale."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from lahar.objects import Metadata
from lahar.pressure.pods import Pod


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
