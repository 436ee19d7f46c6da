"""Subgroups start whole, each in its own domain."""

import re

import pytest

from testbed.builders import HOSTNAME, apart, gang, group, node, pod, pod_term, quantities, queue, within
from tests.scheduler.evicting import terminating
from tests.scheduler.harness import World, config, plan
from tests.scheduler.topology.scenes import aware, racks, racks_of, replicated

NODES = [node(f"n{i}", gpu=8) for i in range(5)]


def test_without_hypernodes_a_job_grows_by_whole_subgroups_in_order_of_number():
    outcome = plan(NODES, replicated("g", 11, 2, needed=1))
    assert sorted(outcome.binds) == ["g-0-0", "g-0-1", "g-1-0", "g-1-1"]
    assert outcome.reasons["g"].endswith("; 1 of 2 pods fit")


def test_without_gang_subgroups_are_no_gangs():
    assert len(plan(NODES, replicated("g", 3, 2), config=config(["predicates"])).binds) == 5


def test_min_member_is_made_up_of_whole_subgroups_and_then_of_single_pods():
    job = [*replicated("g", 3, 2, needed=0, min_member=3), pod("launcher", "g", gpu=8)]
    assert sorted(plan(NODES[:3], job).binds) == ["g-0-0", "g-0-1", "launcher"]
    assert plan(NODES[:3], job[:-1]).binds == {}
    assert len(plan(NODES[:4], job[:-1]).binds) == 4


def test_a_subgroup_that_cannot_be_placed_is_passed_over():
    for obstacle in ({"nodeSelector": {"no": "such"}}, apart(pod_term(app="everywhere"))):
        job = replicated("g", 2, 2, needed=1)
        job[2]["spec"] |= obstacle
        others = gang("others", 5, on=[each["metadata"]["name"] for each in NODES], labels={"app": "everywhere"})
        assert sorted(plan(NODES, others, job).binds) == ["g-1-0", "g-1-1"]


def test_a_queue_with_room_for_part_of_a_subgroup_gets_none_of_it():
    outcome = plan(NODES, queue(capability=quantities(gpu=24)), replicated("g", 2, 2, needed=1))
    assert (len(outcome.binds), outcome.reasons["g"].split(":")[0]) == (2, "QueueLimit")


def test_a_subgroup_that_lacks_pods_waits_for_them_and_says_so():
    *required, _ = replicated("f", 2, 2)
    *optional, last = replicated("g", 2, 2, needed=1)
    world = World(NODES, required, optional)
    world.settle()
    assert world.shown(lambda job: str(job.reason)) == {
        "f": "needs 4 pods and has 3, not counting failed or deleted ones",
        "g": "subgroup replica/1 needs 2 pods and has 1, not counting failed or deleted ones",
    }
    world.apply(last, required[0] | {"spec": required[0]["spec"] | {"minMember": 1}})
    outcome = world.cycle()
    assert sorted(outcome.binds) == ["g-1-0", "g-1-1"]
    assert outcome.reasons["f"] == "NotEnoughPods: needs 2 subgroups of 2 pods under its policy replica, and has 1"


def test_each_subgroup_gets_a_rack_of_the_one_row_that_holds_them_all():
    job = replicated("g", 2, 2, each_within="rack", **within("row"))
    binds = plan(racks(a=3, b=1, c=3, d=2), job, config=aware()).binds
    assert (racks_of(binds, "g-0"), racks_of(binds, "g-1")) == ("dd", "cc")


def test_the_reason_names_the_subgroup_that_finds_no_rack():
    job = replicated("g", 2, 2, each_within="rack", **within("row"))
    assert plan(racks(a=3, b=1, c=2), job, config=aware("allocate")).reasons["g"].split("; ")[:2] == [
        "NoNodeFits: the job must fit one domain of tier 2 (row): the best, row-1, holds 3 of its 4 pods,"
        " and the whole cluster would do",
        "subgroup replica/1 must fit one domain of tier 1 (rack): the best, a, holds 1 of its 2 pods,"
        " and tier 2 (row) would do",
    ]


