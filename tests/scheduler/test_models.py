"""Quotas for each model of GPU, and limits in node groups."""

import json

import pytest

from testbed import builders as b, devices as d
from tests.scheduler.evicting import CLASSES
from tests.scheduler.harness import World, config, plan

LABEL = "nvidia.com/gpu.product"
H100, L4 = "gpu.lahar.sh/H100", "gpu.lahar.sh/L4"
NODES = [b.node("h", gpu=8, cpu=16, labels={LABEL: "H100"}), b.node("l", gpu=8, labels={LABEL: "L4"})]
ON_H100 = {"spec": {"nodeSelector": {LABEL: "H100"}}}
HIGH, LOW = {"priorityClassName": "high"}, {"priorityClassName": "low"}


def configured(shares="capacity", actions="enqueue, allocate, preempt, reclaim", first=(), **switches):
    sharing = {"name": "deviceshare", "arguments": {"deviceshare.VGPUEnable": True}}
    return config(
        ["priority", *first],
        ["gang"],
        ["predicates", sharing, {"name": shares, **switches}, "nodeorder"],
        actions=actions,
    )


def test_a_pod_goes_first_to_the_model_in_which_its_queue_has_room_of_its_own():
    job = b.gang("new", 3, min_member=1, queue="team", cpu=1, gpu=2)
    binds = plan(NODES, b.queue("team", deserved={H100: "4"}), job, config=configured()).binds
    assert list(binds.values()) == ["h", "h", "l"]


@pytest.mark.parametrize("shares", ["capacity", "proportion"])
def test_a_job_that_only_the_quota_of_a_model_holds_back_says_so_and_calls_for_no_nodes(shares):
    world = World(
        NODES,
        b.queue("team", capability={H100: "4"}),
        b.gang("new", 3, queue="team", gpu=2, **ON_H100),
        config=configured(shares),
    )
    reason = world.cycle().reasons["new"]
    assert reason.startswith(f"QueueLimit: queue team: needs 6 {H100}, 4 left of its capability 4")
    assert not world.scheduler.reason_of(world.cluster.jobs["default/new"]).calls_for_nodes


def test_a_limit_on_a_branch_holds_for_the_queues_below_it():
    queues = [
        b.queue("root"),
        b.queue("lab", capability={H100: "2"}),
        b.queue("a", parent="lab"),
        b.queue("b", parent="lab"),
    ]
    jobs = [b.gang(name, 1, queue=name, gpu=2, **ON_H100) for name in "ab"]
    assert len(plan(NODES, queues, jobs, config=configured(enableHierarchy=True)).binds) == 1


def test_a_queue_whose_share_names_only_a_model_reclaims_that_model_for_a_job_that_takes_any():
    queues = [b.queue("ours", deserved={H100: "4"}), b.queue("theirs", deserved={H100: "4", L4: "8"})]
    old = [
        b.gang(f"on-{on}", 2, min_member=1, queue="theirs", on=on, gpu=4, group_fields=fields)
        for on, fields in (("h", HIGH), ("l", LOW))
    ]
    outcome = plan(CLASSES, NODES, queues, old, b.gang("new", 1, queue="ours", gpu=4), config=configured())
    assert (len(outcome.victims), outcome.nominated) == (1, {"new-0": "h"})


def test_a_queue_within_its_share_of_a_model_does_not_lose_it_for_being_over_in_cpus():
    queues = [b.queue("ours", deserved={H100: "8", "cpu": "8"}), b.queue("theirs", deserved={H100: "8", "cpu": "1"})]
    jobs = [
        b.gang("old", 1, queue="theirs", on="h", cpu=2, gpu=8),
        b.gang("new", 1, queue="ours", cpu=1, gpu=4, **ON_H100),
    ]
    assert plan(NODES, queues, jobs, config=configured()).victims == []


def test_a_queue_at_its_limit_for_a_model_preempts_its_own_job_to_use_the_idle_gpus():
    jobs = [
        b.gang("old", 1, queue="team", on="h", gpu=2, group_fields=LOW),
        b.gang("new", 1, queue="team", gpu=4, group_fields=HIGH, **ON_H100),
    ]
    assert plan(CLASSES, NODES, b.queue("team", capability={H100: "4"}), jobs, config=configured()).victims == ["old-0"]


@pytest.mark.parametrize(("shares", "first"), [("capacity", ["reservation"]), ("proportion", [])])
def test_no_room_is_kept_idle_for_a_job_on_a_model_that_its_queue_may_not_use(shares, first):
    queues = [b.queue("team", capability={H100: "0"}, weight=100), b.queue("other")]
    waiting = [
        b.gang("old", 1, queue="other", on="l", gpu=8),
        b.gang("barred", 1, queue="team", gpu=8, group_fields=HIGH),
    ]
    layout = configured(shares, actions="enqueue, allocate", first=first)
    assert plan(CLASSES, NODES, queues, waiting, b.gang("new", 1, queue="other", gpu=8), config=layout).binds == {
        "new-0": "h"
    }


