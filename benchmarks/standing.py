"""A long-lived scheduler in a large cluster with a backlog. Prints how long the cycles after each event take."""

import json
import time
from collections import defaultdict

import msgspec

from benchmarks.dump import running_pod
from benchmarks.process import require
from benchmarks.workloads import ONE_GPU, machines
from lahar import objects
from lahar.cluster import Cluster
from lahar.cluster.events import ObjectDeleted
from lahar.plugins import BUILT_IN
from lahar.scheduler import Scheduler, load_configuration
from lahar.scheduler.config.loader import DEFAULT
from lahar.scheduler.model.decisions import Sleep, Start
from testbed.builders import gang, group, queue

NODES, RUNNING, WAITING, ROUNDS = 5000, 150_000, 10_000, 30
_KINDS = {kind.api.kind: kind for kind in objects.KINDS}


class Standing:
    def __init__(self, config: dict, now: float) -> None:
        self.cluster = Cluster()
        self.scheduler = Scheduler(load_configuration(config, BUILT_IN).configuration, on_plugin_failure=print)
        self.now = now

    def apply(self, *manifests: dict) -> None:
        """From JSON, as from a watch, so that objects share no text by accident."""
        for manifest in manifests:
            self.cluster.apply(objects.decode(msgspec.json.encode(manifest), _KINDS[manifest["kind"]]))

    def delete(self, kind: str, key: str) -> None:
        self.cluster.apply(ObjectDeleted(_KINDS[kind], key))

    def settle(self, starts: int | None = None, after: float = 0.1) -> float:
        """Returns the time of all the cycles that the scheduler asks for. They must start so many jobs, if given."""
        self.now += after
        began, decisions = time.perf_counter(), []
        while not decisions or decisions[-1].until <= self.now:
            cycle = self.scheduler.cycle(self.cluster, self.now)
            decisions += [decision for decision in cycle if isinstance(decision, Start | Sleep)]
        if starts is not None:
            require("jobs started", sum(isinstance(decision, Start) for decision in decisions), starts)
        return time.perf_counter() - began


def main() -> None:
    world = Standing(DEFAULT, time.time())
    world.apply(queue(), *machines(NODES))
    for i in range(RUNNING):
        world.apply(running_pod(i, NODES), *([group(f"job-{i // 8}", 8, phase="Running")] if i % 8 == 0 else []))
    for i in range(WAITING):  # In 100 sizes, each too large for what any node has free.
        world.apply(*gang(f"waiting-{i}", 2, cpu=40, memory=f"{100 + i % 100}Gi", gpu=8))
    world.settle(starts=0)

    seconds = defaultdict(list)
    for i in range(ROUNDS):
        world.apply(*gang(f"new-{i}", 8, **ONE_GPU))
        seconds["one new gang"].append(world.settle(starts=1))
        seconds["nothing"].append(world.settle(starts=0))
        for pod in range(8 * i, 8 * i + 8):
            world.cluster.apply(ObjectDeleted(objects.Pod, f"default/{running_pod(pod, NODES)['metadata']['name']}"))
        world.cluster.apply(ObjectDeleted(objects.PodGroup, f"default/job-{i}"))
        seconds["one job's end"].append(world.settle(starts=0))
    seconds["a minute, with its audit"] = [world.settle(starts=0, after=61) for _ in range(3)]
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
