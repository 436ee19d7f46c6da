"""A rack-bound gang reserves one rack."""

from testbed.builders import gang, within
from tests.scheduler.evicting import since
from tests.scheduler.harness import NOW, World, config
from tests.scheduler.topology.scenes import PLUGIN, racks, replicated

RESERVING = config(["gang", "reservation"], ["predicates", PLUGIN], actions="allocate")


def lasting(name, hours, **fields):
    runtime = {"annotations": {"lahar.sh/runtime": f"{hours}h"}}
    return gang(name, 1, gpu=8, status=since(0) if "on" in fields else None, group_fields=runtime, **fields)


def reserve(*manifests):
    world = World(manifests, config=RESERVING)
    binds = world.cycle().binds
    starts = world.inspect().reserved_starts()
    return binds, [(job.name, (start - NOW) / 3600) for job, start in starts.items()]


def test_the_rack_that_is_free_first_is_kept_and_only_a_short_job_may_use_it_until_then():
    scene = racks(a=2, b=2), lasting("x", 9, on="a1"), lasting("y", 2, on="b1")
    first, later = gang("first", 2, gpu=8, group_fields=within(1)), [lasting(f"long-{i}", 5) for i in range(2)]
    assert reserve(scene, first, later) == ({"long-0-0": "a2"}, [("first", 2)])
    assert reserve(scene, first, later, lasting("short", 1)) == ({"long-0-0": "a2", "short-0": "b2"}, [("first", 2)])


def test_subgroups_wait_for_a_rack_each():
    scene = racks(a=3, b=3), lasting("x", 1, on="a1"), lasting("y", 3, on="b1"), lasting("z", 4, on="b2")
    assert reserve(scene, replicated("first", 2, 2, each_within=1))[1] == [("first", 3)]


def test_a_gang_that_no_rack_could_hold_reserves_nothing():
    scene = racks(a=2, b=2), lasting("x", 1, on="a1"), gang("first", 3, gpu=8, group_fields=within(1))
    assert reserve(scene, lasting("long", 5)) == ({"long-0": "a2"}, [])
