"""Devices in the scheduler: gangs, queues, evictions, reservations and shared cards.

Which devices a claim may get is checked against references in `tests/cluster/devices`.
"""

import pytest

from testbed import builders as b, devices as d
from tests.scheduler.evicting import CLASSES, terminating
from tests.scheduler.harness import NOW, World, config, plan

HIGH, LOW = {"priorityClassName": "high"}, {"priorityClassName": "low"}
IS_FAST = f"{d.attribute('model')} == 'fast'"
FAST, SLOW = {"model": "fast"}, {"model": "slow"}


def configured(shares="capacity", actions="enqueue, allocate, preempt, reclaim", first=(), **sharing):
    arguments = {f"deviceshare.{name}": value for name, value in {"VGPUEnable": True, **sharing}.items()}
    second = ["predicates", {"name": "deviceshare", "arguments": arguments}, shares, "nodeorder"]
    return config(["priority", *first], ["gang"], second, actions=actions)


def machine(name, *models, **fields):
    devices = [d.device(f"gpu-{i}", model) for i, model in enumerate(models)]
    return [b.node(name, **fields), d.resource_slice(name, devices)]


def asking(name, size, *requests, **fields):
    return [d.claim_template(name, *requests), b.gang(name, size, cpu=1, claim_template=name, **fields)]


def holding(name, on, devices, **fields):
    """Builds a job of one running pod, and its claim."""
    group, pod = b.gang(name, 1, on=on, cpu=1, spec=d.claiming(name), meta={"uid": name}, **fields)
    return [group, pod, d.allocated_claim(name, on, [f"gpu-{i}" for i in devices], consumers=[pod])]


def given(world):
    pods = [pod for pod in world.cluster.pods.values() if pod.allocations]
    return {pod.name: [each.device.name for held in pod.allocations for each in held.results] for pod in pods}


def test_a_pod_that_takes_any_device_leaves_its_choosier_mate_the_one_that_it_needs():
    templates = [d.claim_template("any"), d.claim_template("fast", d.request("gpus", 1, IS_FAST))]
    pods = [b.pod("a", "job", cpu=2, claim_template="any"), b.pod("b", "job", cpu=1, claim_template="fast")]
    world = World(d.device_class(), machine("n", FAST, SLOW), templates, b.group("job", 2), pods)
    world.cycle()
    assert given(world) == {"a": ["gpu-1"], "b": ["gpu-0"]}


def test_a_node_with_the_first_alternative_is_preferred_to_an_emptier_one():
    request = d.first_available("gpus", best=d.exactly(1, IS_FAST), any=d.exactly())
    nodes = [machine("a", SLOW), machine("b", FAST, cpu=2)]
    assert plan(d.device_class(), nodes, asking("new", 1, request)).binds == {"new-0": "b"}


def test_a_waiting_job_is_told_how_many_of_its_devices_are_free():
    scene = [d.device_class(), machine("n", *[FAST] * 8), holding("old", "n", range(6))]
    reason = plan(scene, asking("new", 1, d.request("gpus", 8))).reasons["new"]
    assert reason.endswith("1 node short of devices of class gpu (at most 2 of 8 free on any one node)")


def test_a_preemptor_is_bound_only_once_the_claim_says_that_its_device_is_free():
    _, pod, claim = old = holding("old", "n", [0], group_fields=LOW)
    world = World(
        CLASSES, d.device_class(), machine("n", FAST), old, asking("new", 1, group_fields=HIGH), config=configured()
    )
    assert world.cycle().victims == ["old-0"]
    world.apply(terminating(pod, NOW + 30))
    world.delete(pod)
    outcome = world.cycle(after=1)
    assert (outcome.binds, outcome.victims, outcome.withdrawn) == ({}, [], [])
    assert world.cluster.nominations == {world.cluster.pods["default/new-0"]: "n"}
    world.apply(claim | {"status": {}})
    assert world.cycle(after=1).binds == {"new-0": "n"}


def test_a_pod_is_not_evicted_for_a_claim_that_somebody_else_keeps_too():
    _, _, claim = old = holding("old", "n", [0], group_fields=LOW)
    claim["status"]["reservedFor"].append({"resource": "pods", "name": "not-bound-yet", "uid": "other"})
    new = asking("new", 1, group_fields=HIGH)
    assert plan(CLASSES, d.device_class(), machine("n", FAST), old, new, config=configured()).victims == []


