"""The kernel's files. Any of them may be missing, or vanish between two reads."""

import os
import re
from functools import cache

_CHUNK = 65536


def read(path: str) -> bytes:
    """Empty if it cannot be read. With `open`, a pass over 250 pods would take twice as long."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            text = b""
            while chunk := os.read(descriptor, _CHUNK):  # Some files give a page at a time.
                text += chunk
            return text
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def number(text: bytes) -> int | None:
    return int(text) if text.strip().isdigit() else None


def field(text: bytes, name: str) -> int | None:
    """The number after a name, as in `anon 4096` or `Node 0 MemFree:  12 kB`. The latter comes in bytes too."""
    for found in _pattern(name).finditer(text):
        if found.start() == 0 or text[found.start() - 1] in b" \n":
            return int(found[1]) * (1024 if found[2] else 1)
    return None


def sum_of(text: bytes, *names: str) -> int | None:
    figures = [figure for name in names if (figure := field(text, name)) is not None]
    return sum(figures) if len(figures) == len(names) else None


@cache
def _pattern(name: str) -> re.Pattern[bytes]:
    return re.compile(re.escape(name).encode() + rb":?[ \t]+(\d+)( kB)?")
