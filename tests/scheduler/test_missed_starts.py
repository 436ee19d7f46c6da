"""A job that can start does, and the right pods are evicted for it."""

import random

import pytest

from testbed import builders as b
from tests.scheduler.evicting import CLASSES
from tests.scheduler.harness import World, config, plan
from tests.scheduler.truth import BEST, MixedCluster

HIGH, LOW = {"priorityClassName": "high"}, {"priorityClassName": "low"}
BY_PRIORITY = {"reclaimBorrowedByPriority": True}


def evicting(shares="capacity", actions="enqueue, allocate, preempt, reclaim", **arguments):
    second = ["overcommit", "drf", "predicates", {"name": shares, "arguments": arguments}, "nodeorder"]
    return config(["priority", "gang"], second, actions=actions)


def deserving(name, **amounts):
    return b.queue(name, deserved=b.quantities(**amounts))


def running(name, size, queue, on, priority="low", **request):
    return b.gang(name, size, queue=queue, on=on, group_fields={"priorityClassName": priority}, **request)


def role(job, name, size, **fields):
    return [b.pod(f"{job}-{name}-{i}", job, labels={"job": job, "role": name}, **fields) for i in range(size)]


@pytest.mark.parametrize("kind", ["place", "preempt", "reclaim"])
def test_on_small_mixed_clusters_the_choice_is_that_of_an_exhaustive_search(kind):
    verdicts = [MixedCluster(seed, kind).verdict() for seed in range(40)]
    assert set(verdicts) == {BEST, None}


def test_unequal_pods_take_the_idle_nodes_that_hold_them_and_evict_nobody():
    nodes = [b.node("a", cpu=8), b.node("b", cpu=7), b.node("c", cpu=8)]
    new = [b.group("new", 3, **HIGH), role("new", "lead", 1, cpu=6), role("new", "hand", 2, cpu=4)]
    outcome = plan(CLASSES, nodes, running("old", 1, "default", "c", cpu=8), new, config=evicting())
    assert (outcome.binds, outcome.victims) == ({"new-lead-0": "b", "new-hand-0": "a", "new-hand-1": "a"}, [])


def test_a_large_gang_gets_the_one_packing_that_its_launcher_allows():
    nodes = [b.node(f"n{i}", cpu=64, gpu=8) for i in range(100)] + [b.node("small", cpu=9)]
    new = [b.group("new", 101), role("new", "a", 1, cpu=8), role("new", "b", 100, cpu=60, gpu=8)]
    assert plan(nodes, new).binds["new-a-0"] == "small"


@pytest.mark.parametrize("company", [{"role": "lead"}, {"job": "new"}], ids=["their leader", "each other"])
def test_pods_that_need_a_node_each_find_the_only_rack_that_is_large_enough(company):
    racks = {f"r{i}": 2 for i in range(30)} | {"z": 6}
    nodes = [b.node(f"{rack}-{i}", gpu=8, labels={"rack": rack}) for rack, size in racks.items() for i in range(size)]
    apart = b.apart(b.pod_term(job="new"))
    both = {"affinity": apart["affinity"] | b.near(b.pod_term("rack", **company))["affinity"]}
    new = [b.group("new", 6), role("new", "lead", 1, gpu=1, spec=apart), role("new", "hand", 5, gpu=1, spec=both)]
    assert sorted(plan(nodes, new).binds.values()) == [f"z-{i}" for i in range(6)]


