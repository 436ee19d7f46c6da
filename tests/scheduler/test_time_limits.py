"""A queue's minimum, default and maximum run times."""

import pytest

from lahar.scheduler.model.decisions import Evict, Warn
from testbed.builders import gang, node, pod as plain_pod, quantities, queue
from tests.cluster.test_history import stored_form
from tests.scheduler.evicting import CLASSES, evicting, job, terminating
from tests.scheduler.harness import NOW, World, config
from tests.scheduler.stage import bound_ago, budget

HOUR = 3600
NODE = node("n1", gpu=8)


def timed(name="default", spec=None, **runtimes):
    return queue(name, annotations={f"lahar.sh/{kind}-runtime": text for kind, text in runtimes.items()}, **spec or {})


def stating(runtime):
    return {"annotations": {"lahar.sh/runtime": runtime}} if runtime else {}


def started(world, name="job", size=1, *, group_fields=None, **fields):
    """Adds a job that has just been bound, and returns it."""
    parts = gang(name, size, on="n1", gpu=1, status=bound_ago(NOW - world.now), group_fields=group_fields, **fields)
    world.apply(parts)
    return parts


def world_with(*queues, **options):
    world = World(NODE, *queues, **options)
    world.settle()
    world.now += 60
    return world


def until_ended(world, most=100 * HOUR):
    """Sleeps as the scheduler asks. Returns the seconds to each warning, and to the first eviction."""
    began, warnings = world.now, []
    while world.now - began < most:
        outcome = world.cycle()
        warnings += [world.now - began for each in outcome.decisions if isinstance(each, Warn)]
        if outcome.victims:
            return warnings, world.now - began
        world.now = min(outcome.sleep_until, began + most)
    return warnings, None


@pytest.mark.parametrize(
    ("limits", "stated", "hours"),
    [
        ({"default": "1h"}, None, 1),
        ({"max": "2h"}, None, 2),
        ({"default": "1h", "max": "4h"}, "3h", 3),
        ({"default": "5h", "max": "4h"}, None, 4),
        ({"max": "4h"}, "1h", 1),
        ({"default": "1h"}, "9h", 9),
    ],
)
def test_a_job_is_warned_and_then_ended(limits, stated, hours):
    world = world_with(timed(**limits))
    started(world, group_fields=stating(stated))
    assert until_ended(world) == ([hours * HOUR - 600], hours * HOUR)


def test_the_default_does_not_end_a_job_that_states_its_run_time_only_on_its_pods():
    world = world_with(timed(default="1h", max="4h"))
    started(world, **stating("3h"))
    assert until_ended(world)[1] == 4 * HOUR


def test_a_stated_run_time_ends_nothing_in_a_queue_without_a_time_limit():
    world = world_with(timed(min="1h"))
    started(world, group_fields=stating("1h"))
    assert until_ended(world) == ([], None)


def test_it_stays_ended_until_it_is_released_and_then_has_its_whole_time_again():
    world = world_with(timed(max="1h"))
    group, pod = started(world)
    until_ended(world)
    world.apply(terminating(pod, world.now + 30))
    world.delete(pod)
    world.apply(gang("job", 1, gpu=1)[1])
    assert "Held: it is held, because it reached its time limit of 1h" in world.cycle(after=30).reasons["job"]
    world.apply(group | {"metadata": group["metadata"] | {"annotations": {"lahar.sh/hold": "true"}}})
    assert world.cycle(after=HOUR).started == []
    world.apply(group)
    assert world.cycle().started == ["job"]
    started(world)
    assert until_ended(world)[1] == HOUR


@pytest.mark.parametrize("seconds_before", [0, 3, 5 * HOUR])
def test_a_job_that_started_before_the_limit_was_set_is_never_ended(seconds_before):
    world = world_with()
    started(world)
    world.cycle()
    world.now += seconds_before
    world.apply(timed(max="1h"))
    assert until_ended(world) == ([], None)


@pytest.mark.parametrize(
    ("changed", "hours"), [({"max": "1h"}, 4), ({"max": "9h"}, 9), ({}, None), ({"max": "x"}, None)]
)
def test_a_running_job_keeps_the_longer_of_its_old_limit_and_the_new(changed, hours):
    world = world_with(timed(max="4h"))
    started(world)
    world.cycle()
    world.apply(timed(**changed))
    assert until_ended(world)[1] == (hours and hours * HOUR)


