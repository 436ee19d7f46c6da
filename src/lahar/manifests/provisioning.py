"""The volumes that new claims get at once: those of an `Immediate` class do not wait for a pod."""

from collections.abc import Iterator
from functools import cache

from lahar.manifests.store import Store
from lahar.objects import Metadata
from lahar.objects.quantity import STORAGE
from lahar.objects.selectors import NodeSelector, NodeSelectorTerm, Requirement, all_accept
from lahar.objects.storage import (
    ClaimSpec,
    CsiSource,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    VolumeAffinity,
    VolumeSpec,
)


class VolumeController:
    """It plays Kubernetes' volume controller and the provisioners. It reads the store, and its caller binds."""

    def __init__(self, store: Store) -> None:
        self._classes = {each.metadata.name: each for each in store.readable(StorageClass)}
        volumes = sorted(store.readable(PersistentVolume), key=lambda each: (each.size, each.metadata.name))
        self._kept = {each.spec.claim_ref.key: each for each in volumes if each.spec.claim_ref}
        self._free = [each for each in volumes if each.is_free]
        self._taken: set[str] = set()
        # Equal claims share one search, and each goes on from where the last stopped.
        self._offers = cache(self._search)

    def volume_for(self, claim: PersistentVolumeClaim) -> PersistentVolume | None:
        """The one that is kept for it, else the smallest free one that will do, else a new one."""
        storage_class = self._classes.get(claim.class_name)
        if storage_class and storage_class.volume_binding_mode != "Immediate":
            return None
        if (kept := self._kept.get(claim.metadata.key)) and kept.is_kept_for(claim):
            return kept
        if free := next(self._offers(claim.class_name, claim.spec), None):
            self._taken.add(free.metadata.name)
            return free
        # Provisioners refuse a claim with a selector.
        if storage_class and storage_class.driver and not claim.spec.selector:
            return _provisioned(claim, storage_class)
        return None

    def _search(self, class_name: str, claim: ClaimSpec) -> Iterator[PersistentVolume]:
        for volume in self._free:
            if volume.class_name == class_name and volume.metadata.name not in self._taken and _suits(volume, claim):
                yield volume


def _suits(volume: PersistentVolume, claim: ClaimSpec) -> bool:
    return (
        volume.size >= claim.resources.requests[STORAGE]
        and volume.spec.volume_mode == claim.volume_mode
        and (volume.spec.volume_attributes_class_name or "") == (claim.volume_attributes_class_name or "")
        and set(claim.access_modes).issubset(volume.spec.access_modes)
        and all_accept(claim.selector.requirements if claim.selector else (), volume.metadata.labels)
    )


def _provisioned(claim: PersistentVolumeClaim, storage_class: StorageClass) -> PersistentVolume:
    """There is no telling which zone the provisioner will pick, so the volume reaches all that the class allows."""
    terms = tuple(
        NodeSelectorTerm(tuple(Requirement(each.key, "In", each.values) for each in term.match_label_expressions))
        for term in storage_class.allowed_topologies
    )
    spec = VolumeSpec(
        access_modes=claim.spec.access_modes,
        capacity=claim.spec.resources.requests,
        csi=CsiSource(storage_class.driver),
        node_affinity=VolumeAffinity(NodeSelector(terms) if terms else None),
        storage_class_name=storage_class.metadata.name,
        volume_mode=claim.spec.volume_mode,
    )
    # A namespace has no dot in its name, so no two claims give the same name.
    return PersistentVolume(Metadata(f"pvc-{claim.metadata.namespace}.{claim.metadata.name}"), spec)
