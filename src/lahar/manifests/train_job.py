"""Kubeflow's TrainJob and its runtimes, and the JobSet and group that Kubeflow Trainer makes of the two."""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec.structs import replace

from lahar.manifests.groups import MIN_MEMBER_ANNOTATION, request_of_first, stated_queue
from lahar.manifests.jobset import JobSet, JobSetSpec, JobTemplate, ReplicatedJob
from lahar.manifests.workloads import Owner, Template, Workload, has_condition, named
from lahar.objects import Api, Metadata, Object, Pod, PodGroup
from lahar.objects.meta import Condition, Count, Struct
from lahar.objects.placement import Affinity, Toleration
from lahar.objects.pod import Named, ResourceRequirements, Volume
from lahar.objects.podgroups import COSCHEDULING_LABEL, CoschedulingGroup, CoschedulingSpec
from lahar.objects.resources import Resources
from lahar.objects.selectors import NO_LABELS, Labels
from lahar.objects.volcano import (
    DEFAULT_QUEUE,
    GROUP_ANNOTATION,
    QUEUE_ANNOTATION,
    NetworkTopology,
    Phase,
    PodGroupSpec,
    PodGroupStatus,
)

_API_VERSION = "trainer.kubeflow.org/v1alpha1"
_STEP_LABEL = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"
"""This is the name of the container that trains, and under MPI that of the replicated job of the workers."""


class MpiPolicy(Struct, frozen=True):
    run_launcher_as_node: bool = False


class MlPolicy(Struct, frozen=True):
    num_nodes: Count = 1
    mpi: MpiPolicy | None = None


class VolcanoPolicy(Struct, frozen=True):
    network_topology: NetworkTopology | None = None


class PodGroupPolicy(Struct, frozen=True):
    coscheduling: Struct | None = None
    volcano: VolcanoPolicy | None = None


class JobSetTemplate(Struct, frozen=True):
    spec: JobSetSpec
    metadata: Metadata = Metadata()


class RuntimeSpec(Struct, frozen=True):
    template: JobSetTemplate
    ml_policy: MlPolicy | None = None
    pod_group_policy: PodGroupPolicy = PodGroupPolicy()


class Runtime(Object, frozen=True):
    """The template of a JobSet, which TrainJobs fill in."""

    spec: RuntimeSpec


class TrainingRuntime(Runtime, frozen=True):
    api = Api(_API_VERSION, "TrainingRuntime", "trainingruntimes", namespaced=True, is_optional=True)


class ClusterTrainingRuntime(Runtime, frozen=True):
    api = Api(_API_VERSION, "ClusterTrainingRuntime", "clustertrainingruntimes", is_optional=True)


RUNTIME_KINDS: tuple[type[Runtime], ...] = (TrainingRuntime, ClusterTrainingRuntime)


class PodSpecPatch(Struct, frozen=True):
    node_selector: Labels = NO_LABELS
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] | None = None
    scheduling_gates: tuple[Named, ...] = ()
    volumes: tuple[Volume, ...] = ()
    termination_grace_period_seconds: int | None = None
    # A patch can change nothing in a container that a plan depends on.
    containers: tuple[Named, ...] = ()
    init_containers: tuple[Named, ...] = ()


class PodTemplatePatch(Struct, frozen=True):
    metadata: Metadata = Metadata()
    spec: PodSpecPatch = PodSpecPatch()

    def applied_to(self, template: Template) -> Template:
        old, new = template.spec, self.spec
        grace = new.termination_grace_period_seconds
        spec = replace(
            old,
            node_selector=Labels(old.node_selector | new.node_selector),
            affinity=new.affinity or old.affinity,
            tolerations=old.tolerations if new.tolerations is None else new.tolerations,
            scheduling_gates=tuple(dict.fromkeys(old.scheduling_gates + new.scheduling_gates)),
            volumes=tuple({each.name: each for each in old.volumes + new.volumes}.values()),
            termination_grace_period_seconds=old.termination_grace_period_seconds if grace is None else grace,
        )
        return replace(template, spec=spec).marked(self.metadata.labels, self.metadata.annotations)


