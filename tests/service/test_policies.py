"""The chart's admission policies on the real API server, met by a tenant, by Lahar and by other controllers."""

from testbed.builders import gang, group, node, pod, priority_class, queue
from testbed.waiting import eventually
from tests.service.controllers.scenes import (
    GROUP,
    GUARD,
    MIN_MEMBER,
    QUEUE,
    command,
    groups_of,
    pods_of,
    wait_group,
    wait_running,
    wait_states,
    workload,
)
from tests.service.evictor.scenes import urgent
from tests.service.faults.scenes import preempting
from tests.service.tenants import CHARGED, refusal, rule, tenant, user

__all__ = ["tenant", "user"]

EVICTING = "lahar.sh/evicting-pods-created-by"


def annotated(key, value):
    return {"metadata": {"annotations": {key: value}}}


def labelled(key, value):
    return {"metadata": {"labels": {key: value}}}


def test_an_admitted_group_keeps_its_queue_and_its_guards(tenant, admin):
    frozen = {
        "spec.queue": {"spec": {"queue": "other"}},
        GUARD: annotated(GUARD, "false"),
        f"{GUARD} cannot": labelled(GUARD, "false"),
        "jdb-min-available": annotated("volcano.sh/jdb-min-available", "9"),
        "jdb-max-unavailable": annotated("volcano.sh/jdb-max-unavailable", "0"),
    }
    for phase in ("Inqueue", "Running", "Unknown"):
        admin.create(group(name := phase.lower(), phase=phase))
        for words, change in frozen.items():
            assert words in refusal(tenant.patch, "PodGroup", name, change)
        assert not refusal(tenant.patch, "PodGroup", name, {"spec": {"minMember": 5}} | annotated("note", "x"))
        tenant.delete("PodGroup", name)

    tenant.create(group("pending"), group("new") | {"status": {}})
    assert not refusal(tenant.patch, "PodGroup", "new", frozen["spec.queue"])
    assert not any(refusal(tenant.patch, "PodGroup", "pending", change) for change in frozen.values())


def test_a_tenant_cannot_admit_its_group_or_pass_it_off_as_waiting(tenant, admin):
    assert "status.phase" in refusal(tenant.create, group("forged", phase="Inqueue"))
    admin.create(group("waits"), group("runs", phase="Running"))
    assert "status.phase" in refusal(tenant.patch, "PodGroup", "waits", {"status": {"phase": "Inqueue"}})
    for phase in ("Pending", "Completed"):
        assert "status.phase" in refusal(tenant.patch, "PodGroup", "runs", {"status": {"phase": phase}})

    tenant.patch("PodGroup", "runs", {"status": None})
    assert "status.phase" in refusal(tenant.patch, "PodGroup", "runs", {"status": {"phase": "Pending"}})
    assert "spec.queue" in refusal(tenant.patch, "PodGroup", "runs", {"spec": {"queue": "other"}})


def test_a_bound_pod_keeps_its_group_and_its_guards(tenant, admin):
    changes = [annotated(GROUP, "other"), annotated(QUEUE, "other"), annotated(GROUP, None)]
    for key in (GUARD, "volcano.sh/cooldown-time", "volcano.sh/revocable-zone", "scheduling.x-k8s.io/pod-group"):
        changes += [annotated(key, "false"), labelled(key, "false")]
    admin.create(pod("bound", "g", on="a"), pod("waits", "g"), pod("foreign", on="a"))
    for change in changes:
        for status in (False, True):
            assert "once the pod is bound" in refusal(tenant.patch, "Pod", "bound", change, status=status)
        assert not refusal(tenant.patch, "Pod", "waits", change)
    assert not refusal(tenant.patch, "Pod", "bound", labelled("note", "x"))
    assert not refusal(tenant.patch, "Pod", "foreign", labelled(GUARD, "false"))
    assert GROUP in refusal(tenant.patch, "Pod", "foreign", annotated(GROUP, "g"))


