"""A large Volcano Job is submitted to a controller and a scheduler that are already running."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.live.clusters import Scale, check_outcome, cluster
from benchmarks.live.contenders import NO_LIMIT, Contender, batch_schedulers
from benchmarks.live.gauges import usage_of, watching_binds
from benchmarks.live.table import Figure, table
from testbed.builders import manifest, pod
from testbed.control_plane import ControlPlane

_AS_IN_VOLCANOS_CHART = ("--kube-api-qps=50", "--kube-api-burst=100", "--worker-threads=3")
_UNLIMITED = (f"--kube-api-qps={NO_LIMIT}", f"--kube-api-burst={NO_LIMIT}")


def measure(runs: int, volcano: Path | None, scale: Scale) -> Iterator[str]:
    """Volcano's `vc-controller-manager` must be in the same folder as its scheduler."""
    lahar, *peers = batch_schedulers(volcano)
    pairs = [(lahar, (sys.executable, "-m", "lahar", "controller"))]
    for peer in peers:
        manager = (str(volcano.resolve().with_name("vc-controller-manager")), "--controllers=job-controller")
        as_installed = Contender("Volcano, as its chart sets it", peer.at_its_leanest, peer.at_its_leanest)
        pairs += [(as_installed, (*manager, *_AS_IN_VOLCANOS_CHART))]
        pairs += [(peer._replace(name="Volcano, with no limits"), (*manager, *_UNLIMITED))]
    results: dict[str, list[Figure]] = {}
    with cluster(scale._replace(nodes=scale.nodes // 10), lambda _: None) as afresh:
        for contender, controller in pairs * runs:
            results.setdefault(contender.name, []).extend(_run(afresh(), contender, controller, scale))
    return table(f"A Volcano Job of {scale.job_pods:,} pods, on {scale.nodes // 10} nodes", results)


def _job(name: str, size: int) -> dict:
    """The job has the defaults that Volcano's webhook would give it."""
    spec = pod(name, cpu=4, gpu=1)["spec"] | {"restartPolicy": "Never"}
    task = {"name": "worker", "replicas": size, "minAvailable": size, "template": {"spec": spec}}
    return manifest("batch.volcano.sh/v1alpha1", "Job", name, spec={"minAvailable": size, "tasks": [task]})


def _run(plane: ControlPlane, contender: Contender, command: tuple[str, ...], scale: Scale) -> list[Figure]:
    flags = (f"--kubeconfig={plane.kubeconfig}", "--leader-elect=false")
    with (
        watching_binds(plane) as binds,
        contender.at_its_fastest(plane) as scheduler,
        plane.running(*command, *flags, DEBUG_SOCKET_DIR=str(plane.folder)) as controller,
    ):
        plane.admin.create(_job("first", 1))  # Once this is bound, both programs are at work.
        binds.wait_for(["first-worker-0"], scheduler)
        before, began = usage_of(controller), time.monotonic()
        plane.admin.create(_job("large", scale.job_pods))
        times = binds.wait_for([f"large-worker-{number}" for number in range(scale.job_pods)], scheduler)
        after = usage_of(controller)
    check_outcome(plane, bound=scale.job_pods + 1)
    return [
        Figure("Creation to first bind", "{:.2f} s", min(times) - began),
        Figure("Creation to last bind", "{:.2f} s", max(times) - began),
        Figure("The controller's CPU", "{:.2f} s", after.cpu_seconds - before.cpu_seconds),
        Figure("The controller's peak memory", "{:,.0f} MB", after.peak_megabytes),
    ]