@pytest.mark.parametrize(("nodes", "pods"), [(8, 8), (8, 20), (40, 100)])
def test_a_gang_with_a_hard_spread_preempts_in_every_zone(nodes, pods):
    slots = random.Random(pods).sample([f"n{i // 8}" for i in range(8 * nodes)], 8 * nodes)
    cluster = [b.node(f"n{i}", gpu=8, labels={"zone": f"z{i % 4}"}) for i in range(nodes)]
    old = [running(f"old{i}", 1, "default", node, gpu=1) for i, node in enumerate(slots)]
    new = b.gang("new", pods, gpu=1, group_fields=HIGH, labels={"job": "new"}, spec=b.spread("zone", job="new"))
    outcome = plan(CLASSES, cluster, old, new, config=evicting())
    zones = [int(node[1:]) % 4 for node in outcome.nominated.values()]
    assert (list(map(zones.count, range(4))), len(outcome.victims)) == ([pods // 4] * 4, pods)


@pytest.mark.parametrize(("workers", "cpu"), [(2, 65), (3, 97), (2, 200)], ids=["uneven", "even", "a large launcher"])
def test_a_launcher_and_whole_node_workers_are_admitted_before_their_pods_exist(workers, cpu):
    nodes = [b.node(f"n{i}", cpu=96, gpu=8) for i in range(workers)] + [b.node("plain", cpu=96)]
    old = [running(f"old{i}", 1, "default", f"n{i}", gpu=8) for i in range(workers)]
    new = b.group("new", workers + 1, phase="Pending", minResources=b.quantities(gpu=8 * workers, cpu=cpu), **HIGH)
    outcome = plan(CLASSES, nodes, old, new, config=evicting("proportion"))
    assert outcome.jobs["default/new"].phase.value == "Inqueue"


def test_a_whole_job_is_taken_if_the_ground_stands_in_a_tier_above_gang():
    scene = [b.node("n", gpu=8), running("old", 2, "default", "n", gpu=4), b.gang("new", 1, gpu=8, group_fields=HIGH)]
    layout = config(["priority"], ["gang", "predicates"], actions="allocate, preempt")
    assert plan(CLASSES, scene, config=layout).victims == ["old-0", "old-1"]


@pytest.mark.parametrize("actions", ["enqueue, allocate, preempt, reclaim", "enqueue, reclaim, allocate, preempt"])
@pytest.mark.parametrize(("share", "victims"), [(8, ["lent-0", "own-0"]), (6, [])])
def test_a_job_takes_victims_of_both_kinds_if_its_queue_ends_within_its_share(actions, share, victims):
    scene = [b.node("n", gpu=8), deserving("ours", gpu=share), deserving("theirs", gpu=0)]
    scene += [running("own", 1, "ours", "n", gpu=4), running("lent", 1, "theirs", "n", "high", gpu=4)]
    new = b.gang("new", 1, queue="ours", gpu=8, group_fields=HIGH)
    assert plan(CLASSES, scene, new, config=evicting(actions=actions)).victims == victims


@pytest.mark.parametrize("unusable", ["a tainted node", "another scheduler's pod", "a node that a tiny pod tolerates"])
def test_shares_are_cut_only_from_room_that_queues_can_use(unusable):
    scene = [b.node("work", cpu=16), b.queue("red"), b.queue("blue"), b.gang("late", 1, queue="blue", cpu=4)]
    scene.append(b.gang("hog", 4, min_member=1, queue="red", on="work", cpu=4))
    if unusable == "another scheduler's pod":
        scene += [b.node("other", cpu=16), b.pod("foreign", on="other", cpu=16, spec={"schedulerName": "other"})]
    else:
        scene.append(b.node("other", cpu=16, spec={"taints": [{"key": "special", "effect": "NoSchedule"}]}))
    if unusable == "a node that a tiny pod tolerates":
        scene.append(b.gang("tiny", 1, queue="red", cpu="1m", spec={"tolerations": [{"operator": "Exists"}]}))
    outcome = plan(scene, config=evicting("proportion"))
    assert (len(outcome.victims), outcome.nominated) == (1, {"late-0": "work"})


def test_tainted_gpus_are_shared_between_the_queues_whose_pods_tolerate_them():
    taint, spec = {"key": "gpu", "effect": "NoSchedule"}, {"tolerations": [{"key": "gpu", "operator": "Exists"}]}
    jobs = [b.gang(name, 8, min_member=1, queue=name, gpu=1, spec=spec) for name in ("red", "blue")]
    world = World(b.node("n", gpu=8, spec={"taints": [taint]}), b.queue("red"), b.queue("blue", weight=3), jobs)
    world.cycle()
    assert world.scheduler.share_of(world.cluster.queues["blue"]).deserved[b.GPU] == 6


@pytest.mark.parametrize(("gpus", "victims"), [(4, 1), (9, 0)], ids=["within its GPUs", "beyond them"])
def test_a_share_of_gpus_brings_the_cpus_beside_them(gpus, victims):
    scene = [b.node("n", cpu=96, gpu=16), deserving("ours", gpu=8), deserving("theirs", cpu=8)]
    scene += [
        b.gang("old", 3, min_member=1, queue="theirs", on="n", cpu=32),
        b.gang("new", 1, queue="ours", cpu=16, gpu=gpus),
    ]
    assert len(plan(scene, config=evicting()).victims) == victims


@pytest.mark.parametrize("cheap", ["amber", "birch"])
@pytest.mark.parametrize("is_tree", [False, True], ids=["flat", "tree"])
def test_between_equal_borrowers_the_lower_priority_pays(cheap, is_tree):
    scene = [b.node("n", gpu=8), deserving("ours", gpu=4), b.gang("new", 1, queue="ours", gpu=4), b.queue("root")]
    for name in ("amber", "birch"):
        scene += [deserving(name, gpu=2), running(name, 1, name, "n", "low" if name == cheap else "high", gpu=4)]
    layout = config(
        ["priority", "gang"], [{"name": "capacity", "enableHierarchy": is_tree}], actions="allocate, reclaim"
    )
    assert plan(CLASSES, scene, config=layout).victims == [f"{cheap}-0"]


@pytest.mark.parametrize("others", [0, 100], ids=["among few jobs", "among many"])
def test_two_small_jobs_go_rather_than_a_gang_without_which_their_queue_loses_its_share(others):
    scene = [b.node("a", gpu=10), b.node("b", gpu=12), b.node("c", gpu=others, pods=200), deserving("ours", gpu=8)]
    scene += [deserving("theirs", gpu=12 + others), b.group("large", 16, phase="Running", queue="theirs", **LOW)]
    scene += [b.pod(f"large-{i}", "large", on="a" if i < 4 else "b", gpu=1) for i in range(16)]
    scene += [running(name, 1, "theirs", "a", "mid", gpu=2) for name in ("x", "y")]
    guarded = {"volcano.sh/preemptable": "false"}
    scene += [running(f"z{i}", 1, "theirs", "c", gpu=1, annotations=guarded) for i in range(others)]
    outcome = plan(CLASSES, scene, b.gang("new", 1, queue="ours", gpu=6), config=evicting())
    assert outcome.victims == ["x-0", "y-0"]


def production_at_its_share(size):
    """Production holds its 4 GPUs, research holds twice its 4, and a third queue is idle."""
    scene = [CLASSES, b.node("n", gpu=12), [deserving(name, gpu=4) for name in ("production", "research", "idle")]]
    scene += [running("serving", 1, "production", "n", "high", gpu=4)]
    scene += [running(f"study{i}", 1, "research", "n", gpu=2) for i in range(4)]
    return [*scene, b.gang("new", 1, queue="production", gpu=size, group_fields=HIGH)]


def test_by_default_a_priority_takes_nothing_from_another_queue():
    outcome = plan(production_at_its_share(4), config=evicting())
    assert outcome.victims == []
    assert "no job of a priority below 1000 runs in its queue" in outcome.reasons["new"]


@pytest.mark.parametrize(("size", "victims"), [(2, 1), (4, 2), (6, 0)])
def test_on_request_a_priority_takes_what_others_have_borrowed_and_no_more(size, victims):
    assert len(plan(production_at_its_share(size), config=evicting(**BY_PRIORITY)).victims) == victims


def test_those_who_lose_borrowed_room_to_a_priority_do_not_take_it_back():
    *scene, new = production_at_its_share(4)
    world = World(scene, new, config=evicting(**BY_PRIORITY))
    for name in world.cycle().victims:
        job = name.removesuffix("-0")
        world.delete(b.gang(job, 1))
        world.apply(b.gang(job, 1, queue="research", gpu=2, group_fields=LOW))
    assert world.cycle().started == ["new"]
    world.apply(running("new", 1, "production", "n", "high", gpu=4))
    assert [each.victims for each in world.settle()] == [[]]


def test_a_job_that_nobody_can_be_evicted_for_is_told_the_cause():
    scene = [
        b.node("n", gpu=8),
        deserving("ours", gpu=8),
        deserving("theirs", gpu=8),
        running("old", 1, "theirs", "n", gpu=8),
    ]
    reason = plan(CLASSES, scene, b.gang("new", 1, queue="ours", gpu=1), config=evicting()).reasons["new"]
    assert reason.endswith("reclaim: every other queue is within its share")


def test_between_cousins_who_have_borrowed_alike_the_lower_priority_pays():
    def branch(name, priority, on):
        share = b.quantities(gpu=4)
        queues = [b.queue(f"{name}s", parent="root", deserved=share), b.queue(name, parent=f"{name}s", deserved=share)]
        return queues, [running(f"{name}{i}", 1, name, on, priority, gpu=4) for i in range(2)]

    tree = config(
        ["priority", "gang"], ["predicates", {"name": "capacity", "enableHierarchy": True}], actions="allocate, reclaim"
    )
    owner = [b.queue("root"), deserving("ours", gpu=8), b.gang("new", 1, queue="ours", gpu=4)]
    for red, blue in (("low", "high"), ("high", "low")):
        nodes = [b.node("a", gpu=8), b.node("b", gpu=8)]
        [victim] = plan(CLASSES, nodes, branch("red", red, "a"), branch("blue", blue, "b"), owner, config=tree).victims
        assert victim.startswith("red" if red == "low" else "blue")


def test_victims_of_both_kinds_also_serve_a_job_that_is_short_of_another_resource_than_its_scarcest():
    queues = [deserving("ours", cpu=8, gpu=8), deserving("theirs", cpu=0, gpu=0)]
    jobs = [running("own", 1, "ours", "n", cpu=4), running("lent", 1, "theirs", "n", cpu=4)]
    new = b.gang("new", 1, queue="ours", cpu=8, gpu=1, group_fields=HIGH)
    assert plan(CLASSES, b.node("n", cpu=8, gpu=8), queues, jobs, new, config=evicting()).victims == ["lent-0", "own-0"]


def test_a_few_workers_beside_many_servers_are_admitted_before_their_pods_exist():
    spec = {"minTaskMember": {"server": 3, "worker": 2}, "minResources": b.quantities(cpu=5, gpu=16)}
    nodes = [b.node("a", cpu=8, gpu=8), b.node("b", cpu=8, gpu=8)]
    stuck = b.gang("stuck", 1, gpu=16, group_fields={"minResources": b.quantities(gpu=16)})
    outcome = plan(nodes, stuck, b.group("new", 5, phase="Pending", **spec), config=evicting())
    assert outcome.phases["new"] == "Inqueue"


def test_gangs_that_use_up_the_steps_of_a_cycle_do_not_keep_an_easier_one_from_starting(monkeypatch):
    monkeypatch.setattr("lahar.scheduler.placement.backtracking._STEPS_FOR_A_GANG", 200)
    monkeypatch.setattr("lahar.scheduler.placement.backtracking._STEPS_FOR_A_CYCLE", 400)

    def gang(name, pool, sizes, **fields):
        pods = [role(name, f"r{cpu}", n, cpu=f"{cpu}m", spec={"nodeSelector": {"p": pool}}) for cpu, n in sizes.items()]
        return [b.group(name, sum(sizes.values()), **fields), pods]

    nodes = [b.node(f"h{i}", cpu=f"{21000 + i * 10}m", labels={"p": "h"}) for i in range(9)]
    nodes += [b.node(f"e{i}", cpu=cpu, labels={"p": "e"}) for i, cpu in enumerate([22, 7, 21, 22])]
    hard = [gang(f"hard{k}", "h", {7150: 6, 7200 + k: 6, 7300: 6, 7400: 6}, **HIGH) for k in range(3)]
    outcomes = World(CLASSES, nodes, hard, gang("new", "e", {11000: 4, 7000: 4})).settle()
    assert [each.started for each in outcomes if each.started] == [["new"]]
    assert not outcomes[0].started


def test_evictions_that_go_round_in_a_circle_thin_out_even_if_the_jobs_come_back_under_new_names():
    """Each queue's job without GPUs preempts the one with, which then reclaims the CPUs of the other queue's."""
    jobs = {
        "etl": ("b", "mid", {"cpu": 4}),
        "web": ("a", "high", {"cpu": 4}),
        "log": ("b", "low", {"cpu": 1}),
        "cron": ("b", "low", {"cpu": 1}),
        "tune": ("b", "low", {"cpu": 4, "gpu": 1}),
        "idle": ("a", "low", {"cpu": 4}),
        "train": ("a", "mid", {"cpu": 6, "gpu": 4}),
    }

    def job(name, on=None):
        queue, priority, request = jobs[name.rstrip("0123456789")]
        return running(name, 1, queue, on, priority, **request)

    world = World(CLASSES, b.node("n", cpu=16, gpu=8), deserving("a", gpu=4), deserving("b", gpu=3), config=evicting())
    arriving, evicted = list(jobs), []
    for step in range(90):
        world.apply([job(arriving.pop(0))] if arriving else [])
        outcome = world.cycle(after=120)
        world.apply([job(name, "n") for name in outcome.started])
        for name in (victim.removesuffix("-0") for victim in outcome.victims):
            world.delete(job(name))
            world.apply(job(name.rstrip("0123456789") + str(step)))
        evicted.append(len(outcome.victims))
    assert sum(evicted[:50]) > 8
    assert not any(evicted[50:])
    assert any("lost it again" in str(world.scheduler.reason_of(job)) for job in world.cluster.jobs.values())
