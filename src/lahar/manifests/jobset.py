"""JobSet: the Jobs and pods that its controller makes of it, and the gangs that those pods form."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from msgspec.structs import replace

from lahar.manifests.gangs import Gang, SetWorkload, alone_in_domain, destination_of
from lahar.manifests.groups import stated_minimum
from lahar.manifests.names import some_of, uid_of
from lahar.manifests.workloads import Job, JobSpec, Template, has_condition, named, not_yet
from lahar.objects import Api, Metadata, Pod
from lahar.objects.meta import Condition, Count, Struct
from lahar.objects.placement import Toleration
from lahar.objects.pod import Named
from lahar.objects.selectors import Labels, LabelSelector

_PREFIX = "jobset.sigs.k8s.io/"
NAME_LABEL = f"{_PREFIX}jobset-name"
_UID_LABEL = f"{_PREFIX}jobset-uid"
_REPLICATED_JOB_LABEL = f"{_PREFIX}replicatedjob-name"
_JOB_KEY_LABEL = f"{_PREFIX}job-key"
_EXCLUSIVE_ANNOTATION = f"alpha.{_PREFIX}exclusive-topology"
_BY_SELECTOR_ANNOTATION = f"alpha.{_PREFIX}node-selector"
_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"


class JobTemplate(Struct, frozen=True):
    spec: JobSpec
    metadata: Metadata = Metadata()


class ReplicatedJob(Struct, frozen=True):
    name: str
    template: JobTemplate
    replicas: Count = 1
    depends_on: tuple[Named, ...] = ()

    @property
    def pod_template(self) -> Template:
        return self.template.spec.template

    @property
    def pods_per_job(self) -> int:
        spec = self.template.spec
        return spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)


class StartupPolicy(Struct, frozen=True):
    startup_policy_order: Literal["AnyOrder", "InOrder"] = "AnyOrder"


class JobSetSpec(Struct, frozen=True):
    replicated_jobs: tuple[ReplicatedJob, ...]
    startup_policy: StartupPolicy = StartupPolicy()
    suspend: bool = False

    def __post_init__(self) -> None:
        earlier: set[str] = set()
        for job in self.replicated_jobs:
            if job.name in earlier:
                raise ValueError(f"two replicatedJobs are called {job.name}")
            if unknown := [each.name for each in job.depends_on if each.name not in earlier]:
                raise ValueError(f"{job.name} depends on {unknown[0]}, which is not among the replicatedJobs before it")
            earlier.add(job.name)


class JobSetStatus(Struct, frozen=True):
    conditions: tuple[Condition, ...] = ()


class _Batch(NamedTuple):
    """The pods of one replicated job that are created at the same time."""

    job: ReplicatedJob
    pods_per_job: int
    awaits: frozenset[str]
    """The pods are created only once these replicated jobs are ready or complete."""
    follows_leader: bool = False
    """The pods are created only once the first pod of their Job has a node."""

    @property
    def is_first(self) -> bool:
        return not (self.awaits or self.follows_leader)

    @property
    def needed(self) -> int:
        """Returns how many of the pods their gang needs. The template of a Job may state a minimum for that Job."""
        stated = stated_minimum(self.job.template.metadata)
        return self.job.replicas * (self.pods_per_job if stated is None else min(stated, self.pods_per_job))


class JobSet(SetWorkload, frozen=True):
    """Several Jobs that are one piece of work."""

    api = Api("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets", namespaced=True)

    spec: JobSetSpec
    status: JobSetStatus = JobSetStatus()

    @property
    def size(self) -> int:
        if self.spec.suspend or has_condition(self.status.conditions, "Completed", "Failed"):
            return 0
        return sum(count for _, count in self.copies())

    def copies(self) -> list[tuple[Template, int]]:
        """Returns each template with the number of its pods that are created before any has started."""
        first = (each for each in self._batches() if each.is_first)
        return [(each.job.pod_template, each.job.replicas * each.pods_per_job) for each in first]

    def other_copies(self) -> list[tuple[object, int]]:
        jobs = [each.job for each in self._batches() if each.is_first]
        own = [(job.template.metadata, job.replicas) for job in jobs]
        return [*own, (self.metadata, sum(job.replicas for job in jobs))]

    @property
    def scheduler_names(self) -> set[str]:
        return {job.pod_template.pod_spec().scheduler_name for job in self.spec.replicated_jobs}

    @property
    def deadline(self) -> int | None:
        """The longest `activeDeadlineSeconds` of its Jobs, if each has one."""
        deadlines = [job.template.spec.active_deadline_seconds or 0 for job in self.spec.replicated_jobs]
        return max(deadlines) if deadlines and all(deadlines) else None

    def templates(self) -> Iterator[Metadata]:
        for job in self.spec.replicated_jobs:
            yield from (job.pod_template.metadata, job.template.metadata)

    def gang_finder(self) -> Callable[[Pod], Gang | None]:
        together: defaultdict[object, list[_Batch]] = defaultdict(list)
        for batch in self._batches():
            together[batch.awaits, batch.follows_leader, destination_of(batch.job.pod_template)].append(batch)
        gangs: dict[tuple[str, bool], Gang] = {}
        for number, batches in enumerate(together.values()):
            gang = Gang(f".{number}" if number else "", [(each.job.pod_template, each.needed) for each in batches])
            gangs |= {(each.job.name, each.follows_leader): gang for each in batches}

        def gang_of(pod: Pod) -> Gang | None:
            labels = pod.metadata.labels
            if self.metadata.uid and labels.get(_UID_LABEL, self.metadata.uid) != self.metadata.uid:
                return None
            job, is_leader = labels.get(_REPLICATED_JOB_LABEL, ""), pod.metadata.setting(_COMPLETION_INDEX) == "0"
            return gangs.get((job, not is_leader)) or gangs.get((job, False))

        return gang_of

    def parts(self) -> Iterator[Job]:
        return (job for _, job in self._first_jobs())

    def pods(self) -> Iterator[Pod]:
        for replicated, job in self._first_jobs():
            topology_key = self._leaders_topology(replicated)
            for pod in job.pods():
                yield alone_in_domain(pod, topology_key, _JOB_KEY_LABEL, LabelSelector()) if topology_key else pod

    def notes(self) -> Iterator[str]:
        batches = list(self._batches())
        if later := {f"replicated job {each.job.name}" for each in batches if each.awaits}:
            yield not_yet(some_of(later), "InOrder" if self._is_in_order else "dependsOn")
        if any(each.follows_leader and not each.awaits for each in batches):
            yield not_yet("all but the first pod of each Job", "exclusive-topology")

    @property
    def _is_in_order(self) -> bool:
        return self.spec.startup_policy.startup_policy_order == "InOrder"

    def _annotation(self, job: ReplicatedJob, key: str) -> str | None:
        return job.template.metadata.annotations.get(key, self.metadata.annotations.get(key))

    def _leaders_topology(self, job: ReplicatedJob) -> str | None:
        """Returns the node label in whose domain each Job's first pod is placed before its other pods are created."""
        is_by_selector = self._annotation(job, _BY_SELECTOR_ANNOTATION) is not None
        return None if is_by_selector else self._annotation(job, _EXCLUSIVE_ANNOTATION)

    def _batches(self) -> Iterator[_Batch]:
        previous: list[str] = []
        for job in self.spec.replicated_jobs:
            if not (job.replicas and job.pods_per_job):
                continue
            awaits = frozenset([*previous, *(each.name for each in job.depends_on)])
            at_once = job.pods_per_job if self._leaders_topology(job) is None else 1
            yield _Batch(job, at_once, awaits)
            if at_once < job.pods_per_job:
                yield _Batch(job, job.pods_per_job - at_once, awaits, follows_leader=True)
            previous = [job.name] if self._is_in_order else []

    def _first_jobs(self) -> Iterator[tuple[ReplicatedJob, Job]]:
        for batch in self._batches():
            for index in range(batch.job.replicas if batch.is_first else 0):
                yield batch.job, self._job(batch, index)

    def _job(self, batch: _Batch, index: int) -> Job:
        job, meta = batch.job, self.metadata
        name = f"{meta.name}-{job.name}-{index}"
        own = {NAME_LABEL: meta.name, _UID_LABEL: uid_of(self), _REPLICATED_JOB_LABEL: job.name}
        own |= {f"{_PREFIX}job-index": str(index), _JOB_KEY_LABEL: f"{meta.namespace}_{name}"}
        template = job.pod_template.marked(own, {})
        if self._annotation(job, _EXCLUSIVE_ANNOTATION) and not self._leaders_topology(job):
            template = _on_labelled_nodes(template, own[_JOB_KEY_LABEL])
        spec = replace(
            job.template.spec,
            template=template,
            parallelism=batch.pods_per_job,
            completion_mode="Indexed",
            suspend=False,
        )
        return Job(named(self.child(job.template.metadata), name, own, {}), spec)


def _on_labelled_nodes(template: Template, job: str) -> Template:
    """Returns the template for a Job whose nodes have been labelled and tainted for it beforehand."""
    selector = Labels(template.spec.node_selector | {f"alpha.{_PREFIX}namespaced-job": job})
    tolerations = (*template.spec.tolerations, Toleration(f"alpha.{_PREFIX}no-schedule", "Exists", "", "NoSchedule"))
    return replace(template, spec=replace(template.spec, node_selector=selector, tolerations=tolerations))
