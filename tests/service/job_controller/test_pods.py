"""What a job's pods, PodGroup and other objects say."""

import base64
import json
import shutil
import subprocess

import pytest
from cryptography.hazmat.primitives import serialization

from lahar.objects import Pod, PodGroup, convert, decode
from lahar.service.job_controller import children
from lahar.service.job_controller.job import Job
from lahar.service.job_controller.objects import Replica, StoredJob
from lahar.service.job_controller.plugins import ignored_arguments, plugins_of
from tests.service.job_controller.scenes import pod_of, read, task, vcjob


def variables(job, name, number=0):
    [container] = pod_of(job, Replica(name, number))["spec"]["containers"]
    return {each["name"]: each.get("value") for each in container.get("env", ())}


def companions(job):
    return {(each.api.kind, each.name): each for plugin in plugins_of(job) for each in plugin.companions(job)}


def test_the_pods_and_the_group_are_those_that_plan_assumes_and_unknown_fields_pass_through():
    parts = {"totalPartitions": 2, "partitionSize": 2, "minPartitions": 1}
    meta = {"labels": {"volcano.sh/preemptable": "true"}, "annotations": {"volcano.sh/cooldown-time": "1m"}}
    tasks = [task("", 4, {"future": [1]}, partitionPolicy=parts), task("b", spec={"schedulerName": "other"})]
    tasks[0]["template"]["metadata"] = {"name": "x", "namespace": "kube-system", "labels": {"own": "label"}}
    job = read(vcjob(*tasks, meta=meta, priorityClassName="high", networkTopology={"highestTierAllowed": 1}))
    made = [pod_of(job, replica) for replica in job.replicas()]
    for document, planned in zip(made, job.workload.pods(), strict=True):
        pod = convert(document, Pod)
        assert (pod.metadata.key, pod.metadata.labels, pod.spec) == (
            planned.metadata.key,
            planned.metadata.labels,
            planned.spec,
        )
        assert planned.metadata.annotations.items() < pod.metadata.annotations.items()
    assert (made[3]["metadata"]["name"], made[3]["spec"]["future"]) == ("job-default0-3", [1])
    planned = job.workload.group(lambda _: 0)
    assert convert(json.loads(json.dumps(children.new_group(job, planned))), PodGroup).spec == planned.spec


@pytest.mark.parametrize(("minimum", "gang"), [({}, 4), ({"minAvailable": 2}, 2), ({"minAvailable": 5}, 4)])
def test_the_gang_leaves_out_a_task_that_depends_on_another(minimum, gang):
    job = read(vcjob(task("launcher", dependsOn={"name": ["worker"]}), task("worker", 4), **minimum))
    spec = job.workload.group(lambda _: 0).spec
    assert (spec.min_member, spec.min_task_member) == (gang, {"worker": 4})


def test_the_defaults_are_volcanos_and_to_fill_them_in_again_changes_nothing():
    volumes = [{"mountPath": "/a", "volumeClaim": {}}, {"mountPath": "/b", "volumeClaimName": "data"}]
    manifest = vcjob(task("", 2, {"hostNetwork": True}), task("master"), plugins={"mpi": []}, volumes=volumes[1:])
    job = read(manifest)
    assert (job.lacks_defaults, read(manifest | {"spec": job.spec}).lacks_defaults) == (True, False)
    first = job.spec["tasks"][0]
    assert (first["name"], first["minAvailable"], job.spec["minAvailable"]) == ("default0", 2, 3)
    assert (first["template"]["spec"]["dnsPolicy"], set(job.spec["plugins"])) == (
        "ClusterFirstWithHostNet",
        {"mpi", "svc", "ssh"},
    )


def test_a_claim_that_is_named_twice_is_one_volume_with_both_mounts():
    volumes = [{"mountPath": path, "volumeClaimName": "data"} for path in ("/a", "/b")]
    spec = pod_of(read(vcjob(task("a"), volumes=volumes)), Replica("a", 0))["spec"]
    assert (len(spec["volumes"]), [each["mountPath"] for each in spec["containers"][0]["volumeMounts"]]) == (
        1,
        ["/a", "/b"],
    )


def test_a_hold_is_copied_to_the_group_only_when_the_jobs_changes():
    def patch(on_job, on_group):
        job = read(vcjob(task("a"), meta={"annotations": on_job}))
        wanted = job.workload.group(lambda _: 0)
        stored = children.new_group(job, wanted)
        stored["metadata"]["annotations"] = on_group
        changes = children.group_patch(job, wanted, convert(stored, PodGroup))
        return changes and changes["metadata"]["annotations"]

    held = {"lahar.sh/hold": "true"}
    assert patch({}, held) is None
    copied = patch(held, {})
    assert copied.items() > held.items()
    assert patch(held, copied) is None
    assert patch({}, copied) == dict.fromkeys(copied)


@pytest.mark.parametrize("flags", [["--port=99", "--worker=w"], ["-port", "99", " --worker=w ", ""]])
def test_pytorch_gives_each_pod_its_rank(flags):
    job = read(vcjob(task("master"), task("w", 2), task("tensorboard"), plugins={"pytorch": flags, "hcclrank": None}))
    shared = {"MASTER_ADDR": "job-master-0.job", "MASTER_PORT": "99", "WORLD_SIZE": "3"}
    assert variables(job, "w", 1).items() > (shared | {"RANK": "2"}).items()
    assert (variables(job, "master")["RANK"], "RANK" in variables(job, "tensorboard")) == ("0", False)
    assert pod_of(job, Replica("w", 1))["metadata"]["annotations"]["hccl/rankIndex"] == "2"


