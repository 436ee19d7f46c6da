"""Pods that take a day to terminate, or never finish."""

from testbed.builders import gang, node, priority_class
from testbed.waiting import eventually
from tests.service.evictor.scenes import occupied, urgent
from tests.service.faults.scenes import allow_binds, forbid_binds, preempting

DAY = 86400
SLOW = {"terminationGracePeriodSeconds": DAY}


def test_victims_that_never_end_cost_more_only_after_a_growing_pause(lahar, admin, view, clock, audit, tmp_path):
    admin.create(priority_class("high", 1000), *(each for name in "abcd" for each in occupied(name, 2)))
    admin.create(*urgent("preemptor"))
    lahar(preempting(tmp_path, stuckAfter="1s", maxGracePeriod="1s"), clock=clock)
    view.wait_message("PodGroup", "preemptor", "pauses for 2m")
    assert len(view.terminating()) == 2

    clock.skip(120)
    view.wait_caught_up()
    view.wait_message("PodGroup", "preemptor", "pauses for 8m")
    clock.skip(240)
    view.wait_caught_up()
    eventually(lambda: len(view.staying()) == 4, "the rest of the second gang to follow")

    for name in view.terminating():
        admin.delete("Pod", name, force=True)
    view.wait_bound("preemptor-0")
    audit.check()
    assert len(audit.victims) == 4


def test_no_idle_node_is_kept_for_a_gang_that_would_have_to_wait_a_day(lahar, admin, view, audit):
    admin.create(*occupied("a", spec=SLOW), node("b", gpu=8))
    admin.delete("Pod", "on-a-0")
    admin.create(*gang("large", 2, gpu=8))
    lahar()
    view.wait_reason("Pod", "large-0", "Unschedulable")
    admin.create(*gang("small", 1, gpu=1))
    view.wait_bound("small-0")
    audit.check()


def test_a_preemptor_takes_a_quick_victim_rather_than_wait_a_day(lahar, admin, view, audit, tmp_path):
    admin.create(priority_class("high", 1000), *occupied("a", spec=SLOW), *occupied("b", spec=SLOW), *occupied("c"))
    admin.delete("Pod", "on-a-0")
    admin.create(*urgent("preemptor"))
    lahar(preempting(tmp_path))
    view.wait_terminating("on-c-0")
    admin.delete("Pod", "on-c-0", force=True)
    view.wait_bound("preemptor-0")
    audit.check()
    assert audit.victims == ["on-c-0"]


def test_a_slow_victim_goes_as_a_last_resort_and_nothing_is_nominated_meanwhile(lahar, admin, view, audit, tmp_path):
    admin.create(priority_class("high", 1000), *occupied("a", spec=SLOW), node("b", gpu=8), *urgent("preemptor", 2))
    process = lahar(preempting(tmp_path))
    view.wait_event("on-a-0", "Evict")
    process.kill()
    admin.create(*gang("small", 1, gpu=1))
    lahar(preempting(tmp_path))
    view.wait_bound("small-0")
    view.wait_message("PodGroup", "preemptor", "not counted on to leave: default/on-a-0")
    view.wait_caught_up()
    assert (view.nominations(), view.terminating()) == ({}, {"on-a-0"})

    admin.delete("Pod", "on-a-0", force=True)
    view.wait_terminating("small-0")
    admin.delete("Pod", "small-0", force=True)
    view.wait_bound("preemptor-0", "preemptor-1")
    audit.check()
    assert audit.victims == ["on-a-0", "small-0"]


def test_no_slow_victim_goes_for_a_preemptor_that_could_not_be_bound(lahar, admin, view, audit, tmp_path):
    forbid_binds(admin, "preemptor-0")
    admin.create(priority_class("high", 1000), *occupied("a", spec=SLOW), *urgent("preemptor"))
    lahar(preempting(tmp_path))
    assert "not on these nodes" in view.wait_reason("Pod", "preemptor-0", "SchedulerError")["message"]
    assert not view.terminating()

    allow_binds(admin)
    view.wait_terminating("on-a-0")
    audit.check()
