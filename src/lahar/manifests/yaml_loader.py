"""YAML as kubectl reads it.

Values are built straight from libyaml's events. PyYAML's own way, through a tree of nodes, takes several times the
time and memory, refuses an anchor's name used twice, and merges in another order than kubectl.
"""

import math
import re
from collections.abc import Callable, Container, Iterator
from functools import lru_cache
from io import BytesIO
from itertools import chain, islice
from typing import Any, NoReturn

import yaml
from yaml import MappingEndEvent, ScalarEvent
from yaml.reader import ReaderError

from lahar import limits
from lahar.manifests.feedback import (
    MOST_WARNINGS,
    SET_TWICE,
    TOO_DEEP,
    InputError,
    Progress,
    Warn,
    ignore_progress,
    ignore_warning,
)

_TOO_DEEP_FOR_LIBYAML = "exceeded maximum nesting depth"
"""libyaml's message for its own, higher limit. It reads ahead along a line of brackets, so may reach that first."""
_DEPTH_OF_ITEMS = 2
"""The depth at which the items of a `List` are. Progress is reported down to there."""
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float")}
_NO_BREAK_SPACE = "\u00a0"
_MISSPACED = re.compile(rf"(-|[\w./-]+:)?{_NO_BREAK_SPACE}")
_HINTS = {
    re.compile(_NO_BREAK_SPACE.encode()): "a non-breaking space is no space to YAML; use a plain one",
    re.compile(rb"^```"): "remove Markdown's ``` lines",
    re.compile(rb"\{\{"): "a {{ template }} must be rendered first, as by `helm template`",
    re.compile(rb"^[ -]*\t"): "indent with spaces, not tabs",
}

_SPECIAL_WORDS: dict[str, object] = {
    spelling: meaning
    for meaning, words in ((True, "y yes on true"), (False, "n no off false"), (None, "~ null"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}

_OCTAL = re.compile(r"[-+]?0[0-7]+")
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,19}|0[xX][0-9a-fA-F]{1,16}|0[oO][0-7]{1,22}|0[bB][01]{1,64})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_LONGEST_NUMBER = 100


def load_yaml(
    name: str, data: bytes | str, progress: Progress = ignore_progress, warn: Warn = ignore_warning
) -> Iterator[tuple[int, object]]:
    """Yields the first line number and the content of each document. A document is not parsed until it is asked for."""
    try:
        yield from _Loader(name, data, progress, warn).documents()
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        start = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        problem = TOO_DEEP if error.problem == _TOO_DEEP_FOR_LIBYAML else error.problem
        raise InputError(f"{name}{line}: bad YAML: {problem}{start}{_hint(data, error)}") from error
    except ReaderError as error:
        raise InputError(f"{name}: is not UTF-8 text: {error.reason} at byte {error.position}") from error


