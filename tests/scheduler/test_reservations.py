"""Who reserves, when it is expected to start, and who may use the room until then."""

import pytest

from lahar.plugin import Plugin
from testbed import builders as b
from tests.scheduler.churn import stamp
from tests.scheduler.harness import NOW, World, config, plan

HOUR = 3600
EVICTING = "enqueue, allocate, preempt, backfill"


def reserving(*more, actions="enqueue, allocate, backfill", **arguments):
    entry = {"name": "reservation", "arguments": arguments}
    return config(["priority", "gang", entry], ["predicates", *more], actions=actions)


def nodes(count, **fields):
    return [b.node(f"n{i}", **{"gpu": 8} | fields) for i in range(count)]


def job(name, size=1, runtime=None, *, age=0, on=None, ran=0, fields=None, annotations=None, **each):
    """Created `age` seconds ago. If it is `on` nodes, it `ran` for so long."""
    stated = ({"lahar.sh/runtime": runtime} if runtime else {}) | (annotations or {})
    group = {"annotations": stated, "meta": {"creationTimestamp": stamp(NOW - age - ran)}} | (fields or {})
    status = {"startTime": stamp(NOW - ran)} if on else None
    return b.gang(name, size, on=on, group_fields=group, status=status, **{"gpu": 8} | each)


def asking(gpus):
    return {"minResources": b.quantities(gpu=gpus)}


def one_idle_node(runtime="2h", **running):
    """The gang `big` needs both nodes, and one is taken."""
    return [nodes(2), job("old", 1, runtime, on="n0", **running), job("big", 2, "1h", age=100)]


def expected(world):
    return {each.job.name: each.start - NOW for each in world.scheduler.context.reservations}


@pytest.mark.parametrize(("runtime", "starts"), [("1h", True), ("2h", True), ("2h1s", False), (None, False)])
def test_a_job_takes_reserved_room_only_if_it_ends_in_time(runtime, starts):
    outcome = plan(one_idle_node(), job("small", 1, runtime, gpu=1), config=reserving())
    assert outcome.binds == ({"small-0": "n1"} if starts else {})


def test_both_sides_are_told_the_numbers():
    others = [job("long", 1, "3h", gpu=1), job("silent", gpu=1), job("typo", 1, "2d", gpu=1)]
    reasons = plan(one_idle_node(), others, config=reserving()).reasons
    assert reasons["big"].startswith(
        "Reserved: room is reserved for it, and it is expected to start by 2026-01-01 14:00:00 UTC; 1 of 2 pods fit"
    )
    assert reasons["long"] == (
        "HeldBack: it fits, but needs room that is reserved for default/big: that job is expected to start by"
        " 2026-01-01 14:00:00 UTC; a run time that ends by then would let this one in"
        " (2h or less as of 2026-01-01 12:00:00 UTC), and it states 3h"
    )
    assert reasons["silent"].endswith("and it states none in lahar.sh/runtime")
    assert reasons["typo"].endswith("its lahar.sh/runtime '2d' is no duration such as 1h30m")


def test_waiting_writes_nothing_and_an_arrival_costs_no_forecast():
    world = World(one_idle_node(), job("long", 1, "3h", gpu=1), config=reserving())
    world.settle()
    forecasts = world.scheduler.work.forecasts
    assert not any(world.cycle(after=600).jobs for _ in range(5))
    world.apply(job("another", 1, "3h", gpu=1))
    assert list(world.cycle().jobs) == ["default/another"]
    assert world.scheduler.work.forecasts == forecasts


def test_a_shorter_run_time_lets_a_held_job_in():
    world = World(one_idle_node(), job("small", 1, "3h", gpu=1), config=reserving())
    assert not world.cycle().started
    world.apply(job("small", 1, "1h", gpu=1))
    assert world.cycle().started == ["small"]


def test_deadlines_of_pods_are_run_times():
    def limit(seconds):
        return {"spec": {"activeDeadlineSeconds": seconds}}

    jobs = [job("short", gpu=1, **limit(HOUR)), job("long", gpu=1, **limit(HOUR + 1))]
    assert plan(one_idle_node(None, ran=HOUR, **limit(2 * HOUR)), jobs, config=reserving()).started == ["short"]