def test_a_nominated_pod_takes_the_devices_being_freed_and_leaves_the_idle_one():
    old = holding("old", "n", [1, 2], group_fields=LOW)
    world = World(CLASSES, d.device_class(), machine("n", *[FAST] * 3), old, config=configured())
    world.apply(asking("new", 1, d.request("gpus", 2), group_fields=HIGH))
    assert world.cycle().victims == ["old-0"]
    world.apply(asking("small", 1, group_fields=LOW))
    assert world.cycle(after=1).binds == {"small-0": "n"}


def test_a_general_class_does_not_get_round_the_quota_for_a_narrower_one():
    classes, queue = (
        [d.device_class(), d.device_class("fast", IS_FAST)],
        b.queue("team", capability={"deviceclass/fast": "1"}),
    )
    nodes = [machine("a", FAST, FAST), machine("b", SLOW, cpu=2)]
    assert sorted(plan(classes, queue, nodes, asking("two", 2, queue="team"), config=configured()).binds.values()) == [
        "a",
        "b",
    ]
    assert (
        plan(classes, queue, nodes, asking("three", 3, queue="team"), config=configured())
        .reasons["three"]
        .startswith("QueueLimit")
    )


@pytest.mark.parametrize(("share", "victims"), [(1, []), (2, ["old-0"])])
def test_a_claim_for_all_reclaims_only_with_a_right_to_all_that_it_gets(share, victims):
    queues = [
        b.queue("ours", deserved={"deviceclass/gpu": str(share)}),
        b.queue("theirs", deserved={"deviceclass/gpu": "0"}),
    ]
    nodes = [machine("a", FAST, FAST), machine("small", FAST, spec={"unschedulable": True})]
    jobs = [holding("old", "a", [0, 1], queue="theirs"), asking("new", 1, d.request("gpus", "All"), queue="ours")]
    assert plan(d.device_class(), queues, nodes, jobs, config=configured()).victims == victims


@pytest.mark.parametrize("plain", [[], [b.node("other", gpu=1, spec={"unschedulable": True})]], ids=["alone", "mixed"])
def test_gpus_that_a_class_serves_are_reclaimed_like_any_others(plain):
    scene = [d.device_class(extendedResourceName=b.GPU), machine("n", FAST, FAST), plain, b.queue("x"), b.queue("y")]
    jobs = [b.gang("old", 2, min_member=1, on="n", queue="x", gpu=1), b.gang("new", 1, queue="y", gpu=1)]
    assert len(plan(scene, jobs, config=configured("proportion")).victims) == 1


def test_a_reservation_keeps_freed_devices_from_a_job_that_would_outlast_it():
    def runs_for(runtime):
        return {"annotations": {"lahar.sh/runtime": runtime}}

    scene = [d.device_class(), machine("n", FAST, FAST), holding("old", "n", [0], group_fields=runs_for("4h"))]
    big = asking("big", 1, d.request("gpus", 2), group_fields=HIGH)
    small = [asking("long", 1, group_fields=runs_for("99h")), asking("quick", 1, group_fields=runs_for("1m"))]
    world = World(CLASSES, scene, big, small, config=configured(actions="enqueue, allocate", first=["reservation"]))
    world.cluster.pods["default/old-0"].scheduled = NOW
    outcome = world.cycle()
    assert outcome.started == ["quick"]
    assert outcome.reasons["big"].startswith("Reserved")


def test_in_a_live_cluster_a_pod_waits_for_its_claim_to_be_made():
    world = World(d.device_class(), machine("n", FAST), asking("new", 1, meta={"uid": "u"}))
    world.cluster.devices.awaits_claims = True
    assert world.cycle().reasons["new"].endswith("has yet to be made from the template new")


def test_a_flood_of_selectors_is_read_over_several_cycles_and_another_namespace_does_not_wait(monkeypatch):
    monkeypatch.setattr("lahar.cluster.devices.ledger._EVALUATIONS_FOR_A_CYCLE", 20)
    gpus = [d.device(f"gpu-{i}", {"uuid": str(i)}) for i in range(9)]
    world = World(d.device_class(), b.node("n"), d.resource_slice("n", gpus))
    world.cluster.devices.awaits_claims = True
    for i, namespace in enumerate(["flood"] * 8 + ["other"]):
        request = d.request("gpus", 1, f"{d.attribute('uuid')} == '{i}'")
        world.apply(d.resource_claim(f"c{i}", request, namespace=namespace))
        world.apply(b.gang(f"job{i}", 1, namespace=namespace, cpu=1, spec=d.claiming(f"c{i}")))
    started = [outcome.started for outcome in world.settle()]
    assert "other/job8" in started[0]
    assert len(started[0]) < 9 == sum(map(len, started))


