"""MPIJobs, TrainJobs, Ray's workloads and SparkApplications, as their operators would expand them."""

import json

import pytest

from lahar.manifests import InputError
from lahar.objects.podgroups import CoschedulingGroup
from lahar.objects.requests import pod_request
from testbed.builders import GPU, manifest, node
from tests.commands import dump, printed
from tests.manifests.workloads import task, volcano_job
from tests.other_gangs import MIN_MEMBER, QUEUE, TRAINER, replicated_job, template

MIB = 2**20
STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
NODES = replicated_job("node", 1, None, {"labels": {STEP: "trainer"}})
COSCHEDULED = {"coscheduling": {}}


def mpi_job(annotations=None, **spec):
    roles = {
        "Launcher": {"template": template(0, schedulerName=None)},
        "Worker": {"replicas": 2, "template": template(4)},
    }
    return manifest("kubeflow.org/v2beta1", "MPIJob", "pi", None, annotations, spec={"mpiReplicaSpecs": roles} | spec)


def runtime(*jobs, annotations=None, **spec):
    jobset = {"metadata": {"annotations": annotations}, "spec": {"replicatedJobs": list(jobs)}}
    return manifest(TRAINER, "ClusterTrainingRuntime", "torch", spec={"mlPolicy": {}, "template": jobset} | spec)


def train_job(annotations=None, **spec):
    trainer = {"numNodes": 3, "resourcesPerNode": {"limits": {GPU: 8}}}
    spec = {"runtimeRef": {"name": "torch"}, "trainer": trainer} | spec
    return manifest(TRAINER, "TrainJob", "tune", None, annotations, spec=spec)


def ray_spec(**spec):
    workers = {"groupName": "gpu", "replicas": 3, "minReplicas": 1, "numOfHosts": 2, "template": template(4)}
    idle = workers | {"groupName": "idle", "suspend": True}
    return {"headGroupSpec": {"template": template(0)}, "workerGroupSpecs": [workers, idle]} | spec


def spark(**spec):
    executor = {"instances": 2, "cores": 2, "memory": "8g", "gpu": {"name": GPU, "quantity": 1}}
    spec = {"type": "Scala", "batchScheduler": "volcano", "driver": {"memory": "512m"}, "executor": executor} | spec
    return manifest("sparkoperator.k8s.io/v1beta2", "SparkApplication", "etl", spec=spec)


def test_an_mpi_job_is_its_launcher_and_its_workers(completed):
    found = completed(mpi_job({QUEUE: "red"}))
    spec = found.groups["pi"].spec
    assert (len(found.pods), spec.min_member, spec.min_resources[GPU], spec.queue, found.warnings) == (
        3,
        3,
        8,
        "red",
        [],
    )


@pytest.mark.parametrize(("policy", "would_deadlock"), [({}, True), ({"minAvailable": 2}, False)])
def test_a_late_launcher_is_not_in_the_minimum(completed, policy, would_deadlock):
    found = completed(mpi_job(launcherCreationPolicy="WaitForWorkersReady", runPolicy={"schedulingPolicy": policy}))
    assert (list(found.pods), found.groups["pi"].spec.min_member) == (["pi-worker-0", "pi-worker-1"], 2)
    assert ("would never form" in str(found.warnings)) == would_deadlock


