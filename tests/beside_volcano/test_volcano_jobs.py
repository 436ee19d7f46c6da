"""Lahar under Volcano's controller manager, which creates a Job's pods only once its PodGroup is admitted."""

import pytest

from testbed.builders import node, pod
from testbed.waiting import eventually
from tests.beside_volcano.scenes import JOB, finish, volcano_job, wait_phase

pytestmark = pytest.mark.usefixtures("kubelet", "vc_controller_manager")


@pytest.mark.parametrize("controllers", ["none", "podgroup,queue"])
def test_a_job_goes_from_pending_to_running_to_completed(lahar_run, admin, view, audit, controllers):
    process = lahar_run(f"--controllers={controllers}")
    # Volcano's Queue controller needs `root`, and leaves it to the scheduler to create.
    eventually(lambda: admin.get("Queue", "root") and admin.get("Queue", "default"), "the first two queues")
    admin.create(volcano_job("training", 2, gpu=4), pod("plain", cpu=1))
    wait_phase(view, "training", "Pending")
    eventually(lambda: len(admin.list("PodGroup")) == 2, "a group for each")
    [group] = (each["metadata"]["name"] for each in admin.list("PodGroup") if each["spec"]["minMember"] == 2)
    view.wait_event(group, "Unschedulable")
    assert len(admin.list("Pod")) == 1

    admin.create(node("a", gpu=8))
    wait_phase(view, "training", "Running")
    view.wait_bound("plain")
    view.wait_status("PodGroup", group, phase="Running", running=2)

    finish(admin, "training", 2)
    wait_phase(view, "training", "Completed")
    view.wait_status("Queue", "default", state="Open", allocated={"cpu": "1", "pods": "1"})
    audit.check()
    assert " ERROR " not in process.log


def test_a_preempted_job_restarts_and_runs_again_when_there_is_room(lahar_run, admin, view, audit):
    admin.create(node("a", gpu=8))
    lahar_run()
    eventually(lambda: admin.get("Queue", "default"), "the default queue")
    admin.create(volcano_job("training", 2, gpu=4, policies=[{"event": "PodEvicted", "action": "RestartJob"}]))
    wait_phase(view, "training", "Running")

    admin.create(volcano_job("urgent", 1, gpu=4, priorityClassName="high"))
    wait_phase(view, "urgent", "Running")
    eventually(lambda: view.status(JOB, "training").get("retryCount"), "the restart")
    eventually(lambda: view.nodes() == {"urgent-worker-0": "a"}, "the whole job to go")

    finish(admin, "urgent", 1)
    wait_phase(view, "training", "Running")
    assert view.status(JOB, "training")["retryCount"] == 1
    audit.check()
