"""Among many budgets, selectors, volumes or shapes, a pod costs only those that concern it. These count work."""

import cProfile

import pytest

from testbed.builders import apart, manifest, node, pod, pod_term
from tests.scheduler.harness import World
from tests.scheduler.stage import Stage, budget, elastic, preempting, urgent


def calls_of(action, *names):
    """Counts the calls of the functions with these qualified names, or of all functions."""
    with cProfile.Profile() as profile:
        action()
    entries = profile.getstats()
    return sum(each.callcount for each in entries if not names or getattr(each.code, "co_qualname", "") in names)


def budget_for(job):
    fields = {"spec": {"selector": {"matchLabels": {"app": "train", "job": job}}}, "status": {"disruptionsAllowed": 1}}
    return manifest("policy/v1", "PodDisruptionBudget", job, meta={"namespace": "default"}, **fields)


def test_a_victim_is_matched_only_with_the_budgets_that_could_cover_it():
    victims = elastic("j7", 4, on="n1", labels={"app": "train", "job": "j7"})
    budgets = [budget_for(f"j{i}") for i in range(200)]
    stage = Stage(node("n1", gpu=4), victims, *budgets, urgent("a"), config=preempting("pdb"))
    assert 0 < calls_of(stage.cycle, "PodDisruptionBudget.covers") <= 4 * 4


def test_a_budget_over_many_pods_does_not_count_them_for_each_victim():
    running = [elastic(f"j{i}", 4, on=f"n{i}") for i in range(50)]
    nodes = [node(f"n{i}", gpu=4) for i in range(50)]
    stage = Stage(nodes, running, budget(5, {}), urgent("a", 4), config=preempting("pdb"))
    assert 0 < calls_of(stage.cycle, "Pdb._allows.<locals>.<genexpr>") < 1000


@pytest.mark.parametrize(
    "member",
    [
        pytest.param(lambda i: ("default", {"a": "x", "job": f"j{i}", "z": "x"}), id="in one label of several"),
        pytest.param(lambda i: (f"team-{i}", {"role": "worker"}), id="in their namespace"),
    ],
)
def test_pods_are_matched_with_few_selectors_if_these_differ(member):
    pods = [
        pod(f"p{i}", f"g{i}", labels=labels, spec=apart(pod_term(**labels)), meta={"namespace": namespace})
        for i, (namespace, labels) in enumerate(map(member, range(100)))
    ]
    cluster = World(pods).cluster
    assert calls_of(lambda: [cluster.shape_of(each) for each in cluster.pods.values()], "Neighbours.matches") < 500
    assert [len(cluster.neighbours.pods_near(each)) for each in cluster.neighbours.users] == [1] * 100
