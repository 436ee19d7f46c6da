import pytest

from lahar.objects.selectors import Labels, LabelSelector
from lahar.objects.volcano import GROUP_ANNOTATION, NetworkTopology, SubGroupPolicy
from testbed.builders import group, pod, priority_class
from tests.manifests.workloads import SUBMITTED, owned_by, task, template, volcano_job

OWNED = owned_by("batch.volcano.sh/v1alpha1", "Job", "train")


def test_a_job_becomes_a_group_and_its_pods(completed):
    written = volcano_job(
        task("master", 1),
        task("worker", 2, minAvailable=1),
        queue="vision",
        priorityClassName="high",
        networkTopology={"highestTierAllowed": 1},
        annotations={"volcano.sh/preemptable": "false", "note": "x"},
    )
    result = completed(written, priority_class("high", 9))
    spec, worker = result.groups["train"].spec, result.pods["train-worker-1"]
    assert list(result.pods) == ["train-master-0", "train-worker-0", "train-worker-1"]
    assert (spec.min_member, spec.min_task_member) == (2, {"master": 1, "worker": 1})
    assert (spec.queue, spec.priority_class_name, spec.network_topology) == (
        "vision",
        "high",
        NetworkTopology("hard", 1),
    )
    assert result.groups["train"].metadata.annotations["note"] == "x"
    assert (worker.spec.scheduler_name, worker.spec.priority) == ("volcano", 9)
    identity = {
        "volcano.sh/job-name": "train",
        "volcano.sh/queue-name": "vision",
        "volcano.sh/task-spec": "worker",
        "volcano.sh/task-index": "1",
    }
    assert worker.metadata.labels == identity | {"volcano.sh/job-namespace": "default"}
    assert worker.metadata.annotations == identity | {
        GROUP_ANNOTATION: "train",
        "volcano.sh/template-uid": "train-worker",
        "volcano.sh/preemptable": "false",
    }


@pytest.mark.parametrize(
    ("minimum", "cores", "pods"),
    [
        pytest.param(0, 1 + 1 + 10, 3, id="by default, each task's minimum"),
        pytest.param(4, 1 + 1 + 10 + 10, 4, id="above that, surplus pods of the highest priority"),
        pytest.param(2, 10 + 10, 2, id="below that, whole tasks by priority"),
    ],
)
def test_min_resources_count(completed, minimum, cores, pods):
    urgent = template(cpu=10, spec={"priorityClassName": "high"})
    written = volcano_job(task("a", 3, minAvailable=2), task("b", 2, urgent, minAvailable=1), minAvailable=minimum)
    found = completed(written, priority_class("high", 9)).groups["train"]
    assert found.spec.min_resources == {
        "cpu": cores * 1000,
        "requests.cpu": cores * 1000,
        "pods": pods,
        "count/pods": pods,
    }


def test_a_limit_becomes_a_pods_request_but_no_request_in_min_resources(completed):
    result = completed(
        volcano_job(task("a", 1, template(spec={"containers": [{"resources": {"limits": {"cpu": 2}}}]})))
    )
    assert result.pods["train-a-0"].spec.containers[0].resources.requests == {"cpu": 2000}
    assert result.groups["train"].spec.min_resources == {"limits.cpu": 2000, "pods": 1, "count/pods": 1}


def test_partitions_set_the_minimum_a_subgroup_and_a_label(completed):
    policy = {"totalPartitions": 2, "partitionSize": 2, "minPartitions": 1}
    result = completed(volcano_job(task(None, 4, partitionPolicy=policy | {"networkTopology": {"mode": "soft"}})))
    spec = result.groups["train"].spec
    assert (spec.min_task_member, len(spec.sub_group_policy)) == ({"default0": 2}, 1)
    own_pods, by_partition = LabelSelector(Labels({"volcano.sh/task-spec": "default0"})), ("volcano.sh/partition-id",)
    assert spec.sub_group_policy[0] == SubGroupPolicy("default0", 2, 1, own_pods, by_partition, NetworkTopology("soft"))
    assert [each.metadata.labels["volcano.sh/partition-id"] for each in result.pods.values()] == ["0", "0", "1", "1"]


def test_a_jobs_volumes_are_claims_of_every_pod(completed):
    written = volcano_job(task("a", 1), volumes=[{"volumeClaimName": "data"}, {"volumeClaim": {}}])
    given, made = (
        each.persistent_volume_claim.claim_name for each in completed(written).pods["train-a-0"].spec.volumes
    )
    assert (given, made[:10]) == ("data", "train-pvc-")


def test_a_task_that_depends_on_another_has_no_pods_yet(completed):
    written = volcano_job(task("a", 1), task("b", 1, dependsOn={"name": ["a"]}), minAvailable=1)
    result = completed(written)
    assert list(result.pods) == ["train-a-0"]
    assert result.warnings == [
        "Job default/train: task b: not planned, as dependsOn holds back the pods until others run"
    ]


def test_a_submitted_jobs_group_bears_its_uid_and_age(completed):
    assert (
        completed(volcano_job(task("a", 1), meta=SUBMITTED)).groups["train-u1"].metadata.creation_timestamp.year == 2026
    )


@pytest.mark.parametrize("existing", [group("train-u0", meta=OWNED), group("train")], ids=["owned", "its namesake"])
def test_a_job_whose_group_exists_gets_only_pods(completed, existing):
    result = completed(volcano_job(task("a", 1), meta=SUBMITTED), existing)
    name = existing["metadata"]["name"]
    assert (list(result.groups), result.pods["train-a-0"].metadata.annotations[GROUP_ANNOTATION]) == ([name], name)


def test_a_job_whose_pods_exist_adds_nothing(completed):
    assert list(completed(volcano_job(task("a", 2)), pod("p", "g", meta=OWNED)).pods) == ["p"]


@pytest.mark.parametrize("phase", ["Completed", "Failed", "Aborted", "Terminating"])
def test_a_job_that_has_ended_adds_nothing(completed, phase):
    result = completed(volcano_job(task("a", 1), status={"state": {"phase": phase}}))
    assert (result.pods, result.groups) == ({}, {})


def test_a_templates_scheduler_wins_over_the_jobs(completed):
    result = completed(volcano_job(task("a", 1), task("b", 1, template(scheduler="default-scheduler"))))
    assert result.warnings == [
        "Pod default/train-b-0: not planned, as the scheduler is default-scheduler: set schedulerName: volcano"
    ]
