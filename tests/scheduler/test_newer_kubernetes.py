"""Fields that Kubernetes 1.35 and Volcano v1.16 brought. Lahar honours each one, or keeps the job waiting."""

import pytest

from testbed.builders import gang, node, pod, quantities
from tests.scheduler.harness import config, plan

INFEASIBLE = [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]


@pytest.mark.parametrize(
    ("wanted", "held", "conditions", "free"),
    [
        pytest.param(2, 6, [], 2, id="a shrink holds the old size"),
        pytest.param(6, 2, [], 2, id="a growth holds the new size"),
        pytest.param(100, 2, INFEASIBLE, 6, id="an infeasible growth holds the old size"),
    ],
)
def test_a_resize_at_pod_level(wanted, held, conditions, free):
    size = quantities(cpu=held)
    status = {"allocatedResources": size, "resources": {"requests": size}, "conditions": conditions}
    resized = pod("resized", on="n", spec={"resources": {"requests": quantities(cpu=wanted)}}, status=status)
    assert len(plan(node("n", cpu=8), resized, gang("new", 8, min_member=1, cpu=1)).binds) == free


@pytest.mark.parametrize(
    ("operator", "bound", "value", "is_tolerated"),
    [
        ("Gt", "900", "950", True),
        ("Gt", "950", "950", False),
        ("Lt", "1000", "950", True),
        ("Lt", "-5", "-6", True),
        ("Lt", "900", "950", False),
        ("Gt", "900", "0950", False),
        ("Gt", "900", "high", False),
        ("Gt", "900", "9223372036854775808", False),
    ],
)
def test_a_toleration_compares_numbers(operator, bound, value, is_tolerated):
    tainted = node("n", spec={"taints": [{"key": "sla", "value": value, "effect": "NoSchedule"}]})
    tolerant = {"tolerations": [{"key": "sla", "operator": operator, "value": bound}]}
    assert bool(plan(tainted, gang("job", 1, cpu=1, spec=tolerant)).binds) == is_tolerated


def container(**fields):
    return {"containers": [{"name": "main", "image": "busybox", **fields}]}


NEEDS = {
    "RestartAllContainersOnContainerExits": container(restartPolicyRules=[{"action": "RestartAllContainers"}]),
    "UserNamespacesHostNetworkSupport": {"hostNetwork": True, "hostUsers": False},
    "VolumeBindMountOptions": container(volumeMounts=[{"name": "data", "bindMountOptions": ["noexec"]}]),
}


@pytest.mark.parametrize("feature", NEEDS)
def test_a_pod_goes_only_to_a_node_that_declares_its_feature(feature):
    job, old = gang("job", 1, spec=NEEDS[feature]), node("a")
    other, able = node("b", status={"declaredFeatures": ["Other"]}), node("c", status={"declaredFeatures": [feature]})
    assert plan(old, other, able, job).binds == {"job-0": "c"}
    assert "2 of 2 nodes without a feature that it needs" in plan(old, other, job).reasons["job"]
    assert plan(old, job).binds == {"job-0": "a"}, "where no node declares anything, the mechanism is off"


TERM = {"podGroupSelector": {"matchLabels": {"app": "serve"}}, "topologyTier": 1}


@pytest.mark.parametrize(
    "fields",
    [
        {"group_fields": {"topologyAffinity": {"podGroupAntiAffinity": {"required": [TERM]}}}},
        {"queue": "default/mine"},
    ],
)
def test_a_hard_rule_of_a_newer_volcano_keeps_the_job_waiting(fields):
    layout = config(["gang", {"name": "nodegroup", "arguments": {"strict": False}}])
    outcome = plan(node("n"), gang("ruled", 1, cpu=1, **fields), gang("plain", 1, cpu=1), config=layout)
    assert outcome.started == ["plain"]
    assert outcome.reasons["ruled"].startswith("Unsupported: needs the ")


def test_a_soft_rule_between_groups_keeps_nothing_waiting():
    wish = {"topologyAffinity": {"podGroupAntiAffinity": {"preferred": [TERM | {"weight": 1}]}}}
    assert plan(node("n"), gang("job", 1, cpu=1, group_fields=wish)).started == ["job"]
