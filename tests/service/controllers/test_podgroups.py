from unittest.mock import ANY

from testbed.admin import RefusedError
from testbed.builders import group, manifest, node, pod, priority_class, queue
from testbed.proxy import ALWAYS, Answer, Drop, LoseAnswer
from testbed.waiting import eventually
from tests.service.controllers.scenes import (
    DIGESTS,
    GROUP,
    MIN_MEMBER,
    QUEUE,
    groups_of,
    pods_of,
    wait_group,
    wait_running,
    workload,
)


def test_a_bare_pod_gets_volcanos_group_with_two_requests(standalone, admin, view, proxy):
    passed = {"volcano.sh/preemptable": "false", "volcano.sh/jdb-min-available": "1"}
    others = {QUEUE: "q", "volcano.sh/jdb-max-unavailable": "2", "volcano.sh/network-topology-mode": "Soft"}
    labels = {"volcano.sh/cooldown-time": "1m"}
    bare = pod("bare", annotations=passed | others, labels=labels | {"a": "b"}, cpu="1500m", memory="1Gi", gpu=1)
    bare["spec"]["containers"][0]["resources"]["limits"]["cpu"] = "2"
    bare["spec"]["priorityClassName"] = "high"
    admin.create(node("a", gpu=1), queue("q"), priority_class("high", 9))
    admin.create(pod("foreign", spec={"schedulerName": "other"}), pod("grouped", "elsewhere"))
    standalone().wait_for("scheduling")
    [uid] = [each["metadata"]["uid"] for each in admin.create(bare)]
    view.wait_bound("bare")

    [made] = admin.list("PodGroup")
    assert admin.get("Pod", "bare")["metadata"]["annotations"][GROUP] == made["metadata"]["name"] == f"podgroup-{uid}"
    assert (made["metadata"]["labels"], made["metadata"]["annotations"]) == (labels, passed)
    assert made["metadata"]["ownerReferences"] == [
        {"apiVersion": "v1", "kind": "Pod", "name": "bare", "uid": uid, "controller": True, "blockOwnerDeletion": True}
    ]
    requests = {"cpu": "1500m", "memory": "1Gi", "nvidia.com/gpu": "1"}
    quota = {f"requests.{name}": amount for name, amount in requests.items()} | {"limits.cpu": "2", "count/pods": "1"}
    assert made["spec"] == {
        "minMember": 1,
        "minResources": requests | quota | {"pods": "1"},
        "queue": "q",
        "priorityClassName": "high",
        "networkTopology": {"mode": "soft"},
    }
    assert proxy.count("^POST .*/podgroups") == proxy.count("/pods/[a-z]+$") == 1


def test_groups_follow_their_workloads(standalone, workloads, kubelet, admin, view, proxy):
    admin.create(node("a", cpu=200), queue("night"))
    first = standalone()
    admin.create(
        workload("Deployment", "web", 30, {MIN_MEMBER: "30", "volcano.sh/sla-waiting-time": "1h", "note": "x"}),
        workload("StatefulSet", "db", 2, {MIN_MEMBER: "3"}),
        workload("Job", "train", 3, {MIN_MEMBER: "3"}),
        workload("DaemonSet", "agent"),
        pod("bare"),
    )
    for app, count in (("web", 30), ("train", 3), ("agent", 1)):
        wait_running(admin, app, count)
    web = wait_group(admin, "web", minMember=30)
    assert web["metadata"]["annotations"] == {"volcano.sh/sla-waiting-time": "1h", DIGESTS: ANY}
    assert web["spec"]["minResources"]["requests.cpu"] == "30"
    assert web["metadata"]["ownerReferences"] == pods_of(admin, "web")[0]["metadata"]["ownerReferences"]
    wait_group(admin, "train", minMember=3)
    view.wait_reason("PodGroup", wait_group(admin, "db", minMember=3)["metadata"]["name"], "NotEnoughPods")
    view.wait_bound("bare")
    assert proxy.count("^POST .*/podgroups") == 5

    # A new minimum, and a new template.
    admin.patch("StatefulSet", "db", {"metadata": {"annotations": {MIN_MEMBER: "2"}}})
    wait_running(admin, "db", 2)
    admin.patch("StatefulSet", "db", {"spec": {"template": {"metadata": {"annotations": {QUEUE: "night"}}}}})
    admin.request("DELETE", "/api/v1/namespaces/default/pods?labelSelector=app%3Ddb")
    wait_group(admin, "db", queue="night", minMember=2)
    wait_running(admin, "db", 2)

    # A group that is deleted comes back, and one whose workload or pod has gone does not.
    admin.delete("PodGroup", wait_group(admin, "train")["metadata"]["name"])
    admin.patch("Deployment", "web", {"spec": {"replicas": 0}})
    admin.delete("DaemonSet", "agent")
    admin.delete("Pod", "bare")
    wait_group(admin, "train", minMember=3)
    eventually(lambda: not any(groups_of(admin, name) for name in ("web", "agent", "bare")))

    # What happened while nothing ran is made up for, and a hand edit stays.
    assert first.stop() == 0
    admin.patch("PodGroup", wait_group(admin, "train")["metadata"]["name"], {"spec": {"minMember": 1}})
    admin.patch("StatefulSet", "db", {"metadata": {"annotations": {MIN_MEMBER: "1"}}})
    admin.patch("Deployment", "web", {"spec": {"replicas": 1}, "metadata": {"annotations": {MIN_MEMBER: "1"}}})
    second = standalone()
    wait_group(admin, "db", queue="night", minMember=1)
    wait_running(admin, "web", 1)
    wait_group(admin, "train", minMember=1)

    view.wait_caught_up()
    assert second.stop() == 0
    proxy.requests.clear()
    standalone()
    eventually(lambda: proxy.count("replicasets.*watch") and proxy.count("statefulsets.*watch"))
    view.wait_caught_up()
    assert not proxy.count("^(POST|DELETE) .*/(podgroups|queues)|^(PATCH|GET) .*/pods/[^/]+$")
    assert proxy.count("^PATCH ") == proxy.count("^PATCH .*marker")