@pytest.mark.parametrize("policy", [{}, {"volcano": {}}])
def test_a_train_job_fills_in_its_runtime(completed, policy):
    pods = {"spec": {"template": {"spec": {"nodeSelector": {"pool": "a"}}}}}
    patch = {"trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [{"name": "node", "template": pods}]}}}}
    found = completed(
        runtime(NODES, annotations={QUEUE: "red"}, podGroupPolicy=policy), train_job(runtimePatches=[patch])
    )
    [spec] = (each.spec for each in found.groups.values())
    assert (spec.min_member, spec.min_resources[GPU], spec.queue, found.warnings) == (3, 24, "red", [])
    assert [pod.spec.node_selector for pod in found.pods.values()] == [{"pool": "a"}] * 3


def test_a_runtime_can_ask_for_coscheduling(completed):
    found = completed(runtime(NODES, podGroupPolicy={"coscheduling": {}}), train_job())
    assert [(type(each), each.spec.min_member) for each in found.groups.values()] == [(CoschedulingGroup, 3)]


def test_under_mpi_the_launcher_can_be_one_of_the_nodes(completed):
    jobs = [replicated_job("node", 1), NODES | {"name": "launcher"}]
    found = completed(runtime(*jobs, mlPolicy={"mpi": {"runLauncherAsNode": True}}), train_job())
    assert [(name.split("-")[1], pod_request(pod)[GPU]) for name, pod in found.pods.items()] == [
        *(("launcher", 8), ("node", 8), ("node", 8))
    ]


@pytest.mark.parametrize(
    ("written", "warning"),
    [
        ([train_job()], "TrainJob default/tune: not planned, as ClusterTrainingRuntime torch is not in the input"),
        ([runtime(NODES), train_job({QUEUE: "red"})], f"{QUEUE} has no effect"),
        ([manifest("ray.io/v1", "RayCluster", "r", None, {QUEUE: "red"}, spec=ray_spec())], f"{QUEUE} has no effect"),
        ([spark(driver={"annotations": {QUEUE: "red"}})], f"{QUEUE} has no effect"),
        ([volcano_job(task("work", 2, template(1, {QUEUE: "red"})))], f"{QUEUE} has no effect"),
        ([volcano_job(task("work", 2, template(1, {MIN_MEMBER: "1"})))], f"{MIN_MEMBER} has no effect"),
        ([runtime(NODES, annotations={QUEUE: "red"}, podGroupPolicy=COSCHEDULED), train_job()], f"{QUEUE} has no"),
        ([runtime(NODES, podGroupPolicy=COSCHEDULED), train_job(annotations={MIN_MEMBER: "2"})], "min-member has no"),
        ([runtime(NODES, annotations={MIN_MEMBER: "2"}, podGroupPolicy={"volcano": {}}), train_job()], "member has no"),
        ([spark(batchScheduler=None)], "not planned, as the scheduler is default-scheduler"),
    ],
)
def test_nothing_is_ignored_in_silence(completed, written, warning):
    assert warning in str(completed(*written).warnings)


@pytest.mark.parametrize(("autoscaling", "minimum"), [(False, 7), (True, 3)])
def test_a_ray_cluster_needs_its_head_and_every_host(completed, autoscaling, minimum):
    labels, spec = {"volcano.sh/queue-name": "red"}, ray_spec(enableInTreeAutoscaling=autoscaling)
    found = completed(manifest("ray.io/v1", "RayCluster", "r", labels, spec=spec))
    spec = found.groups["ray-r-pg"].spec
    assert (len(found.pods), spec.min_member, spec.min_resources[GPU], spec.queue) == (
        7,
        minimum,
        4 * minimum - 4,
        "red",
    )
    assert pod_request(found.pods["r-head"])["cpu"] == 500 * autoscaling


def test_a_ray_job_s_submitter_counts_only_in_its_resources(completed):
    found = completed(manifest("ray.io/v1", "RayJob", "r", spec={"rayClusterSpec": ray_spec()}))
    spec = found.groups["ray-r-pg"].spec
    assert (len(found.pods), spec.min_member, spec.min_resources["cpu"]) == (7, 7, 500)


@pytest.mark.parametrize(
    ("spec", "executor_mib"),
    [
        ({}, 8192 + 819),
        ({"type": "Python"}, 8192 + 3276),
        ({"sparkConf": {"spark.executor.memoryOverhead": "100"}}, 8292),
    ],
)
def test_spark_adds_an_overhead_to_the_heap(completed, spec, executor_mib):
    found = completed(spark(**spec))
    sizes = [pod_request(pod)["memory"] // MIB for pod in found.pods.values()]
    group = found.groups["spark-etl-pg"].spec
    assert (sizes, group.min_member, group.min_resources[GPU]) == ([512 + 384, executor_mib, executor_mib], 1, 2)


def test_memory_that_spark_cannot_read_is_an_error(completed):
    with pytest.raises(InputError, match="SparkApplication default/etl: spec: driver: '1Gi' is no amount of memory"):
        completed(spark(driver={"memory": "1Gi"}))


def test_a_train_job_is_explained_and_simulated_by_its_own_name_and_annotations():
    given = dump(node("n", gpu=24), runtime(NODES), train_job({"lahar.sh/duration": "10m"}))
    assert "it starts now" in printed("explain", "trainjob/tune", "-", given=given)
    assert json.loads(printed("simulate", "-", "-o", "json", given=given))["runs"][0]["makespanSeconds"] == 600


def test_a_driver_without_a_batch_scheduler_takes_no_queue_from_its_application(completed):
    written = spark(batchScheduler=None, driver={"schedulerName": "volcano"})
    written["metadata"]["annotations"] = {QUEUE: "red", MIN_MEMBER: "3"}
    found = completed(written)
    assert [(each.spec.queue, each.spec.min_member) for each in found.groups.values()] == [("default", 1)]
    assert f"{QUEUE} has no effect" in str(found.warnings)


def test_the_labels_that_spark_copies_count_towards_the_size_limit(completed):
    large = {f"key-{number}": "x" * 1000 for number in range(200)}
    with pytest.raises(InputError, match="more than the limit"):
        completed(spark(executor={"instances": 5000, "annotations": large}))
