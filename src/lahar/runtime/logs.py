"""The log, which has one line for each record, as text or as JSON.

A record may carry `extra={"facts": {...}}`, which gives the same news as named values that can be searched. The
verbosity can be changed for a while, through the Unix socket that Volcano has for this.
"""

import asyncio
import json
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime
from enum import StrEnum, auto
from pathlib import Path

from aiohttp import web

from lahar.kube.client import REQUEST_LEVEL
from lahar.objects.duration import Duration
from lahar.runtime.endpoint import running

log = logging.getLogger(__name__)

_DECISIONS_FROM = 4
_REQUESTS_FROM = 6

_encode = json.JSONEncoder(separators=(",", ":")).encode

_NAME = "klog-klog.sock"
_SHORTEST = 0.001
_USAGE = "a level above 0 and a duration of 1ms or more are needed, as in /setlevel?level=4&duration=10m\n"


class Format(StrEnum):
    """The values of `--log-format`."""

    TEXT = auto()
    JSON = auto()


def log_to_standard_error(form: Format, verbosity: int) -> None:
    logging.addLevelName(REQUEST_LEVEL, "TRACE")
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if form is Format.JSON else _Text())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
    set_verbosity(verbosity)


def set_verbosity(verbosity: int) -> None:
    """Sets the verbosity, in klog's numbers. Admissions, starts and evictions are logged at every level."""
    usual = logging.DEBUG if verbosity >= _DECISIONS_FROM else logging.INFO
    logging.getLogger("lahar").setLevel(REQUEST_LEVEL if verbosity >= _REQUESTS_FROM else usual)


class _Formatter(logging.Formatter):
    """Holds what the two formats share: reading a record's named values."""

    def _facts(self, record: logging.LogRecord) -> dict[str, object]:
        facts = {name: value for name, value in getattr(record, "facts", {}).items() if value is not None}
        return facts | ({"traceback": self.formatException(record.exc_info)} if record.exc_info else {})


class _Json(_Formatter):
    """Writes a record as one JSON object."""

    def format(self, record: logging.LogRecord) -> str:
        head = {"time": _time_of(record), "level": record.levelname.lower(), "message": record.getMessage()}
        return _encode(head | self._facts(record))


class _Text(_Formatter):
    """Writes a record as its time, level and message, followed by `name=value` pairs."""

    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        # A name or a message from the cluster must not be able to start a line of its own.
        parts = [_time_of(record), record.levelname, message if message.isprintable() else _encode(message)]
        return " ".join(parts + [f"{name}={_encode(value)}" for name, value in self._facts(record).items()])


def _time_of(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


@asynccontextmanager
async def serving_log_socket(folder: Path, verbosity: int) -> AsyncIterator[None]:
    """Serves the socket. The process can do without it, so a folder that cannot be written causes only a warning."""
    level = _LevelHandlers(verbosity)
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        try:
            _bind(listener, folder / _NAME)
        except OSError as error:
            log.warning("the log level cannot be changed at run time: %s: %s", folder / _NAME, error)
        else:
            routes = [web.route("*", "/getlevel", level.get), web.route("*", "/setlevel", level.set)]
            await web.SockSite(await stack.enter_async_context(running(routes)), listener).start()
        yield


def _bind(listener: socket.socket, path: Path) -> None:
    path.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
    if path.is_socket():
        path.unlink()
    listener.bind(str(path))
    path.chmod(0o700)  # It does not listen yet, so nobody can connect before this.


class _LevelHandlers:
    """Answers requests on the socket, and restores the usual verbosity when a change has run out."""

    def __init__(self, verbosity: int) -> None:
        self._usual = self._current = verbosity
        self._reset: asyncio.TimerHandle | None = None

    async def get(self, request: web.Request) -> web.Response:
        return web.Response(text=f"Current klog log level: {self._current}\n")

    async def set(self, request: web.Request) -> web.Response:
        try:
            level, duration = int(request.query.get("level", "")), Duration.parse(request.query.get("duration", ""))
        except ValueError:
            raise web.HTTPBadRequest(text=_USAGE) from None
        if level <= 0 or duration < _SHORTEST:
            raise web.HTTPBadRequest(text=_USAGE)
        if self._reset:
            self._reset.cancel()
        self._set_level(level)
        self._reset = asyncio.get_running_loop().call_later(duration, self._set_level, self._usual)
        return web.Response(text=f"Change klog log level to {level} successfully and for {duration}\n")

    def _set_level(self, level: int) -> None:
        self._current = level
        set_verbosity(level)
        log.info("the log level is now %d", level)
