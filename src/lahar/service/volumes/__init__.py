"""What stands between a `Start` and its binds: the pods' volume claims."""

import asyncio
from collections.abc import Callable

from lahar import kube
from lahar.cluster import Cluster
from lahar.objects import Object, Unreadable
from lahar.runtime.events import Events
from lahar.scheduler.decisions import Start
from lahar.service.inbox import Inbox


class Volumes:
    def __init__(
        self, client: kube.Client, events: Events, inbox: Inbox, cluster: Cluster, bind: Callable[[Start], None]
    ) -> None:
        self._bind = bind

    def start(self, start: Start) -> None:
        self._bind(start)

    def observe(self, item: Object | Unreadable) -> None:
        """Called once the cluster has taken the object in."""

    def forget(self, kind: type[Object], key: str) -> None:
        pass

    async def run(self) -> None:
        await asyncio.Event().wait()
