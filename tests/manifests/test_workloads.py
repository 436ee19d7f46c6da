import pytest

from lahar.objects.volcano import GROUP_ANNOTATION, NetworkTopology
from testbed.builders import group, pod
from tests.manifests.workloads import SUBMITTED, owned_by, task, template, volcano_job, workload

MIN_MEMBER = "scheduling.volcano.sh/group-min-member"
KINDS = ["Job", "Deployment", "ReplicaSet", "StatefulSet"]

SIZES = {
    **{f"a {kind} has one pod by default": (workload(kind), 1) for kind in KINDS},
    "a Deployment has its replicas": (workload("Deployment", replicas=3), 3),
    "no replicas, no pods": (workload("StatefulSet", replicas=0), 0),
    "a paused Deployment starts none": (workload("Deployment", paused=True), 0),
    "a Deployment's ReplicaSet adds none": (workload("ReplicaSet", meta=owned_by("apps/v1", "Deployment", "d")), 0),
    "a Job has its parallelism": (workload("Job", parallelism=3, completions=9), 3),
    "a Job has no more than are left": (workload("Job", parallelism=3, completions=9, status={"succeeded": 7}), 2),
    "a work queue ends with its first success": (workload("Job", parallelism=3, status={"succeeded": 1}), 0),
    "a suspended Job has none": (workload("Job", suspend=True), 0),
    "a failed Job has none": (workload("Job", status={"conditions": [{"type": "Failed", "status": "True"}]}), 0),
    "a deleted workload has none": (workload("Job", meta={"deletionTimestamp": "2026-01-01T00:00:00Z"}), 0),
}


@pytest.mark.parametrize(("written", "size"), SIZES.values(), ids=SIZES)
def test_sizes(completed, written, size):
    result = completed(written | {"metadata": written["metadata"] | SUBMITTED})
    assert (len(result.pods), len(result.groups), result.warnings) == (size, min(size, 1), [])


def test_a_workload_that_was_written_and_gives_no_pods_gets_a_warning(completed):
    assert completed(workload("Job", suspend=True)).warnings == [
        "Job default/web: no pods to plan: suspended, paused, finished or without replicas"
    ]


def test_the_group_draws_on_the_workload_and_its_pods(completed):
    pods = template(
        annotations={
            "scheduling.volcano.sh/queue-name": "vision",
            "volcano.sh/preemptable": "false",
            "volcano.sh/network-topology-highest-tier": "2",
        },
        spec={"priorityClassName": "system-node-critical", "containers": [{"resources": {"limits": {"cpu": 2}}}]},
    )
    annotations = {MIN_MEMBER: "2", "volcano.sh/preemptable": "true", "volcano.sh/sla-waiting-time": "1h", "note": "x"}
    result = completed(workload("Deployment", replicas=3, annotations=annotations, template=pods))
    found = result.groups["podgroup-deployment-web"]
    assert (found.spec.min_member, found.spec.min_resources) == (
        2,
        {"cpu": 4000, "requests.cpu": 4000, "limits.cpu": 4000, "pods": 2, "count/pods": 2},
    )
    assert (found.spec.queue, found.spec.priority_class_name) == ("vision", "system-node-critical")
    assert found.spec.network_topology == NetworkTopology("hard", 2)
    assert found.metadata.annotations == {"volcano.sh/preemptable": "false", "volcano.sh/sla-waiting-time": "1h"}
    assert {each.metadata.annotations[GROUP_ANNOTATION] for each in result.pods.values()} == {found.metadata.name}


@pytest.mark.parametrize("stated", ["-1", "two", "", "99999999999"])
def test_a_senseless_minimum_is_one(completed, stated):
    assert completed(workload("Job", annotations={MIN_MEMBER: stated})).groups["podgroup-job-web"].spec.min_member == 1


def test_a_template_that_names_a_group_gets_no_other(completed):
    result = completed(group("g"), workload("Job", template=template(annotations={GROUP_ANNOTATION: "g"})))
    assert (list(result.groups), len(result.pods)) == (["g"], 1)


def test_an_indexed_jobs_pods_carry_its_name_and_their_index(completed):
    written = workload(
        "Job", parallelism=2, completions=2, completionMode="Indexed", template=template(labels={"a": "b"})
    )
    labels = [each.metadata.labels for each in completed(written).pods.values()]
    assert [each["batch.kubernetes.io/job-completion-index"] for each in labels] == ["0", "1"]
    assert {(each["a"], each["job-name"], each["batch.kubernetes.io/job-name"]) for each in labels} == {
        ("b", "web", "web")
    }