class PodTemplateOverride(PodTemplatePatch, frozen=True):
    """The form that a patch has in the releases before `runtimePatches`."""

    target_jobs: tuple[Named, ...] = ()


class JobSpecPatch(Struct, frozen=True):
    template: PodTemplatePatch = PodTemplatePatch()


class JobTemplatePatch(Struct, frozen=True):
    spec: JobSpecPatch = JobSpecPatch()


class ReplicatedJobPatch(Struct, frozen=True):
    name: str
    template: JobTemplatePatch = JobTemplatePatch()


class JobSetSpecPatch(Struct, frozen=True):
    replicated_jobs: tuple[ReplicatedJobPatch, ...] = ()


class JobSetTemplatePatch(Struct, frozen=True):
    metadata: Metadata = Metadata()
    spec: JobSetSpecPatch = JobSetSpecPatch()


class RuntimeSpecPatch(Struct, frozen=True):
    template: JobSetTemplatePatch = JobSetTemplatePatch()


class RuntimePatch(Struct, frozen=True):
    training_runtime_spec: RuntimeSpecPatch = RuntimeSpecPatch()


class RuntimeRef(Struct, frozen=True):
    name: str
    kind: Literal["ClusterTrainingRuntime", "TrainingRuntime"] = "ClusterTrainingRuntime"


class Trainer(Struct, frozen=True):
    num_nodes: Count | None = None
    resources_per_node: ResourceRequirements = ResourceRequirements()


class TrainJobSpec(Struct, frozen=True):
    runtime_ref: RuntimeRef
    trainer: Trainer = Trainer()
    runtime_patches: tuple[RuntimePatch, ...] = ()
    pod_template_overrides: tuple[PodTemplateOverride, ...] = ()
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    active_deadline_seconds: int | None = None
    suspend: bool = False

    def patches_of(self, job: str) -> Iterator[PodTemplatePatch]:
        yield from (each for each in self.pod_template_overrides if Named(job) in each.target_jobs)
        for patch in self.runtime_patches:
            jobs = patch.training_runtime_spec.template.spec.replicated_jobs
            yield from (each.template.spec.template for each in jobs if each.name == job)


class TrainJobStatus(Struct, frozen=True):
    conditions: tuple[Condition, ...] = ()


class TrainJob(Object, frozen=True):
    """A TrainJob as it is written. It says which pods it wants only together with its runtime."""

    api = Api(_API_VERSION, "TrainJob", "trainjobs", namespaced=True)

    spec: TrainJobSpec
    status: TrainJobStatus = TrainJobStatus()

    @property
    def is_idle(self) -> bool:
        return self.spec.suspend or has_condition(self.status.conditions, "Complete", "Failed")

    @property
    def runtime(self) -> tuple[type[Runtime], str]:
        """Returns the kind and the key of its runtime."""
        reference = self.spec.runtime_ref
        if reference.kind == TrainingRuntime.api.kind:
            return TrainingRuntime, f"{self.metadata.namespace}/{reference.name}"
        return ClusterTrainingRuntime, reference.name

    def with_runtime(self, runtime: RuntimeSpec) -> "TrainJobWorkload":
        workload = TrainJobWorkload(self.metadata, JobSet(Metadata(), runtime.template.spec), runtime.pod_group_policy)
        metadata = named(runtime.template.metadata, "", self.spec.labels, self.spec.annotations)
        for patch in self.spec.runtime_patches:
            more = patch.training_runtime_spec.template.metadata
            metadata = named(metadata, "", more.labels, more.annotations)
        jobs = tuple(self._filled_in(job, runtime) for job in runtime.template.spec.replicated_jobs)
        spec = replace(runtime.template.spec, replicated_jobs=jobs, suspend=self.is_idle)
        return replace(workload, jobset=JobSet(replace(workload.child(metadata), name=self.metadata.name), spec))

    def _filled_in(self, job: ReplicatedJob, runtime: RuntimeSpec) -> ReplicatedJob:
        step, policy, groups = (
            job.template.metadata.labels.get(_STEP_LABEL),
            runtime.ml_policy,
            runtime.pod_group_policy,
        )
        template, name = job.pod_template, self.metadata.name
        for patch in self.spec.patches_of(job.name):
            template = patch.applied_to(template)
        if step == "trainer" or (job.name == _NODE and policy and policy.mpi and policy.mpi.run_launcher_as_node):
            template = _with_resources(template, self.spec.trainer.resources_per_node)
        labels = {} if groups.coscheduling is None else {COSCHEDULING_LABEL: name}
        template = template.marked(labels, {} if groups.volcano is None else {GROUP_ANNOTATION: name})
        pods = self._pods_of(job, policy, is_trainer=step == "trainer")
        spec = replace(job.template.spec, template=template, parallelism=pods, completions=pods)
        return replace(job, template=JobTemplate(spec, job.template.metadata), replicas=1 if step else job.replicas)

    def _pods_of(self, job: ReplicatedJob, policy: MlPolicy | None, *, is_trainer: bool) -> int:
        """Returns the size of each of its Jobs. Under MPI the launcher is the trainer, and may count as a node."""
        nodes, mpi = self.spec.trainer.num_nodes, policy.mpi if policy else None
        if nodes is not None and mpi and job.name == _NODE:
            return max(nodes - 1, 1) if mpi.run_launcher_as_node else nodes
        if nodes is not None and is_trainer and not mpi:
            return nodes
        return policy.num_nodes if policy and is_trainer else job.template.spec.parallelism


