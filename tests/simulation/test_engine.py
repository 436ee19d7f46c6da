import numpy as np
import pytest

from lahar.cluster import Cluster
from lahar.cluster.pod import Pod, read_pod
from lahar.framework.answers import Rejected
from lahar.plugin import Plugin
from lahar.plugins import BUILT_IN
from lahar.scheduler import load_configuration
from lahar.scheduler.config.loader import DEFAULT
from lahar.simulation import engine
from lahar.simulation.engine import Engine
from lahar.simulation.replay import fair_shares
from testbed.builders import gang, node, pod, queue
from tests.scheduler.harness import NOW, World, as_object, config
from tests.simulation.replays import job, replay, replay_of, scenario_of, waits

DAY = 86_400


def preempting(**evictions):
    tiers = (["gang"], ["priority", "predicates"])
    return config(*tiers, actions="enqueue, allocate, preempt", evictions=evictions)


def test_a_job_starts_at_the_instant_at_which_room_comes_free():
    run = replay(job("a", 0, 100, gpus=8), job("b", 40, 50, gpus=8), job("c", 150, 5, gpus=4), nodes=1)
    assert waits(run) == {"a": 0, "b": 60, "c": 0}
    assert run.waits == (20, 0, 60, 60, pytest.approx((1 + 110 / 50 + 1) / 3))
    assert (run.seconds, run.utilization) == (155, pytest.approx((150 * 8 + 5 * 4) / (155 * 8)))
    assert sum(run.timeline.waiting) * run.timeline.step == pytest.approx(60, abs=0.01)


def test_all_that_happens_at_an_instant_comes_before_the_cycle():
    """Else `small` would take the first node to come free. In binary, 0.1 and 0.2 do not make 0.3."""
    running = [job("a", 0, 0.3, gpus=8), job("b", 0.1, 0.2, gpus=8)]
    run = replay(running, job("large", 0.3, 10, gpus=8, pods=2, priority=1), job("small", 0.2, 10, gpus=8), nodes=2)
    assert waits(run) == {"a": 0, "b": 0, "large": 0, "small": 10.1}


def test_a_job_of_no_length_frees_its_room_at_once():
    assert waits(replay(job("a", 0, 0, gpus=8), job("b", 0, 0, gpus=8), nodes=1)) == {"a": 0, "b": 0}


@pytest.mark.parametrize(("evictions", "grace"), [({}, 30), ({"maxGracePeriod": "5s"}, 5)])
def test_a_victim_takes_its_grace_period_and_then_begins_again(evictions, grace):
    jobs = job("low", 0, 1000, gpus=8, pods=2), job("high", 400, 100, gpus=8, priority=1)
    run = replay(jobs, nodes=2, config=preempting(**evictions))
    assert waits(run) == {"high": grace, "low": grace + 100}
    assert run.finished[0].turnaround == 400 + grace + 100 + 1000
    assert (run.evictions, run.work_lost) == (2, 16 * 400)


def test_a_job_that_loses_only_surplus_pods_works_on():
    jobs = job("elastic", 0, 1000, gpus=8, pods=2, minimum=1), job("high", 400, 100, gpus=8, priority=1)
    run = replay(jobs, nodes=2, config=preempting())
    assert (waits(run), run.evictions, run.work_lost, run.seconds) == ({"elastic": 0, "high": 30}, 1, 0, 1000)


def test_victims_leave_at_the_queues_rate_and_are_reprieved_if_room_comes_first():
    low = [job(f"low-{i}", 0, 1000, gpus=8) for i in range(3)]
    high = [job(f"high-{i}", 100, 150, gpus=8, priority=1) for i in range(3)]
    run = replay(low, high, nodes=3, config=preempting(claimRate=0.01))
    # A second of the rate was saved up. The third preemptor follows the first before its own victim's turn.
    assert [waits(run)[f"high-{i}"] for i in range(3)] == [30, 129, 180]
    assert run.evictions == 2


def test_a_queued_victim_that_finishes_is_not_evicted():
    low = [job(f"low-{i}", 0, 150, gpus=8) for i in range(2)]
    high = [job(f"high-{i}", 100, 500, gpus=8, priority=1) for i in range(2)]
    run = replay(low, high, nodes=2, config=preempting(claimRate=0.01))
    assert (waits(run)["high-1"], run.evictions) == (50, 1)


def test_jobs_that_can_never_start_are_reported_and_hold_up_nobody():
    jobs = job("wide", 0, 10, gpus=9), job("capped", 0, 10, gpus=2, queue="q"), job("fine", 5, 10, gpus=1)
    run = replay(jobs, queue("q", capability={"nvidia.com/gpu": 1}), nodes=2)
    assert waits(run) == {"fine": 0}
    assert {each.job: each.reason for each in run.unfinished} == {
        "default/wide": "NoNodeFits",
        "default/capped": "QueueLimit",
    }
    assert (run.jobs, run.seconds, run.is_cut_off) == (3, 15, False)


def test_gangs_that_deadlock_without_the_gang_plugin_are_reported():
    half = job("first", 0, 10, gpus=8), job("gang", 1, 10, gpus=8, pods=3)
    run = replay(half, nodes=2, config=config(["predicates"]))
    assert [(each.job, each.reason) for each in run.unfinished] == [("default/gang", "NoNodeFits")]


