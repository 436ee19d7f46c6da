import pytest

from lahar.cluster.events import BindRefused
from lahar.scheduler.config.loader import DEFAULT
from lahar.scheduler.status import EARLY_REWRITES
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


def pass_time(world, seconds):
    """Runs the cycles that the scheduler asks for in this time, and returns the statuses that they yield."""
    end, outcomes = world.now + seconds, world.settle()
    while (until := outcomes[-1].sleep_until) <= end:
        outcomes.append(world.cycle(after=max(until - world.now, 0)))
    world.now = end
    return [status for outcome in outcomes for status in outcome.jobs.values()]


def reasons_in(world):
    """The reason that each job and each pod that waits was last told."""
    groups, pods = world.shown(lambda status: status.reason), world.shown(lambda status: status.waiting)
    return {job: why for job, why in groups.items() if why}, {job: each for job, each in pods.items() if each}


def test_a_new_kind_of_reason_is_told_at_once():
    world = World(node("n1", gpu=8), gang("g", 1, min_member=3, gpu=9))
    world.settle()
    world.apply(pod("g-1", "g", gpu=9))
    assert "has 2" in world.cycle(after=1).reasons["g"]
    world.apply(pod("g-2", "g", gpu=9))
    assert "at most 8 free" in world.cycle(after=1).reasons["g"]


@pytest.mark.parametrize("classes", [1, 40], ids=["asleep", "screened out"])
@pytest.mark.parametrize("change", ["a job is deleted", "a job starts", "a node comes", "a node is cordoned"])
def test_seconds_after_a_change_every_reason_is_the_one_that_a_new_scheduler_would_give(change, classes):
    nodes, running = [node(f"n{i}", gpu=8) for i in range(4)], [gang(f"r{i}", 1, on=f"n{i}", gpu=8) for i in range(3)]
    world = World(nodes, running, [gang(f"g{i}", 4, gpu=8, cpu=f"{i + 1}m") for i in range(classes)])
    pass_time(world, 10)
    before = reasons_in(world)
    if change == "a job is deleted":
        world.delete(running[:2])
    else:
        made = {"a job starts": gang("new", 1, gpu=1), "a node comes": node("n4", gpu=8)}
        world.apply(made.get(change, node("n3", gpu=8, spec={"unschedulable": True})))
    pass_time(world, 3)
    told = reasons_in(world)
    world.reconfigure(DEFAULT)
    world.settle()
    assert before != told == reasons_in(world)


def churn(world, seconds):
    """Changes the number of nodes in every second, and returns how many groups and pods are rewritten."""
    shown, writes = world.shown(lambda status: status), 0
    for second in range(seconds):
        world.apply(node(f"small-{second}", cpu="1m"))
        for status in pass_time(world, 1):
            old, shown[status.name] = shown[status.name], status
            writes += (status.reason != old.reason) + len(set(status.waiting) - set(old.waiting))
    return writes


def test_constant_change_costs_a_backlog_one_rewrite_a_minute_and_the_allowance():
    world = World(node("n1", gpu=8), [gang(f"g{i}", 2, gpu=9) for i in range(200)])
    world.settle()
    assert churn(world, 121) <= 2 * 600 + 3 * EARLY_REWRITES
    pass_time(world, 62)
    groups, pods = reasons_in(world)
    [reason] = {*groups.values(), *(why for each in pods.values() for _, why in each)}
    assert "122 nodes" in str(reason)


def test_a_large_gang_has_its_group_kept_current_and_leaves_the_allowance_to_others():
    world = World(node("n1", gpu=8), gang("large", 400, gpu=9), gang("small", 2, gpu=9))
    world.settle()
    assert churn(world, 20) < 50
    pass_time(world, 4)
    groups, pods = reasons_in(world)
    assert all("21 nodes" in str(why) for why in (groups["large"], groups["small"], pods["small"][0][1]))
    pass_time(world, 40)
    assert "21 nodes" in str(reasons_in(world)[1]["large"][0][1])


def test_audits_of_a_long_backlog_rest_for_as_long_as_they_have_worked():
    nodes = [node(f"n{i}", gpu=8) for i in range(2)]
    world = World(nodes, [gang(f"g{i}", 3, gpu=8, cpu=f"{i + 1}m") for i in range(400)])
    world.settle()
    before = world.scheduler.work.searches
    churn(world, 12)
    assert 2 * 400 <= world.scheduler.work.searches - before <= 4 * 400


def test_once_all_is_told_only_the_audit_of_each_minute_is_left():
    world = World(node("n1", gpu=8), gang("g", 2, gpu=9))
    world.settle()
    churn(world, 3)
    pass_time(world, 5)
    assert world.cycle().sleep_until > world.now + 50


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
