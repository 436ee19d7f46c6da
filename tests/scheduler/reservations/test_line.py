"""Who reserves and who is bound by it: priorities, queues and admission."""

import pytest

from lahar.plugin import Plugin
from testbed import builders as b
from tests.scheduler.harness import NOW, World, config, plan
from tests.scheduler.reservations.scenes import HOUR, asking, expected, job, nodes, one_idle_node, reserving


def test_higher_priority_is_not_held_back_in_any_queue():
    urgent = {"fields": {"priorityClassName": "high"}, "gpu": 1}
    jobs = [job("same", **urgent), job("other", queue="other", **urgent), job("plain", queue="other", gpu=1)]
    cluster = [one_idle_node(), b.priority_class("high", 10), b.queue("other")]
    assert sorted(plan(cluster, jobs, config=reserving()).started) == ["other", "same"]


def test_a_queue_that_is_served_first_cannot_starve_an_older_gang():
    cluster = [nodes(2), b.queue("z"), job("old", 1, "2h", on="n0"), job("big", 2, age=100, queue="z")]
    assert not plan(cluster, job("small", gpu=1), config=reserving()).started


@pytest.mark.parametrize(("depth", "started"), [(1, ["long"]), (2, [])])
def test_depth_protects_later_jobs_too(depth, started):
    cluster = [nodes(4), job("old", 3, "2h", on=["n0", "n1", "n2"])]
    waiting = [job("first", 2, "1h", age=200), job("second", 4, "1h", age=100), job("long", 1, "4h")]
    world = World(cluster, waiting, config=reserving(depth=depth))
    assert world.cycle().started == started
    assert expected(world) == dict([("first", 2 * HOUR), ("second", 3 * HOUR)][:depth])


def test_shortest_goes_first_until_a_job_has_waited_too_long():
    waiting = [job("long", 1, "9h", age=HOUR - 100), job("short", 1, "1h")]
    cluster, shortest = [nodes(1), job("old", 1, "2h", on="n0")], reserving(order="shortest", maxWait="1h")
    world = World(cluster, waiting, config=shortest)
    world.settle()
    assert list(expected(world)) == ["short"]
    assert world.cycle(after=90).sleep_until == NOW + 100
    world.cycle(after=10)
    assert list(expected(world)) == ["long"]


@pytest.mark.parametrize(("runtime", "started"), [("2h", ["elsewhere", "short"]), (None, ["elsewhere"])])
def test_a_job_at_its_queues_limit_keeps_its_part_of_the_limit_and_no_nodes(runtime, started):
    cluster = [nodes(3), b.queue("q", capability=b.quantities(gpu=16)), job("old", 1, runtime, on="n0", queue="q")]
    own = [
        job("big", 2, age=100, queue="q"),
        job("long", 1, "9h", queue="q", gpu=1),
        job("short", 1, "1h", queue="q", gpu=1),
    ]
    outcome = plan(cluster, own, job("elsewhere", 1, "9h"), config=reserving("proportion"))
    assert sorted(outcome.started) == started
    assert outcome.reasons["big"].startswith("QueueLimit: queue q: needs 16 nvidia.com/gpu")
    assert "; it is first in line" in outcome.reasons["big"]
    assert "the limit of queue q is reserved for" in outcome.reasons["long"]


def test_a_queue_at_its_limit_does_not_use_up_the_depth():
    capped = [b.queue("q", capability=b.quantities(gpu=8)), job("old", 1, "2h", on="n0", queue="q")]
    waiting = [job("next", 1, "1h", age=200, queue="q"), job("big", 2, age=100), job("small", gpu=1)]
    assert not plan(nodes(2), capped, waiting, config=reserving("capacity")).started


def test_a_job_within_its_share_is_not_held_back_for_a_borrower():
    shares = [b.queue(name, deserved=b.quantities(gpu=8)) for name in ("default", "other")]
    jobs = [job("own", gpu=1), job("entitled", queue="other", gpu=1)]
    assert plan(one_idle_node(), shares, jobs, config=reserving("capacity")).started == ["entitled"]


