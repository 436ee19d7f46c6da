"""Reads how busy the nodes really are, from Prometheus or the metrics.k8s.io API.

A node that a reading leaves out has an unknown load. Prometheus is asked for node_exporter's series in three queries,
however large the cluster. The metrics API gives what `kubectl top nodes` shows.
"""

import asyncio
import logging
import math
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from http import HTTPStatus

import aiohttp
import msgspec
from yarl import URL

from lahar import kube
from lahar.kube.errors import one_line
from lahar.kube.listing import read_object
from lahar.kube.verbs import collection_path
from lahar.objects import NodeMetrics, decode
from lahar.objects.node_load import Load
from lahar.scheduler.model.settings import Metrics, Source

log = logging.getLogger(__name__)

READING_SECONDS = 60

Loads = dict[str, Load | NodeMetrics]
"""The readings are keyed by node name."""

_Reader = Callable[[], Awaitable[Mapping[str, Load | NodeMetrics]]]

_IDLE = 'node_cpu_seconds_total{mode="idle"}'
_AVAILABLE = "node_memory_MemAvailable_bytes"
_TOTAL = "node_memory_MemTotal_bytes"

# `rate` would count the part of its window before a node booted as busy.
_CPU = f"avg_over_time(clamp_min(100 - 100 * avg by (instance) (irate({_IDLE}[5m])), 0)[10m:30s])"
_MEMORY = f"avg_over_time(avg by (instance) (100 - 100 * {_AVAILABLE} / {_TOTAL})[10m:30s])"
# An average outlives its exporter by many minutes, and bears the time of the query. This is the time of the samples.
_SAMPLED_AT = (
    f"min by (instance) (timestamp({_IDLE}) or timestamp({_AVAILABLE}))"
    f" and on (instance) {_IDLE} and on (instance) {_AVAILABLE}"
)

_PORT = re.compile(r":\d+$")


class LoadError(Exception):
    """A reading that failed. Its message is one line that is fit to show to a user, and never holds a password."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"node load is unknown: {one_line(cause)}")


async def poll_loads(metrics: Metrics, client: kube.Client, report: Callable[[Loads], None]) -> None:
    """Reports each reading in full, and an empty one after a failure. Returns at once if there is no source."""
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
    """Returns one reading, which is empty if there is no source. Raises `LoadError`."""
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


class _List(msgspec.Struct):
    """The metrics API's answer. Unlike a list of stored objects, it has no version and no pages."""

    items: list[msgspec.Raw] | None


async def read_metrics_api(client: kube.Client) -> dict[str, NodeMetrics]:
    try:
        # The next poll is the retry. The client's own would fill the log for as long as metrics-server is down.
        answer = await client.request_once("GET", collection_path(NodeMetrics.api))
        listed = [read_object(item, NodeMetrics) for item in decode(answer, _List).items or ()]
    except (kube.KubeError, msgspec.DecodeError) as error:
        if isinstance(error, kube.ApiError) and error.status == HTTPStatus.NOT_FOUND:
            raise LoadError("the cluster lacks the metrics.k8s.io API: install metrics-server") from error
        raise LoadError(f"metrics.k8s.io: {error}") from error
    return {each.metadata.name: each for each in listed if isinstance(each, NodeMetrics)}


class _Labels(msgspec.Struct):
    """The one label of a Prometheus series that is read."""

    instance: str = ""


class _Sample(msgspec.Struct):
    """One series of a query's result."""

    metric: _Labels
    value: tuple[float, str]
    """This is the query's time, and the figure."""


class _Vector(msgspec.Struct):
    """The result of an instant query."""

    result: list[_Sample]


class _Answer(msgspec.Struct):
    """Prometheus' answer to a query that succeeded."""

    data: _Vector


class _Refusal(msgspec.Struct):
    """Prometheus' answer to a query that failed."""

    error: str


async def read_prometheus(address: str, *, verify_tls: bool) -> dict[str, Load]:
    url = _parse(address)
    name = f"Prometheus at {url.with_user(None).with_query(None)}"
    try:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=verify_tls)) as http:
            cpu, memory, sampled_at = [await _ask(http, url, query) for query in (_CPU, _MEMORY, _SAMPLED_AT)]
    except msgspec.DecodeError as error:
        raise LoadError(f"{name}: its answer is no query result") from error
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise LoadError(f"{name}: {error}") from error

    # Of two instances that name one node, the one sampled last wins.
    whole = sorted(cpu.keys() & memory.keys() & sampled_at.keys(), key=lambda each: (sampled_at[each], each))
    if not whole:
        raise LoadError(f"{name}: it has no current series of node_exporter")
    return {_PORT.sub("", each): Load(cpu[each], memory[each], sampled_at[each]) for each in whole}


def _parse(address: str) -> URL:
    """Parses the address. A bad one is not quoted in the error, as there is no telling which part is the password."""
    with suppress(ValueError):
        url = URL(address)
        password_spilled = "@" in url.path_qs + url.fragment
        if url.scheme in ("http", "https") and url.host and not password_spilled:
            return url
    raise LoadError("Prometheus' address must be like http://prometheus:9090, with any password percent-encoded")


async def _ask(http: aiohttp.ClientSession, url: URL, query: str) -> dict[str, float]:
    """Returns the query's figures by instance, without those that are no number."""
    async with http.get(url / "api/v1/query", params={"query": query}) as response:
        body = await response.read()
    if not response.ok:
        raise aiohttp.ClientError(f"{_explanation(body)} ({response.status} {response.reason})")
    samples = msgspec.json.decode(body, type=_Answer).data.result
    figures = {sample.metric.instance: float(sample.value[1]) for sample in samples}
    return {instance: figure for instance, figure in figures.items() if instance and math.isfinite(figure)}


def _explanation(body: bytes) -> str:
    try:
        return msgspec.json.decode(body, type=_Refusal).error
    except msgspec.DecodeError:  # It comes from a proxy in between.
        return "refused"