def test_long_jobs_get_the_extra_room_and_no_more():
    running = job("old", 2, "2h", on=["n0", "n1"])
    longs = [job(name, 1, "9h") for name in "ab"]
    assert plan(nodes(4), running, job("big", 3, age=100), longs, config=reserving()).started == ["a"]


@pytest.mark.parametrize("score", ["binpack", "nodeorder"])
def test_each_pod_of_a_long_job_is_steered_to_where_it_costs_the_reserved_job_nothing(score):
    cluster = [nodes(3), job("old", 1, "2h", on="n0"), job("big", 3, age=100, gpu=6)]
    outcome = plan(cluster, job("long", 4, "9h", gpu=1), job("more", 1, "9h", gpu=1), config=reserving(score))
    assert sorted(outcome.binds.values()) == ["n1", "n1", "n2", "n2"]
    assert outcome.reasons["more"].startswith("HeldBack")


def test_an_unknown_start_lends_nothing_that_it_needs():
    cluster = [nodes(4), b.node("plain"), job("old", 3, on=["n0", "n1", "n2"]), job("big", 2, age=100)]
    outcome = plan(cluster, job("brief", 1, "1s", gpu=1), job("cpu", gpu=0, cpu=1), config=reserving())
    assert outcome.started == ["cpu"]
    assert outcome.reasons["brief"].endswith("whose end is unknown, so no run time would let this one in")


def test_an_unknown_start_drains_only_the_nodes_nearest_to_having_room():
    running = [job("a", on="n0", gpu=6), job("b", on="n1", gpu=1), job("c", on="n2", gpu=2)]
    outcome = plan(nodes(3), running, job("big", 2, age=100), job("x", gpu=2), job("y", gpu=2), config=reserving())
    assert outcome.binds == {"x-0": "n0"}


def test_a_running_job_may_add_the_pods_that_it_needs_to_finish():
    driver = [job("spark", on="n0", gpu=1), b.pod("executor", "spark", gpu=1)]
    assert list(plan(nodes(2), driver, job("big", 2, age=100), config=reserving()).binds) == ["executor"]


def test_an_overrun_is_waited_for_a_while_and_then_planned_around():
    running = [job("late", 1, "1h", on="n0", ran=HOUR + 60), job("other", 1, "5h", on="n1")]
    world = World(nodes(3), running, job("big", 2, age=100), job("small", 1, "1h"), config=reserving(), reports=False)
    outcomes = world.settle()
    assert not any(outcome.started for outcome in outcomes)
    assert outcomes[-1].sleep_until == NOW + 240
    assert world.cycle(after=240).started == ["small"]
    assert expected(world) == {"big": 5 * HOUR}


@pytest.mark.parametrize(
    "obstacle",
    [
        [job("big", 3, age=100)],
        [job("big", 2, age=100, spec={"nodeSelector": {b.HOSTNAME: "n1"}})],
        [job("big", 2, age=100), b.pod("foreign", on="n1", gpu=1, spec={"schedulerName": "other"})],
        [job("big", 2, age=100, queue="small"), b.queue("small", capability=b.quantities(gpu=15))],
        [job("big", 2, age=100, queue="shut"), b.queue("shut", state="Closed")],
        [job("big", 2, age=100, spec=b.near(b.pod_term(app="absent")))],
        [job("big", 3, age=100, gpu=4, labels={"app": "x"}, spec=b.apart(b.pod_term(app="x")))],
        [
            job("big", 2, age=100),
            job(
                "web",
                on="n1",
                gpu=1,
                meta={"ownerReferences": [{"kind": "ReplicaSet", "uid": "u", "controller": True}]},
            ),
        ],
    ],
    ids=["size", "selector", "foreign pod", "capability", "closed queue", "affinity", "anti-affinity", "service"],
)
def test_a_job_that_could_never_fit_reserves_nothing(obstacle):
    world = World(nodes(2), job("old", 1, "2h", on="n0"), obstacle, job("small", gpu=1), config=reserving("proportion"))
    assert world.cycle().started == ["small"]
    assert expected(world) == {}


