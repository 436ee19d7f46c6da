"""Which changes of a workload reach its PodGroup, and which fields of the group stay as they are."""

from testbed.builders import node, pod, queue
from testbed.waiting import eventually
from tests.service.controllers.scenes import (
    DIGESTS,
    GROUP,
    GUARD,
    MIN_MEMBER,
    QUEUE,
    pods_of,
    wait_group,
    wait_running,
    workload,
)

COOLDOWN = "volcano.sh/cooldown-time"


def annotations_of(admin, app):
    return wait_group(admin, app)["metadata"].get("annotations", {})


def replace_pods(admin, app, count):
    """Deletes so many of the workload's pods, and returns once their replacements have joined the group."""

    def joined():
        return {
            each["metadata"]["uid"] for each in pods_of(admin, app) if GROUP in each["metadata"].get("annotations", ())
        }

    pods = pods_of(admin, app)
    for each in pods[:count]:
        admin.delete("Pod", each["metadata"]["name"])
    gone = {each["metadata"]["uid"] for each in pods[:count]}
    eventually(lambda: len(joined() - gone) == len(pods), f"the new pods of {app} to join")


def change_template(admin, name, annotations):
    """Returns once the StatefulSet's controller knows of it."""
    admin.patch("StatefulSet", name, {"spec": {"template": {"metadata": {"annotations": annotations}}}})

    def is_observed():
        found = admin.get("StatefulSet", name)
        return found["status"]["observedGeneration"] == found["metadata"]["generation"]

    eventually(is_observed)


def stateful_set(name, annotations=None):
    """Its pods are replaced only when the test deletes them."""
    manifest = workload("StatefulSet", name, 2, annotations)
    manifest["spec"]["updateStrategy"] = {"type": "OnDelete"}
    return manifest


def test_edits_of_a_group_survive_restarts_and_changes_to_other_fields(standalone, workloads, kubelet, admin, audit):
    """The groups of `old` and `rolling` lose their digests, and so are like those of an earlier release."""
    apps = ("db", "old", "rolling", "agent")
    admin.create(node("a"), node("b"), queue("team"), *map(stateful_set, apps[:3]), workload("DaemonSet", "agent"))
    first = standalone()
    for app in apps:
        wait_running(admin, app, 2)
    assert first.stop() == 0

    for app in apps:
        lost = {DIGESTS: None} if app in ("old", "rolling") else {}
        edit = {"spec": {"queue": "team", "minMember": 2}, "metadata": {"annotations": {GUARD: "false"} | lost}}
        admin.patch("PodGroup", wait_group(admin, app)["metadata"]["name"], edit)
    change_template(admin, "rolling", {COOLDOWN: "1m"})
    admin.delete("Pod", "rolling-0", force=True)
    eventually(lambda: admin.get("Pod", "rolling-0"), "a pod from the new template")

    standalone()
    for app, count in (("db", 2), ("old", 1), ("agent", 1)):
        replace_pods(admin, app, count)
    for app in ("db", "old"):
        change_template(admin, app, {COOLDOWN: "1m"})
        replace_pods(admin, app, 1)
    for app in apps:
        wait_running(admin, app, 2)
        group = wait_group(admin, app)
        assert (group["spec"]["queue"], group["spec"]["minMember"]) == ("team", 2)
        found = group["metadata"]["annotations"]
        assert (found[GUARD], found.get(COOLDOWN)) == ("false", None if app == "agent" else "1m")
    audit.check()


def test_a_new_queue_or_guard_waits_until_no_pod_is_bound(standalone, workloads, kubelet, admin, view, audit):
    admin.create(node("a"), queue("night"), stateful_set("db"), workload("ReplicaSet", "web", 2))
    first = standalone()
    for app in ("db", "web"):
        wait_running(admin, app, 2)
    db, web = (wait_group(admin, app)["metadata"]["name"] for app in ("db", "web"))

    change_template(admin, "db", {QUEUE: "night"})
    replace_pods(admin, "db", 1)
    admin.patch("ReplicaSet", "web", {"metadata": {"annotations": {GUARD: "false", MIN_MEMBER: "2"}}})
    assert "spec.queue" in view.wait_event(db, "UpdatePostponed")
    assert GUARD in view.wait_event(web, "UpdatePostponed")
    wait_running(admin, "db", 2)
    wait_group(admin, "web", minMember=2)

    # Deleting the group is no way around that.
    admin.delete("PodGroup", web)
    wait_group(admin, "web", minMember=2)
    assert GUARD not in annotations_of(admin, "web")
    assert wait_group(admin, "db")["spec"]["queue"] == "default"

    assert first.stop() == 0
    for each in admin.list("Pod"):
        admin.delete("Pod", each["metadata"]["name"], force=True)
    standalone()
    for app in ("db", "web"):
        wait_running(admin, app, 2)
    assert (wait_group(admin, "db")["spec"]["queue"], annotations_of(admin, "web")[GUARD]) == ("night", "false")
    audit.check()


def test_a_group_that_was_deleted_unseen_is_made_again_from_a_bound_pod(standalone, admin, view, audit):
    admin.create(node("a"), queue("team"), queue("night"))
    [uid] = (each["metadata"]["uid"] for each in admin.create(stateful_set("db")))
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": uid, "controller": True}
    meta = {"ownerReferences": [owner]}
    admin.create(pod("db-0", f"podgroup-{uid}", on="a", meta=meta, annotations={"lahar.sh/queue": "team"}, cpu=1))
    admin.create(pod("db-1", meta=meta, annotations={QUEUE: "night", GUARD: "false"}, cpu=1))
    standalone()
    view.wait_bound("db-1")
    assert (wait_group(admin, "db")["spec"]["queue"], GUARD in annotations_of(admin, "db")) == ("team", False)
    audit.check()
