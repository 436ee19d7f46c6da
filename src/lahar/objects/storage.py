"""Volumes, claims, storage classes and what CSI drivers publish, without the parameters that may contain secrets."""

from math import inf
from typing import Literal

from lahar.objects.meta import Api, Count, Object, Struct
from lahar.objects.quantity import STORAGE, parse_amount
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.selectors import LabelSelector, NodeSelector

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_MIGRATED_TO = "pv.kubernetes.io/migrated-to"
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
_DEFAULT_CLASS = ("storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")
STORAGE_ANNOTATIONS = (SELECTED_NODE, _BIND_COMPLETED, _MIGRATED_TO, _OLD_CLASS, *_DEFAULT_CLASS)

_STORAGE_API = "storage.k8s.io/v1"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
MIGRATED_DRIVERS = {
    "kubernetes.io/aws-ebs": "ebs.csi.aws.com",
    "kubernetes.io/azure-disk": "disk.csi.azure.com",
    "kubernetes.io/cinder": "cinder.csi.openstack.org",
    "kubernetes.io/gce-pd": "pd.csi.storage.gke.io",
    "kubernetes.io/portworx-volume": "pxd.portworx.com",
}

AccessMode = Literal["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"]
VolumeMode = Literal["Filesystem", "Block"]


class ClaimResources(Struct, frozen=True):
    requests: Resources = NOTHING


class ClaimSpec(Struct, frozen=True):
    access_modes: tuple[AccessMode, ...] = ()
    resources: ClaimResources = ClaimResources()
    selector: LabelSelector | None = None
    storage_class_name: str | None = None
    """None asks for the default class, and an empty name for none."""
    volume_mode: VolumeMode = "Filesystem"
    volume_name: str = ""
    volume_attributes_class_name: str | None = None


class PhaseStatus(Struct, frozen=True):
    phase: str = ""


class PersistentVolumeClaim(Object, frozen=True):
    api = Api("v1", "PersistentVolumeClaim", "persistentvolumeclaims", namespaced=True)

    spec: ClaimSpec = ClaimSpec()
    status: PhaseStatus = PhaseStatus()

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(_OLD_CLASS, self.spec.storage_class_name or "")

    @property
    def selected_node(self) -> str:
        return self.metadata.annotations.get(SELECTED_NODE, "")

    @property
    def is_bound(self) -> bool:
        """Returns whether the controller has confirmed the binding. That a user has named a volume is not enough."""
        is_confirmed = self.status.phase == "Bound" or _BIND_COMPLETED in self.metadata.annotations
        return is_confirmed and bool(self.spec.volume_name)


class ClaimReference(Struct, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class VolumeAffinity(Struct, frozen=True):
    required: NodeSelector | None = None


class CsiSource(Struct, frozen=True):
    driver: str = ""


class VolumeSpec(Struct, frozen=True):
    access_modes: tuple[AccessMode, ...] = ()
    capacity: Resources = NOTHING
    claim_ref: ClaimReference | None = None
    csi: CsiSource | None = None
    node_affinity: VolumeAffinity = VolumeAffinity()
    storage_class_name: str = ""
    volume_mode: VolumeMode = "Filesystem"
    volume_attributes_class_name: str | None = None


class PersistentVolume(Object, frozen=True):
    api = Api("v1", "PersistentVolume", "persistentvolumes")

    spec: VolumeSpec = VolumeSpec()
    status: PhaseStatus = PhaseStatus()

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(_OLD_CLASS, self.spec.storage_class_name)

    @property
    def size(self) -> int:
        return self.spec.capacity[STORAGE]

    @property
    def driver(self) -> str:
        return self.spec.csi.driver if self.spec.csi else self.metadata.annotations.get(_MIGRATED_TO, "")

    @property
    def is_free(self) -> bool:
        return self.status.phase == "Available" and not (self.spec.claim_ref or self.metadata.deletion_timestamp)

    def is_kept_for(self, claim: PersistentVolumeClaim) -> bool:
        kept = self.spec.claim_ref
        return kept is not None and kept.key == claim.metadata.key and kept.uid in ("", claim.metadata.uid)


class TopologyRequirement(Struct, frozen=True):
    key: str
    values: tuple[str, ...] = ()


class TopologyTerm(Struct, frozen=True):
    match_label_expressions: tuple[TopologyRequirement, ...] = ()


class StorageClass(Object, frozen=True):
    api = Api(_STORAGE_API, "StorageClass", "storageclasses")

    provisioner: str = ""
    volume_binding_mode: Literal["Immediate", "WaitForFirstConsumer"] = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()

    @property
    def driver(self) -> str:
        """The driver that makes the class's volumes. It is empty if the class makes none."""
        return "" if self.provisioner == _NO_PROVISIONER else MIGRATED_DRIVERS.get(self.provisioner, self.provisioner)

    @property
    def is_default(self) -> bool:
        return any(self.metadata.annotations.get(key) == "true" for key in _DEFAULT_CLASS)


class AttachLimit(Struct, frozen=True):
    count: Count | None = None


class NodeDriver(Struct, frozen=True):
    name: str
    allocatable: AttachLimit = AttachLimit()
    topology_keys: tuple[str, ...] | None = None


class CSINodeSpec(Struct, frozen=True):
    drivers: tuple[NodeDriver, ...] | None = None


class CSINode(Object, frozen=True):
    api = Api(_STORAGE_API, "CSINode", "csinodes")

    spec: CSINodeSpec = CSINodeSpec()


class CSIDriverSpec(Struct, frozen=True):
    storage_capacity: bool = False


class CSIDriver(Object, frozen=True):
    api = Api(_STORAGE_API, "CSIDriver", "csidrivers")

    spec: CSIDriverSpec = CSIDriverSpec()


class CSIStorageCapacity(Object, frozen=True):
    api = Api(_STORAGE_API, "CSIStorageCapacity", "csistoragecapacities", namespaced=True)

    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: str | int | float | None = None
    maximum_volume_size: str | int | float | None = None

    def __post_init__(self) -> None:
        _ = self.room  # A bad quantity must fail now, while the object is decoded.

    @property
    def largest_volume(self) -> int:
        if self.maximum_volume_size is not None:
            return parse_amount("maximumVolumeSize", self.maximum_volume_size)
        return parse_amount("capacity", self.capacity or 0)

    @property
    def room(self) -> float:
        """The bytes for all new volumes together. They are infinite if the driver says only how large one can be."""
        largest = self.largest_volume
        return inf if self.capacity is None and largest else max(parse_amount("capacity", self.capacity or 0), largest)


class AttachmentSpec(Struct, frozen=True):
    attacher: str = ""
    node_name: str = ""


class DetachError(Struct, frozen=True):
    """An attachment's error, of which only the presence is read."""


class AttachmentStatus(Struct, frozen=True):
    detach_error: DetachError | None = None


class VolumeAttachment(Object, frozen=True):
    api = Api(_STORAGE_API, "VolumeAttachment", "volumeattachments")

    spec: AttachmentSpec = AttachmentSpec()
    status: AttachmentStatus = AttachmentStatus()

    @property
    def is_stuck(self) -> bool:
        """Returns whether its pod has gone and its volume cannot be detached.

        Any other attachment is counted with its pod, or is about to go.
        """
        return self.status.detach_error is not None


STORAGE_KINDS: tuple[type[Object], ...] = (
    StorageClass,
    CSIDriver,
    CSINode,
    CSIStorageCapacity,
    VolumeAttachment,
    PersistentVolume,
    PersistentVolumeClaim,
)
