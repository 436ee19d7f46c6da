"""The core on messy clusters: odd sizes, many queues, budgets, volumes and large gangs.

There are many, so only the short runs are repeated. A run that takes too long is given up.
"""

import json
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from statistics import median

from benchmarks.messy.builder import NOW, Builder
from benchmarks.messy.clusters import CLUSTERS, TIDY, MessyCluster, configuration
from benchmarks.process import TooSlowError, require, run_python, write_manifests
from benchmarks.traces import odd_jobs

NAMES = (*(f"messy-{name}" for name in CLUSTERS), "messy-later", "messy-together", "messy-simulate")

_MOST_SECONDS = 120
_GAVE_UP = f"over {_MOST_SECONDS} s"


def measure(runs: int, names: Collection[str], scale: float = 10) -> Iterator[str]:
    """The titles are true of the default scale. A smaller one is for tests."""
    with tempfile.TemporaryDirectory() as folder:
        if clusters := [cluster for name, cluster in CLUSTERS.items() if f"messy-{name}" in names]:
            yield from _first_cycles(clusters, runs, scale, Path(folder))
        if "messy-later" in names:
            yield from _later_cycles(scale / 5)
        if "messy-together" in names:
            yield from _together(scale)
        if "messy-simulate" in names:
            yield from _simulation(scale, Path(folder))


def _first_cycles(clusters: list[MessyCluster], runs: int, scale: float, folder: Path) -> Iterator[str]:
    yield "| Cluster | Binds | Evictions | Cycle | Times the tidy one | At a tenth of the size | Growth |"
    yield "|---|--:|--:|--:|--:|--:|--:|"
    tidy = None
    for cluster in (TIDY, *clusters):
        try:
            small, _ = _first_cycle(cluster, scale / 10, runs, folder)
            large, plan = _first_cycle(cluster, scale, runs if cluster is TIDY else 1, folder)
        except TooSlowError:
            yield f"| {cluster.title} | | | {_GAVE_UP} | | | |"
            continue
        tidy = tidy or large
        decided = f"{len(plan['binds']):,} | {len(plan['evictions']):,}"
        times = f"{large:.2f} s | {large / tidy:.1f} | {small:.2f} s | {large / small:.0f}"
        yield f"| {cluster.title} | {decided} | {times} |"
    yield ""


def _first_cycle(cluster: MessyCluster, scale: float, runs: int, folder: Path) -> tuple[float, dict]:
    """Returns the median time of the cycle, and the plan."""
    command = (
        "-m",
        "lahar",
        "plan",
        *_files(cluster.manifests(scale), cluster.config, folder),
        "--now",
        NOW.isoformat(),
    )
    plans = [run_python(*command, most_seconds=_MOST_SECONDS).document for _ in range(runs)]
    return median(plan["seconds"]["cycle"] for plan in plans), plans[0]


def _later_cycles(scale: float) -> Iterator[str]:
    yield "| 200 full nodes, a calm backlog of 4,000 jobs of odd sizes | Median | Slowest |\n|---|--:|--:|"
    try:
        seconds = run_python("-m", "benchmarks.messy.later", scale, most_seconds=_MOST_SECONDS).document
    except TooSlowError:
        yield f"| The cycles after one pod's end | {_GAVE_UP} in all | |\n"
    else:
        yield f"| The cycles after one pod's end | {1000 * median(seconds):.1f} ms | {1000 * max(seconds):.1f} ms |\n"


def _together(scale: float) -> Iterator[str]:
    yield "| Every feature at once | 100 nodes, 500 jobs | 1,000 nodes, 5,000 jobs | Growth |\n|---|--:|--:|--:|"
    small, large = (run_python("-m", "benchmarks.messy.together", each).document for each in (scale / 10, scale))
    for title in small:
        less, more = median(small[title]), median(large[title])
        yield f"| {title} | {less:.2f} s | {more:.2f} s | {more / less:.0f} |"
    yield ""


def _simulation(scale: float, folder: Path) -> Iterator[str]:
    jobs, trace, cluster = round(500 * scale), folder / "jobs.csv", Builder(scale=1)
    trace.write_text("".join(odd_jobs(jobs)))
    cluster.add_nodes(32)
    files = _files(cluster.manifests, configuration("preempt", "reclaim", plugins=[{"name": "reservation"}]), folder)
    yield "| `lahar simulate` on 32 nodes | Whole process | Peak memory |\n|---|--:|--:|"
    title = f"{jobs:,} jobs of odd sizes, a second apart, with preempt, reclaim and `reservation`"
    try:
        done = run_python("-m", "lahar", "simulate", trace, *files, most_seconds=_MOST_SECONDS)
    except TooSlowError:
        yield f"| {title} | {_GAVE_UP} | |\n"
    else:
        require("jobs that finished", done.document["runs"][0]["finishedJobs"], jobs)
        yield f"| {title} | {done.seconds:.1f} s | {done.megabytes:,.0f} MB |\n"


def _files(manifests: list[dict], config: dict, folder: Path) -> tuple[object, ...]:
    """Writes the cluster and the configuration, and returns the arguments that read them and ask for JSON."""
    write_manifests(folder / "cluster.json", manifests)
    (folder / "config.json").write_text(json.dumps(config))
    return folder / "cluster.json", "--config", folder / "config.json", "-o", "json"
