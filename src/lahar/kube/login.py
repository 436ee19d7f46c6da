"""Keeps the credentials fresh, without ever blocking the event loop."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from lahar.kube.credentials import Credentials
from lahar.kube.errors import CredentialsError

log = logging.getLogger(__name__)

REFRESH_SECONDS = 60


class Login:
    def __init__(self, load: Callable[[], Credentials], credentials: Credentials) -> None:
        self.credentials = credentials
        self._load = load
        self._reloading: asyncio.Task[None] | None = None

    async def replace(self, rejected: Credentials) -> Credentials:
        """Loads afresh, once for all requests that were rejected together. Only this finds a new token file."""
        if self.credentials is rejected:
            if self._reloading is None or self._reloading.done():
                self._reloading = asyncio.create_task(self._reload())
            await asyncio.shield(self._reloading)
        return self.credentials

    async def keep_fresh(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            old = self.credentials
            try:
                new = await asyncio.to_thread(old.refreshed)
            except CredentialsError as error:
                log.warning("keeping the old token: %s", error)
            else:
                if self.credentials is old:  # A reload in the meantime knows better.
                    self.credentials = new

    async def _reload(self) -> None:
        log.info("the API server rejected our credentials: loading them again")
        self.credentials = await asyncio.to_thread(self._load)


@asynccontextmanager
async def log_in(load: Callable[[], Credentials]) -> AsyncIterator[Login]:
    login = Login(load, await asyncio.to_thread(load))
    refreshing = asyncio.create_task(login.keep_fresh())
    try:
        yield login
    finally:
        refreshing.cancel()
