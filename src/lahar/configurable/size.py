"""The size of a configuration. Aliases can make a small file a vast one, and each entry costs every cycle."""

from collections.abc import Iterable
from itertools import chain

from lahar import limits
from lahar.configurable.findings import ConfigurationError


def check_size(document: object) -> None:
    """Stops at the limit, however much lies past it."""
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


def _parts(value: object) -> Iterable[object]:
    if isinstance(value, dict):
        return chain(value, value.values())
    return value if isinstance(value, list) else ()
