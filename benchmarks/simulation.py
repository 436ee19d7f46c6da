"""`lahar simulate`: how long a year of jobs takes, and what each part of the GPU configuration is worth."""

import copy
import json
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from statistics import fmean, median

import yaml

from benchmarks.process import require, run_python
from benchmarks.traces import gpu_jobs, supercomputer_jobs
from lahar.cluster import Cluster
from lahar.plugins import BUILT_IN
from lahar.report.simulation import Run
from lahar.scheduler import load_configuration
from lahar.scheduler.config.loader import DEFAULT
from lahar.simulation.replay import Replay
from lahar.simulation.scenario import ScenarioOptions
from lahar.simulation.traces.loading import read_scenario

NAMES = ("replay", "gpu-cluster")
EXAMPLE = Path(__file__).parents[1] / "examples" / "gpu-cluster"
SEEDS = range(1, 11)

_LARGE = 32
"""GPUs."""


def reserving(**arguments: str) -> dict:
    plugins = [{"name": "gang"}, {"name": "predicates"}, {"name": "reservation", "arguments": arguments}]
    return {"actions": "enqueue, allocate, backfill", "tiers": [{"plugins": plugins}]}


POLICIES = {
    "`reservation` at its defaults": reserving(),
    "`order: shortest`, `maxWait: 24h`": reserving(order="shortest", maxWait="24h"),
    "Volcano's default configuration": DEFAULT,
}


def measure(runs: int, names: Collection[str], trace: Sequence[str]) -> Iterator[str]:
    """`trace` is the user's own, with any further arguments of `lahar simulate`."""
    with tempfile.TemporaryDirectory() as folder:
        if "replay" in names:
            generated = Path(folder, "jobs.swf")
            generated.write_text("".join(supercomputer_jobs()))
            yield from _replays(runs, trace or [str(generated)], Path(folder, "config.json"))
        if "gpu-cluster" in names:
            for seed in SEEDS:
                Path(folder, f"{seed}.csv").write_text("".join(gpu_jobs(seed)))
            yield from parts_table([Path(folder, f"{seed}.csv") for seed in SEEDS])
            yield ""


def _replays(runs: int, trace: Sequence[str], config: Path) -> Iterator[str]:
    yield "| Configuration | Jobs | Mean bounded slowdown | Mean wait | Longest wait | Whole process | Peak memory |"
    yield "|---|--:|--:|--:|--:|--:|--:|"
    for title, policy in POLICIES.items():
        config.write_text(json.dumps(policy))
        done = [run_python("-m", "lahar", "simulate", *trace, "--config", config, "-o", "json") for _ in range(runs)]
        [run] = done[0].document["runs"]
        require(f"{title}: jobs that finished", run["finishedJobs"], run["jobs"])
        waits = (
            f"{run['meanBoundedSlowdown']:.2f} | {run['meanWaitSeconds']:,.0f} s | {run['maxWaitSeconds'] / 3600:.1f} h"
        )
        cost = f"{median(each.seconds for each in done):.1f} s | {median(each.megabytes for each in done):,.0f} MB"
        yield f"| {title} | {run['jobs']:,} | {waits} | {cost} |"
    yield ""


def parts_table(traces: Sequence[Path]) -> Iterator[str]:
    """Means over the traces."""
    yield "| Mean wait | All jobs | Jobs of 32 GPUs | Teams with no sweep | Work lost |"
    yield "|---|--:|--:|--:|--:|"
    for title, (layout, manifests) in _with_each_part_changed().items():
        configuration = load_configuration(layout, BUILT_IN).configuration
        with tempfile.NamedTemporaryFile("w", suffix=".yaml", buffering=1) as cluster:
            cluster.write(yaml.safe_dump(manifests))
            workloads = [read_scenario([str(trace), cluster.name], ScenarioOptions())[0] for trace in traces]
        runs = [Replay(workload, title, configuration, Cluster()).run() for workload in workloads]
        require(f"{title}: jobs that never finished", sum(len(run.unfinished) for run in runs), 0)
        *waits, lost = map(fmean, zip(*map(_figures, runs), strict=True))
        yield f"| {title} | {' | '.join(f'{wait / 60:.0f} min' for wait in waits)} | {lost:.1%} |"


def _figures(run: Run) -> tuple[float, ...]:
    large = fmean(job.wait for job in run.finished if job.size >= _LARGE)
    bystanders = fmean(job.wait for job in run.finished if job.queue != "search")
    return run.waits.mean, large, bystanders, run.work_lost / sum(job.size * job.duration for job in run.finished)


def _with_each_part_changed() -> dict[str, tuple[dict, dict]]:
    """Returns each row's configuration and cluster."""
    whole = yaml.safe_load((EXAMPLE / "scheduler.yaml").read_text())
    unpacked, anywhere, unreserved, unreclaimed = (copy.deepcopy(whole) for _ in range(4))
    unpacked["tiers"][1]["plugins"][-1]["arguments"]["resources"]["nvidia.com/gpu"]["type"] = "LeastAllocated"
    del anywhere["tiers"][1]["plugins"][-1]["arguments"]["sra"]
    unreserved["tiers"][0]["plugins"] = [each for each in whole["tiers"][0]["plugins"] if each["name"] != "reservation"]
    unreclaimed["actions"] = whole["actions"].removesuffix(", reclaim")
    cluster = yaml.safe_load((EXAMPLE / "cluster.yaml").read_text())
    return {
        "Volcano's default": (DEFAULT, cluster),
        "**Recommended**": (whole, cluster),
        "With GPUs spread": (unpacked, cluster),
        "Without `sra`": (anywhere, cluster),
        "Without `reservation`": (unreserved, cluster),
        "Without `reclaim`": (unreclaimed, cluster),
        "Without `min-runtime`": (whole, _with_min_runtime(cluster, "0")),
        "With it for the sweep too": (whole, _with_min_runtime(cluster, "2h")),
    }


def _with_min_runtime(cluster: dict, duration: str) -> dict:
    changed = copy.deepcopy(cluster)
    for item in changed["items"]:
        if item["kind"] == "Queue":
            item["metadata"]["annotations"] = {"lahar.sh/min-runtime": duration}
    return changed
