"""What the process tells of itself when it is sent SIGUSR1 or SIGUSR2."""

import asyncio
import logging
import resource
import signal
from collections import Counter
from pathlib import Path

from lahar import kube
from lahar.cluster import Cluster
from lahar.service.configuration import ConfigurationSource
from lahar.service.dump import dump_state

log = logging.getLogger(__name__)


class UserSignals:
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
