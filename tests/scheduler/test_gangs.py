import pytest

from testbed.builders import gang, group, near, node, pod, pod_term, priority_class
from tests.scheduler.harness import World, config, plan


def test_a_gang_that_fits_starts_whole():
    outcome = plan(node("n1", gpu=8), node("n2", gpu=8), gang("train", 2, gpu=8))
    assert outcome.binds == {"train-0": "n1", "train-1": "n2"}
    assert outcome.phases == {"train": "Inqueue"}


def test_a_gang_that_does_not_fit_gets_numbers_and_holds_nothing():
    nodes = node("n1", gpu=8), node("n2", gpu=4), node("n3", gpu=8, spec={"unschedulable": True})
    outcome = plan(nodes, gang("large", 2, gpu=6), gang("small", 1, gpu=8))
    assert outcome.binds == {"small-0": "n1"}
    assert outcome.reasons["large"] == (
        "NoNodeFits: 2 of 3 nodes short of nvidia.com/gpu (needs 6, at most 4 free), 1 cordoned; 1 of 2 pods fit"
    )


def test_with_no_node_at_all_the_reason_says_so():
    assert plan(gang("g", 1, cpu=1)).reasons == {"g": "NoNodeFits: there is no node for a pod (1 cpu)"}


def test_without_the_gang_plugin_pods_start_one_by_one():
    assert len(plan(node("n1", gpu=8), gang("g", 3, gpu=4), config=config(["predicates"])).binds) == 2


def test_past_their_minimums_jobs_grow_a_pod_at_a_time():
    outcome = plan(node("n1", gpu=6), gang("a", 6, min_member=2, gpu=1), gang("b", 6, min_member=1, gpu=1))
    assert sorted(outcome.binds) == ["a-0", "a-1", "a-2", "b-0", "b-1", "b-2"]


def test_pods_go_by_priority_and_then_by_index():
    pods = [pod(f"job-worker-{i}", "g", gpu=1) for i in (10, 9, 2)]
    urgent = pod("job-worker-99", "g", gpu=1, annotations={"volcano.sh/task-priority": "5"})
    assert list(plan(node("n1", gpu=3), group("g"), pods, urgent).binds) == [f"job-worker-{i}" for i in (99, 2, 9)]


def test_a_role_minimum_is_met_before_spare_pods_take_the_room():
    hands = [pod(f"hand-{i}", "g", role="hand", gpu=1) for i in range(3)]
    job = group("g", 2, minTaskMember={"lead": 1, "hand": 1}), hands, pod("lead", "g", role="lead", gpu=1)
    assert sorted(plan(node("n1", gpu=2), job).binds) == ["hand-0", "lead"]


def test_role_minimums_beyond_min_member_are_ignored():
    job = group("g", 1, minTaskMember={"hand": 2}), pod("hand", "g", role="hand", gpu=1)
    assert plan(node("n1", gpu=2), job).binds == {"hand": "n1"}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({}, "needs 3 pods and has 2"),
        ({"minMember": 2, "minTaskMember": {"lead": 1}}, "needs 1 pod of role lead and has 0"),
    ],
)
def test_a_gang_without_enough_pods_says_how_many_it_has(spec, message):
    outcome = plan(node("n1"), gang("g", 2, min_member=3, cpu=1, group_fields=spec))
    assert outcome.reasons == {"g": f"NotEnoughPods: {message}, not counting failed or deleted ones"}


def test_succeeded_pods_count_towards_the_minimum():
    done = pod("done", "g", on="n1", gpu=8, status={"phase": "Succeeded"})
    assert plan(node("n1", gpu=8), group("g", 2, phase="Running"), done, pod("next", "g", gpu=8)).binds == {
        "next": "n1"
    }


def test_when_the_listed_order_fails_the_hardest_pod_goes_first():
    job = group("g", 2), pod("a-small", "g", cpu=1, gpu=2), pod("b-large", "g", cpu=1, gpu=8)
    assert plan(node("n1", gpu=8), node("n2", gpu=4, cpu=8), job).binds == {"a-small": "n2", "b-large": "n1"}


def test_a_large_pod_that_the_minimum_can_do_without_does_not_crowd_out_the_small_ones():
    job = group("g", 2), pod("a-large", "g", gpu=4), pod("b", "g", gpu=1), pod("c", "g", gpu=1)
    assert sorted(plan(node("n1", gpu=4), job).binds) == ["b", "c"]