def test_shares_of_cards_and_the_devices_of_claims_count_as_their_part_of_a_gpu():
    nodes = [
        d.vgpu_node("v", 1, labels={LABEL: "H100"}),
        b.node("c", labels={LABEL: "H100"}),
        d.resource_slice("c", d.gpus(2)),
    ]
    jobs = [
        b.gang("card", 1, queue="team", **d.vgpu(memory=4000, cores=50)),
        b.gang("claim", 2, min_member=1, queue="team", cpu=1, claim_template="one"),
    ]
    world = World(
        d.device_class(),
        d.claim_template("one"),
        nodes,
        b.queue("team", capability={H100: "2"}),
        jobs,
        config=configured(),
    )
    assert sorted(world.cycle().binds) == ["card-0", "claim-0"]
    assert (world.cluster.queues["team"].allocated[H100], world.cluster.nodes.total[H100]) == (1500, 3000)


def test_the_label_is_an_argument_and_running_pods_follow_a_change_of_it():
    layout = configured(arguments={"gpuModelLabel": "model"})
    world = World(
        b.node("n", gpu=8),
        b.queue("team", capability={H100: "8"}),
        b.gang("old", 1, queue="team", on="n", gpu=3),
        config=layout,
    )
    for labels, held in (({LABEL: "H100"}, 0), ({"model": "H100"}, 3000), ({}, 0)):
        world.apply(b.node("n", gpu=8, labels=labels))
        world.cycle()
        assert world.cluster.queues["team"].allocated[H100] == held


def test_a_limit_in_a_node_group_holds_for_any_resource_and_shows_in_no_status():
    limits = {"volcano.sh/nodegroup-resource-limits": json.dumps({"fast": {"cpu": "1500m"}})}
    queue = b.queue("team", annotations=limits, affinity={"nodeGroupAffinity": {b.REQUIRED: ["fast"]}})
    node, job = (
        b.node("n", labels={"volcano.sh/nodegroup-name": "fast"}),
        b.gang("new", 2, min_member=1, queue="team", cpu=1),
    )
    outcome = plan(node, queue, job, config=config(["gang", "nodegroup"]))
    assert outcome.reasons["new"] == "QueueLimit: queue team: needs 1 cpu in node group fast, 0.5 left of its limit 1.5"
    assert [each.allocated for each in outcome.decisions if getattr(each, "name", "") == "team"] == [
        {"cpu": 1000, "pods": 1}
    ]


def test_a_gang_that_is_its_queue_s_share_of_two_models_reclaims_just_that_of_each():
    nodes = [*NODES, b.node("h2", gpu=8, labels={LABEL: "H100"})]
    queues = [b.queue("ours", deserved={H100: "8", L4: "8"}), b.queue("theirs", deserved={H100: "0", L4: "0"})]
    priorities = {"h": LOW, "h2": LOW, "l": HIGH}
    old = [b.gang(f"on-{on}", 1, queue="theirs", on=on, gpu=8, group_fields=each) for on, each in priorities.items()]
    outcome = plan(CLASSES, nodes, queues, old, b.gang("new", 2, queue="ours", gpu=8), config=configured())
    assert outcome.victims == ["on-h-0", "on-l-0"]


def test_an_unequal_gang_is_divided_between_two_models_as_their_limits_allow():
    pods = [b.pod(f"p{i}", "job", gpu=gpus) for i, gpus in enumerate((4, 3, 3))]
    nodes = [b.node(name.lower(), gpu=8, labels={LABEL: name}) for name in ("H100", "L4")]
    outcome = plan(
        nodes,
        b.queue("team", capability={H100: "6", L4: "4"}),
        b.group("job", 3, queue="team"),
        pods,
        config=configured(),
    )
    assert outcome.binds == {"p0": "l4", "p1": "h100", "p2": "h100"}


def test_a_share_that_names_one_model_gives_no_right_to_keep_another():
    queues = [b.queue("ours", deserved={H100: "8"}), b.queue("theirs", deserved={L4: "8", "cpu": "8"})]
    jobs = [b.gang("old", 1, queue="theirs", on="h", cpu=1, gpu=8), b.gang("new", 1, queue="ours", gpu=8, **ON_H100)]
    assert plan(NODES, queues, jobs, config=configured()).victims == ["old-0"]


def test_a_limit_in_a_node_group_counts_the_gpus_of_claims():
    limits = {"volcano.sh/nodegroup-resource-limits": json.dumps({"fast": {b.GPU: "1"}})}
    queue = b.queue("team", annotations=limits, affinity={"nodeGroupAffinity": {b.REQUIRED: ["fast"]}})
    node = [b.node("n", labels={"volcano.sh/nodegroup-name": "fast"}), d.resource_slice("n", d.gpus(2))]
    job = [d.claim_template("one"), b.gang("new", 2, min_member=1, queue="team", cpu=1, claim_template="one")]
    outcome = plan(d.device_class(extendedResourceName=b.GPU), node, queue, job, config=config(["gang", "nodegroup"]))
    assert list(outcome.binds) == ["new-0"]


def test_a_pod_that_was_read_while_its_node_listed_no_gpus_is_charged_when_they_are_back():
    old, new = b.gang("old", 1, queue="team", on="h", gpu=4), b.gang("new", 1, queue="team", gpu=4, **ON_H100)
    without_gpus = b.node("h", cpu=16, labels={LABEL: "H100"})
    world = World(without_gpus, b.queue("team", capability={H100: "4"}), old, config=configured())
    world.cycle()
    world.apply(NODES[0], new)
    assert world.cycle().reasons["new"].startswith("QueueLimit")
