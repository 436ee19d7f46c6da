"""Jobs that differ only in size share their work, and a long run of preemptions keeps nobody waiting.

These count work. `make bench` has the times.
"""

import random
from math import inf

import pytest

from lahar.cluster import State
from lahar.plugin import Plugin, Vote
from lahar.scheduler.model.decisions import Pause
from lahar.service.pausing import with_pauses
from testbed.builders import apart, gang, node, pod_term, priority_class, quantities, queue
from tests.scheduler.harness import World, config
from tests.scheduler.test_work_in_a_mess import calls_of

EVICTING = "enqueue, allocate, preempt, reclaim, backfill"
HIGH = {"priorityClassName": "high"}
GUARDED = {"volcano.sh/preemptable": "false"}
NODES = 40


def configuration(shares="proportion"):
    return config(["priority", "gang"], ["overcommit", "drf", "predicates", shares, "nodeorder"], actions=EVICTING)


def full(queues=("default",), nodes=NODES, guarded=lambda number: False):
    """Nodes that are full of one-GPU jobs, which the queues hold in equal parts."""
    running = [
        gang(
            f"r{i}",
            1,
            queue=queues[i % len(queues)],
            on=f"n{i // 8}",
            cpu=1,
            gpu=1,
            annotations=GUARDED if guarded(i) else {},
        )
        for i in range(8 * nodes)
    ]
    return [priority_class("high", 100), [node(f"n{i}", gpu=8) for i in range(nodes)], running]


def odd(count, gpus, queues=("default",), *, states_minimum=False, **fields):
    chance, jobs = random.Random(count), []
    for i in range(count):
        cpu, gpu = f"{chance.randrange(100, 7000)}m", chance.choice(gpus)
        minimum = {"minResources": quantities(cpu=cpu, gpu=gpu)} if states_minimum else {}
        jobs.append(gang(f"j{i}", 1, queue=chance.choice(queues), cpu=cpu, gpu=gpu, group_fields=fields | minimum))
    return jobs


@pytest.mark.parametrize("states_minimum", [False, True], ids=["admitted", "waiting for admission"])
def test_the_end_of_a_job_has_few_jobs_of_a_long_backlog_looked_at(states_minimum):
    jobs = odd(1000, (1, 2, 4), "ab", states_minimum=states_minimum)
    world = World(list(map(queue, "ab")), full("ab"), jobs, config=configuration(), reports=False)
    world.delete(gang("r1", 1))
    world.settle()
    world.delete(gang("r0", 1))
    looks = ("Cycle.constraints", "Policy.admission_refusal", "Policy.job_order", "claim_of")
    assert calls_of(world.cycle, *looks) < 200
    assert world.cluster.nodes.used["nvidia.com/gpu"] == 8 * NODES


def test_jobs_of_odd_sizes_are_held_back_for_a_reservation_without_a_search():
    hour = {"annotations": {"lahar.sh/runtime": "1h"}}
    running = [gang(f"r{i}", 1, on=f"n{i}", gpu=7, group_fields=hour) for i in range(4)]
    nodes, first = [node(f"n{i}", gpu=8) for i in range(4)], gang("a", 4, gpu=8, group_fields=HIGH)
    reserving = config(["priority", "gang", "reservation"], ["predicates", "proportion"])
    world = World(priority_class("high", 100), nodes, running, first, odd(100, (1,)), config=reserving)
    outcome = world.cycle()
    assert (outcome.started, world.scheduler.work.nodes_scored) == ([], 0)
    assert all("default/a" in outcome.reasons[f"j{i}"] for i in range(100))


def test_no_node_is_scored_for_jobs_that_fit_nowhere_and_each_is_told_why():
    world = World(full(), odd(200, (1, 2)), config=configuration())
    reasons = world.cycle().reasons
    assert world.scheduler.work.nodes_scored == 0
    assert len(reasons) == 200
    assert all("40 nodes short of nvidia.com/gpu" in why and "; preempt: " in why for why in reasons.values())


