"""`lahar controller` beside `lahar run`, on a real API server, each under its account from the chart."""

import json
from datetime import UTC, datetime

import pytest

from testbed import builders as b, helm
from testbed.admin import RefusedError
from testbed.proxy import ALWAYS, Answer, Gate, LoseAnswer
from testbed.waiting import eventually
from tests.manual.pages import quoted, rows
from tests.service.harness import LAHAR, WRITES
from tests.service.job_controller.scenes import API_VERSION, KIND, ended, on, task, vcjob

PYTORCH = {"pytorch": [], "ssh": []}
COMPANIONS = [("Service", "job"), ("NetworkPolicy", "job"), ("ConfigMap", "job-svc"), ("Secret", "job-ssh")]


@pytest.fixture
def controller(control_plane, admin, token, proxy, spawn, tmp_path):
    release = helm.render_controller()
    admin.create(*(release[kind] for kind in helm.ACCESS_KINDS))
    user = {"token": admin.token_of(f"{helm.RELEASE}-controller", helm.NAMESPACE)}
    kubeconfig = control_plane.write_kubeconfig(tmp_path / "controller.conf", user=user)

    def controller(*flags):
        flags = flags or ["--leader-elect=false"]
        return spawn(*LAHAR, "controller", f"--kubeconfig={kubeconfig}", f"--master={proxy.url}", *flags)

    return controller


@pytest.fixture
def jobs(admin):
    return Jobs(admin)


class Jobs:
    def __init__(self, admin):
        self._admin = admin

    def status(self, name="job"):
        return self._admin.get(KIND, name).get("status", {})

    def wait(self, phase, name="job", **fields):
        def shown():
            status = self.status(name)
            return status.get("state", {}).get("phase") == phase and fields.items() <= status.items()

        eventually(shown, f"the job to be {phase} with {fields}")

    def wait_message(self, text, name="job"):
        eventually(lambda: text in self.status(name).get("state", {}).get("message", ""), f"the job to say {text!r}")

    def end(self, code, *pods):
        for name in pods:
            self._admin.patch("Pod", name, {"status": ended(code)}, status=True)

    def command(self, action):
        target = {"apiVersion": API_VERSION, "kind": "Job", "name": "job", "uid": self.uid(KIND, "job")}
        self._admin.create(
            b.manifest("bus.volcano.sh/v1alpha1", "Command", action.lower(), action=action, target=target)
        )

    def uid(self, kind, name):
        return self._admin.get(kind, name)["metadata"]["uid"]

    def names(self, kind):
        return [each["metadata"]["name"] for each in self._admin.list(kind, "default")]


def test_a_pytorch_job_fails_while_the_controller_is_down_restarts_completes_and_expires(
    controller, lahar, admin, jobs, kubelet, proxy, view
):
    volumes = [{"mountPath": "/scratch", "volumeClaim": {"accessModes": ["ReadWriteOnce"]}}]
    volumes[0]["volumeClaim"]["resources"] = {"requests": {"storage": "1Gi"}}
    policies = [on("PodFailed", "RestartJob"), on("PodEvicted", "TerminateJob")]
    admin.create(b.node("a"), vcjob(task("master"), task("worker", 2), plugins=PYTORCH, policies=policies))
    admin.create(vcjob(task("a", cpu="9999"), name="waits", volumes=volumes), *helm.policies())
    proxy.inject(LoseAnswer(), "POST .*/(pods|secrets)$", times=2)
    lahar()
    first = controller()
    jobs.wait("Running", running=3)
    jobs.wait_message("cpu", "waits")
    assert jobs.names("PersistentVolumeClaim") == [admin.get(KIND, "waits")["spec"]["volumes"][0]["volumeClaimName"]]
    kept = [*COMPANIONS, ("PodGroup", f"job-{jobs.uid(KIND, 'job')}")]
    before = [jobs.uid(*each) for each in kept]

    first.kill()
    pods = jobs.names("Pod")
    jobs.end(1, *pods)
    eventually(lambda: view.status(*kept[-1]).get("failed") == 3, "the scheduler to see the failure")
    controller()
    jobs.wait("Running", running=3, retryCount=1)
    assert [jobs.uid(*each) for each in kept] == before
    assert view.wait_event("job", "ExecuteAction").startswith("RestartJob, because pod job-")

    jobs.end(0, *pods)
    jobs.wait("Completed", succeeded=3)
    eventually(lambda: not any(admin.get(*each) for each in kept), "its objects to go")
    assert jobs.names("Pod") == pods
    admin.patch(KIND, "job", {"spec": {"ttlSecondsAfterFinished": 1}})
    eventually(lambda: jobs.names(KIND) == ["waits"], "the job to expire")


