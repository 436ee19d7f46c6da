"""Reservations against a plain EASY."""

import os
import random
from math import inf

import pytest

from lahar.scheduler.reservations import forecast, timeline
from testbed import builders as b
from tests.scheduler.harness import NOW
from tests.scheduler.reservations.replays import NODES, replay, under
from tests.scheduler.reservations.scenes import job, reserving

MAX_WAIT = 600
seeds = pytest.mark.parametrize("seed", range(int(os.environ.get("LAHAR_TEST_SEEDS", "6"))))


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


def whole_nodes(jobs, *, states_times=True, **fields):
    """Each job's arrival, real time and manifests."""
    for i, (arrival, size, stated, real) in enumerate(jobs):
        asked = {"minResources": b.quantities(gpu=8 * size)}
        yield arrival, real, job(f"j{i:03}", size, states_times and f"{stated}s", age=-arrival, fields=asked, **fields)


@seeds
@pytest.mark.parametrize("order", ["arrival", "shortest"])
def test_every_job_starts_when_a_plain_easy_starts_it(seed, order, monkeypatch):
    monkeypatch.setattr(timeline, "_EXTRA_ROWS", 4)
    jobs, arguments = list(workload(seed)), {"maxWait": f"{MAX_WAIT}s"} if order == "shortest" else {}
    assert replay(whole_nodes(jobs), under(reserving(order=order, **arguments))) == easy(
        jobs, shortest=order == "shortest"
    )


@pytest.mark.parametrize("seed", range(1))
def test_so_does_a_job_whose_start_only_a_search_can_confirm(seed):
    jobs, apart = list(workload(seed)), b.spread(b.HOSTNAME, app="any")
    assert replay(whole_nodes(jobs, labels={"app": "any"}, spec=apart), under(reserving())) == easy(
        jobs, shortest=False
    )


@pytest.mark.parametrize("states_times", [True, False])
@pytest.mark.parametrize("plugins", [(), ("overcommit", "drf", "proportion", "nodeorder")])
def test_a_stream_of_small_jobs_cannot_keep_a_gang_out(states_times, plugins):
    jobs = [(10 * i, 1, 100, 100) for i in range(40)]
    jobs.insert(12, (115, NODES, 100, 100))
    assert replay(whole_nodes(jobs, states_times=states_times), under(reserving(*plugins)))[12] == 210


RACKS = [b.node(f"n{i}", gpu=8, cpu=16, labels={"rack": f"r{i // 3}"}) for i in range(6)]
NETWORK = {"name": "network-topology-aware", "arguments": {"hypernode.labels": "rack"}}


def of_many_kinds(seed, queues=("default",), *, are_honest=True):
    """Jobs that share nodes, with launchers, anti-affinity and racks. Each fits an empty cluster."""
    dice, arrival = random.Random(seed), 0
    for i in range(30):
        name, arrival, stated = f"j{i:03}", arrival + dice.choice([0, 10, 60]), dice.choice([60, 300, 900])
        size, has_launcher = dice.choice([1, 1, 2, 3, 5]), dice.random() < 0.3
        fields = {"minMember": size + has_launcher}
        each = {"gpu": dice.choice([0, 1, 2, 4, 8]), "cpu": dice.choice([1, 4, 12]), "labels": {"job": name}}
        if size < 4 and dice.random() < 0.3:
            fields["networkTopology"] = {"mode": "hard", "highestTierAllowed": 1}
        if dice.random() < 0.2:
            each["spec"] = b.apart(b.pod_term(job=name))
        if dice.random() < 0.5:
            fields["minResources"] = b.quantities(gpu=size * each["gpu"], cpu=size * each["cpu"])
        runtime = f"{stated}s" if are_honest or dice.random() < 0.7 else None
        objects = job(name, size, runtime, age=-arrival, fields=fields, queue=dice.choice(queues), **each)
        real = dice.choice([stated, dice.randint(1, stated if are_honest else 3 * stated)])
        yield arrival, real, objects + [b.pod(f"{name}-launcher", name, cpu=2)] * has_launcher


def expected(world):
    return [(job.key, start) for job, start in world.inspect().reserved_starts().items()]


@seeds
def test_the_first_job_in_line_starts_no_later_than_it_was_told(seed, monkeypatch):
    monkeypatch.setattr(forecast, "_SIMULATED_PODS", 32 * (seed % 2))
    world, told = under(reserving("overcommit", "binpack", NETWORK, depth=1 + seed % 3), RACKS), {}

    def note_the_first():
        for key, start in expected(world)[:1]:
            told[int(key[-3:])] = min(max(start, world.now) - NOW, told.get(int(key[-3:]), inf))

    starts = replay(of_many_kinds(seed), world, note_the_first)
    assert told
    assert not {i: (starts[i], start) for i, start in told.items() if starts[i] > start}


@seeds
@pytest.mark.slow
def test_without_run_times_a_gang_still_lands(seed):
    """Small jobs share nodes, come faster than they can run, and are in a queue that is served first."""
    dice, rack = random.Random(seed), {"networkTopology": {"mode": "hard", "highestTierAllowed": 1}}
    gang = job("j000", 3, age=-200, queue="z", fields=rack if seed % 2 else {})
    jobs = [(200, 10, gang)]
    for i in range(1, 70):
        runs, unknown = dice.randint(100, 200), {"labels": {"lahar.sh/user": f"new-{i}"}}
        jobs.append((5 * i, runs, job(f"j{i:03}", age=-5 * i, gpu=dice.choice([1, 2, 4]), fields=unknown)))
    starts = replay(jobs, under(reserving("nodeorder", NETWORK), RACKS, b.queue("z")))
    # It may trade a node for one that is nearer to having room, and then wait for a younger pod there.
    assert starts[0] <= max(starts[i] for i in range(1, 40)) + 2 * 200
    assert starts[0] < max(starts.values())


@seeds
def test_queues_overruns_and_unknown_times_never_leave_jobs_waiting_for_each_other(seed):
    share = {"deserved": b.quantities(gpu=16, cpu=32)}
    queues = [
        b.queue("default", **share),
        b.queue("red", weight=3, **share),
        b.queue("blue", capability=b.quantities(gpu=40)),
    ]
    plugins = ("overcommit", "drf", ["proportion", "capacity"][seed % 2], NETWORK)
    world = under(reserving(*plugins, depth=1 + seed % 3, maxWait=f"{1 + seed % 4}m"), RACKS, queues)
    assert len(replay(of_many_kinds(seed, ("default", "red", "blue"), are_honest=False), world)) == 30
