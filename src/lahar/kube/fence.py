"""Fencing: a client may write only until a deadline, which the election moves on while this process leads."""

import time
from math import inf

import aiohttp
from aiohttp.abc import AbstractStreamWriter

from lahar.kube.errors import KubeError


class NotAllowedError(KubeError):
    """The client itself refused to send a write, because its fence is closed."""


class Fence:
    """The deadline for a client's writes. Without an election it is never reached."""

    def __init__(self) -> None:
        self.open_until = inf
        """This is on the monotonic clock, which runs on while a process is frozen."""

    def close(self) -> None:
        self.open_until = -inf

    def check(self) -> None:
        if time.monotonic() >= self.open_until:
            raise NotAllowedError("this process may not write, since it does not lead")


class FencedBody(aiohttp.BytesPayload):
    """A request's body that checks the fence again as it is sent.

    The process may have been frozen while it waited for its connection.
    """

    def __init__(self, body: bytes, fence: Fence) -> None:
        super().__init__(body)
        self._fence = fence

    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        self._fence.check()
        await super().write_with_length(writer, content_length)