def test_a_cluster_without_devices_never_looks_at_any():
    world = World(b.node("n", gpu=8), b.gang("job", 2, gpu=1))
    world.cycle()
    assert not world.cluster.devices.is_in_use
    assert not any(pod.allocators for pod in world.cluster.pods.values())


@pytest.mark.parametrize(("policy", "card"), [("binpack", "GPU-n-1"), ("spread", "GPU-n-0"), ("", "GPU-n-2")])
def test_the_policy_chooses_the_card(policy, card):
    scene = [d.vgpu_node("n", 3), d.vgpu_pod("old", on="n", cards=[1]), b.gang("new", 1, **d.vgpu(memory=1000))]
    world = World(scene, config=configured(SchedulePolicy=policy))
    world.cycle()
    assert given(world)["new-0"] == [card]


@pytest.mark.parametrize(("policy", "node"), [("binpack", "b"), ("spread", "a")])
def test_with_a_weight_the_policy_chooses_the_node_too(policy, node):
    nodes = [
        d.vgpu_node("a", 1, cpu=64 if policy == "binpack" else 2),
        d.vgpu_node("b", 1, cpu=2 if policy == "binpack" else 64),
    ]
    scene = [nodes, d.vgpu_pod("old", on="b"), b.gang("new", 1, cpu=1, **d.vgpu(memory=1000))]
    assert plan(scene, config=configured(SchedulePolicy=policy, ScheduleWeight=10)).binds == {"new-0": node}


@pytest.mark.parametrize(
    "apart", [{"labels": {"kind": "train"}}, {"annotations": {"volcano.sh/vgpu-podgroup-policy": "spread"}}]
)
def test_pods_that_must_not_share_a_card_get_one_each_or_wait(apart):
    layout = configured(SchedulePolicy="binpack", GPUExclusiveRules=[{"kind": "train"}])
    world = World(d.vgpu_node("n", 2), b.gang("new", 3, min_member=1, **apart, **d.vgpu(memory=1000)), config=layout)
    world.cycle()
    assert sorted(given(world).values()) == [["GPU-n-0"], ["GPU-n-1"]]


def test_a_queue_is_charged_the_memory_that_was_assigned_on_every_card():
    world = World(d.vgpu_node("n", 2), b.gang("new", 1, **d.vgpu(2, percentage=50, cores=10)), config=configured())
    world.cycle()
    held = world.cluster.queues["default"].allocated
    assert [held[f"volcano.sh/vgpu-{name}"] for name in ("number", "memory", "cores")] == [2, 16_000, 20]


@pytest.mark.parametrize("written", ["GPU-n-0,NVIDIA,1,0:", "nonsense", "GPU-elsewhere,NVIDIA,12000,0:"])
def test_a_tenant_frees_no_memory_by_editing_the_annotation_of_its_share(written):
    old = d.vgpu_pod("old", on="n", memory=12_000, annotations={"volcano.sh/vgpu-ids-new": written})
    node = d.vgpu_node("n", 1, **{"volcano.sh/vgpu-memory": 99_000})
    assert plan(node, old, b.gang("new", 1, **d.vgpu(memory=5000)), config=configured()).binds == {}


def test_without_the_plugin_a_pod_that_wants_a_card_says_what_is_missing():
    reason = plan(d.vgpu_node("n"), b.gang("new", 1, **d.vgpu())).reasons["new"]
    assert reason.endswith("which takes the plugin deviceshare with deviceshare.VGPUEnable")


@pytest.mark.parametrize(("cards", "sizes"), [(3, [(2, 8000)] * 3), (2, [(1, mib) for mib in (7000, 5000, 4000)] * 2)])
def test_a_gang_starts_if_any_choice_of_cards_holds_it(cards, sizes):
    pods = [b.pod(f"p{i}", "job", **d.vgpu(number, memory=mib)) for i, (number, mib) in enumerate(sorted(sizes)[::-1])]
    assert plan(d.vgpu_node("n", cards), b.group("job", len(pods)), pods, config=configured()).started == ["job"]


