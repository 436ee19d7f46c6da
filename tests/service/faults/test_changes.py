"""The cluster changes between a decision and its binds."""

import pytest

from testbed.builders import HOSTNAME, gang, group, node, pod, priority_class, quantities, queue
from testbed.proxy import ALWAYS, Answer, Gate
from testbed.waiting import eventually
from tests.service.faults.scenes import BINDS, DRY_RUN_BINDS, allow_binds, forbid_binds, preempting, stall_binds


def only_in(pool):
    return {"nodeSelector": {"pool": pool}}


def test_objects_deleted_or_made_again_under_waiting_binds(lahar, admin, view, proxy, audit, tmp_path):
    cases = ("gone", "shrunk", "pod", "group", "regroup", "queue")
    for name in cases:
        admin.create(queue(name), node(name, labels={"pool": name}, gpu=8))
        admin.create(*gang(name, 2, gpu=4, queue=name, spec=only_in(name)))
    stall_binds(proxy)
    process = lahar(preempting(tmp_path))
    eventually(lambda: all(proxy.count(f"/{name}-1{BINDS}") for name in cases))

    for kind, name in (("Node", "gone"), ("Node", "shrunk"), ("Pod", "pod-1"), ("Queue", "queue")):
        admin.delete(kind, name)
    admin.delete("PodGroup", "group")
    admin.delete("PodGroup", "regroup")
    admin.create(node("instead", labels={"pool": "gone"}, gpu=8), node("shrunk", labels={"pool": "shrunk"}, gpu=4))
    admin.create(pod("pod-1", "pod", gpu=8, spec=only_in("pod")), group("regroup", 2, queue="queue"), queue("queue"))
    view.wait_reason("PodGroup", "shrunk", "NoNodeFits")
    view.wait_reason("PodGroup", "pod", "NoNodeFits")
    process.wait_for("its PodGroup is gone")
    proxy.heal()
    audit.check()
    started = {"gone": "instead", "regroup": "regroup", "queue": "queue"}
    assert view.nodes() == {f"{name}-{i}": on for name, on in started.items() for i in range(2)}


@pytest.mark.parametrize("delayed", [BINDS, DRY_RUN_BINDS], ids=["retries", "dry runs"])
def test_no_bind_is_sent_once_its_node_job_or_queue_has_changed(lahar, admin, view, proxy, audit, delayed):
    if delayed == DRY_RUN_BINDS:
        forbid_binds(admin)
    cases = ("tainted", "cordoned", "unready", "relabelled", "nominated", "raised", "lost", "closed", "capped", "fine")
    for name in cases:
        admin.create(queue(name), *(node(f"{name}-{i}", labels={"pool": name}, gpu=8) for i in range(2)))
        admin.create(*gang(name, 2, min_member=3 if name == "lost" else 2, gpu=8, queue=name, spec=only_in(name)))
    admin.create(pod("lost-2", "lost", on="lost-0"))
    proxy.inject(Answer(429, retry_after=1), delayed, times=ALWAYS)
    process = lahar()
    eventually(lambda: all(proxy.count(f"/{name}-1{delayed}") for name in cases))

    # Only one of a gang's two nodes changes, and the pod that is meant for the other must not be bound either.
    admin.patch("Node", "tainted-1", {"spec": {"taints": [{"key": "broken", "effect": "NoExecute"}]}})
    admin.patch("Node", "cordoned-1", {"spec": {"unschedulable": True}})
    admin.patch("Node", "unready-1", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}, status=True)
    admin.patch("Node", "relabelled-1", {"metadata": {"labels": {"pool": "another"}}})
    theirs = {"spec": {"schedulerName": "default-scheduler"}, "status": {"nominatedNodeName": "nominated-1"}}
    admin.create(pod("theirs", gpu=8, **theirs))
    admin.patch("PodGroup", "raised", {"spec": {"minMember": 3}})
    admin.delete("Pod", "lost-2", force=True)
    admin.patch("Queue", "closed", {"status": {"state": "Closed"}}, status=True)
    admin.patch("Queue", "capped", {"spec": {"capability": quantities(gpu=8)}})
    admin.patch("Node", "fine-1", {"metadata": {"labels": {"news": "harmless"}}})
    for name in cases:
        process.wait_for(f"stopped binding default/{name}: ")
    proxy.heal()
    view.wait_bound("fine-0", "fine-1")
    view.wait_caught_up()
    audit.check(may_wait={"nominated", "capped"})
    assert view.nodes().keys() == {"fine-0", "fine-1"}
    if delayed == DRY_RUN_BINDS:
        allow_binds(admin)


