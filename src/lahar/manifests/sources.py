"""Reads files, folders, pipes and standard input as bytes, within the limits on their size."""

import gzip
import mmap
import stat
import sys
import zlib
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import IO, NamedTuple

from lahar import limits
from lahar.manifests.documents import Data, is_json
from lahar.manifests.feedback import InputError, blaming

_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK = 2**20
_MAPPED_FROM = 64 * 2**20
"""Larger JSON than this is mapped rather than copied into memory. Most of a dump is fields that we skip."""
_SUFFIXES = (".yaml", ".yml", ".json")


class SizeLimit(NamedTuple):
    """The most bytes that a kind of input may have, and the words that end the message for a larger one."""

    most: int
    purpose: str

    def check(self, name: str, size: int, fault: str = "is larger") -> None:
        if size > self.most:
            raise InputError(f"{name}: {fault} than the limit of {limits.describe_bytes(self.most)} {self.purpose}")


_JSON = SizeLimit(limits.JSON_BYTES, "for JSON")
_YAML = SizeLimit(limits.YAML_BYTES, "for YAML; make a large dump with `-o json`")
_GZIP = SizeLimit(limits.UNPACKED_BYTES, "for gzip; unpack it first")
CONFIGURATION = SizeLimit(limits.CONFIGURATION_FILE_BYTES, "for a configuration")
TRACE = SizeLimit(limits.TRACE_BYTES, "for a trace")


class File(NamedTuple):
    """One file or pipe of the input. The path `-` is standard input."""

    path: str
    in_folder: bool = False
    """This says whether it was found in a folder, rather than named by the user."""
    contents: Data | None = None
    """These are kept here if the file has been read already, since a pipe cannot be read twice."""

    @property
    def name(self) -> str:
        return "standard input" if self.path == "-" else self.path

    def read(self, limit: SizeLimit | None = None) -> Data:
        """Returns the contents, unpacked if they are gzipped. The default limit is that for manifests in its format."""
        if self.contents is not None:
            return self.contents
        data = self._as_stored(limit)
        if data[: len(_GZIP_MAGIC)] != _GZIP_MAGIC:
            return data
        try:
            with gzip.open(BytesIO(data)) as unpacked:
                return self._drain(unpacked, limit or _GZIP, "unpacks to more")
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{self.name}: bad gzip: {error}") from error

    def _as_stored(self, limit: SizeLimit | None) -> Data:
        if self.path == "-":
            return self._drain(sys.stdin.buffer, limit)
        facts = Path(self.path).stat()
        if self.in_folder and not stat.S_ISREG(facts.st_mode):  # A pipe that nobody writes would block for ever.
            raise InputError(f"{self.name}: is a pipe or a device, which is read only if it is named")
        with Path(self.path).open("rb") as stream:
            if not stat.S_ISREG(facts.st_mode):
                return self._drain(stream, limit)
            limit = limit or _limit_for(stream.read(_CHUNK))
            limit.check(self.name, facts.st_size)
            return _contents(stream, facts.st_size, limit)

    def _drain(self, pipe: IO[bytes] | gzip.GzipFile, limit: SizeLimit | None, fault: str = "is larger") -> Data:
        """Reads a pipe to its end. Its size is not known in advance, so a long one is copied to disk, not memory."""
        from tempfile import SpooledTemporaryFile  # Imported here, as it is slow and plain files do not need it.

        with SpooledTemporaryFile(max_size=_MAPPED_FROM) as copy:
            while chunk := pipe.read(_CHUNK):
                limit = limit or _limit_for(chunk)
                limit.check(self.name, copy.tell() + len(chunk), fault)
                copy.write(chunk)
            return _contents(copy, copy.tell(), limit)


def _limit_for(start: bytes) -> SizeLimit:
    if start.startswith(_GZIP_MAGIC):
        return _GZIP
    return _JSON if is_json(start) else _YAML


def _contents(stream: IO[bytes], size: int, limit: SizeLimit | None) -> Data:
    stream.seek(0)
    if limit is _JSON and size > _MAPPED_FROM:
        return memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
    return stream.read()


def files_of(source: str) -> list[File]:
    """Returns the file that `source` names or, for a folder, all the manifests under it."""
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


def _walk(folder: Path, seen: set[tuple[int, int]]) -> Iterator[Path]:
    """Yields the manifests under a folder. It follows links, as a mounted ConfigMap has them, but never in a circle."""
    facts = folder.stat()
    if (identity := (facts.st_dev, facts.st_ino)) in seen:
        return
    seen.add(identity)
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _walk(path, seen)
        elif path.name.lower().removesuffix(".gz").endswith(_SUFFIXES):
            yield path
