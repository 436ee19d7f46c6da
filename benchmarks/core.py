"""The cycle on its own: a first one through `lahar plan`, and a later one in a cluster that is large and busy."""

import json
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from statistics import median

from benchmarks.process import require, run_python, write_manifests
from benchmarks.workloads import WORKLOADS, Workload

NAMES = (*WORKLOADS, "standing")


def measure(runs: int, names: Collection[str]) -> Iterator[str]:
    if workloads := [workload for name, workload in WORKLOADS.items() if name in names]:
        yield "| Workload | Load | Cycle | Pods/s | Peak memory |\n|---|--:|--:|--:|--:|"
        yield from (_first_cycle(workload, runs) for workload in workloads)
        yield ""
    if "standing" in names:
        yield from _later_cycles(runs)


def _first_cycle(workload: Workload, runs: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        cluster, config = Path(folder, "cluster.json"), Path(folder, "config.json")
        write_manifests(cluster, workload.manifests())
        config.write_text(json.dumps(workload.config))
        done = [run_python("-m", "lahar", "plan", cluster, "--config", config, "-o", "json") for _ in range(runs)]
    plan = done[0].document
    require(workload.title, {key: len(plan[key]) for key in workload.expected}, workload.expected)
    load, cycle = map(median, zip(*(run.document["seconds"].values() for run in done), strict=True))
    rate, memory = (len(plan["binds"]) + len(plan["nominations"])) / cycle, median(run.megabytes for run in done)
    return f"| {workload.title} | {load:.2f} s | {cycle:.2f} s | {rate:,.0f} | {memory:,.0f} MB |"


def _later_cycles(runs: int) -> Iterator[str]:
    done = [run_python("-m", "benchmarks.standing") for _ in range(runs)]
    yield "| 5,000 nodes, 150,000 running pods, 10,000 jobs that cannot fit | Median | Slowest |\n|---|--:|--:|"
    for event in done[0].document:
        usual, slowest = (median(of(run.document[event]) for run in done) * 1000 for of in (median, max))
        yield f"| The cycle after {event} | {usual:.1f} ms | {slowest:.1f} ms |"
    yield f"| Peak memory | {median(run.megabytes for run in done):,.0f} MB | |\n"
