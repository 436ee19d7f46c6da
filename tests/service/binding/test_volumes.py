"""Claims under `lahar run`, with Kubernetes' own volume controllers."""

import json

import pytest

from testbed.builders import HOSTNAME, apart, gang, group, node, pod, pod_term, queue
from testbed.provisioner import CONTROLLERS, Provisioner
from testbed.proxy import ALWAYS, Answer, LoseAnswer
from testbed.storage import (
    DRIVER,
    MANY,
    ZONE,
    claim,
    csi_node,
    ephemeral,
    gang_with_claims,
    local_class,
    storage_class,
    using,
    volume,
)
from testbed.waiting import eventually


@pytest.fixture
def provisioner(control_plane, admin):
    admin.create(local_class(), storage_class("made"))
    admin.create(*(node(name, gpu=1, labels={ZONE: name[0]}) for name in ("a1", "b1", "c1")))
    with control_plane.component("kube-controller-manager", CONTROLLERS):
        yield Provisioner(admin)


def test_a_gang_is_bound_once_all_its_claims_are_even_across_a_restart(admin, view, lahar, proxy, provisioner, audit):
    admin.create(volume("small", 1, on="c1", phase=None), volume("large", 5, on="c1", phase=None), claim("data"))
    for name in ("small", "large"):
        view.wait_status("PersistentVolume", name, phase="Available")
    admin.create(
        group("train", 2),
        pod("train-0", "train", gpu=1, spec=using("data")),
        pod("train-1", "train", gpu=1, spec=ephemeral("scratch", of="made")),
        pod("train-2", "train", cpu=1),
    )
    proxy.inject(LoseAnswer(), "^PATCH .*/persistentvolume", times=2)
    first = lahar()
    assert provisioner.asked("train-1-scratch") == "a1"
    view.wait_status("PersistentVolumeClaim", "data", phase="Bound")
    assert admin.get("PersistentVolumeClaim", "data")["spec"]["volumeName"] == "small"
    assert view.wait_event("train-0", "WaitingForVolumes") == "Keeps its room on c1 while its job waits for 2 claims"
    eventually(lambda: view.nominations() == {"train-0": "c1", "train-1": "a1"}, "the nominations")
    view.wait_status("PodGroup", "train", phase="Inqueue")
    assert view.nodes() == {}

    first.kill()
    admin.create(*gang("greedy", 3, gpu=1))
    lahar().wait_for("default/train waits for 1 claim")
    view.wait_reason("Pod", "greedy-0", "Unschedulable")
    assert view.nodes() == {}
    provisioner.provision("train-1-scratch")
    view.wait_bound("train-0", "train-1", "train-2")
    assert view.nodes().items() >= {"train-0": "c1", "train-1": "a1"}.items()
    audit.check()


def test_a_gang_is_taken_back_whole_when_a_volume_fails_and_is_tried_again(admin, view, lahar, proxy, provisioner):
    admin.create(*gang_with_claims("train", 2, of="made", gpu=1))
    process = lahar()
    provisioner.provision("train-0")
    assert provisioner.asked("train-1") == "b1"
    provisioner.give_up("train-1")
    said = view.wait_event("train-0", "VolumeFailed")
    assert said == "Gave up a1: claim train-1 could not be provisioned for b1: see its Events"
    assert provisioner.asked("train-1") == "c1"
    assert view.nodes() == {}

    # The volume turns up in another zone than was asked for, and the pod follows it.
    provisioner.provision("train-1", zone="b")
    process.wait_for("claim train-1 got a volume that c1 cannot reach")
    view.wait_bound("train-0", "train-1")
    assert view.nodes() == {"train-0": "a1", "train-1": "b1"}

    # A gang that loses a pod while it waits is not bound in part.
    admin.create(claim("shared", of="made", modes=[MANY]), *gang("pair", 2, cpu=1, spec=using("shared")))
    provisioner.asked("shared")
    admin.delete("Pod", "pair-0")
    process.wait_for("pod pair-0 has gone")
    provisioner.provision("shared")
    view.wait_caught_up()
    assert "pair-1" not in view.nodes()

    # A chosen volume goes to someone else before the write lands.
    proxy.inject(Answer(409), "^PATCH .*/persistentvolumes/first", times=ALWAYS)
    admin.create(volume("first", on="c1", phase=None), *gang_with_claims("raced", 1, cpu=1))
    view.wait_event("raced-0", "WaitingForVolumes")
    admin.patch("PersistentVolume", "first", {"spec": {"claimRef": {"namespace": "default", "name": "other"}}})
    admin.create(volume("second", on="b1", phase=None))
    process.wait_for("claim raced-0 was to have the volume first, which is no longer free")
    view.wait_bound("raced-0")
    assert view.nodes()["raced-0"] == "b1"

    # A class without a provisioner names no driver, so only the bound volume shows what it counts against.
    admin.create(csi_node("a1", 1), volume("spare", phase=None), claim("late"))
    admin.create(*gang("late", 1, cpu=1, spec=using("late") | {"nodeSelector": {ZONE: "a"}}))
    process.wait_for(f"claim late got a volume beyond the attach limit of {DRIVER} on a1")
    assert "late-0" not in view.nodes()