def test_a_queue_at_its_share_of_gpus_seeks_no_victim_for_the_cpus_that_it_is_owed():
    queues = ("a", "a", "b", "c")
    jobs = odd(30, (1,), ("b",))
    world = World(list(map(queue, "abc")), full(queues), jobs, config=configuration())
    world.apply(queue("a", weight=2), queue("c", weight=2), gang("large", 1, queue="c", cpu=1, gpu=9))
    outcome = world.cycle()
    assert (outcome.victims, world.scheduler.work.victims_evaluated) == ([], 0)
    assert "reclaim: queue b would hold 81 nvidia.com/gpu" in outcome.reasons["j0"]


def test_preemptors_of_odd_sizes_price_each_node_once():
    world = World(full(), odd(30, (2,), **HIGH), config=configuration())
    assert len(world.cycle().victims) == 60
    assert world.scheduler.work.victims_evaluated < 8 * (NODES + 3 * 30) * 1.5


def test_preemptors_of_odd_sizes_meet_each_guard_once_and_all_name_it():
    world = World(full(guarded=lambda number: number % 8 == 0), odd(30, (8,), **HIGH), config=configuration())
    reasons = world.cycle().reasons
    assert world.scheduler.work.victims_evaluated <= 3 * 8 * NODES
    assert all("and 39 more (volcano.sh/preemptable is false)" in reasons[f"j{i}"] for i in range(30))


@pytest.mark.parametrize("is_tree", [False, True], ids=["flat", "tree"])
def test_an_eviction_ranks_again_only_the_queues_that_it_has_changed(is_tree):
    leaves = [queue(f"q{i}", parent=f"t{i // 4}", deserved=quantities(gpu=4)) for i in range(80)]
    teams = [queue(f"t{i}", deserved=quantities(gpu=16)) for i in range(20)]
    jobs = [gang(f"j{i}", 1, queue=f"q{i}", gpu=1) for i in range(80) if i % 4]
    holders = [f"q{i}" for i in range(0, 80, 4)]
    shares = {"name": "capacity", "enableHierarchy": is_tree}
    world = World(queue("root"), teams, leaves, full(holders), jobs, config=configuration(shares=shares))
    assert calls_of(world.cycle, "Policy.queue_order") < 60 * 15
    assert len(world.cluster.evictions.queued) == 60


def test_a_gang_that_keeps_apart_is_not_placed_again_for_victims_that_it_does_not_mind():
    chance = random.Random(1)
    slots = chance.sample([f"n{i // 8}" for i in range(8 * NODES)], 8 * NODES)
    running = [gang(f"r{i}", 4, gpu=1) for i in range(2 * NODES)]
    for each in (pod for job in running for pod in job[1:]):
        each["spec"]["nodeName"], each["status"] = slots.pop(), {"phase": "Running"}
    wide = gang("wide", 20, gpu=4, group_fields=HIGH, labels={"job": "wide"}, spec=apart(pod_term(job="wide")))
    world = World(full()[:2], running, wide, config=configuration())
    placed_again = calls_of(world.cycle, "Placer.accepts")
    assert len(world.cluster.nominations) == 20
    assert placed_again < 20 * 12


def test_an_audit_of_a_long_backlog_takes_several_cycles_and_reaches_every_job(monkeypatch):
    monkeypatch.setattr("lahar.scheduler.pending.jobs._AUDITED_AT_ONCE", 50)
    world = World(full(), odd(200, (1,)), config=configuration())
    world.settle()
    world.apply(node("small", cpu="1m"))
    world.settle()
    world.now += 61
    assert len(world.settle()) == 4
    world.now += 61
    world.settle()
    assert all("of 41 nodes" in str(why) for why in world.shown(lambda status: status.reason).values() if why)


