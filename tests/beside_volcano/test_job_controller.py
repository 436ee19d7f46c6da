"""One Volcano Job goes from Volcano's controller to Lahar's and back, while it runs."""

from testbed import builders as b
from testbed.waiting import eventually
from tests.service.job_controller.scenes import KIND, on, task, vcjob
from tests.service.job_controller.test_live import Jobs, controller

__all__ = ["controller"]

LEASE = ("--leader-elect=true", "--leader-elect-resource-namespace=volcano-system")


def test_each_controller_goes_on_where_the_other_stopped(volcano, control_plane, admin, lahar, controller, kubelet):
    def pods():
        return {each["metadata"]["name"]: each["metadata"]["uid"] for each in admin.list("Pod")}

    def fail_and_restart(retries):
        before = pods()
        jobs.end(1, "job-worker-0")
        jobs.wait("Running", running=3, retryCount=retries)
        assert pods().keys() == before.keys()
        assert set(pods().values()).isdisjoint(before.values())

    jobs, tasks = Jobs(admin), [task("master", minAvailable=1), task("worker", 2, minAvailable=2)]
    plugins, policies = {"pytorch": [], "svc": [], "ssh": []}, [on("PodFailed", "RestartJob")]
    job = vcjob(*tasks, minAvailable=3, maxRetry=9, schedulerName="volcano", plugins=plugins, policies=policies)
    admin.create(b.node("a"), b.queue(), job)
    lahar()
    with volcano.controller_manager(control_plane, *LEASE):
        jobs.wait("Running", running=3)
        ours = controller()
        ours.wait_for("it holds the Lease")
        fail_and_restart(1)
        theirs, before = admin.get("Pod", "job-worker-1"), pods()
        keys = admin.get("Secret", "job-ssh")["data"]
    eventually(lambda: "lahar.sh/memory" in jobs.status()["controlledResources"], "the adoption")
    assert pods() == before

    fail_and_restart(2)
    assert admin.get("Secret", "job-ssh")["data"] == keys
    again, before = admin.get("Pod", "job-worker-1"), pods()
    assert again["metadata"]["labels"] == theirs["metadata"]["labels"]
    assert again["metadata"]["annotations"].keys() == theirs["metadata"]["annotations"].keys()
    for field in ("env", "ports", "volumeMounts"):
        ours_has, theirs_has = (sorted(each["spec"]["containers"][0][field], key=str) for each in (again, theirs))
        assert ours_has == theirs_has

    assert ours.stop() == 0
    with volcano.controller_manager(control_plane):
        admin.create(job | {"metadata": {"name": "second"}})
        jobs.wait("Running", "second")
        assert pods().items() > before.items()
        jobs.end(0, *before)
        jobs.wait("Completed", retryCount=2)
    assert admin.get(KIND, "job")["spec"]["minAvailable"] == 3