def test_higher_priority_is_not_held_back_in_any_queue():
    urgent = {"fields": {"priorityClassName": "high"}, "gpu": 1}
    jobs = [job("same", **urgent), job("other", queue="other", **urgent), job("plain", queue="other", gpu=1)]
    cluster = [one_idle_node(), b.priority_class("high", 10), b.queue("other")]
    assert sorted(plan(cluster, jobs, config=reserving()).started) == ["other", "same"]


def test_a_queue_that_is_served_first_cannot_starve_an_older_gang():
    cluster = [nodes(2), b.queue("z"), job("old", 1, "2h", on="n0"), job("big", 2, age=100, queue="z")]
    assert not plan(cluster, job("small", gpu=1), config=reserving()).started


@pytest.mark.parametrize(("depth", "started"), [(1, ["long"]), (2, [])])
def test_depth_protects_later_jobs_too(depth, started):
    cluster = [nodes(4), job("old", 3, "2h", on=["n0", "n1", "n2"])]
    waiting = [job("first", 2, "1h", age=200), job("second", 4, "1h", age=100), job("long", 1, "4h")]
    world = World(cluster, waiting, config=reserving(depth=depth))
    assert world.cycle().started == started
    assert expected(world) == dict([("first", 2 * HOUR), ("second", 3 * HOUR)][:depth])


def test_shortest_goes_first_until_a_job_has_waited_too_long():
    waiting = [job("long", 1, "9h", age=HOUR - 100), job("short", 1, "1h")]
    cluster, shortest = [nodes(1), job("old", 1, "2h", on="n0")], reserving(order="shortest", maxWait="1h")
    world = World(cluster, waiting, config=shortest)
    world.settle()
    assert list(expected(world)) == ["short"]
    assert world.cycle(after=90).sleep_until == NOW + 100
    world.cycle(after=10)
    assert list(expected(world)) == ["long"]


@pytest.mark.parametrize(("runtime", "started"), [("2h", ["elsewhere", "short"]), (None, ["elsewhere"])])
def test_a_job_at_its_queues_limit_keeps_its_part_of_the_limit_and_no_nodes(runtime, started):
    cluster = [nodes(3), b.queue("q", capability=b.quantities(gpu=16)), job("old", 1, runtime, on="n0", queue="q")]
    own = [
        job("big", 2, age=100, queue="q"),
        job("long", 1, "9h", queue="q", gpu=1),
        job("short", 1, "1h", queue="q", gpu=1),
    ]
    outcome = plan(cluster, own, job("elsewhere", 1, "9h"), config=reserving("proportion"))
    assert sorted(outcome.started) == started
    assert outcome.reasons["big"].startswith("QueueLimit: it is first in line for its queue's limit")
    assert "needs what queue q may hold" in outcome.reasons["long"]


def test_a_queue_at_its_limit_does_not_use_up_the_depth():
    capped = [b.queue("q", capability=b.quantities(gpu=8)), job("old", 1, "2h", on="n0", queue="q")]
    waiting = [job("next", 1, "1h", age=200, queue="q"), job("big", 2, age=100), job("small", gpu=1)]
    assert not plan(nodes(2), capped, waiting, config=reserving("capacity")).started


def test_a_job_within_its_share_is_not_held_back_for_a_borrower():
    shares = [b.queue(name, deserved=b.quantities(gpu=8)) for name in ("default", "other")]
    jobs = [job("own", gpu=1), job("entitled", queue="other", gpu=1)]
    assert plan(one_idle_node(), shares, jobs, config=reserving("capacity")).started == ["entitled"]


@pytest.mark.parametrize(("priority", "started"), [(0, "small"), (1, "big")])
def test_a_gang_larger_than_its_share_needs_a_queue_of_higher_priority_to_go_first(priority, started):
    cluster = [one_idle_node(), b.queue("default", priority=priority), b.queue("other")]
    world = World(cluster, job("small", queue="other", gpu=1), config=reserving("proportion"))
    first = world.cycle().started
    world.delete(job("old", on="n0"))
    assert first + world.cycle().started == [started]


