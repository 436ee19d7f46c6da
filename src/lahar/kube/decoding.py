"""Decodes what the API server sends, however deeply a tenant has nested a field that no schema checks."""

import re
from typing import TypeVar

import msgspec

from lahar import limits, objects

T = TypeVar("T")

_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"|([\[{])|([]}])')


def decode(data: bytes | msgspec.Raw, kind: type[T]) -> T:
    """The server allows more levels than Python can follow. One such object must not end a whole list or watch."""
    try:
        return objects.decode(data, kind)
    except RecursionError:
        return objects.decode(_without_deep_levels(bytes(data)), kind)


def _without_deep_levels(data: bytes) -> bytes:
    """Returns the JSON with null in place of whatever is nested beyond the limit."""
    kept, depth, start = list[bytes](), 0, 0
    for token in _STRING_OR_BRACKET.finditer(data):
        if token[1]:
            depth += 1
            if depth == limits.NESTING:
                kept += [data[start : token.start()], b"null"]
        elif token[2]:
            if depth == limits.NESTING:
                start = token.end()
            depth -= 1
    return b"".join([*kept, data[start:]])
