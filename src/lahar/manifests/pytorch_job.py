"""Kubeflow's PyTorchJob, and the group and pods that its operator makes of it when it is told to use Volcano."""

from collections.abc import Callable, Iterator

from msgspec import field
from msgspec.structs import replace

from lahar.manifests.groups import user_label
from lahar.manifests.workloads import GangWorkload, Template, has_condition, named
from lahar.objects import Api, Metadata, Pod, PodGroup
from lahar.objects.meta import Condition, Count, Struct
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.volcano import (
    DEFAULT_QUEUE,
    GROUP_ANNOTATION,
    ROLE_KEY,
    SCHEDULER_NAME,
    Phase,
    PodGroupSpec,
    PodGroupStatus,
)

LABEL_PREFIX = "training.kubeflow.org/"


class Role(Struct, frozen=True):
    """The pod template and the number of replicas of a job's master or of its workers."""

    template: Template
    replicas: Count = 1

    @property
    def request(self) -> Resources:
        """Returns what the operator counts for one pod: its containers' requests, or the limits of one without any."""
        stated = (container.resources for container in self.template.spec.containers)
        return sum((each.requests or each.limits for each in stated), NOTHING)


class Roles(Struct, frozen=True):
    """The job's master and its workers. At least one of the two must be given."""

    master: Role | None = field(default=None, name="Master")
    worker: Role | None = field(default=None, name="Worker")

    def __post_init__(self) -> None:
        if not self.by_name:
            raise ValueError("Master or Worker is needed")

    @property
    def by_name(self) -> dict[str, Role]:
        return {name: role for name, role in (("master", self.master), ("worker", self.worker)) if role}


class SchedulingPolicy(Struct, frozen=True):
    """The settings that the operator copies into the job's PodGroup."""

    min_available: Count | None = None
    min_resources: Resources | None = None
    queue: str = ""
    priority_class: str = ""


class RunPolicy(Struct, frozen=True):
    """Says whether the job is suspended, and how it is scheduled."""

    suspend: bool = False
    active_deadline_seconds: int | None = None
    scheduling_policy: SchedulingPolicy = SchedulingPolicy()


class PyTorchJobSpec(Struct, frozen=True):
    pytorch_replica_specs: Roles
    run_policy: RunPolicy = RunPolicy()


class KubeflowStatus(Struct, frozen=True):
    """The status of a PyTorchJob or an MPIJob."""

    conditions: tuple[Condition, ...] = ()

    @property
    def finished(self) -> bool:
        return has_condition(self.conditions, "Succeeded", "Failed")


class PyTorchJob(GangWorkload, frozen=True):
    """A distributed training job with a master, workers or both, which run as one gang."""

    api = Api("kubeflow.org/v1", "PyTorchJob", "pytorchjobs", namespaced=True)

    spec: PyTorchJobSpec
    status: KubeflowStatus = KubeflowStatus()

    @property
    def size(self) -> int:
        is_idle = self.spec.run_policy.suspend or self.status.finished
        return 0 if is_idle else sum(role.replicas for role in self._roles.values())

    def copies(self) -> list[tuple[Struct, int]]:
        return [(role.template, role.replicas) for role in self._roles.values()]

    @property
    def scheduler_names(self) -> set[str]:
        return {role.template.pod_spec(SCHEDULER_NAME).scheduler_name for role in self._roles.values()}

    def group(self, priority_of: Callable[[str], int]) -> PodGroup:
        policy = self.spec.run_policy.scheduling_policy
        minimum = self.size if policy.min_available is None else policy.min_available
        stated = policy.min_resources
        spec = PodGroupSpec(
            min_member=minimum,
            min_resources=self._min_resources(minimum, priority_of) if stated is None else stated,
            queue=policy.queue or DEFAULT_QUEUE,
            priority_class_name=policy.priority_class,
        )
        passed = Metadata(labels=user_label(self.metadata), annotations=self.metadata.annotations)
        metadata = replace(self.child(passed), name=self.metadata.name)
        return PodGroup(metadata, spec, PodGroupStatus(Phase.PENDING))

    def pods(self) -> Iterator[Pod]:
        job = self.metadata.name
        for name, role in self._roles.items():
            child, spec = self.child(role.template.metadata), role.template.pod_spec(SCHEDULER_NAME)
            identity = {"operator-name": "pytorchjob-controller", "job-name": job, "replica-type": name}
            for index in range(role.replicas):
                own = identity | {"replica-index": str(index)}
                if name == "master" or not (index or "master" in self._roles):
                    own["job-role"] = "master"
                labels = {LABEL_PREFIX + key: value for key, value in own.items()}
                yield Pod(named(child, f"{job}-{name}-{index}", labels, {GROUP_ANNOTATION: job, ROLE_KEY: name}), spec)

    @property
    def _roles(self) -> dict[str, Role]:
        return self.spec.pytorch_replica_specs.by_name

    def _min_resources(self, minimum: int, priority_of: Callable[[str], int]) -> Resources:
        """Returns the total request of `minimum` pods, which are taken first from the role of higher priority.

        This is the operator's own sum, and so differs from `request_as_written`. It has none of a quota's keys, does
        not count the pods themselves, and leaves out init containers.
        """
        total = NOTHING
        for role in sorted(self._roles.values(), key=lambda each: -priority_of(each.template.spec.priority_class_name)):
            taken = min(role.replicas, minimum)
            total += role.request * taken
            minimum -= taken
        return total
