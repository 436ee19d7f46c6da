"""The kinds that are read, those that a plan can do without, and what to say of the rest."""

from functools import lru_cache

from lahar.manifests.kubernetes_workloads import Deployment, Job, ReplicaSet, StatefulSet
from lahar.manifests.limit_ranges import LimitRange
from lahar.manifests.pytorch_job import PyTorchJob
from lahar.manifests.runtime_classes import RuntimeClass
from lahar.manifests.store import STORED_KINDS
from lahar.manifests.volcano_job import VolcanoJob
from lahar.manifests.workloads import api_group
from lahar.objects import Object

ADMISSION_KINDS: tuple[type[Object], ...] = (LimitRange, RuntimeClass)
"""They matter only to pods and claims that are yet to be submitted, so the scheduler never reads them."""
_WORKLOAD_KINDS = (VolcanoJob, PyTorchJob, Job, Deployment, ReplicaSet, StatefulSet)
READ_KINDS: tuple[type[Object], ...] = (*STORED_KINDS, *ADMISSION_KINDS, *_WORKLOAD_KINDS)

_BY_NAME = {(api_group(kind.api.api_version), kind.api.kind): kind for kind in READ_KINDS}

# What is harmless is listed, not what makes pods: any operator's kind may do that.
_HARMLESS_KINDS = {
    *("ComponentStatus", "ControllerRevision", "Endpoints", "Event", "HorizontalPodAutoscaler", "PodMetrics"),
    *("PodTemplate", "Secret", "Service", "ServiceAccount", "VolumeAttributesClass"),
}
_HARMLESS_GROUPS = {
    f"{name}.k8s.io"
    for name in (
        *("admissionregistration", "apiextensions", "apiregistration", "certificates", "coordination", "discovery"),
        *("flowcontrol.apiserver", "gateway.networking", "networking", "rbac.authorization", "resource"),
    )
}


@lru_cache(maxsize=256)
def kind_named(api_version: str, name: str) -> type[Object] | None:
    """Any version of its group will do."""
    return _BY_NAME.get((api_group(api_version), name))


def namesakes_of(name: str) -> list[type[Object]]:
    return [kind for kind in READ_KINDS if kind.api.kind.lower() == name.lower()]


def is_harmless(api_version: str, name: str) -> bool:
    """Whether a plan is the same with such an object as without. Another project's Service may well run pods."""
    group = api_group(api_version)
    return group in _HARMLESS_GROUPS or (name in _HARMLESS_KINDS and ("." not in group or group.endswith(".k8s.io")))


def why_skipped(api_version: str, name: str) -> str:
    written = f"{api_version:.100} {name:.100}".strip()
    if known := " and ".join(f"{kind.api.api_version} {kind.api.kind}" for kind in namesakes_of(name)):
        return f"skipped, as Lahar reads {known}, not {written}"
    return f"skipped, with any pods that would come of it, as Lahar does not read {written}"
