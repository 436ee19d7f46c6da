import pytest

from lahar.cluster.events import BindRefused
from testbed.builders import gang, group, node, pod
from tests.scheduler.harness import World, plan


@pytest.mark.parametrize(
    ("before", "pods", "after"),
    [
        ("Inqueue", ["Running", "Bound"], "Running"),
        ("Inqueue", ["Bound"], "Inqueue"),
        ("Running", ["Running", "Succeeded"], "Running"),
        ("Running", ["Running", "Failed"], "Unknown"),
        ("Running", ["Running"], "Unknown"),
        ("Unknown", ["Running", "Running"], "Running"),
        ("Running", ["Succeeded", "Failed"], "Completed"),
        ("Running", [], "Pending"),
        ("Completed", [], "Completed"),
    ],
)
def test_the_phase_of_a_gang_of_two_follows_its_pods(before, pods, after):
    pods = [
        pod(f"p{i}", "g", on="n1", status={"phase": phase.replace("Bound", "Pending")}) for i, phase in enumerate(pods)
    ]
    assert plan(node("n1"), group("g", 2, phase=before), pods).phases == {"g": after}


@pytest.mark.parametrize("ending", ["Failed", "Succeeded"])
def test_a_gang_whose_pods_end_because_they_were_deleted_has_not_completed(ending):
    deleted = {"deletionTimestamp": "2026-01-01T12:00:30Z"}
    assert plan(node("n1"), gang("g", 2, on="n1", meta=deleted, status={"phase": ending})).phases == {"g": "Pending"}


def test_a_stale_phase_from_the_watch_does_not_undo_admission():
    world = World(node("n1", gpu=8), group("g", minResources={"nvidia.com/gpu": "8"}))
    world.settle()
    world.apply(group("g", minResources={"nvidia.com/gpu": "8"}), group("next", minResources={"nvidia.com/gpu": "8"}))
    assert world.cycle().phases == {"next": "Pending"}


def test_a_group_made_again_under_its_name_must_be_admitted_again():
    world = World(node("n1", gpu=8), group("g", meta={"uid": "first"}))
    world.settle()
    world.apply(group("g", meta={"uid": "second"}, minResources={"nvidia.com/gpu": "99"}))
    assert world.cycle().phases == {"g": "Pending"}


def test_a_cycle_reports_only_what_changed():
    world = World(node("n1", gpu=8), gang("waits", 1, gpu=9), gang("runs", 1, on="n1", gpu=1))
    world.settle()
    world.apply(gang("new", 1, cpu=1))
    assert world.cycle().phases == {"new": "Inqueue"}


def test_new_numbers_are_told_after_a_minute_and_a_new_kind_of_reason_at_once():
    world = World(node("n1", gpu=8), gang("g", 1, min_member=3, gpu=9))
    world.settle()
    world.apply(pod("g-1", "g", gpu=9))
    assert "has 2" in world.cycle(after=1).reasons["g"]

    world.apply(pod("g-2", "g", gpu=9))
    assert "at most 8 free" in world.cycle(after=1).reasons["g"]
    world.apply(pod("other", on="n1", gpu=3))
    assert world.cycle(after=1).reasons == {}
    assert "at most 5 free" in world.cycle(after=130).reasons["g"]


def test_the_pods_that_still_wait_are_not_reworded_each_time_one_of_them_starts():
    world = World(node("n1", gpu=1), gang("g", 5, min_member=1, gpu=1))
    before = world.settle()[0].reasons["g"]
    world.apply(node("n2", gpu=1))
    outcome = world.cycle(after=1)
    assert (outcome.binds, outcome.reasons["g"]) == ({"g-1": "n2"}, before)
    assert "2 of 2 nodes" in world.cycle(after=60).reasons["g"]


class TestABindThatFailed:
    @pytest.fixture
    def world(self):
        world = World(node("n1", gpu=8), gang("g", 2, gpu=4, meta={"uid": "uid"}))
        world.settle()
        return world

    def test_waits_with_the_error_and_is_then_tried_again(self, world):
        world.cluster.apply(BindRefused("default/g-1", "uid", "denied", retry_at=world.now + 5))
        outcome = world.settle()[0]
        assert outcome.reasons == {
            "g": "BindFailed: pod g-1: could not be bound to n1, and will be tried again: denied"
        }
        assert outcome.sleep_until == world.now + 5
        assert world.cycle(after=5).binds == {"g-1": "n1"}

    def test_is_tried_on_another_node_first(self, world):
        world.apply(node("n2", gpu=4, cpu=1))
        world.cluster.apply(BindRefused("default/g-1", "uid", "denied", retry_at=world.now))
        assert world.cycle().binds == {"g-1": "n2"}

    def test_is_not_taken_back_from_a_newer_pod_of_that_name(self, world):
        world.cluster.apply(BindRefused("default/g-1", "older", "denied", retry_at=0))
        assert world.cycle().binds == {}

    def test_is_not_assumed_because_the_pod_still_looks_pending(self, world):
        world.apply(pod("g-1", "g", gpu=4, meta={"uid": "uid"}, labels={"new": "label"}))
        assert world.cycle().binds == {}
