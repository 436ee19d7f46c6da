"""Reservations bind the jobs that could evict, wherever their action stands."""

import pytest

from testbed import builders as b
from tests.scheduler.harness import World, plan
from tests.scheduler.reservations.scenes import EVICTING, expected, job, nodes, reserving

CLASSES = [b.priority_class("high", 10), b.priority_class("mid", 5)]
HIGH, MID = ({"priorityClassName": name} for name in ("high", "mid"))


def either_side_of_allocate(action):
    return pytest.mark.parametrize("actions", [f"enqueue, allocate, {action}", f"enqueue, {action}, allocate"])


def waiting_for_old():
    """`big` cannot evict `old`, and needs the node of `low` too."""
    running = [job("old", 1, "2h", on="n0", fields=HIGH), job("low", 1, "1h", on="n1")]
    return [nodes(2), CLASSES, running, job("big", 2, age=100, fields=HIGH)]


@either_side_of_allocate("preempt")
@pytest.mark.parametrize(("runtime", "victims"), [("9h", []), ("1h", ["low-0"])])
def test_a_preemptor_evicts_on_reserved_nodes_only_if_it_ends_in_time(actions, runtime, victims):
    preemptor = job("preemptor", 1, runtime, fields=MID)
    assert plan(waiting_for_old(), preemptor, config=reserving("drf", actions=actions)).victims == victims


def test_so_does_one_that_claims_in_its_turn_of_allocate():
    tiny = job("tiny", gpu=0, cpu=1)
    outcome = plan(waiting_for_old(), job("long", 1, "9h", fields=MID), tiny, config=reserving("drf", actions=EVICTING))
    assert (outcome.started, outcome.victims) == (["tiny"], [])


def test_a_short_preemptor_does_not_open_the_way_for_its_longer_equal():
    running = [job("old", 1, "2h", on="n0", fields=HIGH), job("low1", 1, "1h", on="n1"), job("low2", 1, "1h", on="n2")]
    waiting = [job("big", 3, age=100, fields=HIGH), job("a", 1, "1h", fields=MID), job("b", 1, "9h", fields=MID)]
    assert len(plan(nodes(3), CLASSES, running, waiting, config=reserving("drf", actions=EVICTING)).victims) == 1


@either_side_of_allocate("preempt")
def test_a_job_that_fits_beside_the_reserved_one_evicts_nobody(actions):
    running = [job("old", 1, "2h", on="n0", fields=HIGH), job("low", 1, "9h", on="n2", gpu=5)]
    waiting = [job("big", 2, age=100, fields=HIGH, gpu=6), job("small", 1, "9h", fields=MID, gpu=2)]
    cluster = [nodes(2), b.node("n2", gpu=5), CLASSES, running]
    outcome = plan(cluster, waiting, config=reserving("drf", actions=actions))
    assert (outcome.binds, outcome.victims) == ({"small-0": "n1"}, [])


@either_side_of_allocate("reclaim")
@pytest.mark.parametrize(("share", "victims"), [(16, []), (8, ["filler-0"])])
def test_reclaim_takes_reserved_nodes_only_from_a_job_beyond_its_share(actions, share, victims):
    """Else each job that fills a gap would be evicted for one that the reservation holds back."""
    queues = [b.queue(name, deserved=b.quantities(gpu=gpus)) for name, gpus in (("a", share), ("b", 8), ("c", 8))]
    running = [job("old", 1, "2h", on="n0", queue="c"), job("filler", 1, "1h", on="n1")]
    waiting = [job("big", 2, age=100, queue="a"), job("long", 1, "9h", queue="b")]
    assert plan(nodes(2), queues, running, waiting, config=reserving("capacity", actions=actions)).victims == victims


def test_a_job_that_can_preempt_does_so_and_reserves_nothing():
    cluster = [nodes(2), CLASSES, job("old", 1, "2h", on="n0")]
    world = World(cluster, job("big", 2, fields=HIGH), job("short", 1, "1h"), config=reserving("drf", actions=EVICTING))
    outcome = world.cycle()
    assert (outcome.victims, outcome.started, list(expected(world))) == (["old-0"], [], ["short"])
