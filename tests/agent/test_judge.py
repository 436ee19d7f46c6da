"""Who goes, when, and who never does."""

import pytest

from lahar.agent_plugin import Level, Offender, Plugin, Shortage
from testbed.machine import GI, MI
from testbed.summary import disk, summary, written
from tests.agent.bench import uid

TAINT = "lahar.sh/memory-pressure"
KATALYST = "katalyst.kubewharf.io/qos_level"
SHORT = 719 * MI
"""Leaves the node 100Mi short."""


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
    "a spare member before a needed one": ({"group": "roomy"}, {"group": "tight"}),
    "a pod whose group is missing": ({"group": "missing"}, {"group": "tight"}),
    "a spare worker before its master": (
        {"group": "roomy", **task("worker", 1)},
        {"group": "roomy", **task("master", 0)},
    ),
    "a pod in no subgroup before one in a subgroup": ({"group": "replicated"}, replica(3)),
    "a spare subgroup of one": (replica(1) | {"group": "singles"}, replica(0) | {"group": "singles"}),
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


class Everybody(Plugin):
    name = "everybody"
    forced: bool = False

    def offenders(self, sample):
        return [Offender(pod, "it is there", is_forced=self.forced) for pod in sample.pods]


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


def test_a_hold_does_not_span_a_gap_in_the_samples(bench):
    bench.pod("batch", GI, batch=True)
    bench.press(SHORT)
    bench.run(0.5)
    bench.now += 60
    assert (bench.run(1), bench.run(0.5)) == ([], ["batch"])


def test_a_spike_does_not_shorten_the_soft_hold(bench):
    for available, seconds in ((1000 * MI, 2), (100 * MI, 0.5), (8 * GI, 1)):
        bench.press(available)
        bench.run(seconds)
    assert bench.taints == set()


def test_a_pod_that_left_during_the_hold_still_shows_in_the_disk_figure(bench):
    for name in "ab":
        bench.pod(name, MI, batch=True)
    pods = [written(uid(name), bench.now, logs=2 * GI) for name in "ab"]
    bench.summary(summary(disk(bench.now, free=11 * GI), *pods))
    bench.run(25)
    bench.remove("a")
    assert bench.run(30) == []


def test_a_shortage_that_becomes_urgent_is_looked_at_at_once(bench):
    bench.start(plugins={"memory": {"hard": "12Gi"}})
    bench.pod("batch", GI, batch=True)
    bench.press(3 * GI)
    assert bench.run(1.5) == []
    bench.press(GI)
    assert bench.run(0.5) == ["batch"]


def test_nobody_goes_if_all_that_may_could_not_cure_it(bench):
    bench.group("sacred", 1, 1, annotations={"volcano.sh/preemptable": "false"})
    bench.pod("cause", 12 * GI, group="sacred")
    for name in "ab":
        bench.pod(name, 40 * MI, batch=True)
    bench.press(SHORT)
    assert (bench.run(60), bench.taints) == ([], {TAINT})
    assert [reason for reason, _ in bench.news] == ["HardPressure", "CannotRelieve"]
    assert bench.news[1][1].endswith("the pods that may go hold 80Mi of the 100.2Mi needed")


