"""The daily commands, on a real API server, for somebody with rights in one namespace only and for an operator."""

import json
import re
import sys
import time
import tomllib

import pytest
import yaml

from lahar import limits
from lahar.objects.job_priorities import JOB_PRIORITIES_ANNOTATION
from lahar.objects.last_eviction import LAST_EVICTION_ANNOTATION
from testbed import helm
from testbed.admin import Admin, RefusedError
from testbed.builders import gang, manifest, namespace, node, pod, priority_class, queue
from testbed.waiting import eventually
from tests.commands import lahar as run
from tests.other_gangs import COSCHEDULING, STAND_IN, jobset, jobset_pod, other_gang, other_group, replicated_job
from tests.service.evictor.scenes import ConfigurationFile, urgent
from tests.service.harness import LAHAR, ROOT
from tests.service.job_controller.scenes import KIND, on, task, vcjob

GROUP = "scheduling.volcano.sh/v1beta1/PodGroup"
RBAC = "rbac.authorization.k8s.io/v1"


class User:
    """Runs commands with a kubeconfig whose current context leads nowhere, so that `--context` must work."""

    def __init__(self, control_plane, path, token, namespace, server=None):
        written = control_plane.write_kubeconfig(path, user={"token": token}, cluster=server and {"server": server})
        content = yaml.safe_load(written.read_text())
        content["contexts"][0]["context"]["namespace"] = namespace
        path.write_text(yaml.safe_dump(content | {"current-context": "nowhere"}))
        self.flags = (f"--kubeconfig={path}", "--context=testbed")

    def tries(self, *arguments):
        return run(*arguments, *self.flags)

    def types(self, *arguments):
        done = self.tries(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def jobs(self, *flags):
        return {
            each["title"].partition("/")[2]: each for each in json.loads(self.types("jobs", "-ojson", *flags))["jobs"]
        }

    def explain(self, *arguments):
        return json.loads(self.types("explain", "-ojson", *arguments))

    def wait_for(self, **wanted):
        """Waits until each job has this reason, or else this state. A `_` in a name stands for `/`."""

        def shown():
            time.sleep(0.2)  # Each look takes a new connection and several lists.
            jobs = self.jobs()
            found = {title.replace("/", "_"): each["reason"] or each["state"] for title, each in jobs.items()}
            return wanted.items() <= found.items() and jobs

        return eventually(shown, f"the jobs to be {wanted}")


@pytest.fixture
def researcher(control_plane, admin, tmp_path):
    """Has Kubernetes' role `edit` in the namespace `default`. The real controllers aggregate that, and run Jobs."""
    grant = {
        "roleRef": {"kind": "ClusterRole", "name": "edit"},
        "subjects": [{"kind": "ServiceAccount", "name": "ada"}],
    }
    admin.create(
        helm.reader_role(), manifest("v1", "ServiceAccount", "ada"), manifest(RBAC, "RoleBinding", "ada", **grant)
    )
    token = admin.token_of("ada")
    user = User(control_plane, tmp_path / "ada.conf", token, "default")
    user.client, user.token = Admin(control_plane.url, control_plane.certificate, token), token
    with control_plane.component("kube-controller-manager", "--controllers=clusterrole-aggregation,job"):
        eventually(lambda: user.tries("jobs").returncode == 0, "the reader role to be aggregated")
        yield user


@pytest.fixture
def operator(control_plane, tmp_path):
    return User(control_plane, tmp_path / "operator.conf", control_plane.token, "default")


@pytest.fixture
def start(lahar, control_plane, admin, spawn, tmp_path):
    """Starts the Job controller, and returns what starts a scheduler that preempts and reserves."""
    admin.create(queue(), priority_class("high", 1000), priority_class("low", -10))
    spawn(*LAHAR, "controller", f"--kubeconfig={control_plane.kubeconfig}", "--leader-elect=false")
    configuration = ConfigurationFile(tmp_path / "scheduler.conf")
    configuration.plugins.append({"name": "reservation"})
    configuration.write()
    return lambda: lahar("--controllers=podgroup,queue", f"--scheduler-conf={configuration.path}", "--log-format=json")


def gpu_pod(gpus):
    return pod("", gpu=gpus)["spec"] | {"restartPolicy": "Never"}


def batch_job(name, gpus, pods=1, **meta):
    return manifest("batch/v1", "Job", name, **meta, spec={"parallelism": pods, "template": {"spec": gpu_pod(gpus)}})


def volcano_job(name, gpus, pods=1, **fields):
    return vcjob(task("w", pods, gpu_pod(gpus)), name=name, **fields)


def test_a_researcher_lists_and_explains_jobs_of_every_kind(
    crds, researcher, operator, start, control_plane, admin, view, proxy, kubelet, binaries, spawn, tmp_path
):
    proxy.paths["/scheduling.k8s.io/v1alpha2/"] = f"/{STAND_IN}/"
    proxy.texts[b'"subdomain":"own"'] = b'"schedulingGroup":{"podGroupName":"own"}'
    for role in (helm.RELEASE, f"{helm.RELEASE}-reader"):
        stand_in = {"apiGroups": ["scheduling.example.com"], "resources": ["podgroups"], "verbs": ["*"]}
        admin.patch("ClusterRole", role, {"rules": [*admin.get("ClusterRole", role)["rules"], stand_in]})
    through_proxy = User(control_plane, tmp_path / "proxied.conf", researcher.token, "default", proxy.url)

    hour = {"annotations": {"lahar.sh/runtime": "1h"}}
    admin.create(node("a", gpu=8), namespace("rivals"), queue("other"), pod("notebook", cpu=1))
    admin.create(*gang("secret", 1, on="a", gpu=6, namespace="rivals", queue="other", group_fields=hour))
    admin.create(batch_job("sweep", 4, 2, labels={"lahar.sh/user": "ada"}))
    start()
    researcher.wait_for(job_sweep="Reserved")
    admin.create(volcano_job("train", 16), *other_gang(COSCHEDULING, "ring", 2, gpu=9))
    admin.create(other_group(STAND_IN, "own", 2), pod("own-0", cpu=1, spec={"subdomain": "own"}))
    admin.create(jobset(replicated_job("work", 2)), jobset_pod("set", "work", 0))
    paused = batch_job("paused", 1)
    paused["spec"]["suspend"] = True
    admin.create(paused, volcano_job("lost", 1, volumes=[{"mountPath": "/data", "volumeClaimName": "missing"}]))
    eventually(lambda: "missing" in researcher.jobs()["vcjob/lost"]["message"], "the word of the Job controller")
    assert (
        operator.explain("paused")["reason"] == researcher.jobs("--state=idle")["job/paused"]["reason"] == "Suspended"
    )
    waiting = {"vcjob_train": "NoNodeFits", "jobset_set": "NotEnoughPods", "own:kubernetes": "NotEnoughPods"}
    jobs = through_proxy.wait_for(pod_notebook="running", **waiting, **{"ring:coscheduling": "NoNodeFits"})

    sweep = jobs["job/sweep"]
    assert (sweep["name"], sweep["state"], sweep["queue"], sweep["user"]) == (
        "default/sweep",
        "waiting",
        "default",
        "ada",
    )
    assert (sweep["gpus"], jobs["vcjob/train"]["gpus"], jobs["ring:coscheduling"]["gpus"]) == (8, 16, 18)
    assert sweep["expectedStart"].replace("T", " ").removesuffix("Z") in sweep["message"]
    assert view.wait_event(sweep["podGroup"].partition("/")[2], "Unschedulable").startswith("job/sweep: ")
    table = researcher.types("jobs")
    assert re.search(
        r"^job/sweep +waiting +default +ada +0/2 +8 +\w+ +\+(1h|59m\w*) +- +Reserved: 1 of 1 node", table, re.M
    )
    assert researcher.jobs("--user=ada,bo", "-tPD").keys() == {"job/sweep"}
    assert researcher.jobs("--state=running").keys() == {"pod/notebook"}
    assert researcher.jobs("--queue=other") == {}
    assert operator.jobs("-A", "--queue=other").keys() == {"secret"}
    for flags in (["-A"], ["-n", "rivals"]):
        refused = researcher.tries("jobs", *flags)
        assert (refused.returncode, "403" in refused.stderr, refused.stdout) == (2, True, "")

    for title, job in jobs.items():
        answer = through_proxy.explain(title, "--cluster")
        state = job["state"].replace("idle", "ignored")
        assert (answer["state"], answer["podGroup"], answer["isSimulated"]) == (state, job["podGroup"], False)
        assert answer["message"] == job["message"] or job["state"] == "running"
    told = researcher.types("explain", "sweep")
    assert re.search(r"^Job +default/job/sweep in queue default: waiting .*^Start +in about", told, re.M | re.S)
    assert not re.search("secret|rivals|podgroup-", table + told)
    # The scheduler's file is nowhere in the cluster, and under the default there would be no reservation.
    assert operator.explain("sweep", "--cluster")["reason"] == "Reserved"

    assert re.search(
        r"^train-\S+ +Inqueue .* NoNodeFits ", control_plane.kubectl("get", "podgroups.scheduling.volcano.sh"), re.M
    )
    eventually(
        lambda: re.search(r"^other +Open .* 6 ", control_plane.kubectl("get", "queues"), re.M), "the queue's GPUs"
    )

    watch = spawn(binaries / "kubectl", "lahar", *researcher.flags, "-n", "default", "-w", PATH=plugin_folder(tmp_path))
    watch.wait_for("job/sweep")
    admin.delete("Pod", "secret-0", "rivals")
    eventually(lambda: re.search(r"job/sweep +running +default +ada +2/2", watch.log), "the watch to show the start")


def plugin_folder(folder):
    """Writes the script that pip would install for the entry point."""
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    module, function = scripts["kubectl-lahar"].split(":")
    (script := folder / "kubectl-lahar").write_text(f"#!{sys.executable}\nimport {module}\n{module}.{function}()\n")
    script.chmod(0o755)
    return str(folder)


def test_the_last_eviction_outlasts_the_pods_the_group_and_the_scheduler(
    researcher, start, admin, view, proxy, kubelet
):
    admin.create(node("a", gpu=8), node("b", gpu=8), namespace("rivals"), queue("other"))
    garbage = {"annotations": {LAST_EVICTION_ANNOTATION: "[" * 3000}}
    admin.create(batch_job("sweep", 4, 2))
    admin.create(volcano_job("train", 4, 2, meta=garbage, policies=[on("PodEvicted", "RestartJob")], maxRetry=9))
    scheduler = start()
    jobs = researcher.wait_for(job_sweep="running", vcjob_train="running")
    assert [each["lastEviction"] for each in jobs.values()] == [None, None]
    eventually(lambda: len(view.nodes()) == 4, "all pods to be bound")

    admin.create(*gang("secret", 2, gpu=8, namespace="rivals", group_fields={"priorityClassName": "high"}))
    view.wait_bound("secret-0", "secret-1")

    def records():
        found = {title: each["lastEviction"] for title, each in researcher.jobs("--state=all").items()}
        return len(found) == 2 and all(found.values()) and found

    before = eventually(records, "both jobs to show their eviction")
    why = "preempt for a job of queue default: its job priority 0 is below 1000"
    assert [(each["action"], each["message"]) for each in before.values()] == [("preempt", why)] * 2
    lines = [json.loads(line) for line in scheduler.log.splitlines() if '"evict"' in line]
    assert {(each["title"], each["claimantTitle"]) for each in lines if each["outcome"] == "accepted"} == {
        ("default/job/sweep", "rivals/secret"),
        ("default/vcjob/train", "rivals/secret"),
    }

    # Volcano's controller deletes the group of a job that it restarts.
    admin.delete(GROUP, group := jobs["vcjob/train"]["podGroup"].partition("/")[2])
    eventually(lambda: admin.get(GROUP, group) and records() == before, "the record on the new group")

    assert scheduler.stop() == 0
    start()
    admin.delete("Pod", "secret-0", "rivals")
    admin.delete("Pod", "secret-1", "rivals")
    researcher.wait_for(vcjob_train="running")
    assert records() == before
    assert re.search(rf"^Evicted +\w+ ago, at .* UTC: {why}$", researcher.types("explain", "vcjob/train"), re.M)


def test_a_record_takes_one_write_and_its_refusal_stops_nothing_and_a_drain_is_recorded_too(
    lahar, operator, admin, view, proxy, kubelet, tmp_path
):
    (configuration := ConfigurationFile(tmp_path / "scheduler.conf")).write()
    admin.create(priority_class("high", 1000), *(node(name, gpu=8) for name in "abc"))
    admin.create(*gang("loose", 8, min_member=1, on="a", gpu=1), *gang("full", 1, on="b", gpu=8))
    admin.create(*gang("drained", 1, on="c", gpu=8))
    admin.patch(GROUP, "full", {"metadata": {"annotations": {"x": "x" * (2**18 - 20)}}})
    scheduler = lahar(f"--scheduler-conf={configuration.path}")
    view.wait_status(GROUP, "loose", running=8)
    view.wait_reason(GROUP, "loose", "MinimumBound")
    before = proxy.count("^PATCH .*/podgroups/loose$")
    kubelet.finishes_deletions = False
    admin.create(*urgent("first", only="a", gpu=7))
    eventually(lambda: operator.jobs()["loose"]["lastEviction"], "the record")
    view.wait_status(GROUP, "loose", running=1)
    view.wait_caught_up()
    # One is the record. The status is written once, or twice if the record has come between.
    assert proxy.count("^PATCH .*/podgroups/loose$") - before <= 3

    kubelet.finishes_deletions = True
    admin.create(*urgent("second", only="b"))
    view.wait_bound("first-0", "second-0")
    scheduler.wait_for("cannot write the last eviction on default/full")
    eviction = manifest("policy/v1", "Eviction", "drained-0")
    admin.request("POST", "/api/v1/namespaces/default/pods/drained-0/eviction", eviction)
    last = eventually(lambda: operator.jobs("-t", "all")["drained"]["lastEviction"], "the record of the drain")
    assert last["action"] == "EvictionByEvictionAPI"


def test_an_operator_holds_releases_and_reprioritises_and_a_tenant_cannot(
    crds, researcher, operator, start, admin, view, kubelet, monkeypatch
):
    admin.create(*other_gang(COSCHEDULING, "ring", 1, gpu=8), batch_job("sweep", 8), volcano_job("train", 8))
    admin.create(*gang("plain", 1, gpu=8), volcano_job("born", 8, meta={"annotations": {"lahar.sh/hold": "true"}}))
    scheduler = start()
    eventually(lambda: len(admin.list("Pod")) == 4 and len(admin.list(GROUP)) == 4, "the pods")

    assert operator.types("hold", "job/sweep", "--reason=its data\nis lost") == "default/job/sweep is held\n"
    assert (
        "because its data is lost" in researcher.wait_for(job_sweep="Held", vcjob_born="Held")["job/sweep"]["message"]
    )
    assert operator.types("priority", "sweep", "high") == "default/job/sweep has priority 1000 (high)\n"
    operator.types("priority", "plain", "low")
    for refused in (researcher.tries("priority", "plain", "--reset"), researcher.tries("priority", "train", "high")):
        assert (refused.returncode, "403" in refused.stderr) == (2, True)
    assert "the nearest is 'high'" in operator.tries("priority", "train", "hihg").stderr
    forged = {"metadata": {"annotations": admin.get("Queue", "root")["metadata"]["annotations"]}}
    with pytest.raises(RefusedError, match="403"):
        researcher.client.patch("Queue", "root", forged)
    admin.patch(GROUP, "plain", forged | {"spec": {"priorityClassName": "high"}})

    def only_runner():
        time.sleep(0.2)
        running = operator.jobs("--state=running")
        return next(iter(running)) if len(running) == 1 else None

    # There is one node, so each job in turn takes it from the one before.
    operator.types("priority", "vcjob/train", "high")
    admin.create(node("a", gpu=8))
    eventually(lambda: only_runner() == "vcjob/train", "the job of high priority that is not held")
    operator.types("priority", "default/vcjob/train", "--reset")
    assert operator.types("release", "job/sweep") == "default/job/sweep is released\n"
    eventually(lambda: only_runner() == "job/sweep", "the job that was released")
    assert scheduler.stop() == 0
    operator.types("priority", "sweep", "low")
    operator.types("priority", "ring", "high")
    start()
    eventually(lambda: only_runner() == "ring:coscheduling", "the group whose pods have no class")

    assert operator.types("release", "sweep") == "default/job/sweep was not held\n"
    operator.types("release", "born")
    assert "lahar.sh/hold" not in admin.get(KIND, "born")["metadata"].get("annotations", ())
    eventually(lambda: admin.get("Pod", "born-w-0"), "the job that was submitted with a hold to get its pod")

    admin.delete(GROUP, "plain")
    admin.create(*gang("done", 1, on="a", cpu=1))
    operator.types("priority", "done", "low")
    view.wait_status(GROUP, "done", running=1)
    admin.patch("Pod", "done-0", {"status": {"phase": "Succeeded"}}, status=True)
    view.wait_status(GROUP, "done", phase="Completed")
    operator.types("priority", "sweep", "--reset")
    stored = json.loads(admin.get("Queue", "root")["metadata"]["annotations"][JOB_PRIORITIES_ANNOTATION])
    assert (stored["version"], list(stored["jobs"])) == (1, ["default/ring:coscheduling"])
    monkeypatch.setattr(limits, "JOB_PRIORITIES_CHARACTERS", len(json.dumps(stored)))
    assert "--reset some" in operator.tries("priority", "sweep", "high").stderr
    admin.patch("Queue", "root", {"metadata": {"annotations": {JOB_PRIORITIES_ANNOTATION: '{"version":2}'}}})
    assert "cannot be read" in operator.tries("priority", "sweep", "high").stderr
    assert "so each job has the priority that it asks for" in operator.tries("queues", "--cluster").stderr
