"""Reads each kind of PodGroup into a job's spec and status. No other part of the core knows what is in one."""

from functools import lru_cache

from msgspec.structs import replace

from lahar.cluster.job import Job
from lahar.cluster.job_spec import JobSpec, StoredStatus
from lahar.objects import Metadata, Object, PodGroup, vgpu
from lahar.objects.devices import CLASS_PREFIX
from lahar.objects.duration import Duration
from lahar.objects.last_eviction import LAST_EVICTION_ANNOTATION
from lahar.objects.literals import as_integer, is_true
from lahar.objects.meta import find_condition
from lahar.objects.owners import creates_pods_at_once
from lahar.objects.podgroups import AnyGroup, CoschedulingGroup, KubernetesGroup, KubernetesGroupSpec
from lahar.objects.quantity import CPU, MEMORY, PODS
from lahar.objects.resources import Resources
from lahar.objects.volcano import (
    EVICTING_ANNOTATION,
    HOLD_REASON_ANNOTATION,
    PREEMPTABLE_KEY,
    QUEUE_ANNOTATION,
    RUNTIME_ANNOTATION,
    USER_LABEL,
    Phase,
    is_held,
)

_PHASES = {phase.value: phase for phase in Phase}
_PLAIN_STATUSES = {phase: StoredStatus(phase) for phase in Phase}


def podgroup_of(job: Job) -> PodGroup | None:
    """Returns the job's PodGroup if that is Volcano's, the only kind on which Lahar writes a status."""
    return job.source if isinstance(job.source, PodGroup) else None


def essence_of(group: Object | None) -> object:
    """Returns what matters of a PodGroup. Its status is left out, since that mostly echoes our own writes."""
    if not isinstance(group, AnyGroup):
        return None
    meta, annotations = group.metadata, group.metadata.annotations
    if LAST_EVICTION_ANNOTATION in annotations:  # That is our own write too, and no decision reads it.
        annotations = {key: value for key, value in annotations.items() if key != LAST_EVICTION_ANNOTATION}
    return (meta.uid, meta.creation_timestamp, meta.labels, annotations, meta.owner_references, group.spec)


def read_spec(group: AnyGroup) -> JobSpec:
    match group:
        case PodGroup():
            return _volcano_spec(group)
        case CoschedulingGroup(meta, spec):
            return replace(
                _other_spec(meta),
                min_member=spec.minimum,
                min_resources=_node_resources(spec.min_resources) if spec.min_resources else None,
                quota_resources=spec.min_resources or None,
            )
        case KubernetesGroup(meta, spec):
            return replace(
                _other_spec(meta),
                min_member=spec.minimum,
                priority_class=spec.priority_class_name,
                unsupported=_unchecked_rule(spec),
            )


def _volcano_spec(group: PodGroup) -> JobSpec:
    meta, spec = group.metadata, group.spec
    mark, owner = meta.setting(PREEMPTABLE_KEY), meta.controller
    return JobSpec(
        min_member=spec.min_member,
        min_by_role=spec.min_task_member,
        min_resources=None if spec.min_resources is None else _node_resources(spec.min_resources),
        quota_resources=spec.min_resources,
        queue=spec.queue,
        priority_class=spec.priority_class_name,
        topology=spec.network_topology,
        subgroup_policies=spec.sub_group_policy,
        runtime=Duration.positive(meta.annotations.get(RUNTIME_ANNOTATION)),
        user=meta.labels.get(USER_LABEL, ""),
        hold=_hold(meta),
        preemptable=None if mark is None else is_true(mark),
        unsupported=_newer_rule(group),
        has_eager_controller=owner is not None and creates_pods_at_once(owner),
    )


def _other_spec(meta: Metadata) -> JobSpec:
    """Reads what a PodGroup that is not Volcano's says in its annotations and labels.

    A guard is not read. No admission policy freezes one here, so a job could borrow room and then guard itself.
    """
    return JobSpec(
        queue=meta.setting(QUEUE_ANNOTATION) or "",
        runtime=Duration.positive(meta.annotations.get(RUNTIME_ANNOTATION)),
        user=meta.labels.get(USER_LABEL, ""),
        hold=_hold(meta),
        has_eager_controller=True,
        inherits_from_pods=True,
    )


def _hold(meta: Metadata) -> str | None:
    return meta.annotations.get(HOLD_REASON_ANNOTATION, "") if is_held(meta) else None


def read_status(group: AnyGroup) -> StoredStatus:
    mark = group.metadata.annotations.get(EVICTING_ANNOTATION)
    if not isinstance(group, PodGroup):
        return StoredStatus(is_inferred=True, evicting_pods_created_by=as_integer(mark))
    phase = _PHASES.get(group.status.phase, Phase.PENDING)
    if phase is not Phase.UNKNOWN and mark is None:
        return _PLAIN_STATUSES[phase]
    broken_since = _waiting_since(group) if phase is Phase.UNKNOWN else None
    return StoredStatus(phase, broken_since=broken_since, evicting_pods_created_by=as_integer(mark))


def _waiting_since(group: PodGroup) -> float | None:
    """Returns the time of its `Unschedulable` condition. Volcano leaves stale ones, but with `Scheduled` beside."""
    waiting, scheduled = (find_condition(group.status.conditions, kind) for kind in ("Unschedulable", "Scheduled"))
    if not (waiting and waiting.status == "True" and waiting.last_transition_time):
        return None
    return None if scheduled and scheduled.status == "True" else waiting.last_transition_time.timestamp()


def _newer_rule(group: PodGroup) -> str | None:
    """Names a hard rule of Volcano v1.16 that it has. To start the job without it would break the rule in silence."""
    if group.spec.topology_affinity and group.spec.topology_affinity.is_hard:
        return "the required terms of its topologyAffinity"
    return f"the NamespaceQueue {group.spec.queue}" if group.spec.names_namespace_queue else None


def _unchecked_rule(spec: KubernetesGroupSpec) -> str | None:
    """Names a hard rule of Kubernetes' PodGroup that Lahar cannot check."""
    if spec.scheduling_constraints.topology:
        return "the topology in its PodGroup's schedulingConstraints"
    if spec.parent_composite_pod_group_name:
        return f"the CompositePodGroup {spec.parent_composite_pod_group_name}"
    return "the resourceClaims of its PodGroup" if spec.resource_claims else None


@lru_cache(maxsize=1024)
def _node_resources(stated: Resources) -> Resources:
    """Picks out the resources that nodes have from a PodGroup's `minResources`.

    Controllers write that field with quota keys: `cpu` beside `requests.cpu`, `limits.cpu` and `count/pods`.
    """
    amounts = {name.removeprefix("requests."): amount for name, amount in stated.items()} | stated
    return Resources((name, amount) for name, amount in amounts.items() if amount and _is_node_resource(name))


def _is_node_resource(name: str) -> bool:
    if name.startswith(("requests.", "limits.", "count/", CLASS_PREFIX)) or name == vgpu.MEMORY_PERCENTAGE:
        return False
    if ".storageclass.storage.k8s.io/" in name or ".deviceclass." in name:
        return False
    return name in (CPU, MEMORY, PODS, "ephemeral-storage") or name.startswith("hugepages-") or "/" in name
