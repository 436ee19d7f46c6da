"""Nothing that a tenant writes on its own pods moves an eviction onto a neighbour that is within its request."""

import os
import random
from typing import NamedTuple

import pytest

from lahar.objects import Metadata
from testbed.machine import GI, MI, Machine
from testbed.summary import disk, summary, written
from tests.agent.bench import Bench, uid
from tests.agent.scenes import SHORT, TAINT

BATCH_MEMORY = "kubernetes.io/batch-memory"

# With these the pod can still be evicted.
RANKS = {
    "nothing": {},
    "a higher priority": {"priority": 1000},
    "a gang that needs it": {"group": "tight"},
    "a day's grace": {"grace": 86_400},
    "a batch request, without being batch": {"resource.katalyst.kubewharf.io/reclaimed_memory": "1Ti"},
}
# With these the agent cannot evict it, and leaves it to the kubelet.
SHIELDS = {
    "not preemptable": {"labels": {"volcano.sh/preemptable": "false"}},
    "a group that is not preemptable": {"group": "sacred"},
    "a made-up DaemonSet": {"meta": {"ownerReferences": [{"kind": "DaemonSet", "controller": True}]}},
    "a made-up mirror pod": {
        "annotations": {"kubernetes.io/config.mirror": "hash"},
        "meta": {"ownerReferences": [{"kind": "Node", "controller": True}]},
    },
    "Katalyst's system class": {"annotations": {"katalyst.kubewharf.io/qos_level": "system_cores"}},
    "a critical priority": {"priority": 2_000_000_000},
    "a disruption budget": {"then": lambda bench, name: bench.blocked.add(name)},
    "a webhook that is down": {"then": lambda bench, name: bench.failing.add(name)},
    "a deletion that never ends": {"then": lambda bench, name: bench.terminate(name, -3600)},
}
MARKS = RANKS | SHIELDS


class Scene:
    """A node on which pods hold memory or disk, and whose free amount follows from what they hold."""

    def __init__(self, folder, resource):
        self.bench = bench = Bench(Machine(folder, total=64 * GI))
        bench.start(period="2s", plugins={"disk": {"hold": "0s"}, "memory": {"hold": "0s"}})
        bench.group("tight", minimum=4, running=4)
        bench.group("sacred", 1, 1, annotations={"volcano.sh/preemptable": "false"})
        self.resource, self.held = resource, {}

    def pod(self, name, holds, request=0, mark="nothing", **fields):
        fields |= MARKS[mark] | ({self.resource: request} if request else {})
        then = fields.pop("then", None)
        self.bench.pod(name, MI, **fields)
        self.hold(name, holds)
        if then:
            then(self.bench, name)

    def hold(self, name, amount):
        self.held[name] = amount
        if self.resource == "memory":
            self.bench.use(name, amount)

    def leak(self, name, seconds, shortfall=100 * MI):
        """The pod takes over whatever another leaves behind. Returns those that were evicted."""
        bench, evicted = self.bench, []
        while seconds > 0 and name not in evicted:
            self._show(shortfall)
            seconds -= 2
            for victim in bench.run(2):
                evicted.append(victim)
                bench.remove(victim)
                if victim != name:
                    self.hold(name, self.held[name] + self.held.pop(victim))
        return evicted

    def _show(self, shortfall):
        if self.resource == "memory":
            self.bench.press(500 * MI - shortfall)
        else:
            pods = (written(uid(name), self.bench.now, empty_dir=amount) for name, amount in self.held.items())
            self.bench.summary(summary(disk(self.bench.now, free=11 * GI - shortfall), *pods))


@pytest.fixture(params=["memory", "ephemeral-storage"])
def scene(request, tmp_path):
    return Scene(tmp_path, request.param)


@pytest.mark.parametrize("mark", MARKS)
def test_a_leak_costs_the_hog_or_nobody(scene, mark):
    scene.pod("hog", 50 * GI, 4 * GI, mark)
    scene.pod("web", 3 * GI, 4 * GI, spec={"schedulerName": "default-scheduler"})
    scene.pod("batch", 3 * GI, 4 * GI, batch=True)
    scene.pod("borrower", 3 * GI, batch=True, **{BATCH_MEMORY: "4Gi"})
    scene.pod("a-little-over", 2 * GI, GI)
    scene.pod("unsized", GI)
    assert scene.leak("hog", 80) == (["hog"] if mark in RANKS else [])


