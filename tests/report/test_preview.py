"""`lahar plan` compares two configurations, and says what it left out of a plan."""

import pytest

from lahar.manifests import InputError
from testbed.builders import gang, group, manifest, node, pod, priority_class, quota
from tests.manifests.workloads import SUBMITTED, task, template, volcano_job, workload
from tests.scheduler.harness import config

BASE = ["priority", "predicates"]


@pytest.fixture
def cluster(saved):
    return saved(
        [node("a"), node("b"), node("g", gpu=1, cpu=0), priority_class("high", 9)],
        gang("settled", 1, on="b", cpu=1),
        gang("small", 1, cpu=1),
        gang("low", 1, on="g", gpu=1),
        gang("high", 1, gpu=1, group_fields={"priorityClassName": "high"}),
        gang("hopeless", 1, gpu=9),
        group("vast", minResources={"cpu": "9000"}),
    )


def test_each_job_that_fares_otherwise_is_listed_once_and_each_plan_is_as_it_would_be_alone(lahar, saved, cluster):
    first = saved(config(["gang"], [*BASE, "nodeorder"]))
    second = saved(config(["gang"], [*BASE, "binpack", "overcommit"], actions="enqueue, allocate, preempt"))
    both = lahar("plan", cluster, "--config", first, "--config", second, "-o", "json")
    assert {each["podGroup"]: each["kind"] for each in both["differences"]} == {
        "default/low": "evictions",
        "default/high": "starts",
        "default/small": "nodes",
        "default/vast": "waits",
    }
    for file, plan in zip((first, second), both["plans"], strict=True):
        alone = lahar("plan", cluster, "--config", file, "-o", "json")
        assert plan | {"seconds": None} == alone | {"config": str(file), "seconds": None}

    table = " ".join(lahar("plan", cluster, "--config", first, "--config", second).split())
    assert "default/low is left alone loses 1 pod on g to preempt" in table
    assert "default/small starts 1 pod on a starts 1 pod on b" in table


def test_equal_configurations_say_so_and_three_are_refused(lahar, cluster):
    assert "both do the same with every job" in lahar("plan", cluster, *["--config", "default"] * 2)
    with pytest.raises(InputError, match="at most 2, not 3"):
        lahar("plan", cluster, *["--config", "default"] * 3)


LEFT_OUT = {
    "RayService tune": manifest("ray.io/v1", "RayService", "tune"),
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
