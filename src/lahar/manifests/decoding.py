"""A document as a typed object, or the reason why not, in a manifest's own terms."""

import re
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from lahar.manifests.documents import Document
from lahar.objects import convert, decode
from lahar.objects.meta import Count

T = TypeVar("T")

_MISMATCH = re.compile(r"Expected `(\w+)[^`]*`, got `(\w+)`")
_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")
_SOME_KEY = "[...]"
_TYPE_NAMES = {
    "str": "text",
    "int": "a whole number",
    "float": "a fraction",
    "bool": "true or false",
    "object": "a map",
    "array": "a list",
    "datetime": "a time",
}


class FieldError(Exception):
    """Says which field is wrong and why. The caller knows in which object."""


def typed(document: Document, kind: type[T]) -> T:
    # Nearly every document decodes as it stands, without a walk in Python.
    with suppress(msgspec.DecodeError):
        content = document.content
        return decode(content, kind) if isinstance(content, msgspec.Raw) else convert(content, kind)
    content = _as_submitted(document.parsed().content)
    try:
        return convert(content, kind)
    except msgspec.ValidationError as error:
        raise FieldError(_explain(error, content)) from error


def _as_submitted(value: object) -> object:
    """To Kubernetes a null field is a missing one, and 2.0 is 2."""
    if isinstance(value, dict):
        return {key: _as_submitted(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_as_submitted(item) for item in value if item is not None]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _explain(error: msgspec.ValidationError, content: object) -> str:
    problem, found, path = str(error).rpartition(" - at `$")
    if not found:
        return _reword(str(error))
    path = path.removesuffix("`")
    if path.endswith(_SOME_KEY):
        path = path.removesuffix(_SOME_KEY)
        path += f"[{_first_misfit(_follow(path, content), str if '`str`' in problem.split(',')[0] else Count)}]"
    return f"{path.removeprefix('.')}: {_reword(problem)}"


def _follow(path: str, content: Any) -> Any:
    for field, index in _STEP.findall(path):
        content = content[field or int(index)]
    return content


def _first_misfit(mapping: dict[str, object], wanted: Any) -> str:
    """msgspec does not say under which key of a map it found a bad value."""
    for key, value in mapping.items():
        try:
            convert(value, wanted)
        except msgspec.ValidationError:
            return key
    return "..."


def _reword(problem: str) -> str:
    mismatch = _MISMATCH.fullmatch(problem)
    if mismatch is None:
        return problem.replace("Object missing required field", "lacks the field").replace("`int`", "a whole number")
    wanted, got = mismatch.groups()
    if wanted == "str" and got in ("int", "float", "bool"):
        return f"text is needed, but this reads as a {'boolean' if got == 'bool' else 'number'}: put it in quotes"
    return f"{_TYPE_NAMES.get(wanted, wanted)} is needed, not {_TYPE_NAMES.get(got, got)}"
