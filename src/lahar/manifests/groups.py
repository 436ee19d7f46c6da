"""Builds the PodGroup for pods that name none, as Volcano does. `lahar run` creates it, and `lahar plan` assumes it."""

from collections.abc import Iterable
from functools import lru_cache

from msgspec.structs import replace

from lahar.manifests.defaults import Priorities, default_pod_spec, limits_of
from lahar.manifests.names import uid_of
from lahar.objects import Metadata, Pod, PodGroup
from lahar.objects.literals import as_integer
from lahar.objects.meta import OwnerReference
from lahar.objects.pod import PodSpec
from lahar.objects.podgroups import NAME_PREFIX
from lahar.objects.quantity import CPU, MEMORY, PODS, is_extended
from lahar.objects.requests import pod_request
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.volcano import (
    COOLDOWN_KEY,
    HOLD_ANNOTATION,
    MAX_UNAVAILABLE_ANNOTATION,
    MIN_AVAILABLE_ANNOTATION,
    PREEMPTABLE_KEY,
    QUEUE_ANNOTATION,
    REVOCABLE_ZONE_KEY,
    RUNTIME_ANNOTATION,
    USER_LABEL,
    NetworkTopology,
    Phase,
    PodGroupSpec,
    PodGroupStatus,
)

INHERITED_PREFIX = "volcano.sh/"
MIN_MEMBER_ANNOTATION = "scheduling.volcano.sh/group-min-member"
TOPOLOGY_MODE_ANNOTATION = "volcano.sh/network-topology-mode"
TOPOLOGY_TIER_ANNOTATION = "volcano.sh/network-topology-highest-tier"

_LIMITED = (CPU, MEMORY, "ephemeral-storage")
_PASSED_LABELS = (PREEMPTABLE_KEY, COOLDOWN_KEY)
_PASSED_ANNOTATIONS = (*_PASSED_LABELS, REVOCABLE_ZONE_KEY)
_BUDGETS = (MIN_AVAILABLE_ANNOTATION, MAX_UNAVAILABLE_ANNOTATION)


def group_name_for(pod: Pod) -> str:
    """Returns the name of the pod's group. Pods with the same controller share a group."""
    controller = pod.metadata.controller
    if controller is None:
        return NAME_PREFIX + uid_of(pod)
    return NAME_PREFIX + (controller.uid or f"{controller.kind.lower()}-{controller.name}")


def group_for(pod: Pod, owner: Metadata, default_queue: str, deadline: int | None = None) -> PodGroup:
    """Returns the group for this pod and its siblings, given their workload's metadata and `activeDeadlineSeconds`."""
    itself = OwnerReference("v1", "Pod", pod.metadata.name, uid_of(pod), controller=True, block_owner_deletion=True)
    metadata = Metadata(
        name=group_name_for(pod),
        namespace=pod.metadata.namespace,
        creation_timestamp=pod.metadata.creation_timestamp,
        labels=passed_labels(pod.metadata) | user_label(pod.metadata) | user_label(owner),
        annotations=inherited_annotations(owner) | passed_annotations(pod.metadata),
        owner_references=pod.metadata.owner_references if pod.metadata.controller else (itself,),
    )
    # A pod without a controller is alone in its group, which could never reach a greater minimum.
    minimum = min_member(owner, pod.metadata) if pod.metadata.controller else 1
    spec = PodGroupSpec(
        min_member=minimum,
        min_resources=group_request(pod.spec, minimum),
        queue=stated_queue(pod.metadata, owner) or default_queue,
        priority_class_name=pod.spec.priority_class_name,
        network_topology=_topology(pod.metadata.annotations),
    )
    stated = pod.metadata.annotations.get(RUNTIME_ANNOTATION) or owner.annotations.get(RUNTIME_ANNOTATION)
    group = PodGroup(metadata, spec, PodGroupStatus(Phase.PENDING))
    return with_runtime(group, stated or (f"{deadline}s" if deadline else ""))