def test_nominations_that_hold_only_with_one_choice_of_cards_survive_a_restart():
    nominated = {"nominatedNodeName": "n"}
    new = b.gang("new", 3, group_fields={"phase": "Inqueue"}, status=nominated, **d.vgpu(2, memory=8000))
    old = terminating(d.vgpu_pod("old", on="n", cards=[0, 1, 2], memory=16_000), NOW + 30)
    outcome = plan(d.vgpu_node("n", 3), old, new, config=configured(actions="preempt"))
    assert (len(outcome.nominated), outcome.cleared) == (3, [])


def test_on_a_mixed_node_a_pod_gets_a_device_of_the_class_in_which_its_queue_has_room():
    classes, queue = (
        [d.device_class(), d.device_class("fast", IS_FAST)],
        b.queue("team", capability={"deviceclass/fast": "0"}),
    )
    world = World(classes, queue, machine("n", FAST, SLOW), asking("new", 1, queue="team"), config=configured())
    world.cycle()
    assert given(world) == {"new-0": ["gpu-1"]}


def test_a_nominated_pod_does_not_pass_a_limit_by_taking_other_devices_that_come_free_first():
    classes, queue = (
        [d.device_class(), d.device_class("fast", IS_FAST)],
        b.queue("team", capability={"deviceclass/fast": "0"}),
    )
    other, old = holding("other", "n", [0]), holding("old", "n", [1], queue="team", group_fields=LOW)
    new = asking("new", 1, queue="team", group_fields=HIGH)
    world = World(CLASSES, classes, queue, machine("n", FAST, SLOW), other, old, new, config=configured())
    assert world.cycle().victims == ["old-0"]
    world.apply(terminating(old[1], NOW + 30))
    world.delete(other)
    outcome = world.cycle(after=1)
    assert (outcome.binds, outcome.cleared) == ({}, [])


def test_a_gang_reclaims_for_the_one_claim_that_all_its_pods_share():
    old = [holding(f"old{i}", "n", [i], queue="x") for i in range(2)]
    new = [d.resource_claim("model"), b.gang("new", 2, queue="y", cpu=1, spec=d.claiming("model"))]
    scene = [d.device_class(), machine("n", FAST, FAST), b.queue("x"), b.queue("y"), old, new]
    assert len(plan(scene, config=configured("proportion")).victims) == 1


def test_a_pod_that_cannot_be_evicted_may_not_join_a_claim_on_borrowed_devices():
    queues = [
        b.queue("ours", deserved={"deviceclass/gpu": "0", "cpu": "9"}),
        b.queue("owner", deserved={"deviceclass/gpu": "1"}),
    ]
    joiner = b.gang(
        "new", 1, queue="ours", cpu=1, spec=d.claiming("old"), annotations={"volcano.sh/preemptable": "false"}
    )
    scene = [d.device_class(), machine("n", FAST), queues, holding("old", "n", [0], queue="ours"), joiner]
    assert "may not borrow" in plan(scene, config=configured()).reasons["new"]


def test_a_shared_claim_counts_once_in_each_queue_that_uses_it():
    jobs = [b.gang(name, 2, queue=name, cpu=1, spec=d.claiming("model")) for name in "xy"]
    world = World(d.device_class(), machine("n", FAST), d.resource_claim("model"), b.queue("x"), b.queue("y"), jobs)
    world.cycle()
    assert [world.cluster.queues[name].allocated["deviceclass/gpu"] for name in "xy"] == [1, 1]


def test_a_limit_on_a_capacity_counts_all_that_a_whole_device_has():
    scene = [d.device_class(), b.node("n"), d.resource_slice("n", d.gpus(2, capacity={"memory": "80Gi"}))]
    queue, job = (
        b.queue("team", capability={"memory.deviceclass/gpu": "100Gi"}),
        asking("new", 2, min_member=1, queue="team"),
    )
    assert list(plan(scene, queue, job, config=configured()).binds) == ["new-0"]


def test_a_pod_that_makes_way_for_its_mate_stays_off_a_class_in_which_its_queue_has_no_room():
    classes = [d.device_class(), d.device_class("fast", IS_FAST)]
    queue = b.queue("team", capability={"deviceclass/fast": "0"})
    templates = [d.claim_template("any"), d.claim_template("slow", d.request("gpus", 1, f"!({IS_FAST})"))]
    pods = [b.pod("a", "job", cpu=2, claim_template="any"), b.pod("b", "job", cpu=1, claim_template="slow")]
    scene = [classes, queue, machine("n", SLOW, SLOW, FAST), templates, b.group("job", 2, queue="team"), pods]
    assert sorted(plan(scene, config=configured()).binds) == ["a", "b"]
