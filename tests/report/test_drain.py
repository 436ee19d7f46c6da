"""`lahar plan --without-node`."""

import pytest

from lahar.manifests import InputError
from testbed.admin import RefusedError
from testbed.budgets import READY
from testbed.builders import gang, manifest, node, pod, priority_class
from tests.scheduler.harness import config

EVICTING = config(["gang"], ["priority", "conformance", "pdb", "predicates"], actions="enqueue, allocate, preempt")


def owned(kind="ReplicaSet"):
    return {"ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": "o", "uid": "1", "controller": True}]}


def budget(name, app, *, allowed, healthy=5, **spec):
    status = {"observedGeneration": 1, "disruptionsAllowed": allowed, "currentHealthy": healthy, "desiredHealthy": 2}
    spec = {"minAvailable": 2, "selector": {"matchLabels": {"app": app}}} | spec
    return manifest("policy/v1", "PodDisruptionBudget", name, spec=spec, status=status)


@pytest.fixture
def drain(lahar, saved):
    return lambda *manifests, nodes="old": lahar("plan", saved(manifests), "--without-node", nodes, "-o", "json")


def outcomes(plan):
    return {
        each["pod"].removeprefix("default/"): (each["outcome"], each["node"]) for each in plan["drain"]["displaced"]
    }


def test_each_pod_of_the_node_meets_the_fate_that_its_owner_gives_it(drain):
    plan = drain(
        [node("old", gpu=8), node("new", gpu=2)],
        gang("moves", 2, on=["old", "new"], gpu=1, meta=owned()),
        gang("stuck", 2, on="old", gpu=2, meta=owned()),
        gang("bare", 2, on=["old", "new"], cpu=1),
        pod("theirs", on="old", meta=owned(), spec={"schedulerName": "default-scheduler"}),
        pod("daemon", on="old", meta=owned("DaemonSet")),
        pod("static", on="old", meta=owned("Node")),
        pod("done", on="old", meta=owned(), status={"phase": "Succeeded"}),
        pod("going", on="old", meta=owned() | {"deletionTimestamp": "2026-01-01T00:00:00Z"}),
    )
    assert outcomes(plan) == {
        "bare-0": ("Lost", None),
        "stuck-0": ("Pending", None),
        "stuck-1": ("Pending", None),
        "theirs": ("OtherScheduler", None),
        "moves-0": ("Bound", "new"),
    }
    assert plan["binds"] == [{"pod": "default/moves-0", "node": "new", "devices": []}]
    broken = [(each["podGroup"], each["ready"], each["minMember"]) for each in plan["drain"]["brokenGangs"]]
    assert broken == [("default/bare", 1, 2), ("default/stuck", 0, 2)]
    assert [(each["reason"], each["pods"]) for each in plan["drain"]["obstacles"]] == [
        ("NoController", ["default/bare-0"])
    ]


def test_nothing_returns_to_the_node_even_if_it_tolerates_a_cordon(drain):
    tolerant = gang("g", 1, on="old", meta=owned(), spec={"tolerations": [{"operator": "Exists"}]})
    assert outcomes(drain(node("old"), tolerant)) == {"g-0": ("Pending", None)}


@pytest.mark.parametrize(("allowed", "outcome"), [(2, ("Nominated", "new")), (1, ("Pending", None))])
def test_a_displaced_pod_may_preempt_with_what_the_drain_has_left_of_a_budget(drain, allowed, outcome):
    alike = {"gpu": 1, "meta": owned(), "labels": {"app": "x"}}
    plan = drain(
        [node("old", gpu=1), node("new", gpu=1), priority_class("high", 9), budget("x", "x", allowed=allowed)],
        gang("high", 1, on="old", group_fields={"priorityClassName": "high"}, **alike),
        gang("low", 1, on="new", **alike),
        EVICTING,
    )
    assert outcomes(plan) == {"high-0": outcome}


def test_guards_are_named(drain):
    plan = drain(
        node("old"),
        gang("dns", 1, on="old", namespace="kube-system", meta=owned()),
        gang("dear", 1, on="old", meta=owned(), annotations={"volcano.sh/preemptable": "false"}),
        gang("plain", 1, on="old", meta=owned()),
        EVICTING,
    )
    guarded = {each["pods"][0]: each["message"].partition(": ")[2] for each in plan["drain"]["obstacles"]}
    assert guarded == {
        "kube-system/dns-0": "conformance: it is critical to the cluster",
        "default/dear-0": "volcano.sh/preemptable is false",
    }


def test_budgets_stand_in_the_way_of_the_pods_that_the_real_api_refuses(lahar, control_plane, admin):
    unready = {"conditions": [{"type": "Ready", "status": "False"}]}
    budgets = {
        "spare": [{"allowed": 1}],
        "spent": [{"allowed": 0, "healthy": 2}],
        "short": [{"allowed": 0, "healthy": 1}],
        "lenient": [{"allowed": 0, "healthy": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"}],
        "twice": [{"allowed": 9}] * 2,
    }
    states = {"ready": READY, "unready": unready, "starting": {"phase": "Pending"}}
    admin.create(node("old"))
    for app, stated in budgets.items():
        admin.create(*(budget(f"{app}-{i}", app, **each) for i, each in enumerate(stated)))
        for state, status in states.items():
            admin.create(pod(f"{app}-{state}", on="old", labels={"app": app}, meta=owned(), status=status))

    def is_refused(name):
        try:
            eviction = manifest("policy/v1", "Eviction", name)
            admin.request("POST", f"/api/v1/namespaces/default/pods/{name}/eviction?dryRun=All", eviction)
        except RefusedError as error:
            return error.status in (429, 500)
        return False

    plan = lahar("plan", "--cluster", "--kubeconfig", control_plane.kubeconfig, "--without-node=old", "-o", "json")
    held = {pod for each in plan["drain"]["obstacles"] for pod in each["pods"]}
    assert held == {f"default/{app}-{state}" for app in budgets for state in states if is_refused(f"{app}-{state}")}
    assert len(held) == 6


def test_a_budget_that_allows_only_some_says_how_many(drain):
    plan = drain(node("old"), budget("b", "x", allowed=1), gang("g", 3, on="old", meta=owned(), labels={"app": "x"}))
    [obstacle] = plan["drain"]["obstacles"]
    assert "default/b allows 1 of the 3 evictions" in obstacle["message"]


def test_names_may_come_as_kubectl_lists_them_and_an_unknown_one_is_refused(drain):
    nodes = [node(name) for name in ("cpu-1", "gpu-1", "gpu-2")]
    assert drain(nodes, nodes="node/gpu-2\nnode/cpu-1, gpu-2")["drain"]["nodes"] == ["cpu-1", "gpu-2"]
    for given, complaint in (("GPU2", "no node 'GPU2'; the nearest is 'gpu-2'"), ("", "no node ''")):
        with pytest.raises(InputError, match=complaint):
            drain(nodes, nodes=given)
    with pytest.raises(InputError, match="the input has no nodes"):
        drain(pod("p"))


def test_a_job_that_loses_all_its_pods_is_told_why_they_find_no_room(lahar, saved):
    cluster = saved([node("old", gpu=8), node("new", gpu=2)], gang("g", 2, on="old", gpu=4, meta=owned()))
    plan = lahar("plan", cluster, "--without-node", "old", "-o", "json")
    [waiting], [broken] = plan["pending"], plan["drain"]["brokenGangs"]
    assert (waiting["reason"], waiting["message"]) == ("NoNodeFits", broken["message"])
    assert "next cycle" not in lahar("plan", cluster, "--without-node", "old")
