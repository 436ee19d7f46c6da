"""Objects that the API server accepts, and that are huge or make no sense."""

import json

from testbed.builders import gang, namespace, node, pod, quantities
from tests.service.faults.scenes import preempting

NONSENSE = {"status": {"startTime": "0000-01-01T00:00:00Z"}}


def test_a_pod_of_several_megabytes_is_listed_watched_and_bound(lahar, admin, view, audit):
    def create_huge(name):
        [job, *pods] = gang(name, 2, cpu=1)
        pods[0]["spec"]["containers"][0]["env"] = [{"name": "BLOB", "value": "<" * 1_000_000}]
        admin.create(job, *pods)

    admin.create(node("a"))
    create_huge("listed")
    lahar().wait_for("scheduling")
    create_huge("watched")
    view.wait_bound("listed-0", "watched-0")
    assert len(json.dumps(admin.get("Pod", "watched-0")).replace("<", r"\u003c")) > 6_000_000
    audit.check()


def test_each_nonsensical_object_harms_only_itself_and_says_so(lahar, admin, view, audit, tmp_path):
    admin.create(node("a", gpu=8), node("b", gpu=8), *gang("old", 2, on="a", gpu=4))
    admin.patch("Pod", "old-0", NONSENSE, status=True)
    lahar(preempting(tmp_path, releaseBrokenGangsAfter="1s"))
    assert "startTime" in view.wait_event("old-0", "Invalid")

    admin.patch("Node", "b", {"status": {"images": [{"names": ["x"], "sizeBytes": -1}]}}, status=True)
    assert "sizeBytes" in view.wait_event("b", "Invalid")
    admin.create(node("c", gpu=8), pod("odd-0", "odd", gpu=1))
    admin.patch("Pod", "odd-0", NONSENSE, status=True)
    view.wait_event("odd-0", "Invalid")
    admin.create(gang("odd", 1)[0], *gang("bad-group", 1, gpu=1, group_fields={"minResources": {"cpu": "-1"}}))
    admin.create(*gang("g", 3, min_member=1, gpu=4))
    view.wait_reason("Pod", "g-2", "Unschedulable")
    view.wait_reason("PodGroup", "bad-group", "Invalid")
    audit.check(may_wait={"odd", "bad-group"})
    assert view.nodes() == {"old-0": "a", "old-1": "a", "g-0": "c", "g-1": "c"}

    admin.patch("Node", "b", {"status": {"images": []}}, status=True)
    admin.patch("Pod", "odd-0", {"status": {"startTime": None}}, status=True)
    view.wait_bound("g-2", "odd-0")
    audit.check(may_wait={"bad-group"})
    assert audit.victims == []


def test_a_bound_pod_with_a_huge_request_fills_only_its_own_node(lahar, admin, view, audit):
    admin.create(namespace("other"), node("a", gpu=8), node("b", gpu=8))
    admin.create(*gang("huge", 3, on="a", namespace="other", cpu="1e15", memory="7Ei", gpu=2**62))
    lahar()
    whole = {"minResources": quantities(cpu=64, memory="512Gi", gpu=8)}
    admin.create(*gang("g", 2, cpu=32, memory="256Gi", gpu=4, group_fields=whole))
    view.wait_bound("g-0", "g-1")
    assert (view.nodes()["g-0"], view.nodes()["g-1"], audit.findings()) == ("b", "b", ["a is overfilled"])

    for number in range(3):  # As a kubelet would.
        admin.patch("Pod", f"huge-{number}", {"status": {"phase": "Failed"}}, "other", status=True)
    admin.create(*gang("then", 1, gpu=8))
    audit.check()
