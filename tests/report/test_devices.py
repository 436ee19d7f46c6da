"""What `plan`, `queues` and `explain` say of resource claims and shared GPUs."""

import json

import pytest

from lahar.testing import claim_template, device_class, gang, node, priority_class, queue, resource_slice
from testbed.builders import CONTROLLED, manifest
from tests.commands import dump, printed
from tests.explanation.runner import Runner, ago, applied
from tests.explanation.scenes import offered
from tests.scheduler.harness import config

DRIVER = "gpu.nvidia.com"
CLUSTER = [
    [[node(name), resource_slice(name, 4)] for name in "ab"],
    device_class("gpu"),
    [claim_template(f"gpus-{count}", "gpu", count=count) for count in range(1, 5)],
]
CARDS = {"volcano.sh/node-vgpu-register": "GPU-0,10,16000,NVIDIA-T4,true,hami-core:"}
CARD_NODE = node(
    "t4",
    annotations=CARDS,
    **{"volcano.sh/vgpu-number": 10, "volcano.sh/vgpu-memory": 16000, "volcano.sh/vgpu-cores": 100},
)
SHARING = config(["gang"], ["predicates", {"name": "deviceshare", "arguments": {"deviceshare.VGPUEnable": True}}])


@pytest.fixture
def runner(tmp_path):
    return Runner(tmp_path)


def holder(name, on, devices, *, hours=None, **each):
    """A running job of one pod, and the claim that was made for it from a template."""
    pod, claim, template = f"{name}-0", f"{name}-0-devices", claim_template("", "gpu", count=len(devices))
    status = {"startTime": ago(1), "resourceClaimStatuses": [{"name": "devices", "resourceClaimName": claim}]}
    fields = each.pop("group_fields", {}) | ({"annotations": {"lahar.sh/runtime": f"{hours}h"}} if hours else {})
    meta = CONTROLLED | {"uid": pod}
    job = gang(
        name, 1, on=on, claim_template=f"gpus-{len(devices)}", status=status, meta=meta, group_fields=fields, **each
    )
    results = [{"request": "main", "driver": DRIVER, "pool": on, "device": f"gpu-{i}"} for i in devices]
    terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [on]}]}]
    allocation = {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": terms}}
    owner = {"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": pod, "uid": pod, "controller": True}]}
    fields = {"spec": template["spec"]["spec"], "status": {"allocation": allocation}}
    return [job, manifest("resource.k8s.io/v1", "ResourceClaim", claim, meta=owner, **fields)]


def test_a_bind_names_the_devices_of_a_claim_and_the_card_of_a_share(runner):
    jobs = [holder("old", "a", [0, 2]), holder("older", "b", [0, 1, 2]), gang("pair", 1, claim_template="gpus-2")]
    jobs += [gang("share", 1, **{"volcano.sh/vgpu-memory": 4000}), gang("plain", 1, cpu=1)]
    binds = runner.plan(CLUSTER, CARD_NODE, jobs, config=SHARING)["binds"]
    assert {each["pod"]: sorted(each["devices"]) for each in binds} == {
        "default/pair-0": [f"{DRIVER}/a/gpu-1", f"{DRIVER}/a/gpu-3"],
        "default/share-0": ["GPU-0"],
        "default/plain-0": [],
    }


def test_a_drained_pod_gives_up_its_claim_and_gets_a_new_one_elsewhere():
    given = dump(CLUSTER, holder("moves", "a", [0, 1]), holder("stays", "b", [0, 3]))
    [bind] = json.loads(printed("plan", "-", "--without-node=a", "-o", "json", given=given))["binds"]
    assert (bind["node"], sorted(bind["devices"])) == ("b", [f"{DRIVER}/b/gpu-1", f"{DRIVER}/b/gpu-2"])


def test_a_hand_written_claim_is_freed_by_evicting_its_pod(runner):
    running = [
        holder("old", "a", range(4)),
        holder("guarded", "b", range(4), group_fields={"priorityClassName": "high"}),
    ]
    urgent = gang("urgent", 1, claim_template="gpus-1", group_fields={"priorityClassName": "high"})
    preempting = config(["priority"], ["gang", "predicates"], actions="enqueue, allocate, preempt")
    plan = runner.plan(CLUSTER, priority_class("high", 9), running, urgent, config=preempting)
    assert [each["pod"] for each in plan["evictions"]] == ["default/old-0"]


def test_an_explanation_counts_the_devices_and_knows_when_they_come_free(runner):
    running = [holder("soon", "a", [0, 1], hours=3), holder("late", "b", [0, 1], hours=9)]
    rows = runner.rows("mine", CLUSTER, running, gang("mine", 1, claim_template="gpus-3"))
    assert "at most 2 of 3 free on any one node" in rows[""]
    assert "with 4 deviceclass/gpu free: enough in all, but in pieces" in rows["Nodes"]
    assert rows["Held"].startswith("4 deviceclass/gpu on the 2 nodes that it could use")
    assert rows["Ever"].startswith("yes")
    assert rows["Start"].startswith("in about 2h,")


def test_an_offered_limit_on_a_class_starts_the_job(runner):
    scene = [CLUSTER, queue(capability={"deviceclass/gpu": 3}), holder("old", "a", [0, 1])]
    scene.append(gang("mine", 1, claim_template="gpus-3"))
    answer = runner.json("mine", scene)
    assert offered(answer) == [["Raise the deviceclass/gpu capability of queue default from 3 to 5"]]
    assert len(runner.plan(applied(answer["changes"][0]["steps"], scene, None)[0])["binds"]) == 1


def test_an_offered_share_is_of_the_class_that_the_queues_state(runner):
    queues = [queue(name, deserved={"deviceclass/gpu": gpus}) for name, gpus in (("theirs", 8), ("ours", 1))]
    running = [holder(f"on-{name}", name, range(4), queue="theirs") for name in "ab"]
    scene = [CLUSTER, device_class("any"), queues, running, gang("mine", 1, queue="ours", claim_template="gpus-1")]
    reclaiming = config(["gang"], ["predicates", "capacity"], actions="enqueue, allocate, reclaim")
    [[step]] = offered(runner.json("mine", scene, config=reclaiming))
    assert step.startswith("Lower the deviceclass/gpu deserved share of queue theirs from 8")


def test_of_many_classes_the_tables_keep_those_that_have_a_limit():
    classes = [device_class(f"class-{number}") for number in range(9)]
    limits = {"deviceclass/class-8": 6, "memory.deviceclass/gpu": "40Gi"}
    given = dump(CLUSTER, classes, queue(capability=limits), holder("old", "a", [0, 1]))
    table = " ".join(printed("queues", "-", given=given).split())
    assert "deviceclass/class-8 2 2 - 6" in table
    assert "40Gi" in table
    assert "6 more of classes" in table
    assert len(json.loads(printed("queues", "-", "-o", "json", given=given))["queues"][0]["used"]) > len(classes)
    assert "2 of 4 deviceclass/class-8" in printed("plan", "-", "-o", "html", given=given)