def test_the_best_rack_is_one_of_the_best_row_even_if_all_are_full():
    taken = gang("taken", 5, on=["a1", "c1", "c2", "d1", "d2"], gpu=8)
    job = replicated("g", 2, 2, each_within=1, **within(2))
    reason = plan(racks(a=1, c=2, d=2), taken, job, config=aware("allocate")).reasons["g"]
    assert re.findall(r"the best, (\S+),", reason) == ["row-2", "c"]
    assert reason.endswith("3 of 5 nodes outside c, 2 short of nvidia.com/gpu (needs 8, none free)")


def test_a_subgroup_whose_rack_is_full_does_not_hold_up_the_others():
    job = replicated("g", 3, 2, needed=1, each_within=1, on=["a1", "a2", "b1"])
    assert racks_of(plan(racks(a=2, b=1, c=2), job, config=aware()).binds) == "cc"


def test_a_pod_that_only_one_node_takes_goes_ahead_of_the_subgroups():
    launcher = pod("launcher", "g", gpu=8, spec={"nodeSelector": {"kubernetes.io/hostname": "a1"}})
    job = [*replicated("g", 1, 2, each_within=1, min_member=3), launcher]
    assert racks_of(plan(racks(a=2, b=3), job, config=aware()).binds) == "abb"


def test_a_changed_policy_divides_the_pods_anew():
    world = World(NODES[:3], replicated("g", 2, 2))
    assert world.cycle().binds == {}
    world.apply(group("g", 1))
    assert len(world.cycle().binds) == 3


@pytest.mark.parametrize(
    ("needed", "nominated", "promised"),
    [(1, ["g-0-0", "g-0-1"], ["g-0-0", "g-0-1"]), (0, ["g-1-0"], []), (2, ["g-0-0", "g-0-1"], [])],
    ids=["whole", "part of a subgroup", "too few subgroups"],
)
def test_a_hold_found_at_a_restart_counts_only_if_its_subgroups_would_be_whole(needed, nominated, promised):
    job = replicated("g", 2, 2, needed=needed, gpu=4, min_member=1, phase="Inqueue")
    for each in job[1:]:
        each["status"] |= {"nominatedNodeName": "n0"} if each["metadata"]["name"] in nominated else {}
    leaving = terminating(pod("leaving", on="n0", gpu=8))
    assert sorted(plan(NODES[0], leaving, job, config=config(["gang"], actions="backfill")).nominated) == promised


def test_a_further_pod_is_not_bound_ahead_of_its_subgroup_s_promised_ones():
    job = [*replicated("g", 2, 1, needed=1, on=["n0"]), pod("g-1-9", "g", labels={"replica": "1"}, cpu=1)]
    job += [pod("g-1-8", "g", labels={"replica": "1"}, gpu=8)]
    job[0]["spec"]["subGroupPolicy"][0] |= {"subGroupSize": 2, "minSubGroups": 0}
    leaving = [terminating(pod(f"leaving-{i}", on=f"n{i}", gpu=8)) for i in (1, 2)]
    outcome = plan(NODES[:3], leaving, job)
    assert (outcome.binds, sorted(outcome.nominated)) == ({}, ["g-1-0", "g-1-8"])


def test_many_subgroups_that_lack_a_neighbour_do_not_hide_the_one_that_has_its_own():
    def beside(cache):
        return {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [pod_term(HOSTNAME, cache=cache)]}}

    policy = {"name": "shard", "matchLabelKeys": ["shard"], "subGroupSize": 2, "minSubGroups": 1}
    pods = [
        pod(f"g-{shard}-{i}", "g", gpu=1, labels={"shard": shard}, spec={"affinity": beside(shard)})
        for shard in map(str, range(20))
        for i in range(2)
    ]
    cache = gang("cache", 1, on="a2", cpu=1, labels={"cache": "19"})
    outcome = plan(racks(a=2), cache, group("g", 2, subGroupPolicy=[policy]), pods, config=aware())
    assert outcome.binds == {"g-19-0": "a2", "g-19-1": "a2"}


def test_subgroups_that_each_fit_but_not_together_leave_nothing_placed():
    large, small = (replicated("g", 2, 2, each_within=1, gpu=gpus) for gpus in (8, 7))
    world = World(racks(a=2, b=1, c=1), large[:3], small[3:], config=aware("allocate"))
    assert world.cycle().reasons["g"].startswith("NoNodeFits")
    assert not world.cluster.nodes.used