def test_a_borrower_and_the_job_that_it_holds_back_do_not_wait_for_each_other():
    never = [b.queue("other"), job("never", gpu=9, queue="other")]
    waiting = [job("big", 2, age=100), job("small", gpu=1)]
    assert plan(nodes(2), never, waiting, config=reserving("proportion")).started == ["big"]


def test_a_job_that_may_not_borrow_the_idle_room_does_not_keep_it():
    foreign = [b.pod(f"f{i}", on=f"n{i}", gpu=1, spec={"schedulerName": "other"}) for i in range(2)]
    entitled = [b.queue("other"), job("stuck", queue="other")]
    waiting = [job("big", 2, age=100, gpu=7), job("small", gpu=1)]
    assert plan(nodes(2), foreign, entitled, waiting, config=reserving("proportion")).started == ["small"]


def test_pods_beyond_a_minimum_fill_the_gaps_in_the_same_cycle():
    elastic = job("elastic", 3, "1h", age=200, gpu=1, min_member=1)
    assert len(plan(one_idle_node(), elastic, config=reserving()).binds) == 3


def test_a_gang_that_admission_would_refuse_is_admitted_to_reserve_and_short_jobs_still_get_in():
    cluster = [nodes(2), job("old", 1, "2h", on="n0", fields=asking(8)), job("big", 2, age=100, fields=asking(16))]
    world = World(cluster, config=reserving("overcommit", "proportion"))
    assert world.cycle().phases["big"] == "Inqueue"
    for i in range(3):
        world.apply(job(f"long{i}", 1, "9h", fields=asking(8)))
        world.settle()
    world.apply(job("short", 1, "1h", fields=asking(8)))
    assert [name for outcome in world.settle() for name in outcome.started] == ["short"]
    assert [phase.value for name, phase in world.shown(lambda each: each.phase).items() if "long" in name] == [
        "Inqueue",
        "Pending",
        "Pending",
    ]


def test_a_gang_without_pods_reserves_for_a_minute():
    [group, *_] = job("big", 2, age=100, fields=asking(16))
    world = World(nodes(2), job("old", 1, "2h", on="n0"), group, job("small", gpu=1), config=reserving("overcommit"))
    assert not any(outcome.started for outcome in world.settle())
    assert world.shown(lambda each: each.phase.value)["big"] == "Inqueue"
    assert not world.cycle(after=59).started
    assert world.cycle(after=1).started == ["small"]


def test_a_gang_of_several_shapes_moves_aside_for_a_long_job_if_it_can():
    gang = [job("big", 2, age=100, fields={"minMember": 3}), b.pod("big-launcher", "big", cpu=1)]
    cluster = [nodes(4), job("old", 3, "2h", on=["n1", "n2", "n3"])]
    world = World(cluster, gang, job("long", 1, "9h"), config=reserving())
    assert world.cycle().binds == {"long-0": "n0"}
    assert expected(world) == {"big": 2 * HOUR}


def test_the_search_corrects_a_count_that_is_too_hopeful():
    """Each shape alone fits at once, but not both."""
    gang = [job("big", 1, age=100, gpu=5, fields={"minMember": 2}), b.pod("big-other", "big", gpu=4, cpu=1)]
    running = [job(f"old{i}", 1, f"{i + 1}h", on="n0", gpu=2) for i in range(4)]
    world = World(nodes(2), running, gang, config=reserving())
    world.cycle()
    assert expected(world) == {"big": 2 * HOUR}


def test_a_pod_that_the_gang_must_avoid_is_waited_for_and_kept_away():
    noisy = {"labels": {"app": "noisy"}, "gpu": 1}
    gang = job(
        "big", 2, age=100, gpu=1, labels={"app": "big"}, spec=b.apart(b.pod_term(app="noisy"), b.pod_term(app="big"))
    )
    world = World(nodes(2), job("old", 1, "2h", on="n0", **noisy), gang, config=reserving())
    world.apply(job("loud", **noisy), job("quiet", gpu=1))
    assert world.cycle().started == ["quiet"]
    assert expected(world) == {"big": 2 * HOUR}


