"""A parsed configuration: its size, its parts as the types that they must have, and what is found wrong with it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from lahar import limits
from lahar.configurable.spelling import is_slip, nearest


class ConfigurationError(Exception):
    """The configuration is refused. The message says where and why."""

    def __init__(self, where: str, problem: str) -> None:
        super().__init__(_located(where, problem))


@dataclass
class Findings:
    """The warnings about one configuration. A hazard is one under which pods could be bound that should wait."""

    warnings: list[str] = field(default_factory=list)
    hazards: list[str] = field(default_factory=list)

    def warn(self, where: str, problem: str, *, hazard: bool = False) -> None:
        self.warnings.append(_located(where, problem))
        if hazard:
            self.hazards.append(self.warnings[-1])

    def unknown(self, where: str, what: str, name: str, known: Collection[str], *, slip_is_hazard: bool = True) -> None:
        problem = f"unknown {what} {name[:100]!r} has no effect"
        if not known:
            self.warn(where, f"{problem}; there are none here")
        elif is_slip(name, best := nearest(name, known)):
            self.warn(where, f"{problem}; did you mean {best!r}?", hazard=slip_is_hazard)
        else:
            self.warn(where, f"{problem}; the nearest known one is {best!r}")


class Refusals(Findings):
    """Findings for a section in which nothing may go unheeded, so that every warning refuses the file."""

    def warn(self, where: str, problem: str, *, hazard: bool = False) -> None:
        raise ConfigurationError(where, problem)


def _located(where: str, problem: str) -> str:
    return f"{where}: {problem}" if where else problem


def check_size(document: object) -> None:
    """Refuses a document that is too large or too deep, without reading further than the limit.

    YAML's aliases can make a small file a vast one, and each entry costs time in every cycle.
    """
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
