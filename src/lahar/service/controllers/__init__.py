"""The controllers that let Lahar run without Volcano's controller manager, and the queues that it always creates.

Pods that name no PodGroup need one, and a queue needs a parent and a state. A controller finds what is missing by
comparing objects, and never by remembering what it did, so a restart or Volcano's own controller doing the same work
does no harm. Controllers need only a client and the object cache, and know nothing of the scheduler. They write only
while they run, which on a standby they do not.
"""

import asyncio
from collections.abc import Collection
from functools import partial

from lahar import kube
from lahar.objects import Queue
from lahar.objects.volcano import ROOT_QUEUE
from lahar.runtime.events import Events
from lahar.runtime.tasks import race
from lahar.service.cache import ObjectCache
from lahar.service.controllers.estimates import EstimateController
from lahar.service.controllers.groups import GroupController
from lahar.service.controllers.queues import QueueController, create_queue
from lahar.service.controllers.requests import retry_until_settled
from lahar.service.settings import ControllerName


class Controllers:
    """All the controllers that are switched on.

    The cache must watch pods, PodGroups and Queues. Make this before the cache runs, and run it once that has synced.
    """

    def __init__(
        self,
        client: kube.Client,
        cache: ObjectCache,
        events: Events,
        *,
        enabled: Collection[ControllerName],
        scheduler_names: Collection[str],
        default_queue: str,
    ) -> None:
        self._client = client
        self._queues = cache.store(Queue)
        self._built_in = {default_queue: "the default queue", ROOT_QUEUE: "the root queue"}
        self._enabled: list[EstimateController | GroupController | QueueController]
        self._enabled = [EstimateController(client, cache)]
        if ControllerName.PODGROUP in enabled:
            self._enabled.append(GroupController(client, cache, events, scheduler_names, default_queue))
        if ControllerName.QUEUE in enabled:
            self._enabled.append(QueueController(client, cache, events, default_queue))

    async def run(self) -> None:
        await race(self._provide_queues(), *(controller.run() for controller in self._enabled))

    async def _provide_queues(self) -> None:
        """Creates the built-in queues, whichever controllers are on: Volcano's, too, expect that of the scheduler."""
        for name, title in self._built_in.items():
            try:
                if name not in self._queues:
                    await retry_until_settled(f"create {title}", partial(create_queue, self._client, name))
            except kube.KubeError as error:
                raise kube.KubeError(f"cannot create {title}: {error}") from error
        await asyncio.Event().wait()
