"""From a preemptor's plan to its bind: the held room, the queued victims, and the operator's brake."""

import pytest

from lahar.cluster.events import BindRefused, EvictionFailed
from testbed.builders import CONTROLLED, node, quantities, queue
from tests.scheduler.evicting import CLASSES, evicting, job, terminating
from tests.scheduler.harness import NOW, World

NODES = (node("n1", gpu=8), node("n2", gpu=8))
OLD = job("old", "low", on="n1", gpu=8)
NEW = job("new", "mid", 2, gpu=8)
SMALL = job("small", "low", gpu=1)


@pytest.fixture
def world():
    """`new` has been promised the idle n2, and n1 once `old` has gone."""
    world = World(CLASSES, NODES, OLD, NEW, config=evicting())
    first, *rest = world.settle()
    assert (first.victims, [each.victims for each in rest]) == (["old-0"], [[]] * len(rest))
    return world


def test_the_idle_node_is_held_too_until_the_preemptor_binds(world):
    world.apply(terminating(OLD[1]), SMALL)
    assert world.cycle(after=1).binds == {}
    world.delete(OLD[1])
    assert world.cycle(after=1).started == ["new"]


def test_the_hold_outlives_a_restart():
    nominated = [pod | {"status": {"nominatedNodeName": at}} for pod, at in zip(NEW[1:], ("n1", "n2"), strict=True)]
    peer = job("a-peer", "mid", gpu=1)
    outcome = World(
        CLASSES,
        NODES,
        OLD[0],
        terminating(OLD[1]),
        NEW[0] | {"status": {"phase": "Inqueue"}},
        nominated,
        peer,
        config=evicting(),
    ).cycle()
    assert (outcome.binds, outcome.victims, outcome.nominated) == ({}, [], {"new-0": "n1", "new-1": "n2"})


def test_a_preemptor_whose_victims_were_not_evicted_before_a_restart_plans_again_before_others_start():
    nominated = [pod | {"status": {"nominatedNodeName": at}} for pod, at in zip(NEW[1:], ("n1", "n2"), strict=True)]
    outcome = World(
        CLASSES, NODES, OLD, NEW[0] | {"status": {"phase": "Inqueue"}}, nominated, SMALL, config=evicting()
    ).cycle()
    assert (outcome.binds, outcome.victims) == ({}, ["old-0"])


def test_a_restart_between_two_nominations_binds_no_part_of_the_gang():
    admitted, nominated = NEW[0] | {"status": {"phase": "Inqueue"}}, NEW[1] | {"status": {"nominatedNodeName": "n2"}}
    outcome = World(CLASSES, NODES, OLD, admitted, nominated, NEW[2], config=evicting()).cycle()
    assert (outcome.binds, outcome.victims) == ({}, ["old-0"])


def test_a_preemptor_that_had_lost_all_its_pods_stays_admitted_while_its_room_is_held():
    again = NEW[0] | {"status": {"phase": "Running"}}, NEW[1:]
    outcomes = World(CLASSES, NODES, OLD, again, config=evicting()).settle()
    assert (outcomes[0].victims, outcomes[0].phases["new"]) == (["old-0"], "Inqueue")
    assert not any(each.withdrawn for each in outcomes)


def test_deleting_the_preemptor_withdraws_its_victims_and_frees_its_room(world):
    world.delete(NEW)
    world.apply(SMALL)
    outcome = world.cycle()
    assert (outcome.withdrawn, outcome.binds) == (["old-0"], {"small-0": "n2"})


def test_a_preemptor_that_finds_room_elsewhere_reprieves_its_victims(world):
    world.apply(node("n3", gpu=8))
    outcome = world.cycle()
    assert (outcome.withdrawn, sorted(outcome.binds.values())) == (["old-0"], ["n2", "n3"])