def test_what_changes_during_the_wait_is_heeded(admin, view, lahar, provisioner, audit):
    cases = ("tainted", "cordoned", "raised", "closed", "shunned", "fine")
    for name in cases:
        admin.create(queue(name), node(name, labels={ZONE: name}, gpu=2), claim(name, of="made"))
        spec = using(name) | {"nodeSelector": {HOSTNAME: name}}
        admin.create(*gang(name, 2, gpu=1, queue=name, labels={"app": name}, spec=spec))
    process = lahar()
    for name in cases:
        provisioner.asked(name)
    admin.patch("Node", "tainted", {"spec": {"taints": [{"key": "broken", "effect": "NoExecute"}]}})
    admin.patch("Node", "cordoned", {"spec": {"unschedulable": True}})
    admin.patch("PodGroup", "raised", {"spec": {"minMember": 3}})
    admin.patch("Queue", "closed", {"status": {"state": "Closed"}}, status=True)
    admin.create(pod("loner", on="shunned", spec={"schedulerName": "other"} | apart(pod_term(app="shunned"))))
    # This gang is looked at again too, and keeps its room from one that waits for it.
    admin.patch("Node", "fine", {"metadata": {"labels": {"news": "harmless"}}})
    admin.create(*gang("rival", 1, gpu=2, spec={"nodeSelector": {HOSTNAME: "fine"}}))
    view.wait_event("rival", "Unschedulable")

    for name in cases:
        provisioner.provision(name)
        process.wait_for(f"will place default/{name} again")
    view.wait_bound("fine-0", "fine-1")
    assert "taint" in view.wait_reason("PodGroup", "tainted", "NoNodeFits")["message"]
    view.wait_reason("PodGroup", "raised", "NotEnoughPods")
    eventually(lambda: not view.nominations(), "the holds to end")
    audit.check(may_wait={"shunned"})
    assert view.nodes().keys() == {"fine-0", "fine-1", "loner"}


def test_a_wait_that_times_out_or_a_refused_write_frees_the_nodes(admin, view, lahar, proxy, provisioner, tmp_path):
    predicates = {"name": "predicates", "arguments": {"volumebinding.bindTimeoutSeconds": 1}}
    layout = {"actions": "enqueue, allocate", "tiers": [{"plugins": [{"name": "gang"}, predicates]}]}
    (path := tmp_path / "scheduler.conf").write_text(json.dumps(layout))
    admin.create(*gang_with_claims("slow", 3, of="made", gpu=1), *gang("then", 3, gpu=1))
    process = lahar(f"--scheduler-conf={path}")
    view.wait_bound("then-0", "then-1", "then-2")
    assert "claim slow-0 (and 2 others) was not bound in 1s" in process.log
    eventually(lambda: not view.nominations(), "the nominations to be cleared")

    proxy.inject(Answer(403), "^PATCH .*/persistentvolumeclaims/")
    admin.create(*gang_with_claims("barred", 1, of="made", cpu=1))
    process.wait_for("claim barred-0 could not be given a volume")
