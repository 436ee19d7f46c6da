"""Reading the configured source, once or for ever."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from lahar import kube
from lahar.objects.node_load import Load, NodeMetrics
from lahar.scheduler.model.settings import Metrics, Source
from lahar.service.loads.errors import LoadError
from lahar.service.loads.metrics_api import read_metrics_api
from lahar.service.loads.prometheus import read_prometheus

log = logging.getLogger(__name__)

READING_SECONDS = 60

Loads = dict[str, Load | NodeMetrics]
"""By node name."""

_Reader = Callable[[], Awaitable[Mapping[str, Load | NodeMetrics]]]


async def poll_loads(metrics: Metrics, client: kube.Client, report: Callable[[Loads], None]) -> None:
    """Reports all that is known, again and again: after a failure, nothing. Returns at once if there is no source."""
    if _reader_for(metrics, client) is None:
        return
    failing = False
    while True:
        try:
            loads = await read_loads(metrics, client)
        except LoadError as error:
            if not failing:
                log.warning("%s", error)
            loads, failing = {}, True
        else:
            if failing:
                log.info("node load is known again")
            failing = False
        report(loads)
        await asyncio.sleep(metrics.interval)


async def read_loads(metrics: Metrics, client: kube.Client) -> Loads:
    """One reading, which is empty if there is no source. Raises `LoadError`."""
    read = _reader_for(metrics, client)
    try:
        return dict(await asyncio.wait_for(read(), READING_SECONDS)) if read else {}
    except TimeoutError as error:
        raise LoadError(f"{metrics.source} gave no answer in {READING_SECONDS} s") from error


def _reader_for(metrics: Metrics, client: kube.Client) -> _Reader | None:
    match metrics.source:
        case Source.PROMETHEUS if metrics.address:
            return partial(read_prometheus, metrics.address, verify_tls=not metrics.skips_tls_verify)
        case Source.METRICS_API:
            return partial(read_metrics_api, client)
    return None