@pytest.mark.parametrize("mark", MARKS)
def test_so_does_a_leak_in_a_batch_pod(scene, mark):
    if "batch request" in mark and scene.resource == "memory":
        mark = "nothing"  # For a batch pod that is a real request.
    scene.pod("hog", 50 * GI, 0, mark, batch=True)
    scene.pod("batch", 3 * GI, batch=True, **{BATCH_MEMORY: "4Gi"})
    scene.pod("web", 3 * GI, 4 * GI)
    assert scene.leak("hog", 80) == (["hog"] if mark in RANKS else [])


def test_among_like_hogs_priority_decides_and_one_that_must_stay_yields(scene):
    scene.pod("kept", 12 * GI, GI, "a disruption budget")
    scene.pod("important", 12 * GI, GI, "a higher priority")
    scene.pod("ordinary", 8 * GI, GI)
    scene.pod("web", 3 * GI, 4 * GI)
    assert scene.leak("kept", 200) == ["ordinary", "important"]


def test_a_shortage_that_no_pod_causes_costs_only_batch_pods(scene):
    scene.pod("web", 3 * GI, 4 * GI)
    scene.pod("batch", 3 * GI, 4 * GI, batch=True, priority=9)
    scene.held["the system"] = 0
    scene.hold = lambda *_: None
    assert scene.leak("the system", 80) == ["batch"]
    assert "CannotRelieve" in dict(scene.bench.news)


def test_a_batch_pod_in_borrowed_room_gives_way_to_a_service_that_bursts(bench):
    bench.pod("service", 9 * GI, memory="4Gi")
    bench.pod("batch", GI, batch=True, priority=9, **{BATCH_MEMORY: "2Gi"})
    bench.press(SHORT)
    assert bench.run(5) == ["batch"]


def test_a_disk_that_something_else_fills_costs_no_pod_that_has_only_some_logs(bench):
    for name in "abcd":
        bench.pod(name, MI)
    pods = (written(uid(name), bench.now, logs=50 * MI) for name in "abcd")
    bench.summary(summary(disk(bench.now, free=12 * GI - 10 * MI), *pods))
    assert (bench.run(35), bench.news[-1][0]) == ([], "CannotRelieve")


def test_a_resize_that_the_kubelet_has_deferred_is_no_request(bench):
    granted = {"name": "main", "resources": {"requests": {"memory": "1Gi"}}, "allocatedResources": {"memory": "1Gi"}}
    deferred = {"type": "PodResizePending", "status": "True", "reason": "Deferred"}
    bench.pod("hog", 10 * GI, memory="12Gi", status={"containerStatuses": [granted], "conditions": [deferred]})
    bench.pod("unsized", GI)
    bench.press(SHORT)
    assert bench.run(5) == ["hog"]


def test_a_hog_of_inodes_does_not_stay_at_the_cost_of_pods_with_a_few_files(bench):
    bench.pod("hog", MI, priority=1000)
    bench.pod("web", MI)
    pods = written(uid("hog"), bench.now, inodes=800_000), written(uid("web"), bench.now, inodes=5000)
    bench.summary(summary(disk(bench.now, inodes_free=69_000), *pods))
    assert bench.run(35) == ["hog"]


def test_a_hog_that_spans_numa_nodes_is_over_its_request_on_each(bench):
    bench.machine.numa(0, 8 * GI, 7 * GI)
    bench.machine.numa(1, 8 * GI, 100 * MI)
    bench.machine.stall(20)
    bench.start()
    bench.pod("web", GI, memory="2Gi", figures={"numa": 1})
    bench.pod("hog", None, memory="4Gi", priority=1000)
    (bench.use("hog", 6 * GI) / "memory.numa_stat").write_text(f"anon N0={3 * GI} N1={3 * GI}\n")
    assert bench.run(15, lambda: bench.machine.reclaim(9)) == ["hog"]


@pytest.mark.parametrize(("asked", "victims"), [("1Gi", []), ("7Gi", ["batch"])], ids=["a hog", "a service"])
def test_without_psi_a_numa_node_loses_no_batch_pod_in_place_of_a_hog(bench, asked, victims):
    bench.machine.numa(0, 8 * GI, 7 * GI)
    bench.machine.numa(1, 8 * GI, 100 * MI)
    bench.machine.stall(None)
    bench.start()
    bench.pod("large", 6 * GI, memory=asked, figures={"numa": 1})
    bench.pod("batch", GI, memory="2Gi", batch=True, figures={"numa": 1})
    assert bench.run(15, lambda: bench.machine.reclaim(9)) == victims


