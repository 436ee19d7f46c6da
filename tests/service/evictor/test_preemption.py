import re

from lahar.objects.volcano import EVICTING_ANNOTATION
from testbed.builders import gang, pod
from testbed.proxy import ALWAYS, DELETES, Answer, Delay
from testbed.waiting import eventually
from tests.service.evictor.scenes import EVICTIONS, ONE_UNIT_ONLY, QUEUED, occupied, urgent


def test_an_urgent_gang_displaces_exactly_what_it_needs(start, admin, view, kubelet):
    admin.create(*occupied("a", 4, min_member=1), *occupied("b", 4, min_member=1), *urgent("preemptor", 3, gpu=2))
    process = start()
    view.wait_bound("preemptor-0", "preemptor-1", "preemptor-2")
    victims = {f"on-{name}-{i}" for name in "ab" for i in range(4)} - view.staying()
    assert len(victims) == 3
    for victim in victims:
        assert re.fullmatch("preempt for default/preemptor: .*priority.*", view.wait_event(victim, "Evict"))
        assert process.log.count(f"evicted default/{victim} ") == 1
    assert process.metric(EVICTIONS) == process.metric(EVICTIONS, action="preempt", outcome="accepted") == 3


def test_nominations_and_the_mark_are_written_before_the_first_delete(start, admin, view, proxy):
    admin.create(*occupied("a", 2), *urgent("preemptor", 2, gpu=4))
    proxy.inject(Answer(503), "PATCH .*/preemptor-1/status", times=3)
    proxy.inject(Answer(503, retry_after=1), DELETES, times=ALWAYS)
    start()
    eventually(lambda: proxy.count(DELETES))
    assert (view.nominations(), view.is_marked("on-a")) == ({"preemptor-0": "a", "preemptor-1": "a"}, True)
    proxy.heal()
    view.wait_terminating("on-a-0", "on-a-1")
    eventually(lambda: not view.is_marked("on-a"), "the mark to go")


def test_nothing_is_deleted_for_a_preemptor_that_turns_out_to_be_gone(start, admin, view, proxy):
    admin.create(*occupied("a"), *urgent("preemptor"))
    proxy.inject(Answer(404), "PATCH .*/preemptor-0/status", times=ALWAYS)
    start()
    assert "cannot nominate" in view.wait_event("on-a-0", "EvictFailed")
    assert proxy.count(DELETES) == 0


def test_small_jobs_cannot_take_the_freed_room_even_across_a_restart(start, admin, view, proxy):
    admin.create(*occupied("a", 2), *urgent("preemptor"))
    process = start()
    view.wait_terminating("on-a-0", "on-a-1")
    admin.delete("Pod", "on-a-0", force=True)
    admin.create(*gang("before", 1, gpu=1))
    view.wait_event("before", "Unschedulable")

    process.kill()
    admin.create(*gang("meanwhile", 1, gpu=1))
    start()
    view.wait_event("meanwhile", "Unschedulable")
    admin.create(*gang("after", 1, gpu=1))
    view.wait_event("after", "Unschedulable")
    admin.delete("Pod", "on-a-1", force=True)
    view.wait_bound("preemptor-0")
    assert proxy.count("/binding$") == 1


def test_a_victim_that_has_ended_frees_its_room_although_a_finalizer_keeps_its_object(start, admin, view, kubelet):
    admin.create(*occupied("a", meta={"finalizers": ["example.com/never"]}), *urgent("preemptor"))
    start()
    view.wait_bound("preemptor-0")
    assert view.nodes() == {"on-a-0": "a", "preemptor-0": "a"}


def test_a_victim_stuck_on_a_finalizer_is_named_and_does_not_pin_the_preemptor(start, admin, view, clock):
    admin.create(*occupied("a", meta={"finalizers": ["example.com/never"]}), *urgent("preemptor"))
    start(stuckAfter="1s", maxGracePeriod="1s", clock=clock)
    view.wait_terminating("on-a-0")
    eventually(lambda: not view.nominations(), "the nomination to end")
    view.wait_message("PodGroup", "preemptor", "on-a-0")
    clock.skip(120)  # The preemptor pauses for so long after victims that did not start it.
    admin.create(*reversed(occupied("b")))  # The node last, so that it is never idle.
    view.wait_terminating("on-b-0")
    admin.delete("Pod", "on-b-0", force=True)
    view.wait_bound("preemptor-0")
    assert view.nodes() == {"on-a-0": "a", "preemptor-0": "b"}