@pytest.mark.parametrize(("priority", "started"), [(0, "small"), (1, "big")])
def test_a_gang_larger_than_its_share_needs_a_queue_of_higher_priority_to_go_first(priority, started):
    cluster = [one_idle_node(), b.queue("default", priority=priority), b.queue("other")]
    world = World(cluster, job("small", queue="other", gpu=1), config=reserving("proportion"))
    first = world.cycle().started
    world.delete(job("old", on="n0"))
    assert first + world.cycle().started == [started]


def test_a_borrower_and_the_job_that_it_holds_back_do_not_wait_for_each_other():
    never = [b.queue("other"), job("never", gpu=9, queue="other")]
    waiting = [job("big", 2, age=100), job("small", gpu=1)]
    assert plan(nodes(2), never, waiting, config=reserving("proportion")).started == ["big"]


def test_a_job_that_may_not_borrow_the_idle_room_does_not_keep_it():
    endless = job("endless", 2, on=["n0", "n1"], gpu=1)
    entitled = [b.queue("other"), job("stuck", queue="other")]
    waiting = [job("big", 2, age=100, gpu=7), job("small", gpu=1)]
    assert plan(nodes(2), endless, entitled, waiting, config=reserving("proportion")).started == ["small"]


def test_pods_beyond_a_minimum_fill_the_gaps_in_the_same_cycle():
    elastic = job("elastic", 3, "1h", age=200, gpu=1, min_member=1)
    assert len(plan(one_idle_node(), elastic, config=reserving()).binds) == 3


def test_a_gang_that_admission_would_refuse_is_admitted_to_reserve_and_short_jobs_still_get_in():
    cluster = [nodes(2), job("old", 1, "2h", on="n0", fields=asking(8)), job("big", 2, age=100, fields=asking(16))]
    world = World(cluster, config=reserving("overcommit", "proportion"))
    assert world.cycle().phases["big"] == "Inqueue"
    for i in range(3):
        world.apply(job(f"long{i}", 1, "9h", fields=asking(8)))
        world.settle()
    world.apply(job("short", 1, "1h", fields=asking(8)))
    assert [name for outcome in world.settle() for name in outcome.started] == ["short"]
    assert [phase.value for name, phase in world.shown(lambda each: each.phase).items() if "long" in name] == [
        "Inqueue",
        "Pending",
        "Pending",
    ]


def test_a_gang_without_pods_reserves_for_a_minute():
    [group, *_] = job("big", 2, age=100, fields=asking(16))
    world = World(nodes(2), job("old", 1, "2h", on="n0"), group, job("small", gpu=1), config=reserving("overcommit"))
    assert not any(outcome.started for outcome in world.settle())
    assert world.shown(lambda each: each.phase.value)["big"] == "Inqueue"
    assert not world.cycle(after=59).started
    assert world.cycle(after=1).started == ["small"]


def test_a_group_whose_pods_never_came_reserves_nothing():
    [group, *_] = job("dead", 2, age=100, fields=asking(16) | {"phase": "Inqueue"})
    cluster = [nodes(2), job("old", 1, "2h", on="n0"), group]
    assert plan(cluster, job("small", gpu=1), config=reserving()).started == ["small"]


def test_a_best_effort_pod_leaves_the_last_place_on_a_reserved_node():
    cluster = [nodes(2, pods=2), job("old", 1, "2h", on="n0"), job("big", 2, age=100)]
    outcome = plan(cluster, [b.gang(name, 1) for name in "abc"], config=reserving())
    assert sorted(outcome.binds.values()) == ["n0", "n1"]


def test_a_users_plugin_can_reserve():
    class Chosen(Plugin):
        name = "chosen"

        def reserves(self, job):
            return job.name == "big"

    jobs = [job("small", gpu=1), job("earlier", gpu=0, cpu=1, age=200)]
    outcome = plan(one_idle_node(), jobs, config=config(["gang", "chosen"]), plugins=[Chosen])
    assert outcome.started == ["earlier"]


@pytest.mark.parametrize("members", [1, 2, 3, 5])
def test_a_job_without_pods_reserves_all_its_gpus_however_many_members_it_has(members):
    [podless, *_] = job("big", members, age=100, fields=asking(2))
    cluster = nodes(1, gpu=2), job("old", 1, "1h", on="n0", gpu=1), podless, job("long", 1, "9h", gpu=1)
    assert plan(cluster, config=reserving()).reasons["long"].startswith("HeldBack")
