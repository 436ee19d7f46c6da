"""Other kinds of gang on a real API server.

That server has neither Kubernetes' own PodGroup nor the pod's `spec.schedulingGroup`, and serves no CRD in a built-in
API group. So a CRD of the same shape in another group stands in for the first, and `spec.subdomain` for the second. The
proxy translates both.
"""

import json

from testbed import helm
from testbed.builders import group, manifest, node, pod, priority_class, queue
from testbed.waiting import eventually
from tests.commands import dump, printed
from tests.other_gangs import (
    COSCHEDULING,
    MIN_MEMBER,
    OPT_OUT,
    QUEUE,
    STAND_IN,
    TRAINER,
    jobset,
    jobset_pod,
    leader_worker_set,
    members,
    other_gang,
    other_group,
    replica_pod,
    replicated_job,
)
from tests.service.evictor.scenes import ConfigurationFile, urgent

VOLCANO_GROUP = "scheduling.volcano.sh/v1beta1/PodGroup"


def minimums(admin):
    return sorted(each["spec"]["minMember"] for each in admin.list(VOLCANO_GROUP))


def test_other_podgroups_start_whole_go_whole_and_get_no_volcano_group(
    crds, lahar, admin, view, proxy, kubelet, tmp_path
):
    proxy.paths["/scheduling.k8s.io/v1alpha2/"] = f"/{STAND_IN}/"
    proxy.texts[b'"subdomain":"own"'] = b'"schedulingGroup":{"podGroupName":"own"}'
    rules = admin.get("ClusterRole", helm.RELEASE)["rules"]
    for rule in rules:
        rule["apiGroups"] += ["scheduling.example.com"] * ("scheduling.k8s.io" in rule["apiGroups"])
    admin.patch("ClusterRole", helm.RELEASE, {"rules": rules})
    configuration = ConfigurationFile(tmp_path / "scheduler.conf")
    configuration.write()

    admin.create(node("a", gpu=8), queue(), priority_class("high", 1000), *members(COSCHEDULING, "lost", 1, cpu=1))
    admin.create(*other_gang(COSCHEDULING, "big", 3, gpu=4), *other_gang(COSCHEDULING, "small", 2, gpu=2))
    admin.create(other_group(STAND_IN, "own", 2), other_group(STAND_IN, "unreadable", -1))
    admin.create(*(pod(f"own-{index}", gpu=2, spec={"subdomain": "own"}) for index in range(2)))
    process = lahar("--controllers=podgroup", f"--scheduler-conf={configuration.path}")
    view.wait_bound("small-0", "small-1", "own-0", "own-1")
    process.wait_for("PodGroup default/unreadable cannot be read")
    assert admin.list(VOLCANO_GROUP) == []

    admin.create(*urgent("urgent", gpu=8))
    view.wait_bound("urgent-0")
    assert view.staying() == {"urgent-0"}
    for marked in (f"{COSCHEDULING}/.*/small", "scheduling.k8s.io/v1alpha2/.*/own"):
        assert proxy.count(f"^PATCH /apis/{marked}$")

    admin.create(queue("brief", annotations={"lahar.sh/max-runtime": "1s"}))
    admin.create(*other_gang(COSCHEDULING, "timed", 1, group_fields={"annotations": {QUEUE: "brief"}}, cpu=1))
    eventually(lambda: not admin.get("Pod", "timed-0"), "the job to be ended at its time limit")
    assert admin.get(f"{COSCHEDULING}/PodGroup", "timed")["metadata"]["annotations"]["lahar.sh/hold"] == "true"
    view.wait_reason("Pod", "lost-0", "NoPodGroup")
    assert proxy.count("^PATCH /apis/scheduling.volcano.sh/.*/podgroups/(?!urgent)") == 0


