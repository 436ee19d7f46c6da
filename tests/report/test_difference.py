"""`lahar plan` with two configurations."""

import pytest

from lahar.manifests import InputError
from testbed.builders import gang, group, node, priority_class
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
