"""The node agent as a whole process, with its defaults, on a node of 250 pods and against a real API server.

The node's files are ordinary ones, so that pressure can be staged. A real `memory.stat` takes longer to read.
"""

import random
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.live.gauges import usage_of
from benchmarks.live.table import Figure, table
from benchmarks.process import require
from testbed import builders
from testbed.admin import Admin
from testbed.control_plane import control_plane
from testbed.machine import GI, MI, Machine
from testbed.summary import disk, serving_summaries, summary, written
from testbed.waiting import eventually

NAMES = ("agent",)

PODS = 250
CALM_SECONDS = 30
"""Three readings of the pods' cgroups, and two of the kubelet's summary."""
EPISODES = 3
"""Of pressure, for each run."""


def measure(runs: int) -> Iterator[str]:
    with TemporaryDirectory() as folder, control_plane(Path(folder, "plane")) as plane:
        machine, log = Machine(Path(folder, "machine"), total=512 * GI, cpus=64), Path(folder, "log")
        uids = _fill_node(plane.admin, machine)

        def answer() -> dict:
            return summary(disk(time.time()), *(written(uid, time.time(), logs=MI) for uid in uids))

        with serving_summaries(answer, plane.certificate, plane.key) as kubelet, log.open("w") as output:
            flags = ["--node=n", f"--kubeconfig={plane.kubeconfig}", f"--kubelet-address={kubelet}", *machine.flags]
            flags += ["--listen-address=127.0.0.1:0", "--healthz-address=127.0.0.1:0"]
            with subprocess.Popen([sys.executable, "-m", "lahar", "agent", *flags], stderr=output) as process:
                try:
                    eventually(lambda: "watching over" in log.read_text(), "the agent to start")
                    figures = [*_calm(process, machine), *_pressed(plane.admin, machine, log, runs * EPISODES)]
                    figures.append(
                        Figure("Peak memory, pressure included", "{:.0f} MB", usage_of(process).peak_megabytes)
                    )
                finally:
                    process.terminate()
    return table(f"The node agent, {PODS} pods", {"Lahar": figures})


def _fill_node(admin: Admin, machine: Machine) -> list[str]:
    """Each pod is a needed member of a gang of its own, which is the dearest case for the choice."""
    batch = {"volcano.sh/qos-level": "BE"}
    groups = [builders.group(f"g-{number}", 2) for number in range(PODS)]
    pods = [
        builders.pod(f"p-{number}", f"g-{number}", on="n", annotations=batch, memory="1Gi") for number in range(PODS)
    ]
    admin.create_many([builders.node("n"), *groups, *pods])
    uids = [pod["metadata"]["uid"] for pod in admin.list("Pod")]
    for uid in uids:
        machine.pod(uid, GI, cold=200 * MI, hot=100 * MI)
    return uids


def _calm(process: subprocess.Popen, machine: Machine) -> Iterator[Figure]:
    time.sleep(1)
    before, began = usage_of(process), time.monotonic()
    for _ in range(CALM_SECONDS):
        time.sleep(1)
        machine.work(1, busy=0.5)
    share = (usage_of(process).cpu_seconds - before.cpu_seconds) / (time.monotonic() - began)
    yield Figure("CPU when calm, of one core", "{:.2%}", share)


def _pressed(admin: Admin, machine: Machine, log: Path, episodes: int) -> Iterator[Figure]:
    chance, times = random.Random(0), []
    for episode in range(1, episodes + 1):
        began = time.monotonic()
        machine.stall(20)
        machine.memory(400 * MI)
        eventually(lambda episode=episode: log.read_text().count(" evicted ") >= episode, "an eviction")
        times.append(time.monotonic() - began)
        machine.memory(100 * GI)
        victims = [pod["metadata"]["name"] for pod in admin.list("Pod") if "deletionTimestamp" in pod["metadata"]]
        require("victims", len(victims), 1)
        admin.delete("Pod", victims[0], force=True)
        time.sleep(1 + chance.random())  # So that pressure begins at any point between two passes.
    yield from (
        Figure("Hard pressure to an accepted eviction, with the hold of 1 s", "{:.2f} s", each) for each in times
    )
    yield Figure("The same, at worst", "{:.2f} s", max(times))
