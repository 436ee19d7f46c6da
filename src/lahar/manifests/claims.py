"""What the API server and Kubernetes' controllers would make of volumes and claims that are only written down."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from lahar.manifests.admission import Admission
from lahar.manifests.provisioning import VolumeController
from lahar.manifests.store import Store
from lahar.manifests.workloads import Workload, owner_of
from lahar.objects import Metadata, Object, Pod, Unreadable
from lahar.objects.meta import OwnerReference
from lahar.objects.storage import (
    ClaimReference,
    PersistentVolume,
    PersistentVolumeClaim,
    PhaseStatus,
    StorageClass,
)


def complete_claims(
    store: Store,
    admission: Admission,
    unsubmitted: Iterable[Object | Unreadable],
    created: Sequence[Pod],
    workloads: Iterable[Workload],
) -> None:
    """`created` are the pods that were made for `workloads`. One that got none gets no claims."""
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
    """Of several, the API server takes the newest."""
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