def test_sets_are_gangs_unless_they_opt_out_or_began_apart(crds, lahar, admin, view, proxy):
    lead, work = replicated_job("lead", 1), replicated_job("work", 2)
    admin.create(node("a", gpu=8), queue(), jobset(lead, work, name="old"), group("podgroup-old-lead", phase="Running"))
    admin.create(jobset_pod("old", "work", 0), jobset_pod("old", "lead", 0, "podgroup-old-lead", on="a"))
    lahar("--controllers=podgroup")
    view.wait_bound("old-work-0")
    assert (minimums(admin), proxy.count("jobsets.*watch=true"), proxy.count("leaderworkersets")) == ([1, 1], 0, 0)

    staged = jobset(lead, work, name="staged", startupPolicy={"startupPolicyOrder": "InOrder"})
    admin.create(jobset(lead, work), staged, jobset(work, name="free", annotations=OPT_OUT), leader_worker_set(2, 2))
    admin.create(jobset_pod("set", "lead", 0), jobset_pod("set", "work", 0), jobset_pod("free", "work", 0))
    admin.create(jobset_pod("staged", "lead", 0), jobset_pod("staged", "work", 0))
    admin.create(replica_pod("serve", 0, 0), replica_pod("serve", 0, 1), replica_pod("serve", 1, 0))
    started = {"old-lead-0", "old-work-0", "free-work-0", "staged-lead-0", "serve-0-0", "serve-0-1"}
    view.wait_bound(*started)
    eventually(
        lambda: all(each["metadata"].get("annotations") for each in admin.list("Pod")), "each pod to join a group"
    )
    view.wait_caught_up()
    admin.delete(VOLCANO_GROUP, "marker-1")
    assert (view.nodes().keys(), minimums(admin)) == (started, [1, 1, 1, 1, 2, 2, 2, 3])

    admin.create(jobset_pod("set", "work", 1))
    admin.patch("JobSet", "staged", {"metadata": {"annotations": {MIN_MEMBER: "1"}}})
    view.wait_bound("set-lead-0", "set-work-0", "set-work-1", "staged-work-0")
    admin.delete("Pod", "serve-1-0", force=True)
    eventually(lambda: not admin.get("Pod", "serve-1-0"), "the replica to have gone")
    admin.patch("LeaderWorkerSet", "serve", {"spec": {"replicas": 1}})
    eventually(lambda: minimums(admin) == [1, 1, 1, 1, 1, 2, 3], "the group of the replica to be deleted")


def test_without_the_rights_a_set_starts_as_plain_pods_do_and_other_groups_wait(crds, lahar, admin, view):
    role = admin.get("ClusterRole", helm.RELEASE)
    kept = [rule for rule in role["rules"] if not any("x-k8s.io" in each for each in rule["apiGroups"])]
    admin.patch("ClusterRole", helm.RELEASE, {"rules": kept})
    admin.create(node("a"), queue(), jobset(replicated_job("work", 2)), jobset_pod("set", "work", 0))
    admin.create(*other_gang(COSCHEDULING, "job", 1, cpu=1))
    process = lahar("--controllers=podgroup")
    view.wait_bound("set-work-0")
    process.wait_for("the pods of jobsets will not start as gangs")
    process.wait_for("pods that name a PodGroup of scheduling.x-k8s.io will wait")
    assert view.nodes().keys() == {"set-work-0"}


def test_a_plan_of_the_live_cluster_reads_other_groups_and_runtimes(crds, admin, control_plane):
    runtime = {"template": {"spec": jobset(replicated_job("node", 2))["spec"]}}
    admin.create(node("a", gpu=2), queue(), manifest(TRAINER, "TrainingRuntime", "torch", spec=runtime))
    admin.create(*other_gang(COSCHEDULING, "big", 3, gpu=1))
    job = manifest(TRAINER, "TrainJob", "tune", spec={"runtimeRef": {"kind": "TrainingRuntime", "name": "torch"}})
    live = ("--cluster", f"--kubeconfig={control_plane.kubeconfig}")
    plan = json.loads(printed("plan", *live, "-", "-o", "json", given=dump(job)))
    assert [each["podGroup"] for each in plan["pending"]] == ["default/big:coscheduling"]
    assert [each["pod"].startswith("default/tune-node-0-") for each in plan["binds"]] == [True, True]
