"""A started job stays charged to its queue, whatever its owner does to its PodGroup."""

from lahar.objects.volcano import CHARGED_QUEUE_ANNOTATION
from testbed.builders import gang, node, quantities, queue


def test_deleting_or_editing_a_group_frees_no_capability_even_across_a_restart(lahar, admin, view, audit):
    def is_refused(name):
        admin.create(*gang(name, 1, gpu=1, queue="capped"))
        return "capped" in view.wait_event(name, "Unschedulable")

    admin.create(node("a", gpu=64), queue("capped", capability=quantities(gpu=4)), queue("free"))
    admin.create(*gang("deleted", 2, gpu=1, queue="capped"), *gang("moved", 2, gpu=1, queue="capped"))
    process = lahar()
    view.wait_bound(*(started := ["deleted-0", "deleted-1", "moved-0", "moved-1"]))
    assert {admin.get("Pod", name)["metadata"]["annotations"][CHARGED_QUEUE_ANNOTATION] for name in started} == {
        "capped"
    }

    admin.delete("PodGroup", "deleted")
    admin.patch("PodGroup", "moved", {"spec": {"queue": "free"}})
    assert is_refused("before")
    process.kill()
    lahar()
    assert is_refused("after")
    assert view.status("Queue", "capped")["allocated"] == quantities(gpu=4, pods=4)
    audit.check(held={"before", "after"})
    assert sorted(view.nodes()) == started

    for name in ("deleted-0", "deleted-1"):
        admin.delete("Pod", name, force=True)
    view.wait_bound("before-0", "after-0")
    audit.check()
