"""Cached masks and scores equal those of the plain reference."""

import pytest

from testbed.builders import gang, node, pod
from tests.scheduler.placement.audit import AuditedWorld
from tests.scheduler.placement.dice import Dice
from tests.scheduler.placement.events import Events
from tests.scheduler.placement.reference.state import name


def probes(templates):
    """Pods that stay pending, as they name no group, and so can be asked about at any time."""
    return [pod(f"probe{number}", **template) for number, template in enumerate(templates)]


@pytest.mark.parametrize("seed", range(40))
def test_any_pod_sees_a_random_cluster_as_the_reference_does(seed):
    dice = Dice(seed)
    world = AuditedWorld(dice.arguments())
    events = Events(dice, world, node_count=12, fussiness=0.15)
    for _ in range(25):
        events.run_foreign_pod()
    for _ in range(4):
        events.terminate_pod()

    node_names = [name(each) for each in world.all("Node")]
    for probe in probes(dice.template(node_names, fussiness=0.25) for _ in range(30)):
        world.apply(probe)
        world.check(probe)

    assert world.seen["placeable"]


@pytest.mark.parametrize(("seed", "node_count"), [*((seed, 8) for seed in range(30)), (30, 70), (31, 70), (32, 90)])
def test_one_scheduler_keeps_to_the_reference_whatever_happens(seed, node_count):
    dice = Dice(seed)
    world = AuditedWorld(dice.arguments())
    events = Events(dice, world, node_count, fussiness=0.2)
    world.apply(waiting := probes(events.templates))

    for _ in range(30):
        for _ in range(dice.randint(1, 3)):
            events.any()
        if dice.chance(0.7):
            world.cycle()
        for probe in dice.sample(waiting, 2):
            world.check(probe)

    assert world.seen["bound"]


@pytest.mark.parametrize("seed", range(4))
def test_long_runs_of_equal_pods_go_where_the_reference_puts_them(seed):
    """Such runs are scored ahead: for some of the nodes, and for some pods on each."""
    dice = Dice(seed)
    world = AuditedWorld(dice.arguments() | {"binpack.weight": 5 * (seed % 2)})
    sizes = [{"cpu": dice.choice((4, 6, 24)), "memory": dice.choice(("16Gi", "50Gi"))} for _ in range(80)]
    world.apply([node(f"n{number}", **size) for number, size in enumerate(sizes)])
    usual, other = {"cpu": "1500m", "memory": "1Gi"}, {"cpu": "300m", "memory": "3Gi"}
    world.apply(probe := pod("probe", **usual))

    # A short run of other pods outdates some of the usual pod's scores, and a long one all of them.
    for number, (size, request) in enumerate([(90, usual), (5, other), (20, usual), (95, other), (20, usual)]):
        world.apply(gang(f"job{number}", size, min_member=size // 3, **request))
        world.cycle()
        world.check(probe)
        if request is usual:
            world.delete(dice.sample([each for each in world.all("Pod") if "nodeName" in each["spec"]], 3))

    assert world.seen["bound"] == 230


@pytest.mark.parametrize("seed", range(10))
def test_a_gang_that_is_rolled_back_leaves_no_trace(seed):
    dice = Dice(seed)
    world = AuditedWorld(dice.arguments())
    events = Events(dice, world, node_count=10, fussiness=0.2)
    world.apply(waiting := probes(events.templates))

    for number, template in enumerate(events.templates):
        # Its last pod fits no node.
        doomed = gang(f"doomed{number}", dice.randint(2, 12), **template)
        doomed[-1]["spec"]["containers"] = pod("huge", cpu=100)["spec"]["containers"]
        world.apply(doomed)
        events.submit_gang(size=2)
        world.cycle()
        world.check(waiting[number])
        world.delete(doomed)

    assert world.seen["rolled back"]
