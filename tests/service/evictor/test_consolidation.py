from lahar.objects.volcano import MOVED_ANNOTATION
from testbed.builders import CONTROLLED, gang, node
from tests.service.evictor.scenes import EVICTIONS


def test_a_pod_is_moved_and_its_room_is_kept_across_a_restart(start, admin, view, proxy, configuration):
    configuration.actions = "enqueue, allocate, consolidate"
    admin.create(node("b", gpu=8), *gang("stray", 1, gpu=2, meta=CONTROLLED))
    process = start()
    view.wait_bound("stray-0")
    admin.create(*gang("fixed", 1, on="a", gpu=6), *gang("train", 1, gpu=8))
    view.wait_event("train-0", "FailedScheduling")
    admin.create(node("a", gpu=8))
    words = "consolidate for default/train: it is moved, and room is kept for its replacement on a"
    assert view.wait_event("stray-0", "Evict") == words
    process.wait_metric(EVICTIONS, 1, action="consolidate", outcome="accepted")
    assert (proxy.count("DELETE"), "evicted default/stray-0 " in process.log) == (0, True)

    process.stop()
    admin.create(*gang("rival", 1, gpu=2, group_fields={"priorityClassName": "high"}))
    start()
    view.wait_event("rival-0", "FailedScheduling")
    admin.delete("Pod", "stray-0", force=True)
    view.wait_bound("train-0")
    admin.create(gang("stray", 1, gpu=2, meta=CONTROLLED)[1])
    view.wait_bound("stray-0")
    replacement = admin.get("Pod", "stray-0")
    assert (replacement["spec"]["nodeName"], replacement["metadata"]["annotations"][MOVED_ANNOTATION]) == ("a", "true")
