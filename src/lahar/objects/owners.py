"""The workloads that have a say in their pods' PodGroup, without the templates that only `lahar plan` needs."""

from lahar.objects.meta import Api, Count, Object, OwnerReference, Struct


class OwnerSpec(Struct, frozen=True):
    replicas: Count = 1
    active_deadline_seconds: int | None = None


class Owner(Object, frozen=True):
    """A workload that owns pods, as far as their PodGroup depends on it."""

    spec: OwnerSpec = OwnerSpec()


class ReplicaSet(Owner, frozen=True):
    api = Api("apps/v1", "ReplicaSet", "replicasets", namespaced=True)


class StatefulSet(Owner, frozen=True):
    api = Api("apps/v1", "StatefulSet", "statefulsets", namespaced=True)


class DaemonSet(Owner, frozen=True):
    api = Api("apps/v1", "DaemonSet", "daemonsets", namespaced=True)


class Job(Owner, frozen=True):
    api = Api("batch/v1", "Job", "jobs", namespaced=True)


class Estimate(Struct, frozen=True):
    """The one field of a Volcano Job's spec that says how long it expects to run."""

    running_estimate: str = ""


class VolcanoJob(Object, frozen=True):
    """A Volcano Job, read only for its estimate, which Volcano's controller leaves out of the group that it makes."""

    api = Api("batch.volcano.sh/v1alpha1", "Job", "jobs", namespaced=True)

    spec: Estimate = Estimate()


def is_volcano_job(reference: OwnerReference) -> bool:
    return (reference.api_version, reference.kind) == (VolcanoJob.api.api_version, VolcanoJob.api.kind)


_KINDS = {(kind.api.api_version, kind.api.kind): kind for kind in (ReplicaSet, StatefulSet, DaemonSet, Job)}
_SETS = {("jobset.x-k8s.io", "JobSet"), ("leaderworkerset.x-k8s.io", "LeaderWorkerSet")}


def kind_of(reference: OwnerReference) -> type[Owner] | None:
    return _KINDS.get((reference.api_version, reference.kind))


def creates_pods_at_once(reference: OwnerReference) -> bool:
    """Says whether the workload is known to create its pods without waiting for their group to be admitted."""
    is_set = (reference.api_version.partition("/")[0], reference.kind) in _SETS
    return is_set or kind_of(reference) is not None
