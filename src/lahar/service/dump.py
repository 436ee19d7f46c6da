"""Writes what the process tells of itself on a signal.

On SIGUSR1 it writes the cluster and the configuration to one file, from which `lahar plan` comes to the same decisions.
On SIGUSR2 it logs a few figures.
"""

import asyncio
import logging
import os
import resource
import signal
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import chain, islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from types import MappingProxyType

import msgspec

from lahar import kube
from lahar.cluster import Cluster
from lahar.cluster.node import read_node
from lahar.objects import Metadata, Node, NodeMetrics, Object, Unreadable
from lahar.objects.node_load import Load
from lahar.objects.quantity import CPU, MEMORY
from lahar.objects.resources import Resources
from lahar.service.configuration import ConfigurationSource
from lahar.service.redaction import redacted_configuration, redacted_object

log = logging.getLogger(__name__)

_BATCH = 100
"""This many objects are encoded between two turns of the event loop."""


class UserSignals:
    """Answers the two signals. Only one dump is written at a time."""

    def __init__(self, client: kube.Client, cluster: Cluster, source: ConfigurationSource, folder: Path | None) -> None:
        self._client = client
        self._cluster = cluster
        self._source = source
        self._folder = folder
        self._dumping: asyncio.Task[None] | None = None

    def answer(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGUSR1, self._begin_dump)
        loop.add_signal_handler(signal.SIGUSR2, self._log_figures)

    def _begin_dump(self) -> None:
        if self._folder is None:
            log.warning("will not dump the state: --cache-dumper is off")
        elif self._dumping is None or self._dumping.done():
            self._dumping = asyncio.create_task(self._dump(self._folder))

    async def _dump(self, folder: Path) -> None:
        try:
            path = await dump_state(self._client, folder, self._source.current.content, loads=self._cluster.nodes.loads)
            log.info("dumped the state to %s", path)
        except (kube.KubeError, OSError) as error:
            log.error("cannot dump the state: %s", error)

    def _log_figures(self) -> None:
        cluster = self._cluster
        facts = {
            "nodes": len(cluster.nodes.ordered),
            "queues": sum(queue.exists for queue in cluster.queues.values()),
            "jobs": Counter(job.phase for job in cluster.jobs.values() if job.source),
            "pods": Counter(pod.state.name.title() for pod in cluster.pods.values()),
            "queuedVictims": len(cluster.evictions.queued),
            "peakMemoryKiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        }
        log.info("the state in figures", extra={"facts": facts})


async def dump_state(
    client: kube.Client,
    folder: Path,
    configuration: object,
    loads: Mapping[str, Load | NodeMetrics] = MappingProxyType({}),
) -> Path:
    """Writes a snapshot in the folder, and returns its path.

    The configuration is the parsed file, or None. If this raises a `KubeError` or an `OSError`, it leaves no file.
    """
    target = folder / f"snapshot-{int(time.time())}.json"
    config_maps = [] if configuration is None else [redacted_configuration(configuration)]
    objects = await kube.snapshot(client)
    await write_list(target, chain(config_maps, map(redacted_object, chain(objects, _metrics(objects, loads)))))
    return target


async def write_list(target: Path, items: Iterator[object]) -> None:
    """Writes a `List`, one item to a line.

    Only its owner can read the file, which has its name only once it is whole.
    """
    with NamedTemporaryFile(dir=target.parent, prefix=f".{target.name}.") as draft:
        draft.write(b'{"apiVersion": "v1", "kind": "List", "items": [')
        separator = b"\n"
        while batch := list(islice(items, _BATCH)):
            await asyncio.to_thread(draft.write, separator + b",\n".join(map(msgspec.json.encode, batch)))
            separator = b",\n"
        draft.write(b"\n]}\n")
        draft.flush()
        await asyncio.to_thread(os.fsync, draft.fileno())
        # Unlike a rename, this fails if anything has the name, be it a link that someone has planted in /tmp.
        target.hardlink_to(draft.name)


def _metrics(objects: Iterable[Object | Unreadable], loads: Mapping[str, Load | NodeMetrics]) -> Iterator[NodeMetrics]:
    """Yields the nodes' load in the only form that a file can hold, that of the metrics API: amounts, not percent."""
    for node in objects:
        if isinstance(node, Node) and (reading := loads.get(node.metadata.name)):
            yield reading if isinstance(reading, NodeMetrics) else _as_amounts(reading, node)


def _as_amounts(load: Load, node: Node) -> NodeMetrics:
    whole = read_node(node).allocatable
    percents = {CPU: load.cpu, MEMORY: load.memory}
    usage = Resources({name: max(0, round(whole[name] * percent / 100)) for name, percent in percents.items()})
    return NodeMetrics(Metadata(node.metadata.name), datetime.fromtimestamp(load.at, UTC), usage)
