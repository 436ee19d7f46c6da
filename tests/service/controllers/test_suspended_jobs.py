"""A suspended or failed batch Job under Kubernetes' own Job controller."""

import json

from testbed.builders import node
from testbed.waiting import eventually
from tests.commands import printed
from tests.service.controllers.scenes import MIN_MEMBER, wait_group, wait_running, workload
from tests.service.operating.probes import PAGE, wait_page


def test_it_stops_waiting_and_starts_when_it_is_resumed(standalone, workloads, control_plane, admin, kubelet, audit):
    def waiting_jobs():
        shown = printed("queues", "--cluster", f"--kubeconfig={control_plane.kubeconfig}", "-o", "json")
        return sum(each["waitingJobs"] for each in json.loads(shown)["queues"] if each["name"] == "default")

    scheduler = standalone(PAGE)
    admin.create(node("small", cpu=1), *(workload("Job", name, 2, {MIN_MEMBER: "2"}) for name in ("paused", "late")))
    wait_group(admin, "paused", minMember=2)
    wait_group(admin, "late", minMember=2)
    eventually(lambda: waiting_jobs() == 2, "both Jobs to wait")

    admin.patch("Job", "paused", {"spec": {"suspend": True}})
    admin.patch("Job", "late", {"spec": {"activeDeadlineSeconds": 1}})
    eventually(lambda: waiting_jobs() == 0, "no Job to wait")
    wait_page(scheduler, "No job waits.")

    admin.create(node("large"))
    admin.patch("Job", "paused", {"spec": {"suspend": False}})
    wait_running(admin, "paused", 2)
    audit.check()
