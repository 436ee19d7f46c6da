"""Nothing starts on a node that is expected to run into its maintenance window."""

import pytest

from testbed.builders import CONTROLLED, gang, group, node, priority_class, quantities, queue
from tests.plugins.test_node_load import HOT, IDLE, REBALANCING
from tests.scheduler.evicting import CLASSES, evicting, since
from tests.scheduler.harness import NOW, World, config, stamp
from tests.scheduler.reservations.scenes import HOUR, expected, job, reserving
from tests.scheduler.stage import Stage
from tests.scheduler.test_consolidate import TRAIN, consolidating, movable
from tests.scheduler.test_work_in_a_backlog import configuration, odd
from tests.scheduler.test_work_in_a_mess import calls_of

MAINTENANCE = "lahar.sh/maintenance"
HIGH, LOW = {"priorityClassName": "high"}, {"priorityClassName": "low"}
DAEMON = {"ownerReferences": [CONTROLLED["ownerReferences"][0] | {"kind": "DaemonSet", "apiVersion": "apps/v1"}]}


def due(name, start=6, end=10, **fields):
    """A node whose window begins and ends so many hours from now."""
    window = f"{stamp(NOW + start * HOUR)}/{stamp(NOW + end * HOUR)}"
    return node(name, annotations={MAINTENANCE: window}, **{"gpu": 8} | fields)


@pytest.mark.parametrize(
    ("start", "end", "runtime", "starts"),
    [
        (6, 10, "6h", True),
        (6, 10, "6h1s", False),
        (6, 10, "100h", False),
        (0, 1, "1s", False),
        (-2, 0, "100h", True),
        (23, 25, None, False),
        (24, 25, None, True),
        (6, 10, "soon", False),
    ],
)
@pytest.mark.parametrize("gpus", [0, 8], ids=["best-effort", "ordinary"])
def test_a_job_starts_only_if_it_ends_in_time_whatever_the_plugins(start, end, runtime, starts, gpus):
    world = World(due("n", start, end), job("j", 1, runtime, gpu=gpus), config=config([]))
    assert bool(world.cycle().binds) is starts


def test_equal_jobs_of_different_run_times_get_their_own_answers_and_the_reason_has_the_window():
    jobs = [job(name, 1, runtime, gpu=1) for name, runtime in (("a", "8h"), ("b", "2h"), ("c", "7h"), ("d", "5h"))]
    outcome = World(due("n"), jobs).cycle()
    assert outcome.started == ["b", "d"]
    assert "due for maintenance before the job would end, from 2026-01-01 18:00 to 22:00 UTC" in outcome.reasons["a"]


@pytest.mark.parametrize("nodes", [[node("n")], [due("n", 100, 101, gpu=0)], [due("n", -2, -1, gpu=0)]])
def test_run_times_split_no_class_unless_a_window_tells_them_apart(nodes):
    world = World(nodes, [job(f"j{i}", 1, f"{i + 1}h") for i in range(30)])
    assert calls_of(world.cycle, "Cycle.constraints") < 5


def test_a_job_that_waits_loses_its_chance_as_time_passes():
    world = World(due("n"), running := job("old", on="n"), job("a", 1, "5h", gpu=1), job("b", 1, "1h", gpu=1))
    world.settle()
    world.delete(running)
    assert world.cycle(HOUR + 1).started == ["b"]


def test_jobs_wake_when_the_window_ends_without_an_audit():
    world = World(due("n", -1, 2), job("j", 1, "8h"), reports=False)
    assert world.settle()[-1].sleep_until == NOW + 2 * HOUR
    assert world.cycle(2 * HOUR).started == ["j"]


@pytest.mark.parametrize("changed", [node("n", gpu=8), due("n", 9, 10)])
def test_jobs_wake_when_the_annotation_goes_or_moves(changed):
    world = World(due("n"), job("j", 1, "8h"))
    world.settle()
    world.apply(changed)
    assert world.cycle().started == ["j"]


