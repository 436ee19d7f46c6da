"""A gang that has lost a member, and whose replacement may not be bound."""

import time

from lahar.objects.volcano import EVICTING_ANNOTATION
from testbed.builders import CONTROLLED, gang, node, pod
from tests.service.faults.scenes import allow_binds, forbid_binds, preempting

HOUR = 3600


def test_a_gang_at_work_is_released_only_after_ten_minutes_of_refusals(lahar, admin, view, kubelet, clock, audit):
    forbid_binds(admin, "g-2")
    admin.create(node("a", gpu=8), *gang("g", 2, gpu=4, meta=CONTROLLED))
    lahar(clock=clock)
    view.wait_status("PodGroup", "g", phase="Running", running=2)
    for name in ("g-0", "g-1"):
        bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}
        admin.patch("Pod", name, {"status": {"conditions": [bound]}}, status=True)
    admin.delete("Pod", "g-1", force=True)
    admin.create(pod("g-2", "g", gpu=8, meta=CONTROLLED))
    view.wait_reason("PodGroup", "g", "NoNodeFits")

    clock.skip(HOUR)
    admin.create(node("b", gpu=8))
    view.wait_reason("PodGroup", "g", "BindFailed")
    view.wait_caught_up()
    clock.skip(300)
    view.wait_caught_up()
    assert (view.staying(), audit.victims) == ({"g-0"}, [])

    clock.skip(301)
    view.wait_caught_up()
    assert "not on these nodes" in view.wait_event("g-0", "Evict")
    allow_binds(admin)
    audit.check()


def test_a_gang_that_no_controller_would_replace_is_never_released(lahar, admin, view, kubelet, clock, audit, tmp_path):
    for name, meta in (("bare", {}), ("owned", CONTROLLED)):
        admin.create(node(name, gpu=8), *gang(name, 2, on=name, gpu=4, meta=meta))
        admin.delete("Pod", f"{name}-1", force=True)
        admin.create(pod(f"{name}-2", name, gpu=16, meta=meta))
    lahar(preempting(tmp_path, releaseBrokenGangsAfter="1m", shuffleRate=100), clock=clock)
    view.wait_reason("PodGroup", "bare", "NoNodeFits")
    clock.skip(24 * HOUR)
    view.wait_caught_up()
    view.wait_event("owned-0", "Evict")

    admin.create(node("large", gpu=16))
    view.wait_bound("bare-2")
    audit.check()
    assert audit.victims == ["owned-0"]


def test_a_mark_that_its_owner_wrote_overrides_no_guard(lahar, admin, view, audit):
    guard = {"volcano.sh/preemptable": "false"}
    admin.create(node("a", gpu=8), *gang("g", 1, min_member=2, on="a", gpu=4, meta=CONTROLLED, annotations=guard))
    admin.patch("PodGroup", "g", {"metadata": {"annotations": {EVICTING_ANNOTATION: str(int(time.time()))}}})
    lahar()
    view.wait_reason("PodGroup", "g", "NotEnoughPods")
    view.wait_caught_up()
    admin.create(pod("g-1", "g", gpu=4))
    view.wait_bound("g-1")
    audit.check()
    assert audit.victims == []
