"""These test which changes are offered, and the commands that are printed for them."""

import shlex
from pathlib import Path

import pytest

from testbed.builders import (
    CONTROLLED,
    GPU,
    gang,
    group,
    manifest,
    node,
    pod,
    quantities,
    queue,
    within,
)
from tests.explanation.runner import applied
from tests.explanation.scenes import NETWORK, NODES, RACKS, created, offered, running, workload
from tests.scheduler.harness import config


def test_two_limits_are_offered_together_and_what_lies_behind_a_limit_is_told(runner):
    capped, mine = queue(capability=quantities(gpu=4, memory="1Gi")), gang("mine", 1, gpu=8, memory="1500M")
    assert offered(runner.json("mine", NODES, capped, mine)) == [
        [
            f"Raise the {GPU} capability of queue default from 4 to 8",
            "Raise the memory capability of queue default from 1Gi to 1500M",
        ]
    ]
    rows = runner.rows(
        "mine", NODES, queue(capability=quantities(gpu=16)), running("hog", "ab"), gang("mine", 1, gpu=8)
    )
    assert rows["Change"] == (
        f"no change to one limit would start it with the {GPU} capability of queue default out of its way, it would"
        " still wait: the nodes lack room, as above"
    )
    assert rows["Nodes"] == f"2 of 2 nodes short of {GPU} (needs 8, none free)"


def test_a_lower_minimum_says_that_roles_would_lose_theirs(runner):
    mine = [group("mine", 3, minTaskMember={"chief": 1, "worker": 2}), pod("c", "mine", role="chief", gpu=8)]
    mine += [pod(f"w{i}", "mine", role="worker", gpu=8) for i in range(2)]
    assert "to 2, if it can work so (its roles' minimums would no longer hold)" in runner.text("mine", NODES, mine)