def _with_resources(template: Template, stated: ResourceRequirements) -> Template:
    containers = []
    for container in template.spec.containers:
        old = container.resources
        merged = ResourceRequirements(Resources(old.requests | stated.requests), Resources(old.limits | stated.limits))
        containers.append(replace(container, resources=merged) if container.name == _NODE else container)
    return replace(template, spec=replace(template.spec, containers=tuple(containers)))


class TrainJobWorkload(Workload, frozen=True):
    """A TrainJob together with its runtime. It runs as one JobSet."""

    api = TrainJob.api

    jobset: JobSet
    policy: PodGroupPolicy

    @property
    def size(self) -> int:
        return self.jobset.size

    def copies(self) -> Iterable[tuple[Struct, int]]:
        return self.jobset.copies()

    def other_copies(self) -> Iterable[tuple[object, int]]:
        return self.jobset.other_copies()

    def templates(self) -> Iterator[Metadata]:
        yield self.jobset.metadata
        yield from self.jobset.templates()

    @property
    def scheduler_names(self) -> set[str]:
        return self.jobset.scheduler_names

    @property
    def delegate(self) -> Owner:
        return self.jobset.as_owner

    def parts(self) -> Iterator[Object]:
        yield self.jobset
        yield from self.jobset.parts()
        metadata = replace(self.child(Metadata()), name=self.metadata.name)
        asked = request_of_first(self.size, [(template.pod_spec(), pods) for template, pods in self.jobset.copies()])
        if self.policy.volcano:
            classes = (job.pod_template.spec.priority_class_name for job in reversed(self.jobset.spec.replicated_jobs))
            spec = PodGroupSpec(
                min_member=self.size,
                min_resources=asked,
                queue=stated_queue(self.jobset.metadata) or DEFAULT_QUEUE,
                priority_class_name=next(filter(None, classes), ""),
                network_topology=self.policy.volcano.network_topology,
            )
            yield PodGroup(metadata, spec, PodGroupStatus(Phase.PENDING))
        elif self.policy.coscheduling:
            yield CoschedulingGroup(metadata, CoschedulingSpec(self.size, asked))

    def pods(self) -> Iterator[Pod]:
        return self.jobset.pods()

    def notes(self) -> Iterator[str]:
        later = list(self.jobset.notes())
        yield from later
        if later and (self.policy.volcano or self.policy.coscheduling):
            yield (
                "on a cluster its gang would never form, as its operator counts those pods in the minimum:"
                " remove the runtime's podGroupPolicy, since a JobSet is a gang without it"
            )
        if self.policy.volcano or self.policy.coscheduling:
            return
        for key in (QUEUE_ANNOTATION, MIN_MEMBER_ANNOTATION):
            if key in self.metadata.annotations and key not in self.jobset.metadata.annotations:
                yield f"{key} has no effect, as its operator does not pass it on: put it on the runtime's template"
