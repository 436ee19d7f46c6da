import pytest

from testbed.builders import node
from tests.scheduler.harness import NOW
from tests.scheduler.stage import Stage, bound_ago, elastic, preempting, urgent

KEY = "volcano.sh/cooldown-time"


def contested(**fields):
    victim = elastic("low", 1, on="n1", **{"status": bound_ago(60)} | fields)
    return Stage(node("n1", gpu=1), victim, urgent("a"), config=preempting("cdp"))


@pytest.mark.parametrize(
    ("fields", "evicted"),
    [
        pytest.param({"labels": {KEY: "61s"}}, [], id="by label"),
        pytest.param({"annotations": {KEY: "10m"}}, [], id="by annotation"),
        pytest.param({"labels": {KEY: "1m"}}, ["low-0"], id="not at its very end"),
        pytest.param({"labels": {KEY: "1s"}, "annotations": {KEY: "10m"}}, ["low-0"], id="by the label if both"),
        pytest.param({"labels": {KEY: "soon"}}, ["low-0"], id="not if it is no duration"),
        pytest.param({"labels": {KEY: "10m"}, "status": {}}, ["low-0"], id="not with no time of binding"),
    ],
)
def test_a_pod_bound_a_minute_ago_cools_down(fields, evicted):
    assert contested(**fields).cycle().victims == evicted


def test_the_preemptor_is_told_of_the_cooldown():
    assert "it was bound less than its cooldown of 10m ago" in contested(labels={KEY: "10m"}).cycle().reasons["a"]


def test_the_scheduler_wakes_when_the_cooldown_ends_whatever_happens_meanwhile():
    stage = contested(labels={KEY: "80s"})
    assert stage.next_wake() == NOW + 20
    stage.apply(elastic("other", 1))
    assert stage.next_wake() == NOW + 20
    assert stage.cycle(after=20).victims == ["low-0"]


def test_the_scheduler_wakes_for_each_cooldown_in_turn():
    victims = [elastic(f"low{n}", 1, on=f"n{n}", status=bound_ago(60), labels={KEY: f"{n}s"}) for n in (80, 90)]
    stage = Stage(node("n80", gpu=1), node("n90", gpu=1), victims, urgent("a", 2), config=preempting("cdp"))
    assert stage.next_wake() == NOW + 20
    assert stage.cycle(after=20).victims == []
    assert stage.next_wake() == NOW + 30
    assert stage.cycle(after=10).victims == ["low80-0", "low90-0"]
