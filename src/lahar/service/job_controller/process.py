"""The Job controller as a process: how it starts, when it acts, and how it stops."""

import asyncio
import logging
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

from lahar import kube
from lahar.kube.client import Throttle
from lahar.kube.election import Election, Terms
from lahar.runtime.endpoint import Address, serving_metrics
from lahar.runtime.events import Events
from lahar.runtime.health import Health, serving_health
from lahar.runtime.tasks import race, stop_signal
from lahar.runtime.work_queue import WorkQueue
from lahar.service.cache import ObjectCache
from lahar.service.job_controller.controller import KINDS, JobController
from lahar.service.job_controller.metrics import ControllerMetrics
from lahar.service.job_controller.volcano import VolcanosController

log = logging.getLogger(__name__)

_STUCK_AFTER = 120.0


class Options(NamedTuple):
    """What the flags of `lahar controller` say."""

    kubeconfig: Path | None
    master: str | None
    throttle: Throttle
    election: Terms | None
    namespace: str
    health: Address | None
    metrics: Address | None


async def serve(options: Options) -> None:
    """Runs jobs until SIGTERM or SIGINT, or a `LeadLostError`. A `KubeError` means that the set-up is wrong."""
    stop, health = stop_signal(), Health(_STUCK_AFTER)
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(kube.connect(options.kubeconfig, options.master))
        client.throttle = options.throttle
        if options.health:
            await stack.enter_async_context(serving_health(health, options.health, None))
        cache, event_queue = ObjectCache(client, KINDS), WorkQueue(workers=4)
        # An access review is a write, and a standby must be able to ask for one.
        volcano = VolcanosController(client.independent_copy(), cache, options.namespace)
        metrics = ControllerMetrics(cache, volcano)
        if options.metrics:
            await stack.enter_async_context(serving_metrics(metrics.registry, options.metrics))
        controller = JobController(client, cache, Events(client, event_queue), volcano, metrics)
        election = Election(client, options.election) if options.election else None

        async def act() -> None:
            if election and election.has_stood_by:
                # The last leader may have seen pods that our watch has yet to show, and we would take them for evicted.
                await cache.catch_up()
            metrics.is_leading = True
            log.info("running Volcano Jobs")
            await race(controller.run(), event_queue.run())

        async def lead() -> None:
            if election:
                await election.win()
            await (race(act(), election.keep_leading()) if election else act())

        async def start() -> None:
            await cache.is_synced.wait()
            for kind, status in cache.refusals.items():
                raise kube.KubeError(f"cannot list {kind.api.plural} of {kind.api.api_version}: {status.phrase}")
            await volcano.look()
            health.unready = None
            await race(lead(), volcano.keep_looking())

        await race(cache.run(cache.apply), start(), _beat(health), stop.wait())
        log.info("stopping")
        if election:
            await election.resign()


async def _beat(health: Health) -> None:
    while True:
        health.beat()
        await asyncio.sleep(health.period)
