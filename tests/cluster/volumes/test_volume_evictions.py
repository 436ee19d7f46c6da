"""Preemption and held room go by volumes too."""

import pytest

from testbed.builders import gang, node, pod, priority_class
from testbed.storage import ONE_POD, bound, claim, csi_node, gang_with_claims, local_class, storage_class, using, volume
from tests.scheduler.harness import World, config

PREEMPTING = config(["gang"], ["priority", "predicates"], actions="enqueue, allocate, preempt")
HIGH = {"priorityClassName": "high"}
NODES = [node(name, gpu=1) for name in ("n1", "n2", "n3")]
FULL = [gang(f"low-{name}", 1, on=name, gpu=1) for name in ("n1", "n2", "n3")]


def world_of(*manifests):
    return World(priority_class("high", 10), priority_class("mid", 5), local_class(), *manifests, config=PREEMPTING)


def urgent(*claims, size=1, **request):
    return gang("urgent", size, group_fields=HIGH, spec=using(*claims), **request)


@pytest.mark.parametrize(
    ("storage", "victims"),
    [
        (bound("c", on="n2"), ["low-n2-0"]),
        ([claim("c"), volume("v", on="n3")], ["low-n3-0"]),
        ([storage_class("made"), claim("c", of="made", selected="n2")], ["low-n2-0"]),
        ([bound("c"), csi_node("n1", 0)], ["low-n2-0"]),
        (bound("c", on="elsewhere"), []),
        ([claim("c")], []),
        ([], []),
    ],
)
def test_victims_are_taken_only_where_the_volume_can_be(storage, victims):
    assert world_of(NODES, FULL, storage, urgent("c", gpu=1)).cycle().victims == victims


def test_nothing_is_evicted_for_a_gang_with_too_few_volumes():
    world = world_of(NODES, FULL, volume("v"), gang_with_claims("urgent", 2, group_fields=HIGH, gpu=1))
    assert world.cycle().victims == []
    world.apply(volume("w", on="n3"))
    assert world.cycle().victims == ["low-n1-0", "low-n3-0"]


def test_a_hold_keeps_its_volume_and_binds_it_only_once_the_victim_has_gone():
    world = world_of(NODES[0], FULL[0], volume("v"), claim("c"), urgent("c", gpu=1))
    assert world.cycle().victims == ["low-n1-0"]
    world.apply(gang_with_claims("small", 1, cpu=1))
    assert [(each.started, each.claims) for each in world.settle()] == [([], {})] * 2
    world.delete(FULL[0])
    outcome = world.cycle()
    assert (outcome.started, outcome.claims["default/c"].target) == (["urgent"], "v")


def test_victims_are_reprieved_when_the_preemptors_volume_goes():
    world = world_of(NODES[0], FULL[0], volume("v"), claim("c"), urgent("c", gpu=1))
    assert world.cycle().victims == ["low-n1-0"]
    world.delete(volume("v"))
    assert world.cycle().withdrawn == ["low-n1-0"]


def test_an_attach_slot_is_freed_by_the_fewest_pods_that_alone_use_a_volume():
    holders = {"a": "shared", "b": "shared", "c": "own"}
    running = [gang(name, 1, on="n", cpu=1, spec=using(each)) for name, each in holders.items()]
    storage = [csi_node("n", 2), *map(bound, ("shared", "own", "new"))]
    world = world_of(node("n"), storage, running, gang("idle", 1, on="n", cpu=1), urgent("new", cpu=1))
    assert world.cycle().victims == ["c-0"]
    assert world.cycle().started == []
    world.delete(running[2])
    assert world.cycle().started == ["urgent"]


def test_the_holder_of_a_read_write_once_pod_claim_goes_wherever_it_runs():
    holder = gang("holder", 1, on="n3", cpu=1, spec=using("c"))
    outcome = world_of(NODES[0], node("n3"), bound("c", modes=[ONE_POD]), holder, urgent("c", gpu=1)).cycle()
    assert (outcome.victims, outcome.nominated) == (["holder-0"], {"urgent-0": "n1"})


def test_after_a_restart_a_gang_that_waited_for_its_volume_has_its_node_before_an_older_job():
    made = [storage_class("made"), claim("c", of="made", selected="n1")]
    group, _ = gang("waited", 1, group_fields={"phase": "Inqueue"})
    waited = pod("waited-0", "waited", gpu=1, spec=using("c"), status={"nominatedNodeName": "n1"})
    outcome = world_of(NODES[0], made, gang("older", 1, gpu=1), group, waited).cycle()
    assert (outcome.binds, list(outcome.claims)) == ({"waited-0": "n1"}, ["default/c"])
