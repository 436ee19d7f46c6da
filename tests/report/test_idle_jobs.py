"""A batch Job's PodGroup outlives its pods. Once the Job is suspended or has failed, nothing of it waits."""

import pytest

from testbed.builders import group, node, pod
from tests.manifests.workloads import SUBMITTED, owned_by, workload

OWNED = owned_by("batch/v1", "Job", "web")
FAILED = {"conditions": [{"type": "Failed", "status": "True"}]}
JOBS = {
    "is suspended": [workload("Job", meta=SUBMITTED, suspend=True)],
    "has finished": [
        workload("Job", meta=SUBMITTED, status=FAILED),
        pod("web-0", "podgroup-u1", on="a", meta=OWNED, status={"phase": "Failed"}),
    ],
    "has no pod to place": [],
}
UNBOUND = [pod("web-1", "podgroup-u1", meta=OWNED, cpu=100)]
SLOW_TO_LEAVE = [pod("web-1", "podgroup-u1", on="a", meta=OWNED | {"deletionTimestamp": "2999-01-01T00:00:00Z"})]
LEFTOVERS = [("is suspended", UNBOUND), ("has finished", UNBOUND), ("is suspended", SLOW_TO_LEAVE)]


@pytest.mark.parametrize("phase", ["Pending", "Inqueue", "Running"])
@pytest.mark.parametrize(("words", "pods"), [*((words, []) for words in JOBS), *LEFTOVERS])
def test_no_command_says_that_it_waits(lahar, saved, words, pods, phase):
    left = group("podgroup-u1", 4, phase=phase, meta=OWNED, minResources={"cpu": 400})
    cluster = saved(node("a"), left, JOBS[words], pods)
    answer = lahar("explain", "job/web", cluster, "-o", "json")
    assert (answer["state"], answer["waitedSeconds"], answer["obstacle"]) == ("ignored", None, None)
    assert f"Job default/web {words}" in answer["message"]
    [queue] = lahar("queues", cluster, "-o", "json")["queues"]
    assert (queue["waitingJobs"], queue["asked"]) == (0, {})
    assert lahar("plan", cluster, "-o", "json")["pending"] == []
    assert "No job waits." in lahar("plan", cluster, "-o", "html")


def test_a_group_whose_controller_awaits_its_admission_does_wait(lahar, saved):
    held = group("web-u1", 4, meta=owned_by("batch.volcano.sh/v1alpha1", "Job", "web"), minResources={"cpu": 400})
    assert lahar("explain", "web-u1", saved(node("a"), held), "-o", "json")["state"] == "waiting"
