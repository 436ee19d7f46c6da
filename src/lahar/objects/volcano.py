"""Volcano's PodGroup, Queue and Command, and the annotations that tie pods to them."""

import re
from collections.abc import Mapping
from enum import StrEnum

from msgspec import field
from msgspec.structs import astuple

from lahar.objects.literals import is_true
from lahar.objects.meta import Api, Condition, Count, Int32, Metadata, Object, OwnerReference, Struct
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.selectors import LabelSelector

GROUP_ANNOTATION = "scheduling.k8s.io/group-name"
QUEUE_ANNOTATION = "scheduling.volcano.sh/queue-name"
ROLE_KEY = "volcano.sh/task-spec"
INDEX_KEY = "volcano.sh/task-index"
JOB_NAME_KEY = "volcano.sh/job-name"
JOB_NAMESPACE_LABEL = "volcano.sh/job-namespace"
PREEMPTABLE_KEY = "volcano.sh/preemptable"
COOLDOWN_KEY = "volcano.sh/cooldown-time"
REVOCABLE_ZONE_KEY = "volcano.sh/revocable-zone"
MIN_AVAILABLE_ANNOTATION = "volcano.sh/jdb-min-available"
MAX_UNAVAILABLE_ANNOTATION = "volcano.sh/jdb-max-unavailable"
NUMA_POLICY_ANNOTATION = "volcano.sh/numa-topology-policy"
POD_PRIORITY_ANNOTATION = "volcano.sh/task-priority"
EVICTING_ANNOTATION = "lahar.sh/evicting-pods-created-by"
"""A PodGroup has this while it is evicted whole, so that a restart can finish. It is the Unix time at which the
youngest victim was created.
"""
NAMESPACES_ANNOTATION = "lahar.sh/namespaces"
"""On a Queue, this lists the only namespaces whose jobs may use it, or any queue below it."""
RUNTIME_ANNOTATION = "lahar.sh/runtime"
"""On a PodGroup, this says how long the job expects to run, as a duration."""
MOVED_ANNOTATION = "lahar.sh/moved"
"""The bind puts this on a pod that replaces a moved one, so that no later process moves that pod back."""
CHARGED_QUEUE_ANNOTATION = "lahar.sh/queue"
"""A pod gets this with its bind. It names the queue that the pod stays charged to, whatever becomes of its PodGroup."""
MAY_BORROW_ANNOTATION = "lahar.sh/non-preemptable-may-borrow"
"""On a Queue, `true` lets pods that cannot be evicted start beyond the share of this queue, or of any below it."""
USER_LABEL = "lahar.sh/user"
"""On a PodGroup, a workload or a pod, this names the job's user. Without it, the namespace is the user."""
HOLD_ANNOTATION = "lahar.sh/hold"
"""On a PodGroup or a workload, `true` keeps the job from starting any pod."""
HOLD_REASON_ANNOTATION = "lahar.sh/hold-reason"
"""On a PodGroup that is held, this may say why."""
MAX_PER_USER_ANNOTATION = "lahar.sh/max-per-user"
"""On a Queue, this limits what one user holds in it and in the queues below it together."""
MIN_RUNTIME_ANNOTATION = "lahar.sh/min-runtime"
"""On a Queue, this says for how long a job that has started is safe from the actions that evict for other jobs."""
DEFAULT_RUNTIME_ANNOTATION = "lahar.sh/default-runtime"
"""On a Queue, this is the time limit of a job that states no run time."""
MAX_RUNTIME_ANNOTATION = "lahar.sh/max-runtime"
"""On a Queue, this is the longest time limit that a job can have."""
NODE_GROUP_LIMITS_ANNOTATION = "volcano.sh/nodegroup-resource-limits"
"""On a Queue, from Volcano v1.16, this sets a quota for each group of nodes."""
CLOSED_BY_PARENT_ANNOTATION = "volcano.sh/closed-by-parent"
DEFAULT_QUEUE = "default"
ROOT_QUEUE = "root"
SCHEDULER_NAME = "volcano"

_API_VERSION = "scheduling.volcano.sh/v1beta1"


def is_held(job: Metadata) -> bool:
    return HOLD_ANNOTATION in job.annotations and is_true(job.annotations[HOLD_ANNOTATION])


def allowed_namespaces(queue: Metadata) -> frozenset[str] | None:
    """Returns the namespaces that a queue lets in, or None for all. A slip in the list can only keep one out."""
    text = re.sub(r"#.*", "", queue.annotations.get(NAMESPACES_ANNOTATION, "*"))
    names = frozenset(re.findall(r"""[^\s,;"'\[\]]+""", text)) - {"-"}
    return None if names == {"*"} else names