@pytest.mark.parametrize(
    "text",
    [
        "tomorrow",
        "2026-01-01T18:00:00Z",
        "2027-01-01T18:00:00/2027-01-01T22:00:00",
        "2027-01-02T00:00:00Z/2027-01-01T00:00:00Z",
        "0001-01-01T00:00:00+14:00/9999-12-31T23:59:59-14:00",
    ],
)
def test_an_annotation_that_cannot_be_read_closes_only_its_node(text):
    broken = node("a", gpu=8, annotations={MAINTENANCE: text})
    outcome = World(broken, node("b", gpu=8), job("x", 1, "1s"), job("y", 1, "1s")).cycle()
    assert outcome.binds == {"x-0": "b"}
    assert f"1 with an invalid {MAINTENANCE}" in outcome.reasons["y"]


@pytest.mark.parametrize("text", [" 2026-01-01t20:00:00+02:00 / 2026-01-01T22:00:00.5z\n", ""])
def test_other_zones_and_spaces_are_read(text):
    world = World(node("a", gpu=8, annotations={MAINTENANCE: text}), job("x", 1, "6h1s"), job("y", 1, "6h"))
    assert world.cycle().started == ["y" if text else "x"]


def test_a_queue_s_time_limit_and_a_pod_s_deadline_count_as_run_times():
    short = queue("short", annotations={"lahar.sh/default-runtime": "1h"})
    jobs = [job("a", gpu=1, queue="short"), job("b", gpu=1, spec={"activeDeadlineSeconds": 60}), job("c", gpu=1)]
    assert sorted(World(due("n"), short, jobs).cycle().started) == ["a", "b"]


def test_a_prediction_counts_and_a_new_one_wakes_the_job():
    world = World(due("n", gpu=16), first := job("first", on="n", ran=HOUR), job("next"), config=reserving())
    assert not world.settle()[0].binds
    world.delete(first)
    assert world.cycle().started == ["next"]


def test_a_new_prediction_costs_nothing_for_the_jobs_that_state_a_run_time():
    backlog = [job(f"j{i}", 1, f"{7 + i}h") for i in range(30)]
    world = World(due("n"), first := job("first", on="n", ran=HOUR), backlog, job("next"), config=reserving())
    world.settle()
    world.delete(first)
    assert 0 < calls_of(world.cycle, "Maintenance.file") < 5


def test_a_running_job_grows_onto_the_node_if_it_ends_in_time():
    first, second, third = job("j", 2, "8h", on="a", ran=3 * HOUR)
    del third["spec"]["nodeName"]
    third["status"] = {"phase": "Pending"}
    assert World(node("a", gpu=8), due("b"), first, second, third).cycle().binds == {"j-1": "b"}


def test_a_daemon_set_s_pod_starts_during_the_window_unless_it_asks_for_gpus():
    pods = [gang("driver", 1, cpu=1, meta=DAEMON), gang("disguised", 1, gpu=1, meta=DAEMON)]
    assert World(due("n", -1, 1), pods).cycle().started == ["driver"]


def contest(runtime, *more, actions="enqueue, allocate, preempt, backfill", **victim):
    running = job("low", on="n", fields=LOW, **victim)
    urgent = job("urgent", 1, runtime, fields=HIGH)
    return Stage(CLASSES, due("n"), running, urgent, *more, config=evicting(actions=actions))


@pytest.mark.parametrize(("runtime", "victims"), [("5h", ["low-0"]), ("5h59m50s", []), ("8h", [])])
def test_nobody_is_evicted_for_a_job_that_could_not_start_once_its_victims_have_left(runtime, victims):
    assert contest(runtime).cycle().victims == victims


def test_nor_is_a_pod_that_may_take_until_the_window_to_leave():
    assert contest("2h", spec={"terminationGracePeriodSeconds": 5 * HOUR}).cycle().victims == []


def test_nor_anybody_for_a_job_that_just_fits_an_idle_node_before_its_window():
    running, urgent = job("low", on="a", fields=LOW), job("urgent", 1, "5h30m", fields=HIGH)
    world = Stage(CLASSES, node("a", gpu=8), due("b"), running, urgent, config=evicting(actions="preempt, allocate"))
    outcome = world.cycle()
    assert (outcome.victims, outcome.binds) == ([], {"urgent-0": "b"})


def test_a_window_that_is_announced_later_ends_a_nomination_and_withdraws_its_victims():
    world = contest("4h")
    assert world.cycle().nominated == {"urgent-0": "n"}
    world.apply(due("n", 3, 4))
    outcome = world.cycle()
    assert (outcome.withdrawn, outcome.cleared) == (["low-0"], ["urgent-0"])


