"""A document as a typed object, read as leniently as an API server would."""

from contextlib import suppress
from typing import TypeVar

import msgspec

from lahar.manifests.documents import Document
from lahar.objects import convert, decode
from lahar.objects.codec import describe_problem

T = TypeVar("T")


class FieldError(Exception):
    """Says which field is wrong and why. The caller knows in which object."""


def typed(document: Document, kind: type[T]) -> T:
    # Nearly every document decodes as it stands, without a walk in Python.
    with suppress(msgspec.DecodeError):
        content = document.content
        return decode(content, kind) if isinstance(content, msgspec.Raw) else convert(content, kind)
    content = as_submitted(document.parsed().content)
    try:
        return convert(content, kind)
    except msgspec.ValidationError as error:
        raise FieldError(describe_problem(error, content)) from error


def as_submitted(value: object) -> object:
    """To Kubernetes a null field is a missing one, and 2.0 is 2."""
    if isinstance(value, dict):
        return {key: as_submitted(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [as_submitted(item) for item in value if item is not None]
    return int(value) if isinstance(value, float) and value.is_integer() else value
