"""How much of Alibaba's GPU cluster each policy fills: python -m benchmarks.packing FOLDER

The data and the method are those of Weng, Yang, Yu, Wang, Tang, Yang and Zhang, "Beware of Fragmentation: Scheduling
GPU-Sharing Workloads with Fragmentation Gradient Descent" (USENIX ATC 2023). The folder is `data/csv` of
github.com/hkust-adsl/kubernetes-scheduler-simulator, which has Alibaba's `cluster-trace-gpu-v2023`.
"""

import argparse
import csv
import gc
import random
import time
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import starmap
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks.process import require
from lahar.cluster import Cluster
from lahar.plugins import BUILT_IN
from lahar.report.plan import Plan
from lahar.scheduler import Scheduler, load_configuration
from lahar.testing.planning import as_object, flatten
from testbed.builders import REQUIRED, gang, queue
from testbed.devices import vgpu, vgpu_node

LISTS = ("default", "gpuspec33", "multigpu50")
CARD = 1000
MODEL = "nvidia.com/gpu.product"
OVERLOAD = 1.3

_SHARING = {"deviceshare.VGPUEnable": True}
POLICIES = {
    "fragmentation": [{"name": "deviceshare", "arguments": _SHARING}, {"name": "fragmentation"}],
    "binpack": [
        {"name": "deviceshare", "arguments": _SHARING | {"deviceshare.SchedulePolicy": "binpack"}},
        {"name": "binpack", "arguments": {"binpack.resources": "volcano.sh/vgpu-memory"}},
    ],
}

Row = dict[str, str]


class Fill(NamedTuple):
    """The percentages of all GPU that are allocated when the pods have asked for 100% of it, and in the end."""

    when_full: float
    in_the_end: float
    cpu_seconds: float


def arrivals(listed: list[Row], capacity: int, seed: int) -> list[Row]:
    """Shuffles the list, and then drops pods or draws more until they ask for 130% of the GPU."""
    dice = random.Random(seed)
    pods = dice.sample(listed, len(listed))
    asked = sum(map(_gpu_of, pods))
    while asked > OVERLOAD * capacity:
        asked -= _gpu_of(pods.pop())
    while asked < OVERLOAD * capacity:
        pods.append(dice.choice(listed))
        asked += _gpu_of(pods[-1])
    return pods


def fill(nodes: list[Row], listed: list[Row], policy: str, seed: int) -> Fill:
    """Runs one cycle, in which each pod is a job of its own and is tried in order of arrival."""
    capacity = CARD * sum(int(row["gpu"]) for row in nodes)
    pods, cluster = arrivals(listed, capacity, seed), Cluster()
    for manifest in flatten([queue(), *map(_node, nodes), *starmap(_job, enumerate(pods))]):
        cluster.apply(as_object(manifest))
    plugins = [{"name": "gang"}, {"name": "predicates"}, *POLICIES[policy]]
    layout = {"actions": "enqueue, allocate, backfill", "tiers": [{"plugins": plugins}]}
    scheduler = Scheduler(load_configuration(layout, BUILT_IN).configuration)
    gc.collect()
    gc.disable()  # `lahar plan` does the same.
    began = time.process_time()
    decisions = list(scheduler.cycle(cluster, now=len(pods)))
    seconds = time.process_time() - began
    gc.enable()

    devices, used, asked, when_full = Plan.of(decisions).devices, Counter[object](), 0, 0
    for index, row in enumerate(pods):
        asked += _gpu_of(row)
        if cards := set(devices.get(f"default/p{index:05}-0", ())):
            require("cards of a pod", len(cards), int(row["num_gpu"]))
            used.update(dict.fromkeys(cards, int(row["gpu_milli"])))
            when_full += _gpu_of(row) if asked <= capacity else 0
    require("overfilled cards", sum(amount > CARD for amount in used.values()), 0)
    return Fill(100 * when_full / capacity, 100 * used.total() / capacity, seconds)


def measure(folder: Path, policy: str, seeds: list[int]) -> Iterator[str]:
    yield f"| `{policy}` | At 100% | At 130% | Lowest | Highest | Slowest cycle, CPU |\n|---|--:|--:|--:|--:|--:|"
    nodes = _rows(folder / "openb_node_list_gpu_node.csv")
    for name in LISTS:
        listed = _rows(folder / f"openb_pod_list_{name}.csv")
        full, end, seconds = zip(*(fill(nodes, listed, policy, seed) for seed in seeds), strict=True)
        shares = " | ".join(f"{each:.2f}%" for each in (fmean(full), fmean(end), min(end), max(end)))
        yield f"| `{name}` | {shares} | {max(seconds):.1f} s |"


def _rows(path: Path) -> list[Row]:
    with path.open() as file:
        return list(csv.DictReader(file))


def _gpu_of(row: Row) -> int:
    return int(row["num_gpu"]) * int(row["gpu_milli"])


def _node(row: Row) -> dict:
    built = vgpu_node(row["sn"], int(row["gpu"]), memory=CARD, sharers=100, labels={MODEL: row["model"]}, pods=1001)
    built["status"]["allocatable"] |= {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi"}
    return built


def _job(index: int, row: Row) -> list[dict]:
    share, spec = vgpu(int(row["num_gpu"]), memory=int(row["gpu_milli"])) if _gpu_of(row) else {}, {}
    if models := row.get("gpu_spec"):
        term = {"matchExpressions": [{"key": MODEL, "operator": "In", "values": sorted(set(models.split("|")))}]}
        spec["affinity"] = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}
    meta = {"creationTimestamp": datetime.fromtimestamp(index, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")}
    size = {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi"} | share
    return gang(f"p{index:05}", 1, group_fields={"meta": meta}, spec=spec, **size)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.packing", description=__doc__)
    parser.add_argument("folder", type=Path, help="with the openb_*.csv files")
    parser.add_argument("--policy", choices=POLICIES, default="fragmentation")
    parser.add_argument("--seeds", type=int, nargs="+", default=[42, 43, 44], metavar="N")
    args = parser.parse_args()
    for line in measure(args.folder, args.policy, args.seeds):
        print(line, flush=True)
