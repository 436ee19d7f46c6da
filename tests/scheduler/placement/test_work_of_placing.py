"""Placing a pod costs no Python step for each node or volume, however much the pods differ. These count work."""

import tracemalloc

import pytest

from testbed.builders import HOSTNAME, apart, gang, node, pod_term, spread
from testbed.storage import ZONE, capacity, claim, csi_driver, local_class, storage_class, using, volume
from tests.scheduler.harness import World
from tests.scheduler.test_work_in_a_mess import calls_of


def nodes(count, **fields):
    return [node(f"n{i:03}", gpu=8, labels={ZONE: f"z{i % 4}"}, **fields) for i in range(count)]


def odd_jobs(count, **fields):
    return [gang(f"g{i}", 1, cpu=f"{100 + i}m", gpu=1, **fields) for i in range(count)]


def test_a_pinned_pod_is_scored_only_on_its_node():
    pinned = [gang(f"g{i}", 1, gpu=1, spec={"nodeSelector": {HOSTNAME: f"n{i:03}"}}) for i in range(50)]
    world = World(nodes(100), pinned)
    assert len(world.cycle().started) == 50
    assert world.scheduler.work.nodes_scored == 50


def test_a_new_size_is_scored_only_on_the_few_nodes_that_have_room():
    running = [gang(f"runs-{i}", 1, gpu=8, on=f"n{i:03}") for i in range(95)]
    world = World(nodes(100), running, odd_jobs(20))
    assert len(world.cycle().started) == 20
    assert world.scheduler.work.nodes_scored <= 20 * 5


@pytest.mark.parametrize("step", ["Shape.tolerates", "_image_scores"])
def test_sizes_share_the_rules_that_do_not_read_a_size(step):
    tainted = [
        node(f"t{i}", gpu=8) | {"spec": {"taints": [{"key": f"k{i}", "effect": "NoSchedule"}]}} for i in range(9)
    ]
    few, many = (calls_of(World(nodes(10), tainted, odd_jobs(count)).cycle, step) for count in (10, 50))
    # Each size still asks whether it tolerates a node that is not Ready.
    assert 0 < many <= few + (40 if step == "Shape.tolerates" else 0)


def test_scores_are_worked_out_ahead_although_each_pod_is_sent_to_another_zone():
    jobs = [f"g{i}" for i in range(100)]
    rules = {job: apart(pod_term(job=job)) | spread(ZONE, job=job) for job in jobs}
    gangs = [gang(job, 4, gpu=1, labels={"job": job}, spec=rules[job]) for job in jobs]
    world = World([node(f"n{i:03}", gpu=8, labels={ZONE: f"z{i // 100}"}) for i in range(400)], gangs)
    assert 0 < calls_of(world.cycle, "Ranking._look_ahead") < 20


def local_disks(count):
    return [local_class(), *[volume(f"v{i}", 100 + i, on=f"n{i:03}") for i in range(count)]]


def local_and_zonal_disks(count):
    return [*local_disks(count), *[volume(f"w{i}", 100 + i, zone=f"z{i % 4}") for i in range(4 * count)]]


def published_capacities(count):
    topologies = ({"matchLabels": {HOSTNAME: f"n{i:03}"}} for i in range(count))
    capacities = [capacity("local", str(i), 500 + i, nodeTopology=each) for i, each in enumerate(topologies)]
    return [storage_class("local"), csi_driver(storageCapacity=True), *capacities]


def claiming(sizes):
    return [[claim(f"c{size}", size), gang(f"g{size}", 1, gpu=1, spec=using(f"c{size}"))] for size in sizes]


@pytest.mark.parametrize("storage", [local_disks, local_and_zonal_disks, published_capacities])
def test_a_claim_of_a_new_size_costs_no_more_steps_among_more_volumes(storage):
    def calls(count):
        world = World(nodes(count), storage(count), claiming([1]))
        world.cycle()
        world.apply(claiming(range(2, 12)))
        steps = calls_of(lambda: list(world.scheduler.cycle(world.cluster, world.now)))
        assert all(each.node for each in world.cluster.pods.values())
        return steps

    assert calls(200) < 1.1 * calls(50)


def test_nodes_with_disks_of_their_own_do_not_each_list_the_volumes_of_their_zone():
    def peak(count):
        world = World(nodes(count), local_and_zonal_disks(count), claiming([1]))
        tracemalloc.start()
        try:
            assert world.cycle().started == ["g1"]
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(600) < 6 * peak(150)
