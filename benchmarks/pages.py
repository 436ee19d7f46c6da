"""The page of a large cluster: what it costs `lahar run` to make, and a browser to open."""

import gzip
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.workloads import ZONE
from lahar.cluster import Cluster
from lahar.objects import KINDS, convert
from lahar.plugins import BUILT_IN
from lahar.report.cluster_status import ClusterStatus
from lahar.report.pages.cluster import Heading, cluster_page
from lahar.scheduler import Scheduler, load_configuration
from lahar.scheduler.config.loader import DEFAULT
from testbed.browser import browser
from testbed.builders import gang, node, queue

_QUEUES = 20
_OPENING = "return performance.getEntriesByType('navigation')[0].duration / 1000"


def crowded(nodes: int, jobs: int) -> Iterator[dict]:
    """Each node has a pod on one of its GPUs, and each job waits for whole nodes."""
    yield from (queue(f"queue-{i}") for i in range(_QUEUES))
    names = [f"node-{i:05}" for i in range(nodes)]
    for i, name in enumerate(names):
        yield node(name, gpu=8, labels={ZONE: f"zone-{i % 4}", "rack": f"{i // 40:03}"})
    yield from gang("running", nodes, on=names, queue="queue-0", gpu=1)
    for i in range(jobs):
        yield from gang(f"job-{i}", 2, queue=f"queue-{i % _QUEUES}", gpu=8, cpu=32, memory="256Gi")


def measure(runs: int) -> Iterator[str]:
    cluster, scheduler = Cluster(), Scheduler(load_configuration(DEFAULT, BUILT_IN).configuration)
    kinds = {kind.api.kind: kind for kind in KINDS}
    for manifest in crowded(nodes=5000, jobs=10_000):
        cluster.apply(convert(manifest, kinds[manifest["kind"]]))
    deque(scheduler.cycle(cluster, now := time.time()), maxlen=0)

    seconds = []
    with TemporaryDirectory() as folder, browser(Path(folder)) as firefox:
        for run in range(runs):
            began = time.process_time()
            standing, taken = ClusterStatus.of(cluster, scheduler, now), time.process_time()
            html, drawn = "".join(cluster_page(Heading("Plan", ""), standing)).encode(), time.process_time()
            (page := Path(folder, f"{run}.html")).write_bytes(html)
            firefox.open(page)
            seconds.append((taken - began, drawn - taken, firefox.run(_OPENING)))
    times = " | ".join(f"{median(each):.2f} s" for each in zip(*seconds, strict=True))
    sizes = f"{len(html) / 1e6:.1f} MB | {len(gzip.compress(html)) / 1e6:.2f} MB"
    yield "| The page of | Reading the cluster | Drawing | Opening in Firefox | Size | Compressed |"
    yield "|---|--:|--:|--:|--:|--:|"
    yield f"| 5,000 nodes and {len(standing.jobs.waiting):,} waiting jobs | {times} | {sizes} |\n"
