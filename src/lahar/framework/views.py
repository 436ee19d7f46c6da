"""Defines what a plugin is shown of the cluster. Users import these from `lahar.plugin`."""

from collections.abc import Callable, Collection, Mapping, Sequence, Set as AbstractSet
from datetime import datetime
from typing import NamedTuple, Protocol, SupportsIndex

from lahar.cluster import Job, Nodes, Pod, Queue, Reason
from lahar.cluster.devices.view import DeviceView
from lahar.cluster.history.usage import Usage
from lahar.cluster.nodes import Mask
from lahar.objects import ResourceQuota
from lahar.objects.disruption_budget import Budgets
from lahar.objects.resources import Resources
from lahar.objects.selectors import Requirements


class Overview(NamedTuple):
    """The cluster as a whole. Its totals are live: they follow each placement."""

    now: float
    local_time: datetime
    total: Mapping[str, int]
    """This counts all of each open node, and only what runs on cordoned and NotReady ones."""
    used: Mapping[str, int]
    used_outside_queues: Callable[[str], int]
    """Gives the part of `used` that none of `queues` is charged for, such as DaemonSets and other schedulers' pods."""
    nodes: Nodes
    queues: Sequence[Queue]
    awaited: Callable[[Queue, str], int]
    """Gives the `minResources` of a queue's jobs whose pods do not exist yet."""
    budgets: Budgets
    """This has every disruption budget. Its `covering(namespace, labels)` finds those of one pod."""
    quotas: Callable[[str], Collection[ResourceQuota]]
    pods: Callable[[str, Requirements], list[Pod]]
    """Lists the pods of a namespace whose labels match."""
    leaving: AbstractSet[Pod]
    """These pods are terminating, or have been chosen as victims. It follows each tentative eviction."""
    usable: Mapping[str, int]
    """This is `total` as the cycle began, without others' pods and the tainted room that no waiting pod could take."""
    queueable: Callable[[str], int]
    """Gives `total` without the pods that belong to no job."""
    devices: DeviceView
    usage: Callable[[], Usage]
    """Gives what users and queues hold and have held, with the jobs that have just been started."""
    expected_runtime: Callable[[Job], float | None]
    """Gives a job's stated run time, or else a prediction. Predictions are made only if some plugin reserves."""


class Claim(NamedTuple):
    """A preemptor, and the pods that it wants others evicted for. The name has nothing to do with volume claims.

    While victims are judged, those pods are not yet charged to the job or its queue.
    """

    job: Job
    queue: Queue
    pods: Sequence[Pod]
    request: Resources
    short: Collection[str] = ()
    """These are the resources that the preemptor lacks on the node of the victims in question."""


class Sweep(Protocol):
    """Says what `shuffle` offers a plugin. A pod that a guard protects is refused, and the plugin may name another."""

    def running_on(self, node: SupportsIndex) -> list[Pod]:
        """Lists the running pods of known jobs on one of `Overview.nodes`, given as itself or as its index."""

    def evict(self, pod: Pod, why: Reason, *, with_gang: bool = False) -> bool:
        """Evicts the pod. One that its gang needs for its minimum is refused, unless the gang may go with it."""

    def move(self, pod: Pod, why: Reason, to: Mask) -> int | None:
        """Evicts the pod only if a controller will replace it and one of these nodes could take the replacement.

        Returns the index of that node, or None if the pod stays.
        """


class QuotaUse(NamedTuple):
    """Says what a namespace's admitted jobs take of one key of a quota."""

    whole: int
    uncounted: int
    """The pods for this part do not exist yet, so it is in no quota's `used`."""


class Commitments(Protocol):
    """Holds what admitted jobs have been told they can have: their `minResources`."""

    def unmet(self, resource: str) -> int:
        """Returns the part that the admitted jobs of all queues do not hold yet."""

    def committed(self, queue: Queue, resource: str) -> int:
        """Returns what this queue's admitted jobs were granted, whether or not they hold it yet."""

    def of_quota(self, namespace: str, key: str) -> QuotaUse: ...
