"""Pods that take long to leave, or never do, idle no other node and cost no further victims without end."""

import pytest

from testbed.builders import gang, node, queue
from tests.scheduler.evicting import CLASSES, evicting, job, since, terminating
from tests.scheduler.harness import NOW, World, plan
from tests.scheduler.stage import Stage

DAY = 86_400
SLOW = {"terminationGracePeriodSeconds": DAY}
HOUR, YEAR = 3600, 365 * DAY
NODES = (node("n1", gpu=8), node("n2", gpu=8))


def leaving_in(seconds):
    group, pod = job("old", "low", on="n1", gpu=8)
    return group, terminating(pod, NOW + seconds)


@pytest.mark.parametrize(("seconds", "started"), [(600, []), (601, ["small"])])
def test_an_idle_node_is_promised_only_beside_room_that_comes_soon(seconds, started):
    outcome = plan(CLASSES, NODES, leaving_in(seconds), job("big", "high", 2, gpu=8), gang("small", 1, gpu=1))
    assert outcome.started == started


def test_the_scheduler_wakes_when_the_deadline_draws_near():
    world = World(CLASSES, NODES, leaving_in(630), job("big", "high", 2, gpu=8))
    assert world.next_wake() == NOW + 30
    assert sorted(world.cycle(after=30).nominated) == ["big-0", "big-1"]


def test_a_pod_stays_charged_while_its_deadline_is_far_off():
    world = World(CLASSES, NODES, leaving_in(DAY))
    world.cycle()
    assert world.cluster.queues["default"].allocated["nvidia.com/gpu"] == 8


def test_a_victim_that_goes_at_once_is_preferred_to_a_slow_one():
    slow = job("slow", "low", on="n1", gpu=8, spec=SLOW, status=since(1))
    quick = job("quick", "low", on="n2", gpu=8, status=since(600))
    assert plan(CLASSES, NODES, slow, quick, job("new", "high", gpu=8), config=evicting()).victims == ["quick-0"]


def test_a_long_grace_period_is_no_guard_and_the_other_victims_stay_until_it_nearly_ends():
    slow, quick = job("slow", "low", on="n1", gpu=8, spec=SLOW), job("quick", "low", on="n2", gpu=8)
    world = World(CLASSES, NODES, slow, quick, job("new", "high", 2, gpu=8), config=evicting())
    outcomes = world.settle()
    assert [name for each in outcomes for name in each.victims] == ["slow-0"]
    assert not any(each.nominated or each.withdrawn for each in outcomes)

    preempted = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    world.apply(terminating(slow[1], NOW + DAY) | {"status": {"phase": "Running", "conditions": [preempted]}})
    assert world.cycle(after=DAY - 3601).victims == []
    assert world.cycle(after=1).victims == ["quick-0"]


def test_a_cap_on_the_grace_period_makes_a_slow_pod_an_ordinary_victim():
    slow, capped = job("slow", "low", on="n1", gpu=8, spec=SLOW), evicting(evictions={"maxGracePeriod": "1m"})
    outcome = plan(CLASSES, NODES[0], slow, job("new", "high", gpu=8), config=capped)
    assert (outcome.victims, outcome.nominated) == (["slow-0"], {"new-0": "n1"})


def test_victims_that_never_finish_terminating_are_followed_by_more_only_after_a_growing_pause():
    full = [[node(f"n{i}", gpu=8), job(f"old{i}", "low", on=f"n{i}", gpu=8)] for i in range(8)]
    stage, times = Stage(CLASSES, full, job("new", "high", gpu=8), config=evicting()), []
    while stage.now < NOW + 3 * 3600:
        outcome = stage.cycle()
        for name in outcome.victims:
            times.append(stage.now - NOW)
            stage.terminate(name)
        stage.now = stage.now if outcome.victims else outcome.sleep_until
    # The first pause has passed by the time that the first victim counts as stuck.
    assert times == [0, 150, 150 + 480, 150 + 480 + 1920, 150 + 480 + 1920 + 7680]


def nodes(count):
    return [node(f"n{i + 1}", gpu=8) for i in range(count)]


def test_a_slow_victim_that_leaves_early_leaves_its_room_to_its_preemptor():
    old = job("old", "low", on="n1", gpu=8, spec=SLOW)
    other = queue("first", priority=1), job("other", "low", queue="first", gpu=1)
    world = World(CLASSES, nodes(1), old, other, job("new", "high", gpu=8), config=evicting())
    assert world.cycle().victims == ["old-0"]
    world.apply(terminating(old[1], NOW + 2 * HOUR))
    world.cycle(after=1)
    world.delete(old[1])
    assert world.cycle(after=10).started == ["new"]


def test_a_preemptor_whose_slow_victim_did_not_start_it_pauses():
    olds = {f"old{i}-0": job(f"old{i}", "low", on=f"n{i}", gpu=8, spec=SLOW) for i in (1, 2, 3, 4)}
    others = queue("first", priority=1), [job(f"other{i}", "low", queue="first", gpu=8) for i in range(4)]
    world = World(CLASSES, nodes(4), list(olds.values()), others, job("new", "high", gpu=8), config=evicting())
    [first] = world.cycle().victims
    world.apply(terminating(olds[first][1], NOW + 2 * HOUR))
    world.cycle(after=1)
    world.delete(olds[first][1])
    assert world.cycle(after=1).victims == []


def test_a_pod_that_is_leaving_slowly_does_not_get_the_rest_of_its_queue_reclaimed():
    slow_group, slow = gang("slow", 1, queue="a", on="n1", gpu=8, spec=SLOW)
    within_share = gang("within", 1, queue="a", on="n2", gpu=8)
    jobs = slow_group, terminating(slow, NOW + 7000), within_share, gang("new", 1, queue="b", gpu=8)
    assert (
        plan(nodes(2), queue("a"), queue("b"), jobs, config=evicting(actions="enqueue, allocate, reclaim")).victims
        == []
    )


def test_a_preemptor_does_not_wait_a_year_when_another_victim_would_go_in_two_hours():
    its_group, lingering = job("year", "low", on="n1", gpu=8)
    jobs = its_group, terminating(lingering, NOW + YEAR), job("slow", "low", on="n2", gpu=8, spec=SLOW)
    assert plan(CLASSES, nodes(2), jobs, job("new", "high", gpu=8), config=evicting()).victims == ["slow-0"]
