"""Reservations against a plain EASY, and under random events."""

import copy
import os
import random

import pytest

from lahar.scheduler.reservations import timeline
from testbed import builders as b
from tests.scheduler.churn import Churn, stamp
from tests.scheduler.harness import NOW, World, config
from tests.scheduler.test_reservations import EVICTING, job, nodes, reserving

NODES = 12
MAX_WAIT = 600
seeds = pytest.mark.parametrize("seed", range(int(os.environ.get("LAHAR_TEST_SEEDS", "5"))))


def workload(seed):
    """Each job's arrival, size, stated time and real time."""
    dice, arrival = random.Random(seed), 0
    for _ in range(50):
        arrival += dice.choice([0, 1, 30, 120])
        stated = dice.choice([60, 120, 300, 900])
        yield arrival, dice.choice([1, 1, 2, 3, 5, 8, NODES]), stated, dice.choice([stated, dice.randint(1, stated)])


def easy(jobs, *, shortest):
    starts, now = {}, 0
    while len(starts) < len(jobs):
        running = [i for i, start in starts.items() if start + jobs[i][3] > now]
        line = [i for i, each in enumerate(jobs) if each[0] <= now and i not in starts]
        if shortest:
            line.sort(key=lambda i: 0 if jobs[i][0] + MAX_WAIT <= now else jobs[i][2])
        free = NODES - sum(jobs[i][1] for i in running)
        while line and jobs[line[0]][1] <= free:
            starts[line[0]], free = now, free - jobs[line[0]][1]
            running.append(line.pop(0))
        if line:
            ends = [(starts[i] + jobs[i][2], jobs[i][1]) for i in running]
            spare = {end: free + sum(size for at, size in ends if at <= end) - jobs[line[0]][1] for end, _ in ends}
            shadow = min(end for end in spare if spare[end] >= 0)
            for i in sorted(line[1:], key=lambda i: (jobs[i][2] * shortest, i)):
                _, size, stated, _ = jobs[i]
                outlasts = now + stated > shadow
                if size <= free and (not outlasts or size <= spare[shadow]):
                    starts[i], free = now, free - size
                    spare[shadow] -= size * outlasts
        moments = [start + jobs[i][3] for i, start in starts.items()] + [each[0] for each in jobs]
        now = min(at for at in moments + [each[0] + MAX_WAIT for each in jobs if shortest] if at > now)
    return starts


def replay(jobs, configuration, *, states_times=True, **fields):
    """When each job starts, as Lahar sees arrivals, binds and ends come from a watch."""
    world, starts, objects = World(nodes(NODES), config=configuration, reports=False), {}, {}
    while len(starts) < len(jobs):
        now = round(world.now - NOW)
        for i, (arrival, size, stated, real) in enumerate(jobs):
            if arrival <= now and i not in objects:
                asked = {"minResources": b.quantities(gpu=8 * size)}
                objects[i] = job(f"j{i:03}", size, states_times and f"{stated}s", age=-arrival, fields=asked, **fields)
                world.apply(objects[i])
            elif objects.get(i) and i in starts and starts[i] + real <= now:
                world.delete(objects[i])
                objects[i] = None
        outcome = world.cycle()
        for name in outcome.started:
            starts[i := int(name[1:])] = now
            for pod in objects[i][1:]:
                pod["spec"]["nodeName"] = outcome.binds[pod["metadata"]["name"]]
                world.apply(pod | {"status": {"phase": "Running", "startTime": stamp(world.now)}})
        moments = [start + jobs[i][3] for i, start in starts.items()] + [each[0] for each in jobs]
        world.now = min([outcome.sleep_until, *(NOW + at for at in moments if at > now)])
    return starts


@seeds
@pytest.mark.parametrize("order", ["arrival", "shortest"])
def test_every_job_starts_when_a_plain_easy_starts_it(seed, order, monkeypatch):
    monkeypatch.setattr(timeline, "_SPARE_ROWS", 4)
    jobs, arguments = list(workload(seed)), {"maxWait": f"{MAX_WAIT}s"} if order == "shortest" else {}
    assert replay(jobs, reserving(order=order, **arguments)) == easy(jobs, shortest=order == "shortest")