def test_a_worker_that_waits_for_its_master_gives_up_in_time(tmp_path):
    flags = ["--wait-master-enabled", "--wait-master-timeout=0"]
    job = read(vcjob(task("master"), task("worker"), plugins={"pytorch": flags}))
    [waiter] = pod_of(job, Replica("worker", 0))["spec"]["initContainers"]
    for program in ("sh", "date"):
        (tmp_path / program).symlink_to(shutil.which(program))
    for answer, status in (("true", 0), ("false", 1)):
        (tmp_path / "nc").unlink(missing_ok=True)
        (tmp_path / "nc").symlink_to(shutil.which(answer))
        assert subprocess.run(waiter["command"], env={"PATH": str(tmp_path)}).returncode == status


def test_tensorflow_mpi_env_and_ray():
    job = read(vcjob(task("ps"), task("worker", 2), plugins={"tensorflow": [], "env": []}))
    assert json.loads(variables(job, "worker", 1)["TF_CONFIG"]) == {
        "cluster": {"ps": ["job-ps-0.job:2222"], "worker": ["job-worker-0.job:2222", "job-worker-1.job:2222"]},
        "task": {"type": "worker", "index": 1},
    }
    assert variables(job, "worker", 1)["VC_TASK_INDEX"] == "1"
    job = read(vcjob(task("master"), task("worker", 2), plugins={"mpi": []}))
    assert variables(job, "master")["MPI_HOST"] == "job-worker-0.job,job-worker-1.job"
    job = read(vcjob(task("head", spec={"hostname": "a;b"}), task("worker"), plugins={"ray": ["--dashboardPort=80"]}))
    [worker] = pod_of(job, Replica("worker", 0))["spec"]["containers"]
    assert worker["command"] == ["sh", "-c", "ray start --block '--address=a;b.job:6379'"]
    ports = companions(job)["Service", "job-head-svc"].content()["spec"]["ports"]
    assert [each["targetPort"] for each in ports] == [6379, 80, 10001]


def test_svc_lists_the_hosts_and_leaves_out_a_variable_that_no_program_could_start_with():
    job = read(vcjob(task("my-task", 2), task("many", 8000), plugins={"svc": ["--disable-network-policy=T"]}))
    assert set(companions(job)) == {("ConfigMap", "job-svc"), ("Service", "job")}
    assert companions(job)["ConfigMap", "job-svc"].data["my_task.host"] == "job-my-task-0.job\njob-my-task-1.job"
    assert set(variables(job, "many")) == {"VC_MY_TASK_HOSTS", "VC_MY_TASK_NUM", "VC_MANY_NUM"}


def test_ssh_makes_a_pair_of_keys_that_belong_together():
    secret = companions(read(vcjob(task("a"), plugins={"ssh": ["--ssh-port=2222"]})))["Secret", "job-ssh"]
    files = {name: base64.b64decode(text) for name, text in (secret.content()["data"] | secret.data).items()}
    private = serialization.load_pem_private_key(files["id_rsa"], None)
    assert serialization.load_ssh_public_key(files["authorized_keys"]) == private.public_key()
    assert files["config"].endswith(b"Host job-a-0\n  HostName job-a-0.job\n  Port 2222\n")


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"plugins": {"mpi": []}}, "no task 'master'"),
        ({"plugins": {"spark": []}}, "no plugin 'spark'"),
        ({"plugins": {"svc": []}, "name": "a.b"}, "no dot"),
        ({"plugins": {"ssh": ["--ssh-private-key=secret"]}}, "go together"),
    ],
)
def test_a_plugin_that_cannot_work_says_why(fields, problem):
    with pytest.raises(ValueError, match=problem):
        plugins_of(read(vcjob(task("a"), **fields)))


def test_what_no_crd_can_check_is_found():
    tasks = [task("a", dependsOn={"name": ["b", "typo"]}), task("b", dependsOn={"name": ["a"]})]
    problems = list(read(vcjob(*tasks, minSuccess=3, policies=[{"event": "*", "action": "Retry"}])).problems())
    assert [each.split()[0] for each in problems] == ["a", "minSuccess", "task", "dependsOn"]


@pytest.mark.parametrize(
    ("tasks", "problem"),
    [
        ([task("a", 2**31 - 1)], "at most 20,000 pods"),
        ([task("")] * 257, "at most 256 tasks"),
        ([task("a", spec={"initContainers": [{}] * 64})], "at most 64 containers"),
        ([task("a", spec={"subdomain": "x" * 64})], "at most 63 characters"),
        ([task("worker", 9000)], "do not fit in TF_CONFIG"),
    ],
)
def test_a_job_that_would_multiply_into_too_much_is_refused(tasks, problem):
    with pytest.raises(ValueError, match=problem):
        plugins_of(read(vcjob(*tasks, plugins={"tensorflow": []})))


@pytest.mark.parametrize(
    ("bad", "problem"), [("--typo", "'typo' is not among its arguments"), ("--port=x", "--port: a whole number")]
)
def test_arguments_count_up_to_the_first_bad_one(bad, problem):
    job = read(vcjob(task("a"), plugins={"pytorch": ["--port", "99", bad, "--master=a"]}))
    [_, pytorch], [warning] = plugins_of(job), ignored_arguments(job)
    assert (pytorch.port, pytorch.master, problem in warning) == (99, "master", True)


def test_a_spec_is_read_again_only_if_it_has_changed():
    def stored(replicas, **status):
        manifest = vcjob(task("worker", replicas), meta={"uid": "uid-job"}) | {"status": status}
        return decode(json.dumps(manifest).encode(), StoredJob)

    first = Job(stored(2))
    second = first.after(stored(2, running=2))
    assert second.spec is first.spec
    assert (first.status.running, second.status.running) == (0, 2)
    assert second.after(stored(3)).size == 3
