"""Splits the bytes of a file into documents, and lists into their items.

JSON stays unparsed (`msgspec.Raw`) until its kind is known, so that it can be decoded straight into a struct. The JSON
decoder does not notice repeated keys or enforce our limit on nesting, as the YAML loader does, so those two checks are
here too.
"""

import codecs
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from lahar import limits
from lahar.manifests.feedback import (
    MOST_WARNINGS,
    SET_TWICE,
    InputError,
    Progress,
    Warn,
    ignore_progress,
    ignore_warning,
    tracked,
)
from lahar.manifests.yaml_loader import load_yaml

SLOW_YAML_BYTES = 10 * 2**20

T = TypeVar("T")
Data = bytes | memoryview

_LOG_START = re.compile(rb"\n==== START (logs for container \S+ of pod \S+) ====")

_JSON_PAIRS = json.JSONDecoder(object_pairs_hook=tuple, parse_int=str)


class Document(NamedTuple):
    """One YAML document, JSON value or item of a list."""

    origin: str
    """The file and the place in it, for messages."""
    content: object
    warnings: Sequence[str] = ()
    """For a configuration, the warnings that came from parsing its text. Each names its own place."""

    def parsed(self) -> "Document":
        """Returns the document with any unparsed JSON turned into plain Python values."""
        if not isinstance(self.content, msgspec.Raw):
            return self
        try:
            return Document(self.origin, msgspec.json.decode(self.content))
        except msgspec.DecodeError as error:
            raise InputError(f"{self.origin}: {error}") from error


class Header(msgspec.Struct, Generic[T], rename="camel", gc=False):
    """The fields that say what a document is. `kind` is None if it is not a Kubernetes object."""

    api_version: str | None = None
    kind: str | None = None
    items: list[T] | None = None

    @property
    def is_list(self) -> bool:
        return self.kind is not None and self.kind.endswith("List")


class _Key:
    """A dictionary key that equals no other, so that decoding keeps both values of a key that is set twice."""

    def __init__(self, _: object, name: str) -> None:
        self.name = name


_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"')
_JSON_COMMENT = re.compile(rb"(?:\xef\xbb\xbf)?/[/*]")
_KUBECTL_START = re.compile(rb'\{\s*"apiVersion":\s*"([\w./-]+)",\s*"kind":\s*"(\w+)(?<!List)"')
_JSON_VALUES = msgspec.json.Decoder(msgspec.Raw)
_JSON_HEADER = msgspec.json.Decoder(Header[msgspec.Raw])
_JSON_FIELDS = msgspec.json.Decoder(
    dict[_Key, list[msgspec.Raw] | dict[str, msgspec.Raw] | str | float | bool | None], dec_hook=_Key
)


def is_json(data: Data) -> bool:
    return _JSON_START.match(data) is not None


def documents_in(
    name: str, data: Data, progress: Progress = ignore_progress, warn: Warn = ignore_warning
) -> Iterator[Document]:
    """Returns the documents in YAML or JSON data.

    It warns of keys that are set twice. In JSON it sees only the top-level keys of a list, and the caller finds the
    others with `keys_set_twice`.
    """
    if _JSON_COMMENT.match(data):
        raise InputError(f"{name}:1: neither JSON nor YAML has comments that begin with a slash")
    if not is_json(data):
        return _yaml_documents(name, without_logs(name, data), progress, warn)
    text = memoryview(data)[len(codecs.BOM_UTF8) :] if data[: len(codecs.BOM_UTF8)] == codecs.BOM_UTF8 else data
    try:
        values, repeated = _json_values(text)
    except msgspec.DecodeError as error:
        # Look for logs only after decoding has failed, so that a dump without any needs no extra pass.
        if (objects := without_logs(name, data)) is not data:
            return documents_in(name, objects, progress, warn)
        # YAML can begin just as JSON does, so try that. A large file is more likely a truncated JSON dump, and
        # parsing it as YAML would take minutes.
        if len(data) < SLOW_YAML_BYTES:
            with suppress(InputError):
                return iter(list(_yaml_documents(name, data, progress, warn)))
        raise _bad_json(name, text, error) from error

    def origin(number: int) -> str:
        return name if len(values) == 1 else f"{name}, value {number}"

    for number, warning in islice(repeated, MOST_WARNINGS):
        warn(f"{origin(number)}: {warning}")
    numbered = enumerate(tracked(values, f"reading {name}", progress), 1)
    return (Document(origin(number), value) for number, value in numbered)


def header_of(document: Document) -> Header[Any]:
    content = document.content
    if isinstance(content, Header):
        return content
    try:
        if not isinstance(content, msgspec.Raw):
            return msgspec.convert(content, Header[Any])
        # kubectl prints these two fields first. Matching them is quicker than decoding to the end of the object.
        if start := _KUBECTL_START.match(memoryview(content)):
            return Header(start[1].decode(), start[2].decode())
        return _JSON_HEADER.decode(content)
    except msgspec.DecodeError:
        return Header()