def test_a_pod_may_need_the_company_of_one_that_is_listed_after_it():
    follower = pod("a-follower", "g", cpu=1, spec=near(pod_term(app="lead")))
    job = group("g", 2), follower, pod("b-lead", "g", cpu=1, labels={"app": "lead"})
    assert plan(node("n1"), node("n2"), job).binds == {"a-follower": "n1", "b-lead": "n1"}


@pytest.mark.parametrize(("slots", "bound"), [(1, 0), (2, 2)])
def test_a_best_effort_member_starts_with_its_gang_or_keeps_it_waiting(slots, bound):
    job = group("g", 2), pod("worker", "g", cpu=1), pod("launcher", "g")
    assert len(plan(node("n1", pods=slots), job).binds) == bound


def test_best_effort_pods_are_left_to_backfill():
    outcome = plan(node("n1"), gang("g", 2), config=config(["gang"], actions="enqueue, allocate"))
    assert outcome.reasons == {"g": "NotTried: it needs the `backfill` action, which is not in the configuration"}
    assert len(plan(node("n1"), gang("g", 2)).binds) == 2


class TestAGangThatLostAMember:
    @pytest.fixture
    def members(self):
        return gang("z-broken", 2, on=["n1", "n2"], gpu=8)

    @pytest.fixture
    def world(self, members):
        world = World(
            node("n1", gpu=8), node("n2", gpu=8), members, gang("a-next", 1, gpu=8), priority_class("high", 9)
        )
        world.settle()
        world.delete(members[-1])
        return world

    def test_is_made_whole_before_others_start(self, world):
        world.apply(pod("z-broken-1", "z-broken", gpu=8))
        assert world.cycle().binds == {"z-broken-1": "n2"}

    def test_keeps_the_node_while_the_replacement_is_being_created(self, world):
        outcome = world.cycle()
        assert outcome.binds == {}
        assert outcome.phases["z-broken"] == "Unknown"
        world.apply(pod("z-broken-1", "z-broken", gpu=8))
        assert world.cycle(after=2).binds == {"z-broken-1": "n2"}

    def test_does_not_keep_it_for_long(self, world):
        wake = world.next_wake()
        assert world.cycle(after=wake - world.now).binds == {"a-next-0": "n2"}

    def test_does_not_keep_it_from_a_higher_priority(self, world):
        world.apply(gang("urgent", 1, gpu=8, group_fields={"priorityClassName": "high"}))
        assert world.cycle().binds == {"urgent-0": "n2"}


class TestRoomThatIsBeingFreed:
    @pytest.fixture
    def leaving(self):
        return pod("old", on="n2", gpu=8, meta={"deletionTimestamp": "2026-01-01T12:00:30Z"})

    @pytest.fixture
    def world(self, leaving):
        return World(node("n1", gpu=8), node("n2", gpu=8), leaving, gang("a-gang", 2, gpu=8), gang("b-small", 1, gpu=1))

    def test_is_promised_to_the_gang_along_with_the_idle_room_it_needs(self, world, leaving):
        outcome = world.cycle()
        assert (outcome.binds, outcome.nominated) == ({}, {"a-gang-0": "n1", "a-gang-1": "n2"})
        assert outcome.reasons["a-gang"] == "WaitingForRoom: room for 2 pods is being freed by 1 terminating pod"
        world.delete(leaving)
        assert world.cycle().started == ["a-gang"]

    def test_is_not_counted_on_long_after_the_deletion_deadline(self, world):
        world.settle()
        assert world.cycle(after=151).started == ["b-small"]

    def test_is_not_counted_on_where_the_node_is_not_ready(self, world):
        world.apply(node("n2", gpu=8, ready=False))
        assert world.cycle().started == ["b-small"]


def test_a_gang_that_must_share_a_zone_is_not_led_into_one_that_is_too_small():
    nodes = (
        node("big", gpu=8, cpu=96, labels={"zone": "a"}),
        [node(f"n{i}", gpu=8, labels={"zone": "b"}) for i in range(2)],
    )
    together = gang("g", 2, cpu=8, gpu=8, labels={"app": "g"}, spec=near(pod_term("zone", app="g")))
    assert plan(nodes, together).binds == {"g-0": "n0", "g-1": "n1"}