def test_faults_are_outlasted_and_a_refused_group_harms_only_its_pod(standalone, admin, view, proxy):
    admin.create(node("a"), pod("odd", annotations={QUEUE: "Not a name"}), pod("plain"))
    [owner] = admin.create(workload("Job", "train", 2, {MIN_MEMBER: "2"}))
    reference = {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": owner["metadata"]["uid"]}
    strange = {"apiVersion": "example.com/v1", "kind": "Thing", "name": "thing", "uid": "t", "controller": True}
    admin.create(pod("member", meta={"ownerReferences": [reference | {"controller": True}]}))
    admin.create(*(pod(name, meta={"ownerReferences": [strange]}) for name in ("x", "y")))
    proxy.inject(Answer(403), "GET .*/(replicasets|jobs/train)", times=ALWAYS)
    for fault in (LoseAnswer(), Answer(500), Drop(), Answer(429), Answer(403)):
        proxy.inject(fault, "POST .*/podgroups")
        proxy.inject(fault, "PATCH .*/pods/plain$")
    standalone().wait_for("cannot watch replicasets")

    view.wait_bound("plain", "x", "y")
    assert wait_group(admin, "thing")["metadata"]["name"] == "podgroup-t"
    eventually(lambda: any("spec.queue" in text for reason, text in view.events("odd") if reason == "FailedPodGroup"))
    assert "403" in view.wait_event("member", "FailedPodGroup")
    assert not groups_of(admin, "train"), "a gang whose minimum is not known must not start"

    proxy.heal()
    admin.patch("Pod", "odd", {"metadata": {"annotations": {QUEUE: None}}})
    view.wait_bound("odd")
    wait_group(admin, "train", minMember=2)


def test_a_group_is_made_where_it_may_not_block_its_owners_deletion(standalone, admin, view):
    """The policy stands in for the admission plugin OwnerReferencesPermissionEnforcement."""
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["podgroups"], "operations": ["CREATE"]}
    validation = {
        "expression": "!object.metadata.ownerReferences.exists(owner, has(owner.blockOwnerDeletion))",
        "message": "cannot set blockOwnerDeletion on such an owner",
        "reason": "Forbidden",
    }
    matches = {"resourceRules": [rule | {"resourceNames": ["podgroup-strict"]}]}
    specs = {
        "ValidatingAdmissionPolicy": {"matchConstraints": matches, "validations": [validation]},
        "ValidatingAdmissionPolicyBinding": {"policyName": "strict", "validationActions": ["Deny"]},
    }
    admin.create(*(manifest("admissionregistration.k8s.io/v1", kind, "strict", spec=specs[kind]) for kind in specs))
    owner = {"apiVersion": "example.com/v1", "kind": "Thing", "name": "thing", "uid": "strict", "controller": True}
    owned = {"ownerReferences": [owner | {"blockOwnerDeletion": True}]}

    def is_refused():
        try:
            admin.create(group("podgroup-strict", meta=owned))
        except RefusedError:
            return True
        return admin.delete("PodGroup", "podgroup-strict")

    standalone()
    eventually(is_refused)
    admin.create(node("a"), pod("p", meta=owned))
    view.wait_bound("p")
    assert wait_group(admin, "thing")["metadata"]["ownerReferences"] == [owner]
