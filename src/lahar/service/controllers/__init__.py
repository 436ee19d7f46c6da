"""The PodGroup and Queue controllers."""

import asyncio

from lahar import kube
from lahar.objects import Object, Unreadable
from lahar.runtime.events import Events
from lahar.service.default_queue import ensure_queue
from lahar.service.settings import Settings


class Controllers:
    def __init__(self, client: kube.Client, events: Events, settings: Settings) -> None:
        self._client = client
        self._settings = settings

    def observe(self, item: Object | Unreadable) -> None:
        pass

    def forget(self, kind: type[Object], key: str) -> None:
        pass

    async def run(self) -> None:
        await ensure_queue(self._client, self._settings.default_queue)
        await asyncio.Event().wait()