def test_a_pod_that_would_hardly_help_stays(bench):
    bench.pod("idle", MI // 2, batch=True)
    bench.pod("service", GI)
    bench.press(SHORT)
    assert bench.run(5) == ["service"]


def test_one_goes_in_a_pass_until_enough_is_leaving_and_then_it_measures_again(bench):
    for name in "abcd":
        bench.pod(name, 60 * MI, batch=True)
    bench.press(SHORT)
    assert [bench.run(seconds) for seconds in (1.5, 0.5, 20)] == [["a"], ["b"], []]
    bench.remove("a")
    bench.press(SHORT + 60 * MI)
    assert bench.run(5) == []
    bench.remove("b")
    assert [bench.run(1), bench.run(5)] == [[], ["c"]]


def test_a_sample_from_before_an_eviction_costs_no_other(bench):
    for name in "ab":
        bench.pod(name, 60 * MI, batch=True)
    bench.press(SHORT)
    assert bench.run(1.5) == ["a"]
    bench.now -= 0.5
    assert [bench.run(0.5), bench.run(0.5)] == [[], ["b"]]


def test_two_shortages_share_the_victim_of_the_urgent_one(bench):
    bench.start(plugins={"memory": {"hard": "4Gi", "hold": "0s"}, "disk": {"hold": "0s"}})
    bench.pod("writer", 2 * GI, batch=True)
    bench.pod("larger", 3 * GI, batch=True)
    bench.press(3 * GI)
    bench.summary(summary(disk(bench.now, free=11 * GI), written(uid("writer"), bench.now, logs=2 * GI)))
    assert bench.run(5) == ["writer"]


def test_a_victim_that_is_stuck_is_waited_for_only_so_long(bench):
    for name in "ab":
        bench.pod(name, GI, batch=True, grace=3600)
    bench.press(SHORT)
    assert [bench.run(seconds) for seconds in (2, 55, 10)] == [["a"], [], ["b"]]
    assert [order.grace_seconds for order in bench.evicted] == [30, 30]


@pytest.mark.parametrize(("grace", "victims"), [(20, []), (3600, ["leaving"])])
def test_a_pod_that_is_leaving_anyway_counts_or_is_hurried(bench, grace, victims):
    bench.pod("leaving", 2 * GI, batch=True)
    bench.pod("other", GI, batch=True)
    bench.terminate("leaving", grace)
    bench.press(SHORT)
    assert bench.run(10) == victims


def test_a_grace_period_is_never_zero(bench):
    bench.pod("batch", GI, grace=0)
    bench.press(SHORT)
    bench.run(2)
    assert [order.grace_seconds for order in bench.evicted] == [1]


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


def test_a_gang_spares_its_spare_only_once(bench):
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


def test_a_blocked_victim_yields_and_is_given_up_when_the_pressure_passes(bench):
    bench.pod("blocked", 2 * GI, batch=True)
    bench.pod("next", GI, batch=True)
    bench.blocked = {"blocked"}
    bench.press(SHORT)
    assert (bench.run(5), bench.refused, bench.given_up) == (["next"], ["blocked"], [])
    bench.remove("next")
    assert (bench.run(30), bench.refused) == ([], ["blocked"] * 2)
    bench.press(8 * GI)
    bench.blocked = set()
    assert (bench.run(60), bench.given_up) == ([], ["blocked"])


def test_a_blocked_victim_rests_longer_if_nothing_is_urgent(bench):
    bench.start(Everybody, period="10s", plugins={"everybody": {}})
    bench.pod("blocked", MI)
    bench.blocked = {"blocked"}
    bench.run(400)
    assert bench.refused == ["blocked"] * 2


def test_no_candidate_is_asked_for_while_another_waits(bench):
    bench.start(Everybody, plugins={"everybody": {}})
    bench.accepts = False
    for name in "ab":
        bench.pod(name, MI)
    assert (bench.run(2), bench.ordered) == ([], ["a"])


def test_an_order_stands_until_its_cause_goes(bench):
    bench.accepts = False
    bench.pod("first", GI, batch=True)
    bench.press(SHORT)
    bench.run(2)
    bench.pod("larger", 2 * GI, batch=True)
    bench.run(2)
    assert bench.ordered == ["first"]
    bench.press(1000 * MI)
    bench.run(0.5)
    assert bench.ordered == []


def test_an_order_that_waits_is_withdrawn_if_another_pod_leaves_in_its_place(bench):
    bench.accepts = False
    bench.pod("batch", GI, batch=True)
    bench.pod("service", GI)
    bench.press(SHORT)
    assert (bench.run(2), bench.ordered) == ([], ["batch"])
    bench.terminate("service", 20)
    assert (bench.run(0.5), bench.ordered) == ([], [])


def test_an_order_that_waits_becomes_urgent_with_its_shortage(bench):
    bench.start(plugins={"memory": {"hard": "4Gi"}})
    bench.accepts = False
    bench.pod("batch", 8 * GI, batch=True)
    for available, is_urgent in ((3 * GI, False), (GI, True)):
        bench.press(available)
        bench.run(2)
        assert [order.is_urgent for order in bench.verdict.orders] == [is_urgent]


def test_a_pause_holds_back_only_what_is_not_urgent(bench):
    bench.start(Everybody, plugins={"everybody": {}})
    bench.judge.paused_until = bench.now + 20
    bench.pod("batch", GI, batch=True)
    bench.pod("service", GI)
    bench.press(SHORT)
    assert (bench.run(19), bench.run(2)) == (["batch"], ["service"])


@pytest.mark.parametrize(("forced", "passes"), [(False, [["c"], ["b"], ["a"]]), (True, [["c", "b", "a"], [], []])])
def test_candidates_go_one_a_pass_and_the_least_important_first(bench, forced, passes):
    bench.start(Everybody, plugins={"everybody": {"forced": forced, "taint": "example.com/crowded"}})
    bench.pod("a", MI, priority=5)
    bench.pod("b", MI)
    bench.pod("c", MI, batch=True)
    assert ([bench.run(0.5) for _ in passes], bench.taints) == (passes, {"example.com/crowded"})


def test_a_dry_run_names_the_same_pods_and_each_once(bench):
    for name in "abcd":
        bench.pod(name, 60 * MI, batch=True)
    bench.blocked = {"a"}
    bench.press(SHORT)
    bench.start(is_dry_run=True)
    assert bench.run(200) == ["b", "c"]
    bench.start()
    assert bench.run(20) == ["b", "c"]


def test_the_taint_lifts_after_the_quiet_period_across_a_restart(bench):
    bench.press(SHORT)
    bench.run(2)
    bench.press(8 * GI)
    bench.run(200)
    bench.start(taints=bench.verdict.taints)
    for seconds, taints in ((99, {TAINT}), (1, set())):
        bench.run(seconds)
        assert bench.taints == taints


def shortage(**fields):
    usual = {"scope": "heat", "level": Level.HARD, "measured": 9, "threshold": 5, "relief": lambda pod: 10}
    return Shortage(**usual | fields)


FAULTS = {
    "a hook raises": {"shortages": lambda *_: 1 / 0},
    "a hook returns nothing": {"offenders": lambda *_: None},
    "it yields what is no shortage": {"shortages": lambda *_: ["hot"]},
    "a figure is no number": {"shortages": lambda *_: [shortage(measured=float("nan"))]},
    "its resource is no text": {"shortages": lambda *_: [shortage(resource=5)]},
    "its relief raises": {"shortages": lambda *_: [shortage(relief=lambda pod: pod.heat)]},
    "its relief is no number": {"shortages": lambda *_: [shortage(relief=lambda pod: "much")]},
    "its order raises": {"shortages": lambda *_: [shortage()], "rank": lambda *_: 1 / 0},
    "it yields what is no offender": {"offenders": lambda _, sample: sample.pods},
}


@pytest.mark.parametrize("hooks", FAULTS.values(), ids=FAULTS)
def test_a_plugin_that_fails_harms_only_itself(bench, hooks):
    bench.start(type("Faulty", (Plugin,), {"name": "faulty"} | hooks), plugins={"faulty": {}})
    bench.pod("batch", GI, batch=True)
    bench.pod("service", GI)
    bench.press(SHORT)
    bench.run(0.5)
    assert [*bench.verdict.failures] == ["faulty"]
    assert bench.run(3) == ["batch"]
    assert bench.evicted[0].cause.plugin == "memory"


def test_a_plugin_may_have_an_order_of_its_own(bench):
    hooks = {"shortages": lambda *_: [shortage()], "rank": lambda _, pod, shortage: (-pod.priority,)}
    bench.start(type("Contrary", (Plugin,), {"name": "contrary"} | hooks), plugins={"contrary": {}})
    bench.pod("low", GI)
    bench.pod("high", GI, priority=7)
    assert bench.run(3) == ["high"]
