"""The writes of `lahar hold`, `lahar release` and `lahar priority`. Each is made with the caller's own rights."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus

from lahar import kube, limits
from lahar.cli.live_jobs import read_jobs
from lahar.configurable.spelling import nearest
from lahar.explanation.subject import find_jobs, namespace_in
from lahar.manifests import InputError
from lahar.objects import Api, Metadata, Object, PriorityClass, Queue
from lahar.objects.job_priorities import (
    JOB_PRIORITIES_ANNOTATION,
    JobPriority,
    encode_job_priorities,
    job_priorities_in,
)
from lahar.objects.jobs import JobObjects
from lahar.objects.meta import OwnerReference, Struct
from lahar.objects.podgroups import group_behind, lasting_uid
from lahar.objects.volcano import HOLD_ANNOTATION, HOLD_REASON_ANNOTATION, ROOT_QUEUE, Phase, is_held

_ATTEMPTS = 10
_WORKLOADS = {
    ("batch.volcano.sh/v1alpha1", "Job"): "jobs",
    ("batch/v1", "Job"): "jobs",
    ("apps/v1", "Deployment"): "deployments",
    ("apps/v1", "ReplicaSet"): "replicasets",
    ("apps/v1", "StatefulSet"): "statefulsets",
    ("apps/v1", "DaemonSet"): "daemonsets",
    ("jobset.x-k8s.io/v1alpha2", "JobSet"): "jobsets",
    ("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"): "leaderworkersets",
}
"""These kinds pass a hold on to their groups. A tenant writes the owner references, so no other kind is followed."""


class _Status(Struct, frozen=True):
    phase: str = ""


class _Group(Object, frozen=True):
    """The little that is read of a PodGroup of any kind, so that the rest of it cannot spoil the reading."""

    status: _Status = _Status()


async def jobs_named(client: kube.Client, name: str, namespace: str | None) -> list[JobObjects]:
    """Returns the job that the name means, or all those of one workload. Each has a group."""
    namespace = namespace or namespace_in(name) or client.namespace
    jobs = find_jobs(name, namespace, await read_jobs(client, namespace))
    if lacking := [job.full_title for job in jobs if job.group is None]:
        raise InputError(f"{lacking[0]} has no PodGroup: it has ended, or has yet to get one")
    return jobs


def _group_of(job: JobObjects) -> Metadata:
    assert job.group
    return job.group.metadata


async def hold(client: kube.Client, job: JobObjects, why: str) -> None:
    await _annotate_group(client, job, {HOLD_ANNOTATION: "true", HOLD_REASON_ANNOTATION: why})


async def release(client: kube.Client, job: JobObjects) -> bool:
    """Takes the hold off the job, and returns whether it had one.

    The hold goes from the workload first, which would otherwise pass it on to each group that is made for it later.
    """
    unheld = dict.fromkeys((HOLD_ANNOTATION, HOLD_REASON_ANNOTATION))
    held = [(api, workload) for api, workload in await _workloads_above(client, _group_of(job)) if is_held(workload)]
    for api, workload in reversed(held):
        await kube.patch(client, api, workload, {"metadata": {"uid": workload.uid, "annotations": unheld}})
    if is_held(_group_of(job)):
        await _annotate_group(client, job, unheld)
    return bool(held) or is_held(_group_of(job))


async def _workloads_above(client: kube.Client, child: Metadata) -> list[tuple[Api, Metadata]]:
    """Returns the group's workload as far as the caller may read it, and then the Deployment of a ReplicaSet."""
    found: list[tuple[Api, Metadata]] = []
    while len(found) < 2 and (owner := child.controller) and (api := _api_of(owner)):
        try:
            workload = await kube.get(client, api, Metadata(owner.name, child.namespace), Object)
        except kube.ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            break
        if workload is None or workload.metadata.uid != owner.uid:
            break
        found.append((api, child := workload.metadata))
    return found


def _api_of(owner: OwnerReference) -> Api | None:
    plural = _WORKLOADS.get((owner.api_version, owner.kind))
    is_name = owner.name[:1].isalnum() and not {"/", "%"} & set(owner.name)
    return Api(owner.api_version, owner.kind, plural, namespaced=True) if plural and is_name else None


async def _annotate_group(client: kube.Client, job: JobObjects, annotations: Mapping[str, str | None]) -> None:
    from lahar.service.evictor.annotating import annotate_group

    if not await annotate_group(client, job.key, annotations):
        raise InputError(f"{job.full_title} has just lost its PodGroup: try again")


async def find_class(client: kube.Client, name: str) -> PriorityClass:
    classes = {each.metadata.name: each for each in await kube.list_all(client, PriorityClass)}
    if not isinstance(found := classes.get(name), PriorityClass):
        hint = f"; the nearest is {nearest(name, sorted(classes))!r}" if classes else ""
        raise InputError(f"there is no PriorityClass {name!r:.80}{hint}")
    return found


async def give_class(client: kube.Client, jobs: Sequence[JobObjects], name: str | None) -> None:
    """Stores the class of these jobs, or removes it if it is None. The choices for jobs that are over are dropped."""

    async def read_and_write() -> None:
        if (root := await kube.get(client, Queue.api, Metadata(ROOT_QUEUE), Object)) is None:
            raise InputError(f"the queue {ROOT_QUEUE} does not exist yet: `lahar run` creates it")
        try:
            stored = job_priorities_in(root.metadata.annotations)
        except ValueError as error:
            removal = f"kubectl annotate queue.scheduling.volcano.sh {ROOT_QUEUE} {JOB_PRIORITIES_ANNOTATION}-"
            raise InputError(f"queue {ROOT_QUEUE}: {error}. To drop all that it holds, run `{removal}`") from error
        for job in jobs:
            stored.pop(job.key, None)
        kept = {key: each for key, each in stored.items() if await _is_needed(client, key, each)}
        given = {job.key: JobPriority(lasting_uid(_group_of(job)), name) for job in jobs} if name else {}
        text = encode_job_priorities(kept | given)
        if given and len(text or "") > limits.JOB_PRIORITIES_CHARACTERS:
            raise InputError(
                f"{len(kept):,} jobs have been given a priority already, and the queue {ROOT_QUEUE} stores at most"
                f" {limits.JOB_PRIORITIES_CHARACTERS:,} characters of them: --reset some, or wait until they have ended"
            )
        annotations = {JOB_PRIORITIES_ANNOTATION: text}
        changes = {"metadata": {"resourceVersion": root.metadata.resource_version, "annotations": annotations}}
        await kube.patch(client, Queue.api, root.metadata, changes)

    await kube.retry_conflicts(read_and_write, _ATTEMPTS)


async def _is_needed(client: kube.Client, key: str, priority: JobPriority) -> bool:
    """Says whether the job still exists and has not finished. One that the caller may not read is taken to."""
    kind, place = group_behind(key)
    for api in kind.api.versions:
        try:
            if group := await kube.get(client, api, place, _Group):
                return priority.is_for(group.metadata) and group.status.phase != Phase.COMPLETED
        except kube.ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            return True
    return False