def test_a_stateful_sets_pods_have_ordinals_and_claims_of_their_own(completed):
    written = workload(
        "StatefulSet",
        replicas=2,
        ordinals={"start": 5},
        volumeClaimTemplates=[{"metadata": {"name": "data"}}],
        template=template(spec={"volumes": [{"name": "data"}, {"name": "scratch"}]}),
    )
    pods = completed(written).pods
    data, scratch = pods["web-6"].spec.volumes
    assert list(pods) == ["web-5", "web-6"]
    assert (data.persistent_volume_claim.claim_name, scratch.name) == ("data-web-6", "scratch")
    assert pods["web-6"].metadata.labels["apps.kubernetes.io/pod-index"] == "6"


@pytest.mark.parametrize(("policy", "warned"), [("OrderedReady", True), ("Parallel", False)])
def test_a_gang_that_is_created_pod_by_pod_gets_a_warning(completed, policy, warned):
    result = completed(workload("StatefulSet", replicas=2, annotations={MIN_MEMBER: "2"}, podManagementPolicy=policy))
    assert ["podManagementPolicy: Parallel" in each for each in result.warnings] == [True] * warned


def test_workloads_of_one_name_do_not_collide(completed):
    result = completed(*map(workload, KINDS))
    assert (len(result.pods), len(result.groups)) == (4, 4)


@pytest.mark.parametrize(
    ("kind", "owner"),
    [
        ("Job", owned_by("batch/v1", "Job", "web")),
        ("StatefulSet", owned_by("apps/v1", "StatefulSet", "web")),
        ("Deployment", owned_by("apps/v1", "ReplicaSet", "web-abc")),
    ],
)
def test_a_workload_whose_pods_exist_adds_none(completed, kind, owner):
    existing = pod("p", on="n1", labels={"pod-template-hash": "abc"}, meta=owner)
    dumped = completed(workload(kind, meta=SUBMITTED, annotations={MIN_MEMBER: "3"}), existing)
    assert (list(dumped.pods), dumped.groups["podgroup-u1"].spec.min_member, dumped.warnings) == (["p"], 3, [])
    restated = completed(workload(kind), live=[existing])
    assert restated.warnings == [f"{kind} default/web: pods exist already, and are planned as they are"]


def test_a_workload_for_another_scheduler_gets_a_warning_and_no_pods(completed):
    result = completed(workload("Deployment", template=template(scheduler=None)))
    assert result.pods == {}
    assert result.warnings == [
        "Deployment default/web: not planned, as the scheduler is default-scheduler:"
        " set schedulerName: volcano in the pod template"
    ]


def test_unsubmitted_pending_pods_for_another_scheduler_share_one_warning(completed):
    other = {"schedulerName": "other"}
    quiet = [pod("bound", on="n1", spec=other), pod("dumped", meta=SUBMITTED, spec=other)]
    result = completed(*quiet, *(pod(f"p{n}", spec=other) for n in range(5)))
    assert result.groups == {}
    assert result.warnings == [
        "Pod default/p0 and 4 more: not planned, as the scheduler is other: set schedulerName: volcano"
    ]


def test_a_lone_pod_gets_a_group_of_its_own_in_the_default_queue(completed):
    groups = completed(pod("a", cpu=1), pod("b", meta=SUBMITTED), default_queue="main").groups
    assert {name: (each.spec.queue, each.spec.min_resources) for name, each in groups.items()} == {
        "podgroup-pod-a": ("main", {"cpu": 1000, "requests.cpu": 1000, "pods": 1, "count/pods": 1}),
        "podgroup-u1": ("main", {"pods": 1, "count/pods": 1}),
    }


def test_a_group_that_the_controller_has_made_already_is_kept(completed):
    result = completed(group("podgroup-u1", 4), pod("p", meta=SUBMITTED))
    assert [each.spec.min_member for each in result.groups.values()] == [4]


def test_pods_keep_their_templates_preemption_policy_and_grace_period(completed):
    pods = template(spec={"preemptionPolicy": "Never", "terminationGracePeriodSeconds": 0})
    result = completed(*(workload(kind, template=pods) for kind in KINDS), volcano_job(task("worker", 1, pods)))
    kept = [(each.spec.preemption_policy, each.spec.termination_grace_period_seconds) for each in result.pods.values()]
    assert kept == [("Never", 0)] * 5