@pytest.mark.parametrize("seed", range(1))
def test_so_does_a_job_whose_start_only_a_search_can_confirm(seed):
    jobs, apart = list(workload(seed)), b.spread(b.HOSTNAME, app="any")
    assert replay(jobs, reserving(), labels={"app": "any"}, spec=apart) == easy(jobs, shortest=False)


@pytest.mark.parametrize("states_times", [True, False])
@pytest.mark.parametrize("plugins", [(), ("overcommit", "drf", "proportion", "nodeorder")])
def test_a_stream_of_small_jobs_cannot_keep_a_gang_out(states_times, plugins):
    jobs = [(10 * i, 1, 100, 100) for i in range(40)]
    jobs.insert(12, (115, NODES, 100, 100))
    assert replay(jobs, reserving(*plugins), states_times=states_times)[12] == 210


def reservation(**arguments):
    return {"name": "reservation", "arguments": arguments}


CONFIGS = (
    config(["priority", "gang", reservation()], ["overcommit", "drf", "predicates", "proportion", "nodeorder"]),
    config(["gang", reservation(depth=3, order="shortest", maxWait="8900s")], ["predicates", "capacity", "binpack"]),
    config(
        ["priority", "gang", {"name": "sla", "arguments": {"sla-waiting-time": "9000s"}}], ["overcommit", "predicates"]
    ),
    config(["priority", "gang", reservation(depth=2)], ["predicates", "proportion"], actions="allocate, backfill"),
    config(["priority", "gang", reservation()], ["drf", "predicates", "proportion"], actions=EVICTING),
)


class TimedChurn(Churn):
    """Most jobs state a run time, and a bind is stamped as the API server does it."""

    def __init__(self, seed):
        self._bound = {}
        super().__init__(seed, CONFIGS)

    def put(self, *manifests):
        for each in manifests:
            if each["kind"] == "PodGroup" and "uid" not in each["metadata"] and self.random.random() < 0.8:
                each["metadata"]["annotations"]["lahar.sh/runtime"] = self.random.choice(["30s", "5m", "1h"])
            elif each["kind"] == "Pod" and "nodeName" in each["spec"]:
                bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": stamp(self.now)}
                each["status"]["conditions"] = copy.copy(self._bound.setdefault(each["metadata"].get("uid"), [bound]))
        super().put(*manifests)


def expected(world):
    return [(each.job.key, each.start) for each in world.scheduler.context.reservations]


@seeds
def test_nothing_that_is_remembered_changes_a_decision(seed):
    churn = TimedChurn(seed)
    remembering, forgetting = churn.watch(), churn.watch(remember_failures=False)
    for _ in range(30):
        outcome = remembering.cycle()
        assert outcome.starts == forgetting.cycle().starts
        assert remembering.shown(lambda each: each.phase) == forgetting.shown(lambda each: each.phase)
        assert [key for key, _ in expected(remembering)] == [key for key, _ in expected(forgetting)]
        churn.carry_out(outcome)
        churn.assert_binds_fit(outcome)
        churn.stir()
    assert remembering.scheduler.work.audit_mismatches == 0


@seeds
def test_the_scheduler_comes_to_rest_and_never_waits_for_an_idle_reservation(seed):
    churn = TimedChurn(seed)
    world = churn.watch()
    for _ in range(20):
        churn.stir()
        for outcome in world.settle():
            churn.carry_out(outcome)
        waiting = world.shown(lambda each: each.waiting).values()
        assert "NotTried" not in {why.code for pods in waiting for _, why in pods}
        # The first reservation waits for some pod to leave, or for a vacancy that is kept for seconds.
        first = next(iter(world.scheduler.context.reservations), None)
        if first and first.start == float("-inf") and not world.cluster.nodes.leaving:
            assert first.twins.reason.code == "QueueShare" or world.scheduler.context.vacancies.fences(first.twins)
