"""Each thing that can help a job which has fallen asleep wakes it at once, and not at the next audit."""

import pytest

from testbed.builders import gang, group, node, pod, priority_class, quantities, queue
from tests.scheduler.evicting import terminating
from tests.scheduler.harness import NOW, World, config

FULL = [node("n1", gpu=10), gang("running", 1, on="n1", gpu=10)]


def after_a_second_look(*manifests, **options):
    """A job falls asleep when it is refused a second time."""
    world = World(*manifests, **options)
    world.settle()
    world.cluster.touch(None)
    world.settle()
    return world


def asleep(*manifests, **options):
    world = after_a_second_look(*manifests, **options)
    assert any(map(world.inspect().is_asleep, world.cluster.jobs.values()))
    return world


@pytest.mark.parametrize(
    "limit", [{"state": "Closed"}, {"capability": quantities(gpu=1)}], ids=["reopened", "capability raised"]
)
def test_a_change_to_its_queue(limit):
    world = asleep(node("n1", gpu=2), queue(**limit), gang("g", 2, gpu=1))
    world.apply(queue())
    assert world.cycle().started == ["g"]


def test_an_admitted_job_that_is_owed_less_as_its_pods_are_gated():
    groups = [group(name, minResources=quantities(gpu=2)) for name in "ab"]
    world = asleep(FULL, groups, config=config(["overcommit"]))
    world.apply(pod("a-0", "a", gpu=2, spec={"schedulingGates": [{"name": "example.com/wait"}]}))
    assert world.cycle().phases["b"] == "Inqueue"


def test_a_start_on_a_cordoned_node_which_adds_to_the_cluster():
    cordoned = node("n2", gpu=10, spec={"unschedulable": True})
    world = asleep(FULL, cordoned, group("g", minResources=quantities(gpu=4)), config=config(["overcommit"]))
    world.apply(gang("tolerant", 1, gpu=10, spec={"tolerations": [{"operator": "Exists"}]}))
    world.settle()
    assert world.shown(lambda job: job.phase)["g"] == "Inqueue"


def test_a_job_does_not_fall_asleep_for_room_that_is_only_promised():
    leaving = terminating(pod("leaving", on="n1", gpu=4), NOW + 30)
    world = after_a_second_look(node("n1", gpu=8, pods=2), leaving, gang("large", 2, gpu=4), gang("best-effort", 1))
    assert world.shown(lambda job: job.reason.code) == {"large": "WaitingForRoom", "best-effort": "NoNodeFits"}
    # It takes room that the large job needs, so that is promised nothing now.
    world.apply(priority_class("high", 1), gang("urgent", 1, gpu=4, group_fields={"priorityClassName": "high"}))
    assert world.cycle().nominated == {"best-effort-0": "n1"}
