"""`lahar agent`, acting and as a dry run, against the real API server and under the chart's account."""

import json
import re
import time
from contextlib import ExitStack

import pytest
import urllib3

from lahar.agent.evictor import BUDGET_ANNOTATION as SPENT
from lahar.agent.taints import ANNOTATION as TAINTED_UNTIL
from testbed import builders, helm
from testbed.budgets import create_budget
from testbed.machine import GI, MI, Machine
from testbed.proxy import Answer
from testbed.summary import disk, serving_summaries, summary, written
from testbed.waiting import eventually
from testbed.webhook import EVICTION, denying, hanging
from tests.agent.cgroups import RealCgroups
from tests.agent.scenes import SHORT, TAINT, THEIRS, create_pod, taints
from tests.service.harness import LAHAR, RUN, WRITES

CARELESS = """
from lahar.agent_plugin import Plugin

class Careless(Plugin):
    name = "careless"

    def shortages(self, sample):
        return {}[min(pod.metadata.key for pod in sample.pods)]
"""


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
    # The agent serves its metrics to anyone, so they must not tell what runs on its node.
    assert not re.search("growing|neighbour|guarded|default", process.page())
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
            f"--kubelet-address={address}",
            f"--plugins-dir={plugins}",
            behind_proxy=False,
            nodeInterval="10ms",
            plugins=sections,
        )
        assert "free space on nodefs is 11Gi, under the hard threshold of 12Gi" in view.wait_event("writer", "Evict")
    view.wait_event("quiet", "WouldEvict")
    assert view.wait_event("n", "PluginFailed").startswith("faulty: TypeError")
    assert (view.terminating(), eventually(lambda: taints(admin))) == ({"writer"}, {"lahar.sh/disk-pressure"})
    assert process.log.count("Traceback") == 1
    process.forget_log()


def test_an_outage_is_not_held_against_the_victim(admin, view, agent, machine, proxy, node):
    """It ends just when the turn has passed to the more important pod."""
    for name in ("batch", "service"):
        machine.pod(create_pod(admin, name, batch=name == "batch"), GI)
    machine.memory(100 * MI)
    proxy.inject(Answer(503), "/eviction")
    process = agent(plugins={"memory": {"hold": "0s"}})
    assert eventually(view.terminating) == {"batch"}
    assert process.metric("lahar_evictions_total", outcome="failed") == 1
    assert "will not evict default/service: a pod that should go before it" in process.log


@pytest.mark.parametrize("available", [100 * MI, 3 * GI], ids=["urgent", "within the budget"])
def test_a_webhook_that_is_down_holds_up_only_its_own_pods(admin, agent, machine, control_plane, audit, available):
    audit.hogs = {"first", "next"}
    admin.create(builders.namespace("hooked"))
    machine.pod(create_pod(admin, "first", namespace="hooked"), 4 * GI)
    machine.pod(create_pod(admin, "next"), 2 * GI)
    machine.memory(available)
    machine.stall(20)
    with hanging(control_plane, EVICTION, "hooked", timeout=1):
        process = agent(nodeInterval="10ms", plugins={"memory": {"hard": "4Gi", "hold": "0s"}})
        assert eventually(lambda: audit.victims) == ["next"]
    assert re.search("cannot evict hooked/first .*failed calling webhook", process.log)
    audit.check()


def test_a_hog_that_may_not_be_evicted_costs_no_neighbour_and_is_named_only_in_the_log(
    admin, view, agent, machine, node, tmp_path, audit
):
    admin.create(builders.namespace("other"))
    machine.pod(create_pod(admin, "secret", batch=False, memory="1Gi"), 10 * GI)
    machine.pod(create_pod(admin, "web", batch=False, namespace="other", memory="4Gi"), 3 * GI)
    machine.pod(create_pod(admin, "unsized", batch=False, namespace="other"), GI)
    create_budget(admin, "keep", allowed=0, app="secret")
    (plugins := tmp_path / "plugins").mkdir()
    (plugins / "careless.py").write_text(CARELESS)
    machine.memory(100 * MI)
    process = agent(f"--plugins-dir={plugins}", plugins={"memory": {"hold": "0s"}, "careless": {}})
    told = [view.wait_event("n", reason) for reason in ("HardPressure", "CannotRelieve", "PluginFailed")]
    assert told[1].endswith("a pod that holds 10Gi cannot be evicted")
    assert "cannot be evicted: default/secret" in process.log
    assert "KeyError: 'default/secret'" in process.log
    metrics = urllib3.request("GET", re.search(r"serving (\S+/metrics)", process.log)[1]).data.decode()
    assert "lahar_agent_pressure{" in metrics
    assert "secret" not in "".join([*told, metrics])

    audit.hogs = {"secret"}
    admin.patch("PodDisruptionBudget", "keep", {"status": {"disruptionsAllowed": 1}}, status=True)
    process.forget_log()
    process.kill()
    agent(plugins={"memory": {"hold": "0s"}})
    assert eventually(lambda: audit.victims) == ["secret"]
    audit.check()


@pytest.mark.parametrize("limit", [{"nodeInterval": "1h"}, {"clusterBudget": 1}], ids=["interval", "budget"])
def test_a_restart_renews_no_limit(admin, view, agent, machine, node, limit):
    for name in ("first", "second"):
        machine.pod(create_pod(admin, name), 600 * MI)
    machine.memory(3 * GI)
    machine.stall(20)
    usual = {"nodeInterval": "10ms", "plugins": {"memory": {"hard": "4Gi", "hold": "0s"}}}
    earlier = agent(**usual | {"clusterBudget": 1})
    view.wait_terminating("first")
    earlier.kill()

    process = agent(**usual | limit)
    process.wait_metric("lahar_agent_pressure", 2, plugin="memory")
    # Further passes show in this metric, so the agent has had its chance to evict.
    for mebibytes in (3073, 3074, 3075):
        machine.memory(mebibytes * MI)
        process.wait_metric("lahar_agent_memory_available_bytes", mebibytes * MI)
    assert (process.metric("lahar_evictions_total", outcome="accepted"), view.terminating()) == (0, {"first"})


def test_a_pod_that_a_webhook_keeps_yields_and_takes_no_budget(admin, view, agent, machine, control_plane, node):
    uids = {name: create_pod(admin, name) for name in ("kept", "next")}
    machine.pod(uids["kept"], 4 * GI)
    machine.pod(uids["next"], 2 * GI)
    machine.memory(3 * GI)
    machine.stall(20)
    with denying(control_plane, EVICTION, "kept", status=429):
        agent(clusterBudget=1, nodeInterval="10ms", plugins={"memory": {"hard": "4Gi", "hold": "0s"}})
        assert eventually(view.terminating) == {"next"}
    assert "denied the request" in view.wait_event("kept", "EvictFailed")
    lease = admin.get("Lease", "lahar-agent", helm.NAMESPACE)
    assert [*json.loads(lease["metadata"]["annotations"][SPENT])] == [uids["next"]]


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


def test_a_dry_run_names_no_more_pods_than_their_disruption_budget_allows(admin, view, agent, machine, node):
    for name, app, size in (("first", "pair", 90), ("second", "pair", 80), ("third", "lone", 70)):
        machine.pod(create_pod(admin, name, app=app), size * MI)
    create_budget(admin, "one", allowed=1, app="pair")
    machine.memory(SHORT)
    machine.stall(20)
    process = agent("--dry-run", plugins={"memory": {"hold": "0s"}})
    view.wait_event("third", "WouldEvict")
    assert re.findall(r"would evict (\S+)", process.log) == ["default/first", "default/third"]
