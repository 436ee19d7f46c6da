"""Every right that `lahar run` needs. `lahar preflight` checks them, and the chart's roles grant no others."""

from collections.abc import Collection
from enum import StrEnum
from typing import NamedTuple

_VOLCANO = "scheduling.volcano.sh"
_STORAGE = "storage.k8s.io"
_ADMISSION = "admissionregistration.k8s.io"
DEVICES = "resource.k8s.io"
"""Only a cluster that uses resource claims needs the rights in this API group."""
_COSCHEDULING = "scheduling.x-k8s.io"
_SCHEDULING = "scheduling.k8s.io"
_LEADER_WORKER_SET = "leaderworkerset.x-k8s.io"
_FOLLOW = ("list", "watch")
_FORESEE_REFUSALS = "send dry-run binds only if something could refuse a bind"
_MARK_AND_HOLD = "hold a job, and record its evictions"
_MAKE_GANGS = "start their pods as gangs"
_PLACE_BY_VOLUMES = "place pods where their volumes can be"


class Feature(StrEnum):
    """A part of `lahar run` that needs rights of its own."""

    ALWAYS = "always"
    NODE_LOAD = "node load"
    """This is on with `metrics.type: metrics_server`."""
    ACTING = "acting"
    """This and the features below are off under `--dry-run`."""
    PODGROUP = "podgroup"
    QUEUE = "queue"
    ELECTION = "election"
    """Its rights are needed only in the Lease's namespace."""
    HISTORY = "history"
    """The same goes for these."""


class Right(NamedTuple):
    """Verbs on one resource, with a purpose in words that complete "Lahar needs it to ..."."""

    feature: Feature
    group: str
    resource: str
    verbs: tuple[str, ...]
    purpose: str
    is_optional: bool = False
    """This is true if only a cluster that has objects of the kind needs the right."""