def run_in_a_hurry(world):
    """Returns the preemptors of each cycle, when every cycle is asked to end as soon as it has begun."""
    outcomes = [world.cycle(in_a_hurry=True)]
    while outcomes[-1].sleep_until <= world.now:
        assert len(outcomes) < 50
        outcomes.append(world.cycle(in_a_hurry=True))
    return [[each.preemptor for each in outcome.evictions] for outcome in outcomes]


def test_a_cycle_in_a_hurry_leaves_preemptors_to_the_next_and_all_get_the_same_victims():
    def built():
        return World(full(), odd(30, (8,), **HIGH), config=configuration())

    hurried, calm = built(), built()
    cycles = run_in_a_hurry(hurried)
    assert max(map(len, cycles)) < 15
    assert [job for cycle in cycles for job in cycle] == [each.preemptor for each in calm.cycle().evictions]
    assert {pod.key for pod in hurried.cluster.evictions.queued} == {pod.key for pod in calm.cluster.evictions.queued}


def test_preemptors_that_fail_do_not_keep_a_later_one_from_its_turn_in_a_hurry():
    last = gang("z", 1, gpu=1, group_fields=HIGH)
    world = World(full(guarded=lambda number: number % 8 == 0), odd(20, (8,), **HIGH), last, config=configuration())
    assert [job for cycle in run_in_a_hurry(world) for job in cycle] == ["default/z"]


def test_in_a_hurry_only_the_jobs_that_get_a_turn_are_counted_for_admission():
    def built():
        return World(full(), odd(20, (8,), states_minimum=True, **HIGH), config=configuration())

    hurried, calm = built(), built()
    assert 0 < calls_of(lambda: hurried.cycle(in_a_hurry=True), "_EvictionProbe._is_possible") < 5
    run_in_a_hurry(hurried)
    calm.settle()
    assert len(hurried.cluster.evictions.queued) == len(calm.cluster.evictions.queued) > 0


def test_a_failing_search_for_unequal_pods_judges_each_job_once_however_many_bands_there_are():
    classes = [priority_class(f"p{i}", i) for i in range(1, 9)]
    nodes = [node(f"n{i}", gpu=8) for i in range(16)]
    running = [
        gang(f"r{i}", 8, on=f"n{i}", gpu=1, annotations=GUARDED, group_fields={"priorityClassName": f"p{1 + i % 8}"})
        for i in range(16)
    ]
    group, worker, _ = gang("urgent", 2, gpu=8, group_fields=HIGH)
    launcher = gang("urgent", 2, cpu=1)[2]
    world = World(priority_class("high", 100), classes, nodes, running, group, worker, launcher, config=configuration())
    assert calls_of(world.cycle, "ExactSearch._most_of") == 16


def test_costly_searches_that_fail_are_made_again_after_news_and_then_left_alone(monkeypatch):
    monkeypatch.setattr("lahar.scheduler.actions.preempt._PODS_EVALUATED_A_SECOND", 2)
    world = World(full(nodes=2, guarded=lambda number: number % 8 == 0), config=configuration(), reports=False)
    # Each job takes one node only. They come at different times, so either rests when the other's rest is over.
    for name in ("n0", "n1"):
        world.apply(gang(name, 1, gpu=8, group_fields=HIGH, spec={"nodeSelector": {"kubernetes.io/hostname": name}}))
        world.cycle(after=2)

    def victims_until_quiet():
        outcomes = [world.cycle(after=1)]
        while outcomes[-1].sleep_until < inf:
            assert len(outcomes) < 10
            outcomes.append(world.cycle(after=outcomes[-1].sleep_until - world.now))
        return [pod for each in outcomes for pod in each.victims]

    world.apply(node("no-gpus"))
    assert victims_until_quiet() == []
    world.delete(gang("r8", 1))
    assert len(victims_until_quiet()) == 7


