"""Finds the workloads that need what Lahar cannot check.

The core itself says which: it is shown each pod as if it were new. It is also shown the next pods of each workload,
even of one that is suspended, scaled to zero or yet to be due.
"""

from collections.abc import Collection, Iterator, Sequence, Set

from msgspec.structs import replace

from lahar.cluster import Cluster, Reason
from lahar.cluster.devices.requests import CardSharing
from lahar.cluster.events import ObjectDeleted
from lahar.cluster.reason import Unsupported
from lahar.manifests.defaults import Priorities, default_pod_spec
from lahar.manifests.groups import group_for
from lahar.manifests.sets import set_of
from lahar.manifests.volcano_job import Dependencies, VolcanoJobSpec, VolcanoJobWorkload
from lahar.manifests.workloads import (
    Deployment,
    Job,
    JobSpec,
    Owner,
    ReplicaSet,
    ReplicaSetSpec,
    StatefulSet,
    api_group,
    owner_of,
)
from lahar.objects import Api, Metadata, Object, Pod, PodGroup, Queue, vgpu
from lahar.objects.disruption_budget import is_active
from lahar.objects.meta import Struct
from lahar.objects.podgroups import AnyGroup, group_behind, job_key, job_key_of, job_name_of
from lahar.objects.volcano import DEFAULT_QUEUE, Phase
from lahar.report.preflight import Area, Report
from lahar.scheduler.pending.blocked import defect_of
from lahar.service.preflight.devices import has_cards_in_two_containers, is_beyond_lahar

_QUEUE_GATE = "scheduling.volcano.sh/queue-allocation-gate"
"""This is both the annotation by which a pod asks for the gate, and the gate that Volcano's webhook then gives it."""

_FINAL_PHASES = ("Completed", "Terminated", "Failed")


class _QueueGated(Unsupported, frozen=True):
    """A pod waits behind a gate that Lahar never lifts."""

    def __str__(self) -> str:
        return f"asks for the scheduling gate {self.need}, which only Volcano's scheduler lifts"


class _CardsInTwoContainers(Unsupported, frozen=True):
    """A pod would be bound, and then rejected by its kubelet."""

    def __str__(self) -> str:
        return f"asks for {self.need} in several containers, which Volcano's device plugin cannot serve"


def check_workloads(
    objects: Sequence[Object],
    workloads: Sequence[Object],
    names: Set[str],
    report: Report,
    *,
    knows_network: bool = False,
    sharing: CardSharing | None = None,
) -> None:
    judge = _Judge(objects, names, sharing, knows_network=knows_network)
    groups = {job_key(type(each), each.metadata.key): each for each in objects if isinstance(each, AnyGroup)}
    parents = {_as_owner(each): owner_of(each.metadata) for each in workloads}

    def blame(culprit: Object, reasons: Iterator[Reason | None]) -> None:
        for reason in reasons:
            if isinstance(reason, Unsupported) or is_beyond_lahar(reason):
                owner = owner_of(culprit.metadata) or _as_owner(culprit)
                report.add(Area.WORKLOAD, _title(parents.get(owner) or owner), str(reason))

    pods = [each for each in objects if isinstance(each, Pod) and is_active(each)]
    ours = [pod for pod in pods if pod.spec.scheduler_name in names]
    for pod in ours:
        blame(pod if pod.metadata.controller else groups.get(_group_key(pod), pod), judge.of_pod(pod))
    served = set(map(_group_key, ours))
    anothers = set(map(_group_key, pods)) - served
    for key, group in groups.items():
        is_volcanos = isinstance(group, PodGroup) and group.status.phase != Phase.COMPLETED and key not in anothers
        if is_volcanos or (key in served and not isinstance(group, PodGroup)):
            blame(group, judge.of_group(group))
    for workload in workloads:
        for pod, own_group in next_pods(workload):
            if pod.spec.scheduler_name in names and not pod.spec.node_name:
                blame(workload, judge.of_pod(pod, own_group))


def api_groups_in_use(objects: Sequence[Object], names: Collection[str]) -> set[str]:
    """Returns the API groups of the PodGroups that this scheduler's pods name, and of the sets that they belong to."""
    pods = [each for each in objects if isinstance(each, Pod) and each.spec.scheduler_name in names]
    kinds: set[type[Object]] = {group_behind(key)[0] for key in map(job_key_of, pods) if key}
    kinds.update(member.kind for pod in pods if (member := set_of(pod.metadata)))
    return {api_group(kind.api.api_version) for kind in kinds}


