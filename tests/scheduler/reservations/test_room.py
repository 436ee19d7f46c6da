"""When a reserved job is expected to start, and who may use its room until then."""

import pytest

from lahar.plugin import Plugin
from lahar.scheduler.reservations import forecast
from testbed import builders as b, devices as d, storage
from tests.scheduler.harness import NOW, World, plan
from tests.scheduler.reservations.scenes import HOUR, expected, job, nodes, one_idle_node, reserving
from tests.scheduler.test_work_in_a_mess import calls_of


@pytest.mark.parametrize(("runtime", "starts"), [("1h", True), ("2h", True), ("2h1s", False), (None, False)])
def test_a_job_takes_reserved_room_only_if_it_ends_in_time(runtime, starts):
    outcome = plan(one_idle_node(), job("small", 1, runtime, gpu=1), config=reserving())
    assert outcome.binds == ({"small-0": "n1"} if starts else {})


def test_both_sides_are_told_the_numbers():
    others = [job("long", 1, "3h", gpu=1), job("silent", gpu=1), job("typo", 1, "2w", gpu=1)]
    reasons = plan(one_idle_node(), others, config=reserving("proportion")).reasons
    assert reasons["big"].endswith(
        "none free); 1 of 2 pods fit; it has a reservation, and is expected to start by 2026-01-01 14:00:00 UTC"
    )
    assert reasons["long"] == (
        "HeldBack: its room is reserved for default/big; that job is expected to start by"
        " 2026-01-01 14:00:00 UTC; a run time of 2h as of 12:00:00 UTC would let this one in, and it states 3h"
    )
    assert reasons["silent"].endswith("and it states none in lahar.sh/runtime")
    assert reasons["typo"].endswith("its lahar.sh/runtime '2w' is no duration such as 1h30m")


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


def test_a_job_reserves_the_node_that_has_its_volume():
    running = [job("soon", 1, "1h", on="n0"), job("later", 1, "3h", on="n1", gpu=4)]
    waiting = [job("big", age=100, spec=storage.using("data")), job("long", 1, "4h", gpu=1)]
    world = World(nodes(2), storage.bound("data", on="n1"), running, waiting, config=reserving())
    assert not world.cycle().started
    assert expected(world) == {"big": 3 * HOUR}


@pytest.mark.parametrize(("cores", "runtime", "starts"), [(2, None, 2), (3, None, 0), (3, "10m", 2)])
def test_nobody_stays_where_a_filter_would_then_refuse_the_job_that_reserves(cores, runtime, starts):
    """Eight of the 24 cores are kept for the idle GPUs, and `big` needs 12 of the rest."""
    keeping = {"name": "resource-strategy-fit", "arguments": {"proportional": {"enable": True, "resources": b.GPU}}}
    jobs = [job("old", 1, "1h", on="n0", gpu=0, cpu=6), job("big", 2, gpu=0, cpu=6, age=100)]
    world = World(nodes(1, cpu=24), jobs, job("small", 2, runtime, gpu=0, cpu=cores), config=reserving(keeping))
    assert len(world.cycle().binds) == starts
    assert expected(world) == {"big": HOUR}


def test_a_large_gang_with_a_launcher_is_rehearsed_only_once(monkeypatch):
    running = [job(f"old{i}", 1, f"{i}h", on=f"n{i}") for i in range(1, 6)]
    big = [job("big", 40, age=100, gpu=1, fields={"minMember": 41}), b.pod("launcher", "big", gpu=4)]
    world = World(nodes(6), running, big, job("long", 1, "9h", gpu=5), config=reserving())
    assert not world.cycle().started
    assert expected(world) == {"big": 5 * HOUR}
    monkeypatch.delattr(forecast, "simulate")
    world.apply(job("old5", 1, "6h", on="n5"))
    world.delete(job("long"))
    world.cycle()
    assert expected(world) == {"big": 6 * HOUR}
    world.apply(job("spare", 1, "9h", gpu=4))
    assert world.cycle().started == ["spare"]


def test_room_is_kept_for_a_packing_that_the_scores_alone_would_not_find():
    narrow = [b.pod(f"narrow-{i}", "big", gpu=2) for i in range(25)]
    big = [job("big", 10, age=100, gpu=3, fields={"minMember": 35}), narrow]
    spreading = reserving("nodeorder")
    assert plan(nodes(10), big, config=spreading).started == ["big"]
    assert not plan(nodes(10), job("old", 1, "2h", on="n0"), big, job("small", gpu=1), config=spreading).started


def test_pods_go_round_the_seats_that_a_filter_needs_and_it_is_asked_only_about_changes():
    asked = []

    class Half(Plugin):
        name = "half"

        def filter_node(self, shape, node):
            asked.append(shape.request[b.GPU])
            return node.used(b.GPU) + shape.request[b.GPU] <= node.allocatable(b.GPU) // 2

    # `big` needs every large node, and leaves one GPU of each under the half.
    large, spare = nodes(40, gpu=16), [b.node(f"spare{i}", gpu=2) for i in range(30)]
    jobs = [job("old", 1, "1h", on="n0", gpu=2), job("big", 40, gpu=7, age=100), job("small", 70, gpu=1)]
    world = World(large, spare, jobs, config=reserving("half"), plugins=[Half])
    assert len(set(world.cycle().binds.values())) == 70
    assert expected(world) == {"big": HOUR}
    assert asked.count(7) < 70 * 40


def test_a_reservation_for_devices_does_not_try_out_the_end_of_every_pod_that_has_some():
    def moves_beside(running):
        manifests = [d.device_class(), d.resource_claim("big", d.request("gpus", 2))]
        manifests += [job("big", 1, "1h", gpu=0, cpu=1, spec=d.claiming("big"))]
        for i in range(running):
            name, on = f"old-{i}", f"n{i // 2}"
            # The two pods of each node are four places apart in the order in which all end.
            group, pod = job(name, 1, f"{10 + i // 2 + 4 * (i % 2)}m", on=on, gpu=0, cpu=1, spec=d.claiming(name))
            pod["metadata"]["uid"] = name
            manifests += [b.node(on), d.resource_slice(on, d.gpus(2)), group, pod]
            manifests += [d.allocated_claim(name, on, [f"gpu-{i % 2}"], consumers=[pod])]
        world = World(manifests, config=reserving())
        moves = calls_of(world.cycle, "Transaction.move")
        assert expected(world) == {"big": 14 * 60}
        return moves

    assert 0 < moves_beside(200) <= moves_beside(50)
