"""A parsed configuration: its size, and its parts as the types that they must have."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

from lahar import limits
from lahar.configurable.findings import ConfigurationError


def check_size(document: object) -> None:
    """Aliases can make a small file a vast one, and each entry costs every cycle. This stops at the limit."""
    level, size = [document], 0
    for _ in range(limits.NESTING + 1):
        below = []
        for value in chain.from_iterable(map(_parts, level)):
            size += 1 + len(value) if isinstance(value, str) else 1
            if size > limits.CONFIGURATION_CHARACTERS:
                most = f"{limits.CONFIGURATION_CHARACTERS:,} characters"
                raise ConfigurationError("", f"its keys and values have more than the limit of {most}")
            below.append(value)
        if not (level := below):
            return
    raise ConfigurationError("", f"it is nested more than the limit of {limits.NESTING} deep")


def as_map(value: object, where: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise ConfigurationError(where, f"a map is needed, not {_sketch(value)}")
    return {str(key): item for key, item in (value or {}).items()}


def as_list(value: object, where: str) -> list[object]:
    if not isinstance(value, list | None):
        raise ConfigurationError(where, f"a list is needed, not {_sketch(value)}")
    return value or []


def as_text(value: object, where: str) -> str:
    if isinstance(value, list | dict):
        raise ConfigurationError(where, f"text is needed, not {_sketch(value)}")
    return "" if value is None else str(value)


def as_boolean(value: object, where: str) -> bool:
    if not isinstance(value, bool):
        raise ConfigurationError(where, f"true or false, without quotes, is needed, not {_sketch(value)}")
    return value


def _parts(value: object) -> Iterable[object]:
    if isinstance(value, dict):
        return chain(value, value.values())
    return value if isinstance(value, list) else ()


def _sketch(value: object) -> str:
    return "a list" if isinstance(value, list) else "a map" if isinstance(value, dict) else f"{value!r:.60}"
