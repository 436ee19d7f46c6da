"""RayCluster and RayJob, and the group and pods that KubeRay makes of them when it is told to use Volcano."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec.structs import replace

from lahar import limits
from lahar.manifests.groups import TOPOLOGY_MODE_ANNOTATION, request_of_first
from lahar.manifests.names import suffix_for
from lahar.manifests.workloads import Owner, Template, Workload, named, not_yet
from lahar.objects import Api, Metadata, Pod, PodGroup
from lahar.objects.literals import as_integer
from lahar.objects.meta import Count, Int32, Struct
from lahar.objects.pod import Container, PodSpec, ResourceRequirements
from lahar.objects.resources import Resources
from lahar.objects.volcano import (
    DEFAULT_QUEUE,
    GROUP_ANNOTATION,
    ROLE_KEY,
    SCHEDULER_NAME,
    NetworkTopology,
    Phase,
    PodGroupSpec,
    PodGroupStatus,
)

_API_VERSION = "ray.io/v1"
_QUEUE_LABEL = "volcano.sh/queue-name"
_TIER_LABEL = "volcano.sh/network-topology-highest-tier-allowed"
_PRIORITY_LABEL = "ray.io/priority-class-name"

# KubeRay gives these amounts to the containers that it adds.
_AUTOSCALER = ResourceRequirements(limits=Resources.parse({"cpu": "500m", "memory": "512Mi"}))
_SUBMITTER = Container(
    "ray-job-submitter",
    resources=ResourceRequirements(
        Resources.parse({"cpu": "500m", "memory": "200Mi"}), Resources.parse({"cpu": 1, "memory": "1Gi"})
    ),
)


class HeadGroup(Struct, frozen=True):
    template: Template
    resources: Struct = Struct()
    """These are Ray's own logical resources, which no pod requests."""


class WorkerGroup(HeadGroup, frozen=True):
    group_name: str = ""
    replicas: Count = 0
    min_replicas: Count = 0
    max_replicas: Count = limits.COUNT
    num_of_hosts: Count = 1
    suspend: bool = False
    priority: Int32 = 0
    """This ranks the group for Ray's autoscaler, and says nothing of its pods."""

    def __post_init__(self) -> None:
        if self.min_replicas > self.max_replicas:
            raise ValueError(f"minReplicas {self.min_replicas} is more than maxReplicas {self.max_replicas}")


class AutoscalerOptions(Struct, frozen=True):
    resources: ResourceRequirements = _AUTOSCALER


class _Role(NamedTuple):
    """The head, or one group of workers."""

    name: str
    node_type: str
    template: Template
    pods: int
    needed: int


class RayClusterSpec(Struct, frozen=True):
    head_group_spec: HeadGroup
    worker_group_specs: tuple[WorkerGroup, ...] = ()
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: AutoscalerOptions = AutoscalerOptions()
    suspend: bool = False

    def __post_init__(self) -> None:
        if len({group.group_name for group in self.worker_group_specs}) < len(self.worker_group_specs):
            raise ValueError("two worker groups have the same groupName")

    def roles(self) -> Iterator[_Role]:
        """Yields the roles as they are written. With autoscaling, the gang needs only each group's `minReplicas`."""
        yield _Role("headgroup", "head", self.head_group_spec.template, 1, 1)
        for group in self.worker_group_specs:
            wanted = min(max(group.replicas, group.min_replicas), group.max_replicas)
            needed = group.min_replicas if self.enable_in_tree_autoscaling else wanted
            hosts = 0 if group.suspend else group.num_of_hosts
            yield _Role(group.group_name, "worker", group.template, wanted * hosts, needed * hosts)


