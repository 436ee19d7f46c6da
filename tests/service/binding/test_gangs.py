import json
import subprocess

from testbed.builders import gang, group, namespace, node, pod, priority_class, quantities, queue
from tests.service.harness import LAHAR


def test_a_gang_that_fits_is_bound_and_followed_through_its_phases(lahar, admin, view, kubelet):
    admin.create(node("a", gpu=8), node("b", gpu=8), *gang("g", 2, gpu=8, cpu="1500m"))
    lahar()
    view.wait_status("PodGroup", "g", phase="Running", running=2)
    assert sorted(view.nodes().values()) == ["a", "b"]
    assert view.wait_event("g-0", "Scheduled") == f"Successfully assigned default/g-0 to {view.nodes()['g-0']}"
    view.wait_status("Queue", "default", allocated=quantities(cpu=3, gpu=16, pods=2))

    admin.patch("Pod", "g-0", {"status": {"phase": "Failed"}}, status=True)
    view.wait_status("PodGroup", "g", phase="Unknown", running=1, failed=1)
    admin.patch("Pod", "g-1", {"status": {"phase": "Succeeded"}}, status=True)
    view.wait_status("PodGroup", "g", phase="Completed", running=0, succeeded=1, failed=1)
    view.wait_status("Queue", "default", allocated={})


def test_a_gang_that_does_not_fit_binds_nothing_says_why_and_starts_when_a_node_is_added(lahar, admin, view, proxy):
    admin.create(node("a", gpu=6), node("b", gpu=6), *gang("g", 3, gpu=4))
    lahar()
    why = view.wait_reason("PodGroup", "g", "NoNodeFits")
    assert (why["type"], why["status"]) == ("Unschedulable", "True")
    assert "2 of 3 pods fit" in why["message"]
    assert why["message"].startswith("2 of 2 nodes short of nvidia.com/gpu (needs 4, at most 2 free)")
    assert view.wait_reason("Pod", "g-2", "Unschedulable")["message"] == why["message"]
    assert view.wait_event("g-2", "FailedScheduling") == view.wait_event("g", "Unschedulable") == why["message"]
    assert proxy.count("/binding") == 0

    admin.create(node("c", gpu=6))
    view.wait_event("g", "Scheduled")
    assert sorted(view.nodes().values()) == ["a", "b", "c"]
    assert list(view.conditions("PodGroup", "g")) == ["Scheduled"]
    assert [reason for reason, _ in view.events("g")] == ["Unschedulable", "Scheduled"]


def test_a_group_is_admitted_before_it_has_pods_if_there_is_room(lahar, admin, view):
    admin.create(node("a", gpu=8), group("huge", 2, minResources=quantities(gpu=64)))
    admin.create(group("g", 2, minResources=quantities(gpu=8)))
    lahar()
    view.wait_status("PodGroup", "g", phase="Inqueue")
    admin.create(pod("g-0", "g", gpu=4), pod("g-1", "g", gpu=4))
    view.wait_bound("g-0", "g-1")
    view.wait_event("huge", "Unschedulable")
    assert view.status("PodGroup", "huge")["phase"] == "Pending"


def test_only_pods_with_our_scheduler_names_are_placed_and_the_named_default_queue_is_created(lahar, admin, view):
    admin.create(node("a"), group("g", queue="main"), pod("theirs", "g"))
    admin.create(*(pod(name, "g", spec={"schedulerName": name}) for name in ("first", "second")))
    lahar("--scheduler-name=first", "--scheduler-name=second", "--default-queue=main")
    view.wait_status("PodGroup", "g", phase="Running")
    view.wait_bound("first", "second")
    assert "theirs" not in view.nodes()
    assert [each["metadata"]["name"] for each in admin.list("Queue")] == ["main", "root"]


def test_plan_shows_the_binds_that_run_then_makes(lahar, admin, view, control_plane):
    admin.create_many(node(f"n{i}", gpu=8, cpu=32 + 8 * i) for i in range(5))
    admin.create(namespace("team"), priority_class("high", 9), queue(), queue("small", capability=quantities(gpu=8)))
    admin.create(pod("foreign", on="n1", cpu=20, spec={"schedulerName": "other"}), *gang("old", 2, on="n2", gpu=2))
    admin.create(*gang("wide", 5, gpu=4, cpu=4), *gang("late", 2, gpu=8), *gang("tiny", 3, cpu=1, namespace="team"))
    admin.create(*gang("capped", 3, min_member=1, queue="small", gpu=4))
    admin.create(*gang("urgent", 1, gpu=8, group_fields={"priorityClassName": "high"}))

    command = [*LAHAR, "plan", "--output=json", "--cluster", f"--kubeconfig={control_plane.kubeconfig}"]
    plan = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    binds = {bind["pod"].partition("/")[2]: bind["node"] for bind in plan["binds"]}
    assert len(binds) > 5
    assert plan["pending"]

    before = view.nodes()
    lahar()
    view.wait_bound(*binds)
    view.wait_caught_up()
    assert view.nodes() == before | binds
