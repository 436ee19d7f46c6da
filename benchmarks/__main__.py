"""Runs `lahar plan` on each workload as a whole process, and prints a table of medians."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.workloads import WORKLOADS, Workload


def measure(workload: Workload, runs: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        cluster, config = Path(folder, "cluster.json"), Path(folder, "config.json")
        cluster.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": list(workload.manifests())}))
        config.write_text(json.dumps(workload.config))
        command = [sys.executable, "-m", "lahar", "plan", cluster, "--config", config, "-o", "json"]
        plans = [json.loads(subprocess.run(command, check=True, capture_output=True).stdout) for _ in range(runs)]
    outcome = {key: len(plans[0][key]) for key in workload.expected}
    if outcome != workload.expected:
        raise SystemExit(f"{workload.title}: expected {workload.expected}, but the plan has {outcome}")
    load, cycle = (median(plan["seconds"][step] for plan in plans) for step in ("load", "cycle"))
    pods = len(plans[0]["binds"]) + len(plans[0]["nominations"])
    return f"| {workload.title} | {load:.2f} s | {cycle:.2f} s | {pods / cycle:,.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(WORKLOADS)}")
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    if unknown := set(args.names) - WORKLOADS.keys():
        parser.error(f"no such workload: {min(unknown)}")
    print("| Workload | Load | Cycle | Pods/s |\n|---|--:|--:|--:|")
    for name in args.names or WORKLOADS:
        print(measure(WORKLOADS[name], args.runs), flush=True)


main()