@pytest.mark.parametrize(("runtime", "phase"), [("2h", "Inqueue"), ("8h", "Pending")])
def test_a_job_is_not_admitted_for_evictions_that_would_not_start_it(runtime, phase):
    podless = group("g", annotations={"lahar.sh/runtime": runtime}, minResources=quantities(gpu=8), **HIGH)
    world = World(CLASSES, due("n"), job("low", on="n", fields=LOW), podless, config=evicting())
    assert world.cycle().phases["g"] == phase


def test_no_pod_is_moved_onto_the_node_and_a_move_is_called_off_by_a_later_window():
    def scattered(target):
        running = [gang("fixed", 1, on="a", gpu=6), movable("stray", "b", gpu=2)]
        return Stage(target, node("b", gpu=8), running, TRAIN, config=consolidating())

    assert scattered(due("a")).cycle().victims == []
    world = scattered(node("a", gpu=8))
    assert world.cycle().victims == ["stray-0"]
    world.apply(due("a"))
    assert world.cycle().withdrawn == ["stray-0"]


@pytest.mark.parametrize(("start", "victims"), [(6, []), (26, ["busy-0"])])
def test_shuffle_moves_no_pod_onto_the_node(start, victims):
    world = Stage(node("hot"), due("idle", start, 30), movable("busy", ["hot"], cpu=8), config=REBALANCING)
    world.measure(hot=HOT, idle=IDLE)
    assert world.cycle().victims == victims


@pytest.mark.parametrize(("runtime", "hours"), [("4h", 2), ("4h1s", 10)])
def test_a_reservation_is_for_before_the_window_or_else_for_its_end(runtime, hours):
    manifests = [node("a", gpu=8), due("b"), job("old", 1, "2h", on="a"), job("big", 2, runtime, age=100)]
    world = World(manifests, job("short", 1, "3h"), config=reserving())
    assert world.cycle().started == (["short"] if hours == 10 else [])
    assert expected(world) == {"big": hours * HOUR}


def test_a_job_that_waits_for_an_unknown_end_keeps_no_node_idle_that_it_cannot_use():
    manifests = [node("a", gpu=8), due("b"), job("old", on="a"), job("long", 1, "20h", age=100)]
    world = World(manifests, job("short", 1, "1h"), config=reserving())
    assert world.cycle().binds == {"short-0": "b"}
    assert expected(world) == {"long": 10 * HOUR}
    world = World(manifests[:3], job("big", 2, "20h", age=100), job("short", 1, "1h"), config=reserving())
    assert world.cycle().binds == {"short-0": "b"}
    assert expected(world) == {"big": 10 * HOUR}


def test_a_backlog_that_must_wait_for_the_window_gets_few_forecasts():
    running = [job(f"old{i}", on=f"n{i}") for i in range(2)]
    world = World([due(f"n{i}") for i in range(2)], running, odd(100, (1, 2, 4)), config=reserving())
    world.cycle()
    assert world.scheduler.work.forecasts < 10


def test_nodes_are_lent_that_a_job_within_its_share_cannot_use():
    running = [job("old", on="a", queue="x"), job("borrower", 1, "1h", queue="x"), job("long", 1, "8h", queue="y")]
    assert World(queue("x"), queue("y"), node("a", gpu=8), due("b"), running).cycle().binds == {"borrower-0": "b"}


def test_shares_are_not_cut_from_nodes_in_maintenance():
    held = [gang(f"x{i}", 1, on="a", gpu=4, queue="x", status=since(i)) for i in range(2)]
    nodes, queues = [node("a", gpu=8), due("b", -1, 5)], [queue("x"), queue("y")]
    world = World(nodes, queues, held, gang("y", 1, gpu=4, queue="y"), config=evicting(actions="allocate, reclaim"))
    assert world.cycle().victims == ["x0-0"]


def test_a_long_backlog_beside_idle_nodes_that_it_cannot_use_is_not_looked_at():
    nodes, running = [due(f"n{i}") for i in range(10)], gang("r", 1, on="n0", gpu=1)
    backlog = odd(300, (1, 2, 4), **HIGH)
    world = World(priority_class("high", 100), nodes, running, backlog, config=configuration(), reports=False)
    world.settle()
    world.delete(running)
    assert calls_of(world.cycle, "Cycle.constraints", "Cycle.lacks_room", "claim_of") < 20
