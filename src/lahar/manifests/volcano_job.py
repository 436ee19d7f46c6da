"""Volcano's Job, and the group and pods that its webhook and controller would make of it."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from lahar.manifests.groups import passed_annotations, passed_labels, request_as_written
from lahar.manifests.names import suffix_for
from lahar.manifests.workloads import GangWorkload, Template, named
from lahar.objects import Api, Metadata, Pod, PodGroup
from lahar.objects.meta import Count, Struct
from lahar.objects.pod import ClaimSource, PodSpec, Volume
from lahar.objects.resources import Resources
from lahar.objects.selectors import Labels, LabelSelector
from lahar.objects.storage import ClaimSpec, PersistentVolumeClaim
from lahar.objects.volcano import (
    DEFAULT_QUEUE,
    GROUP_ANNOTATION,
    INDEX_KEY,
    JOB_NAME_KEY,
    JOB_NAMESPACE_LABEL,
    NUMA_POLICY_ANNOTATION,
    ROLE_KEY,
    SCHEDULER_NAME,
    NetworkTopology,
    Phase,
    PodGroupSpec,
    PodGroupStatus,
    SubGroupPolicy,
)

_PARTITION_LABEL = "volcano.sh/partition-id"
_ENDINGS = ("Aborting", "Aborted", "Completing", "Completed", "Terminating", "Terminated", "Failed")


class PartitionPolicy(Struct, frozen=True):
    """Says how a task's pods are split into equal partitions. It becomes a subgroup policy of the PodGroup."""

    partition_size: Count = 0
    min_partitions: Count = 0
    network_topology: NetworkTopology | None = None

    def for_role(self, role: str) -> SubGroupPolicy:
        selector = LabelSelector(Labels({ROLE_KEY: role}))
        return SubGroupPolicy(
            role, self.partition_size, self.min_partitions, selector, (_PARTITION_LABEL,), self.network_topology
        )


class Dependencies(Struct, frozen=True):
    """The names of the tasks whose pods must run before this task's pods are created."""

    name: tuple[str, ...] = ()


class Task(Struct, frozen=True):
    """One role in a Volcano Job: a pod template and its number of replicas."""

    template: Template
    name: str = ""
    replicas: Count = 0
    min_available: Count | None = None
    partition_policy: PartitionPolicy | None = None
    depends_on: Dependencies = Dependencies()
    topology_policy: str = ""

    def __post_init__(self) -> None:
        if self.minimum > self.replicas:
            raise ValueError(f"a minimum of {self.minimum} is more than its {self.replicas} replicas")

    @property
    def minimum(self) -> int:
        if self.min_available is not None:
            return self.min_available
        partitions = self.partition_policy or PartitionPolicy()
        return partitions.min_partitions * partitions.partition_size or self.replicas

    @property
    def size(self) -> int:
        """Returns how many pods the task has at first. One that depends on other tasks has none until theirs run."""
        return 0 if self.depends_on.name else self.replicas


class JobVolume(Struct, frozen=True):
    """A volume that all the job's pods share: either an existing claim, or the spec of a new one."""

    volume_claim_name: str = ""
    volume_claim: ClaimSpec | None = None

    def __post_init__(self) -> None:
        if not (self.volume_claim_name or self.volume_claim):
            raise ValueError("volumeClaim or volumeClaimName is needed")


class VolcanoJobSpec(Struct, frozen=True):
    """A job's tasks, and the settings that go into its PodGroup."""

    tasks: tuple[Task, ...]
    min_available: Count = 0
    scheduler_name: str = ""
    queue: str = ""
    priority_class_name: str = ""
    running_estimate: str = ""
    volumes: tuple[JobVolume, ...] = ()
    network_topology: NetworkTopology | None = None

    def __post_init__(self) -> None:
        if len(self.roles) < len(self.tasks):
            raise ValueError("two tasks have the same name")
        if self.min_available > (replicas := sum(task.replicas for task in self.tasks)):
            raise ValueError(f"minAvailable {self.min_available} is more than the tasks' {replicas} replicas")

    @property
    def roles(self) -> dict[str, Task]:
        return {task.name or f"default{index}": task for index, task in enumerate(self.tasks)}

    @property
    def minimum(self) -> int:
        return self.min_available or sum(task.minimum for task in self.tasks)

    @property
    def gang_size(self) -> int:
        """Returns how many pods must start together. None can be among them that is created only once others run."""
        first = sum(task.size for task in self.tasks)
        if self.minimum <= first:
            return self.minimum
        later = sum(task.minimum for task in self.tasks if task.depends_on.name)
        return min(max(self.minimum - later, 1), first)


class State(Struct, frozen=True):
    """The phase that Volcano's controller has given a job."""

    phase: str = ""


class VolcanoJobStatus(Struct, frozen=True):
    state: State = State()