class Restless(Plugin):
    name = "restless"
    period: float = 600

    def shuffle_period(self):
        return self.period

    def shuffle(self, sweep):
        for each in sweep.running_on(0):
            sweep.evict(each, Rejected(self.name))


def restless(period):
    plugin = {"name": "restless", "arguments": {"period": period}}
    return {"config": config([plugin], actions="enqueue, allocate, shuffle"), "plugins": [Restless]}


def test_a_job_that_is_evicted_for_ever_is_given_up_on():
    victim = gang("doomed", 1, cpu=1, annotations={"lahar.sh/duration": "1h", "volcano.sh/preemptable": "true"})
    run = replay(victim, nodes=1, **restless(3000))
    assert (run.is_cut_off, [each.reason for each in run.unfinished]) == (True, ["Unfinished"])
    assert 2 * DAY < run.seconds < 3 * DAY
    assert "cut off" in run.warnings[0]


@pytest.mark.slow
def test_a_job_too_long_for_its_daily_window_is_given_up_on_while_it_waits():
    lent = node("n", cpu=1, labels={"volcano.sh/revocable-zone": "z"})
    asks = {"volcano.sh/preemptable": "true", "volcano.sh/revocable-zone": "*"}
    jobs = [gang(name, 1, cpu=1, annotations=asks | {"lahar.sh/duration": name}) for name in ("90m", "93m", "99h")]
    tdm = config([{"name": "tdm", "arguments": {"tdm.revocable-zone.z": "10:00-12:00"}}], actions="allocate, shuffle")
    run = replay(lent, jobs, config=tdm)
    # The second works from 11:30 until the window has closed, and again from 10:00 on the next day.
    assert waits(run) == {"90m": 10 * 3600, "93m": pytest.approx(33.5 * 3600, abs=120)}
    assert (run.is_cut_off, [each.job for each in run.unfinished]) == (True, ["default/99h"])


def test_timers_alone_cannot_keep_a_replay_going(monkeypatch):
    assert not replay(job("wide", 0, 10, gpus=9), nodes=1, **restless(3000)).is_cut_off
    monkeypatch.setattr(engine, "MOST_CYCLES", 100)
    run = replay(job("a", 0, 1, cpu=1), job("b", 1000 * DAY, 1, cpu=1), nodes=1, **restless(10))
    assert (run.is_cut_off, waits(run), [each.job for each in run.unfinished]) == (True, {"a": 0}, ["default/b"])


def test_a_year_of_waiting_costs_no_cycles():
    workload = scenario_of(job("a", 0, 365 * DAY, gpus=8), job("b", 1, 1, gpus=8), nodes=1)
    assert len(list(replay_of(workload).engine.play(workload.arrivals))) < 10


def test_a_queue_that_is_kept_from_its_share_lowers_fairness():
    first = [job(f"a-{i}", 0, 1000, gpus=8, queue="a") for i in range(2)]
    jobs = (first, job("b", 100, 100, gpus=8, queue="b"))
    starved = replay(jobs, nodes=2)
    assert [each.share_received for each in starved.queues] == pytest.approx([1, 0.1], abs=0.001)
    assert starved.fairness == pytest.approx(1.1**2 / (2 * 1.01), abs=0.001)
    reclaiming = config(["gang"], ["proportion"], actions="enqueue, allocate, reclaim")
    assert replay(jobs, nodes=2, config=reclaiming).fairness > 0.98


def test_shares_go_by_weight_and_no_further_than_demand():
    demands = np.array([[10, 1, 2, 0], [10, 10, 3, 0], [10, 10, 1, 0]], float)
    shares = fair_shares(12, demands, np.array([1.0, 1, 2]))
    assert pytest.approx(np.array([[3, 3, 6], [1, 11 / 3, 22 / 3], [2, 3, 1], [0, 0, 0]])) == shares.T


def test_the_engine_goes_on_from_a_cluster_as_it_stands():
    began = {"startTime": "2026-01-01T11:50:00Z"}
    going = {"deletionTimestamp": "2026-01-01T12:00:20Z"}
    world = World(
        [node(name, cpu=1) for name in "abc"],
        gang("ends", 1, on="a", cpu=1, status=began),
        gang("overran", 1, on="b", cpu=1, status=began),
        pod("leaving", on="c", cpu=1, meta=going),
        gang("pair", 2, cpu=1),
    )
    world.cycle()
    ahead = Engine(world.cluster, load_configuration(DEFAULT, BUILT_IN).configuration, NOW)
    ahead.adopt(lambda job: {"ends": 900, "overran": 300}.get(job.name))
    assert [(ahead.now - NOW, each.job) for starts in ahead.play() for each in starts] == [(300, "default/pair")]


def test_a_copy_of_a_pod_is_what_its_template_would_read_as():
    spec = {"activeDeadlineSeconds": 5, "terminationGracePeriodSeconds": 3, "priority": 2, "priorityClassName": "c"}
    spec |= {"schedulingGates": [{"name": "g"}], "volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}
    template = pod("p", "g", role="r", labels={"a": "b"}, annotations={"c": "d"}, spec=spec, cpu=1)
    read = read_pod(as_object(template), Cluster().shapes)
    copy = read.copy("p", read.created)
    assert [getattr(copy, name) for name in Pod.__slots__] == [getattr(read, name) for name in Pod.__slots__]