def borrowers_and_reclaimers(*others):
    """Queue `rich` holds all the GPUs but one. Thirty jobs of `poor` could each reclaim a node from it."""
    queues = [queue("rich", deserved=quantities(gpu=8)), queue("poor", deserved=quantities(gpu=312))]
    cluster = [*queues, full(["rich"]), node("spare", gpu=1), odd(30, (8,), ["poor"])]
    return World(cluster, *others, config=configuration("capacity"))


def test_a_new_job_starts_in_a_hurry_although_reclaimers_inside_allocate_wait_for_their_turns():
    outcome = borrowers_and_reclaimers(gang("tiny", 2, queue="rich", cpu="100m")).cycle(in_a_hurry=True)
    assert outcome.started == ["tiny"]
    assert 0 < len(outcome.evictions) < 15


def test_in_a_hurry_a_job_does_not_take_the_idle_gpus_of_a_preemptor_that_has_yet_to_have_its_turn():
    half_full = [node("half", gpu=8), [gang(f"h{i}", 1, on="half", cpu=1, gpu=1) for i in range(4)]]
    # These preemptors come first, and the guarded pod on the only node that they take makes each of them fail.
    hopeless = [
        gang(f"a{i}", 1, gpu=8, cpu=f"{100 + i}m", group_fields=HIGH, spec={"nodeSelector": {"kind": "g"}})
        for i in range(30)
    ]
    guarded = [
        node("g", gpu=8, labels={"kind": "g"}),
        gang("keep", 1, on="g", gpu=1, annotations=GUARDED),
        gang("go", 1, on="g", gpu=7),
    ]
    waiting = [gang("z-urgent", 1, gpu=8, group_fields=HIGH), gang("low", 1, gpu=4), gang("tiny", 1, cpu="100m")]
    world = World(priority_class("high", 100), half_full, guarded, hopeless, waiting, config=configuration())
    first = world.cycle(in_a_hurry=True)
    assert (first.started, first.evictions) == (["tiny"], [])
    assert [job for cycle in run_in_a_hurry(world) for job in cycle] == ["default/z-urgent"]
    assert world.cluster.pods["default/low-0"].state is State.PENDING


def test_a_search_for_victims_pauses_and_decides_the_same(monkeypatch):
    monkeypatch.setattr("lahar.service.pausing.TURN_SECONDS", -1)
    paused, plain = (World(full(), gang("big", 100, gpu=1, group_fields=HIGH), config=configuration()) for _ in "ab")
    work, decisions, between_pauses = paused.scheduler.work, [], []
    for decision in with_pauses(paused.scheduler.cycle(paused.cluster, paused.now), work):
        decisions.append(decision)
        between_pauses.append(work.victims_evaluated - sum(between_pauses))
    assert max(between_pauses) <= 16 < work.victims_evaluated / 10
    decided = [each for each in decisions if not isinstance(each, Pause)]
    assert decided == [each for each in plain.cycle().decisions if not isinstance(each, Pause)]


def reclaiming_beside(lenders, *, annotations=None, borrowed=0):
    """Each lender runs 8 H100 of which it has `borrowed` some, and a launcher. A further queue wants a whole node."""
    h100, lenders = "gpu.lahar.sh/H100", [f"q{i:02}" for i in range(lenders)]
    return World(
        [node(name, gpu=8, labels={"nvidia.com/gpu.product": "H100"}) for name in lenders],
        [queue(name, deserved={h100: str(8 - borrowed)}, annotations=annotations) for name in lenders],
        [gang(f"{name}-gpus", 8, min_member=1, queue=name, on=name, cpu=1, gpu=1) for name in lenders],
        [gang(f"{name}-launcher", 1, queue=name, on=name, cpu=1) for name in lenders],
        queue("owed", deserved={h100: "8"}),
        gang("waiting", 1, queue="owed", cpu=1, gpu=8),
        config=configuration("capacity"),
    )


