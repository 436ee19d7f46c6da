"""How long a tiny new job waits, while the scheduler has a messy cluster to work on."""

import json
import time
from collections.abc import Callable, Collection, Iterator
from statistics import median
from typing import NamedTuple

from benchmarks.live.clusters import Scale, pods_of, saved
from benchmarks.live.contenders import LAHAR, Contender
from benchmarks.live.gauges import watching_binds
from benchmarks.live.table import Figure, table
from benchmarks.messy.builder import GPUS, Builder
from benchmarks.messy.clusters import CLUSTERS, MessyCluster
from testbed.builders import gang, namespace, pod
from testbed.control_plane import ControlPlane

_MOST_SECONDS = 30


def _tiny_gang(name: str) -> list[dict]:
    return gang(name, 2, cpu="100m")


def _plain_pod(name: str) -> list[dict]:
    return [pod(name, cpu="100m")]


def _flood(cluster: Builder) -> None:
    cluster.add(namespace("flood"))
    cluster.add_nodes(10)
    for i in range(cluster.scaled(5000)):
        cluster.add(pod(f"flood-{i}", namespace="flood", cpu=f"{1000 + i}m", gpu=GPUS + 1))


class Scene(NamedTuple):
    """A messy cluster at some scale, and the tiny jobs that arrive in it."""

    title: str
    cluster: MessyCluster
    scale: float
    new_job: Callable[[str], list[dict]] = _tiny_gang


SCENES = {
    "wait-budgets": Scene("100 nodes, a disruption budget for each job", CLUSTERS["budgets"], 1),
    "wait-guarded": Scene("400 nodes, most jobs not preemptable", CLUSTERS["guarded"], 4),
    "wait-backlog": Scene("200 nodes, 4,000 waiting jobs of odd sizes", CLUSTERS["calm-backlog"], 2),
    "wait-queue-tree": Scene("500 nodes, 500 leaf queues", CLUSTERS["queue-tree"], 5),
    "wait-flood": Scene("A plain pod beside 5,000 that fit nowhere", MessyCluster("", _flood), 1, _plain_pod),
}
NAMES = tuple(SCENES)


def measure(schedulers: list[Contender], scale: Scale, names: Collection[str]) -> Iterator[str]:
    results: dict[str, list[Figure]] = {contender.name: [] for contender in schedulers}
    for scene in (scene for name, scene in SCENES.items() if name in names):
        manifests = scene.cluster.manifests(scene.scale)
        with saved(lambda plane, manifests=manifests: plane.admin.create_many(manifests)) as afresh:
            for contender in schedulers:
                # Volcano's scheduler leaves a plain pod alone until its controller manager has made a PodGroup.
                if contender.name == LAHAR or scene.new_job is not _plain_pod:
                    results[contender.name] += run(afresh(), contender, scene, manifests, scale)
    return table(f"A tiny new job waits, or is given up after {_MOST_SECONDS} s", results)


def run(plane: ControlPlane, contender: Contender, scene: Scene, manifests: list[dict], scale: Scale) -> list[Figure]:
    """Starts the scheduler with one tiny job waiting. Once that is bound, the others come one by one.

    A running pod ends before each of them, which sets off new searches.
    """
    config = plane.folder / "scheduler.json"
    config.write_text(json.dumps(scene.cluster.config))
    running = pods_of(each for each in manifests if "nodeName" in each.get("spec", ()))
    plane.admin.create(*(first := scene.new_job("first")))
    with watching_binds(plane) as binds, contender.at_its_fastest(plane, f"--scheduler-conf={config}") as process:
        began = time.monotonic()
        started = binds.last_of(pods_of(first), process, deadline=began + _MOST_SECONDS) - began
        created = []
        for number in range(scale.tiny_jobs):
            if running:
                plane.admin.delete("Pod", running.pop(), force=True)
            plane.admin.create(*(job := scene.new_job(f"tiny-{number}")))
            created.append((pods_of(job), time.monotonic()))
            time.sleep(scale.seconds_between_tiny_jobs)
        waits = [binds.last_of(pods, process, deadline=when + _MOST_SECONDS) - when for pods, when in created]
    return [
        Figure(f"{scene.title}: the first, from the start", "{:.2f} s", started),
        Figure(f"{scene.title}: median", "{:.2f} s", median(waits)),
        Figure(f"{scene.title}: longest", "{:.2f} s", max(waits)),
    ]
