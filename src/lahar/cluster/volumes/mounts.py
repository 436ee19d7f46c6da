"""Values that say what a claim asks of a node.

They name the claim only if it is shared, so that the pods of a gang, each with its own claims, keep one shape.
"""

from typing import NamedTuple

from msgspec import Struct

from lahar import objects
from lahar.objects.quantity import STORAGE
from lahar.objects.selectors import NodeSelector, Requirements, all_accept
from lahar.objects.storage import MIGRATED_DRIVERS, PersistentVolume, PersistentVolumeClaim

ZONE_LABELS = {
    "topology.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region": "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
}
"""This maps each zone label of a volume to the label that is read on a node which lacks it."""


class VolumeChecks(NamedTuple):
    """The rules about volumes that the configuration has switched on."""

    binding: bool = False
    zones: bool = False
    attach_limits: bool = False
    bind_timeout: float = 0


class ClaimUse(NamedTuple):
    """A pod's use of one claim."""

    key: str
    """This is the claim's key. An inline disk goes by `driver/name`, and no namespace can have such a name."""
    is_ephemeral: bool


class Reach(Struct, frozen=True, cache_hash=True):
    """The nodes from which a volume that exists can be used."""

    affinity: NodeSelector | None = None
    zones: tuple[tuple[str, tuple[str, ...]], ...] = ()

    @classmethod
    def of(cls, volume: PersistentVolume, checks: VolumeChecks) -> "Reach":
        labels = volume.metadata.labels if checks.zones else {}
        lists = [(key, tuple(labels[key].split("__"))) for key in ZONE_LABELS if key in labels]
        # Kubernetes passes over a list that has an empty name in it.
        zones = tuple((key, names) for key, names in lists if all(names))
        return cls(volume.spec.node_affinity.required if checks.binding else None, zones)

    def includes(self, name: str, labels: dict[str, str]) -> bool:
        # A node with no zone label at all is taken to be in a cluster of one zone.
        zones = self.zones if self.zones and not labels.keys().isdisjoint(ZONE_LABELS) else ()
        if any(labels.get(key, labels.get(ZONE_LABELS[key])) not in names for key, names in zones):
            return False
        return self.affinity is None or any(term.matches(name, labels) for term in self.affinity.node_selector_terms)


ANYWHERE = Reach()


class VolumeRequest(Struct, frozen=True, cache_hash=True):
    """Says what an unbound claim asks of the volume that it will take, once its first pod has a node."""

    class_name: str
    size: int
    access_modes: frozenset[str]
    volume_mode: str
    attributes_class: str
    labels: Requirements

    @classmethod
    def of(cls, claim: PersistentVolumeClaim) -> "VolumeRequest":
        spec = claim.spec
        return cls(
            claim.class_name,
            spec.resources.requests[STORAGE],
            frozenset(spec.access_modes),
            spec.volume_mode,
            spec.volume_attributes_class_name or "",
            spec.selector.requirements if spec.selector else (),
        )

    @property
    def spans_nodes(self) -> bool:
        return not self.access_modes.isdisjoint(("ReadWriteMany", "ReadOnlyMany"))

    def could_use(self, volume: PersistentVolume) -> bool:
        """Returns whether the volume passes the checks that apply even if it is already kept for this claim."""
        return (
            volume.size >= self.size
            and volume.spec.volume_mode == self.volume_mode
            and (volume.spec.volume_attributes_class_name or "") == self.attributes_class
        )

    def is_met_by(self, volume: PersistentVolume) -> bool:
        """Returns whether the claim could take this free volume."""
        return (
            self.could_use(volume)
            and self.access_modes.issubset(volume.spec.access_modes)
            and all_accept(self.labels, volume.metadata.labels)
        )


class Ordered(Struct, frozen=True):
    """A volume that a provisioner is to make for a node."""

    node: str
    class_name: str
    spans_nodes: bool
    """This is true if pods on other nodes of the same storage topology are to use it too."""


Place = Reach | VolumeRequest | Ordered
"""A claim's volume exists already, is yet to be chosen, or is being made."""


class Mount(Struct, frozen=True, cache_hash=True):
    """Says what one of a pod's claims asks of the pod's node."""

    place: Place
    driver: str
    """The volume counts against the attach limit of this driver, unless the name is empty."""
    shared: str = ""
    """This is the claim's key if other pods use it too, and is empty otherwise."""
    is_exclusive: bool = False
    """This is true if the claim is shared, and yet only one pod at a time may use it."""


class Attached(Struct, frozen=True):
    """The key of the meter that counts a driver's volumes on each node."""

    driver: str


class ToBeMade(Struct, frozen=True):
    """The key of the meter that counts the bytes which a class is to make for each node. No capacity shows them yet."""

    class_name: str


def inline_driver(key: str) -> str:
    """Returns the driver of the inline disk with this key, or an empty string for the key of a claim."""
    driver = key.partition("/")[0]
    return driver if driver in MIGRATED_DRIVERS.values() else ""


def claims_of(pod: objects.Pod) -> tuple[ClaimUse, ...]:
    meta, is_ephemeral = pod.metadata, dict[str, bool]()
    for volume in pod.spec.volumes:
        if volume.persistent_volume_claim is not None:
            is_ephemeral.setdefault(f"{meta.namespace}/{volume.persistent_volume_claim.claim_name}", False)
        elif volume.ephemeral is not None:
            is_ephemeral[f"{meta.key}-{volume.name}"] = True
        elif disk := volume.inline_disk:
            is_ephemeral["/".join(disk)] = False
    return tuple(map(ClaimUse._make, is_ephemeral.items())) if is_ephemeral else ()