class _Judge:
    """A cluster in which no queue, gate or node hides what else stands in a pod's way."""

    def __init__(
        self, objects: Sequence[Object], names: Set[str], sharing: CardSharing | None, *, knows_network: bool
    ) -> None:
        self._knows_network = knows_network
        self._cluster = Cluster(names)
        self._cluster.devices.configure(sharing)
        self._cluster.apply(Queue(Metadata(DEFAULT_QUEUE)))
        for each in objects:
            if not isinstance(each, Pod | AnyGroup | Queue):
                self._cluster.apply(each)

    def of_pod(self, pod: Pod, group: PodGroup | None = None) -> Iterator[Reason | None]:
        gates = [gate.name for gate in pod.spec.scheduling_gates]
        if _QUEUE_GATE in gates or pod.metadata.annotations.get(_QUEUE_GATE) == "true":
            yield _QueueGated(_QUEUE_GATE)
        if has_cards_in_two_containers(pod):
            yield _CardsInTwoContainers(vgpu.NUMBER)
        self._cluster.apply(Pod(pod.metadata, replace(pod.spec, node_name="", scheduling_gates=())))
        record = self._cluster.pods[pod.metadata.key]
        if record.devices:
            self._cluster.advance(now=0, stuck_after=0)
            self._cluster.devices.review(record)
        yield record.obstacle
        self._cluster.apply(ObjectDeleted(Pod, pod.metadata.key))
        if group or not job_name_of(pod):
            yield from self.of_group(group or group_for(pod, Metadata(), DEFAULT_QUEUE))

    def of_group(self, group: AnyGroup) -> Iterator[Reason | None]:
        if isinstance(group, PodGroup) and not group.spec.names_namespace_queue:
            group = replace(group, spec=replace(group.spec, queue=DEFAULT_QUEUE))
        self._cluster.apply(group)
        job = self._cluster.jobs[job_key(type(group), group.metadata.key)]
        yield defect_of(job, knows_network=self._knows_network)
        self._cluster.apply(ObjectDeleted(type(group), group.metadata.key))


def _group_key(pod: Pod) -> str:
    return job_key_of(pod) or ""


def _as_owner(item: Object) -> Owner:
    return Owner(api_group(item.api.api_version), item.api.kind, item.metadata.key)


def _title(owner: Owner) -> str:
    return f"{'Volcano ' if owner.group == 'batch.volcano.sh' else ''}{owner.kind} {owner.key}"


class _DaemonSet(Object, frozen=True):
    """A DaemonSet, read for its pod template."""

    api = Api("apps/v1", "DaemonSet", "daemonsets", namespaced=True)

    spec: ReplicaSetSpec


class _JobTemplate(Struct, frozen=True):
    """The Job that a CronJob makes."""

    spec: JobSpec


class _CronSpec(Struct, frozen=True):
    """A CronJob's spec."""

    job_template: _JobTemplate


class _CronJob(Object, frozen=True):
    """Kubernetes' CronJob."""

    api = Api("batch/v1", "CronJob", "cronjobs", namespaced=True)

    spec: _CronSpec


class _VolcanoJobTemplate(Struct, frozen=True):
    """The Job that Volcano's CronJob makes."""

    spec: VolcanoJobSpec


class _VolcanoCronSpec(Struct, frozen=True):
    """The spec of Volcano's CronJob."""

    job_template: _VolcanoJobTemplate


class _VolcanoCronJob(Object, frozen=True):
    """Volcano's CronJob."""

    api = Api(VolcanoJobWorkload.api.api_version, "CronJob", "cronjobs", namespaced=True)

    spec: _VolcanoCronSpec


WORKLOAD_KINDS: tuple[type[Object], ...] = (
    *(Deployment, ReplicaSet, StatefulSet, _DaemonSet),
    *(Job, _CronJob, VolcanoJobWorkload, _VolcanoCronJob),
)


def next_pods(workload: Object) -> Iterator[tuple[Pod, PodGroup | None]]:
    """Yields a pod for each template, as the API server would store it, and its group if the workload makes one."""
    for pod, group in _as_written(workload):
        yield replace(pod, spec=default_pod_spec(pod.spec, Priorities(()))), group


def _as_written(workload: Object) -> Iterator[tuple[Pod, PodGroup | None]]:
    match workload:
        case _CronJob(metadata, spec):
            yield from _as_written(Job(metadata, spec.job_template.spec))
        case _VolcanoCronJob(metadata, spec):
            yield from _as_written(VolcanoJobWorkload(metadata, spec.job_template.spec))
        case ReplicaSet() if workload.metadata.controller and not workload.spec.replicas:
            pass  # It is an old revision.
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