def test_commands_scaling_and_a_failover_between_a_decision_and_its_deletions(
    controller, lahar, admin, jobs, kubelet, proxy
):
    admin.create(b.node("a"), vcjob(task("a", 2), plugins={"svc": []}, policies=[on("PodEvicted", "TerminateJob")]))
    lahar()
    flags = [f"--leader-elect-{each}" for each in ("lease-duration=3s", "renew-deadline=2.5s", "retry-period=0.2s")]
    leader = controller("--leader-elect", *flags)
    jobs.wait("Running")
    standby = controller("--leader-elect", *flags)
    [grown] = admin.get(KIND, "job")["spec"]["tasks"]
    admin.patch(KIND, "job", {"spec": {"tasks": [grown | {"replicas": 3}]}})
    jobs.wait("Running", running=3, minAvailable=2)
    assert admin.get("ConfigMap", "job-svc")["data"]["VC_A_NUM"] == "3"
    standby.wait_for("standing by")

    proxy.inject(Gate(), "^DELETE ", times=4)
    jobs.command("AbortJob")
    jobs.wait("Aborting", terminating=3)
    eventually(lambda: proxy.count("^DELETE ") == 4, "the deletions of the pods and the Command to hang")
    leader.kill()
    jobs.wait("Aborted", version=1)
    eventually(lambda: not any(map(jobs.names, ("Pod", "PodGroup", "Command"))), "its objects to go")
    jobs.command("ResumeJob")
    jobs.wait("Running", running=3)
    assert ("retryCount" in jobs.status(), standby.stop()) == (False, 0)


def create_nested(control_plane, name, depth):
    """Python could neither write nor read such a job, so kubectl creates it."""
    text = json.dumps(vcjob(task("a", spec={"future": "HERE"}), name=name)).replace('"HERE"', "[" * depth + "]" * depth)
    control_plane.kubectl("create", f"--raw=/apis/{API_VERSION}/namespaces/default/jobs", "--filename=-", stdin=text)


def test_a_job_waits_and_says_why_and_touches_nothing_that_is_not_its_own(
    controller, lahar, admin, jobs, proxy, control_plane
):
    theirs = admin.create(b.manifest("v1", "Secret", "job-ssh", data={"id_rsa": "eA=="}), b.pod("taken-a-0"))
    admin.create(
        b.node("a"),
        vcjob(task("a"), plugins={"ssh": []}),
        vcjob(task("a"), name="taken"),
        vcjob(task("a"), name="lost", queue="nowhere"),
        vcjob(task("a"), name="no-claim", volumes=[{"mountPath": "/a", "volumeClaimName": "data"}]),
        vcjob(task("a", cpu="lots"), name="typo"),
        vcjob(task("a", spec={"volumes": None, "initContainers": [{"env": 1}]}), name="odd", plugins={"env": []}),
        vcjob(task("a", dependsOn={"name": ["a"]}), name="loop"),
        vcjob(task("a", 50, cpu="1m"), name="refused"),
    )
    for depth in (600, 5000):
        create_nested(control_plane, f"deep-{depth}", depth)
    proxy.inject(Answer(403), "POST .*/pods$", times=ALWAYS)
    lahar()
    controller()
    said = {
        "job": "the Secret job-ssh exists already, and belongs to something else",
        "lost": "nowhere",
        "no-claim": "the claim data does not exist",
        "typo": "tasks[0].template.spec.containers[0].resources.requests",
        "odd": "the template of task a is malformed",
        "loop": "dependsOn forms a loop",
        "refused": "cannot create the pod refused-a-0",
    }
    for name, text in said.items():
        jobs.wait_message(text, name)
    assert proxy.count("POST .*/pods$") < 25
    proxy.heal()
    jobs.wait("Pending", "refused", pending=50)
    jobs.wait_message("the Pod taken-a-0 exists already", "taken")
    jobs.command("TerminateJob")
    jobs.wait("Terminated")
    eventually(lambda: "plugin-ssh" not in jobs.status()["controlledResources"], "its objects to be cleared up")
    assert (admin.get("Secret", "job-ssh"), jobs.uid("Pod", "taken-a-0")) == (theirs[0], theirs[1]["metadata"]["uid"])