def test_a_gang_whose_first_bind_lands_after_its_queue_has_closed_is_completed(lahar, admin, view, proxy, audit):
    admin.create(queue("q"), node("a"), *gang("g", 2, cpu=1, queue="q"))
    proxy.inject(gate := Gate(), f"/g-0{BINDS}")
    stall_binds(proxy)
    process = lahar()
    eventually(lambda: proxy.count(f"/g-0{BINDS}") and proxy.count(f"/g-1{BINDS}"))
    admin.patch("Queue", "q", {"status": {"state": "Closed"}}, status=True)
    process.wait_for("stopped binding default/g: queue q")
    proxy.heal()
    gate.open()
    view.wait_bound("g-0", "g-1")
    audit.check()


def test_a_gang_is_mended_when_a_pod_of_its_is_lost_with_a_node(lahar, admin, view, audit, tmp_path):
    admin.create(node("a", gpu=8), node("b", gpu=8), *gang("g", 2, gpu=8))
    lahar(preempting(tmp_path))
    view.wait_bound("g-0", "g-1")
    admin.delete("Node", view.nodes()["g-1"])
    admin.delete("Pod", "g-1", force=True)  # As Kubernetes does, about a minute later.
    admin.create(pod("g-1", "g", gpu=8), node("c", gpu=8))
    audit.check()
    assert view.nodes()["g-1"] == "c"


def test_kube_scheduler_takes_the_same_node(lahar, admin, view, proxy, audit, control_plane, tmp_path):
    theirs = {"schedulerName": "default-scheduler", "nodeSelector": {HOSTNAME: "a"}}
    admin.create(node("a", gpu=8), *gang("g", 2, gpu=4))
    with control_plane.component("kube-scheduler"):
        admin.create(pod("sign-of-life", spec=theirs))
        view.wait_bound("sign-of-life")
        stall_binds(proxy)
        process = lahar(preempting(tmp_path))
        eventually(lambda: proxy.count(f"/g-1{BINDS}"))
        admin.create(pod("theirs", gpu=4, spec=theirs))
        process.wait_for("a has run out of nvidia.com/gpu")
    view.wait_reason("PodGroup", "g", "NoNodeFits")
    proxy.heal()
    admin.create(node("b", gpu=4))
    view.wait_bound("g-0", "g-1")

    # A scheduler that is too late overfills the node. That is for the kubelet to settle, and Lahar evicts nobody.
    admin.create(pod("late", on="a", gpu=4, spec=theirs))
    view.wait_caught_up()
    admin.patch("Pod", "late", {"status": {"phase": "Failed", "reason": "OutOfnvidia.com/gpu"}}, status=True)
    audit.check()
    assert audit.victims == []


def test_the_room_that_kube_scheduler_frees_by_preemption_goes_to_its_own_pod(
    lahar, admin, view, proxy, audit, control_plane
):
    theirs = {"schedulerName": "default-scheduler", "priorityClassName": "high"}
    admin.create(priority_class("high", 1000), node("a", gpu=8), *gang("running", 1, gpu=8))
    lahar()
    view.wait_bound("running-0")
    admin.create(*gang("next", 1, gpu=8))
    with control_plane.component("kube-scheduler"):
        admin.create(pod("service", gpu=8, spec=theirs))
        eventually(lambda: view.nominations() == {"service": "a"}, "kube-scheduler to preempt")
        view.wait_terminating("running-0")

    # kube-scheduler is away when the room comes free, so Lahar is sure to be the first to see it.
    admin.delete("Pod", "running-0", force=True)
    admin.create(*gang("beside", 1, cpu=1))
    view.wait_bound("beside-0")
    with control_plane.component("kube-scheduler"):
        view.wait_bound("service")
    audit.check()
    assert (view.nodes().keys(), proxy.count(f"/next-0{BINDS}")) == ({"service", "beside-0"}, 0)