class _Loader(yaml.CSafeLoader):
    """Builds plain Python values from libyaml's events, within the limits on nesting and aliases."""

    def __init__(self, name: str, data: bytes | str, progress: Progress, warn: Warn) -> None:
        super().__init__(data)
        self._on_reaching: Callable[[int], None] = lambda index: progress(f"parsing {name}", index / len(data))
        self._name, self._warn, self._warnings = name, warn, 0
        self._first_line = 1
        self._last_scalars_line = -1
        self._dumps: list[tuple[int, object]] = []
        """The dumps that ended inside the current document, each with its first line. See `_repeated`."""
        is_suspect = _NO_BREAK_SPACE in data if isinstance(data, str) else _NO_BREAK_SPACE.encode() in data
        self._next: Any = self._next_well_spaced if is_suspect else self.get_event
        self._anchors: dict[str, object] = {}
        self._aliased_values = 0
        self._extents: dict[int, tuple[int, int, object]] = {}
        """The results of `_extent` by the id of a value. The value is kept too, so that its id is not reused."""

    def documents(self) -> Iterator[tuple[int, object]]:
        while event := self._next():
            if type(event) is yaml.DocumentStartEvent:
                self._anchors.clear()
                self._extents.clear()
                root = self._next()
                self._on_reaching(root.start_mark.index)
                self._first_line, self._dumps = root.start_mark.line + 1, []
                content = self._value(root, depth=0)
                yield from self._dumps
                yield self._first_line, content

    def _next_well_spaced(self) -> Any:
        """Returns the next event, but refuses a non-breaking space that is used as indentation or after a colon.

        Text that was copied from a web page can be valid YAML in which every field has an unknown name. Inside a key's
        value such a space is allowed.
        """
        event: Any = self.get_event()
        if hasattr(event, "style"):  # Only scalars have a style.
            if event.start_mark.line > self._last_scalars_line and not event.style and _MISSPACED.match(event.value):
                _refuse(event, f"{event.value[:35]!r} is misread")
            self._last_scalars_line = event.end_mark.line
        return event

    def _value(self, event: Any, depth: int) -> object:
        value: object
        if type(event) is ScalarEvent:
            is_text = event.tag not in _TYPED_TAGS if event.tag else event.style
            value = event.value if is_text else _resolve(event.value)
        elif type(event) is yaml.AliasEvent:
            return self._alias(event, depth)
        elif depth >= limits.NESTING:
            _refuse(event, TOO_DEEP)
        elif type(event) is yaml.MappingStartEvent:
            value = self._mapping(depth + 1)
        else:
            value = self._sequence(depth + 1)
        # An anchor is known only from its end on, so no value can contain itself.
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _sequence(self, depth: int) -> list[object]:
        items = []
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            if depth <= _DEPTH_OF_ITEMS:
                self._on_reaching(event.start_mark.index)
            items.append(self._value(event, depth))
        return items

    def _mapping(self, depth: int) -> dict[str, object]:
        mapping: dict[str, object] = {}
        merged: Container[str] = ()
        while type(event := self._next()) is not MappingEndEvent:
            # Keys are half of a file's events and nearly all are plain words, so those skip `_key`.
            is_plain = type(event) is ScalarEvent and not event.anchor
            key = event.value if is_plain else self._key(event, depth)
            value = self._value(self._next(), depth)
            if key == "<<":
                mapping |= (merged := _merged(event, value))
                continue
            if key in mapping and key not in merged:
                mapping = self._repeated(event, mapping, key, value, depth)
            mapping[key] = value
        return mapping

    def _repeated(
        self, event: Any, mapping: dict[str, object], key: str, value: object, depth: int
    ) -> dict[str, object]:
        """Handles a key that `mapping` already has, and returns the map that the key should go into.

        kubectl prints no `---` between dumps, so a second `apiVersion` at the top of a dump begins a new map.
        """
        line = event.start_mark.line + 1
        match depth, key, mapping:
            case 1, "apiVersion", {"metadata": {"resourceVersion": _}}:
                self._dumps.append((self._first_line, mapping))
                self._first_line = line
                return {}
            case _ if value == mapping[key]:
                pass
            case 1, "kind" | "metadata" | "items", _:
                _refuse(event, f"a second {key} would discard the first; put a line --- between two objects")
            case _ if self._warnings < MOST_WARNINGS:
                self._warnings += 1
                self._warn(f"{self._name}:{line}: {key!r:.70} {SET_TWICE}")
        return mapping

    def _key(self, event: Any, depth: int) -> str:
        """Returns a key as text, as it would be in JSON."""
        key = self._value(event, depth)
        if isinstance(key, str):
            return key
        if type(event) is not ScalarEvent:
            _refuse(event, "a key must be text")
        return str(event.value)

    def _alias(self, event: Any, depth: int) -> object:
        """Returns the value of an anchor.

        It is shared, but later steps walk every use, so each counts against limits.
        """
        if event.anchor not in self._anchors:
            _refuse(event, f"*{event.anchor} names no anchor that ends before it")
        weight, height = self._extent(value := self._anchors[event.anchor])
        self._aliased_values += weight
        if depth + height > limits.NESTING:
            _refuse(event, TOO_DEEP)
        if self._aliased_values > limits.ALIASED_VALUES:
            _refuse(event, f"aliases expand to more than the limit of {limits.ALIASED_VALUES:,} values")
        return value

    def _extent(self, value: object) -> tuple[int, int]:
        """Returns how many values this one expands to, with long text counted as many, and how many levels it has."""
        if not isinstance(value, dict | list):
            return (1 + len(value) // 64 if isinstance(value, str) else 1), 0
        if id(value) not in self._extents:
            weight, height = 1, 0
            children = chain(value, value.values()) if isinstance(value, dict) else value
            for child in children:
                more, below = self._extent(child)
                weight, height = weight + more, max(height, below)
            self._extents[id(value)] = (weight, height + 1, value)
        return self._extents[id(value)][:2]


def _hint(data: bytes | str, error: yaml.MarkedYAMLError) -> str:
    """Returns advice on the likely cause of a syntax error, as the parser's message seldom names the commonest ones."""
    marked = {mark.line for mark in (error.problem_mark, error.context_mark) if mark}
    lines = islice(
        BytesIO(data.encode(errors="replace") if isinstance(data, str) else data), max(marked, default=0) + 1
    )
    blamed = [line for number, line in enumerate(lines) if number in marked]
    return next((f": {hint}" for sign, hint in _HINTS.items() if any(map(sign.search, blamed))), "")


def _merged(event: Any, value: object) -> dict[str, object]:
    """Returns the keys that a merge key (`<<`) brings in. If several maps have a key, the first wins."""
    merged: dict[str, object] = {}
    sources = value if isinstance(value, list) else [value]
    for source in reversed(sources):
        if not isinstance(source, dict):
            _refuse(event, "<< needs a map, or a list of maps")
        merged |= source
    return merged


def _refuse(event: Any, problem: str) -> NoReturn:
    raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


# A dump repeats the same few words, so the cache also saves memory: equal texts become one object.
@lru_cache(maxsize=2**14)
def _resolve(text: str) -> object:
    """Returns what an unquoted scalar means to kubectl: `on` and `1e3` are not text, but `22:00` and dates are."""
    if text in _SPECIAL_WORDS:
        return _SPECIAL_WORDS[text]
    if text.startswith("_") or len(text) > _LONGEST_NUMBER:
        return text
    number = text.replace("_", "")
    if _OCTAL.fullmatch(number):
        return int(number, 8)
    if _INTEGER.fullmatch(number):
        return int(number, 0)
    if _FLOAT.fullmatch(number) and math.isfinite(float(number)):
        return float(number)
    return text