class VolcanoJobWorkload(GangWorkload, frozen=True):
    """A Volcano Job with all that is needed to make its pods.

    `objects.owners.VolcanoJob` is the same kind with only the few fields that a live scheduler reads.
    """

    api = Api("batch.volcano.sh/v1alpha1", "Job", "jobs", namespaced=True)

    spec: VolcanoJobSpec
    status: VolcanoJobStatus = VolcanoJobStatus()

    @property
    def size(self) -> int:
        return 0 if self.status.state.phase in _ENDINGS else sum(task.size for task in self.spec.tasks)

    def copies(self) -> list[tuple[Struct, int]]:
        return [(task, task.size) for task in self.spec.tasks]

    def templates(self) -> Iterator[Metadata]:
        return (task.template.metadata for task in self.spec.tasks)

    @property
    def scheduler_names(self) -> set[str]:
        return {self._pod_spec(task).scheduler_name for task in self.spec.tasks}

    @property
    def group_name(self) -> str:
        return f"{self.metadata.name}-{self.metadata.uid}" if self.metadata.uid else self.metadata.name

    def group(self, priority_of: Callable[[str], int]) -> PodGroup:
        roles = self.spec.roles
        spec = PodGroupSpec(
            min_member=self.spec.gang_size,
            min_task_member={role: task.minimum for role, task in roles.items() if not task.depends_on.name},
            min_resources=self._min_resources(priority_of),
            queue=self.spec.queue or DEFAULT_QUEUE,
            priority_class_name=self.spec.priority_class_name,
            network_topology=self.spec.network_topology,
            sub_group_policy=tuple(
                task.partition_policy.for_role(role) for role, task in roles.items() if task.partition_policy
            ),
        )
        return PodGroup(replace(self.child(self.metadata), name=self.group_name), spec, PodGroupStatus(Phase.PENDING))

    def pods(self) -> Iterator[Pod]:
        for role, task in self.spec.roles.items():
            spec = self._pod_spec(task)
            yield from (Pod(self._pod_metadata(role, task, index), spec) for index in range(task.size))

    def pod(self, role: str, index: int) -> Pod:
        task = self.spec.roles[role]
        return Pod(self._pod_metadata(role, task, index), self._pod_spec(task))

    def pod_name(self, role: str, index: int) -> str:
        return f"{self.metadata.name}-{role}-{index}"

    def claims(self) -> Iterator[PersistentVolumeClaim]:
        for name, volume in self._volumes().items():
            if volume.volume_claim and not volume.volume_claim_name:
                yield PersistentVolumeClaim(replace(self.child(Metadata()), name=name), volume.volume_claim)

    def _volumes(self) -> dict[str, JobVolume]:
        """Returns the job's volumes by the names of their claims."""
        return {
            volume.volume_claim_name or f"{self.metadata.name}-pvc-{suffix_for(index)}": volume
            for index, volume in enumerate(self.spec.volumes)
        }

    def _pod_metadata(self, role: str, task: Task, index: int) -> Metadata:
        job = self.metadata
        identity = {
            JOB_NAME_KEY: job.name,
            "volcano.sh/queue-name": self.spec.queue or DEFAULT_QUEUE,
            ROLE_KEY: role,
            INDEX_KEY: str(index),
        }
        labels = identity | passed_labels(job) | {JOB_NAMESPACE_LABEL: job.namespace}
        annotations = identity | passed_annotations(job)
        annotations |= {GROUP_ANNOTATION: self.group_name, "volcano.sh/template-uid": f"{job.name}-{role}"}
        if task.topology_policy:
            annotations[NUMA_POLICY_ANNOTATION] = task.topology_policy
        if task.partition_policy:
            size = task.partition_policy.partition_size
            labels[_PARTITION_LABEL] = str(index // size if size else 0)
        return named(self.child(task.template.metadata), self.pod_name(role, index), labels, annotations)

    def _pod_spec(self, task: Task) -> PodSpec:
        spec = task.template.pod_spec(self.spec.scheduler_name or SCHEDULER_NAME)
        return replace(
            spec,
            priority_class_name=spec.priority_class_name or self.spec.priority_class_name,
            volumes=spec.volumes + tuple(Volume(claim, ClaimSource(claim)) for claim in self._volumes()),
        )

    def _min_resources(self, priority_of: Callable[[str], int]) -> Resources:
        """Returns the total request of the job's minimum of pods, taken first from the tasks of highest priority.

        Volcano's controller reads templates as they are written, so here a limit does not stand in for a missing
        request.
        """
        tasks = sorted(self.spec.tasks, key=lambda task: -priority_of(task.template.spec.priority_class_name))
        left = self.spec.minimum
        if left < sum(task.minimum for task in tasks):
            portions = [(task, task.replicas) for task in tasks]
        else:
            portions = [(task, task.minimum) for task in tasks]
            portions += [(task, task.replicas - task.minimum) for task in tasks]
        return request_as_written(left, ((task.template.spec, size) for task, size in portions))
