"""Lahar's controllers, compared with Volcano's and run beside them."""

from lahar.objects.resources import Resources
from testbed.builders import manifest, node, pod, priority_class, quantities, queue
from testbed.waiting import eventually
from tests.service.controllers.conftest import standalone, workloads
from tests.service.controllers.scenes import (
    DIGESTS,
    GROUP,
    MIN_MEMBER,
    QUEUE,
    command,
    groups_of,
    new_queue,
    wait_group,
    wait_running,
    wait_states,
    workload,
)

__all__ = ["standalone", "workloads"]


def container(name, requests, limits, **fields):
    return {"name": name, "image": "busybox", "resources": {"requests": requests, "limits": limits}} | fields


def assorted():
    rare = {"ephemeral-storage": "1G", "hugepages-2Mi": "4Mi", "example.com/fpga": "2", "kubernetes.io/odd": "1"}
    elaborate = {
        "containers": [container("a", quantities(cpu="250m", memory="1500M"), quantities(cpu=2) | rare)],
        "initContainers": [
            container("side", quantities(cpu="100m"), quantities(memory="64Mi"), restartPolicy="Always"),
            container("init", quantities(cpu=1), quantities(cpu=3)),
        ],
        "runtimeClassName": "heavy",
        "priorityClassName": "high",
    }
    passed = {f"volcano.sh/{key}": "1" for key in ("preemptable", "cooldown-time", "revocable-zone", "not-passed")}
    budgets = {"volcano.sh/jdb-min-available": "1", "volcano.sh/jdb-max-unavailable": "2"}
    topology = {"volcano.sh/network-topology-mode": "SOFT", "volcano.sh/network-topology-highest-tier": "2"}
    inherited = {MIN_MEMBER: "3", "volcano.sh/preemptable": "false", "volcano.sh/sla-waiting-time": "1h", "note": "x"}
    each = {"annotations": passed | budgets | topology | {QUEUE: "q"}, "labels": passed, "spec": elaborate}
    thing = {"apiVersion": "v1", "kind": "Namespace", "name": "default", "uid": "unknown"}
    return [
        workload("Deployment", "web", 3, inherited, each),
        workload("StatefulSet", "db", 2, {MIN_MEMBER: "two"}, {"gpu": 1}),
        workload("Job", "train", 2, {MIN_MEMBER: "0"}),
        workload("DaemonSet", "agent", annotations=inherited),
        pod("bare", annotations={"volcano.sh/network-topology-highest-tier": "top"}),
        pod("whole", cpu=1, spec={"resources": {"requests": quantities(cpu=2), "limits": quantities(memory="1Gi")}}),
        pod("owned", meta={"ownerReferences": [thing | {"kind": "Thing", "controller": True}]}),
    ]


def essence(admin):
    """Every field of every group but the status and Lahar's digests, with amounts as numbers."""
    groups = admin.list("PodGroup")
    for each in groups:
        each["metadata"].setdefault("annotations", {}).pop(DIGESTS, None)
    return {
        each["metadata"]["name"]: {
            key: each["metadata"].get(key) for key in ("labels", "annotations", "ownerReferences")
        }
        | each["spec"]
        | {"minResources": Resources.parse(each["spec"].get("minResources", {}))}
        for each in groups
    }


def test_our_groups_are_volcanos_field_by_field(volcano, control_plane, workloads, standalone, admin):
    overhead = {"podFixed": quantities(cpu="50m", memory="10Mi")}
    admin.create(manifest("node.k8s.io/v1", "RuntimeClass", "heavy", handler="heavy", overhead=overhead))
    admin.create(node("a", cpu=0), priority_class("high", 9), queue("q"))
    with volcano.controller_manager(control_plane):
        admin.create(*assorted())
        eventually(lambda: sum(GROUP in each["metadata"].get("annotations", ()) for each in admin.list("Pod")) == 11)
    theirs = essence(admin)
    assert len(theirs) == 7
    for name in theirs:
        admin.delete("PodGroup", name)
    standalone()
    eventually(lambda: essence(admin).keys() == theirs.keys())
    assert essence(admin) == theirs


def test_both_at_once_do_each_thing_once(volcano, control_plane, workloads, kubelet, standalone, admin, view):
    admin.create(node("a"), new_queue("top"), new_queue("leaf", parent="top"))
    ours = standalone()
    with volcano.controller_manager(control_plane):
        admin.create(workload("Deployment", "web", 8, {MIN_MEMBER: "8"}, {"annotations": {QUEUE: "leaf"}}))
        admin.create(workload("StatefulSet", "db", 2, {MIN_MEMBER: "2"}))
        wait_running(admin, "web", 8)
        wait_running(admin, "db", 2)
        admin.patch("StatefulSet", "db", {"metadata": {"annotations": {MIN_MEMBER: "1"}}})
        wait_group(admin, "db", minMember=1)
        wait_group(admin, "web", minMember=8)
        for number in range(5):
            admin.create(command(f"close-{number}", "CloseQueue", "top"))
            wait_states(admin, top="Closed", leaf="Closing*")
            admin.create(command(f"open-{number}", "OpenQueue", "top"))
            wait_states(admin, top="Open", leaf="Open")
        eventually(lambda: not admin.list("Command"))

        def versions():
            found = [each["metadata"] for kind in ("Pod", "PodGroup", "Queue") for each in admin.list(kind)]
            return {each["uid"]: each["resourceVersion"] for each in found if not each["name"].startswith("marker")}

        view.wait_caught_up()
        settled = versions()
        view.wait_caught_up()
        assert versions() == settled

        admin.patch("Deployment", "web", {"spec": {"replicas": 0}})
        eventually(lambda: not groups_of(admin, "web"))

    # What Lahar alone has closed, Volcano alone can open.
    admin.create(command("close", "CloseQueue", "top"))
    wait_states(admin, top="Closed", leaf="Closed*")
    assert ours.stop() == 0
    with volcano.controller_manager(control_plane):
        admin.create(command("open", "OpenQueue", "top"))
        wait_states(admin, top="Open", leaf="Open")
