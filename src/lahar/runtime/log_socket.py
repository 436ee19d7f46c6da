"""Changes the log's verbosity for a while, through the Unix socket that Volcano has for it."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from aiohttp import web

from lahar.objects.duration import Duration
from lahar.runtime.endpoint import running
from lahar.runtime.logs import set_verbosity

log = logging.getLogger(__name__)

_NAME = "klog-klog.sock"
_SHORTEST = 0.001
_USAGE = "a level above 0 and a duration of 1ms or more are needed, as in /setlevel?level=4&duration=10m\n"


@asynccontextmanager
async def serving_log_socket(folder: Path, verbosity: int) -> AsyncIterator[None]:
    """The process can do without it, so a folder that cannot be written is only a warning."""
    dial = _Dial(verbosity)
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        try:
            _bind(listener, folder / _NAME)
        except OSError as error:
            log.warning("the log level cannot be changed at run time: %s: %s", folder / _NAME, error)
        else:
            routes = [web.route("*", "/getlevel", dial.get), web.route("*", "/setlevel", dial.set)]
            await web.SockSite(await stack.enter_async_context(running(routes)), listener).start()
        yield


def _bind(listener: socket.socket, path: Path) -> None:
    path.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
    if path.is_socket():
        path.unlink()
    listener.bind(str(path))
    path.chmod(0o700)  # Before it listens.


class _Dial:
    def __init__(self, verbosity: int) -> None:
        self._usual = self._current = verbosity
        self._return: asyncio.TimerHandle | None = None

    async def get(self, request: web.Request) -> web.Response:
        return web.Response(text=f"Current klog log level: {self._current}\n")

    async def set(self, request: web.Request) -> web.Response:
        try:
            level, duration = int(request.query.get("level", "")), Duration.parse(request.query.get("duration", ""))
        except ValueError:
            raise web.HTTPBadRequest(text=_USAGE) from None
        if level <= 0 or duration < _SHORTEST:
            raise web.HTTPBadRequest(text=_USAGE)
        if self._return:
            self._return.cancel()
        self._turn_to(level)
        self._return = asyncio.get_running_loop().call_later(duration, self._turn_to, self._usual)
        return web.Response(text=f"Change klog log level to {level} successfully and for {duration}\n")

    def _turn_to(self, level: int) -> None:
        self._current = level
        set_verbosity(level)
        log.info("the log level is now %d", level)
