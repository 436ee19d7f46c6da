"""Pods, with their containers and volumes. The fields that say where a pod may run are in `placement.py`."""

from typing import Literal

from msgspec import field

from lahar.objects.meta import Api, Condition, Count, Int32, Object, Struct, Timestamp
from lahar.objects.placement import Affinity, SpreadConstraint, Toleration
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.selectors import NO_LABELS, Labels
from lahar.objects.storage import MIGRATED_DRIVERS, ClaimSpec


class ResourceRequirements(Struct, frozen=True):
    requests: Resources = NOTHING
    limits: Resources = NOTHING


class ContainerPort(Struct, frozen=True):
    container_port: Count = 0
    host_port: Count = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = "TCP"


class RestartRule(Struct, frozen=True):
    action: str = ""


class VolumeMount(Struct, frozen=True):
    bind_mount_options: tuple[str, ...] = ()


class Container(Struct, frozen=True):
    name: str = ""
    image: str = ""
    resources: ResourceRequirements = ResourceRequirements()
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()
    volume_mounts: tuple[VolumeMount, ...] = ()

    @property
    def keeps_running(self) -> bool:
        """Returns whether, as an init container, it is a sidecar."""
        return self.restart_policy == "Always"


class Named(Struct, frozen=True):
    """An entry of a list, such as a scheduling gate, of which Lahar reads only the name."""

    name: str = ""


class PodResourceClaim(Struct, frozen=True):
    """An entry of `spec.resourceClaims`, or of `status.resourceClaimStatuses`, which names no template."""

    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class SchedulingGroup(Struct, frozen=True):
    pod_group_name: str = ""


class ClaimSource(Struct, frozen=True):
    claim_name: str = ""


class ClaimTemplate(Struct, frozen=True):
    spec: ClaimSpec = ClaimSpec()


class EphemeralSource(Struct, frozen=True):
    volume_claim_template: ClaimTemplate | None = None


class InlineDisk(Struct, frozen=True):
    """A cloud disk that a pod names directly. Each kind of disk uses one of these fields."""

    volume_id: str = field(default="", name="volumeID")
    pd_name: str = ""
    disk_uri: str = field(default="", name="diskURI")


class Volume(Struct, frozen=True):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralSource | None = None
    aws_elastic_block_store: InlineDisk | None = None
    azure_disk: InlineDisk | None = None
    cinder: InlineDisk | None = None
    gce_persistent_disk: InlineDisk | None = None
    portworx_volume: InlineDisk | None = None

    @property
    def inline_disk(self) -> tuple[str, str] | None:
        """The CSI driver that Kubernetes hands a disk to, and the disk's name, if it is attached without a claim."""
        for plugin, disk in (
            ("kubernetes.io/aws-ebs", self.aws_elastic_block_store),
            ("kubernetes.io/azure-disk", self.azure_disk),
            ("kubernetes.io/cinder", self.cinder),
            ("kubernetes.io/gce-pd", self.gce_persistent_disk),
            ("kubernetes.io/portworx-volume", self.portworx_volume),
        ):
            if disk is not None:
                return MIGRATED_DRIVERS[plugin], disk.volume_id or disk.pd_name or disk.disk_uri
        return None


class PodSpec(Struct, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: ResourceRequirements = ResourceRequirements()
    overhead: Resources = NOTHING
    scheduler_name: str = "default-scheduler"
    node_name: str = ""
    priority: Int32 | None = None
    priority_class_name: str = ""
    preemption_policy: Literal["", "PreemptLowerPriority", "Never"] = ""
    node_selector: Labels = NO_LABELS
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    host_network: bool = False
    host_users: bool = True
    termination_grace_period_seconds: int = 30
    active_deadline_seconds: Count | None = None
    scheduling_gates: tuple[Named, ...] = ()
    resource_claims: tuple[PodResourceClaim, ...] = ()
    volumes: tuple[Volume, ...] = ()
    runtime_class_name: str = ""
    scheduling_group: SchedulingGroup = SchedulingGroup()

    @property
    def node_features(self) -> frozenset[str]:
        """The features that a node must declare, because a kubelet without them rejects the pod."""
        containers = self.init_containers + self.containers
        actions = {rule.action for container in containers for rule in container.restart_policy_rules}
        mounts = [mount for container in containers for mount in container.volume_mounts]
        is_needed = {
            "RestartAllContainersOnContainerExits": "RestartAllContainers" in actions,
            "UserNamespacesHostNetworkSupport": self.host_network and not self.host_users,
            "VolumeBindMountOptions": any(mount.bind_mount_options for mount in mounts),
        }
        return frozenset(feature for feature in is_needed if is_needed[feature])


class Terminated(Struct, frozen=True):
    finished_at: Timestamp | None = None


class ContainerState(Struct, frozen=True):
    terminated: Terminated | None = None


class ContainerStatus(Struct, frozen=True):
    name: str = ""
    state: ContainerState = ContainerState()
    resources: ResourceRequirements | None = None
    allocated_resources: Resources = NOTHING


class PodStatus(Struct, frozen=True):
    phase: str = "Pending"
    conditions: tuple[Condition, ...] = ()
    nominated_node_name: str = ""
    start_time: Timestamp | None = None
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resources: ResourceRequirements | None = None
    allocated_resources: Resources = NOTHING
    resource_claim_statuses: tuple[PodResourceClaim, ...] = ()

    @property
    def has_finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


class Pod(Object, frozen=True):
    api = Api("v1", "Pod", "pods", namespaced=True)

    spec: PodSpec
    status: PodStatus = PodStatus()
