"""A stand-in for the API server's storage, and for `kubectl apply` over an object that is already in it."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import fields, replace

from lahar.manifests.decoding import Manifest
from lahar.objects import KINDS, Metadata, Node, NodeMetrics, Object, Pod, PodGroup, Queue, ResourceQuota, Unreadable
from lahar.objects.devices import ResourceClaim
from lahar.objects.history import HistoryMap
from lahar.objects.meta import Struct
from lahar.objects.storage import PersistentVolume, PersistentVolumeClaim

T = TypeVar("T", bound=Object)

STORED_KINDS: tuple[type[Object], ...] = (*KINDS, NodeMetrics, HistoryMap)

S = TypeVar("S", bound=Struct)


class Store:
    """Objects by kind and key. An object that cannot be read keeps its place under the kind that it should be."""

    def __init__(self, objects: Iterable[Object | Unreadable]) -> None:
        self._by_kind: defaultdict[type[Object], dict[str, Object | Unreadable]] = defaultdict(dict)
        for each in objects:
            self.put(each)

    def get(self, kind: type[Object], key: str) -> Object | Unreadable | None:
        return self._by_kind[kind].get(key)

    def put(self, new: Object | Unreadable) -> None:
        self._by_kind[new.kind if isinstance(new, Unreadable) else type(new)][new.metadata.key] = new

    def create(self, new: Object) -> bool:
        """Adds the object unless its name is taken, and says whether it did."""
        return self._by_kind[type(new)].setdefault(new.metadata.key, new) is new

    def delete(self, old: Object) -> None:
        self._by_kind[type(old)].pop(old.metadata.key, None)

    def all(self, kind: type[Object]) -> Iterable[Object | Unreadable]:
        return self._by_kind[kind].values()

    def readable(self, kind: type[T]) -> list[T]:
        return [each for each in self.all(kind) if isinstance(each, kind)]

    def unreadable(self) -> list[Unreadable]:
        return [each for kind in self._by_kind.values() for each in kind.values() if type(each) is Unreadable]

    def in_order(self) -> list[Object | Unreadable]:
        """Returns the objects of the kinds that the scheduler reads, sorted by kind and then by key."""
        return [self._by_kind[kind][key] for kind in STORED_KINDS for key in sorted(self._by_kind[kind])]


def laid_over(manifest: Manifest, live: Object | Unreadable) -> Object | Unreadable:
    """Returns the manifest applied over the live object of the same name, much as `kubectl apply` would do it."""
    written = manifest.object
    if isinstance(written, Unreadable) or _is_snapshot(written):
        return written
    written = replace(written, metadata=_merged_metadata(written.metadata, live.metadata))
    match written, live:
        case Pod(), Pod():
            return replace(written, spec=_filled(written.spec, live.spec), status=_filled(written.status, live.status))
        # A manifest does not say what a claim or a volume is bound to, so that comes from the live object.
        case PersistentVolumeClaim(), PersistentVolumeClaim():
            return replace(written, spec=_filled(written.spec, live.spec), status=_filled(written.status, live.status))
        case PersistentVolume(), PersistentVolume():
            return replace(written, spec=_filled(written.spec, live.spec), status=_filled(written.status, live.status))
        case Node(), Node():
            stated = [field.name for field in fields(written.spec) if field.encode_name in manifest.stated]
            spec = replace(live.spec, **{name: getattr(written.spec, name) for name in stated})
            status = replace(written.status, allocatable=written.status.allocatable or written.status.capacity)
            return replace(written, spec=spec, status=_filled(status, live.status))
        # Only users write the spec of a Queue or a PodGroup, so a limit that the manifest leaves out is removed.
        case Queue(), Queue():
            return replace(written, status=_filled(written.status, live.status))
        case PodGroup(), PodGroup():
            return replace(written, status=_filled(written.status, live.status))
        case ResourceClaim(), ResourceClaim():
            return replace(written, status=_filled(written.status, live.status))
        case ResourceQuota(), ResourceQuota():
            return replace(written, status=replace(live.status, hard=written.spec.hard))
    return written


def _is_snapshot(written: Object) -> bool:
    """Returns whether the object comes from a dump and has a status. It is then complete, and replaces the live one."""
    status = getattr(written, "status", None)
    return bool(written.metadata.resource_version) and status != type(status)()


def _merged_metadata(written: Metadata, live: Metadata) -> Metadata:
    labels, annotations = live.labels | written.labels, live.annotations | written.annotations
    return replace(_filled(written, live), labels=labels, annotations=annotations)


def _filled(written: S, live: S) -> S:
    """Returns `written`, with the live value in each field that it leaves at the default."""
    blank = type(written)()
    unset = (name for name in written.__struct_fields__ if getattr(written, name) == getattr(blank, name))
    return replace(written, **{name: getattr(live, name) for name in unset})
