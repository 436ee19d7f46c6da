"""The scheduler as a process: how it starts, what it is made of, and how it stops."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from lahar import kube
from lahar.cluster import Cluster
from lahar.kube.client import Throttle
from lahar.kube.election import Election
from lahar.runtime.endpoint import serving_metrics
from lahar.runtime.events import Events
from lahar.runtime.health import Health, serving_health
from lahar.runtime.logs import serving_log_socket
from lahar.runtime.tasks import race, stop_signal
from lahar.runtime.work_queue import WorkQueue
from lahar.service.actor import Actor
from lahar.service.cache import ObjectCache
from lahar.service.configuration import ConfigurationSource
from lahar.service.controllers import Controllers
from lahar.service.dependencies import Dependencies, WorkQueues
from lahar.service.dump import UserSignals
from lahar.service.metrics import ProcessMetrics
from lahar.service.page import serving_page
from lahar.service.settings import Settings
from lahar.service.shadow import Shadow

log = logging.getLogger(__name__)

LAST_BINDS_SECONDS = 20
"""A stopping process waits this long for its binds, well within the 30 s that Kubernetes gives a pod to stop."""


async def serve(source: ConfigurationSource, cluster: Cluster, settings: Settings) -> None:
    """Schedules until SIGTERM or SIGINT, or until a `LeadLostError`.

    A `KubeError` or a `ListenError` means that the set-up is wrong.
    """
    stop = stop_signal()
    async with _dependencies(source, cluster, settings) as dependencies:
        if settings.is_dry_run:
            await _shadow(dependencies, stop)
        else:
            await _act(dependencies, stop)


@asynccontextmanager
async def _dependencies(
    source: ConfigurationSource, cluster: Cluster, settings: Settings
) -> AsyncIterator[Dependencies]:
    """Connects to the API server, and opens the endpoints that the settings ask for."""
    offered = settings.endpoints
    metrics, health = ProcessMetrics(cluster, source), Health(offered.health_timeout)
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(kube.connect(settings.kubeconfig, settings.master))
        client.throttle = Throttle(settings.request_rate, settings.request_burst)
        UserSignals(client, cluster, source, offered.dump_folder).answer()
        if offered.metrics:
            server = serving_metrics(metrics.registry, offered.metrics, offered.metrics_token_file)
            await stack.enter_async_context(server)
        if offered.health:
            await stack.enter_async_context(serving_health(health, offered.health, offered.health_tls))
        await stack.enter_async_context(serving_log_socket(offered.log_socket_folder, offered.verbosity))
        yield Dependencies(settings, source, cluster, client, ObjectCache(client, settings.kinds), metrics, health)


async def _shadow(dependencies: Dependencies, stop: asyncio.Event) -> None:
    shadow = Shadow(dependencies)
    async with serving_page(shadow, dependencies):
        await race(shadow.run(), stop.wait())
    shadow.sum_up()


async def _act(dependencies: Dependencies, stop: asyncio.Event) -> None:
    """Runs the scheduler and the controllers.

    Writing goes on a little longer than deciding, so that binds can finish.
    """
    settings, client = dependencies.settings, dependencies.client
    election = Election(client, settings.election) if settings.election else None
    work_queues, is_elected = WorkQueues(), asyncio.Event()
    events = Events(client, work_queues.events)
    actor = Actor(dependencies, work_queues, events)
    controllers = Controllers(
        client,
        dependencies.cache,
        events,
        enabled=settings.controllers,
        scheduler_names=settings.scheduler_names,
        default_queue=settings.default_queue,
    )

    async def write() -> None:
        await actor.has_read_cluster.wait()  # Whoever wins the election must be able to act at once.
        if election:
            await election.win()
        is_elected.set()
        if election:
            await race(work_queues.run(), election.keep_leading())
        else:
            await work_queues.run()

    async def lead() -> None:
        await is_elected.wait()
        await actor.take_over(election)
        await race(actor.lead(), work_queues.claims.run(), controllers.run())

    async def decide_until_stopped() -> None:
        await race(actor.run(), lead(), stop.wait())
        dependencies.health.unready = "stopping"
        await _finish(work_queues.binds)
        await actor.history_store.flush()

    async with serving_page(actor, dependencies):
        await race(decide_until_stopped(), write())
    # A bind that is unconfirmed may land yet, and the next leader should see it first.
    if election and not work_queues.binds:
        await election.resign()


async def _finish(binds: WorkQueue) -> None:
    """Waits for the binds, so that no gang is left half bound.

    Status can wait: the next process finds what is missing.
    """
    log.info("stopping")
    with suppress(TimeoutError):
        await asyncio.wait_for(binds.emptied(), LAST_BINDS_SECONDS)
    if binds:
        log.warning("stopped with binds unconfirmed: %d", len(binds))
