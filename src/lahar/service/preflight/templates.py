"""The next pods of a workload, and their group: also of one that is suspended, scaled to zero or yet to be due."""

from collections.abc import Iterator

from msgspec.structs import replace

from lahar.manifests.defaults import Priorities, default_pod_spec
from lahar.manifests.volcano_job import Dependencies, VolcanoJobSpec, VolcanoJobWorkload
from lahar.manifests.workloads import Deployment, Job, JobSpec, ReplicaSet, ReplicaSetSpec, StatefulSet
from lahar.objects import Api, Object, Pod, PodGroup
from lahar.objects.meta import Struct

_FINAL_PHASES = ("Completed", "Terminated", "Failed")


class _DaemonSet(Object, frozen=True):
    api = Api("apps/v1", "DaemonSet", "daemonsets", namespaced=True)

    spec: ReplicaSetSpec


class _JobTemplate(Struct, frozen=True):
    spec: JobSpec


class _CronSpec(Struct, frozen=True):
    job_template: _JobTemplate


class _CronJob(Object, frozen=True):
    api = Api("batch/v1", "CronJob", "cronjobs", namespaced=True)

    spec: _CronSpec


class _VolcanoJobTemplate(Struct, frozen=True):
    spec: VolcanoJobSpec


class _VolcanoCronSpec(Struct, frozen=True):
    job_template: _VolcanoJobTemplate


class _VolcanoCronJob(Object, frozen=True):
    api = Api(VolcanoJobWorkload.api.api_version, "CronJob", "cronjobs", namespaced=True)

    spec: _VolcanoCronSpec


WORKLOAD_KINDS: tuple[type[Object], ...] = (
    *(Deployment, ReplicaSet, StatefulSet, _DaemonSet),
    *(Job, _CronJob, VolcanoJobWorkload, _VolcanoCronJob),
)


def next_pods(workload: Object) -> Iterator[tuple[Pod, PodGroup | None]]:
    """One for each template, as the API server would store it. The group is given if the workload makes its own."""
    for pod, group in _as_written(workload):
        yield replace(pod, spec=default_pod_spec(pod.spec, Priorities(()))), group


def _as_written(workload: Object) -> Iterator[tuple[Pod, PodGroup | None]]:
    match workload:
        case _CronJob(metadata, spec):
            yield from _as_written(Job(metadata, spec.job_template.spec))
        case _VolcanoCronJob(metadata, spec):
            yield from _as_written(VolcanoJobWorkload(metadata, spec.job_template.spec))
        case ReplicaSet() if workload.metadata.controller and not workload.spec.replicas:
            pass  # An old revision.
        case Job() if workload.status.finished:
            pass
        case Deployment() | ReplicaSet() | StatefulSet() | _DaemonSet() | Job():
            template = workload.spec.template
            metadata = replace(template.metadata, name="next", namespace=workload.metadata.namespace)
            yield Pod(metadata, template.pod_spec()), None
        case VolcanoJobWorkload(_, spec) if workload.status.state.phase not in _FINAL_PHASES:
            group = workload.group(lambda _: 0)
            for task in spec.tasks:
                due = replace(task, replicas=max(task.replicas, 1), depends_on=Dependencies())
                yield next(replace(workload, spec=replace(spec, tasks=(due,), min_available=0)).pods()), group