def test_a_preemptor_that_can_no_longer_start_there_loses_its_nomination(world):
    world.apply(node("n2", gpu=8, spec={"unschedulable": True}))
    outcome = world.cycle()
    assert (outcome.withdrawn, outcome.cleared, outcome.nominated) == (["old-0"], ["new-0", "new-1"], {})


def test_a_job_that_could_preempt_the_preemptor_takes_its_room(world):
    world.apply(terminating(OLD[1]), job("urgent", "high", gpu=8))
    outcome = world.cycle()
    assert (outcome.binds, outcome.victims, outcome.cleared) == ({"urgent-0": "n2"}, [], ["new-0", "new-1"])


@pytest.mark.parametrize(
    "guarded",
    [{"labels": {"volcano.sh/preemptable": "false"}}, {"namespace": "kube-system"}],
    ids=["not preemptable", "by a plugin"],
)
def test_a_guarded_preemptor_keeps_its_room(guarded):
    world = World(CLASSES, NODES, OLD, job("new", "mid", 2, gpu=8, **guarded), config=evicting())
    assert world.settle()[0].victims == ["old-0"]
    world.apply(terminating(OLD[1]), job("urgent", "high", gpu=8))
    outcome = world.cycle()
    assert (outcome.binds, outcome.cleared) == ({}, [])


def test_a_stuck_victim_does_not_pin_the_preemptor_and_is_named(world):
    world.apply(terminating(OLD[1]), SMALL)
    assert world.settle()[-1].sleep_until <= NOW + 150
    outcome = world.cycle(after=151)
    assert (outcome.cleared, outcome.binds) == (["new-0", "new-1"], {"small-0": "n2"})
    assert "stuck, and not counted on to leave: default/old-0" in outcome.reasons["new"]


def test_after_a_refusal_another_victim_is_picked(world):
    world.apply(node("n3", gpu=8), job("other", "low", on="n3", gpu=8))
    world.cluster.apply(EvictionFailed("default/old-0", "", "denied", retry_at=NOW + 60))
    outcome = world.cycle()
    assert (outcome.victims, sorted(outcome.nominated.values())) == (["other-0"], ["n2", "n3"])


def test_the_first_refused_victim_is_replaced_at_once_although_others_have_gone_and_the_second_after_a_pause():
    group, *pods = job("old", "low", 8, min_member=0, on="n1", gpu=1)
    world = World(CLASSES, NODES[0], group, pods, job("new", "mid", gpu=2), config=evicting())
    gone, refused = world.settle()[0].victims
    world.apply(terminating(pods[int(gone[-1])]))
    world.cluster.apply(EvictionFailed(f"default/{refused}", "", "denied", retry_at=NOW + 3600))
    [other] = world.settle()[0].victims
    assert other not in (gone, refused)

    world.cluster.jobs["default/new"].note_victim(NOW)
    world.cluster.apply(EvictionFailed(f"default/{other}", "", "denied", retry_at=NOW + 3600))
    assert "pauses for 2m" in world.settle()[0].reasons["new"]


def test_a_refused_victim_is_left_alone_for_a_while(world):
    world.cluster.apply(EvictionFailed("default/old-0", "", "denied", retry_at=NOW + 30))
    assert "default/old-0 (its eviction was refused: denied)" in world.settle()[0].reasons["new"]
    assert world.cycle(after=30).victims == ["old-0"]


def test_a_victim_that_has_resisted_once_is_flagged_when_it_is_picked_again(world):
    world.cluster.apply(EvictionFailed("default/old-0", "", "denied", retry_at=NOW))
    assert [each.has_resisted for each in world.cycle().evictions[0].victims] == [True]


def test_a_preemptor_whose_bind_was_refused_does_not_evict_again_at_every_retry(world):
    world.delete(OLD)
    world.settle()
    for name in ("new-0", "new-1"):
        world.cluster.apply(BindRefused(f"default/{name}", "", "denied", retry_at=NOW + 2))
    world.apply(OLD)
    outcome = world.cycle(after=2)
    assert outcome.victims == []
    assert outcome.reasons["new"].endswith("a bind of its was refused lately, and might be again")
    assert world.cycle(after=600).victims == ["old-0"]


