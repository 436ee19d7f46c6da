"""A preemptor clears one domain, and a victim's subgroups stay whole."""

import pytest

from lahar.framework.answers import Rejected
from lahar.plugin import Plugin
from testbed.builders import CONTROLLED, HOSTNAME, gang, group, hypernode, pod, pod_term, quantities, queue, within
from tests.scheduler.evicting import CLASSES, job, since
from tests.scheduler.harness import World, config, plan
from tests.scheduler.topology.scenes import PLUGIN, aware, racks, racks_of, replicated

LOW, HIGH = {"priorityClassName": "low"}, {"priorityClassName": "high"}


def running(priority="low", **minutes):
    """A job on each of these nodes, named after it."""
    return [job(name, priority, on=name, gpu=8, status=since(age)) for name, age in minutes.items()]


def preemptor(size, tier=1):
    return job("new", "high", size, gpu=8, group_fields=within(tier))


def decide(*manifests):
    return plan(CLASSES, manifests, config=aware())


@pytest.mark.parametrize(
    ("tier", "victims"), [("rack", ["c1", "c2"]), ("row", ["a1", "b1"]), (None, ["a1", "d1"])], ids=str
)
def test_the_cheapest_domain_is_cleared_and_not_the_cheapest_nodes(tier, victims):
    others = running(a1=1, a2=90, b1=3, b2=90, c1=20, c2=20, d1=2, d2=90)
    outcome = decide(racks(a=2, b=2, c=2, d=2), others, preemptor(2, tier))
    assert (outcome.victims, sorted(outcome.nominated.values())) == ([f"{name}-0" for name in victims], victims)


def test_priority_comes_before_jobs_stopped_and_that_before_work_lost():
    one_job = job("pair", "low", 2, on=["b1", "b2"], gpu=8, status=since(500))
    scene = racks(a=2, b=2, c=2), running(a1=1, a2=1), running("mid", c1=1), preemptor(2)
    assert decide(scene, one_job).victims == ["pair-0", "pair-1"]
    assert decide(scene, running(b1=9, b2=9)).victims == ["a1-0", "a2-0"]


def test_among_many_racks_the_cheapest_is_found_without_a_plan_in_each():
    names = "efghijklmnopqrstuvwx"
    ages = {f"{rack}{i}": 5 if rack == "s" else 1 + 20 * (i - 1) for rack in names for i in (1, 2, 3)}
    world = World(CLASSES, racks(**dict.fromkeys(names, 3)), running(**ages), preemptor(3), config=aware())
    assert racks_of(world.cycle().nominated) == "sss"
    assert world.scheduler.work.victims_evaluated < 3 * len(ages)


def test_nobody_is_evicted_if_every_rack_has_a_guarded_pod():
    guarded = [job(name, "low", on=name, gpu=8, labels={"volcano.sh/preemptable": "false"}) for name in ("a2", "b2")]
    outcome = decide(racks(a=2, b=2), running(a1=1, b1=1), guarded, preemptor(2))
    assert outcome.victims == []
    assert "may not evict default/a2-0 and 1 more (volcano.sh/preemptable is false)" in outcome.reasons["new"]


def test_racks_that_a_guard_rules_out_do_not_hide_the_one_that_can_be_cleared():
    names, guard = "efghijklmnopqrstuvwx", {"labels": {"volcano.sh/preemptable": "false"}}
    guarded = [job(f"{rack}2", "low", on=f"{rack}2", gpu=8, **guard) for rack in names[:-1]]
    cheap = running(**{f"{rack}1": 1 for rack in names})
    outcome = decide(racks(**dict.fromkeys(names, 2)), guarded, cheap, running(x2=500), preemptor(2))
    assert outcome.victims == ["x1-0", "x2-0"]


@pytest.mark.parametrize("is_guarded", [True, False])
def test_racks_whose_nodes_are_half_idle_are_ranked_too(is_guarded):
    names, guard = "efghijklmnopqrstuvwx", {"labels": {"volcano.sh/preemptable": "false"}} if is_guarded else {}
    dear = [job(rack, "low", on=f"{rack}1", gpu=4, status=since(500), **guard) for rack in names[:-1]]
    cheap = job("x", "low", on="x1", gpu=4, status=since(1))
    new = job("new", "high", 2, gpu=4, group_fields=within(1))
    assert decide(racks(**dict.fromkeys(names, 1)), dear, cheap, new).victims == ["x-0"]


def test_every_rack_is_tried_for_pods_that_need_a_neighbour_from_their_own_gang():
    names, guard = "efghijklmnopqrstuvwx", {"labels": {"volcano.sh/preemptable": "false"}}
    guarded = [job(rack, "low", on=f"{rack}1", gpu=8, **guard) for rack in names[:-1]]
    beside = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [pod_term(HOSTNAME, role="boss")]}}
    new = [
        group("new", 2, **HIGH, **within(1)),
        pod("new-0", "new", cpu=1, labels={"role": "boss"}),
        pod("new-1", "new", gpu=8, spec={"affinity": beside}),
    ]
    assert decide(racks(**dict.fromkeys(names, 1)), guarded, running(x1=1), new).victims == ["x1-0"]