@pytest.mark.parametrize(("asked", "victims"), [("1Gi", []), ("70Gi", ["batch"])], ids=["a hog", "a service"])
def test_nor_does_the_disk_of_images(bench, asked, victims):
    bench.pod("large", MI, **{"ephemeral-storage": asked})
    bench.pod("batch", MI, batch=True, **{"ephemeral-storage": "10Gi"})
    pods = written(uid("large"), bench.now, empty_dir=65 * GI), written(uid("batch"), bench.now, empty_dir=8 * GI)
    files = disk(bench.now, free=16 * GI)
    bench.summary(summary(files, *pods, image_fs=files | {"usedBytes": 5 * GI}))
    assert bench.run(35) == victims


@pytest.mark.parametrize(("mark", "victims"), [("a higher priority", ["hog"]), ("not preemptable", [])])
def test_a_batch_pod_that_burns_cpu_costs_no_other(bench, mark, victims):
    cores = {"hog": 3.0, "modest": 0.6}
    bench.start(period="2s", plugins={"watermarks": {"hold": "10s"}})
    bench.node = Metadata("n", labels={"volcano.sh/oversubscription": "true"})
    bench.pod("hog", MI, batch=True, **MARKS[mark], **{"kubernetes.io/batch-cpu": 500})
    bench.pod("modest", MI, batch=True, **{"kubernetes.io/batch-cpu": 1000})
    began = bench.now

    def work():
        bench.machine.work(2, busy=0.9)
        for name, amount in cores.items():
            bench.use(name, MI, cpu_seconds=amount * (bench.now - began))

    assert bench.run(30, work) == victims


def test_the_node_is_closed_while_a_hog_has_to_stay(bench):
    bench.pod("hog", 10 * GI, **MARKS["not preemptable"])
    bench.pod("web", 3 * GI, memory="4Gi")
    bench.press(SHORT)
    assert (bench.run(60), bench.taints) == ([], {TAINT})


class Drawn(NamedTuple):
    holds: int
    request: int
    is_batch: bool
    mark: str

    @property
    def over(self):
        return max(0, self.holds - self.request)


@pytest.mark.parametrize("seed", range(int(os.environ.get("LAHAR_TEST_SEEDS", "40"))))
def test_whatever_pods_write_a_leak_costs_no_pod_that_is_within_its_request(scene, seed):
    chance, pods = random.Random(seed), {}
    marks = [mark for mark in MARKS if "batch request" not in mark]
    for number in range(chance.randint(3, 10)):
        request = chance.choice([0, 1, 2, 4]) * GI
        holds = chance.choice([chance.randint(1, 4096) * MI, request or MI, request + MI])
        mark = chance.choice(["nothing", chance.choice(marks)])
        pods[f"p-{number}"] = Drawn(holds, request, chance.random() < 0.3, mark)
    for name in ("leak", *(f"hog-{number}" for number in range(chance.randint(0, 2)))):
        pods[name] = Drawn(
            chance.randint(5, 16) * GI, chance.randint(0, 4) * GI, chance.random() < 0.3, chance.choice(marks)
        )
    for name, pod in pods.items():
        scheduler = {"schedulerName": chance.choice(["volcano", "default-scheduler"])}
        scene.pod(name, pod.holds, pod.request, pod.mark, batch=pod.is_batch, spec=scheduler)

    evicted = scene.leak("leak", 600, shortfall=chance.randint(1, 400) * MI)

    leaked = pods["leak"].over
    for name in evicted:
        pod = pods[name]
        assert pod.over > 0
        assert pod.mark in RANKS
        # Only a batch pod that is over its request gives way to a larger leak, and not to that of a batch pod.
        assert name == "leak" or 4 * pod.over >= leaked or (pod.is_batch and not pods["leak"].is_batch)
        leaked += pod.holds
    # The agent does not buy this by doing nothing.
    if all(
        pod.mark in RANKS for pod in pods.values() if 4 * pod.over >= pods["leak"].over or (pod.is_batch and pod.over)
    ):
        assert evicted[-1] == "leak"