@pytest.mark.parametrize("case", [{}, {"borrowed": 8, "annotations": {"lahar.sh/min-runtime": "1h"}}], ids=str)
def test_reclaim_does_not_look_at_every_pod_of_queues_that_have_nothing_to_give(case):
    few, many = (reclaiming_beside(lenders, **case) for lenders in (10, 40))
    assert few.cycle().victims == many.cycle().victims == []
    assert 0 < many.scheduler.work.victims_evaluated <= few.scheduler.work.victims_evaluated


def test_reclaim_finds_the_one_queue_that_has_something_to_give_among_many():
    world = reclaiming_beside(20, borrowed=8, annotations={"lahar.sh/min-runtime": "1h"})
    world.apply(queue("q10", deserved={"gpu.lahar.sh/H100": "0"}))
    assert world.cycle().victims == [f"q10-gpus-{i}" for i in range(8)]


def test_reclaim_takes_a_pod_that_has_borrowed_nothing_for_its_slot_however_many_pods_there_are():
    world = reclaiming_beside(20, borrowed=4, annotations={"lahar.sh/min-runtime": "1h"})
    # This queue has borrowed the least, so it is searched last.
    world.apply(queue("last", deserved=quantities(cpu=100, gpu=7)), node("crowded", gpu=8, pods=1), node("far", gpu=8))
    world.apply(gang("slot", 1, queue="last", on="crowded", cpu=1))
    world.apply(gang("borrower", 1, queue="last", on="far", gpu=8, annotations=GUARDED))
    world.apply(queue("owed", deserved=quantities(gpu=8)), gang("gpus-only", 1, queue="owed", gpu=8))
    assert world.cycle().victims == ["slot-0"]


def test_the_count_for_victims_of_both_kinds_heeds_the_plugins_that_gangreclaim_does():
    """Here the plugin in the first tier permits every victim, but only for the action to which no switch applies."""

    class Generous(Plugin):
        name = "generous"

        def reclaim_ground(self, claim, victims):
            return Vote.PERMIT

    tiers = ["priority", "gang", {"name": "generous", "enableReclaimable": False}], ["predicates", "capacity"]
    world = World(
        [priority_class("high", 100), queue("default", deserved=quantities(gpu=8))],
        [queue("first", deserved=quantities(gpu=1)), queue("second", deserved=quantities(gpu=99))],
        [node("kept", gpu=8, pods=200), gang("kept", 70, queue="first", on="kept", cpu="1m")],
        gang("guarded", 1, queue="first", on="kept", gpu=8, annotations=GUARDED),
        [node("shared", gpu=8), gang("ours", 1, on="shared", gpu=4)],
        gang("theirs", 1, queue="second", on="shared", gpu=4),
        gang("urgent", 1, gpu=8, group_fields=HIGH),
        config=config(*tiers, actions="allocate, gangpreempt, gangreclaim"),
        plugins=[Generous],
    )
    assert world.cycle().victims == ["ours-0", "theirs-0"]


def test_a_stream_of_new_preemptors_does_not_keep_a_later_one_from_its_turn_for_ever():
    queues = [queue("default", deserved=quantities(gpu=8)), queue("owed", deserved=quantities(gpu=8))]
    cluster = [*queues, full(nodes=4, guarded=lambda number: number == 0), gang("z", 1, queue="owed", gpu=8)]
    world = World(cluster, config=configuration("capacity"))
    for number in range(12):
        # Each of these fails, since the only node that it takes runs a guarded pod.
        fields = {"gpu": 8, "group_fields": HIGH, "spec": {"nodeSelector": {"kubernetes.io/hostname": "n0"}}}
        world.apply([gang(f"a{number}-{i}", 1, cpu=f"{100 + 20 * number + i}m", **fields) for i in range(20)])
        if evictions := world.cycle(after=10, in_a_hurry=True).evictions:
            break
    assert number > 0
    assert [each.preemptor for each in evictions] == ["default/z"]