@pytest.mark.parametrize(
    ("sizes", "parts"),
    [({"a": 5, "b": 4}, [(4, {}), (3, {}), (2, {})]), ({"a": 2, "b": 2}, [(2, {}), (1, {HOSTNAME: "a1"})])],
    ids=["by size", "by selector"],
)
def test_a_subgroup_leaves_the_cheapest_rack_to_one_that_has_no_other(sizes, parts):
    ages = {f"{rack}{i}": 1 if rack == "a" else 90 for rack, size in sizes.items() for i in range(1, size + 1)}
    policies = [
        {"name": f"p{i}", "matchLabelKeys": [f"p{i}"], "subGroupSize": size, "minSubGroups": 1, **within(1)}
        for i, (size, _) in enumerate(parts)
    ]
    pods = [
        pod(f"new-{i}-{j}", "new", gpu=8, labels={f"p{i}": "0"}, spec={"nodeSelector": selector})
        for i, (size, selector) in enumerate(parts)
        for j in range(size)
    ]
    outcome = decide(racks(**sizes), running(**ages), group("new", len(pods), subGroupPolicy=policies, **HIGH), pods)
    assert racks_of(outcome.nominated, "new-0") == "b" * parts[0][0]
    assert len(outcome.victims) == len(outcome.nominated) == len(pods)


def test_equal_subgroups_learn_only_once_that_no_rack_can_be_cleared():
    def victims_evaluated(replicas):
        guard = {"labels": {"volcano.sh/preemptable": "false"}}
        free = [job(rack, "low", on=f"{rack}1", gpu=4) for rack in "efghijkl"]
        guarded = [job(f"{rack}-kept", "low", on=f"{rack}1", gpu=4, **guard) for rack in "efghijkl"]
        new = replicated("new", replicas, 2, gpu=4, each_within=1, **HIGH)
        world = World(CLASSES, racks(**dict.fromkeys("efghijkl", 1)), free, guarded, new, config=aware())
        assert world.cycle().victims == []
        return world.scheduler.work.victims_evaluated

    assert 0 < victims_evaluated(6) <= victims_evaluated(2)


def test_a_pod_is_moved_only_if_its_own_rack_could_take_it_back():
    class Mover(Plugin):
        name = "mover"

        def begin(self, cluster):
            self.elsewhere = ~cluster.nodes.label_in(HOSTNAME, ["a1"])

        def shuffle(self, sweep):
            sweep.move(sweep.running_on(0)[0], Rejected(self.name), self.elsewhere)

    def victims(rack_size):
        elastic = gang("g", 2, min_member=1, on=["a1", "a2"], gpu=8, group_fields=within(1), meta=CONTROLLED)
        layout = config(["gang", "mover", PLUGIN], actions="shuffle")
        return plan(racks(a=rack_size, b=1), elastic, config=layout, plugins=[Mover]).victims

    assert (victims(2), victims(3)) == ([], ["g-0"])


def test_reclaim_clears_one_rack():
    theirs = [
        gang(name, 1, queue="theirs", on=name, gpu=8, status=since(age))
        for name, age in {"a1": 1, "a2": 9, "b1": 2, "b2": 3}.items()
    ]
    outcome = decide(racks(a=2, b=2), queue("theirs"), theirs, preemptor(2))
    assert (outcome.victims, outcome.evictions[0].action) == (["b1-0", "b2-0"], "reclaim")


def test_a_lost_member_s_room_is_made_in_its_own_rack():
    broken = group("new", 2, phase="Running", **HIGH, **within(1)), pod("old", "new", on="a1", gpu=8)
    outcome = decide(racks(a=2, b=2), running(a2=90, b1=1), broken, pod("again", "new", gpu=8))
    assert outcome.nominated == {"again": "a2"}


def test_a_job_without_pods_is_admitted_only_if_one_rack_could_be_cleared():
    def phase(*others):
        unborn = group("new", 2, minResources=quantities(gpu=16), **HIGH, **within(1))
        return decide(racks(a=2, b=2), others, unborn).phases["new"]

    assert phase(running(a1=1, b1=1), running("high", a2=1, b2=1)) == "Pending"
    assert phase(running(a1=1, a2=1), running("high", b1=1, b2=1)) == "Inqueue"


def test_a_hold_ends_when_its_nodes_no_longer_share_a_rack():
    world = World(CLASSES, racks(a=2, b=2), running(a1=1, a2=1, b1=9, b2=9), preemptor(2), config=aware())
    assert world.cycle().victims == ["a1-0", "a2-0"]
    world.apply(hypernode("a", 1, nodes=["a1"]))
    outcome = world.cycle()
    assert (outcome.withdrawn, outcome.victims) == (["a1-0", "a2-0"], ["b1-0", "b2-0"])


def test_each_subgroup_of_a_preemptor_clears_its_own_rack():
    others = running(a1=1, a2=90, b1=5, b2=5, c1=1, c2=9, d1=9)
    outcome = decide(racks(a=2, b=2, c=2, d=2), others, replicated("new", 2, 2, each_within=1, **HIGH))
    assert [racks_of(outcome.nominated, f"new-{replica}") for replica in "01"] == ["dd", "bb"]


@pytest.mark.parametrize(("needed", "victims"), [(1, 2), (2, 4)])
def test_a_subgroup_goes_whole_and_alone_if_its_job_keeps_enough(needed, victims):
    victim = replicated("old", 2, 2, needed=needed, on=["a1", "a2", "a3", "a4"], min_member=1, **LOW)
    outcome = decide(racks(a=4), victim, job("new", "high", gpu=8))
    assert outcome.victims == ["old-0-0", "old-0-1", "old-1-0", "old-1-1"][:victims]


def test_a_subgroup_loses_a_pod_beyond_its_size_before_it_goes_whole():
    victim = replicated("old", 2, 2, needed=1, on=["a1", "a1", "a2", "a2"], gpu=2, **LOW)
    victim += [pod("old-0-2", "old", labels={"replica": "0"}, on="a1", gpu=2)]
    assert (
        len(
            decide(
                racks(a=2), victim, job("new", "high", gpu=4, spec={"nodeSelector": {"kubernetes.io/hostname": "a1"}})
            ).victims
        )
        == 1
    )