def test_a_limit_that_is_raised_and_lowered_again_stays_raised_for_the_jobs_that_ran():
    world = world_with(timed(max="4h"))
    started(world)
    for most in ("4h", "9h", "4h"):
        world.apply(timed(max=most))
        world.cycle(after=60)
    assert until_ended(world)[1] == 9 * HOUR - 180


def restarted(world, *manifests):
    world.cluster.history.is_recorded = True
    world.cluster.history.restore(stored_form(world), world.now)
    world.cycle()
    again = World(NODE, *manifests)
    again.now = world.now
    again.cluster.history.restore(stored_form(world), again.now)
    return again


@pytest.mark.parametrize(("edited", "restarts", "hours"), [("1h", False, 4), (None, False, 4), ("2 days", True, 52)])
def test_no_edit_of_its_run_time_ends_a_job_sooner(edited, restarts, hours):
    world = world_with(limits := timed(default="1h", max="3d"))
    group, pod = started(world, group_fields=stating("24h"))
    world.cycle()
    world.cycle(after=20 * HOUR)
    world.apply(group := group | {"metadata": group["metadata"] | {"annotations": {}} | stating(edited)})
    assert until_ended(restarted(world, limits, group, pod) if restarts else world)[1] == hours * HOUR


def test_a_pod_without_a_deadline_does_not_bring_the_default_on_a_job_that_runs():
    world = world_with(timed(default="1h", max="3d"))
    started(world, spec={"activeDeadlineSeconds": 24 * HOUR})
    world.cycle()
    world.apply(plain_pod("debug", "job", gpu=99))
    assert until_ended(world)[1] == 72 * HOUR


def test_a_job_that_is_found_past_its_limit_still_gets_its_notice():
    world = world_with(timed(max="1h"))
    started(world)
    world.now += 5 * HOUR
    assert until_ended(world) == ([0], 600)


@pytest.mark.parametrize(("is_older_than_the_limit", "seconds"), [(True, None), (False, 2 * HOUR)])
def test_a_job_keeps_its_start_through_a_restart_although_its_first_pod_has_gone(is_older_than_the_limit, seconds):
    limits = timed(max="4h")
    world = world_with(*[] if is_older_than_the_limit else [limits])
    group, first = started(world)
    world.cycle()
    world.apply(limits)
    world.cycle(after=HOUR)
    world.now += HOUR
    world.apply(second := gang("job", 2, on="n1", gpu=1, status=bound_ago(NOW - world.now))[2])
    world.delete(first)
    assert until_ended(restarted(world, limits, group, second))[1] == seconds


def test_limits_hold_below_a_queue_and_a_child_cannot_raise_the_maximum():
    world = world_with(timed("root", max="2h"), timed(default="3h", max="9h"))
    started(world)
    assert until_ended(world)[1] == 2 * HOUR


def test_nothing_that_a_tenant_writes_gets_round_the_limit():
    world = world_with(timed(max="1h"), budget(0, {}), config=config(["gang", "conformance", "pdb", "cdp"]))
    guards = {"volcano.sh/preemptable": "false", "volcano.sh/cooldown-time": "9h", "lahar.sh/queue": "default"}
    group, first, _ = started(world, size=2, annotations=guards)
    world.cycle()
    world.now += HOUR / 2
    world.apply(group | {"metadata": group["metadata"] | stating("99h")})
    world.cycle()
    world.delete(group, first)
    assert until_ended(world)[1] == HOUR / 2


def test_replacing_each_pod_in_turn_does_not_stop_the_clock():
    world = world_with(timed(max="1h"))
    _, first = started(world)
    world.cycle()
    world.now += HOUR / 2
    started(world, size=2, min_member=1)
    world.cycle()
    world.delete(first)
    assert until_ended(world)[1] == HOUR / 2


@pytest.mark.parametrize(
    ("own", "most", "given"), [(30, None, 30), (500 * HOUR, None, HOUR), (500 * HOUR, "3h", 3 * HOUR), (30, "0s", 1)]
)
def test_a_long_grace_period_does_not_outlast_the_limit(own, most, given):
    world = world_with(timed(max="1h"), config=config(["gang"], evictions={"maxGracePeriod": most} if most else {}))
    started(world, spec={"terminationGracePeriodSeconds": own})
    world.cycle()
    world.cycle(after=HOUR - 600)
    [evict] = [each for each in world.cycle(after=600).decisions if isinstance(each, Evict)]
    assert [victim.grace_seconds for victim in evict.victims] == [given]