@pytest.mark.parametrize(("runtime", "start"), [("3h", 3 * HOUR), (None, float("inf"))])
def test_a_rack_bound_gang_reserves_one_rack(runtime, start):
    racks = [b.node(f"{rack}{i}", gpu=8, labels={"rack": rack}) for rack in "abc" for i in range(2)]
    running = [job("x", 1, runtime, on="b0", gpu=1), job("y", 2, on=["a0", "c1"], gpu=7)]
    gang = job("big", 2, age=100, fields={"networkTopology": {"mode": "hard", "highestTierAllowed": 1}})
    network = {"name": "network-topology-aware", "arguments": {"hypernode.labels": "rack"}}
    world = World(racks, running, gang, [job(f"long{i}", 1, "9h") for i in range(3)], config=reserving(network))
    assert sorted(world.cycle().binds.values()) == ["a1", "c0"]
    assert expected(world) == {"big": start}


def test_a_claimant_behind_the_reserved_job_evicts_nobody_on_its_nodes():
    classes = [b.priority_class("high", 10), b.priority_class("mid", 5)]
    high, mid = ({"priorityClassName": name} for name in ("high", "mid"))
    running = [job("old", 1, "2h", on="n0", fields=high), job("low", 1, "1h", on="n1")]
    cluster = [nodes(2), classes, running, job("big", 2, age=100, fields=high)]
    assert plan(cluster, job("long", 1, "9h", fields=mid), config=reserving("drf", actions=EVICTING)).victims == []
    assert plan(cluster, job("short", 1, "1h", fields=mid), config=reserving("drf", actions=EVICTING)).victims == [
        "low-0"
    ]


def test_a_job_that_can_preempt_does_so_and_reserves_nothing():
    cluster = [nodes(2), b.priority_class("high", 10), job("old", 1, "2h", on="n0")]
    waiting = [job("big", 2, fields={"priorityClassName": "high"}), job("short", 1, "1h")]
    world = World(cluster, waiting, config=reserving("drf", actions=EVICTING))
    outcome = world.cycle()
    assert (outcome.victims, outcome.started, list(expected(world))) == (["old-0"], [], ["short"])


def test_a_best_effort_pod_leaves_the_last_place_on_a_reserved_node():
    cluster = [nodes(2, pods=2), job("old", 1, "2h", on="n0"), job("big", 2, age=100)]
    outcome = plan(cluster, [b.gang(name, 1) for name in "abc"], config=reserving())
    assert sorted(outcome.binds.values()) == ["n0", "n1"]


def test_a_users_plugin_can_reserve():
    class Chosen(Plugin):
        name = "chosen"

        def reserves(self, job):
            return job.name == "big"

    jobs = [job("small", gpu=1), job("earlier", gpu=0, cpu=1, age=200)]
    outcome = plan(one_idle_node(), jobs, config=config(["gang", "chosen"]), plugins=[Chosen])
    assert outcome.started == ["earlier"]


SLA = config(["priority", "gang", {"name": "sla", "arguments": {"sla-waiting-time": "10m"}}], ["overcommit"])


def test_under_sla_a_gang_reserves_from_its_deadline_on():
    world = World(one_idle_node(), job("first", gpu=1), config=SLA)
    assert world.cycle().started == ["first"]
    world.cycle(after=450)
    assert world.cycle(after=45).sleep_until == NOW + 500
    world.apply(job("second", gpu=1))
    assert not world.cycle(after=5).started


@pytest.mark.parametrize(
    ("annotations", "phase"),
    [
        ({}, "Pending"),
        ({"sla-waiting-time": "1m"}, "Inqueue"),
        ({"volcano.sh/sla-waiting-time": "1h", "sla-waiting-time": "1m"}, "Pending"),
        ({"volcano.sh/sla-waiting-time": "soon", "sla-waiting-time": "1m"}, "Inqueue"),
        ({"sla-waiting-time": "0s"}, "Pending"),
    ],
)
def test_under_sla_an_overdue_job_is_admitted(annotations, phase):
    [group, *_] = job("big", 2, age=100, annotations=annotations, fields=asking(100))
    assert plan(nodes(2), group, config=SLA).phases == {"big": phase}
