"""The PodGroup that Volcano's controller would make for pods that name none."""

from lahar.manifests.names import uid_of
from lahar.objects import Metadata, Pod, PodGroup
from lahar.objects.pod import PodSpec
from lahar.objects.quantity import PODS
from lahar.objects.requests import pod_request
from lahar.objects.resources import Resources
from lahar.objects.selectors import as_integer
from lahar.objects.volcano import NetworkTopology, Phase, PodGroupSpec, PodGroupStatus

_PASSED_LABELS = ("volcano.sh/preemptable", "volcano.sh/cooldown-time")
_PASSED_ANNOTATIONS = (*_PASSED_LABELS, "volcano.sh/revocable-zone")
_BUDGETS = ("volcano.sh/jdb-min-available", "volcano.sh/jdb-max-unavailable")


def group_name_for(pod: Pod) -> str:
    """Pods with the same controller share a group."""
    controller = pod.metadata.controller
    if controller is None:
        return f"podgroup-{uid_of(pod)}"
    return f"podgroup-{controller.uid or f'{controller.kind.lower()}-{controller.name}'}"


def group_for(pod: Pod, owner: Metadata, default_queue: str) -> PodGroup:
    """The group for this pod and its siblings. `owner` is the metadata of their workload."""
    inherited = {key: value for key, value in owner.annotations.items() if key.startswith("volcano.sh/")}
    metadata = Metadata(
        name=group_name_for(pod),
        namespace=pod.metadata.namespace,
        creation_timestamp=pod.metadata.creation_timestamp,
        labels=passed_labels(pod.metadata),
        annotations=inherited | passed_annotations(pod.metadata),
        owner_references=pod.metadata.owner_references,
    )
    spec = PodGroupSpec(
        min_member=min_member(owner),
        min_resources=group_request(pod.spec, min_member(owner)),
        queue=pod.metadata.annotations.get("scheduling.volcano.sh/queue-name") or default_queue,
        priority_class_name=pod.spec.priority_class_name,
        network_topology=_topology(pod.metadata.annotations),
    )
    return PodGroup(metadata, spec, PodGroupStatus(Phase.PENDING))


def min_member(owner: Metadata) -> int:
    stated = _count(owner.annotations.get("scheduling.volcano.sh/group-min-member"))
    return 1 if stated is None else stated


def group_request(spec: PodSpec, pods: int) -> Resources:
    """`minResources` for this many equal pods, without the quota-style twins that the scheduler drops."""
    return (pod_request(Pod(Metadata(), spec)) + {PODS: 1}) * pods


def passed_labels(source: Metadata) -> dict[str, str]:
    """What passes from a pod to its group, and from a Volcano Job to its pods."""
    return {key: source.labels[key] for key in _PASSED_LABELS if key in source.labels}


def passed_annotations(source: Metadata) -> dict[str, str]:
    first_budget = [key for key in _BUDGETS if key in source.annotations][:1]
    return {key: source.annotations[key] for key in (*_PASSED_ANNOTATIONS, *first_budget) if key in source.annotations}


def _topology(annotations: dict[str, str]) -> NetworkTopology | None:
    mode = annotations.get("volcano.sh/network-topology-mode")
    tier = annotations.get("volcano.sh/network-topology-highest-tier")
    if mode is None and tier is None:
        return None
    return NetworkTopology("soft" if (mode or "").lower() == "soft" else "hard", _count(tier))


def _count(text: str | None) -> int | None:
    number = as_integer(text)
    return number if number is not None and 0 <= number < 2**31 else None
