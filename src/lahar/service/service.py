"""The scheduler as a process: how it starts, what it is made of, and how it stops."""

import asyncio
import logging
import signal
from contextlib import suppress
from pathlib import Path

from lahar import kube
from lahar.cluster import Cluster
from lahar.objects import KINDS
from lahar.runtime.outbox import Outbox
from lahar.runtime.tasks import race
from lahar.scheduler import Scheduler
from lahar.service.default_queue import ensure_queue
from lahar.service.driver import Driver
from lahar.service.outboxes import Outboxes

log = logging.getLogger(__name__)

LAST_BINDS_SECONDS = 20
"""Well within the 30 that Kubernetes gives a pod to stop."""


async def serve(
    scheduler: Scheduler, cluster: Cluster, default_queue: str, kubeconfig: Path | None, master: str | None
) -> None:
    """Schedules until SIGTERM or SIGINT. A `KubeError` means that the set-up is wrong."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    async with kube.connect(kubeconfig, master) as client:
        outboxes = Outboxes()
        driver = Driver(scheduler, cluster, client, outboxes)

        async def decide() -> None:
            await ensure_queue(client, default_queue)
            await race(driver.run(), *map(driver.follow, KINDS))

        async def decide_until_stopped() -> None:
            await race(decide(), stop.wait())
            await _finish(outboxes.binds)

        await race(decide_until_stopped(), outboxes.run())


async def _finish(binds: Outbox) -> None:
    """A gang should not be left half bound. Status can wait: the next process finds what is missing."""
    log.info("stopping")
    with suppress(TimeoutError):
        await asyncio.wait_for(binds.emptied(), LAST_BINDS_SECONDS)
    if binds:
        log.warning("stopped with binds unconfirmed: %d", len(binds))
