"""These test whether a job is said ever to start, and when."""

import pytest

from testbed.builders import (
    GPU,
    apart,
    gang,
    near,
    node,
    pod,
    pod_term,
    quantities,
    queue,
)
from tests.explanation.scenes import NODES, created, running

DAEMON = {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "controller": True}]}


@pytest.mark.parametrize(
    ("more", "mine", "words"),
    [
        ([], {"gpu": 8}, "yes"),
        ([], {"gpu": 9}, f"not even if no other job were there: 2 of 2 nodes short of {GPU} (needs 9,"),
        (queue(capability=quantities(gpu=9)), {"gpu": 8}, f"needs 16 {GPU}, 9 left of its capability 9"),
        (
            pod("d", on="a", cpu=1, meta=DAEMON, spec={"schedulerName": "other"}),
            {"cpu": 64, "gpu": 1},
            "1 of 2 pods fit",
        ),
        (node("c", gpu=32, ready=False), {"gpu": 16}, "not until cordoned or NotReady nodes are back"),
        (gang("db", 1, on="a", labels={"app": "db"}), {"gpu": 4, "spec": near(pod_term(app="db"))}, "yes"),
        (
            gang("store", 1, gpu=1, cpu=1, labels={"app": "db"}),
            {"gpu": 2, "spec": near(pod_term(app="db"))},
            "yes: it would start if no job were there but default/store",
        ),
    ],
)
def test_whether_it_could_ever_fit(runner, more, mine, words):
    assert words in runner.rows("mine", NODES, more, running("hog", "ab"), gang("mine", 2, **mine))["Ever"]


@pytest.mark.parametrize(
    ("others", "start", "unknown"),
    [
        ([running("x", "a", hours=3), running("y", "b", hours=5)], "2026-01-01T14:00:00Z", []),
        ([running("x", "a"), running("y", "b", hours=5)], "2026-01-01T16:00:00Z", ["x"]),
        ([running("x", "a"), running("y", "b", hours=5, since=6)], None, ["y", "x"]),
        (
            [running("x", "ab", hours=2), gang("w", 2, gpu=8, **created(9, annotations={"lahar.sh/runtime": "7h"}))],
            "2026-01-01T20:00:00Z",
            [],
        ),
        ([running("x", "ab", hours=2), gang("w", 2, gpu=8, **created(9))], None, ["w"]),
    ],
)
def test_the_estimate_counts_the_jobs_ahead_and_says_whose_end_is_unknown(runner, others, start, unknown):
    estimate = runner.json("mine", NODES, others, gang("mine", 1, gpu=8, **created(1)))["estimate"]
    assert (estimate["start"], estimate["unknownRunTimes"]) == (start, [f"default/{name}" for name in unknown])
    assert all(f"default/{name}" in estimate["message"] for name in unknown)


@pytest.mark.parametrize(
    ("others", "mine", "culprit"),
    [
        (running("db", "ab", gpu=0, labels={"app": "db"}), {"spec": apart(pod_term(app="db"))}, "default/db"),
        ([running("x", "ab", hours=3), running("cores", "ab", gpu=0, cpu=64)], {"cpu": 1}, "default/cores"),
        ([pod(name, on=name, gpu=8, spec={"schedulerName": "other"}) for name in "ab"], {}, "other pods of default"),
    ],
)
def test_an_unknown_start_names_who_is_in_the_way_though_it_is_no_job_or_holds_nothing_that_is_short_now(
    runner, others, mine, culprit
):
    assert runner.json("mine", NODES, others, gang("mine", 1, gpu=1, **mine))["estimate"]["unknownRunTimes"] == [
        culprit
    ]


def test_a_surplus_pod_is_told_that_its_job_ends_before_there_is_room(runner):
    scene = [NODES, running("x", "a", hours=9), running("mine", "b", hours=2), pod("surplus", "mine", gpu=8)]
    assert runner.rows("mine", scene)["Start"].startswith("not before the job's own run time ends, in about 1h,")
