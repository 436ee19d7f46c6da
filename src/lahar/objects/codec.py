"""Decodes JSON or parsed YAML into typed objects, and deals with those that do not decode.

A failure is a `msgspec.ValidationError`. `describe_problem` words it in a manifest's own terms, and `remains_of` saves
what it can of a bound pod.
"""

import re
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from lahar.objects.devices import Thousandths
from lahar.objects.meta import Count
from lahar.objects.pod import Pod

T = TypeVar("T")

_MISMATCH = re.compile(r"Expected `(\w+)[^`]*`, got `(\w+)`")
_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")
_SOME_KEY = "[...]"
_TYPE_NAMES = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "object": "a map",
    "array": "a list",
    "datetime": "a time",
}

_SIZE = ("containers", "initContainers", "resources", "overhead")
_WHOLE_NODE = {"overhead": {"pods": 10_000}}


def decode(data: bytes | msgspec.Raw, kind: type[T]) -> T:
    return msgspec.json.decode(data, type=kind, dec_hook=_parse)


def convert(document: object, kind: type[T], *, strict: bool = True) -> T:
    """Converts a parsed document. Unless `strict`, a number in quotes is taken as a number."""
    return msgspec.convert(document, kind, strict=strict, dec_hook=_parse)


def _parse(kind: Any, value: object) -> object:
    """Lets each of Lahar's own field types parse itself."""
    return kind.parse(value)


def describe_problem(error: msgspec.ValidationError, content: object = None) -> str:
    """Returns the field and the cause. Given the `content` that failed, it also names the key within a map."""
    problem, found, path = str(error).rpartition(" - at `$")
    if not found:
        return _reword(str(error))
    path = path.removesuffix("`")
    if content and path.endswith(_SOME_KEY):
        path = path.removesuffix(_SOME_KEY)
        path += f"[{_first_misfit(_follow(path, content), _wanted_type(problem))}]"
    field = path.removeprefix(_SOME_KEY).removeprefix(".")
    return f"{field}: {_reword(problem)}" if field else _reword(problem)


def _wanted_type(problem: str) -> Any:
    """Returns the type that the values of a map must have, as far as the problem with one of them tells."""
    if "`str`" in (expected := problem.split(",")[0]):
        return str
    if "`object`" in expected:
        return dict
    return Thousandths if "quantity" in problem else Count


def _follow(path: str, content: Any) -> Any:
    for field, index in _STEP.findall(path):
        content = content[field or int(index)]
    return content


def _first_misfit(mapping: dict[str, object], wanted: Any) -> str:
    """Returns the key of the first bad value in a map, which msgspec does not report."""
    for key, value in mapping.items():
        try:
            convert(value, wanted)
        except msgspec.ValidationError:
            return key
    return "..."


def _reword(problem: str) -> str:
    mismatch = _MISMATCH.fullmatch(problem)
    if mismatch is None:
        problem = problem.replace("Object missing required field", "lacks the field")
        return re.sub(r"`(int|float)`", lambda name: _TYPE_NAMES[name[1]], problem)
    wanted, got = mismatch.groups()
    if wanted == "str" and got in ("int", "float", "bool"):
        return f"text is needed, but this reads as a {'boolean' if got == 'bool' else 'number'}: put it in quotes"
    found = "a fraction" if (wanted, got) == ("int", "float") else _TYPE_NAMES.get(got, got)
    return f"{_TYPE_NAMES.get(wanted, wanted)} is needed, not {found}"


def remains_of(pod: dict[str, Any]) -> Pod | None:
    """Returns a stand-in for a bound pod that cannot be read. Without one, the pod's node would seem to have room.

    It is the pod with only the phase of its status. Failing that, it has only its size, and failing that too, it fills
    a node. A pod that is not bound needs none.
    """
    spec, status = pod["spec"], {"phase": pod["status"].get("phase", "")}
    if not spec.get("nodeName"):
        return None

    def with_spec(fields: dict[str, Any]) -> Pod:
        return convert(pod | {"spec": fields | {"nodeName": spec["nodeName"]}, "status": status}, Pod)

    for fields in (spec, {name: spec[name] for name in _SIZE if name in spec}):
        with suppress(msgspec.ValidationError):
            return with_spec(fields)
    return with_spec(_WHOLE_NODE)
