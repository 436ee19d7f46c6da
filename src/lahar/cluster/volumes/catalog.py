"""The storage objects, and what they say of each claim."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, TypeVar

from lahar.cluster.pod import Pod
from lahar.cluster.reason import ClaimNotReady
from lahar.cluster.volumes.mounts import (
    ANYWHERE,
    ClaimUse,
    Ordered,
    Place,
    Reach,
    VolumeChecks,
    VolumeRequest,
    inline_driver,
)
from lahar.objects import Object
from lahar.objects.storage import (
    STORAGE_KINDS,
    CSINode,
    NodeDriver,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    VolumeAttachment,
)

T = TypeVar("T", bound=Object)


class VolumeCatalog:
    """The storage objects by kind and key, with the links between claims and volumes in both directions."""

    def __init__(self) -> None:
        self.unreadable: dict[str, str] = {}
        """This says what is wrong with each claim that could not be read."""
        self.versions = dict.fromkeys(STORAGE_KINDS, 0)
        self._by_kind: dict[type[Object], dict[str, Any]] = {kind: {} for kind in STORAGE_KINDS}
        self._kept_for: dict[str, dict[str, PersistentVolume]] = {}
        self._naming: dict[str, set[str]] = {}
        """For each volume, this lists the claims whose `volumeName` it is."""
        self.claims = self.every(PersistentVolumeClaim)
        self.volumes = self.every(PersistentVolume)
        self.classes = self.every(StorageClass)

    def every(self, kind: type[T]) -> dict[str, T]:
        return self._by_kind[kind]

    def put(self, kind: type[Object], key: str, item: Object | None) -> Object | None:
        """Stores or removes an object, and returns the one that it replaces."""
        old: Object | None = self._by_kind[kind].pop(key, None)
        self.versions[kind] += 1
        if isinstance(old, PersistentVolume) and (claim := old.spec.claim_ref):
            del self._kept_for[claim.key][key]
            if not self._kept_for[claim.key]:
                del self._kept_for[claim.key]
        if isinstance(item, PersistentVolume) and (claim := item.spec.claim_ref):
            self._kept_for.setdefault(claim.key, {})[key] = item
        if isinstance(old, PersistentVolumeClaim) and (volume := old.spec.volume_name):
            self._naming[volume].remove(key)
            if not self._naming[volume]:
                del self._naming[volume]
        if isinstance(item, PersistentVolumeClaim) and (volume := item.spec.volume_name):
            self._naming.setdefault(volume, set()).add(key)
        if item:
            self._by_kind[kind][key] = item
        return old

    def claims_of(self, volume: str, versions: Iterable[object]) -> set[str]:
        """Returns the claims that name the volume or that a version of it names, as either may be written first."""
        named = {ref.key for each in versions if isinstance(each, PersistentVolume) and (ref := each.spec.claim_ref)}
        return named.union(self._naming.get(volume, ()))

    def node_driver(self, node: str, driver: str) -> NodeDriver | None:
        published = self.every(CSINode).get(node)
        return next((each for each in published.spec.drivers or () if each.name == driver), None) if published else None

    def attach_limits(self, driver: str, nodes: Iterable[str]) -> list[int | None]:
        """Returns how many of the driver's volumes each node's pods can have, beside those that cannot be detached."""
        attachments = (each.spec for each in self.every(VolumeAttachment).values())
        stuck = Counter(each.node_name for each in attachments if each.attacher == driver)
        limits = []
        for node in nodes:
            count = published.allocatable.count if (published := self.node_driver(node, driver)) else None
            limits.append(None if count is None else max(count - stuck[node], 0))
        return limits

    def driver_of(self, key: str) -> str:
        if (claim := self.claims.get(key)) is None:
            return inline_driver(key)
        source = self.volumes.get(claim.spec.volume_name) or self.classes.get(claim.class_name)
        return source.driver if source else ""

    def waits_for_node(self, claim: PersistentVolumeClaim) -> bool:
        storage_class = self.classes.get(claim.class_name)
        if storage_class is None or claim.spec.volume_name:
            return False
        return storage_class.volume_binding_mode == "WaitForFirstConsumer"

    def kept_for(self, claim: PersistentVolumeClaim) -> PersistentVolume | None:
        """Returns the volume whose `claimRef` names this unbound claim."""
        for _, volume in sorted(self._kept_for.get(claim.metadata.key, {}).items()):
            if (
                volume.is_kept_for(claim)
                and VolumeRequest.of(claim).could_use(volume)
                and not volume.metadata.deletion_timestamp
            ):
                return volume
        return None

    def place_of(self, key: str, checks: VolumeChecks, *, is_shared: bool) -> Place:
        if (claim := self.claims.get(key)) is None:
            return ANYWHERE
        if volume := self.volumes.get(claim.spec.volume_name):
            return Reach.of(volume, checks)
        if not (checks.binding and self.waits_for_node(claim)):
            return ANYWHERE
        request = VolumeRequest.of(claim)
        if claim.selected_node:
            return Ordered(claim.selected_node, request.class_name, is_shared and request.spans_nodes)
        return Reach.of(volume, checks) if (volume := self.kept_for(claim)) else request

    def obstacle(self, pod: Pod) -> ClaimNotReady | None:
        for use in pod.claims:
            if problem := self.problem(pod, use):
                return ClaimNotReady(use.key.partition("/")[2], problem)
        return None

    def is_lasting(self, key: str) -> bool:
        """Returns whether the claim exists, and is not being deleted."""
        return key in self.claims and not self.claims[key].metadata.deletion_timestamp

    def problem(self, pod: Pod, use: ClaimUse) -> str | None:
        """Returns why no node will do for this claim, in words that end the phrase "its claim data ..."."""
        if (claim := self.claims.get(use.key)) is None:
            if inline_driver(use.key):
                return None
            if use.key in self.unreadable:
                return f"cannot be read: {self.unreadable[use.key]}"
            return "is yet to be made by the ephemeral volume controller" if use.is_ephemeral else "does not exist"
        if claim.status.phase == "Lost":
            return f"has lost its volume {claim.spec.volume_name}"
        if claim.metadata.deletion_timestamp:
            return "is being deleted"
        owner = claim.metadata.controller
        if use.is_ephemeral and not (owner and (owner.name, owner.uid) == (pod.name, pod.uid)):
            return "was not made for this pod, and stands in the way of its ephemeral volume"
        return self._binding_problem(claim)

    def _binding_problem(self, claim: PersistentVolumeClaim) -> str | None:
        volume, class_name = claim.spec.volume_name, claim.class_name
        if claim.is_bound:
            return None if volume in self.volumes else f"is bound to the volume {volume}, which does not exist"
        if volume:
            return f"is not yet bound to the volume {volume} that it names"
        if not class_name:
            return "is not bound, and has no storage class"
        if class_name not in self.classes:
            return f"is not bound, and its storage class {class_name} does not exist"
        return None if self.waits_for_node(claim) else f"is not bound yet, and its class {class_name} binds at once"
