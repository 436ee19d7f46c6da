"""Bytes to documents, and lists to their items. JSON stays unparsed until it is known what to decode it as."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from lahar import limits
from lahar.manifests.feedback import MOST_WARNINGS, SET_TWICE, InputError, Progress, Warn, tracked, unheard, unseen
from lahar.manifests.yaml_loader import load_yaml

SLOW_YAML_BYTES = 10 * 2**20

T = TypeVar("T")
Data = bytes | memoryview

_START = re.compile(rb"\n==== START (logs for container \S+ of pod \S+) ====")

_PAIRS = json.JSONDecoder(object_pairs_hook=tuple, parse_int=str)


class Document(NamedTuple):
    origin: str
    """Where it stands, for messages."""
    content: object
    warnings: Sequence[str] = ()
    """Of a configuration's text. Each names its place."""

    def parsed(self) -> "Document":
        """The same with plain values for content, in place of unparsed JSON."""
        if not isinstance(self.content, msgspec.Raw):
            return self
        try:
            return Document(self.origin, msgspec.json.decode(self.content))
        except msgspec.DecodeError as error:
            raise InputError(f"{self.origin}: {error}") from error


class Header(msgspec.Struct, Generic[T], rename="camel", gc=False):
    """What a document says that it is. It has no kind if it is no Kubernetes object."""

    api_version: str | None = None
    kind: str | None = None
    items: list[T] | None = None

    @property
    def is_list(self) -> bool:
        return self.kind is not None and self.kind.endswith("List")


class _Key:
    """A key that equals no other, so that a map keeps both of two that are spelt alike."""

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


def documents_in(name: str, data: Data, progress: Progress = unseen, warn: Warn = unheard) -> Iterator[Document]:
    """It warns of keys that are set twice, but in JSON only of a list's own: `keys_set_twice` finds the others."""
    if _JSON_COMMENT.match(data):
        raise InputError(f"{name}:1: neither JSON nor YAML has comments that begin with a slash")
    if not is_json(data):
        return _yaml_documents(name, without_logs(name, data), progress, warn)
    text = memoryview(data)[len(codecs.BOM_UTF8) :] if data[: len(codecs.BOM_UTF8)] == codecs.BOM_UTF8 else data
    try:
        values, repeated = _json_values(text)
    except msgspec.DecodeError as error:
        # Logs are looked for only now, which spares every other dump a pass over its text.
        if (objects := without_logs(name, data)) is not data:
            return documents_in(name, objects, progress, warn)
        # YAML may begin as JSON does. A dump that was cut short is not worth minutes to rule that out.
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
        # The decoder would read on to the object's end.
        if start := _KUBECTL_START.match(memoryview(content)):
            return Header(start[1].decode(), start[2].decode())
        return _JSON_HEADER.decode(content)
    except msgspec.DecodeError:
        return Header()


def unlisted(
    document: Document, progress: Progress = unseen, implied: Header[Any] | None = None
) -> Iterator[tuple[Header[Any], Document]]:
    """The document itself or, if it is a list, its items. Those of a `PodList` need not say that they are pods."""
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
    """A dump consists of lists, whose items one pass over the text can find. Each warning has its value's number."""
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
    """Each log leaves its line breaks, so that messages name the right line. Data without logs is returned itself."""
    if not _START.search(data):
        return data
    text, kept, position = bytes(data), list[bytes](), 0
    while start := _START.search(text, position):
        # A log's last line may lack its line break, so the closing mark can stand anywhere in a line.
        mark = b"==== END %s ====" % start[1]
        if (end := text.find(mark, start.end())) < 0:
            line = text.count(b"\n", 0, start.end()) + 1
            raise InputError(f"{name}:{line}: the dump was cut short, as the log that begins here has no end")
        kept += (text[position : start.start()], b"\n" * text.count(b"\n", start.start(), end))
        position = end + len(mark)
    return b"".join([*kept, text[position:]])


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
