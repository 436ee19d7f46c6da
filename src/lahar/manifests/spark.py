"""SparkApplication, and the group and pods that the Spark operator and Spark itself make of it."""

import re
from collections.abc import Iterator
from typing import Literal

from msgspec.structs import replace

from lahar.manifests.groups import MIN_MEMBER_ANNOTATION, request_of_first
from lahar.manifests.workloads import Workload, named, not_yet
from lahar.objects import Api, Metadata, Pod, PodGroup
from lahar.objects.literals import as_integer
from lahar.objects.meta import Count, Struct
from lahar.objects.placement import Affinity, Toleration
from lahar.objects.pod import Container, Named, PodSpec, ResourceRequirements, Volume
from lahar.objects.quantity import CPU, MEMORY
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.selectors import NO_LABELS, Labels
from lahar.objects.volcano import (
    DEFAULT_QUEUE,
    GROUP_ANNOTATION,
    QUEUE_ANNOTATION,
    ROLE_KEY,
    SCHEDULER_NAME,
    Phase,
    PodGroupSpec,
    PodGroupStatus,
)

_DRIVER, _EXECUTOR = "driver", "executor"
_MIB = 2**20
_LEAST_OVERHEAD = 384 * _MIB
_JVM_SIZE = re.compile(r"(\d{1,15})(b|[kmgtp]b?)?", re.ASCII)
_FACTOR = re.compile(r"\d{0,6}\.?\d{1,9}", re.ASCII)


def _bytes(size: str) -> int:
    """Reads an amount of memory as Spark does. Its units are binary, and a bare number counts MiB."""
    if (found := _JVM_SIZE.fullmatch(size.strip().lower())) is None:
        raise ValueError(f"{size!r:.40} is no amount of memory that Spark reads, such as 512m or 2g")
    return int(found[1]) << 10 * "bkmgtp".index((found[2] or "m")[0])


class Gpu(Struct, frozen=True):
    name: str = ""
    quantity: Count = 0


class BaseTemplate(Struct, frozen=True):
    """A pod template to which Spark adds its own container, and which so may have none."""

    spec: PodSpec = PodSpec()
    metadata: Metadata = Metadata()


class Role(Struct, frozen=True):
    """The settings of the driver, or of the executors."""

    template: BaseTemplate = BaseTemplate()
    instances: Count | None = None
    cores: Count | None = None
    core_request: str = ""
    core_limit: str = ""
    memory: str = ""
    memory_overhead: str = ""
    gpu: Gpu = Gpu()
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    scheduler_name: str = ""
    priority_class_name: str = ""
    node_selector: Labels = NO_LABELS
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    host_network: bool = False
    termination_grace_period_seconds: int | None = None
    sidecars: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    volume_mounts: tuple[Named, ...] = ()


class DynamicAllocation(Struct, frozen=True):
    enabled: bool = False
    initial_executors: Count = 0
    min_executors: Count = 0
    max_executors: Count = 0


class BatchSchedulerOptions(Struct, frozen=True):
    queue: str = ""
    priority_class_name: str = ""
    resources: Resources = NOTHING


