"""What is remembered of jobs: usage, run times, and the stored form of both."""

import gzip
import random
from collections import deque

import pytest

from lahar.cluster.history.run_times import Profile
from lahar.cluster.history.usage import GPUS, OTHERS
from lahar.objects import Metadata
from lahar.objects.history import DATA_KEY, HistoryMap, Stored, StoredAccount, StoredRuns, StoredTotal
from lahar.service.history.packing import MOST_BYTES, packed_to_fit
from testbed.builders import gang, node
from tests.scheduler.evicting import CLASSES, evicting, job
from tests.scheduler.harness import NOW, World, stamp
from tests.scheduler.stage import bound_ago

HOUR, DAY = 3600, 86_400
H100 = "gpu.lahar.sh/H100"
NODE = node("n1", gpu=8, labels={"nvidia.com/gpu.product": "H100"})


def recording(*manifests, **options):
    world = World(NODE, *manifests, **options)
    world.cluster.history.is_recorded = True
    return world


def running(name="job", ago=0, **fields):
    return gang(name, 1, on="n1", **{"gpu": 2, "cpu": 1, "status": bound_ago(ago)} | fields)


def stored_form(world):
    stored = Stored(1, 0, {})
    deque(world.cluster.history.copy_into(stored, world.now), maxlen=0)
    return HistoryMap(Metadata(), {DATA_KEY: packed_to_fit(stored)}).content()


def gpu_hours(world):
    periods = stored_form(world).periods
    return {name: sum(row.used.get(H100, 0) for row in rows) / 1000 / HOUR for name, rows in periods.items()}


def restarted(stored, now, *manifests, alive_until=0):
    world = recording(*manifests)
    world.now = now
    world.cluster.history.restore(stored, now, alive_until)
    world.cycle()
    return world


def test_use_is_split_by_day_and_month_and_old_periods_are_dropped():
    world = recording(running(ago=13 * HOUR))
    world.cycle()
    world.cycle(after=DAY)
    assert gpu_hours(world) == {"2025-12": 2, "2025-12-31": 2, "2026-01": 72, "2026-01-01": 48, "2026-01-02": 24}
    world.cycle(after=900 * DAY)
    names = gpu_hours(world)
    assert (sum(len(name) == 7 for name in names), sum(len(name) == 10 for name in names)) == (14, 63)


@pytest.mark.parametrize("cycles", [1, 240])
def test_decayed_usage_is_the_same_however_often_it_is_worked_out(cycles):
    world = recording(parts := running())
    world.cycle()
    for _ in range(cycles):
        world.cycle(after=4 * HOUR / cycles)
        stored_form(world)
    usage = world.cluster.history.usage
    assert usage.decayed("default", "default", GPUS) == pytest.approx(1000)
    world.delete(parts)
    world.cycle()
    world.cycle(after=8 * HOUR)
    assert usage.decayed("default", None, GPUS) == pytest.approx(250)


def test_downtime_is_charged_to_whoever_ran_in_it_and_only_for_as_long():
    world = recording(running("stays"), running("finishes"), running("vanishes"))
    world.cycle()
    world.cycle(after=HOUR)
    stored = stored_form(world)
    ended = {"containerStatuses": [{"state": {"terminated": {"finishedAt": stamp(NOW + 3 * HOUR)}}}]}
    finished = running("finishes", status=bound_ago(0) | ended | {"phase": "Succeeded"})
    after = restarted(stored, NOW + 5 * HOUR, running("stays"), finished, alive_until=NOW + 2 * HOUR)
    # The Lease shows that the pod which has vanished was still there after two hours.
    assert gpu_hours(after)["2026-01"] == 2 * (5 + 3 + 2)
    assert after.cluster.history.run_times.predict(Profile("default", "other")).likely == 3 * HOUR


def test_a_leader_whose_writes_failed_is_believed_only_until_the_first_start_that_it_did_not_store():
    world = recording(running("gone"))
    world.cycle()
    after = restarted(stored_form(world), NOW + 9 * HOUR, running(ago=-HOUR, gpu=4), alive_until=NOW + 9 * HOUR)
    assert gpu_hours(after)["2026-01"] == 2 * 1 + 4 * 8


def test_queues_that_a_tenant_makes_up_share_one_row():
    world = recording([running(f"job{number}", queue=f"made-up-{number}") for number in range(3)])
    world.cycle()
    world.cycle(after=HOUR)
    assert [row.queue for row in stored_form(world).periods["2026-01"]] == ["(none)"]


def test_a_stored_time_in_the_future_charges_nothing_twice():
    world = recording(running())
    world.cycle()
    world.cycle(after=2 * HOUR)
    assert gpu_hours(restarted(stored_form(world), NOW + HOUR, running()))["2026-01"] == 4


