"""An order to evict, from when it is given until it is settled or withdrawn."""

from testbed.machine import GI, MI
from tests.agent.scenes import SHORT, Everybody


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