def with_runtime(group: PodGroup, runtime: str) -> PodGroup:
    """Returns the group annotated with this run time, unless it already states one."""
    if not runtime:
        return group
    annotations = {RUNTIME_ANNOTATION: runtime} | group.metadata.annotations
    return replace(group, metadata=replace(group.metadata, annotations=annotations))


def min_member(*sources: Metadata) -> int:
    """Returns the gang size that the first of these to state one asks for, or 1."""
    stated = stated_minimum(*sources)
    return 1 if stated is None else stated


def stated_minimum(*sources: Metadata) -> int | None:
    counts = (_count(each.annotations.get(MIN_MEMBER_ANNOTATION)) for each in sources)
    return next((count for count in counts if count is not None), None)


def stated_queue(*sources: Metadata) -> str:
    """Returns the queue that the first of these to name one asks for. It is empty if none does."""
    return next(filter(None, (each.annotations.get(QUEUE_ANNOTATION) for each in sources)), "")


def request_of_first(pods: int, specs: Iterable[tuple[PodSpec, int]]) -> Resources:
    """Returns `minResources` for the first so many pods, given each template's spec and its number of pods."""
    return request_as_written(pods, ((default_pod_spec(spec, Priorities(())), replicas) for spec, replicas in specs))


def request_as_written(pods: int, specs: Iterable[tuple[PodSpec, int]]) -> Resources:
    """Does the same without the API server's defaults, so that a limit does not stand in for a missing request."""
    total = NOTHING
    for spec, replicas in specs:
        if taken := min(replicas, pods):
            total += group_request(spec, taken)
            pods -= taken
    return total


@lru_cache(maxsize=256)
def group_request(spec: PodSpec, pods: int) -> Resources:
    """Returns `minResources` for this many equal pods, under every key by which a ResourceQuota counts them."""
    request = {name: amount for name, amount in pod_request(Pod(Metadata(), spec)).items() if _has_quota(name)}
    amounts = request | {f"requests.{name}": amount for name, amount in request.items()}
    amounts |= {f"limits.{name}": amount for name, amount in _pod_limits(spec).items() if name in _LIMITED}
    return Resources(amounts | {PODS: 1, f"count/{PODS}": 1}) * pods


def inherited_annotations(owner: Metadata) -> dict[str, str]:
    return {key: value for key, value in owner.annotations.items() if is_inherited(key)}


def is_inherited(annotation: str) -> bool:
    """Says whether a workload passes the annotation on to its group."""
    return annotation.startswith(INHERITED_PREFIX) or annotation == HOLD_ANNOTATION


def user_label(source: Metadata) -> dict[str, str]:
    return {USER_LABEL: user} if (user := source.labels.get(USER_LABEL)) else {}


def passed_labels(source: Metadata) -> dict[str, str]:
    """Returns the labels that are copied from a pod to its group, and from a Volcano Job to its pods."""
    return {key: source.labels[key] for key in _PASSED_LABELS if key in source.labels}


def passed_annotations(source: Metadata) -> dict[str, str]:
    """Returns the annotations that are copied from a pod to its group, and from a Volcano Job to its pods."""
    first_budget = [key for key in _BUDGETS if key in source.annotations][:1]
    return {key: source.annotations[key] for key in (*_PASSED_ANNOTATIONS, *first_budget) if key in source.annotations}


def _has_quota(resource: str) -> bool:
    return is_extended(resource) or resource in _LIMITED or resource.startswith("hugepages-")


def _pod_limits(spec: PodSpec) -> Resources:
    """Returns the pod's limits with its overhead. Overhead is added only to resources that have a limit."""
    limits = limits_of(spec)
    return limits + {name: spec.overhead[name] for name in limits}


def _topology(annotations: dict[str, str]) -> NetworkTopology | None:
    mode = annotations.get(TOPOLOGY_MODE_ANNOTATION)
    tier = annotations.get(TOPOLOGY_TIER_ANNOTATION)
    if mode is None and tier is None:
        return None
    return NetworkTopology("soft" if (mode or "").lower() == "soft" else "hard", _count(tier))


def _count(text: str | None) -> int | None:
    number = as_integer(text)
    return number if number is not None and 0 <= number < 2**31 else None
