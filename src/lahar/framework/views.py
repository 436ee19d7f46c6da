"""What a plugin is shown. Users import this from `lahar.plugin`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple, Protocol, SupportsIndex

from lahar.cluster import Job, Nodes, Pod, Queue, Reason
from lahar.cluster.nodes import Mask
from lahar.objects import PodDisruptionBudget, ResourceQuota
from lahar.objects.resources import Resources
from lahar.objects.selectors import Requirements


class Overview(NamedTuple):
    """The cluster as a whole. Its totals are live: they follow each placement."""

    now: float
    local_time: datetime
    total: Mapping[str, int]
    """All of the open nodes, and what runs on cordoned and NotReady ones."""
    used: Mapping[str, int]
    held_outside_queues: Callable[[str], int]
    """The part of `used` that none of `queues` is charged for, such as DaemonSets and other schedulers' pods."""
    nodes: Nodes
    queues: Sequence[Queue]
    awaited: Callable[[Queue, str], int]
    """The `minResources` of a queue's jobs whose pods do not exist yet."""
    budgets: Collection[PodDisruptionBudget]
    quotas: Callable[[str], Collection[ResourceQuota]]
    pods: Callable[[str, Requirements], list[Pod]]
    """The pods of a namespace whose labels match."""


class Claim(NamedTuple):
    """What a job wants others evicted for. While victims are judged, its pods are charged to nobody."""

    job: Job
    queue: Queue
    pods: Sequence[Pod]
    request: Resources
    short: Collection[str] = ()
    """The resources for lack of which the victims in question would go."""


class Sweep(Protocol):
    """What `shuffle` offers a plugin. A pod that a guard protects is refused, and the plugin may name another."""

    def running_on(self, node: SupportsIndex) -> list[Pod]:
        """The running pods of known jobs, on one of `Overview.nodes` or the one at this place there."""

    def evict(self, pod: Pod, why: Reason, *, with_gang: bool = False) -> bool:
        """A pod that its gang cannot spare is refused, unless the gang may go with it."""

    def move(self, pod: Pod, why: Reason, to: Mask) -> int | None:
        """Evicts the pod only if a controller will replace it and one of these nodes could take that. Says which."""


class QuotaUse(NamedTuple):
    """What a namespace's admitted jobs take of one key of a quota."""

    whole: int
    uncounted: int
    """The part whose pods do not exist yet, and so is in no quota's `used`."""


class Commitments(Protocol):
    """What admitted jobs have been told they can have: their `minResources`."""

    def unmet(self, resource: str) -> int:
        """The part that jobs in all queues do not hold yet."""

    def committed(self, queue: Queue, resource: str) -> int:
        """The part that this queue's jobs hold, and the part they do not hold yet."""

    def of_quota(self, namespace: str, key: str) -> QuotaUse: ...
