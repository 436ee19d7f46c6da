"""A gang that is larger than its queue's share, while other queues are busy."""

import pytest

from testbed import builders as b
from tests.scheduler.harness import NOW, World, config, plan
from tests.scheduler.reservations.replays import replay, under
from tests.scheduler.reservations.scenes import HOUR, asking, expected, job, nodes, one_idle_node, reserving

QUEUES = [b.queue("red"), b.queue("blue")]
SHARES = ("overcommit", "drf", "proportion")


def stream():
    """Two queues that always have work waiting."""
    for i in range(80):
        yield 10 * i, 100, job(f"j{i:03}", 1, "100s", age=-10 * i, queue=("red", "blue")[i % 2], fields=asking(8))


def starts_of_gangs(configuration, count=1, **fields):
    gangs = [(45, 100, job(f"j{80 + i:03}", 4, "100s", age=-45, **fields)) for i in range(count)]
    starts = replay([*stream(), *gangs], under(configuration, nodes(4), QUEUES))
    return [starts[80 + i] for i in range(count)]


@pytest.mark.parametrize("fields", [None, asking(32)])
def test_it_lands_once_it_is_overdue(fields):
    assert starts_of_gangs(reserving(*SHARES), fields=fields)[0] > 1900
    assert 345 <= starts_of_gangs(reserving(*SHARES, maxWait="300s"), fields=fields)[0] <= 445


def test_shares_rule_between_two_turns():
    first, second = starts_of_gangs(reserving(*SHARES, maxWait="300s"), 2)
    assert 300 <= second - (first + 100) <= 400


def test_it_reserves_at_that_moment_even_without_pods():
    [group, *_] = job("big", 2, age=HOUR - 10, fields=asking(16))
    others = [job("old", 1, "2h", on="n0", queue="red", fields=asking(8)), job("next", 1, "1h", queue="blue")]
    world = World(
        nodes(2),
        QUEUES,
        others,
        job("older", on="n1", runtime="2h", queue="blue"),
        group,
        config=reserving(*SHARES, maxWait="1h"),
    )
    assert world.next_wake() == NOW + 10
    assert list(expected(world)) == ["next"]
    world.now += 10
    world.settle()
    assert list(expected(world)) == ["big"]


@pytest.mark.parametrize(("reclaimable", "started"), [(True, ["small"]), (False, [])])
def test_no_room_is_drained_for_a_gang_that_reclaim_would_evict(reclaimable, started):
    cluster = [one_idle_node(), QUEUES, b.queue("default", reclaimable=reclaimable), job("small", queue="red", gpu=1)]
    reclaiming = reserving("proportion", actions="enqueue, allocate, reclaim", maxWait="1m")
    assert plan(cluster, config=reclaiming).started == started


def test_a_queue_without_a_share_gets_no_turn():
    shares = [b.queue("default", deserved=b.quantities(gpu=0)), b.queue("red", deserved=b.quantities(gpu=16))]
    small = job("small", queue="red", gpu=1)
    assert plan(one_idle_node(), shares, small, config=reserving("capacity", maxWait="1m")).started == ["small"]


@pytest.mark.parametrize(("arguments", "started"), [({}, ["small"]), ({"sla-waiting-time": "1m"}, [])])
def test_under_sla_only_the_operators_time_gives_a_turn(arguments, started):
    big = job("big", 2, age=100, annotations={"sla-waiting-time": "1s"})
    cluster = [nodes(2), QUEUES, job("old", 1, "2h", on="n0"), big, job("small", queue="red", gpu=1)]
    sla = config(["gang", {"name": "sla", "arguments": arguments}], ["predicates", "proportion"])
    assert plan(cluster, config=sla).started == started