def deleted(pod, at, grace):
    metadata = terminating(pod, at + grace)["metadata"] | {"deletionGracePeriodSeconds": grace}
    return pod | {"metadata": metadata}


@pytest.mark.parametrize(
    ("own", "most", "seconds"),
    [(30, None, HOUR / 2), (500 * HOUR, "1m", HOUR / 2), (500 * HOUR, None, HOUR / 2), (500 * HOUR, "500h", None)],
)
def test_a_pod_that_its_owner_has_deleted_gets_no_more_grace_than_the_limit_would_give(own, most, seconds):
    settings = config(["gang"], evictions={"maxGracePeriod": most} if most else {})
    world = world_with(timed(max="1h"), config=settings)
    _, pod = started(world, spec={"terminationGracePeriodSeconds": own})
    world.cycle()
    world.now += HOUR / 2
    world.apply(deleted(pod, world.now, 500 * HOUR))
    assert until_ended(world, most=2 * HOUR) == ([], seconds)
    assert world.cluster.jobs["default/job"].hold is None


def test_such_a_pod_is_deleted_again_only_once_and_its_replacement_has_its_whole_time():
    world = world_with(timed(max="1h"))
    _, pod = started(world)
    world.cycle()
    world.now += HOUR / 2
    world.apply(leaving := deleted(pod, world.now, 500 * HOUR))
    world.cycle()
    world.apply(gang("job", 2, min_member=1, on="n1", gpu=1, status=bound_ago(NOW - world.now))[2])
    assert until_ended(world) == ([], HOUR / 2)
    world.apply(leaving)  # The condition that announces the delete is seen first.
    assert world.cycle(after=1).victims == []
    world.apply(deleted(pod, world.now, 1))
    assert world.cycle().victims == []
    assert not world.cluster.evictions.queued
    world.delete(pod)
    assert until_ended(world)[1] == HOUR / 2 - 1


def test_the_clusters_own_services_are_never_ended():
    world = world_with(timed(max="1h"))
    started(world, namespace="kube-system")
    assert until_ended(world) == ([], None)


@pytest.mark.parametrize("brake", ["off", "report"])
def test_the_brake_neither_warns_nor_ends_nor_holds(brake):
    world = world_with(timed(max="1h"), config=config(["gang"], evictions={"timelimit": brake}))
    started(world)
    assert until_ended(world) == ([], None)
    assert world.cluster.jobs["default/job"].hold is None


def test_an_end_that_is_still_queued_is_withdrawn_when_the_limit_is_raised():
    world = world_with(timed(max="1h"))
    started(world)
    until_ended(world)
    world.apply(timed(max="2h"))
    assert world.cycle().withdrawn == ["job-0"]
    assert world.cluster.jobs["default/job"].hold is None


def test_a_job_that_states_too_much_waits_until_the_maximum_is_raised():
    world = World(NODE, timed(max="1d"), gang("long", 1, gpu=1, group_fields=stating("2d")))
    assert world.cycle().reasons == {"long": "RuntimeLimit: it states a run time of 48h, and queue default allows 24h"}
    world.apply(timed(max="2d"))
    assert world.cycle().started == ["long"]


def test_a_preemptor_waits_for_the_minimum_run_time_and_no_longer():
    victim = job("low", "low", on="n1", gpu=8, status=bound_ago(600))
    world = World(CLASSES, NODE, timed(min="30m"), victim, job("high", "high", gpu=8), config=evicting())
    assert "run for less than its queue's minimum of 30m" in world.cycle().reasons["high"]
    assert until_ended(world) == ([], 1200)
    assert world.scheduler.work.audit_mismatches == 0


def test_reclaim_goes_by_the_victims_queue_and_a_child_can_waive_the_minimum():
    def victims(**runtimes):
        queues = [timed("root", min="30m"), timed("a", **runtimes), queue("b", deserved=quantities(gpu=8))]
        jobs = [
            gang("borrower", 1, queue="a", on="n1", gpu=8, status=bound_ago(600)),
            gang("owner", 1, queue="b", gpu=8),
        ]
        reclaiming = config(["priority", "gang"], ["capacity"], actions="allocate, reclaim")
        return World(NODE, queues, jobs, config=reclaiming).cycle().victims

    assert (victims(), victims(min="0")) == ([], ["borrower-0"])