class Phase(StrEnum):
    """The phase of a PodGroup."""

    PENDING = "Pending"
    INQUEUE = "Inqueue"
    RUNNING = "Running"
    UNKNOWN = "Unknown"
    COMPLETED = "Completed"


class NetworkTopology(Struct, frozen=True):
    """Says how close to each other in the network a group's pods are to be."""

    mode: str = "hard"
    highest_tier_allowed: Int32 | None = None
    highest_tier_name: str = ""

    @property
    def is_limit(self) -> bool:
        """Returns whether the pods must stay within a tier. Otherwise closeness is only a preference."""
        return self.mode != "soft" and (self.highest_tier_allowed is not None or bool(self.highest_tier_name))


class SubGroupPolicy(Struct, frozen=True):
    """Divides some of a group's pods into subgroups, by the values of their labels."""

    name: str = ""
    sub_group_size: Count = 1
    min_sub_groups: Count = 0
    label_selector: LabelSelector = LabelSelector()
    match_label_keys: tuple[str, ...] = ()
    network_topology: NetworkTopology | None = None

    def values_of(self, labels: Mapping[str, str]) -> tuple[str, ...]:
        """Returns the label values that name a selected pod's subgroup. There are none unless each key has a value."""
        values = tuple([labels.get(key, "") for key in self.match_label_keys])
        return values if all(values) else ()


class GroupTerms(Struct, frozen=True):
    """One kind of rule in a `TopologyAffinity`."""

    required: tuple[Struct, ...] = ()


class TopologyAffinity(Struct, frozen=True):
    """Volcano v1.16's rules between groups, and between subgroups. Lahar reads only whether any of them is hard."""

    pod_group_affinity: GroupTerms = GroupTerms()
    pod_group_anti_affinity: GroupTerms = GroupTerms()
    sub_group_affinity: GroupTerms = GroupTerms()
    sub_group_anti_affinity: GroupTerms = GroupTerms()

    @property
    def is_hard(self) -> bool:
        return any(terms.required for terms in astuple(self))


class PodGroupSpec(Struct, frozen=True):
    min_member: Count = 0
    min_task_member: dict[str, Count] = {}
    min_resources: Resources | None = None
    queue: str = ""
    priority_class_name: str = ""
    network_topology: NetworkTopology | None = None
    sub_group_policy: tuple[SubGroupPolicy, ...] = ()
    topology_affinity: TopologyAffinity | None = None

    @property
    def names_namespace_queue(self) -> bool:
        """Returns whether the queue is a tenant's own, which Volcano v1.16 names as `namespace/name`."""
        return "/" in self.queue


class PodGroupStatus(Struct, frozen=True):
    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    conditions: tuple[Condition, ...] = ()


class PodGroup(Object, frozen=True):
    """Volcano's gang: pods that start together or not at all."""

    api = Api(_API_VERSION, "PodGroup", "podgroups", namespaced=True)

    spec: PodGroupSpec = PodGroupSpec()
    status: PodGroupStatus = PodGroupStatus()


class QueueState(StrEnum):
    OPEN = "Open"
    CLOSING = "Closing"
    CLOSED = "Closed"


class Guarantee(Struct, frozen=True):
    resource: Resources = NOTHING


class NodeGroups(Struct, frozen=True):
    required: tuple[str, ...] = field(default=(), name="requiredDuringSchedulingIgnoredDuringExecution")
    preferred: tuple[str, ...] = field(default=(), name="preferredDuringSchedulingIgnoredDuringExecution")


class QueueAffinity(Struct, frozen=True, cache_hash=True):
    node_group_affinity: NodeGroups = NodeGroups()
    node_group_anti_affinity: NodeGroups = NodeGroups()


class QueueSpec(Struct, frozen=True):
    weight: Count = 1
    capability: Resources = NOTHING
    guarantee: Guarantee = Guarantee()
    deserved: Resources = NOTHING
    reclaimable: bool = True
    priority: Int32 = 0
    parent: str = ""
    affinity: QueueAffinity | None = None


class StoredQueueStatus(Struct, frozen=True):
    state: str = ""
    allocated: Resources = NOTHING


class Queue(Object, frozen=True):
    """Volcano's queue: a share of the cluster, in which PodGroups wait and run."""

    api = Api(_API_VERSION, "Queue", "queues")

    spec: QueueSpec = QueueSpec()
    status: StoredQueueStatus = StoredQueueStatus()


class Command(Object, frozen=True):
    """An order to the controller of a Queue or of a Volcano Job."""

    api = Api("bus.volcano.sh/v1alpha1", "Command", "commands", namespaced=True)

    action: str = ""
    target: OwnerReference = OwnerReference()
