"""Backfill where jobs state no run times."""

import pytest

from testbed.builders import gang, node
from tests.scheduler.harness import NOW, World, config, stamp
from tests.scheduler.stage import bound_ago

HOUR = 3600
NODES = [node("n1", gpu=8), node("n2", gpu=8)]


def of(user, name, size=1, **fields):
    created = {"creationTimestamp": stamp(NOW)}
    return gang(name, size, group_fields={"labels": {"lahar.sh/user": user}, "meta": created}, **{"gpu": 8} | fields)


def running(world, user, name="running"):
    world.apply(parts := of(user, name, on="n1", status=bound_ago(NOW - world.now)))
    world.cycle()
    return parts


def world_after(max_wait="999h", order="arrival", **hours_by_user):
    """Each user has finished jobs of so many hours."""
    arguments = {"maxWait": max_wait, "order": order}
    world = World(NODES, config=config(["gang", {"name": "reservation", "arguments": arguments}]))
    for user, runs in hours_by_user.items():
        for hours in runs:
            world.delete(running(world, user, "past"))
            world.cycle(after=hours * HOUR)
    return world


def test_a_job_that_is_predicted_to_end_in_time_fills_the_gap_and_a_longer_one_does_not():
    world = world_after(slow=[5], quick=[1], slower=[6])
    running(world, "slow")
    world.apply(of("big", "a-big", 2), of("slower", "b-long"))
    reasons = world.cycle().reasons
    assert "and is estimated to start at 2026-01-02 05:00:00 UTC" in reasons["a-big"]
    assert reasons["b-long"].endswith("it states none in lahar.sh/runtime, so it counts as running for 6h")
    world.apply(of("quick", "c-short"))
    assert world.cycle().started == ["c-short"]


def test_a_prediction_that_is_outlived_is_doubled_and_ends_nothing():
    world = world_after(slow=[1])
    running(world, "slow")
    world.apply(of("big", "big", 2))
    began, starts = world.now, []
    for _ in range(3):
        assert world.settle()[0].victims == []
        [world.now] = world.inspect().reserved_starts().values()
        starts.append((world.now - began) / HOUR)
    assert starts == [1, 2, 4]


@pytest.mark.parametrize(("max_wait", "started"), [("999h", ["b-mixed"]), ("1m", [])])
def test_once_the_reserved_job_has_waited_long_the_longest_of_the_earlier_runs_counts(max_wait, started):
    world = world_after(max_wait, slow=[5], mixed=[1, 9])
    running(world, "slow")
    world.apply(of("big", "a-big", 2), of("mixed", "b-mixed"))
    assert world.cycle().started == started


@pytest.mark.parametrize(("waited", "started"), [(1, ["b-mixed"]), (2, [])])
def test_a_stream_of_jobs_of_minutes_does_not_keep_the_reserved_job_waiting_for_hours(waited, started):
    world = world_after(mixed=[0.01, 0.04])
    running(world, "mixed")
    big = of("big", "a-big", 2)
    big[0]["metadata"]["creationTimestamp"] = stamp(world.now - waited * HOUR)
    world.apply(big, of("mixed", "b-mixed"))
    assert world.cycle(after=60).started == started


def test_a_job_of_which_nothing_is_known_does_not_pass_a_start_that_was_promised():
    stated = gang("running", 1, on="n1", gpu=8, group_fields={"annotations": {"lahar.sh/runtime": "20h"}})
    world = world_after()
    world.apply([stated[0], stated[1] | {"status": stated[1]["status"] | bound_ago(0)}])
    world.apply(of("big", "a-big", 2), of("new", "b-unknown"))
    assert world.cycle().started == []


@pytest.mark.parametrize(("history", "hours"), [({}, 1), ({"other": [7]}, 8)])
def test_room_is_not_kept_idle_for_ever_for_a_notebook(history, hours):
    world = world_after(**history)
    running(world, "notebook")
    world.apply(of("big", "a-big", 2), of("other", "b-other"))
    began = world.now
    while not (outcome := world.cycle()).started:
        world.now = outcome.sleep_until
    assert (outcome.started, world.now - began) == (["b-other"], hours * HOUR)


def test_under_shortest_a_new_prediction_moves_the_jobs_that_wait():
    world = world_after(order="shortest", a=[2], b=[3])
    blockers = [running(world, "b"), of("x", "other", on="n2", status=bound_ago(NOW - world.now))]
    world.apply(blockers[1], [of(user, f"{user}{number}", 2) for user in "ab" for number in range(20)])
    world.cycle()
    world.delete(blockers)
    assert world.cycle(after=60).started == ["b0"]
