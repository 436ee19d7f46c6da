"""Replays with fractions of GPUs, and on nodes whose devices are given by name."""

import json
import random

import pytest

from lahar.manifests import InputError
from lahar.testing import claim_template, device_class, gang, node, queue, resource_slice
from testbed.builders import GPU, manifest
from tests.commands import dump, lahar
from tests.report.test_devices import CARD_NODE, CLUSTER, SHARING, holder
from tests.scheduler.harness import config
from tests.simulation.replays import job, replay, scenario_of, waits

SERVED = device_class("served", extendedResourceName=GPU)
VGPU = {"name": "deviceshare", "arguments": {"deviceshare.VGPUEnable": True}}


def written(name, arrival, duration, pods=1, **each):
    times = {"lahar.sh/arrival": str(arrival), "lahar.sh/duration": str(duration)}
    return gang(name, pods, group_fields={"annotations": times}, **each)


def test_fractions_share_a_card_and_a_whole_gpu_waits_for_an_empty_one():
    jobs = [job("a", 0, 100, gpus=0.5), job("b", 0, 100, gpus="2.5E-01"), job("c", 0, 100, gpus="0,30")]
    run = replay(jobs, job("whole", 150, 100, gpus=1), CARD_NODE, config=SHARING)
    assert waits(run) == {"a": 0, "b": 0, "c": 100, "whole": 50}
    assert (run.resource, run.capacity) == (GPU, 1)
    assert run.utilization == pytest.approx((50 + 25 + 30 + 100) / 300)


def test_added_nodes_get_cards_and_the_configuration_its_plugin(tmp_path):
    (trace := tmp_path / "jobs.csv").write_text("arrival,duration,pods,gpus\n0,60,8,0.5\n0,60,1,4\n")
    done = lahar("simulate", trace, "-", "--nodes=1", "-o", "json", given=dump(queue(capability={GPU: 2})))
    [run] = json.loads(done.stdout)["runs"]
    assert (run["finishedJobs"], run["maxWaitSeconds"], run["utilization"]) == (2, 0, 1)
    assert "deviceshare.VGPUEnable is turned on" in done.stderr
    assert "Queue default: nvidia.com/gpu does not count jobs on vGPU cards" in done.stderr


def test_among_both_kinds_of_node_each_job_gets_its_own_and_both_are_measured():
    jobs = [job("half", 0, 10, gpus=0.5), job("whole", 0, 10, gpus=3)]
    run = replay(jobs, CARD_NODE, node("plain", gpu=3), config=SHARING)
    assert (run.capacity, run.utilization) == (4, pytest.approx(3.5 / 4))


@pytest.mark.parametrize(
    ("gpus", "nodes", "cause"),
    [
        (0.125, CARD_NODE, "from 0.01 to 0.99, with at most two decimals"),
        (1.5, CARD_NODE, "a share of one GPU"),
        (0.5, node("plain", gpu=8), "job a asks for a fraction of a GPU, and no node has vGPU cards"),
        (0.5, [CLUSTER, SERVED], "no node has vGPU cards"),
    ],
)
def test_a_fraction_is_never_rounded(gpus, nodes, cause):
    with pytest.raises(InputError, match=cause):
        scenario_of(job("a", 0, 1, gpus=gpus), nodes)


def test_claims_and_whole_gpus_draw_on_the_same_devices():
    claiming = written("claims", 0, 100, pods=2, claim_template="gpus-3")
    run = replay(CLUSTER, SERVED, claiming, job("fits", 10, 90, gpus=1), job("waits", 10, 100, gpus=2))
    assert waits(run) == {"claims": 0, "fits": 0, "waits": 90}
    assert (run.resource, run.utilization) == (GPU, pytest.approx((600 + 90 + 200) / (8 * 200)))


def test_the_claim_of_a_job_that_ran_from_the_start_is_freed_when_it_ends():
    running = [holder(name, name, range(4), hours=hours) for name, hours in (("a", 2), ("b", 5))]
    run = replay(CLUSTER, running, written("next", 0, 3600, claim_template="gpus-4"))
    assert (waits(run), run.resource) == ({"next": 7200}, "deviceclass/gpu")
    assert run.utilization == pytest.approx((2 + 1 + 5) / 10)


def test_a_shared_claim_counts_once_and_is_freed_by_its_last_pod():
    spec = claim_template("", "gpu", count=4)["spec"]["spec"]
    claim = manifest("resource.k8s.io/v1", "ResourceClaim", "ours", spec=spec)
    sharing = {"spec": {"resourceClaims": [{"name": "gpus", "resourceClaimName": "ours"}]}}
    jobs = [written("first", 0, 50, pods=2, **sharing), written("second", 10, 90, **sharing)]
    nodes = [node("a"), resource_slice("a", 4), device_class("gpu"), claim_template("one", "gpu")]
    run = replay(nodes, claim, jobs, written("next", 20, 100, claim_template="one"))
    assert waits(run) == {"first": 0, "second": 0, "next": 80}
    assert run.utilization == pytest.approx((400 + 100) / 800)


def test_a_share_of_a_device_s_capacity_counts_as_that_part():
    devices = resource_slice("a", 1, allowMultipleAllocations=True, capacity={"memory": {"value": "80Gi"}})
    quarter = claim_template("quarter", "gpu", capacity={"requests": {"memory": "20Gi"}})
    run = replay(node("a"), devices, device_class("gpu"), quarter, written("three", 0, 10, 3, claim_template="quarter"))
    assert run.utilization == pytest.approx(0.75)


def replays_on_one_node(actions):
    """Replays one busy trace on plain GPUs, on devices that a class serves, and on cards."""
    rng = random.Random(0)
    jobs = [
        job(f"j{i:02}", i * 40, (length := rng.randint(50, 400)), estimate=length, priority=rng.choice([0, 0, 5]))
        | {"pods": rng.randint(1, 2), "gpus": rng.choice([1, 2, 4])}
        for i in range(25)
    ]
    layout = config(["priority"], ["gang", "reservation", "predicates", VGPU], actions=actions)
    listed = "".join(f"GPU-{i},10,100,T4,true,hami-core:" for i in range(8))
    room = {"volcano.sh/vgpu-number": 80, "volcano.sh/vgpu-memory": 800, "volcano.sh/vgpu-cores": 800}
    return (
        replay(jobs, nodes, config=layout)
        for nodes in (
            node("a", gpu=8),
            [node("a"), resource_slice("a", 8), SERVED],
            node("a", annotations={"volcano.sh/node-vgpu-register": listed}, **room),
        )
    )


def test_under_reservations_devices_and_cards_are_used_as_plain_gpus_are():
    plain, *others = replays_on_one_node("enqueue, allocate")
    for run in others:
        assert (waits(run), run.utilization) == (waits(plain), pytest.approx(plain.utilization))


def test_a_victim_s_devices_count_as_lost_work_and_then_as_free():
    for run in replays_on_one_node("enqueue, allocate, preempt"):
        assert (len(run.finished), run.evictions > 0) == (25, True)
        worked = sum(each.size * each.duration for each in run.finished)
        # What remains was held by victims, of 1 to 4 GPUs each, in their grace periods of 30 s.
        in_grace = round(run.utilization * run.capacity * run.seconds - worked - run.work_lost)
        assert 30 * run.evictions <= in_grace <= 4 * 30 * run.evictions
