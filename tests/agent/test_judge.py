"""When the judge evicts and taints, and what becomes of an order until it has ended or is withdrawn."""

import pytest

from testbed.machine import GI, MI
from testbed.summary import disk, summary, written
from tests.agent.bench import uid
from tests.agent.scenes import SHORT, TAINT, Everybody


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
    bench.press(SHORT)
    assert bench.run(0.5) == ["batch"]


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
    bench.summary(summary(disk(bench.now, free=10 * GI), written(uid("writer"), bench.now, logs=2 * GI)))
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


def test_the_taint_lifts_after_the_quiet_period_across_a_restart(bench):
    bench.press(SHORT)
    bench.run(2)
    bench.press(8 * GI)
    bench.run(200)
    bench.start(taints=bench.verdict.taints)
    for seconds, taints in ((99, {TAINT}), (1, set())):
        bench.run(seconds)
        assert bench.taints == taints


def test_a_grace_period_is_never_zero(bench):
    bench.pod("batch", GI, grace=0)
    bench.press(SHORT)
    bench.run(2)
    assert [order.grace_seconds for order in bench.evicted] == [1]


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


def test_a_pod_whose_eviction_keeps_failing_goes_to_the_back_and_is_not_given_up(bench):
    for priority, name in enumerate("abc"):
        bench.pod(name, GI, priority=priority)
    bench.failing = {"a", "b", "c"}
    bench.press(SHORT)
    assert bench.run(60) == []
    bench.failing = {"a", "b"}
    assert bench.run(30) == ["c"]
    bench.remove("c")
    bench.failing = {"b"}
    assert bench.run(30) == ["a"]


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
    for available, is_urgent in ((3 * GI, False), (SHORT, True)):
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


def test_a_dry_run_names_the_same_pods_and_each_once(bench):
    for name in "abcd":
        bench.pod(name, 60 * MI, batch=True)
    bench.blocked = {"a"}
    bench.press(SHORT)
    bench.start(is_dry_run=True)
    assert bench.run(200) == ["b", "c"]
    bench.start()
    assert bench.run(20) == ["b", "c"]
