"""Decodes one document into one typed object, as leniently as an API server would, and settles its name."""

from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import ValidationError
from msgspec.structs import replace

from lahar import limits
from lahar.manifests.device_rules import version_fault
from lahar.manifests.documents import Document
from lahar.manifests.feedback import InputError
from lahar.manifests.names import NameGenerator
from lahar.manifests.validation import fault_in
from lahar.manifests.workloads import Workload, api_group
from lahar.objects import Metadata, Node, Object, Pod, Unreadable, convert, decode
from lahar.objects.codec import describe_problem, remains_of
from lahar.objects.meta import Struct

T = TypeVar("T")


class FieldError(Exception):
    """Says which field is wrong and why. The caller adds the file and the object."""


def typed(document: Document, kind: type[T]) -> T:
    """Decodes the document as `kind`, or raises FieldError."""
    # Try the quick way first: nearly every document decodes as it is, without being walked in Python.
    with suppress(msgspec.DecodeError):
        content = document.content
        return decode(content, kind) if isinstance(content, msgspec.Raw) else convert(content, kind)
    content = as_submitted(document.parsed().content)
    try:
        return convert(content, kind)
    except msgspec.ValidationError as error:
        raise FieldError(describe_problem(error, content)) from error


def as_submitted(value: object) -> object:
    """Returns the value as Kubernetes reads it: a null field is a missing one, and 2.0 is the integer 2."""
    if isinstance(value, dict):
        return {key: as_submitted(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [as_submitted(item) for item in value if item is not None]
    return int(value) if isinstance(value, float) and value.is_integer() else value


class Manifest(NamedTuple):
    """One decoded object of the input, with the place where it was written."""

    object: Object | Unreadable
    origin: str
    stated: tuple[str, ...] = ()
    """The keys that are written in a Node's spec.

    When it is applied over a live node, `unschedulable: false` uncordons the node and a missing key does not.
    """


class _Names(Struct, frozen=True):
    """The few fields of the metadata that identify an object, for when the whole does not decode."""

    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    resource_version: str = ""


class _Named(Struct, frozen=True):
    """Any object, of which only the names are read."""

    metadata: _Names = _Names()


class _AnySpec(Struct, frozen=True):
    """Any object, with its spec left as it was written."""

    spec: dict[str, Any] = {}


class _Dumped(Object, frozen=True):
    """The form in which the state dump of `lahar run` writes an unreadable object: its spec is the problem."""

    spec: str


def decode_manifest(kind: type[Object], api_version: str, document: Document, names: NameGenerator) -> Manifest:
    """Decodes and validates an object.

    A bad one raises InputError, unless it is from a dump and can be `Unreadable`.
    """
    # A kind that has no spec would decode without error from `_Dumped`'s form, so check for that form first.
    if "spec" not in kind.__struct_fields__ and (unreadable := _as_dumped(kind, document)):
        return Manifest(unreadable, document.origin)
    try:
        found = _decode(kind, api_version, document, names)
    except FieldError as error:
        if unreadable := _as_dumped(kind, document) or _as_unreadable(kind, document, str(error)):
            return Manifest(unreadable, document.origin)
        raise InputError(
            f"{document.origin}: {title_of(document, kind.api.kind, kind.api.namespaced)}: {error}"
        ) from error
    stated = tuple(typed(document, _AnySpec).spec) if kind is Node else ()
    return Manifest(found, document.origin, stated)


def _decode(kind: type[Object], api_version: str, document: Document, names: NameGenerator) -> Object:
    if fault := version_fault(kind, api_version):
        raise FieldError(fault)
    found = typed(document, kind)
    if isinstance(found, Pod) and not found.spec.containers:
        raise FieldError("spec.containers: at least one is needed")
    # An object from an API server has passed validation, except for the pod templates inside a custom resource.
    is_custom = isinstance(found, Workload) and "." in api_group(api_version)
    is_unchecked = is_custom or not found.metadata.resource_version
    if is_unchecked and (fault := fault_in(found, document.parsed().content)):
        raise FieldError(fault)
    metadata = _scoped(kind, found.metadata)
    if not metadata.name:
        prefix = typed(document, _Named).metadata.generate_name
        if not prefix:
            raise FieldError("metadata: name or generateName is needed")
        metadata = replace(metadata, name=names.name(prefix, found))
    if max(len(metadata.name), len(metadata.namespace)) > limits.NAME_CHARACTERS:
        raise FieldError(f"metadata: a name may have at most {limits.NAME_CHARACTERS} characters")
    return found if metadata is found.metadata else replace(found, metadata=metadata)


def _scoped(kind: type[Object], metadata: Metadata) -> Metadata:
    """Gives a namespaced object the default namespace if it has none, and removes that of any other object."""
    namespace = (metadata.namespace or "default") if kind.api.namespaced else ""
    return metadata if namespace == metadata.namespace else replace(metadata, namespace=namespace)


def _as_dumped(kind: type[Object], document: Document) -> Unreadable | None:
    with suppress(FieldError):
        dumped = typed(document, _Dumped)
        if dumped.metadata.name and dumped.metadata.resource_version:
            return Unreadable(kind, _scoped(kind, dumped.metadata), dumped.spec)
    return None


def _as_unreadable(kind: type[Object], document: Document, problem: str) -> Unreadable | None:
    """Returns an `Unreadable` for a bad object that came from an API server, and None for any other.

    An API server accepts some values that make no sense, and one such object must not spoil a whole dump.
    """
    with suppress(FieldError, ValidationError):
        metadata = _scoped(kind, typed(document, Object).metadata)
        if not (metadata.resource_version and 0 < len(metadata.name) <= limits.NAME_CHARACTERS):
            return None
        if kind is not Pod:
            return Unreadable(kind, metadata, problem)
        # A pod without containers or a status was damaged by hand. We cannot tell how much room it takes, so it
        # stays an error.
        pod: Any = as_submitted(document.parsed().content)
        match pod:
            case {"spec": {"containers": [_, *_]}, "status": {}}:
                remains = remains_of(pod)
                return Unreadable(kind, metadata, problem, remains and replace(remains, metadata=metadata))
    return None


def is_from_dump(document: Document) -> bool:
    with suppress(FieldError):
        return bool(typed(document, _Named).metadata.resource_version)
    return False


def title_of(document: Document, kind: str, namespaced: bool = False) -> str:
    """Returns a title, as far as one can be read, for an object that does not decode or whose kind is unknown."""
    with suppress(FieldError):
        names = typed(document, _Named).metadata
        if name := names.name or names.generate_name:
            return f"{kind} {Metadata(name, names.namespace or ('default' if namespaced else '')).key}"
    return kind
