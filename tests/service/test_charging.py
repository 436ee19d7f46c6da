"""A started job stays charged to its queue, whatever its owner does to its PodGroup or its pods."""

from lahar.objects.volcano import CHARGED_QUEUE_ANNOTATION, GROUP_ANNOTATION
from testbed.builders import gang, group, node, priority_class, quantities, queue
from tests.service.evictor.scenes import occupied, urgent
from tests.service.faults.scenes import preempting


def test_deleting_or_editing_a_group_frees_no_capability_even_across_a_restart(lahar, admin, view, audit):
    def is_refused(name):
        admin.create(*gang(name, 1, gpu=1, queue="capped"))
        return "capped" in view.wait_event(name, "Unschedulable")

    admin.create(node("a", gpu=64), queue("capped", capability=quantities(gpu=6)), queue("free"))
    for name in (jobs := ("deleted", "moved", "repointed")):
        admin.create(*gang(name, 2, min_member=1, gpu=1, queue="capped"))
    admin.create(group("elsewhere", queue="free"))
    process = lahar()
    view.wait_bound(*(started := [f"{name}-{i}" for name in jobs for i in range(2)]))
    assert {admin.get("Pod", name)["metadata"]["annotations"][CHARGED_QUEUE_ANNOTATION] for name in started} == {
        "capped"
    }

    admin.delete("PodGroup", "deleted")
    admin.patch("PodGroup", "moved", {"spec": {"queue": "free"}})
    for name, claimed in (("repointed-0", "absent"), ("repointed-1", "elsewhere")):
        admin.patch("Pod", name, {"metadata": {"annotations": {GROUP_ANNOTATION: claimed}}})
    assert is_refused("before")
    process.kill()
    lahar()
    assert is_refused("after")
    assert view.status("Queue", "capped")["allocated"] == quantities(gpu=6, pods=6)
    audit.check(may_wait={"before", "after"})
    assert sorted(view.nodes()) == started

    for name in ("deleted-0", "deleted-1"):
        admin.delete("Pod", name, force=True)
    view.wait_bound("before-0", "after-0")
    audit.check()


def test_pods_without_a_queue_go_before_those_of_lower_priority(lahar, admin, view, kubelet, audit, tmp_path):
    admin.create(priority_class("high", 1000), priority_class("middle", 500), queue("doomed"))
    admin.create(*occupied("a"), node("b", gpu=8))
    admin.create(*gang("stray", 1, gpu=8, queue="doomed", group_fields={"priorityClassName": "middle"}))
    lahar(preempting(tmp_path))
    view.wait_bound("stray-0")
    admin.delete("Queue", "doomed")
    view.wait_caught_up()
    admin.create(*urgent("preemptor"))
    view.wait_bound("preemptor-0")
    audit.check()
    assert audit.victims == ["stray-0"]