def test_a_job_of_subgroups_is_offered_a_wider_tier_for_them_or_fewer_of_them(runner):
    policy = {"name": "pair", "subGroupSize": 2, "minSubGroups": 2, "matchLabelKeys": ["pair"]} | within("rack")
    mine = [group("mine", 4, subGroupPolicy=[policy])]
    mine += [pod(f"mine-{i}", "mine", gpu=6, labels={"pair": str(i // 2)}) for i in range(4)]
    scene = [RACKS, node("a3", gpu=8), running("x", ["b1"]), mine]
    answer = runner.json("mine", scene, config=NETWORK)
    assert "subgroup pair/1 must fit one domain of tier 1 (rack)" in answer["message"]
    assert offered(answer) == [
        ["Let each subgroup of pair spread over tier 2 (row), not tier 1 (rack)"],
        ["Lower the job's minimum from 4 pods to 2, if it can work so"],
    ]
    for offer, pods in zip(answer["changes"], (4, 2), strict=True):
        assert len(runner.plan(applied(offer["steps"], scene, NETWORK)[0], config=NETWORK)["binds"]) == pods


def test_a_job_that_a_reservation_holds_back_is_offered_the_run_time_that_fits_the_gap(runner):
    reserving = config(["gang", "reservation"], ["predicates"])
    large = gang("large", 2, gpu=8, **created(9, annotations={"lahar.sh/runtime": "4h"}))
    scene = [NODES, running("x", "a", hours=2.5), large, gang("mine", 1, gpu=8, **created(1))]
    answer = runner.json("mine", scene, config=reserving)
    assert (answer["reason"], answer["estimate"]["start"]) == ("HeldBack", "2026-01-01T17:30:00Z")
    [offer] = answer["changes"]
    assert offer["steps"][0]["message"].startswith("State a run time of 1h30m,")
    assert (
        runner.plan(applied(offer["steps"], scene, reserving)[0], config=reserving)["binds"][0]["pod"]
        == "default/mine-0"
    )
    rows = runner.rows("large", scene, config=reserving)
    assert "expected to start by 2026-01-01 13:30" in rows[""]
    assert rows["Start"].startswith("in about 1h30m, at 2026-01-01 13:30")


@pytest.mark.parametrize(
    "owner",
    [
        workload("batch.volcano.sh/v1alpha1", "Job", "mine", replicas=3),
        workload(
            "apps/v1", "Deployment", "mine", replicas=3, annotations={"scheduling.volcano.sh/group-min-member": "3"}
        ),
    ],
)
def test_a_new_minimum_goes_to_the_workload_that_owns_the_group(runner, owner):
    scene = [node("a"), node("b"), owner]
    [offer] = runner.json("mine", scene)["changes"]
    assert len(runner.plan(applied(offer["steps"], scene, None)[0])["binds"]) == 2


def test_a_lower_minimum_allows_for_what_volcanos_controller_would_then_ask_for(runner):
    def task(name, replicas, cpu, **more):
        containers = [{"name": "main", "resources": {"requests": {"cpu": str(cpu)}}}]
        return {"name": name, "replicas": replicas, "template": {"spec": {"containers": containers}}} | more

    # A minimum of 4 counts one worker and the helpers: 13 CPUs. One of 3 counts three workers: 30.
    tasks = [task("worker", 4, 10, minAvailable=1), task("helper", 3, 1)]
    job = manifest("batch.volcano.sh/v1alpha1", "Job", "mine", meta={"namespace": "default"}, spec={"tasks": tasks})
    scene = [node("a"), queue(capability={"cpu": "12"}), job]
    _, lower = runner.json("mine", scene)["changes"]
    assert runner.plan(applied(lower["steps"], scene, None)[0])["binds"]


def test_a_name_cannot_break_out_of_a_command_or_a_line(runner):
    name = "-x'; touch $(y) `z`\x1b[2J\n"
    scene = [NODES, queue(name, capability=quantities(gpu=1)), gang("mine", 1, queue=name, gpu=2)]
    [command] = runner.json("mine", scene)["changes"][0]["steps"][0]["commands"]
    assert shlex.split(command)[:4] == ["kubectl", "patch", f"queue.scheduling.volcano.sh/{name}", "--type=merge"]
    assert all(line.isprintable() for line in runner.text("mine", scene).split("\n"))
    assert name not in runner.text("mine", scene)


def test_a_command_goes_to_the_cluster_that_was_asked_about(runner, monkeypatch):
    monkeypatch.setattr("lahar.cli.live.adopt_scheduler", lambda sources, _: sources)
    monkeypatch.setattr("lahar.cli.live.snapshot", lambda *_, **__: ([], {}, "default"))
    scene = [NODES, queue(state="Closed", capability=quantities(gpu=1)), gang("mine", 1, gpu=2)]
    [offer] = runner.json("mine", scene, cluster=True, kubeconfig=Path("my staging"), context="eu")["changes"]
    opening, raising = (step["commands"][0] for step in offer["steps"])
    assert opening.endswith(" | kubectl '--kubeconfig=my staging' --context=eu create -f -")
    assert raising.startswith("kubectl '--kubeconfig=my staging' --context=eu patch ")


def test_consolidation_is_offered_where_moves_would_start_the_job(runner):
    stray, mine = gang("stray", 2, min_member=1, on=["a", "b"], gpu=2, meta=CONTROLLED), gang("mine", 1, gpu=8)
    words = "Have pods moved to make room: {} in the scheduler's configuration"
    assert offered(runner.json("mine", NODES, stray, mine)) == [
        [words.format("add the action consolidate after allocate")]
    ]
    braked = config(["gang", "predicates"], actions="allocate, consolidate", evictions={"consolidate": "report"})
    assert offered(runner.json("mine", NODES, stray, mine, config=braked)) == [
        [words.format("set evictions.consolidate to on")]
    ]
    assert offered(runner.json("mine", NODES, gang("bare", 2, on=["a", "b"], gpu=2), mine)) == []