def test_only_a_scheduler_writes_lahars_annotations(tenant, user, admin):
    """The controller has the right by which Volcano's is known. It copies annotations from tenants' templates."""
    controller = user("controller", rule("scheduling.volcano.sh", "queues/status", verbs=["patch"]))
    for kind, build, key in (("Pod", pod, CHARGED), ("PodGroup", group, EVICTING)):
        admin.create(build("plain"), build("marked", annotations={key: "1"}))
        for client in (tenant, controller):
            assert key in refusal(client.create, build("forged", annotations={key: "1"}))
            assert key in refusal(client.patch, kind, "plain", annotated(key, "1"))
            assert key in refusal(client.patch, kind, "marked", annotated(key, "2"))
            assert not refusal(client.patch, kind, "marked", annotated("note", "x"))
        assert key in refusal(tenant.patch, kind, "marked", annotated(key, None))

    # Volcano's controller updates a StatefulSet's running group like this, and gives a group to a pod that has a node.
    admin.patch("PodGroup", "marked", {"status": {"phase": "Running"}})
    replaced = {"metadata": {"annotations": {EVICTING: None, GUARD: "false"}}, "spec": {"queue": "other"}}
    assert not refusal(controller.patch, "PodGroup", "marked", replaced)
    admin.create(pod("bound", on="a"))
    assert not refusal(controller.patch, "Pod", "bound", annotated(GROUP, "g"))


def test_a_tenant_opens_and_closes_only_a_queue_that_it_may_update(tenant, lahar, admin):
    admin.create(queue("own"), queue("theirs"), queue("shut", state="Closed"))
    assert "may update a queue" in refusal(tenant.create, command("close", "CloseQueue", "theirs"))
    assert "may update a queue" in refusal(tenant.create, command("open", "OpenQueue", "shut"))
    tenant.create(command("mine", "CloseQueue", "own"))
    tenant.create(command("job", "CloseQueue", "theirs", "batch.volcano.sh/v1alpha1", "Job"))
    assert "may update a queue" in refusal(tenant.patch, "Command", "mine", {"target": {"name": "theirs"}})
    as_queue = {"target": {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue"}}
    assert "may update a queue" in refusal(tenant.patch, "Command", "job", as_queue)
    lahar("--controllers=queue")
    wait_states(admin, own="Closed", theirs="Open", shut="Closed")


def test_lahar_and_kubernetes_controllers_are_not_hindered(
    tenant, lahar, admin, view, kubelet, audit, control_plane, tmp_path
):
    admin.create(node("a", gpu=8), priority_class("high", 1000))
    process = lahar("--controllers=podgroup,queue", preempting(tmp_path))
    controllers = ("--controllers=statefulset,job,garbagecollector", "--use-service-account-credentials")
    with control_plane.component("kube-controller-manager", *controllers):
        tenant.create(workload("StatefulSet", "db", 2, {MIN_MEMBER: "2"}, {"gpu": 4}))
        tenant.create(workload("Job", "train", 1, each={"annotations": {GUARD: "false"}}))
        wait_running(admin, "db", 2)
        wait_running(admin, "train", 1)
        name = wait_group(admin, "db")["metadata"]["name"]
        view.wait_status("PodGroup", name, phase="Running")
        assert "spec.queue" in refusal(tenant.patch, "PodGroup", name, {"spec": {"queue": "other"}})

        # Lahar marks the group, evicts it whole and removes the mark. The StatefulSet replaces the pods.
        tenant.create(*urgent("preemptor", gpu=8))
        view.wait_bound("preemptor-0")
        eventually(lambda: not view.is_marked(name), "the mark to be removed")
        tenant.delete("Pod", "preemptor-0")
        tenant.delete("PodGroup", "preemptor")
        wait_running(admin, "db", 2)
        audit.check()

        # The Job controller removes its finalizer, and the garbage collector orphans pods and deletes a group.
        [worker] = pods_of(admin, "train")
        admin.patch("Pod", worker["metadata"]["name"], {"status": {"phase": "Succeeded"}}, status=True)
        eventually(lambda: view.status("batch/v1/Job", "train").get("succeeded") == 1, "the Job to succeed")
        tenant.request("DELETE", "/apis/batch/v1/namespaces/default/jobs/train", {"propagationPolicy": "Background"})
        tenant.request("DELETE", "/apis/apps/v1/namespaces/default/statefulsets/db", {"propagationPolicy": "Orphan"})
        eventually(lambda: not (groups_of(admin, "train") or admin.get("StatefulSet", "db")), "the garbage to go")

    # A job that names a missing queue is not admitted, so its owner can correct the name.
    tenant.create(*gang("misspelt", 1, queue="defualt", cpu=1))
    view.wait_event("misspelt", "Unschedulable")
    tenant.patch("PodGroup", "misspelt", {"spec": {"queue": "default"}})
    view.wait_bound("misspelt-0")
    logs = process.log + (control_plane.folder / "kube-controller-manager.log").read_text()
    assert "ValidatingAdmissionPolicy" not in logs
