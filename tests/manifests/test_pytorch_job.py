import pytest

from lahar.manifests import InputError
from testbed.builders import GPU, manifest, node
from tests.commands import dump, lahar
from tests.manifests.workloads import template


def pytorch_job(workers=2, *, master=True, status=None, scheduler=None, **run_policy):
    def role(gpus):
        container = {"name": "pytorch", "resources": {"limits": {GPU: gpus}}}
        return {"template": template(scheduler=scheduler, spec={"containers": [container]})}

    roles = {"Worker": role(8) | {"replicas": workers}} | ({"Master": role(1)} if master else {})
    spec = {"pytorchReplicaSpecs": roles, "runPolicy": run_policy}
    return manifest("kubeflow.org/v1", "PyTorchJob", "tune", spec=spec, status=status)


def test_all_its_pods_are_one_gang(completed):
    found = completed(pytorch_job())
    assert list(found.pods) == ["tune-master-0", "tune-worker-0", "tune-worker-1"]
    spec = found.groups["tune"].spec
    assert (spec.min_member, spec.queue, dict(spec.min_resources), found.warnings) == (3, "default", {GPU: 17}, [])
    worker = found.pods["tune-worker-1"].metadata
    assert worker.annotations == {"scheduling.k8s.io/group-name": "tune", "volcano.sh/task-spec": "worker"}
    assert worker.labels["training.kubeflow.org/replica-index"] == "1"


def test_the_scheduling_policy_shapes_the_group(completed):
    policy = {"minAvailable": 2, "queue": "vision", "priorityClass": "system-node-critical"}
    spec = completed(pytorch_job(schedulingPolicy=policy)).groups["tune"].spec
    assert (spec.min_member, spec.queue, spec.priority_class_name) == tuple(policy.values())
    assert dict(spec.min_resources) == {GPU: 9}
    stated = completed(pytorch_job(schedulingPolicy={"minResources": {GPU: 4}})).groups["tune"].spec
    assert dict(stated.min_resources) == {GPU: 4}


@pytest.mark.parametrize(("master", "leader"), [(True, "tune-master-0"), (False, "tune-worker-0")])
def test_one_pod_is_labelled_as_the_master(completed, master, leader):
    pods = completed(pytorch_job(master=master)).pods
    assert [name for name, pod in pods.items() if "training.kubeflow.org/job-role" in pod.metadata.labels] == [leader]


@pytest.mark.parametrize(
    "job",
    [
        pytorch_job(suspend=True),
        pytorch_job(status={"conditions": [{"type": "Failed", "status": "True"}]}),
        pytorch_job(scheduler="default-scheduler"),
    ],
    ids=["suspended", "failed", "another scheduler's"],
)
def test_it_has_no_pods_and_a_warning_if_it_is(completed, job):
    found = completed(job)
    assert (found.pods, found.groups, len(found.warnings)) == ({}, {}, 1)


def test_one_without_roles_is_refused(completed):
    with pytest.raises(InputError, match="Master or Worker is needed"):
        completed(manifest("kubeflow.org/v1", "PyTorchJob", "tune", spec={"pytorchReplicaSpecs": {}}))


@pytest.mark.parametrize(("nodes", "binds"), [("ab", 0), ("abc", 3)])
def test_a_plan_starts_all_of_it_or_none(nodes, binds):
    given = dump(*(node(name, gpu=8) for name in nodes), pytorch_job())
    assert lahar("plan", "-", "-o", "json", given=given).stdout.count('"pod"') == binds