RIGHTS = (
    Right(Feature.ALWAYS, "", "nodes", _FOLLOW, "know the room"),
    Right(Feature.ALWAYS, "", "pods", _FOLLOW, "know what runs and what waits"),
    Right(Feature.ALWAYS, "", "namespaces", _FOLLOW, "match the namespace selectors of pod affinity"),
    Right(Feature.ALWAYS, _VOLCANO, "podgroups", _FOLLOW, "know the jobs"),
    Right(Feature.ALWAYS, _COSCHEDULING, "podgroups", _FOLLOW, "know the jobs", is_optional=True),
    Right(Feature.ALWAYS, _SCHEDULING, "podgroups", _FOLLOW, "know the jobs", is_optional=True),
    Right(Feature.ALWAYS, _VOLCANO, "queues", _FOLLOW, "know the queues"),
    Right(Feature.ALWAYS, "topology.volcano.sh", "hypernodes", _FOLLOW, "know the network"),
    Right(Feature.ALWAYS, _SCHEDULING, "priorityclasses", _FOLLOW, "rank jobs"),
    Right(Feature.ALWAYS, "policy", "poddisruptionbudgets", _FOLLOW, "leave alone what a budget guards"),
    Right(Feature.ALWAYS, "", "resourcequotas", _FOLLOW, "admit jobs within their quotas"),
    Right(Feature.ALWAYS, "", "persistentvolumes", _FOLLOW, _PLACE_BY_VOLUMES),
    Right(Feature.ALWAYS, "", "persistentvolumeclaims", _FOLLOW, _PLACE_BY_VOLUMES),
    Right(Feature.ALWAYS, _STORAGE, "storageclasses", _FOLLOW, _PLACE_BY_VOLUMES),
    Right(Feature.ALWAYS, _STORAGE, "csinodes", _FOLLOW, _PLACE_BY_VOLUMES),
    Right(Feature.ALWAYS, _STORAGE, "csidrivers", _FOLLOW, _PLACE_BY_VOLUMES),
    Right(Feature.ALWAYS, _STORAGE, "volumeattachments", _FOLLOW, "count the attach slots that cannot be freed"),
    Right(Feature.ALWAYS, _STORAGE, "csistoragecapacities", _FOLLOW, _PLACE_BY_VOLUMES),
    Right(Feature.ALWAYS, DEVICES, "deviceclasses", _FOLLOW, "know the devices"),
    Right(Feature.ALWAYS, DEVICES, "resourceslices", _FOLLOW, "know the devices"),
    Right(Feature.ALWAYS, DEVICES, "resourceclaims", _FOLLOW, "know which devices are wanted, and which are in use"),
    Right(Feature.ALWAYS, DEVICES, "resourceclaimtemplates", _FOLLOW, "plan for pods that do not exist yet"),
    Right(Feature.ALWAYS, DEVICES, "devicetaintrules", _FOLLOW, "keep pods off tainted devices"),
    Right(Feature.NODE_LOAD, "metrics.k8s.io", "nodes", ("list",), "read node load"),
    Right(Feature.ACTING, "", "pods/binding", ("create",), "bind pods"),
    Right(Feature.ACTING, "", "pods", ("get",), "learn whether a write whose answer was lost took effect"),
    Right(Feature.ACTING, "", "pods", ("delete",), "preempt and reclaim"),
    Right(Feature.ACTING, "", "pods/eviction", ("create",), "consolidate, shuffle, and release broken gangs"),
    Right(Feature.ACTING, "", "pods/status", ("patch",), "say why a pod waits or goes, and nominate its node"),
    Right(Feature.ACTING, "", "persistentvolumes", ("patch",), "reserve a volume for a claim"),
    Right(Feature.ACTING, "", "persistentvolumeclaims", ("patch",), "tell a provisioner the node"),
    Right(Feature.ACTING, DEVICES, "resourceclaims", ("get", "patch"), "protect an allocated claim with a finalizer"),
    Right(Feature.ACTING, DEVICES, "resourceclaims", ("create", "delete"), "serve extended resources with devices"),
    Right(Feature.ACTING, DEVICES, "resourceclaims/status", ("patch",), "allocate devices"),
    Right(Feature.ACTING, DEVICES, "resourceclaims/binding", ("patch",), "allocate devices, from Kubernetes 1.36 on"),
    Right(Feature.ACTING, _ADMISSION, "validatingwebhookconfigurations", _FOLLOW, _FORESEE_REFUSALS),
    Right(Feature.ACTING, _ADMISSION, "mutatingwebhookconfigurations", _FOLLOW, _FORESEE_REFUSALS),
    Right(Feature.ACTING, _ADMISSION, "validatingadmissionpolicies", _FOLLOW, _FORESEE_REFUSALS),
    Right(Feature.ACTING, "events.k8s.io", "events", ("create",), "record what was done"),
    Right(Feature.ACTING, _VOLCANO, "podgroups", ("get", "patch"), "write a group's status, and hold it"),
    Right(Feature.ACTING, _COSCHEDULING, "podgroups", ("patch",), _MARK_AND_HOLD, is_optional=True),
    Right(Feature.ACTING, _SCHEDULING, "podgroups", ("patch",), _MARK_AND_HOLD, is_optional=True),
    Right(Feature.ACTING, "batch.volcano.sh", "jobs", ("get",), "read a Volcano Job's runningEstimate"),
    Right(Feature.ACTING, _VOLCANO, "queues", ("create",), "create the root and default queues"),
    Right(
        Feature.ACTING,
        _VOLCANO,
        "queues",
        ("patch",),
        "store the hourly count of evictions, and say where its history is",
    ),
    Right(Feature.ACTING, _VOLCANO, "queues/status", ("patch",), "write a queue's status"),
    Right(Feature.PODGROUP, "", "pods", ("patch",), "tie a pod to its group"),
    Right(Feature.PODGROUP, _VOLCANO, "podgroups", ("create", "delete"), "keep a group for each workload"),
    Right(Feature.PODGROUP, "apps", "replicasets", ("get", *_FOLLOW), "follow a workload's annotations and size"),
    Right(Feature.PODGROUP, "apps", "statefulsets", ("get", *_FOLLOW), "follow a workload's annotations and size"),
    Right(Feature.PODGROUP, "apps", "daemonsets", ("get",), "read a workload's annotations"),
    Right(Feature.PODGROUP, "batch", "jobs", ("get",), "read a workload's annotations"),
    Right(Feature.PODGROUP, "jobset.x-k8s.io", "jobsets", ("get", *_FOLLOW), _MAKE_GANGS, is_optional=True),
    Right(Feature.PODGROUP, _LEADER_WORKER_SET, "leaderworkersets", ("get", *_FOLLOW), _MAKE_GANGS, is_optional=True),
    Right(Feature.QUEUE, _VOLCANO, "queues", ("get",), "read the queue that a Command names"),
    Right(Feature.QUEUE, "bus.volcano.sh", "commands", (*_FOLLOW, "delete"), "open and close queues on request"),
    Right(Feature.ELECTION, "coordination.k8s.io", "leases", ("get", "create", "update"), "elect a leader"),
    Right(Feature.HISTORY, "", "configmaps", ("get", "list", "create", "patch", "delete"), "store its history"),
)


def rights_for(features: Collection[Feature]) -> list[Right]:
    return [right for right in RIGHTS if right.feature in features]
