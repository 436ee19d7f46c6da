"""The long-lived objects that `service.py` makes, and that the parts of the process share."""

import asyncio
from typing import NamedTuple

from lahar import kube
from lahar.cluster import Cluster
from lahar.runtime.events import Events
from lahar.runtime.health import Health
from lahar.runtime.tasks import race
from lahar.runtime.work_queue import WorkQueue
from lahar.service.cache import ObjectCache
from lahar.service.configuration import ConfigurationSource
from lahar.service.inbox import Inbox
from lahar.service.metrics import ProcessMetrics
from lahar.service.settings import Settings


class Dependencies(NamedTuple):
    """Holds what a driver needs, whether it acts or only shadows another scheduler."""

    settings: Settings
    source: ConfigurationSource
    cluster: Cluster
    client: kube.Client
    cache: ObjectCache
    metrics: ProcessMetrics
    health: Health


class WriterDependencies(NamedTuple):
    """Holds what the parts that carry out decisions need: the binder, the claim binder and the evictor."""

    client: kube.Client
    events: Events
    cache: ObjectCache
    cluster: Cluster
    """It may be read at any time, but changed only by way of the inbox."""
    inbox: Inbox


class WorkQueues:
    """The scheduler's writes, sorted by how much they matter. None is sent before this process leads."""

    def __init__(self) -> None:
        # Binds have more workers than the client has connections, so one that pauses between attempts delays no other.
        self.binds = WorkQueue(workers=128)
        self.claims = WorkQueue(workers=64, is_serial=True)
        """This takes the writes to resource claims. It runs only while the scheduler decides, unlike the others."""
        self.urgent = WorkQueue(workers=8)
        """This takes status that something else waits for."""
        self.checkpoints = WorkQueue(workers=16)
        """This takes what the next process needs in order to go on with an eviction."""
        self.no_job_is_new = asyncio.Event()
        """This is clear from a job's arrival until a cycle has dealt with it."""
        self.no_job_is_new.set()
        # Each of these costs the API server about as much as a bind.
        self.status = WorkQueue(workers=16, yields_to=(self.claims, self.binds), slow_unless=self.no_job_is_new)
        self.events = WorkQueue(workers=16, yields_to=(self.claims, self.binds), slow_unless=self.no_job_is_new)

    async def run(self) -> None:
        await race(self.binds.run(), self.urgent.run(), self.checkpoints.run(), self.status.run(), self.events.run())
