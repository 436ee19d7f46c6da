"""Which writes go first."""

from typing import NamedTuple

from lahar import kube
from lahar.cluster import Cluster
from lahar.runtime.events import Events
from lahar.runtime.tasks import race
from lahar.runtime.work_queue import WorkQueue
from lahar.service.inbox import Inbox


class Outboxes:
    def __init__(self) -> None:
        # More workers than the client has connections, so that binds which pause between attempts hold up no others.
        self.binds = WorkQueue(workers=128)
        self.urgent = WorkQueue(workers=8)
        """Status that something else waits for."""
        self.claims = WorkQueue(workers=16)
        """Nominations and marks, which hold room and finish jobs across a restart."""
        # Each of these costs the API server about as much as a bind.
        self.status = WorkQueue(workers=16, yields_to=self.binds)
        self.events = WorkQueue(workers=16, yields_to=self.binds)

    async def run(self) -> None:
        await race(self.binds.run(), self.urgent.run(), self.claims.run(), self.status.run(), self.events.run())


class Wiring(NamedTuple):
    client: kube.Client
    events: Events
    cluster: Cluster
    """To be read at any time, and changed only by way of the inbox."""
    inbox: Inbox
