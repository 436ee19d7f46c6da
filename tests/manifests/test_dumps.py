"""What the real kubectl prints of a real cluster plans as that cluster does."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from lahar.manifests import complete, read
from lahar.objects import KINDS
from lahar.testing import claim_template, device_class, resource_slice
from testbed import builders as b, storage
from testbed.budgets import READY, create_budget
from tests.commands import dump as as_dump, printed
from tests.manifests.workloads import template, workload
from tests.service.harness import LAHAR

MANUAL = Path(__file__).parents[2] / "docs/input.md"
CONFIGURATION = """
actions: enqueue, allocate, preempt, reclaim, backfill
tiers:
- plugins: [{name: priority}, {name: gang, enablePreemptable: false}, {name: pdb}, {name: resourcequota}]
- plugins: [{name: predicates}, {name: proportion}, {name: nodeorder}, {name: network-topology-aware}]
"""
WORDS = {"on": "yes", "size": "1e3", "day": "2026-01-01", "mode": "0755", "none": "null", "wide": "1_0"}
"""Labels that would be no text without kubectl's quotes."""


@pytest.fixture
def cluster(admin):
    admin.create_many(b.node(f"n{i}", gpu=8, labels=WORDS) for i in range(4))
    admin.create(b.node("cordoned", gpu=8, spec={"unschedulable": True}), b.hypernode("rack", 1, nodes=["n0", "n1"]))
    admin.create(b.namespace("team"), b.priority_class("high", 9), b.queue(), b.queue("small", capability={"cpu": 1}))
    admin.create(b.unreadable_queue("odd"), b.quota({"cpu": 1}, {"cpu": 0}, namespace="team"))
    admin.create(storage.local_class(), storage.volume("disk", on="n2"), *storage.bound("data", on="n1"))
    admin.create(storage.csi_driver(), storage.csi_node("n2"), storage.capacity("local", "a", 9))
    admin.create(storage.attachment("old", on="n3", is_stuck=True))
    admin.create(resource_slice("n0", 2), device_class("gpu"), claim_template("pair", "gpu", count=2))
    admin.create(claim_template("mine", "gpu")["spec"] | b.manifest("resource.k8s.io/v1", "ResourceClaim", "mine"))
    admin.create(b.queue("devices", capability={"deviceclass/gpu": 1, "memory.deviceclass/gpu": "40Gi"}))
    claiming = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "mine"}]}
    admin.create_many(
        [
            *b.gang("claims", 1, queue="devices", spec=claiming),
            *b.gang("guarded", 1, on="n0", gpu=8, labels={"app": "db"}, status=READY),
            *b.gang("victim", 2, on=["n1", "n2"], gpu=8, status=READY),
            *b.gang("leaving", 1, on="n3", gpu=8),
            *b.gang("done", 1, on="n0", cpu=64, status={"phase": "Succeeded"}),
            *b.gang("urgent", 2, gpu=8, group_fields={"priorityClassName": "high"}),
            *b.gang("capped", 2, queue="small", cpu=1),
            *b.gang("spoilt", 1, queue="odd", cpu=1),
            *b.gang("close", 2, cpu=40, group_fields=b.within(1)),
            *storage.gang_with_claims("stored", 1, cpu=1),
            b.group("over-quota", namespace="team", minResources={"cpu": 2}),
            b.pod("loner", cpu="500m", spec=storage.using("data") | {"nodeSelector": WORDS}),
            b.pod("foreign", on="n1", cpu=1, spec={"schedulerName": "other"}, annotations={"note": "a:\n---\n\tb é"}),
        ]
    )
    admin.delete("Pod", "leaving-0")
    create_budget(admin, "db", allowed=0, app="db")


def unplaced(warning):
    return re.sub(r" \(in\.yaml.*?\)", "", warning)


def test_a_dump_plans_as_the_cluster_does(cluster, admin, control_plane, write):
    def plan(*arguments):
        options = ("--output=json", "--now=2026-01-01T00:00:00Z", "--config", write(CONFIGURATION, "scheduler.conf"))
        done = subprocess.run([*LAHAR, "plan", *options, *arguments], capture_output=True, check=True)
        return json.loads(done.stdout) | {"seconds": None, "warnings": unplaced(done.stderr.decode())}

    def get(kinds, *options):
        return control_plane.kubectl("get", kinds, "-A", *options)

    def objects_in(dump):
        manifests = read([write(dump)])
        return complete(manifests, scheduler_names=["volcano"], default_queue="default"), [
            *map(unplaced, manifests.warnings)
        ]

    kinds = re.search(r"kubectl get (\S+) -A", MANUAL.read_text())[1]
    kinds += "," + re.search(r"`(deviceclasses,\S+)`", MANUAL.read_text())[1]
    dump = get(f"{kinds},hypernodes", "-oyaml")
    served = {kind.api.kind for kind in KINDS} - {"DeviceTaintRule"}
    assert {each["kind"] for each in yaml.load(dump, yaml.CSafeLoader)["items"]} == served

    live = plan("--cluster", f"--kubeconfig={control_plane.kubeconfig}")
    assert plan(write(dump)) == live
    assert {each["pod"] for each in live["evictions"]} == {"default/victim-0", "default/victim-1"}
    assert {each["pod"] for each in live["binds"]} == {
        f"default/{name}" for name in ("claims-0", "close-0", "close-1", "loner", "stored-0")
    }
    assert len({each["reason"] for each in live["pending"]}) >= 3

    # `all` repeats the pods, and adds what a plan has no use for.
    pods = template() | {"metadata": {}}
    pods["spec"]["restartPolicy"], pods["spec"]["containers"][0]["image"] = "Never", "busybox"
    job = workload("Job", suspend=True, template=pods, status={})
    admin.create(
        job, b.manifest("batch/v1", "CronJob", "c", spec={"schedule": "@daily", "jobTemplate": {"spec": job["spec"]}})
    )
    as_yaml, as_json = (
        "".join(get(each, form, "--show-managed-fields") for each in (kinds, "all", "hypernodes"))
        for form in ("-oyaml", "-ojson")
    )
    assert plan(write(as_json)) == live
    assert objects_in(as_yaml) == objects_in(as_json)


def test_a_live_pod_waits_for_its_claim_and_one_in_a_file_is_planned_from_its_template(admin, control_plane):
    admin.create(b.queue(), b.node("n"), resource_slice("n", 2), device_class("gpu"), claim_template("one", "gpu"))
    admin.create(*b.gang("live", 1, claim_template="one"))
    flags = ("--cluster", f"--kubeconfig={control_plane.kubeconfig}", "--output=json")
    plan = json.loads(printed("plan", "-", *flags, given=as_dump(b.gang("written", 1, claim_template="one"))))
    assert [(each["pod"], len(each["devices"])) for each in plan["binds"]] == [("default/written-0", 1)]
    assert [(each["podGroup"], each["reason"]) for each in plan["pending"]] == [("default/live", "ClaimNotReady")]
