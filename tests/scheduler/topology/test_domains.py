"""Which domain a job gets, that it stays there, and what it is told when there is none."""

import pytest

from testbed.builders import apart, gang, group, hypernode, node, pod, pod_term, quantities, queue, within
from tests.scheduler.harness import World, plan
from tests.scheduler.topology.scenes import aware, racks, racks_of

ON_A_PORT = {"name": "main", "ports": [{"hostPort": 80}], "resources": {"requests": {"cpu": "1"}}}


def bound(name, size, tier, **fields):
    return gang(name, size, group_fields=within(tier), **{"gpu": 8} | fields)


@pytest.mark.parametrize(
    ("size", "tier", "expected"),
    [
        (2, 1, "cc"),
        (3, "row", "bbb"),
        (5, 1, ""),
        (5, 2, "aaaab"),
        (7, None, "aaaabbb"),
        (8, 2, ""),
        (9, None, "aaaabbbcc"),
        (9, 3, "aaaabbbcc"),
    ],
)
def test_the_tightest_domain_and_the_fewest_racks_in_it(size, tier, expected):
    places = racks_of(plan(racks(a=4, b=3, c=2, d=1), bound("g", size, tier), config=aware()).binds)
    assert places == expected


def test_of_racks_with_equal_room_the_fuller_is_taken_unless_the_score_is_off():
    scene = racks(a=2, b=3), gang("old", 1, on="b3", gpu=8, cpu=60), bound("g", 2, 1, cpu=1)
    assert racks_of(plan(scene, config=aware()).binds) == "bb"
    assert racks_of(plan(scene, config=aware(weight=0)).binds) == "aa"


def test_other_pods_go_to_the_rack_that_is_in_use():
    scene = racks(a=2, b=2), gang("old", 1, on="b1", gpu=8, cpu=60), gang("g", 1, cpu=1)
    assert plan(scene, config=aware()).binds == {"g-0": "b2"}
    assert plan(scene, config=aware(**{"hypernode.binpack.normal-pod.enable": False})).binds == {"g-0": "a1"}


def test_an_elastic_job_starts_where_it_can_grow_and_grows_no_further():
    outcome = plan(racks(a=1, b=3, c=2), bound("g", 5, 1, min_member=1), config=aware())
    assert racks_of(outcome.binds) == "bbb"
    assert outcome.reasons["g"].startswith("NoNodeFits: the job must stay in b, which holds 0 of 1 more, and tier 2")


def test_a_replaced_member_waits_for_its_rack_after_a_restart_and_is_no_twin_of_a_new_job():
    def broken(name, on):
        return [
            group(name, 2, phase="Running", **within(1)),
            pod(f"{name}-0", name, on=on, gpu=8),
            pod(f"{name}-1", name, gpu=8),
        ]

    squatter = gang("squatter", 1, on="a2", gpu=8)
    world = World(racks(a=2, b=2, c=2), broken("f", "a1"), broken("g", "b1"), squatter, config=aware())
    assert world.cycle().binds == {"g-1": "b2"}
    world.delete(squatter)
    assert world.cycle().binds == {"f-1": "a2"}


def test_pods_that_ask_for_nothing_keep_to_the_rack_too():
    job = gang("g", 3, min_member=1, group_fields=within(1))
    job[1] = pod("g-0", "g", on="b1")
    assert racks_of(plan(racks(a=2, b=2), job, config=aware()).binds) == "bb"


def test_a_rack_that_only_seems_to_have_room_is_passed_over():
    shy = {"labels": {"app": "shy"}, "spec": apart(pod_term(app="loud"))}
    scene = racks(a=2, b=3), gang("loud", 1, on="a1", labels={"app": "loud"}), bound("g", 2, 1, **shy)
    assert racks_of(plan(scene, config=aware()).binds) == "bb"


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        (
            bound("g", 4, "rack"),
            "NoNodeFits: the job must fit one domain of tier 1 (rack): the best, b, holds 3 of its 4 pods, and tier 2"
            " (row) would do; 3 of 6 nodes short of nvidia.com/gpu (needs 8, none free), 3 outside b",
        ),
        (bound("g", 1, "rakc"), "NoDomain: no tier of the network is named 'rakc': the tiers are rack, row"),
        (bound("g", 1, 0), "NoDomain: no domain of tier 0 or below exists"),
        (
            bound("g", 3, 1, on=["a1", "b1", None]),
            "NoDomain: no domain of tier 1 (rack) or below has the 2 nodes on which the job runs",
        ),
    ],
)
def test_the_reason_has_the_numbers(job, reason):
    outcome = plan(racks(a=2, b=3, c=1), job, config=aware("allocate"))
    assert (outcome.binds, outcome.reasons) == ({}, {"g": reason})


@pytest.mark.parametrize(
    "pods",
    [
        [pod(f"p{i}", "g", gpu=8) for i in range(3)],
        [pod(f"p{i}", "g", gpu=8, cpu=1 + (i == 0)) for i in range(3)],
        [pod(f"p{i}", "g", gpu=1, labels={"app": "x"}, spec=apart(pod_term(app="x"))) for i in range(3)],
        [pod(f"p{i}", "g", spec={"containers": [ON_A_PORT]}) for i in range(3)],
    ],
    ids=["equal", "with a larger leader", "kept apart", "on one host port"],
)
def test_a_gang_that_no_rack_holds_sleeps_until_the_network_changes(pods):
    world = World(racks(a=2, b=2), group("g", 3, **within(1)), pods, config=aware("allocate"))
    world.settle()
    searches = world.scheduler.work.searches
    world.apply(gang("other", 1, cpu=1))
    assert (world.cycle().started, world.scheduler.work.searches) == (["other"], searches + 1)
    world.apply(hypernode("a", 1, nodes=["a1", "a2", "b1"]))
    assert world.cycle().started == ["g"]


def test_no_room_is_kept_from_borrowers_for_a_gang_that_no_rack_could_hold():
    def started(size):
        greedy = gang("greedy", 1, queue="small", gpu=8), gang("first", 2, queue="small", on=["a1", "b1"], gpu=8)
        waiting = bound("g", size, 1, queue="large")
        scene = racks(a=2, b=2), queue("small"), queue("large", weight=9), greedy, waiting
        return plan(scene, config=aware("allocate")).started

    assert (started(2), started(3)) == ([], ["greedy"])


def test_a_job_without_pods_is_let_past_a_stuck_one_only_if_a_rack_has_room():
    def phase(tier):
        stuck = gang("stuck", 1, gpu=9, group_fields={"phase": "Inqueue", "minResources": quantities(gpu=32)})
        unborn = group("g", 3, minResources=quantities(gpu=24), **within(tier))
        return plan(racks(a=2, b=2), stuck, unborn, config=aware()).phases["g"]

    assert (phase(1), phase(2)) == ("Pending", "Inqueue")


def test_without_any_domain_tier_1_is_the_cluster_and_without_the_plugin_a_wish_is_ignored():
    nodes = node("a1", gpu=8), node("b1", gpu=8)
    assert plan(nodes, bound("g", 2, 1), config=aware()).started == ["g"]
    assert plan(nodes, bound("g", 2, None)).started == ["g"]
    assert (
        plan(bound("g", 2, 1), config=aware("allocate"))
        .reasons["g"]
        .endswith("no node for a pod (8 nvidia.com/gpu); 0 of 2 pods fit")
    )
