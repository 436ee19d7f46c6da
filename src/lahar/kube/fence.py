"""A time after which nothing may be written, so that only a leader writes."""

import time
from math import inf

import aiohttp
from aiohttp.abc import AbstractStreamWriter

from lahar.kube.errors import KubeError


class NotAllowedError(KubeError):
    """We refused to send a write ourselves."""


class Fence:
    def __init__(self) -> None:
        self.open_until = inf
        """On the monotonic clock, which runs on while a process is frozen."""

    def close(self) -> None:
        self.open_until = -inf

    def check(self) -> None:
        if time.monotonic() >= self.open_until:
            raise NotAllowedError("this process may not write, since it does not lead")


class FencedBody(aiohttp.BytesPayload):
    """Checks again as it is sent, since a process may have been frozen while it waited for its connection."""

    def __init__(self, body: bytes, fence: Fence) -> None:
        super().__init__(body)
        self._fence = fence

    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        self._fence.check()
        await super().write_with_length(writer, content_length)
