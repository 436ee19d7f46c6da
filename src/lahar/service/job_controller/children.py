"""The documents of a job's PodGroup, pods and claims. What they say comes from the code that `lahar plan` uses."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from lahar.manifests.groups import with_runtime
from lahar.manifests.volcano_job import Task
from lahar.objects import Api, Metadata, PodGroup
from lahar.objects.storage import PersistentVolumeClaim
from lahar.objects.volcano import HOLD_ANNOTATION, RUNTIME_ANNOTATION
from lahar.service.controllers.group_fields import quantities
from lahar.service.job_controller.job import Document, Job, claim_name
from lahar.service.job_controller.objects import RETRY_COUNT_ANNOTATION, VERSION_ANNOTATION, JobStatus, Replica

PASSED_ANNOTATION = "lahar.sh/passed-by-job"
"""On a PodGroup, this has the values of `_FOLLOWED` that its job had when they were last copied."""

_FOLLOWED = (HOLD_ANNOTATION, RUNTIME_ANNOTATION)
_NOT_COPIED = "kubectl.kubernetes.io/last-applied-configuration"
_KEPT_CURRENT = ("min_member", "min_task_member", "min_resources", "priority_class_name", "sub_group_policy")


class Companion(NamedTuple):
    """An object that a job needs beside its pods."""

    api: Api
    name: str
    content: Callable[[], Document]
    """It returns the fields beside `metadata`. It is called only to create the object, and may take long."""
    data: Mapping[str, str] = {}
    """These entries of its `data` are kept current as the job is scaled."""


def metadata_for(job: Job, name: str) -> Document:
    owner = msgspec.to_builtins(job.workload.reference) | {"blockOwnerDeletion": True}
    return {"name": name, "namespace": job.metadata.namespace, "ownerReferences": [owner]}


def new_claims(job: Job) -> list[Companion]:
    """Returns the claims that the job has made up the names of. Any other must exist already."""
    return [
        Companion(PersistentVolumeClaim.api, volume["volumeClaimName"], {"spec": volume["volumeClaim"]}.copy)
        for volume in job.spec.get("volumes", ())
        if "volumeClaim" in volume and volume["volumeClaimName"] == claim_name(job.metadata, volume)
    ]


def pod_document(job: Job, replica: Replica, status: JobStatus) -> Document:
    """Returns the pod as its template has it, with every field. The job's plugins have yet to add to it."""
    pod: Document = msgspec.json.decode(msgspec.json.encode(job.templates[replica.task]))
    planned, spec = job.workload.pod(*replica), pod["spec"]
    counts = {VERSION_ANNOTATION: str(status.version), RETRY_COUNT_ANNOTATION: str(status.retry_count)}
    pod["metadata"] = metadata_for(job, planned.metadata.name) | {
        "labels": planned.metadata.labels,
        "annotations": planned.metadata.annotations | counts,
        "finalizers": job.tasks[replica.task].template.metadata.finalizers,
    }
    spec["schedulerName"] = planned.spec.scheduler_name
    if planned.spec.priority_class_name:
        spec["priorityClassName"] = planned.spec.priority_class_name
    claims: dict[str, str] = {}
    for volume in job.spec.get("volumes", ()):
        if (claim := volume["volumeClaimName"]) not in claims:
            claims[claim] = f"job-volume-{len(claims)}"
            append(spec, "volumes", {"name": claims[claim], "persistentVolumeClaim": {"claimName": claim}})
        for container in spec["containers"]:
            append(container, "volumeMounts", {"name": claims[claim], "mountPath": volume.get("mountPath")})
    return pod


def append(document: Document, key: str, *items: Document) -> None:
    """Adds to a list that a template may leave out."""
    document[key] = [*document.get(key, ()), *items]


def wanted_group(job: Job, priority_of: Callable[[str], int], done: Mapping[str, int]) -> PodGroup:
    """Returns the job's group. `done` counts, by task, the pods that have succeeded and been deleted.

    The scheduler cannot see those, and they never come back. So they are taken off the minimums, or no pod that is
    replaced could start again.
    """
    spec = job.workload.spec
    if done:
        tasks = tuple(_without(done.get(task.name, 0), task) for task in spec.tasks)
        minimum = min(max(spec.minimum - sum(done.values()), 1), sum(task.replicas for task in tasks))
        spec = replace(spec, tasks=tasks, min_available=minimum)
    return with_runtime(replace(job.workload, spec=spec).group(priority_of), spec.running_estimate)


def _without(pods: int, task: Task) -> Task:
    if not pods:
        return task
    # A partition that has lost a pod for good can never be whole, but its other pods should still stay together.
    partitions = task.partition_policy and replace(task.partition_policy, partition_size=1, min_partitions=0)
    minimum = max(task.minimum - pods, 0)
    return replace(task, replicas=task.replicas - pods, min_available=minimum, partition_policy=partitions)


def new_group(job: Job, group: PodGroup) -> Document:
    annotations = {key: value for key, value in group.metadata.annotations.items() if key != _NOT_COPIED}
    metadata = {"labels": group.metadata.labels, "annotations": annotations | _note_of(_followed_by(job.metadata))}
    return {"metadata": metadata_for(job, group.metadata.name) | metadata, "spec": _spec_of(group)}


def group_patch(job: Job, wanted: PodGroup, stored: PodGroup) -> Document | None:
    """Returns the merge patch that brings the group up to date, or None if it is.

    A hold or a run time is copied only when the job's changes, since the scheduler and people set them on groups too.
    """
    followed, annotations = _followed_by(job.metadata), dict[str, str | None]()
    if (before := _noted_on(stored.metadata)) != followed:
        annotations = {key: followed.get(key) for key in _FOLLOWED if before.get(key) != followed.get(key)}
        annotations |= {PASSED_ANNOTATION: None} | _note_of(followed)
    differing = [name for name in _KEPT_CURRENT if getattr(wanted.spec, name) != getattr(stored.spec, name)]
    if not (annotations or differing):
        return None
    new, old = _spec_of(wanted), _spec_of(stored)
    spec = {key: new.get(key) for key in _encoded_names(differing, wanted)}
    for key, value in spec.items():
        if isinstance(value, dict):
            spec[key] = dict.fromkeys(old.get(key, ())) | value
    return {"metadata": {"uid": stored.metadata.uid, "annotations": annotations}, "spec": spec}


def _encoded_names(names: Sequence[str], group: PodGroup) -> list[str]:
    return [field.encode_name for field in msgspec.structs.fields(group.spec) if field.name in names]


def _spec_of(group: PodGroup) -> Document:
    spec: Document = msgspec.to_builtins(replace(group.spec, min_resources=None), enc_hook=dict)
    return spec | {"minResources": quantities(group.spec.min_resources)} if group.spec.min_resources else spec


def _followed_by(job: Metadata) -> dict[str, str]:
    return {key: job.annotations[key] for key in _FOLLOWED if key in job.annotations}


def _note_of(followed: Mapping[str, str]) -> dict[str, str]:
    return {PASSED_ANNOTATION: msgspec.json.encode({"version": "1", **followed}).decode()} if followed else {}


def _noted_on(group: Metadata) -> dict[str, str]:
    try:
        noted = msgspec.json.decode(group.annotations.get(PASSED_ANNOTATION, "{}"), type=dict[str, str])
    except (msgspec.DecodeError, RecursionError):
        return {}
    return {key: noted[key] for key in _FOLLOWED if key in noted}
