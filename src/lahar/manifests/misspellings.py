"""Finds keys that were probably meant for a field that Lahar reads.

kubectl would refuse such a key, but a plan would silently ignore it. Only the fields that Lahar reads are known here,
so a key that resembles none of them is assumed to be right.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any, get_args, get_origin

from msgspec.structs import fields

from lahar.configurable.spelling import is_slip, nearest
from lahar.objects.devices import AllocationResult, DeviceRequest, ExactRequest
from lahar.objects.meta import Struct
from lahar.objects.pod import PodSpec
from lahar.objects.quantity import is_resource_name
from lahar.objects.resources import Resources

_MOST_KEYS = 1000
"""The most distinct unknown keys that are checked, because a check is slow. Kubernetes has a few hundred."""
_LOOKALIKES = frozenset({"attachError"})
"""Real fields that Lahar does not read, and that look like a misspelling of one that it does."""


class SpellChecker:
    """Compares the keys of documents with the fields of their structs, and remembers its advice for each key."""

    def __init__(self) -> None:
        self._meant: dict[tuple[type[Struct], str], str | None] = {}

    def warnings(self, content: object, kind: type[Struct], path: str = "") -> Iterator[str]:
        """Yields a warning, with advice, for each key in `content` that looks misspelt or misplaced."""
        if isinstance(content, list):
            for index, item in enumerate(content):
                yield from self.warnings(item, kind, f"{path}[{index}]")
        elif isinstance(content, dict):
            known = _parts_of(kind)
            for key, value in content.items():
                if (part := known.get(key)) and key in _maps_of(kind):
                    if isinstance(value, dict):
                        for name, item in value.items():
                            yield from self.warnings(item, part, f"{path}.{key}[{name}]")
                elif part:
                    yield from self.warnings(value, part, f"{path}.{key}")
                elif key not in known and value is not None and (advice := self._advice(kind, str(key))):
                    place = f"{path}.{key}".removeprefix(".")
                    yield f"{place!r:.200} has no effect; {advice}"

    def _advice(self, kind: type[Struct], key: str) -> str | None:
        if (kind, key) not in self._meant and len(self._meant) < _MOST_KEYS:
            self._meant[kind, key] = _advice(kind, key)
        return self._meant.get((kind, key))


def _advice(kind: type[Struct], key: str) -> str | None:
    if key in _LOOKALIKES or (kind, key) == (AllocationResult, "tolerations"):
        return None
    if kind is DeviceRequest and key in _parts_of(ExactRequest):
        return "it belongs one level down, under 'exactly'"
    if key in _parts_of(PodSpec):  # A pod's field in another place is usually wrongly indented.
        return "it belongs in the pod's spec, beside 'containers'"
    if is_resource_name(key) and (homes := _fields_of_amounts(kind)):
        return f"amounts belong one level down, under {' or '.join(map(repr, homes))}"
    letters = key.replace("_", "").replace("-", "")
    meant = nearest(letters, _parts_of(kind) or [""])
    return f"did you mean {meant!r}?" if meant and is_slip(letters, meant) else None


def _fields_of_amounts(kind: type[Struct]) -> list[str]:
    return [field.encode_name for field in fields(kind) if Resources in (field.type, *get_args(field.type))]


@cache
def _parts_of(kind: type[Struct]) -> dict[str, type[Struct] | None]:
    """Maps each key that `kind` reads to the struct that is under it, or to None if its value is plain."""
    return {field.encode_name: struct_in(field.type) for field in fields(kind)}


@cache
def _maps_of(kind: type[Struct]) -> set[str]:
    """Returns the keys that hold a map by names of the writer's own choice, such as a device's attributes."""
    return {field.encode_name for field in fields(kind) if get_origin(field.type) is dict}


def struct_in(annotation: Any) -> type[Struct] | None:
    """Returns the first struct that a type annotation mentions, such as `Container` in `tuple[Container, ...]`."""
    if isinstance(annotation, type) and issubclass(annotation, Struct):
        return annotation
    return next(filter(None, map(struct_in, get_args(annotation))), None)