def test_a_success_that_is_deleted_at_once_counts_and_a_refused_status_is_written_again_while_a_timer_runs(
    controller, lahar, admin, jobs, kubelet, proxy
):
    policies = [on("PodEvicted", "RestartPod"), on("PodPending", "AbortJob", timeout="1h")]
    admin.create(b.node("a", cpu=3), vcjob(task("a", 3), task("b", cpu="9", minAvailable=0), policies=policies))
    lahar()
    controller()
    jobs.wait("Running", running=3, pending=1)
    proxy.inject(Answer(403), "^PUT .*/status", times=ALWAYS)
    jobs.end(0, "job-a-0")
    admin.delete("Pod", "job-a-0", force=True)
    written = proxy.count("^PUT ")
    eventually(lambda: proxy.count("^PUT ") >= written + 2, "the status to be tried again")
    proxy.heal()
    jobs.wait("Running", running=2, succeeded=1)

    before = jobs.uid("Pod", "job-a-1")
    admin.delete("Pod", "job-a-1", force=True)
    eventually(lambda: (pod := admin.get("Pod", "job-a-1")) and pod["spec"].get("nodeName"), "its replacement's bind")
    assert (jobs.uid("Pod", "job-a-1") != before, admin.get("Pod", "job-a-0")) == (True, None)


def test_it_stands_by_beside_volcano_but_not_for_a_tenant_who_imitates_it(controller, admin, jobs, proxy):
    def manager(name, namespace, *flags):
        container = {"name": "main", "image": "vc-controller-manager", "args": list(flags)}
        labels = {"app": "volcano-controller"}
        return b.pod(name, namespace=namespace, labels=labels, spec={"containers": [container]})

    held = {"holderIdentity": "v", "leaseDurationSeconds": 999, "renewTime": f"{datetime.now(UTC):%FT%T.%fZ}"}
    lease = b.manifest("coordination.k8s.io/v1", "Lease", "vc-controller-manager", spec=held)
    lease["metadata"]["namespace"] = helm.NAMESPACE
    admin.create(vcjob(task("a")), manager("real", helm.NAMESPACE), manager("fake", "default"), lease)
    process = controller()
    process.wait_for("the pod volcano-system/real runs it")
    admin.delete("Pod", "real", helm.NAMESPACE, force=True)
    process.wait_for("it holds the Lease")
    assert proxy.count(WRITES) == proxy.count("POST .*/subjectaccessreviews") == 1
    admin.create(manager("without-jobs", helm.NAMESPACE, "--controllers=*,-job-controller"))
    jobs.wait("Pending")

    path = f"/apis/{API_VERSION}/namespaces/default/jobs/job/status?fieldManager=vc-controller-manager"
    admin.request("PATCH", path, {"status": {"unknown": 1}}, {"Content-Type": "application/merge-patch+json"})
    process.wait_for("leaving the job default/job alone")
    admin.create(vcjob(task("a"), name="other"))
    jobs.wait("Pending", "other")
    assert jobs.status()["unknown"] == 1


@pytest.mark.parametrize(
    ("job", "problem"),
    [
        (vcjob(task("a"), task("a")), "two tasks have the same name"),
        (vcjob(task("a"), minAvailable=2), "more than the tasks' replicas"),
        (vcjob(task("a", minAvailable=2)), "more than the task's replicas"),
        (vcjob(task("a"), plugins={"spark": []}), "the plugins are"),
        (vcjob(task("a"), policies=[on("PodFailed", "AbortJob")] * 2), "only one policy"),
        (vcjob(task("a", policies=[on("*", "AbortJob"), on("Unknown", "AbortJob")])), "leaves no event"),
        (vcjob(task("a"), policies=[on("PodFailed", "AbortJob", exitCode=1)]), "either events or an exitCode"),
        (vcjob(task("a"), volumes=[{"mountPath": "/a"}]), "either volumeClaimName or volumeClaim"),
        (vcjob(task("a", 3, partitionPolicy={"totalPartitions": 2, "partitionSize": 2})), "times partitionSize"),
    ],
)
def test_the_crd_refuses_what_volcanos_webhook_does(admin, job, problem):
    with pytest.raises(RefusedError, match=problem):
        admin.create(job)


def test_the_chart_has_no_controller_unless_asked_and_grants_it_what_the_manual_says(binaries):
    assert "controller" not in helm.render()["Deployment"]["metadata"]["name"]
    release = helm.render_controller()
    granted = {(name, verb) for kind in ("ClusterRole", "Role") for _, name, verb in helm.granted(release[kind])}
    table = rows("controller.md", "Permissions")
    assert granted == {(name, verb) for names, verbs, _ in table for name in quoted(names) for verb in quoted(verbs)}
