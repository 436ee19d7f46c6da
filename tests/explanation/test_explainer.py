"""These test how a job is said to stand: its state, its notes and its place in line."""

from types import SimpleNamespace

import pytest

from lahar.explanation.explainer import explain
from lahar.explanation.subject import find_subject
from lahar.objects import Metadata, Pod, Unreadable
from testbed.builders import (
    gang,
    group,
    pod,
    priority_class,
    quantities,
    queue,
)
from tests.explanation.scenes import NODES, created, running
from tests.scheduler.harness import config

PREEMPTING = config(["priority", {"name": "gang", "enablePreemptable": False}], actions="allocate, preempt")


@pytest.mark.parametrize(
    ("name", "manifests", "state", "words"),
    [
        (
            "g",
            running("g", "a"),
            "running",
            "have been bound Job default/g in queue default: running its pods: 1 running",
        ),
        ("g", gang("g", 2, gpu=8), "starting", "it starts now: 2 pods on a, b"),
        ("g-1", gang("g", 2, gpu=8), "starting", "it starts now: 1 pod on b"),
        ("g-0", running("g", "b"), "running", "it is bound to b"),
        ("g", gang("g", 1, on="a", status={"phase": "Succeeded"}), "finished", "1 succeeded"),
        ("g", group("g", 2), "waiting", "needs 2 pods and has 0"),
        ("g", group("g", 2, minResources=quantities(gpu=99)), "waiting", "it is not admitted, and most controllers"),
        ("g", group("g", minResources={"cpu": "-1"}, meta={"resourceVersion": "1"}), "waiting", "cannot be used"),
        ("g", gang("g", 1, queue="defualt"), "waiting", "the queues are default"),
        ("g", pod("p", "g", spec={"schedulerName": "other"}), "ignored", "PodGroup default/g does not exist"),
        ("g", pod("p", "g"), "waiting", "PodGroup g does not exist"),
        ("g", gang("g", 1, spec={"schedulerName": "other"}), "waiting", "g-0 is left to the scheduler other"),
        ("p", pod("p", spec={"schedulerName": "other"}), "ignored", "set schedulerName: volcano"),
        ("g", [*running("g", "ab")[:2], pod("g-1", "g", gpu=9)], "waiting", "it is broken, under its minimum of 2"),
        (
            "g",
            [running("g", "ab"), pod("surplus", "g", gpu=8)],
            "running",
            "Waits 2 of 2 nodes short of nvidia.com/gpu",
        ),
        (
            "surplus",
            [running("g", "ab"), pod("surplus", "g", gpu=8)],
            "waiting",
            "2 of 2 nodes short of nvidia.com/gpu",
        ),
        (
            "p",
            [gang("g", 1), pod("p", "g", spec={"schedulingGates": [{"name": "x"}]})],
            "waiting",
            "scheduling gate: x",
        ),
    ],
)
def test_each_state_has_its_answer(runner, name, manifests, state, words):
    assert runner.json(name, NODES, manifests)["state"] == state
    assert words in " ".join(runner.text(name, NODES, manifests).split())


def test_a_preemptor_hears_of_its_victims_and_they_of_it(runner):
    scene = [NODES, priority_class("high", 9), running("low", "ab", spec={"terminationGracePeriodSeconds": 300})]
    scene += gang("mine", 1, gpu=8, group_fields={"priorityClassName": "high"})
    rows = runner.rows(
        "mine",
        scene,
        config=PREEMPTING,
    )
    assert rows["Job"].endswith("room is kept for 1 pod on a evicted for it: default/low (2 pods)")
    assert rows["Start"].startswith("in about 5m, at 2026-01-01 12:05 UTC")
    victim = runner.json(
        "low",
        scene,
        config=PREEMPTING,
    )
    assert victim["state"] == "evicted"
    assert victim["message"].startswith("preempt evicts 2 of its pods for default/mine")


def test_the_line_is_in_the_schedulers_order(runner):
    waiting = [gang("old", 1, gpu=8, **created(9)), gang("young", 1, gpu=8, **created(1))]
    waiting += [gang("urgent", 1, gpu=8, **created(1, priorityClassName="high")), gang("podless", 0, min_member=1)]
    waiting += [queue("first", priority=1), gang("theirs", 1, queue="first", gpu=8)]
    waiting += [queue("shut", priority=2, state="Closed"), gang("refused", 1, queue="shut", gpu=8)]
    late = gang("late", 2, on=["a", "b"], gpu=8, **created(2))
    answer = runner.json("mine", NODES, priority_class("high", 9), late, waiting, gang("mine", 1, gpu=8, **created(5)))
    ahead = ["default/urgent", "default/old"]
    assert answer["line"] == {"place": 3, "jobs": 4, "ahead": ahead, "overtakenBy": 1, "queuesAhead": ["first"]}
    assert answer["waitedSeconds"] == 5 * 3600


def test_a_pod_that_cannot_be_read_says_so():
    odd = Unreadable(Pod, Metadata("p", "default"), "too odd")
    assert (
        explain(find_subject("p", None, [odd], []), SimpleNamespace(objects=[], scheduler_names=["volcano"])).message
        == "Pod p cannot be used: too odd"
    )