def unlisted(
    document: Document, progress: Progress = ignore_progress, implied: Header[Any] | None = None
) -> Iterator[tuple[Header[Any], Document]]:
    """Yields the document with its header or, if it is a list, each of its items with theirs.

    The items of a typed list such as `PodList` need not state their kind, which is then `implied`.
    """
    header = header_of(document)
    if implied and not header.kind:
        header = implied
    if not header.kind or not header.is_list:
        yield header, document
        return
    each: Header[Any] = Header(header.api_version, header.kind.removesuffix("List"))
    for number, item in enumerate(tracked(header.items or (), f"reading {document.origin}", progress), 1):
        yield from unlisted(Document(f"{document.origin}, item {number}", item), implied=each)


def _json_values(text: Data) -> tuple[Sequence[Header[Any] | msgspec.Raw], list[tuple[int, str]]]:
    """Returns the top-level JSON values, and warnings of repeated keys, each with the number of its value.

    If all values are lists, as in a dump, they come back as headers, so one pass over the text finds their items too.
    """
    repeated: list[tuple[int, str]] = []
    with suppress(msgspec.ValidationError):
        headers = []
        for number, fields in enumerate(_JSON_FIELDS.decode_lines(text), 1):
            pairs = [(key.name, value) for key, value in fields.items()]
            headers.append(msgspec.convert(dict(pairs), Header[Any]))
            if headers[-1].is_list:
                repeated += ((number, warning) for warning in own_keys_set_twice(pairs))
        if all(header.is_list for header in headers):
            return headers, repeated
    return _JSON_VALUES.decode_lines(text), repeated


def _yaml_documents(name: str, data: Data, progress: Progress, warn: Warn) -> Iterator[Document]:
    return (Document(f"{name}:{line}", content) for line, content in load_yaml(name, bytes(data), progress, warn))


def _bad_json(name: str, text: Data, error: msgspec.DecodeError) -> InputError:
    problem, _, offset = str(error).removeprefix("JSON is malformed: ").partition(" (byte ")
    if not offset:
        return InputError(f"{name}: bad JSON: {problem}")
    line = bytes(text[: int(offset.removesuffix(")"))]).count(b"\n") + 1
    return InputError(f"{name}:{line}: bad JSON: {problem}")


def without_logs(name: str, data: bytes | memoryview) -> bytes | memoryview:
    """Removes the containers' logs that `kubectl cluster-info dump` prints between its lists of objects.

    Their line breaks stay, so that messages name the right line. If there are no logs, it returns `data` itself.
    """
    if not _LOG_START.search(data):
        return data
    text, kept, position = bytes(data), list[bytes](), 0
    while start := _LOG_START.search(text, position):
        # A log's last line may lack its line break, so the closing mark can stand anywhere in a line.
        mark = b"==== END %s ====" % start[1]
        if (end := text.find(mark, start.end())) < 0:
            line = text.count(b"\n", 0, start.end()) + 1
            raise InputError(f"{name}:{line}: the dump was cut short, as the log that begins here has no end")
        kept += (text[position : start.start()], b"\n" * text.count(b"\n", start.start(), end))
        position = end + len(mark)
    return b"".join([*kept, text[position:]])


def keys_set_twice(content: object) -> Iterator[str]:
    """Yields a warning for each repeated key in unparsed JSON. Raises RecursionError if it is nested too deep."""
    if isinstance(content, msgspec.Raw) and not _is_surely_sound(text := bytes(content)):
        pairs = _JSON_PAIRS.decode(str(text, errors="replace"))
        if isinstance(pairs, tuple | list):
            yield from map(_set_twice_at, _repeated_keys(pairs, "", 0))


def own_keys_set_twice(pairs: Iterable[tuple[str, object]]) -> Iterator[str]:
    """Yields a warning for each repeated key of one map, without looking inside its values."""
    seen: dict[str, object] = {}
    return (_set_twice_at(_place("", key)) for key, value in pairs if seen.setdefault(key, value) != value)


def _is_surely_sound(text: bytes) -> bool:
    """Returns whether a quick test proves that the JSON has no repeated key and is not nested too deep.

    It is several times faster than the search. Decoding drops a repeated key with its two quotes, so it is enough to
    encode the value again and compare the numbers of quotes.
    """
    if text.count(b"{") + text.count(b"[") < limits.NESTING and rb"\u0022" not in text:
        with suppress(msgspec.DecodeError, UnicodeError):
            return msgspec.json.encode(msgspec.json.decode(text)).count(b'"') == text.count(b'"')
    return False


def _set_twice_at(place: str) -> str:
    return f"{place.removeprefix('.')!r:.200} {SET_TWICE}"


def _repeated_keys(value: Any, path: str, depth: int) -> Iterator[str]:
    """Yields the path of each repeated key. In `value`, a map is a tuple of pairs and a list is a list."""
    if depth >= limits.NESTING:
        raise RecursionError
    seen: dict[object, object] = {}
    pairs = value if isinstance(value, tuple) else enumerate(value)
    for key, item in pairs:
        if seen.setdefault(key, item) != item:
            yield _place(path, key)
        if isinstance(item, tuple | list):
            yield from _repeated_keys(item, _place(path, key), depth + 1)


def _place(path: str, key: object) -> str:
    return f"{path}[{key}]" if isinstance(key, int) else f"{path}.{key!s:.70}"
