import pytest

from testbed.builders import gang, node
from tests.scheduler.harness import config
from tests.scheduler.stage import Stage, budget, elastic, preempting, urgent

WEB = {"app": "web"}
OF_WEB = {"matchLabels": WEB}


def full_node(*manifests, victims=None):
    victims = victims or elastic("web", 4, on="n1", labels=WEB)
    return Stage(node("n1", gpu=4), victims, *manifests, config=preempting("pdb"))


@pytest.mark.parametrize(
    ("spent", "victims"),
    [
        pytest.param(budget(0, OF_WEB), 0, id="pods that match"),
        pytest.param(budget(0, {}), 0, id="the whole namespace with an empty selector"),
        pytest.param(budget(0, None), 1, id="nothing with no selector"),
        pytest.param(budget(0, {"matchLabels": {"app": "db"}}), 1, id="no other pods"),
        pytest.param(budget(0, OF_WEB, namespace="other"), 1, id="no other namespace"),
        pytest.param(budget(0, OF_WEB, disruptedPods={"web-2": "2026-01-01T12:00:00Z"}), 1, id="no pod it has let go"),
    ],
)
def test_a_spent_budget_guards(spent, victims):
    assert len(full_node(spent, urgent("a")).cycle().victims) == victims


@pytest.mark.parametrize("selector", [OF_WEB, {}])
def test_a_budget_is_spent_across_the_preemptors_of_a_cycle(selector):
    outcome = full_node(budget(2, selector), urgent("a"), urgent("b"), urgent("c")).cycle()
    assert [each.preemptor for each in outcome.evictions] == ["default/a", "default/b"]
    assert "disruption budget default/web allows no more" in outcome.reasons["c"]


@pytest.mark.parametrize(("allowed", "victims"), [(3, 0), (4, 4)])
def test_a_gang_goes_only_if_the_budget_covers_all_of_it(allowed, victims):
    whole = gang("web", 4, on="n1", labels=WEB, gpu=1)
    assert len(full_node(budget(allowed, OF_WEB), urgent("a"), victims=whole).cycle().victims) == victims


def test_a_victim_counts_while_it_is_queued_and_until_the_status_shows_it_but_only_once():
    stage = full_node(budget(1, OF_WEB, currentHealthy=4), urgent("a"))
    [victim] = stage.cycle().victims
    stage.apply(urgent("b"))
    assert stage.cycle().victims == []
    stage.terminate(victim)
    assert stage.cycle().victims == []
    stage.apply(budget(1, OF_WEB, currentHealthy=3))
    assert len(stage.cycle().victims) == 1


def test_a_preemptor_tries_again_as_soon_as_the_budget_allows():
    stage = full_node(budget(0, OF_WEB), urgent("a"))
    assert [outcome.victims for outcome in stage.settle()][-1] == []
    stage.apply(budget(1, OF_WEB))
    assert len(stage.cycle().victims) == 1


def test_it_names_nobody_to_shuffle():
    shuffling = config(["pdb"], actions="allocate, shuffle")
    assert Stage(node("n1", gpu=4), elastic("web", 4, on="n1", labels=WEB), config=shuffling).cycle().victims == []