def test_a_prediction_is_of_the_last_three_jobs_of_that_size_or_else_of_any():
    world = recording()
    for gpus, minutes in ((1, 500), (1, 10), (1, 40), (1, 20), (4, 90)):
        world.apply(parts := running(ago=NOW - world.now, gpu=gpus, memory=f"{minutes}Mi"))
        world.cycle()
        world.delete(parts)
        world.cycle(after=60 * minutes)
    world.apply(gang("same", 1, gpu=1), gang("new", 1, gpu=2), gang("other", 1, gpu=1, namespace="other"))
    predictions = {job.name: world.cluster.history.prediction_for(job) for job in world.cluster.jobs.values()}
    assert predictions == {"same": (600, 1200, 2400), "new": (1200, 2400, 5400), "other": None}


def test_a_job_that_was_evicted_predicts_nothing():
    victim = job("low", "low", on="n1", gpu=8)
    world = recording(CLASSES, victim, job("high", "high", gpu=8), config=evicting())
    assert world.cycle().victims == ["low-0"]
    world.delete(victim)
    world.cycle(after=30)
    assert stored_form(world).run_times == []


def test_cycles_in_which_nothing_starts_or_ends_leave_nothing_new_to_store():
    world = recording(running(), gang("waits", 1, gpu=8))
    world.settle()
    changes = world.cluster.history.changes
    world.apply(NODE, running())
    world.cycle(after=DAY)
    assert world.cluster.history.changes == changes


def crowd(users, name_length):
    """Every user is at work in every period, on two models, and has run jobs of five sizes."""
    draw = random.Random(1)
    names = [draw.randbytes(name_length // 2).hex() for _ in range(users)]

    def amounts():
        return {name: draw.randrange(10**9) for name in ("cpu", H100, "gpu.lahar.sh/L4")}

    def totals():
        return [StoredTotal("default", name, amounts()) for name in names]

    accounts = [StoredAccount("default", name, {"cpu": 1000, H100: 8000}, amounts()) for name in names]
    runs = [StoredRuns(name, f"{size} {GPUS}=8", (draw.randrange(9999),) * 3) for name in names for size in range(5)]
    return Stored(1, NOW, {"2026-01": totals(), "2026-01-01": totals()}, accounts=accounts, run_times=runs)


def test_five_thousand_users_are_stored_whole():
    stored = crowd(5000, 12)
    again = HistoryMap(Metadata(), {DATA_KEY: packed_to_fit(stored)}).content()
    assert (again.periods, len(again.accounts), again.run_times) == (stored.periods, 5000, stored.run_times)


@pytest.mark.slow
def test_a_flood_of_users_still_fits_and_changes_no_queues_total():
    stored = crowd(12_000, 62)
    packed = packed_to_fit(stored)
    assert len(packed) <= MOST_BYTES
    rows = HistoryMap(Metadata(), {DATA_KEY: packed}).content().periods["2026-01"]
    assert rows[-1].user == OTHERS
    assert sum(row.used[H100] for row in rows) == sum(row.used[H100] for row in stored.periods["2026-01"])


FORMAT_1 = (
    b'{"version":1,"asOf":1767268800,"since":1767225600,"writer":"w","halfLife":14400,'
    b'"periods":{"2026-01":[["lab","u1",{"cpu":3600000,"gpu.lahar.sh/H100":7200000}]]},'
    b'"accounts":[["lab","u1",{},{"nvidia.com/gpu":2000000}]],"runTimes":[["u1","",[600]]],'
    b'"timeLimits":{"lab":[[1767225600,3600,null,["default/old"]]]}}'
)


def test_format_1_is_read():
    stored = HistoryMap(Metadata(), {DATA_KEY: gzip.compress(FORMAT_1)}).content()
    world = restarted(stored, NOW)
    history = world.cluster.history
    assert (gpu_hours(world), history.usage.decayed("lab", "u1", GPUS)) == ({"2026-01": 2}, 2000)
    assert history.run_times.predict(Profile("u1", "any")).likely == 600
    assert stored.time_limits["lab"][0].spared == {"default/old"}


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        ({}, "no binaryData"),
        ({DATA_KEY: b"plain"}, "damaged"),
        ({DATA_KEY: gzip.compress(FORMAT_1)[:-20]}, "cut short"),
        ({DATA_KEY: gzip.compress(FORMAT_1.replace(b'"version":1', b'"version":2'))}, "format 2"),
        ({DATA_KEY: gzip.compress(FORMAT_1.replace(b"14400", b"0"))}, "damaged"),
        ({DATA_KEY: gzip.compress(b" " * 2**26 + FORMAT_1, 1)}, "over the limit"),
    ],
    ids=["empty", "not gzip", "cut", "newer", "no half-life", "huge"],
)
def test_what_cannot_be_read_says_why(data, problem):
    with pytest.raises(ValueError, match=problem):
        HistoryMap(Metadata(), data).content()
