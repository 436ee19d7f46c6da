"""Files, folders and standard input, as bytes."""

import gzip
import mmap
import sys
import zlib
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

from lahar.manifests.errors import InputError, blaming

MAX_BYTES = 4 * 2**30
MAX_UNPACKED_BYTES = 256 * 2**20
_GZIP_MAGIC = b"\x1f\x8b"
_MAPPED_FROM = 64 * 2**20
"""A file of this size is not copied into memory. Most of a dump is fields that we skip."""
_SUFFIXES = (".yaml", ".yml", ".json")


class File(NamedTuple):
    path: str
    in_folder: bool = False
    """Whether we came upon it, and the user did not name it."""

    @property
    def name(self) -> str:
        return "standard input" if self.path == "-" else self.path

    def read(self, most: int | None = None) -> bytes | memoryview:
        """Unpacked, if it is gzipped."""
        data = self._as_stored(most := most or MAX_BYTES)
        if data[: len(_GZIP_MAGIC)] != _GZIP_MAGIC:
            return data
        try:
            return self._drain(gzip.GzipFile(fileobj=BytesIO(data)), min(most, MAX_UNPACKED_BYTES), "unpacks to more")
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{self.name}: bad gzip: {error}") from error

    def _as_stored(self, most: int) -> bytes | memoryview:
        if self.path == "-":
            return self._drain(sys.stdin.buffer, most)
        path = Path(self.path)
        self._check_size(size := path.stat().st_size, most)
        with path.open("rb") as stream:
            if not path.is_file():
                return self._drain(stream, most)
            return (
                memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
                if size >= _MAPPED_FROM
                else stream.read()
            )

    def _drain(self, pipe: BinaryIO | gzip.GzipFile, most: int, fault: str = "is larger") -> bytes:
        """A pipe does not tell its size, and may have no end."""
        data = bytearray()
        while chunk := pipe.read(2**20):
            data += chunk
            self._check_size(len(data), most, fault)
        return bytes(data)

    def _check_size(self, size: int, most: int, fault: str = "is larger") -> None:
        if size > most:
            limit = f"{most // 2**30} GiB" if most >= 2**30 else f"{most // 2**20} MiB"
            raise InputError(f"{self.name}: {fault} than the limit of {limit}")


def files_of(source: str) -> list[File]:
    # An unset shell variable must not stand for the current folder.
    if not source or "\0" in source:
        raise InputError(f"{source!r} is not a file name")
    with blaming(source):
        if source == "-" or not Path(source).is_dir():
            return [File(source)]
        files = [File(str(path), in_folder=True) for path in _walk(Path(source), seen=set())]
    if not files:
        raise InputError(f"{source}: holds no {', '.join(_SUFFIXES)} file")
    return files


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Follows links, of which a mounted ConfigMap is made, but enters no folder twice."""
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if not path.is_dir():
            if path.name.lower().removesuffix(".gz").endswith(_SUFFIXES):
                yield path
        elif path.resolve() not in seen:
            yield from _walk(path, seen)
