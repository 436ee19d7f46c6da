"""The scheduler as a process: how it starts, what it is made of, and how it stops."""

import asyncio
import logging
import signal
from contextlib import nullcontext, suppress

from lahar import kube
from lahar.cluster import Cluster
from lahar.runtime.endpoint import serving_metrics
from lahar.runtime.outbox import Outbox
from lahar.runtime.tasks import race
from lahar.service.actor import Actor
from lahar.service.configuration import ConfigurationSource
from lahar.service.driver import Driver
from lahar.service.loads import poll_loads
from lahar.service.metrics import Meters
from lahar.service.outboxes import Outboxes
from lahar.service.settings import Settings

log = logging.getLogger(__name__)

LAST_BINDS_SECONDS = 20
"""Well within the 30 that Kubernetes gives a pod to stop."""


async def serve(source: ConfigurationSource, cluster: Cluster, settings: Settings) -> None:
    """Schedules until SIGTERM or SIGINT. A `KubeError` or a `ListenError` means that the set-up is wrong."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    meters = Meters(cluster)
    endpoint = serving_metrics(meters.registry, settings.metrics_address) if settings.metrics_address else nullcontext()
    async with kube.connect(settings.kubeconfig, settings.master) as client, endpoint:
        outboxes = Outboxes()
        driver = Actor(source.current, cluster, client, meters, outboxes, settings)

        async def decide() -> None:
            await race(driver.run(), _follow_configuration(source, driver, client, meters))

        async def decide_until_stopped() -> None:
            await race(decide(), stop.wait())
            await _finish(outboxes.binds)

        await race(decide_until_stopped(), outboxes.run())


async def _follow_configuration(
    source: ConfigurationSource, driver: Driver, client: kube.Client, meters: Meters
) -> None:
    """And the source of node load that it names."""
    metrics = source.current.metrics
    async with asyncio.TaskGroup() as tasks:
        polling = tasks.create_task(poll_loads(metrics, client, driver.report_loads))
        async for configuration in source.changes(on_failure=meters.reload_failures.inc):
            driver.reconfigure(configuration)
            if vars(configuration.metrics) != vars(metrics):
                metrics = configuration.metrics
                polling.cancel()
                driver.report_loads({})
                polling = tasks.create_task(poll_loads(metrics, client, driver.report_loads))


async def _finish(binds: Outbox) -> None:
    """A gang should not be left half bound. Status can wait: the next process finds what is missing."""
    log.info("stopping")
    with suppress(TimeoutError):
        await asyncio.wait_for(binds.emptied(), LAST_BINDS_SECONDS)
    if binds:
        log.warning("stopped with binds unconfirmed: %d", len(binds))
