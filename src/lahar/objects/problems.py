"""Why an object does not decode, in a manifest's own terms."""

import re
from typing import Any

import msgspec

from lahar.objects.codec import convert
from lahar.objects.meta import Count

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


def describe_problem(error: msgspec.ValidationError, content: object = None) -> str:
    """The field and the cause. Given the `content` that failed, it also names the key within a map."""
    problem, found, path = str(error).rpartition(" - at `$")
    if not found:
        return _reword(str(error))
    path = path.removesuffix("`")
    if content and path.endswith(_SOME_KEY):
        path = path.removesuffix(_SOME_KEY)
        path += f"[{_first_misfit(_follow(path, content), str if '`str`' in problem.split(',')[0] else Count)}]"
    field = path.removeprefix(_SOME_KEY).removeprefix(".")
    return f"{field}: {_reword(problem)}" if field else _reword(problem)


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
        problem = problem.replace("Object missing required field", "lacks the field")
        return re.sub(r"`(int|float)`", lambda name: _TYPE_NAMES[name[1]], problem)
    wanted, got = mismatch.groups()
    if wanted == "str" and got in ("int", "float", "bool"):
        return f"text is needed, but this reads as a {'boolean' if got == 'bool' else 'number'}: put it in quotes"
    found = "a fraction" if (wanted, got) == ("int", "float") else _TYPE_NAMES.get(got, got)
    return f"{_TYPE_NAMES.get(wanted, wanted)} is needed, not {found}"
