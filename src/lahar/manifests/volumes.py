"""Imitates the API server, the volume controller and the provisioners for hand-written volumes and claims."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from msgspec.structs import replace

from lahar.manifests.admission import Admission
from lahar.manifests.store import Store
from lahar.manifests.workloads import Workload, owner_of
from lahar.objects import Metadata, Object, Pod, Unreadable
from lahar.objects.meta import OwnerReference
from lahar.objects.quantity import STORAGE
from lahar.objects.selectors import NodeSelector, NodeSelectorTerm, Requirement, all_accept
from lahar.objects.storage import (
    ClaimReference,
    ClaimSpec,
    CsiSource,
    PersistentVolume,
    PersistentVolumeClaim,
    PhaseStatus,
    StorageClass,
    VolumeAffinity,
    VolumeSpec,
)


def complete_claims(
    store: Store,
    admission: Admission,
    unsubmitted: Iterable[Object | Unreadable],
    created: Sequence[Pod],
    workloads: Iterable[Workload],
) -> None:
    """Creates the claims that new pods need, fills in defaults, and binds the claims that wait for no pod.

    `created` holds the pods that were made for `workloads`. A workload that got no pods gets no claims.
    """
    written = [*unsubmitted, *created]
    pods = [each for each in written if isinstance(each, Pod) and each.spec.volumes]
    served = {owner_of(pod.metadata) for pod in created if pod.spec.volumes}
    wanted = [claim for pod in pods for claim in _ephemeral_claims(pod)]
    wanted += [claim for workload in workloads if workload.as_owner in served for claim in workload.claims()]
    claims = list(admission.claims(each for each in written if isinstance(each, PersistentVolumeClaim)))
    missing = (claim for claim in wanted if store.get(PersistentVolumeClaim, claim.metadata.key) is None)
    claims += filter(store.create, admission.claims(missing))

    for volume in written:
        if isinstance(volume, PersistentVolume) and not volume.status.phase:
            store.put(replace(volume, status=PhaseStatus("Available")))
    default_class = _default_class(store)
    unnamed = []
    for claim in claims:
        if claim.spec.volume_name and not claim.status.phase:
            _bind_to_named_volume(claim, store)
        else:
            store.put(defaulted := _of_class(claim, default_class))
            unnamed.append(defaulted)
    if new := [claim for claim in unnamed if not claim.status.phase]:
        controller = VolumeController(store)
        for claim in new:
            if found := controller.volume_for(claim):
                _bind(claim, found, store)


def _of_class(claim: PersistentVolumeClaim, default_class: str | None) -> PersistentVolumeClaim:
    if claim.spec.storage_class_name is not None:
        return claim
    return replace(claim, spec=replace(claim.spec, storage_class_name=default_class))


def _ephemeral_claims(pod: Pod) -> Iterator[PersistentVolumeClaim]:
    meta = pod.metadata
    owner = OwnerReference(Pod.api.api_version, Pod.api.kind, meta.name, meta.uid, controller=True)
    for volume in pod.spec.volumes:
        if volume.ephemeral and (template := volume.ephemeral.volume_claim_template):
            named = Metadata(f"{meta.name}-{volume.name}", meta.namespace, owner_references=(owner,))
            yield PersistentVolumeClaim(named, template.spec)


def _default_class(store: Store) -> str | None:
    """Returns the name of the default storage class. If several are marked so, the API server takes the newest."""
    defaults = [each.metadata for each in store.readable(StorageClass) if each.is_default]
    return min(defaults, key=lambda each: (-each.created, each.name)).name if defaults else None


def _bind_to_named_volume(claim: PersistentVolumeClaim, store: Store) -> None:
    volume = store.get(PersistentVolume, claim.spec.volume_name)
    if isinstance(volume, PersistentVolume) and (volume.spec.claim_ref is None or volume.is_kept_for(claim)):
        _bind(claim, volume, store)


def _bind(claim: PersistentVolumeClaim, volume: PersistentVolume, store: Store) -> None:
    meta, bound = claim.metadata, PhaseStatus("Bound")
    kept_for = ClaimReference(meta.namespace, meta.name, meta.uid)
    store.put(replace(volume, spec=replace(volume.spec, claim_ref=kept_for), status=bound))
    store.put(replace(claim, spec=replace(claim.spec, volume_name=volume.metadata.name), status=bound))


class VolumeController:
    """Finds or provisions a volume for each new claim that is bound at once, as in an `Immediate` class.

    It only reads the store. Its caller does the binding.
    """

    def __init__(self, store: Store) -> None:
        self._classes = {each.metadata.name: each for each in store.readable(StorageClass)}
        volumes = sorted(store.readable(PersistentVolume), key=lambda each: (each.size, each.metadata.name))
        self._kept = {each.spec.claim_ref.key: each for each in volumes if each.spec.claim_ref}
        self._free = [each for each in volumes if each.is_free]
        self._taken: set[str] = set()
        # Equal claims share one iterator, so each continues the search from where the previous one stopped.
        self._candidates = cache(self._search)

    def volume_for(self, claim: PersistentVolumeClaim) -> PersistentVolume | None:
        """Returns the volume that is kept for the claim, or else the smallest free one that suits, or a new one.

        It returns None if the claim waits for a pod, or if no volume can be had.
        """
        storage_class = self._classes.get(claim.class_name)
        if storage_class and storage_class.volume_binding_mode != "Immediate":
            return None
        if (kept := self._kept.get(claim.metadata.key)) and kept.is_kept_for(claim):
            return kept
        if free := next(self._candidates(claim.class_name, claim.spec), None):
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
    """Returns a new volume. We cannot know which zone it would be in, so it reaches all that its class allows."""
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