class _RayWorkload(Workload, frozen=True):
    """A workload that runs one Ray cluster as one gang."""

    @property
    def _cluster(self) -> RayClusterSpec | None:
        """The cluster that it wants now."""
        raise NotImplementedError

    @property
    def _cluster_name(self) -> str:
        return self.metadata.name

    @property
    def _head_sidecars(self) -> tuple[Container, ...]:
        if self._cluster and self._cluster.enable_in_tree_autoscaling:
            return (Container("autoscaler", resources=self._cluster.autoscaler_options.resources),)
        return ()

    @property
    def _beyond_minimum(self) -> list[PodSpec]:
        """The pods that count in `minResources`, and not in `minMember`."""
        return []

    @property
    def _roles(self) -> list[_Role]:
        return list(self._cluster.roles()) if self._cluster else []

    @property
    def _group_name(self) -> str:
        return f"ray-{self.metadata.name}-pg"

    @property
    def size(self) -> int:
        return sum(role.pods for role in self._roles)

    def copies(self) -> list[tuple[Template, int]]:
        return [(role.template, role.pods) for role in self._roles]

    @property
    def scheduler_names(self) -> set[str]:
        return {SCHEDULER_NAME}  # The operator overwrites the name in the templates.

    def parts(self) -> Iterator[PodGroup]:
        labels, needed = self.metadata.labels, [(role.template.pod_spec(), role.needed) for role in self._roles]
        minimum, further = sum(pods for _, pods in needed), [(spec, 1) for spec in self._beyond_minimum]
        mode = labels.get(TOPOLOGY_MODE_ANNOTATION)
        spec = PodGroupSpec(
            min_member=minimum,
            min_resources=request_of_first(minimum + len(further), needed + further),
            queue=labels.get(_QUEUE_LABEL) or DEFAULT_QUEUE,
            priority_class_name=labels.get(_PRIORITY_LABEL, ""),
            network_topology=NetworkTopology(mode, as_integer(labels.get(_TIER_LABEL))) if mode else None,
        )
        metadata = replace(self.child(Metadata(annotations=self.metadata.annotations)), name=self._group_name)
        yield PodGroup(metadata, spec, PodGroupStatus(Phase.PENDING))

    def pods(self) -> Iterator[Pod]:
        cluster = self._cluster_name
        for role in self._roles:
            child, spec = self.child(role.template.metadata), role.template.pod_spec()
            is_head = role.node_type == "head"
            containers = spec.containers + (self._head_sidecars if is_head else ())
            spec = replace(spec, containers=containers, scheduler_name=SCHEDULER_NAME)
            labels = {"ray.io/cluster": cluster, "ray.io/node-type": role.node_type, "ray.io/group": role.name}
            annotations = {GROUP_ANNOTATION: self._group_name, ROLE_KEY: role.name}
            for index in range(role.pods):
                name = f"{cluster}-head" if is_head else f"{cluster}-{role.name}-worker-{index}"
                yield Pod(named(child, name, labels, annotations), spec)


class RayCluster(_RayWorkload, frozen=True):
    """A head and groups of workers."""

    api = Api(_API_VERSION, "RayCluster", "rayclusters", namespaced=True)

    spec: RayClusterSpec

    @property
    def _cluster(self) -> RayClusterSpec | None:
        return None if self.spec.suspend else self.spec


class RayJobSpec(Struct, frozen=True):
    ray_cluster_spec: RayClusterSpec | None = None
    cluster_selector: dict[str, str] = {}
    submission_mode: Literal["K8sJobMode", "HTTPMode", "InteractiveMode", "SidecarMode"] = "K8sJobMode"
    submitter_pod_template: Template | None = None
    active_deadline_seconds: int | None = None
    suspend: bool = False

    def __post_init__(self) -> None:
        if not (self.ray_cluster_spec or self.cluster_selector):
            raise ValueError("rayClusterSpec or clusterSelector is needed")


class RayJobStatus(Struct, frozen=True):
    job_deployment_status: str = ""
    ray_cluster_name: str = ""


class RayJob(_RayWorkload, frozen=True):
    """A program with a Ray cluster of its own. One that uses an existing cluster has no pods to plan."""

    api = Api(_API_VERSION, "RayJob", "rayjobs", namespaced=True)

    spec: RayJobSpec
    status: RayJobStatus = RayJobStatus()

    @property
    def delegate(self) -> Owner:
        return self.as_owner._replace(kind=RayCluster.api.kind, key=f"{self.metadata.namespace}/{self._cluster_name}")

    def notes(self) -> Iterator[str]:
        if self.spec.submission_mode == "K8sJobMode":
            yield not_yet("the submitter", "KubeRay")

    @property
    def _cluster(self) -> RayClusterSpec | None:
        has_ended = self.status.job_deployment_status in ("Complete", "Failed", "ValidationFailed")
        return None if self.spec.suspend or self.spec.cluster_selector or has_ended else self.spec.ray_cluster_spec

    @property
    def _cluster_name(self) -> str:
        return self.status.ray_cluster_name or f"{self.metadata.name}-{suffix_for(self.as_owner)}"

    @property
    def _head_sidecars(self) -> tuple[Container, ...]:
        return super()._head_sidecars + ((_SUBMITTER,) if self.spec.submission_mode == "SidecarMode" else ())

    @property
    def _beyond_minimum(self) -> list[PodSpec]:
        mode, template = self.spec.submission_mode, self.spec.submitter_pod_template
        if mode == "K8sJobMode" and template:
            return [template.pod_spec()]
        return [PodSpec((_SUBMITTER,))] if mode in ("K8sJobMode", "SidecarMode") else []
