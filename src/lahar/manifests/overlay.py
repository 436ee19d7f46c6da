"""A manifest laid over the live object of the same name, much as `kubectl apply` would."""

from typing import TypeVar

from msgspec.structs import fields, replace

from lahar.manifests.manifest import Manifest
from lahar.objects import Metadata, Node, Object, Pod, PodGroup, Queue, ResourceQuota, Unreadable
from lahar.objects.meta import Struct
from lahar.objects.storage import PersistentVolume, PersistentVolumeClaim

S = TypeVar("S", bound=Struct)


def laid_over(manifest: Manifest, live: Object | Unreadable) -> Object | Unreadable:
    written = manifest.object
    if isinstance(written, Unreadable) or _is_snapshot(written):
        return written
    written = replace(written, metadata=_merged_metadata(written.metadata, live.metadata))
    match written, live:
        case Pod(), Pod():
            return replace(written, spec=_filled(written.spec, live.spec), status=_filled(written.status, live.status))
        # A manifest does not say what a claim and its volume have been bound to.
        case PersistentVolumeClaim(), PersistentVolumeClaim():
            return replace(written, spec=_filled(written.spec, live.spec), status=_filled(written.status, live.status))
        case PersistentVolume(), PersistentVolume():
            return replace(written, spec=_filled(written.spec, live.spec), status=_filled(written.status, live.status))
        case Node(), Node():
            stated = [field.name for field in fields(written.spec) if field.encode_name in manifest.stated]
            spec = replace(live.spec, **{name: getattr(written.spec, name) for name in stated})
            status = replace(written.status, allocatable=written.status.allocatable or written.status.capacity)
            return replace(written, spec=spec, status=_filled(status, live.status))
        # The spec of these two is the user's alone, so a limit that is left out is a limit removed.
        case Queue(), Queue():
            return replace(written, status=_filled(written.status, live.status))
        case PodGroup(), PodGroup():
            return replace(written, status=_filled(written.status, live.status))
        case ResourceQuota(), ResourceQuota():
            return replace(written, status=replace(live.status, hard=written.spec.hard))
    return written


def _is_snapshot(written: Object) -> bool:
    """Whether it comes from a dump, and so tells the whole story itself."""
    status = getattr(written, "status", None)
    return bool(written.metadata.resource_version) and status != type(status)()


def _merged_metadata(written: Metadata, live: Metadata) -> Metadata:
    labels, annotations = live.labels | written.labels, live.annotations | written.annotations
    return replace(_filled(written, live), labels=labels, annotations=annotations)


def _filled(written: S, live: S) -> S:
    """The live value of each field that the manifest leaves at its default."""
    blank = type(written)()
    unset = (name for name in written.__struct_fields__ if getattr(written, name) == getattr(blank, name))
    return replace(written, **{name: getattr(live, name) for name in unset})
