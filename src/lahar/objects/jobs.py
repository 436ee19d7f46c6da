"""Sorts PodGroups and pods into jobs, for the commands that read the objects and run no scheduler."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from lahar.objects.last_eviction import LastEviction, last_eviction_in
from lahar.objects.meta import Object, OwnerReference, Unreadable
from lahar.objects.pod import Pod
from lahar.objects.podgroups import job_declared_by, job_key_of
from lahar.objects.submitted import Submitted
from lahar.objects.titles import title_of, title_of_workload


@dataclass(slots=True)
class JobObjects:
    """The group and the pods of one job. Either may be missing."""

    key: str
    group: Object | Unreadable | None = None
    pods: list[Pod] = field(default_factory=list)
    workload: Submitted | None = None
    """This is given only if the job has no group, and only if such workloads were read."""

    @property
    def owner(self) -> OwnerReference | None:
        if workload := self.workload:
            return OwnerReference(workload.api.api_version, workload.api.kind, workload.metadata.name)
        return self.group.metadata.controller if self.group else None

    @property
    def full_title(self) -> str:
        namespace, _, name = self.key.partition("/")
        if self.workload and self.owner:
            return f"{namespace}/{title_of_workload(self.owner)}"
        labels = self.pods[0].metadata.labels if self.pods else {}
        return f"{namespace}/{title_of(name, self.group.metadata if self.group else None, labels)}"

    @property
    def last_eviction(self) -> LastEviction | None:
        return last_eviction_in(self.group.metadata.annotations) if self.group else None


def jobs_among(objects: Sequence[Object | Unreadable]) -> dict[str, JobObjects]:
    """Returns the jobs by their keys. A pod that names no group is in none of them."""
    jobs: dict[str, JobObjects] = {}
    for item in objects:
        if key := job_key_of(item) if isinstance(item, Pod) else job_declared_by(item):
            job = jobs.get(key) or jobs.setdefault(key, JobObjects(key))
            if isinstance(item, Pod):
                job.pods.append(item)
            else:
                job.group = item
    if workloads := [each for each in objects if isinstance(each, Submitted)]:
        _add_workloads(jobs, workloads, objects)
    return jobs


def _add_workloads(
    jobs: dict[str, JobObjects], workloads: Sequence[Submitted], objects: Sequence[Object | Unreadable]
) -> None:
    """Adds those that have no group. One whose pods are in another group is left out, and so is a part of a set."""
    owners = {each.uid for item in objects if isinstance(item, Pod) for each in item.metadata.owner_references}
    for workload in workloads:
        meta = workload.metadata
        if job := jobs.get(key := f"{meta.namespace}/{workload.group_name}"):
            job.workload = None if job.group else workload
        elif meta.uid not in owners and (meta.controller is None or meta.controller.kind == "CronJob"):
            jobs[key] = JobObjects(key, workload=workload)
