"""`fairshare`, with usage that has really been built up by jobs."""

from collections import Counter

import pytest

from testbed.builders import gang, group, node, quantities, queue
from tests.scheduler.evicting import CLASSES
from tests.scheduler.harness import NOW, World, config
from tests.scheduler.stage import bound_ago

HOUR = 3600
NODES = [node(f"n{number}", gpu=8) for number in range(4)]


def fair(*others, **arguments):
    plugin = {"name": "fairshare", "arguments": {f"fairshare.{key}": value for key, value in arguments.items()}}
    return config(["priority", plugin, "gang"], list(others))


def of(user, name, size=1, *, group_fields=None, **fields):
    return gang(
        name, size, group_fields={"labels": {"lahar.sh/user": user}} | (group_fields or {}), **{"gpu": 8} | fields
    )


def use(world, user, hours, **fields):
    parts = of(user, "past", on="n0", status=bound_ago(NOW - world.now), **fields)
    world.apply(parts)
    world.cycle()
    world.delete(parts)
    world.cycle(after=hours * HOUR)


def test_the_user_who_has_used_less_goes_first_until_that_has_faded():
    def first(hours_between):
        world = World(NODES[0], config=fair())
        use(world, "a", 8)
        world.cycle(after=hours_between * HOUR)
        use(world, "b", 1)
        world.apply(of("a", "a1"), of("b", "b1"))
        return world.cycle().started

    assert (first(0), first(24)) == (["b1"], ["a1"])


def test_priority_comes_before_it_when_it_stands_after():
    world = World(CLASSES, NODES[0], config=fair())
    use(world, "a", 8)
    world.apply(of("a", "a1", group_fields={"priorityClassName": "high"}), of("b", "b1"))
    assert world.cycle().started == ["a1"]


@pytest.mark.parametrize("others", [(), ("reservation",), ("overcommit", "proportion")])
def test_the_lightest_user_does_not_take_all_that_is_free_at_once(others):
    world = World(NODES, config=fair(*others))
    use(world, "heavy", 1)
    minimum = {"minResources": quantities(gpu=8)}
    world.apply(
        [of(user, f"{user}{number}", group_fields=minimum) for user in ("heavy", "light") for number in range(9)]
    )
    assert world.cycle().started == ["light0", "heavy0", "light1", "heavy1"]


def test_pods_that_ran_before_the_first_cycle_count():
    running = [of("a", "old", on="n0", status=bound_ago(9 * HOUR)), of("b", "new", on="n1", status=bound_ago(60))]
    assert World(NODES[:3], running, of("a", "a1"), of("b", "b1"), config=fair()).cycle().started == ["b1"]


@pytest.mark.parametrize(
    ("arguments", "first"),
    [
        ({}, "b1"),
        ({"resourceKey": "cpu"}, "a1"),
        ({"resourceKey.default": "cpu"}, "a1"),
        ({"targetQueues": "x, y"}, "a1"),
    ],
)
def test_the_arguments_choose_the_resource_and_the_queues(arguments, first):
    world = World(NODES[0], config=fair(**arguments))
    use(world, "a", 1, cpu=1)
    use(world, "b", 1, gpu=1, cpu=4)
    world.apply(of("a", "a1"), of("b", "b1"))
    assert world.cycle().started == [first]


@pytest.mark.parametrize(("weight", "first"), [(1, "in-x"), (9, "in-b")])
def test_queues_go_by_their_branchs_usage_over_its_share(weight, first):
    tree = [queue("root"), queue("lab", weight=weight), queue("a", parent="lab"), queue("b", parent="lab"), queue("x")]
    world = World(NODES[0], tree, config=fair(orderQueues=True))
    use(world, "u", 1, queue="x")
    use(world, "u", 2, queue="a")
    world.apply([of("u", f"in-{name}", queue=name) for name in "abx"])
    assert world.cycle().started == [first]


def test_the_gate_counts_the_jobs_of_others_that_have_no_pods_yet():
    minimum = {"minResources": quantities(gpu=8)}
    jobs = [of("a", "running", 2, on="n0", gpu=4), of("a", "more", group_fields=minimum)]
    waiting = group("other", labels={"lahar.sh/user": "b"}, **minimum)
    gated = fair(enableEnqueueGate="true")
    outcome = World(NODES[:2], jobs, waiting, config=gated).cycle()
    assert outcome.reasons["more"].startswith("FairShare: user a holds 8 nvidia.com/gpu, and 8 is fair")
    assert World(NODES[:2], jobs, config=gated).cycle().started == ["more"]


def test_a_turn_ranks_one_user_again_and_not_each_of_their_jobs(monkeypatch):
    asked = Counter()
    monkeypatch.setattr("lahar.plugins.fairshare.amount_asked", lambda *_: asked.update(["user"]) or 0)
    jobs = [of(user, f"{user}{number}", gpu=1) for user in "ab" for number in range(100)]
    assert len(World(NODES, jobs, config=fair()).cycle().started) == 32
    assert asked["user"] < 250
