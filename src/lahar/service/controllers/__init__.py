"""The PodGroup and Queue controllers. On a standby they take in objects too, but they write only while they run."""

import asyncio
from functools import partial

from lahar import kube
from lahar.objects import Object, Queue, Unreadable
from lahar.objects.volcano import ROOT_QUEUE
from lahar.runtime.events import Events
from lahar.runtime.tasks import race
from lahar.service.controllers.controller import outlast_faults
from lahar.service.controllers.estimates import Estimates
from lahar.service.controllers.groups import GroupController
from lahar.service.controllers.queues import QueueController, create_queue
from lahar.service.settings import Controller, Settings


class Controllers:
    def __init__(self, client: kube.Client, events: Events, settings: Settings) -> None:
        self._client = client
        self._built_in = {settings.default_queue: "the default queue", ROOT_QUEUE: "the root queue"}
        self._missing = set(self._built_in)
        self._enabled: list[Estimates | GroupController | QueueController] = [Estimates(client)]
        if Controller.PODGROUP in settings.controllers:
            self._enabled.append(GroupController(client, events, settings.scheduler_names, settings.default_queue))
        if Controller.QUEUE in settings.controllers:
            self._enabled.append(QueueController(client, events, settings.default_queue))

    def observe(self, kind: type[Object], item: Object | Unreadable) -> None:
        if kind is Queue:
            self._missing.discard(item.metadata.name)
        for controller in self._enabled:
            controller.observe(kind, item)

    def forget(self, kind: type[Object], key: str) -> None:
        if kind is Queue and key in self._built_in:
            self._missing.add(key)
        for controller in self._enabled:
            controller.forget(kind, key)

    async def run(self) -> None:
        await race(self._provide_queues(), *(controller.run() for controller in self._enabled))

    async def _provide_queues(self) -> None:
        """Whichever controllers are on: Volcano's controller manager, too, counts on the scheduler for these."""
        for name, title in self._built_in.items():
            try:
                if name in self._missing:
                    await outlast_faults(f"create {title}", partial(create_queue, self._client, name))
            except kube.KubeError as error:
                raise kube.KubeError(f"cannot create {title}: {error}") from error
        await asyncio.Event().wait()
