from collections import Counter

import pytest

from testbed.builders import gang, node, pod, queue
from tests.scheduler.harness import config
from tests.scheduler.stage import Stage, elastic, grounds

TREE = config(["gang"], [{"name": "drf", "enableHierarchy": True}, "predicates"], actions="enqueue, allocate, reclaim")


def placed(name, path, weights):
    return queue(name, annotations={"volcano.sh/hierarchy": path, "volcano.sh/hierarchy-weights": weights})


def divided(*manifests, **room):
    outcome = Stage(node("n1", **room), manifests, config=TREE).cycle()
    return Counter(name.rpartition("-")[0] for name in outcome.binds)


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        pytest.param({"a": "1/1", "b": "1/1/1", "c": "1/1/1"}, {"a": 6, "b": 3, "c": 3}, id="equal"),
        pytest.param({"a": "1/1", "b": "1/5/1", "c": "1/5/1"}, {"a": 2, "b": 5, "c": 5}, id="between branches"),
        pytest.param({"b": "1/1/3", "c": "1/1/1"}, {"b": 9, "c": 3}, id="inside a branch"),
        pytest.param({"a": "1/1", "b": "1/1/2", "c": "1/1/1"}, {"a": 6, "b": 4, "c": 2}, id="and only inside it"),
    ],
)
def test_weights_divide_each_level(weights, expected):
    paths = {"a": "root/a", "b": "root/eng/b", "c": "root/eng/c"}
    queues = [placed(name, paths[name], weights[name]) for name in weights]
    assert divided(queues, [elastic(name, 12, queue=name) for name in weights], gpu=12) == expected


def test_a_job_that_holds_a_share_of_an_exhausted_resource_is_served_last():
    queues = placed("a", "root/a", "1/9"), placed("b", "root/b", "1/1")
    a = gang("a", 1, queue="a", gpu=1, on="n1"), pod("a-1", "a", gpu=1), pod("a-2", "a", cpu=4)
    b = gang("b", 1, queue="b", cpu=4, on="n1"), pod("b-1", "b", cpu=4)
    assert divided(queues, a, b, cpu=8, gpu=1) == {"b": 1}


def test_a_queue_that_is_far_ahead_does_not_starve_its_sibling():
    queues = placed("a", "root/a", "1/1"), placed("b", "root/eng/b", "1/1/1"), placed("c", "root/eng/c", "1/1/1")
    running = [gang(name, 1, queue=name, cpu=cpu, on="n1") for name, cpu in {"a": 3, "b": 1, "c": 6}.items()]
    waiting = [pod(f"{name}-1", name, cpu=1) for name in "abc"]
    assert divided(queues, running, waiting, cpu=11) == {"b": 1}


@pytest.mark.parametrize(
    ("path", "weights"),
    [
        ("", ""),
        ("root", "1"),
        ("root/a", "1/heavy"),
        ("root/a", "1/nan"),
        ("root/a", "1/inf"),
        ("root/a", "1/0"),
        ("root/a", "1/-3"),
        ("root/a", "9"),
        ("root/a", "1/1/9"),
        ("root//a/", "1//1/"),
        pytest.param("root" + "/a" * 100_000, "", id="very deep"),
    ],
)
def test_an_odd_annotation_gives_a_weight_of_one(path, weights):
    jobs = [elastic(name, 8, queue=name) for name in "ab"]
    assert divided(placed("a", path, weights), queue("b"), jobs, gpu=8) == {"a": 4, "b": 4}


def reclaiming(size):
    queues = placed("a", "root/a", "1/3"), placed("b", "root/eng/b", "1/1/9")
    jobs = elastic("b", 8, queue="b", on="n1"), gang("a", size, queue="a", gpu=1)
    return Stage(node("n1", gpu=8), queues, jobs, config=TREE).cycle()


@pytest.mark.parametrize(("size", "victims"), [(5, 5), (6, 0)])
def test_a_branch_reclaims_while_it_stays_behind_by_weight(size, victims):
    assert len(reclaiming(size).victims) == victims


def test_a_victim_is_told_both_shares_and_weights():
    assert list(grounds(reclaiming(1)).values()) == [
        "the shares come to 87.5% for branch eng of weight 1, and 12.5% for branch a of weight 3"
    ]
