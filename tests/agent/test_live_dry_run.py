"""`lahar agent --dry-run` against the real API server, under the chart's account."""

import re

from testbed import builders
from testbed.budgets import create_budget
from testbed.machine import GI, MI
from tests.agent.scenes import SHORT, create_pod, taints
from tests.service.harness import WRITES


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