def test_a_budgets_refusal_of_a_release_does_not_shield_from_preemption():
    broken = job("old", "low", min_member=2, on="n1", gpu=8, meta=CONTROLLED)
    world = World(CLASSES, NODES[0], broken, config=evicting(evictions={"releaseBrokenGangsAfter": "1s"}))
    world.settle()
    assert world.cycle(after=1).victims == ["old-0"]
    world.cluster.apply(EvictionFailed("default/old-0", "", "over budget", retry_at=NOW + 360))
    world.apply(job("new", "mid", gpu=8))
    assert [each.action for each in world.cycle().evictions] == ["preempt"]


def test_a_preemptor_does_not_pass_its_queues_limit_while_its_victim_is_only_queued():
    world = World(CLASSES, NODES, queue(capability=quantities(gpu=8)), OLD, job("new", "mid", gpu=8), config=evicting())
    outcomes = world.settle()
    assert outcomes[0].victims == ["old-0"]
    assert not any(each.binds for each in outcomes)
    world.apply(terminating(OLD[1]))
    assert world.cycle().binds == {"new-0": "n2"}


def test_once_one_pod_of_a_whole_job_has_gone_the_rest_are_not_withdrawn():
    pair, new = job("pair", "low", 2, on=["n1", "n2"], gpu=8), job("new", "mid", gpu=8)
    world = World(CLASSES, NODES, pair, new, config=evicting())
    assert world.cycle().victims == ["pair-0", "pair-1"]
    world.apply(terminating(pair[1]))
    world.delete(new)
    assert world.cycle().withdrawn == []


def test_a_victim_that_finishes_by_itself_spends_no_budget(world):
    world.apply(OLD[1] | {"status": {"phase": "Succeeded"}})
    assert world.cycle().started == ["new"]
    assert world.cluster.evictions.spent(NOW) == 0


class TestTheBrake:
    def test_switched_off_it_withdraws_what_is_queued_and_leaves_binding_alone(self, world):
        world.reconfigure(evicting(evictions={"preempt": False}))
        world.apply(SMALL)
        outcome = world.cycle()
        assert (outcome.withdrawn, outcome.victims, outcome.started) == (["old-0"], [], ["small"])
        assert outcome.reasons["new"].endswith("; preempt: its evictions are off")

    def test_an_action_that_is_dropped_from_the_configuration_has_its_victims_withdrawn(self, world):
        world.reconfigure(evicting(actions="allocate"))
        assert world.cycle().withdrawn == ["old-0"]

    def test_on_report_it_says_once_what_would_go_and_holds_nothing(self):
        world = World(CLASSES, NODES, OLD, NEW, config=evicting(evictions={"preempt": "report"}))
        first, *rest = world.settle()
        assert [each.pod.name for each in first.reported[0].victims] == ["old-0"]
        assert (first.victims, first.nominated, [each.reported for each in rest]) == ([], {}, [[]])
        assert first.reasons["new"].endswith("; preempt: would evict 1 pod, but its evictions are only reported")

    def test_on_report_nobody_is_promised_what_the_reported_victims_would_leave_over(self):
        preemptors = [job(name, "mid", gpu=4) for name in "ab"]
        outcome = World(CLASSES, NODES[0], OLD, preemptors, config=evicting(evictions={"preempt": "report"})).cycle()
        assert (len(outcome.reported), outcome.nominated) == (1, {})

    def test_a_spent_budget_stops_evictions_for_an_hour_even_across_a_reload(self, world):
        world.delete(OLD, NEW)
        world.reconfigure(evicting(evictions={"hourlyBudget": 1}))
        world.apply(job("second", "low", on="n1", gpu=8), NEW)
        assert world.cycle(after=10).reasons["new"].endswith("would evict 1 pod, but 1 of the hourly 1 are spent")
        assert world.cycle(after=3600).victims == ["second-0"]
