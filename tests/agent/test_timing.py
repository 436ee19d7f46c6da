"""When a pod goes, how many follow it, and when the taint lifts."""

import pytest

from testbed.machine import GI, MI
from testbed.summary import disk, summary, written
from tests.agent.bench import uid
from tests.agent.scenes import SHORT, TAINT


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
