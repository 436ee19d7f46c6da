"""A plan that leaves something out never says that there is nothing to do."""

import pytest

from testbed.builders import manifest, node, pod, quota
from tests.manifests.workloads import SUBMITTED, task, template, volcano_job, workload

LEFT_OUT = {
    "RayJob tune": manifest("ray.io/v1", "RayJob", "tune"),
    "Job default/web": workload("Job", template=template(scheduler=None)),
    "Pod default/p": pod("p", spec={"schedulerName": "default-scheduler"}),
    "Job default/train": volcano_job(task("worker", 1, template(gpu=0.5)), meta=SUBMITTED),
}


@pytest.mark.parametrize("title", LEFT_OUT)
def test_every_form_of_the_plan_names_it(lahar, saved, title):
    cluster = saved(node("a"), LEFT_OUT[title])
    table = lahar("plan", cluster)
    assert f"Not planned: {title}" in table
    assert "Nothing to do" not in table
    assert f"Not planned: {title}" in lahar("plan", cluster, "-o", "html")
    [named] = lahar("plan", cluster, "-o", "json")["notPlanned"]
    assert named.startswith(title)


def test_a_plan_of_all_its_input_may_have_nothing_to_do(lahar, saved):
    cluster = saved(node("a"), manifest("v1", "Service", "web"), workload("Job", suspend=True))
    assert lahar("plan", cluster).startswith("Nothing to do")


def test_no_gang_starts_past_its_quota(lahar, saved):
    cluster = saved(node("a"), quota({"cpu": 2}), volcano_job(task("worker", 3)), workload("Job"))
    plan = lahar("plan", cluster, "-o", "json")
    assert (len(plan["binds"]), plan["notPlanned"]) == (1, ["Job default/train"])


def test_explain_says_why_a_workload_got_no_pods(lahar, saved):
    cluster = saved(node("a"), quota({"pods": 0}), workload("Job"))
    assert "ResourceQuota default/limit allows no more than 0 pods" in lahar("explain", "web", cluster)
