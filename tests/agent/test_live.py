"""`lahar agent` against the real API server, under the chart's account."""

import asyncio
import json
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import urllib3

from lahar import kube
from lahar.agent.cluster_budget import ANNOTATION as SPENT, ClusterBudget, SpentError
from lahar.agent.sensors.summary import Kubelet
from lahar.agent.taints import ANNOTATION as TAINTED_UNTIL, write_taints
from lahar.objects import Metadata
from testbed import builders, helm
from testbed.budgets import READY, create_budget
from testbed.machine import GI, MI, Machine, pod_path
from testbed.proxy import Answer, Delay
from testbed.summary import disk, serving_summaries, summary, written
from testbed.waiting import eventually
from testbed.webhook import guarding
from tests.agent.bench import BATCH
from tests.service.harness import LAHAR, RUN, WRITES

TAINT = "lahar.sh/memory-pressure"
THEIRS = {"key": "example.com/theirs", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"}

# Joins a cgroup, and then takes as many MiB as each line of its input says.
GROWER = """
import os, sys
open(sys.argv[1], "w").write(str(os.getpid()))
held = []
for line in sys.stdin:
    held.append(b"x" * (int(line) << 20))
    print(flush=True)
"""


def taints(admin):
    return {taint["key"] for taint in admin.get("Node", "n")["spec"].get("taints", ())}


def create_pod(admin, name, *, batch=True, app=None, **fields):
    manifest = builders.pod(
        name, on="n", labels={"app": app or name}, annotations=BATCH if batch else {}, status=READY, **fields
    )
    return admin.create(manifest)[0]["metadata"]["uid"]


class RealCgroups:
    """Pod cgroups below this process's own, each with a real process."""

    def __init__(self, stack, links):
        lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
        own = {controllers: path for _, controllers, path in lines}
        self._is_v1 = "memory" in own
        parent = Path(f"/sys/fs/cgroup/memory{own['memory']}" if self._is_v1 else f"/sys/fs/cgroup{own['']}")
        self._stack, self._top, self._pods = stack, parent / f"lahar-test-{os.getpid()}", {}
        self._make(self._top)
        links.mkdir()
        if self._is_v1:
            (links / "memory").symlink_to(self._top)
        else:
            for name in ("cgroup.controllers", "kubepods"):
                (links / name).symlink_to(self._top / name)
        for folder in ("kubepods", "kubepods/burstable"):
            self._make(self._top / folder)

    def start(self, name, uid):
        self._make(folder := self._top / pod_path("cgroupfs", uid), is_leaf=True)
        command = [sys.executable, "-c", GROWER, folder / "cgroup.procs"]
        process = self._stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        self._stack.callback(process.kill)
        self._pods[name] = process, folder

    def grow(self, name, mebibytes):
        process, _ = self._pods[name]
        process.stdin.write(b"%d\n" % mebibytes)
        process.stdin.flush()
        assert process.stdout.readline()

    def stop(self, name):
        process, folder = self._pods.pop(name)
        process.kill()
        process.wait()
        folder.rmdir()

    def used(self):
        return int((self._top / ("memory.usage_in_bytes" if self._is_v1 else "memory.current")).read_text())

    def _make(self, folder, *, is_leaf=False):
        folder.mkdir()
        self._stack.callback(self._remove, folder)
        if not (self._is_v1 or is_leaf):
            (folder / "cgroup.subtree_control").write_text("+memory")

    def _remove(self, folder):
        with suppress(FileNotFoundError):
            folder.rmdir()


@pytest.fixture
def cgroups(tmp_path):
    with ExitStack() as stack:
        try:
            made = RealCgroups(stack, tmp_path / "links")
        except (OSError, KeyError) as error:
            pytest.skip(f"cgroups cannot be made here: {error}")
        yield made


def test_a_growing_batch_pod_is_evicted_and_its_neighbour_is_not(cgroups, admin, view, agent, tmp_path, node):
    # The pods' cgroups are real. The node around them is 256Mi large, so that the real machine is under no pressure.
    small = Machine(tmp_path / "small", total=256 * MI)

    def grow(name, mebibytes):
        cgroups.grow(name, mebibytes)
        small.memory(small.total - cgroups.used())

    def stop(name):
        small.memory(small.total)  # A real machine's figure never trails its cgroups'.
        cgroups.stop(name)
        grow("service", 0)

    for name, batch in (("growing", True), ("neighbour", True), ("service", False), ("guarded", True)):
        cgroups.start(name, create_pod(admin, name, batch=batch, memory="32Mi"))
        grow(name, 1 if name == "guarded" else 20)
    create_budget(admin, "keep", allowed=0, app="guarded")
    small.stall(None)
    memory = {"hard": "100Mi", "soft": "100Mi", "hold": "100ms", "batchOnly": True}
    process = agent(
        *small.flags, f"--cgroup-root={tmp_path / 'links'}", quietPeriod="500ms", plugins={"memory": memory}
    )
    process.wait_metric("lahar_agent_pods", 4, measured="true")
    assert taints(admin) == set()

    grow("growing", 110)
    view.wait_terminating("growing")
    eventually(lambda: taints(admin) == {TAINT}, "the taint")
    said = view.wait_event("growing", "Evict")
    assert re.fullmatch(r"available memory is \S+Mi, under the hard threshold of 100Mi.*holds 1[23]\d\S*Mi", said)
    assert "under the hard threshold of 100Mi" in view.wait_event("n", "HardPressure")
    stop("growing")
    eventually(lambda: not taints(admin), "the taint to lift")

    grow("guarded", 150)
    assert "keep" in view.wait_event("guarded", "EvictFailed")
    view.wait_event("n", "CannotRelieve")
    stop("guarded")
    process.wait_metric("lahar_evictions_total", 1, outcome="withdrawn")
    admin.patch("PodDisruptionBudget", "keep", {"status": {"disruptionsAllowed": 1}}, status=True)
    eventually(lambda: not taints(admin), "the taint to lift")
    assert view.terminating() == {"growing"}
    assert process.metric("lahar_eviction_queue_length") == 0
    assert process.stop() == 0


def test_a_taint_keeps_the_scheduler_off_and_outlives_the_agent(
    admin, view, agent, machine, proxy, spawn, kubeconfig_of, control_plane
):
    admin.patch("Node", "n", {"spec": {"taints": [THEIRS]}})
    first = agent("--healthz-address=127.0.0.1:0", plugins={"memory": {"softHold": "0s"}})
    health = re.search(r"serving (\S+)/healthz", first.log)[1]
    eventually(lambda: urllib3.request("GET", f"{health}/readyz").status == 200, "readiness")
    assert proxy.count(WRITES) == 0
    assert all("fieldSelector=" in each or each == "GET /api/v1/nodes/n" for each in proxy.requests)

    machine.memory(GI)
    eventually(lambda: TAINT in taints(admin), "the taint")
    machine.memory(8 * GI)
    assert first.stop() == 0
    second = agent()
    second.wait_metric("lahar_agent_taint", 1, key=TAINT)
    admin.create(*builders.gang("g", 1, cpu=1, spec={"tolerations": [{"key": THEIRS["key"], "operator": "Exists"}]}))
    spawn(*RUN, f"--kubeconfig={control_plane.kubeconfig}", "--controllers=none", "--leader-elect=false")
    assert "taint" in view.wait_reason("Pod", "g-0", "Unschedulable")["message"]
    assert (view.nodes(), proxy.count("^PATCH")) == ({}, 1)

    second.kill()
    [container] = helm.render_agent("cleanup", dryRun=False)["Job"]["spec"]["template"]["spec"]["containers"]
    cleanup = spawn(*LAHAR, *container["args"], f"--kubeconfig={kubeconfig_of('cleanup', dryRun=False)}")
    assert (cleanup.exit_status(), cleanup.log) == (0, f"n: lifted {TAINT}\n")
    view.wait_bound("g-0")
    left = admin.get("Node", "n")
    assert (left["spec"]["taints"], TAINTED_UNTIL in left["metadata"].get("annotations", ())) == ([THEIRS], False)


def test_a_dry_run_meets_the_same_limits_and_changes_nothing(admin, view, agent, machine, proxy, node):
    admin.create(builders.group("tight", 2) | {"status": {"running": 2}})
    sizes = {"guarded": 900, "member": 800, "first": 700, "second": 600}
    for name, size in sizes.items():
        machine.pod(create_pod(admin, name, group="tight" if name == "member" else None), size * MI)
    create_budget(admin, "keep", allowed=0, app="guarded")
    machine.memory(3 * GI)
    machine.stall(20)
    configuration = {"clusterBudget": 1, "nodeInterval": "10ms", "plugins": {"memory": {"hard": "4Gi", "hold": "0s"}}}
    process = agent("--dry-run", **configuration)
    process.wait_for("will not evict default/second: the cluster's budget of 1 in 10m is spent")
    assert re.findall(r"would evict (\S+)", process.log) == ["default/first"]
    assert "hard threshold of 4Gi" in view.wait_event("first", "WouldEvict")
    assert (view.terminating(), taints(admin), view.events("guarded")) == (set(), set(), [])
    assert proxy.count(f"{WRITES}(?!.*/(events|leases))") == 0


def test_a_dry_run_names_no_more_pods_than_their_disruption_budget_spares(admin, view, agent, machine, node):
    for name, app, size in (("first", "pair", 90), ("second", "pair", 80), ("third", "lone", 70)):
        machine.pod(create_pod(admin, name, app=app), size * MI)
    create_budget(admin, "one", allowed=1, app="pair")
    machine.memory(719 * MI)
    machine.stall(20)
    process = agent("--dry-run", plugins={"memory": {"hold": "0s"}})
    view.wait_event("third", "WouldEvict")
    assert re.findall(r"would evict (\S+)", process.log) == ["default/first", "default/third"]


def test_disk_pressure_evicts_beside_a_dry_plugin_and_a_faulty_one(
    admin, view, agent, machine, control_plane, node, tmp_path
):
    uids = {name: create_pod(admin, name) for name in ("writer", "quiet")}
    machine.pod(uids["quiet"], GI)
    machine.memory(100 * MI)
    (plugins := tmp_path / "plugins").mkdir()
    source = "from lahar.agent_plugin import Plugin\nclass Faulty(Plugin):\n name = 'faulty'\n shortages = None\n"
    (plugins / "faulty.py").write_text(source)

    def answer():
        pods = written(uids["writer"], time.time(), empty_dir=5 * GI), written(uids["quiet"], time.time(), logs=MI)
        return summary(disk(time.time(), free=11 * GI), *pods)

    with serving_summaries(answer, control_plane.certificate, control_plane.key) as address:
        sections = {"disk": {"hold": "0s"}, "memory": {"dryRun": True, "hold": "0s"}, "faulty": {}}
        process = agent(
            f"--kubelet-address={address}", f"--plugins-dir={plugins}", behind_proxy=False, plugins=sections
        )
        assert "free space on nodefs is 11Gi, under the hard threshold of 12Gi" in view.wait_event("writer", "Evict")
    view.wait_event("quiet", "WouldEvict")
    assert view.wait_event("n", "PluginFailed").startswith("faulty: TypeError")
    assert (view.terminating(), eventually(lambda: taints(admin))) == ({"writer"}, {"lahar.sh/disk-pressure"})
    assert process.log.count("Traceback") == 1
    process.forget_log()


def test_an_outage_is_not_held_against_the_victim(admin, view, agent, machine, proxy, node):
    for name in ("batch", "service"):
        machine.pod(create_pod(admin, name, batch=name == "batch"), GI)
    machine.memory(100 * MI)
    proxy.inject(Answer(503), "/eviction", times=kube.Patience().attempts)
    process = agent(plugins={"memory": {"hold": "0s"}})
    assert eventually(view.terminating) == {"batch"}
    assert process.metric("lahar_evictions_total", outcome="failed") == 1


def test_a_pod_that_a_webhook_keeps_yields_and_takes_no_budget(admin, view, agent, machine, control_plane, node):
    uids = {name: create_pod(admin, name) for name in ("kept", "next")}
    machine.pod(uids["kept"], 4 * GI)
    machine.pod(uids["next"], 2 * GI)
    machine.memory(3 * GI)
    machine.stall(20)
    with guarding(admin, "kept", control_plane.certificate, control_plane.key):
        agent(clusterBudget=1, nodeInterval="10ms", plugins={"memory": {"hard": "4Gi", "hold": "0s"}})
        assert eventually(view.terminating) == {"next"}
    assert "denied the request" in view.wait_event("kept", "EvictFailed")
    lease = admin.get("Lease", "lahar-agent", helm.NAMESPACE)
    assert [*json.loads(lease["metadata"]["annotations"][SPENT])] == [uids["next"]]


async def test_the_kubelet_must_prove_who_it_is_unless_told_otherwise(control_plane, tmp_path):
    kubeconfig = control_plane.write_kubeconfig(tmp_path / "kubeconfig", cluster={"tls-server-name": "another"})
    with serving_summaries(lambda: summary(disk(100)), control_plane.certificate, control_plane.key) as address:
        async with kube.connect(kubeconfig, f"https://{address}") as client:
            with pytest.raises(kube.KubeError, match="certificate"):
                await Kubelet(client, "n").summary()
        async with kube.connect(kubeconfig, f"https://{address}", insecure=True) as client:
            assert [*(await Kubelet(client, "n").summary()).disks(100)] == ["nodefs"]
            with pytest.raises(kube.KubeError, match="that of the node n"):
                await Kubelet(client, "other").summary()


async def test_agents_share_one_budget_and_it_fails_closed(admin, control_plane, proxy):
    lease = Metadata("budget", "default")
    async with kube.connect(control_plane.kubeconfig, proxy.url) as client:
        budget = ClusterBudget(client, lease, limit=2, window=600)
        results = await asyncio.gather(*(budget.spend(f"pod-{n}") for n in range(8)), return_exceptions=True)
        winners = {f"pod-{n}" for n, result in enumerate(results) if result is None}
        assert len(winners) == 2
        assert json.loads(admin.get("Lease", "budget")["metadata"]["annotations"][SPENT]).keys() == winners
        await budget.spend(min(winners))
        with pytest.raises(SpentError):
            await budget.spend("late")
        admin.patch("Lease", "budget", {"metadata": {"annotations": {SPENT: '{"a": 1, "b": 2}'}}})
        await budget.spend("late")
        proxy.inject(Answer(403), "^PATCH")
        with pytest.raises(kube.ApiError):
            await budget.spend("forbidden")
        admin.patch("Lease", "budget", {"metadata": {"annotations": {SPENT: "?"}}})
        with pytest.raises(kube.KubeError, match="is broken"):
            await budget.spend("blind")


async def test_a_taint_that_another_writes_meanwhile_is_kept_and_stays_theirs(admin, control_plane, proxy, node):
    volcano = {"key": "volcano.sh/offline-job-evicting", "effect": "NoSchedule"}
    async with kube.connect(control_plane.kubeconfig, proxy.url) as client:
        proxy.inject(Delay(0.3), "^PATCH")
        wanted = dict.fromkeys((TAINT, volcano["key"]), time.time() + 60)
        writing = asyncio.create_task(write_taints(client, Metadata("n"), wanted))
        await asyncio.to_thread(eventually, lambda: proxy.count("^PATCH"))
        admin.patch("Node", "n", {"spec": {"taints": [THEIRS]}})
        await writing
        assert taints(admin) == {THEIRS["key"], *wanted}
        await write_taints(client, Metadata("n"), {})
        admin.patch("Node", "n", {"spec": {"taints": [volcano]}})
        for taints_wanted in (wanted, {}):
            await write_taints(client, Metadata("n"), taints_wanted)
    assert taints(admin) == {volcano["key"]}
