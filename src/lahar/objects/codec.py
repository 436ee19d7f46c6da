"""JSON, or parsed YAML, to typed objects. A failure is a `msgspec.ValidationError` that names the field."""

from typing import Any, TypeVar

import msgspec

T = TypeVar("T")


def decode(data: bytes | msgspec.Raw, kind: type[T]) -> T:
    return msgspec.json.decode(data, type=kind, dec_hook=_parse)


def convert(document: object, kind: type[T], *, strict: bool = True) -> T:
    """Unless `strict`, a quoted number is a number."""
    return msgspec.convert(document, kind, strict=strict, dec_hook=_parse)


def _parse(kind: Any, value: object) -> object:
    """Each of our own field types knows how to parse itself."""
    return kind.parse(value)
