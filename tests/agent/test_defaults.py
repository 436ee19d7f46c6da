"""The default thresholds, on very small and very large nodes."""

import pytest

from lahar.objects import Metadata
from testbed.machine import GI, MI, Machine
from testbed.summary import disk, summary, written
from tests.agent.bench import Bench, uid

CALM, TAINTS, EVICTS, URGENT = "calm", "taints", "evicts within the budget", "evicts urgently"


def outcome(bench):
    bench.run(35)
    if bench.evicted:
        [order] = bench.evicted
        assert order.grace_seconds == (30 if order.is_urgent else 900)
        return URGENT if order.is_urgent else EVICTS
    return TAINTS if bench.taints else CALM


def with_a_batch_pod(machine):
    bench = Bench(machine)
    bench.start(period="2s")
    bench.pod("batch", machine.total // 2, batch=True, grace=900)
    return bench


@pytest.mark.parametrize(
    ("total", "available", "stall", "expected"),
    [
        (512 * MI, 150 * MI, None, CALM),
        (GI, 200 * MI, 20, CALM),
        (GI, 140 * MI, 0, TAINTS),
        (GI, 140 * MI, 20, URGENT),
        (4 * GI, 450 * MI, 20, CALM),
        (64 * GI, 4 * GI, 20, CALM),
        (512 * GI, 11 * GI, 20, CALM),
        (512 * GI, 7 * GI, None, CALM),
        (512 * GI, 3584 * MI, 0, CALM),
        (512 * GI, 2 * GI, 0, TAINTS),
        (512 * GI, 2 * GI, None, TAINTS),
        (512 * GI, 2 * GI, 20, EVICTS),
        (512 * GI, GI, None, EVICTS),
        (512 * GI, 450 * MI, 20, URGENT),
        (24_576 * GI, 4 * GI, 20, CALM),
    ],
)
def test_memory(tmp_path, total, available, stall, expected):
    bench = with_a_batch_pod(Machine(tmp_path, total=total))
    bench.press(available, stall)
    assert outcome(bench) == expected


@pytest.mark.parametrize("stall", [None, 0])
@pytest.mark.parametrize("total", [512 * MI, GI, 4 * GI, 64 * GI, 24_576 * GI])
def test_on_a_node_of_any_size_it_is_urgent_before_the_kubelet_acts(tmp_path, total, stall):
    bench = with_a_batch_pod(Machine(tmp_path, total=total))
    bench.press(110 * MI, stall)
    assert outcome(bench) == URGENT


def test_without_psi_a_threshold_that_was_set_counts_alone(bench):
    bench.start(plugins={"memory": {"hard": "2Gi"}})
    bench.pod("batch", GI, batch=True, grace=900)
    bench.press(2000 * MI, None)
    assert outcome(bench) == EVICTS


@pytest.mark.parametrize(("available", "expected"), [(GI, CALM), (110 * MI, URGENT)])
def test_huge_pages_are_not_part_of_the_memory_that_can_run_short(tmp_path, available, expected):
    bench = with_a_batch_pod(Machine(tmp_path, total=512 * GI, huge_pages=504 * GI))
    bench.press(available)
    assert outcome(bench) == expected


@pytest.mark.parametrize(("available", "expected"), [(50 * GI, CALM), (10 * GI, EVICTS)])
def test_nor_do_they_count_towards_a_watermark(tmp_path, available, expected):
    bench = with_a_batch_pod(Machine(tmp_path, total=512 * GI, huge_pages=448 * GI))
    bench.node = Metadata("n", labels={"volcano.sh/oversubscription": "true"})
    bench.press(available)
    bench.run(30)
    assert outcome(bench) == expected


@pytest.mark.parametrize(("cache", "expected"), [(30 * GI, CALM), (2 * GI, EVICTS)])
def test_the_cache_of_zfs_is_available_down_to_its_minimum(tmp_path, cache, expected):
    bench = with_a_batch_pod(Machine(tmp_path, total=64 * GI))
    bench.machine.zfs(cache, least=2 * GI)
    bench.press(GI, stall=0)
    assert outcome(bench) == expected


def on_disk(machine, files, **arguments):
    bench = with_a_batch_pod(machine)
    bench.start(period="2s", plugins={"disk": arguments})
    pod = written(uid("batch"), bench.now, empty_dir=files["capacity"] // 2, inodes=files.get("inodes", 20) // 2)
    bench.summary(summary(disk(bench.now, **files), pod))
    return bench


@pytest.mark.parametrize(
    ("capacity", "withheld", "free", "expected"),
    [
        (10, None, 1.5, CALM),
        (10, None, 1.15, EVICTS),
        (10, None, 1.05, URGENT),
        (100, 10, 13, TAINTS),
        (100, 50, 15, CALM),
        (4000, None, 450, CALM),
        (4000, 400, 450, CALM),
        (4000, 400, 430, TAINTS),
        (4000, 400, 405, EVICTS),
        (4000, 400, 40, URGENT),
        # The kubelet's threshold has been lowered to 2%, and then switched off.
        (4000, 80, 130, CALM),
        (4000, 80, 90, EVICTS),
        (4000, 0, 45, CALM),
        (4000, 0, 5, URGENT),
    ],
)
def test_disk(machine, capacity, withheld, free, expected):
    bench = on_disk(machine, {"capacity": capacity * GI, "free": round(free * GI)})
    if withheld is not None:
        amounts = {"capacity": capacity, "allocatable": capacity - withheld}
        bench.status = {key: {"ephemeral-storage": f"{amount}Gi"} for key, amount in amounts.items()}
    assert outcome(bench) == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [({"kubelet": "50Gi"}, CALM), ({"kubelet": "15%"}, EVICTS), ({"hard": "12%", "urgent": "12%"}, URGENT)],
)
def test_thresholds_that_are_set_are_taken_as_written(machine, arguments, expected):
    assert outcome(on_disk(machine, {"capacity": 4000 * GI, "free": 450 * GI}, **arguments)) == expected


@pytest.mark.parametrize(
    ("total", "free", "expected"),
    [(10**6, 10**5, CALM), (10**6, 55_000, URGENT), (250 * 10**6, 17 * 10**6, CALM), (250 * 10**6, 13 * 10**6, EVICTS)],
)
def test_inodes(machine, total, free, expected):
    assert outcome(on_disk(machine, {"capacity": 100 * GI, "inodes": total, "inodes_free": free})) == expected
