"""What the YAML loader notices and the JSON decoder does not: a key set twice, and the limit on nesting.

This takes a second, slower pass. So it is for files that a person may have written, and not for large dumps.
"""

import json
from collections import deque
from collections.abc import Iterator
from typing import Any

import msgspec

from lahar import limits
from lahar.manifests.errors import MOST_WARNINGS, SET_TWICE, Warn

WRITTEN_BYTES = 2**20

_PAIRS = json.JSONDecoder(object_pairs_hook=tuple, parse_int=str)


def check_written(origin: str, value: msgspec.Raw, warn: Warn) -> None:
    """Raises RecursionError past the limit, as the decoder does further down."""
    pairs = _PAIRS.decode(str(value, errors="replace"))
    repeated = _repeated_keys(pairs, "", 0) if isinstance(pairs, tuple | list) else ()
    for place in deque(repeated, MOST_WARNINGS):
        warn(f"{origin}: {place.removeprefix('.')!r:.200} {SET_TWICE}")


def _repeated_keys(value: Any, path: str, depth: int) -> Iterator[str]:
    """A map is a tuple of pairs."""
    if depth >= limits.NESTING:
        raise RecursionError
    seen: dict[object, object] = {}
    for key, item in value if isinstance(value, tuple) else enumerate(value):
        if seen.setdefault(key, item) != item:
            yield _place(path, key)
        if isinstance(item, tuple | list):
            yield from _repeated_keys(item, _place(path, key), depth + 1)


def _place(path: str, key: object) -> str:
    return f"{path}[{key}]" if isinstance(key, int) else f"{path}.{key!s:.70}"
