"""A PodGroup is admitted, or says that it is, and its pods never come."""

from testbed.builders import gang, group, namespace, node, quantities, queue


def asking(name, gpu, **fields):
    return gang(name, 1, gpu=gpu, group_fields={"minResources": quantities(gpu=gpu)}, **fields)


def test_it_is_owed_room_for_a_minute_and_a_restart_does_not_renew_that(lahar, admin, view, clock, audit):
    admin.create(node("a", gpu=8), node("b", gpu=8), group("leaked", minResources=quantities(gpu=16)))
    process = lahar(clock=clock)
    view.wait_status("PodGroup", "leaked", phase="Inqueue")
    admin.create(*asking("first", 8))
    view.wait_reason("PodGroup", "first", "ClusterFull")

    clock.skip(61)
    view.wait_caught_up()
    view.wait_bound("first-0")

    process.kill()
    admin.create(*asking("second", 8))
    lahar(clock=clock)
    view.wait_bound("second-0")
    audit.check()
    assert "ClusterFull" not in str(view.events("second"))


def test_a_group_that_admits_itself_keeps_nobody_waiting(lahar, admin, view, audit):
    admin.create(namespace("other"), node("a", gpu=8), node("b", gpu=8), queue("tiny", capability=quantities(cpu=1)))
    admitted = {"namespace": "other", "phase": "Inqueue"}
    admin.create(group("vast", queue="tiny", minResources=quantities(cpu=100000, gpu=1000), **admitted))
    lahar().wait_for("scheduling")
    view.wait_caught_up()
    admin.create(group("plausible", minResources=quantities(gpu=16), **admitted), *asking("g", 8))
    view.wait_bound("g-0")
    view.wait_event("g", "Scheduled")
    audit.check()
    assert "ClusterFull" not in str(view.events("g"))
