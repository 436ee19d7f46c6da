"""A cycle costs what changed. These count work, since a clock would make them flaky."""

import cProfile
from dataclasses import replace
from math import inf

import pytest

from lahar.scheduler.model import need, pending_pods
from testbed.builders import apart, gang, node, pod, pod_term, spread, within
from tests.scheduler.harness import World, plan
from tests.scheduler.topology.scenes import aware, racks


@pytest.fixture
def world():
    """300 nodes, and 50 gangs of 10 sizes that are too large for any of them."""
    world = World([node(f"n{i:03}", gpu=8) for i in range(300)], [gang(f"g{i}", 2, gpu=9 + i % 10) for i in range(50)])
    world.settle()
    return world


def test_the_jobs_of_a_class_share_one_search():
    world = World(
        node("n1", gpu=8),
        [gang(f"g{i}", 2, gpu=8) for i in range(50)],
        config={"actions": "allocate", "tiers": [{"plugins": [{"name": "gang"}]}]},
    )
    assert len(world.cycle().reasons) == 50
    assert world.scheduler.work.searches == 1


def test_a_cycle_in_which_nothing_happened_does_no_work(world):
    before = replace(world.scheduler.work)
    world.apply(node("n007", gpu=8))
    assert not world.cycle(after=1).jobs
    assert world.scheduler.work == before


def test_a_new_gang_is_the_only_one_searched_and_only_touched_nodes_are_scored_again(world):
    world.apply(gang("first", 1, gpu=1))
    world.settle()
    before = replace(world.scheduler.work)
    world.apply(pod("foreign", on="n200", cpu=1), gang("second", 1, gpu=1))
    assert world.cycle().started == ["second"]
    assert world.scheduler.work.searches - before.searches == 1
    assert world.scheduler.work.nodes_scored - before.nodes_scored == 2


def test_room_that_cannot_help_leads_to_no_search_and_room_that_can_does(world):
    before = world.scheduler.work.searches
    world.apply(node("small", gpu=4))
    world.cycle()
    assert world.scheduler.work.searches == before
    world.apply(node("large", gpu=18))
    assert world.cycle().started == ["g0"]


def test_the_audit_starts_a_job_whose_wake_up_was_missed_and_counts_it(world):
    eased = world.cluster.wakeups
    world.apply(node("large", gpu=18))
    world.cluster.wakeups = eased
    missed = world.cycle()
    assert missed.started == []
    assert world.cycle(after=missed.sleep_until - world.now).started == ["g0"]
    assert world.scheduler.work.audit_mismatches == 1


def test_with_nothing_waiting_no_further_cycle_is_asked_for():
    assert plan(node("n1"), gang("g", 2, cpu=1)).sleep_until == inf


def test_whatever_a_shape_holds_splits_it():
    specs = [
        {},
        {"nodeSelector": {"zone": "a"}},
        {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{}]}}}},
        {"tolerations": [{"operator": "Exists"}]},
        {"preemptionPolicy": "Never"},
        {"overhead": {"cpu": "1"}},
    ]
    pods = [pod(f"p{i}", "g", spec=spec) for i, spec in enumerate(specs)]
    pods.append(pod("resident", "g", meta={"ownerReferences": [{"kind": "DaemonSet", "controller": True}]}))
    pods.append(pod("guarded", "g", annotations={"volcano.sh/preemptable": "false"}))
    assert len({each.shape for each in World(pods).cluster.pods.values()}) == len(pods)


def test_labels_that_no_selector_reads_do_not_split_a_shape():
    world = World([pod(f"p{i}", "g", cpu=1, labels={"index": str(i)}) for i in range(3)])
    assert len({world.cluster.shape_of(each) for each in world.cluster.pods.values()}) == 1


@pytest.mark.parametrize("rule", [lambda job: apart(pod_term(job=job)), lambda job: spread("zone", job=job)])
def test_gangs_that_differ_only_in_whom_they_keep_away_from_share_their_scores(rule):
    gangs = [gang(f"g{i}", 4, gpu=1, labels={"job": f"g{i}"}, spec=rule(f"g{i}")) for i in range(30)]
    world = World([node(f"n{i:03}", gpu=8, labels={"zone": f"z{i % 4}"}) for i in range(300)], gangs)
    assert len(world.cycle().started) == 30
    assert world.scheduler.work.full_scorings == 1


def calls_in_cycles(size):
    """Python calls, which count whatever the work may be: in a cycle after nothing, and in one after a new gang."""
    nodes = [node(f"n{i:04}", gpu=8) for i in range(size)]
    running = [gang(f"runs-{i}", 2, gpu=1, on=f"n{i:04}") for i in range(size)]
    world = World(nodes, running, [gang(f"waits-{i}", 2, gpu=9 + i % 3) for i in range(size)], gang("first", 4, gpu=1))
    world.settle()
    counts = []
    for arrivals in ([], gang("new", 4, gpu=1)):
        world.apply(arrivals)
        with cProfile.Profile() as profile:
            list(world.scheduler.cycle(world.cluster, world.now))
        counts.append(sum(entry.callcount for entry in profile.getstats()))
    assert world.cluster.jobs["default/new"].ready() == 4
    return counts


def test_neither_an_idle_cycle_nor_a_new_gang_costs_the_size_of_the_cluster_or_of_the_backlog():
    for small, large in zip(calls_in_cycles(100), calls_in_cycles(600), strict=True):
        assert large < small + 100


def test_a_job_with_a_topology_grows_past_its_minimum_without_reading_all_its_pods_each_time(monkeypatch):
    read, occupied_by = [], need.occupied_by
    for module in (need, pending_pods):
        monkeypatch.setattr(module, "occupied_by", lambda pods: read.extend(pods) or occupied_by(pods))
    elastic = gang("g", 40, min_member=2, gpu=1, group_fields=within(1))
    assert len(plan(racks(a=5, b=5), elastic, config=aware("allocate")).binds) == 40
    assert len(read) <= 2 * 40
