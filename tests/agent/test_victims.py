"""Who goes first, and who never does."""

import pytest

from testbed.machine import GI, MI
from tests.agent.scenes import SHORT, TAINT, Everybody

KATALYST = "katalyst.kubewharf.io/qos_level"


def task(role, index):
    return {"role": role, "annotations": {"volcano.sh/task-index": str(index)}}


def replica(number):
    return {"group": "replicated", "labels": {"replica": str(number)}}


def replicas(size, needed):
    return [{"name": "replica", "matchLabelKeys": ["replica"], "subGroupSize": size, "minSubGroups": needed}]


# The first of each pair goes, although the second holds more and has the earlier name.
ORDER = {
    "Volcano's batch class": ({"batch": True, "priority": 9}, {}),
    "Katalyst's batch class": ({"annotations": {KATALYST: "reclaimed_cores"}, "priority": 9}, {}),
    "lower priority, even in a gang": ({"group": "tight"}, {"priority": 1}),
    "a lone pod before a needed member": ({}, {"group": "tight"}),
    "a surplus member before a needed one": ({"group": "roomy"}, {"group": "tight"}),
    "a pod whose group is missing": ({"group": "missing"}, {"group": "tight"}),
    "a surplus worker before its master": (
        {"group": "roomy", **task("worker", 1)},
        {"group": "roomy", **task("master", 0)},
    ),
    "a pod in no subgroup before one in a subgroup": ({"group": "replicated"}, replica(3)),
    "a surplus subgroup of one": (replica(1) | {"group": "singles"}, replica(0) | {"group": "singles"}),
    "further over its request": ({}, {"memory": "2Gi"}),
    "further over its batch request": ({"batch": True}, {"batch": True, "kubernetes.io/batch-memory": "2Gi"}),
}


@pytest.mark.parametrize(("first", "second"), ORDER.values(), ids=ORDER)
def test_the_order_of_victims(bench, first, second):
    bench.group("tight", minimum=4, running=4)
    bench.group("roomy", minimum=2, running=4, minTaskMember={"master": 1, "worker": 1})
    bench.group("replicated", minimum=2, running=9, subGroupPolicy=replicas(2, needed=1))
    bench.group("singles", minimum=1, running=9, subGroupPolicy=replicas(1, needed=1))
    bench.pod("z", GI, **first)
    bench.pod("a", 2 * GI, **second)
    bench.press(SHORT)
    assert bench.run(10) == ["z"]


PROTECTED = {
    "critical": {"priority": 2_000_000_000},
    "static": {"annotations": {"kubernetes.io/config.mirror": "hash"}},
    "of a DaemonSet": {"meta": {"ownerReferences": [{"kind": "DaemonSet", "controller": True}]}},
    "Katalyst's system class": {"annotations": {KATALYST: "system_cores"}},
    "not preemptable": {"labels": {"volcano.sh/preemptable": "false"}},
    "in a group that is not": {"group": "sacred"},
    "in kube-system": {"namespace": "kube-system"},
    "with an exempt key": {"annotations": {"example.com/keep": ""}},
}


@pytest.mark.parametrize("fields", PROTECTED.values(), ids=PROTECTED)
def test_no_plugin_can_have_a_protected_pod(bench, fields):
    bench.start(Everybody, exemptKeys=["example.com/keep"], plugins={"everybody": {"forced": True}})
    bench.group("sacred", 1, 1, annotations={"volcano.sh/preemptable": "false"})
    bench.pod("protected", 4 * GI, batch=True, **fields)
    bench.pod("other", MI)
    bench.press(SHORT)
    assert bench.run(5) == ["other"]


def test_nobody_goes_without_figures(any_bench):
    any_bench.pod("starting", None, batch=True)
    any_bench.pod("vanishing", GI, batch=True)
    any_bench.press(SHORT)
    any_bench.run(0.5)
    (any_bench.use("vanishing", GI) / "memory.stat").unlink()
    assert any_bench.run(5) == []
    any_bench.use("vanishing", GI)
    (any_bench.machine.proc / "meminfo").unlink()
    assert any_bench.run(5) == []


def test_nobody_goes_if_all_that_may_could_not_cure_it(bench):
    bench.group("sacred", 1, 1, annotations={"volcano.sh/preemptable": "false"})
    bench.pod("cause", 12 * GI, group="sacred")
    for name in "ab":
        bench.pod(name, 40 * MI, batch=True)
    bench.press(SHORT)
    assert (bench.run(60), bench.taints) == ([], {TAINT})
    assert [reason for reason, _ in bench.news] == ["HardPressure", "CannotRelieve"]
    assert bench.news[1][1].endswith("hold 0 of the 100Mi needed, and a pod that holds 12Gi cannot be evicted")


def test_a_pod_that_would_hardly_help_stays(bench):
    bench.pod("idle", MI // 2, batch=True)
    bench.pod("service", GI)
    bench.press(SHORT)
    assert bench.run(5) == ["service"]


def test_a_gang_that_is_broken_already_goes_before_a_whole_one(bench):
    for name, group, size in (("a", "one", 70), ("b", "two", 60), ("c", "one", 50)):
        bench.group(group, minimum=2, running=2)
        bench.pod(name, size * MI, group=group)
    bench.press(SHORT)
    assert bench.run(5) == ["a", "c"]


def test_the_rest_of_a_broken_subgroup_goes_before_a_whole_one(bench):
    bench.group("replicated", minimum=2, running=4, subGroupPolicy=replicas(2, needed=1))
    for name, number, size in (("a", 0, 70), ("b", 1, 60), ("c", 0, 50)):
        bench.pod(name, size * MI, **replica(number))
    bench.press(SHORT)
    assert bench.run(5) == ["a", "c"]


def test_a_gang_gives_up_its_surplus_pod_only_once(bench):
    bench.group("g", minimum=2, running=3)
    for name, group, size in (("a", "g", 70), ("b", "g", 60), ("lone", None, 50)):
        bench.pod(name, size * MI, group=group)
    bench.press(SHORT)
    assert bench.run(5) == ["a", "lone"]


def test_groups_are_read_only_when_a_choice_hangs_on_them(bench):
    bench.pod("lone", GI, batch=True)
    bench.pod("member", GI, group="g")
    bench.press(SHORT)
    assert (bench.run(5), bench.gangs_read) == (["lone"], set())


@pytest.mark.parametrize(("forced", "passes"), [(False, [["c"], ["b"], ["a"]]), (True, [["c", "b", "a"], [], []])])
def test_candidates_go_one_a_pass_and_the_least_important_first(bench, forced, passes):
    bench.start(Everybody, plugins={"everybody": {"forced": forced, "taint": "example.com/crowded"}})
    bench.pod("a", MI, priority=5)
    bench.pod("b", MI)
    bench.pod("c", MI, batch=True)
    assert ([bench.run(0.5) for _ in passes], bench.taints) == (passes, {"example.com/crowded"})
