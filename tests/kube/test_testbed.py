"""The fixtures that other tests rely on."""

import pytest

from testbed import builders, devices
from testbed.binaries import FOLDER_VARIABLE, find_binaries
from testbed.waiting import eventually


def phase(admin, name):
    return admin.get("Pod", name)["status"]["phase"]


def test_the_kubelet_starts_bound_pods_only(admin, kubelet):
    admin.create(builders.pod("unbound"), builders.pod("bound", spec={"nodeName": "n"}))
    eventually(lambda: phase(admin, "bound") == "Running")
    assert phase(admin, "unbound") == "Pending"


def test_a_deleted_pod_stays_terminating_until_the_kubelet_may_finish(admin, kubelet):
    kubelet.finishes_deletions = False
    admin.create(builders.pod("deleted", on="n"))
    admin.delete("Pod", "deleted")
    admin.create(builders.pod("later", spec={"nodeName": "n"}))
    eventually(lambda: phase(admin, "later") == "Running")
    assert admin.get("Pod", "deleted")["metadata"]["deletionTimestamp"]
    kubelet.finishes_deletions = True
    eventually(lambda: admin.get("Pod", "deleted") is None)


def test_a_wipe_removes_what_tests_made_and_nothing_else(admin, control_plane):
    held = builders.pod("p", namespace="team", on="n", meta={"finalizers": ["example.com/hold"]})
    admin.create_many([held, builders.namespace("team"), builders.node("n"), builders.queue()])
    control_plane.wipe()
    assert admin.list("Pod") == admin.list("Node") == admin.list("Queue") == []
    assert admin.get("Namespace", "team") is None
    assert admin.get("Namespace", "default")


def test_the_real_scheduler_can_use_a_new_node_at_once(admin, control_plane):
    admin.create(builders.node("n"), builders.pod("p", spec={"schedulerName": "default-scheduler"}))
    with control_plane.component("kube-scheduler"):
        assert eventually(lambda: admin.get("Pod", "p")["spec"].get("nodeName")) == "n"


def test_a_named_folder_that_lacks_a_program_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    with pytest.raises(FileNotFoundError, match="lacks etcd, kube-apiserver"):
        find_binaries()


def test_a_claim_is_made_from_its_template_allocated_with_the_optional_features_and_deleted(control_plane, admin):
    shared = devices.gpus(1, capacity={"memory": "8Gi"}, allowMultipleAllocations=True)
    wanted = devices.request(capacity={"requests": {"memory": "2Gi"}})
    admin.create(builders.node("n"), devices.device_class(), devices.resource_slice("n", shared))
    admin.create(devices.claim_template("gpu", wanted))
    spec = devices.claiming(templates=["gpu"]) | {"schedulerName": "default-scheduler"}
    admin.create(builders.pod("p", spec=spec))

    with control_plane.claim_controller(), control_plane.component("kube-scheduler"):
        eventually(lambda: admin.get("Pod", "p")["spec"].get("nodeName"), "the pod's bind")
        [claim] = admin.list("ResourceClaim")
        assert claim["status"]["allocation"]["devices"]["results"][0]["consumedCapacity"] == {"memory": "2Gi"}
        admin.delete("Pod", "p", force=True)
        eventually(lambda: not admin.list("ResourceClaim"), "the claim's deletion")