def queued_behind_another(start, admin, view):
    """Leaves `on-b-0` in the queue, for `preemptor`."""
    admin.create(*occupied("a"), *occupied("b"), *urgent("first", only="a"))
    process = start(claimRate=ONE_UNIT_ONLY)
    view.wait_event("on-a-0", "Evict")
    admin.create(*urgent("preemptor", only="b"))
    process.wait_metric(QUEUED, 1, lane="claim")
    return process


def test_deleting_the_preemptor_withdraws_victims_that_are_still_queued(start, admin, view):
    process = queued_behind_another(start, admin, view)
    admin.delete("Pod", "preemptor-0")
    process.wait_metric(EVICTIONS, 1, outcome="withdrawn")
    assert (process.metric(QUEUED), view.terminating()) == (0, {"on-a-0"})


def test_a_victim_that_finishes_in_the_queue_is_not_deleted(start, admin, view):
    process = queued_behind_another(start, admin, view)
    admin.patch("Pod", "on-b-0", {"status": {"phase": "Succeeded"}}, status=True)
    view.wait_bound("preemptor-0")
    assert (process.metric(QUEUED), process.metric(EVICTIONS, outcome="withdrawn")) == (0, 1)


def test_switching_an_action_off_withdraws_its_queued_victims(start, admin, view, configuration):
    process = queued_behind_another(start, admin, view)
    configuration.reload(process, preempt="off")
    process.wait_metric(EVICTIONS, 1, outcome="withdrawn")
    eventually(lambda: "preemptor-0" not in view.nominations(), "the nomination to end")
    assert view.terminating() == {"on-a-0"}


def test_a_pod_recreated_under_a_victim_s_name_survives(start, admin, view, configuration):
    process = queued_behind_another(start, admin, view)
    admin.delete("Pod", "on-b-0", force=True)
    admin.create(pod("on-b-0", on="b"))
    configuration.reload(process)
    process.wait_metric(QUEUED, 0)
    view.wait_bound("preemptor-0")
    assert (view.terminating(), view.conditions("Pod", "on-b-0")) == ({"on-a-0"}, {})


def test_a_job_that_has_begun_to_go_is_finished_after_a_restart(start, admin, view, proxy):
    admin.create(*occupied("a", 4), *urgent("preemptor"))
    proxy.inject(Delay(0), DELETES)
    proxy.inject(Answer(503), DELETES, times=ALWAYS)
    process = start()
    eventually(view.terminating)
    process.kill()
    assert len(view.terminating()) == 1

    proxy.heal()
    admin.delete("Pod", "preemptor-0")
    start()
    view.wait_terminating(*(f"on-a-{i}" for i in range(4)))
    eventually(lambda: not view.is_marked("on-a"), "the mark to go")


def test_a_job_keeps_its_mark_while_one_of_its_pods_cannot_follow(start, admin, view, proxy):
    admin.create(*occupied("a", 2), *urgent("preemptor"))
    proxy.inject(Delay(0), DELETES)
    proxy.inject(Answer(403), DELETES)
    start().wait_metric(EVICTIONS, 1, outcome="failed")
    view.wait_caught_up()
    assert (len(view.terminating()), view.is_marked("on-a")) == (1, True)


def test_a_mark_that_concerns_no_pod_is_removed(start, admin, view):
    admin.create(*occupied("a", 2, group_fields={"annotations": {EVICTING_ANNOTATION: "1000"}}))
    start()
    eventually(lambda: not view.is_marked("on-a"), "the mark to go")
    assert not view.terminating()


def test_one_failing_delete_stops_no_other_and_another_victim_is_chosen(start, admin, view, proxy, kubelet):
    admin.create(*occupied("a", 4, min_member=0), *urgent("preemptor", gpu=6))
    proxy.inject(Answer(403), DELETES)
    process = start()
    view.wait_bound("preemptor-0")
    [survivor] = view.staying() - {"preemptor-0"}
    assert "injected by the proxy" in view.wait_event(survivor, "EvictFailed")
    process.wait_metric(EVICTIONS, 3, outcome="accepted")
    assert process.metric(EVICTIONS, outcome="failed") == 1
