"""What the YAML loader notices and the JSON decoder does not: a key set twice, and the limit on nesting."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from lahar import limits
from lahar.manifests.errors import SET_TWICE

_PAIRS = json.JSONDecoder(object_pairs_hook=tuple, parse_int=str)


def keys_set_twice(content: object) -> Iterator[str]:
    """A warning for each, if the content is unparsed JSON. Raises RecursionError past the limit on nesting."""
    if isinstance(content, msgspec.Raw) and not _is_surely_sound(text := bytes(content)):
        pairs = _PAIRS.decode(str(text, errors="replace"))
        places = _repeated_keys(pairs, "", 0) if isinstance(pairs, tuple | list) else ()
        yield from map(_warning, places)


def own_keys_set_twice(pairs: Iterable[tuple[str, object]]) -> Iterator[str]:
    """The same for the keys of one map, without a look inside their values."""
    seen: dict[str, object] = {}
    return (_warning(_place("", key)) for key, value in pairs if seen.setdefault(key, value) != value)


def _is_surely_sound(text: bytes) -> bool:
    """This is several times quicker than the search. A key that decoding drops takes its two quotes with it."""
    if text.count(b"{") + text.count(b"[") < limits.NESTING and rb"\u0022" not in text:
        with suppress(msgspec.DecodeError, UnicodeError):
            return msgspec.json.encode(msgspec.json.decode(text)).count(b'"') == text.count(b'"')
    return False


def _warning(place: str) -> str:
    return f"{place.removeprefix('.')!r:.200} {SET_TWICE}"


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
