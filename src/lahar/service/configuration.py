"""The configuration, read again whenever its file changes.

The file is polled. That sees an edit, a rename and the swap of a ConfigMap's link alike, on any file system.
"""

import asyncio
import logging
import stat
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import NamedTuple

from lahar.manifests import InputError
from lahar.scheduler import Configuration

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5


class Reading(NamedTuple):
    """Holds what one reading of the configuration file gave."""

    configuration: Configuration
    content: object
    """This is the file as it was parsed, or None for the default configuration."""


class ConfigurationSource:
    """The last good configuration, and a stream of the ones that follow it."""

    def __init__(self, file: Path | None, read: Callable[[], Reading]) -> None:
        """`read` raises an `InputError` for a configuration that must not be used."""
        self._version = _version_of(file) if file else None
        self._file = file if self._version else None  # A pipe can be read only once.
        self._read = read
        self.current = read()
        self.refusals = 0
        self.is_stale = False
        """This is true while the file as it stands has been refused."""

    async def changes(self) -> AsyncIterator[Configuration]:
        while True:
            await self._wait_for_new_version()
            try:
                self.current = self._read()
            except InputError as error:
                log.error("keeping the last good configuration: %s", error)
                self.refusals, self.is_stale = self.refusals + 1, True
            else:
                self.is_stale = False
                yield self.current.configuration

    async def _wait_for_new_version(self) -> None:
        """Waits until a new version is seen twice: half of a file that is being written may be valid, and lack the
        brake.
        """
        before = seen = self._version
        while seen == self._version or seen != before:
            await asyncio.sleep(POLL_SECONDS)
            before, seen = seen, _version_of(self._file) if self._file else None
        self._version = seen


def _version_of(file: Path) -> tuple[int, ...] | None:
    """Returns a value that changes whenever the file does, or None unless it is a regular file."""
    try:
        facts = file.stat()
    except OSError:
        return None
    return (facts.st_ino, facts.st_size, facts.st_ctime_ns) if stat.S_ISREG(facts.st_mode) else None
