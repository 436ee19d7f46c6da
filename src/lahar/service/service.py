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
from lahar.runtime.health import Health, serving_health
from lahar.runtime.logs import serving_log_socket
from lahar.runtime.tasks import race, stop_signal
from lahar.runtime.work_queue import WorkQueue
from lahar.service.actor import Actor
from lahar.service.configuration import ConfigurationSource
from lahar.service.dependencies import Outboxes
from lahar.service.driver import Surroundings
from lahar.service.dump import UserSignals
from lahar.service.metrics import Meters
from lahar.service.page import serving_page
from lahar.service.settings import Settings
from lahar.service.shadow import Shadow

log = logging.getLogger(__name__)

LAST_BINDS_SECONDS = 20
"""Well within the 30 that Kubernetes gives a pod to stop."""


async def serve(source: ConfigurationSource, cluster: Cluster, settings: Settings) -> None:
    """Schedules until SIGTERM or SIGINT, or until a `LeadLostError`.

    A `KubeError` or a `ListenError` means that the set-up is wrong.
    """
    stop = stop_signal()
    async with _surroundings(source, cluster, settings) as surroundings:
        await (_shadow if settings.is_dry_run else _act)(surroundings, stop)


@asynccontextmanager
async def _surroundings(
    source: ConfigurationSource, cluster: Cluster, settings: Settings
) -> AsyncIterator[Surroundings]:
    offered = settings.endpoints
    meters, health = Meters(cluster, source), Health(offered.health_timeout)
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(kube.connect(settings.kubeconfig, settings.master))
        client.throttle = Throttle(settings.request_rate, settings.request_burst)
        UserSignals(client, cluster, source, offered.dump_folder).answer()
        if offered.metrics:
            metrics = serving_metrics(meters.registry, offered.metrics, offered.metrics_token_file)
            await stack.enter_async_context(metrics)
        if offered.health:
            await stack.enter_async_context(serving_health(health, offered.health, offered.health_tls))
        await stack.enter_async_context(serving_log_socket(offered.log_socket_folder, offered.verbosity))
        yield Surroundings(settings, source, cluster, client, meters, health)


async def _shadow(surroundings: Surroundings, stop: asyncio.Event) -> None:
    shadow = Shadow(surroundings)
    async with serving_page(shadow, surroundings):
        await race(shadow.run(), stop.wait())
    shadow.sum_up()


async def _act(surroundings: Surroundings, stop: asyncio.Event) -> None:
    terms = surroundings.settings.election
    election = Election(surroundings.client, terms) if terms else None
    outboxes, is_elected = Outboxes(), asyncio.Event()
    actor = Actor(surroundings, outboxes)

    async def write() -> None:
        await actor.has_read_cluster.wait()  # So that whoever wins can act at once.
        if election:
            await election.win()
        is_elected.set()
        await race(outboxes.run(), *([election.keep_leading()] if election else []))

    async def lead() -> None:
        await is_elected.wait()
        await actor.lead(may_lag=election is not None and election.has_stood_by)

    async def decide_until_stopped() -> None:
        await race(actor.run(), lead(), stop.wait())
        surroundings.health.unready = "stopping"
        await _finish(outboxes.binds)

    async with serving_page(actor, surroundings):
        await race(decide_until_stopped(), write())
    # A bind that is unconfirmed may land yet, and the next leader should see it first.
    if election and not outboxes.binds:
        await election.resign()


async def _finish(binds: WorkQueue) -> None:
    """A gang should not be left half bound. Status can wait: the next process finds what is missing."""
    log.info("stopping")
    with suppress(TimeoutError):
        await asyncio.wait_for(binds.emptied(), LAST_BINDS_SECONDS)
    if binds:
        log.warning("stopped with binds unconfirmed: %d", len(binds))