class SparkSpec(Struct, frozen=True):
    type: Literal["Java", "Scala", "Python", "R"] = "Scala"
    mode: Literal["cluster", "client", "in-cluster-client"] = "cluster"
    driver: Role = Role()
    executor: Role = Role()
    spark_conf: dict[str, str] = {}
    memory_overhead_factor: str = ""
    dynamic_allocation: DynamicAllocation = DynamicAllocation()
    node_selector: Labels = NO_LABELS
    volumes: tuple[Volume, ...] = ()
    batch_scheduler: str = ""
    batch_scheduler_options: BatchSchedulerOptions = BatchSchedulerOptions()
    suspend: bool = False

    def __post_init__(self) -> None:
        for name in (_DRIVER, _EXECUTOR):
            try:
                self.pod_spec(name)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from error

    @property
    def executors(self) -> int:
        """Returns how many executors the driver asks for at first."""
        dynamic, stated = self.dynamic_allocation, self.executor.instances
        if stated is None:
            stated = as_integer(self._setting("executor.instances"))
        if not (dynamic.enabled or self._setting("dynamicAllocation.enabled") == "true"):
            return 1 if stated is None else max(stated, 0)
        settings = (self._setting(f"dynamicAllocation.{key}") for key in ("initialExecutors", "minExecutors"))
        configured = (as_integer(each) or 0 for each in settings)
        return max(stated or 0, dynamic.initial_executors, dynamic.min_executors, *configured)

    def role(self, name: str) -> Role:
        return self.driver if name == _DRIVER else self.executor

    def pod_spec(self, name: str) -> PodSpec:
        """Returns the spec of the driver or of an executor. Spark takes over the first container of a template."""
        role = self.role(name)
        base, mounted = role.template.spec, {mount.name for mount in role.volume_mounts}
        first, *others = base.containers or (Container(f"spark-kubernetes-{name}"),)
        grace = role.termination_grace_period_seconds
        return replace(
            base,
            containers=(replace(first, resources=self._resources(name, first.resources)), *others, *role.sidecars),
            init_containers=base.init_containers + role.init_containers,
            scheduler_name=self.batch_scheduler
            or role.scheduler_name
            or self._setting(f"kubernetes.{name}.scheduler.name")
            or self._setting("kubernetes.scheduler.name")
            or base.scheduler_name,
            priority_class_name=role.priority_class_name or base.priority_class_name,
            node_selector=Labels(base.node_selector | self.node_selector | role.node_selector),
            affinity=role.affinity or base.affinity,
            tolerations=base.tolerations + role.tolerations,
            host_network=role.host_network or base.host_network,
            termination_grace_period_seconds=base.termination_grace_period_seconds if grace is None else grace,
            volumes=base.volumes + tuple(volume for volume in self.volumes if volume.name in mounted),
        )

    def _setting(self, key: str) -> str:
        return self.spark_conf.get(f"spark.{key}", "")

    def _resources(self, name: str, base: ResourceRequirements) -> ResourceRequirements:
        role = self.role(name)
        cores = role.cores or self._setting(f"{name}.cores") or 1
        asked = Resources.parse({CPU: role.core_request or self._setting(f"kubernetes.{name}.request.cores") or cores})
        both = {MEMORY: self._memory(name)}
        if role.gpu.name and role.gpu.quantity:
            both[role.gpu.name] = role.gpu.quantity
        limit = Resources.parse({CPU: role.core_limit} if role.core_limit else {})
        return ResourceRequirements(Resources(base.requests | asked | both), Resources(base.limits | limit | both))

    def _memory(self, name: str) -> int:
        """Returns the heap with its overhead, and for an executor also what Python and off-heap storage may use."""
        role = self.role(name)
        heap = _bytes(role.memory or self._setting(f"{name}.memory") or "1g")
        if overhead := role.memory_overhead or self._setting(f"{name}.memoryOverhead"):
            total = heap + _bytes(overhead)
        else:
            total = heap + max(int(heap // _MIB * self._overhead_factor(name)) * _MIB, _LEAST_OVERHEAD)
        if name == _EXECUTOR and self.type == "Python":
            total += _bytes(self._setting("executor.pyspark.memory") or "0")
        if name == _EXECUTOR and self._setting("memory.offHeap.enabled") == "true":
            size = self._setting("memory.offHeap.size") or "0"
            total += _bytes(f"{size}b" if size.isdecimal() else size)  # For this setting, a bare number counts bytes.
        return total

    def _overhead_factor(self, name: str) -> float:
        stated = self._setting(f"{name}.memoryOverheadFactor") or self.memory_overhead_factor
        if not (stated := stated or self._setting("kubernetes.memoryOverheadFactor")):
            return 0.1 if self.type in ("Java", "Scala") else 0.4
        if not _FACTOR.fullmatch(stated):
            raise ValueError(f"the memoryOverheadFactor {stated!r:.40} is no number such as 0.1")
        return float(stated)


class ApplicationState(Struct, frozen=True):
    state: str = ""


class SparkStatus(Struct, frozen=True):
    application_state: ApplicationState = ApplicationState()


class SparkApplication(Workload, frozen=True):
    """A driver, and the executors that it creates once it runs."""

    api = Api("sparkoperator.k8s.io/v1beta2", "SparkApplication", "sparkapplications", namespaced=True)

    spec: SparkSpec
    status: SparkStatus = SparkStatus()

    @property
    def size(self) -> int:
        is_idle = self.spec.suspend or self.status.application_state.state in ("COMPLETED", "FAILED")
        return 0 if is_idle else sum(self._counts.values())

    def copies(self) -> list[tuple[Struct, int]]:
        return [(self.spec.pod_spec(name), pods) for name, pods in self._counts.items()]

    def other_copies(self) -> list[tuple[object, int]]:
        return [(self._pod_metadata(name), pods) for name, pods in self._counts.items()]

    def templates(self) -> Iterator[Metadata]:
        return map(self._pod_metadata, self._counts)

    @property
    def scheduler_names(self) -> set[str]:
        return {self.spec.pod_spec(name).scheduler_name for name in self._counts}

    def parts(self) -> Iterator[PodGroup]:
        if not self._has_group:
            return
        options, pods = self.spec.batch_scheduler_options, self._counts
        specs = [(self.spec.pod_spec(name), count) for name, count in pods.items()]
        spec = PodGroupSpec(
            min_member=1,
            # On a cluster no executor exists before the driver runs. In a plan, this minimum keeps that order.
            min_task_member={_DRIVER: 1} if _DRIVER in pods else {},
            min_resources=options.resources or request_of_first(self.size, specs),
            queue=options.queue or DEFAULT_QUEUE,
            priority_class_name=options.priority_class_name,
        )
        yield PodGroup(replace(self.child(Metadata()), name=self._group_name), spec, PodGroupStatus(Phase.PENDING))

    def pods(self) -> Iterator[Pod]:
        application = self.metadata.name
        for name, pods in self._counts.items():
            metadata, spec = self._pod_metadata(name), self.spec.pod_spec(name)
            for number in range(1, pods + 1):
                pod = f"{application}-driver" if name == _DRIVER else f"{application}-exec-{number}"
                yield Pod(replace(metadata, name=pod), spec)

    def notes(self) -> Iterator[str]:
        if self.spec.executors and _EXECUTOR not in self._counts:
            yield (
                not_yet("the executors", "the driver") + f": set batchScheduler: {SCHEDULER_NAME} to plan them with it"
            )
        if not self._has_group:
            for key in (QUEUE_ANNOTATION, MIN_MEMBER_ANNOTATION):
                if key in self.metadata.annotations:
                    yield f"{key} has no effect, as its operator does not pass it on to the pods"

    def _pod_metadata(self, name: str) -> Metadata:
        role = self.spec.role(name)
        own = {"sparkoperator.k8s.io/app-name": self.metadata.name, "spark-role": name}
        annotations = {GROUP_ANNOTATION: self._group_name, ROLE_KEY: name} if self._has_group else {}
        labels = self.metadata.labels | role.labels | own
        return named(self.child(role.template.metadata), "", labels, annotations | role.annotations)

    @property
    def _has_group(self) -> bool:
        return self.spec.batch_scheduler == SCHEDULER_NAME

    @property
    def _group_name(self) -> str:
        return f"spark-{self.metadata.name}-pg"

    @property
    def _counts(self) -> dict[str, int]:
        """Returns the number of pods of each role. Executors that do not share their driver's group are left out."""
        if self.spec.mode == "client":
            return {_EXECUTOR: self.spec.executors}
        return {_DRIVER: 1} | ({_EXECUTOR: self.spec.executors} if self._has_group else {})
