"""Each built-in plugin, from files to victims."""

import pytest

from lahar.objects import Metadata
from testbed.machine import GI, MI
from testbed.summary import disk, summary, written
from tests.agent.bench import uid

MEMORY_TAINT, DISK_TAINT = "lahar.sh/memory-pressure", "lahar.sh/disk-pressure"
VOLCANO_TAINT = "volcano.sh/offline-job-evicting"
OVERSUBSCRIBED = {"volcano.sh/oversubscription": "true"}

# On 16Gi, the hard threshold is 919Mi, the soft one 1329Mi and the urgent one 500Mi.
MEMORY_CASES = {
    "plenty is available": ({"available": 8 * GI}, 50, [], False),
    "cold page cache fills the node": ({"available": 12 * GI, "cold": 12 * GI - 50 * MI}, 50, [], False),
    "hot page cache fills the node": ({"available": 12 * GI, "hot": 12 * GI - 50 * MI}, 0, [], False),
    "hot page cache fills a node without PSI": ({"available": 12 * GI, "hot": 12 * GI - 50 * MI}, None, [], False),
    "tasks stall amid plenty of hot cache": ({"available": 12 * GI, "hot": 12 * GI - 500 * MI}, 50, [], False),
    "tasks stall, and the kubelet is about to act": ({"available": 2 * GI, "hot": 1800 * MI}, 50, ["batch"], True),
    "under the soft threshold": ({"available": 1000 * MI}, 50, [], True),
    "under the hard one, but nothing stalls": ({"available": 700 * MI}, 1, [], True),
    "under the hard one, and tasks stall": ({"available": 700 * MI}, 6, ["batch"], True),
    "under the hard one, without PSI": ({"available": 700 * MI}, None, [], True),
    "too low, without PSI": ({"available": 450 * MI}, None, ["batch"], True),
    "too low to wait for a stall": ({"available": 300 * MI}, 0, ["batch"], True),
    "too low by the kubelet's count": ({"available": 700 * MI, "hot": 500 * MI}, 0, ["batch"], True),
}


@pytest.mark.parametrize(("memory", "stall", "victims", "is_tainted"), MEMORY_CASES.values(), ids=MEMORY_CASES)
def test_memory(any_bench, memory, stall, victims, is_tainted):
    any_bench.pod("batch", GI, batch=True)
    any_bench.pod("cache", 0, batch=True, figures={"cold": 2 * GI, "hot": 2 * GI, "dentries": 2 * GI})
    any_bench.pod("service", 2 * GI)
    any_bench.machine.memory(**memory)
    any_bench.machine.stall(stall)
    assert (any_bench.run(15), any_bench.taints) == (victims, {MEMORY_TAINT} if is_tainted else set())


def test_short_spikes_neither_evict_nor_taint(any_bench):
    any_bench.pod("batch", GI, batch=True)
    for _ in range(5):
        any_bench.press(100 * MI)
        any_bench.run(1)
        any_bench.press(8 * GI)
        any_bench.run(0.5)
    assert (any_bench.evicted, any_bench.taints, any_bench.news) == ([], set(), [])


def test_it_stays_ahead_of_a_kubelet_with_a_higher_threshold(bench):
    bench.start(plugins={"memory": {"kubelet": "10%"}})
    bench.pod("batch", 4 * GI, batch=True)
    bench.press(16 * GI // 10 + 20 * MI, stall=0)
    assert bench.run(1.5) == ["batch"]
    assert bench.evicted[0].is_urgent


@pytest.mark.parametrize("hard", ["50%", "8Gi"])
def test_a_threshold_that_is_far_too_high_is_not_urgent(bench, hard):
    bench.start(plugins={"memory": {"hard": hard}})
    bench.pod("batch", 4 * GI, batch=True, grace=600)
    bench.press(6 * GI)
    assert bench.run(2) == ["batch"]
    [order] = bench.evicted
    assert (order.is_urgent, order.grace_seconds) == (False, 600)
    assert order.why == (
        "available memory is 6Gi, under the hard threshold of 8Gi (tasks stall for memory 20% of the time),"
        " and has been for 1s; this pod holds 4Gi"
    )


def test_hot_cache_does_not_make_such_a_threshold_urgent(bench):
    bench.start(plugins={"memory": {"hard": "50%"}})
    bench.pod("batch", 4 * GI, batch=True)
    bench.machine.memory(6 * GI, hot=5 * GI)
    bench.run(2)
    assert [order.is_urgent for order in bench.evicted] == [False]


@pytest.mark.parametrize("plugin", ["memory", "disk"])
@pytest.mark.parametrize("hard", ["50%", "99%"])
def test_a_real_emergency_costs_no_more_for_such_a_threshold(bench, plugin, hard):
    bench.start(plugins={plugin: {"hard": hard, "hold": "0s"}})
    bench.judge.paused_until = bench.now + 600
    for name in "abcdefgh":
        bench.pod(name, GI, batch=True)
    if plugin == "memory":
        bench.press(400 * MI)
    else:
        pods = (written(uid(name), bench.now, logs=8 * GI) for name in "abcdefgh")
        bench.summary(summary(disk(bench.now, free=10 * GI), *pods))
    assert bench.run(10) == ["a"]
    assert "only this much of it is urgent" in bench.evicted[0].why


@pytest.mark.parametrize(
    ("reclaims", "cold", "stall", "is_batch", "victims", "is_tainted"),
    [
        (9, 0, 20, False, ["there"], True),
        (9, 0, 0, True, [], False),
        (9, 4 * GI, 20, True, [], False),
        (9, 0, None, True, ["there"], True),
        (9, 0, None, False, [], True),
        (0, 0, None, True, [], False),
        (0, 0, 20, True, [], False),
    ],
)
def test_a_numa_node_loses_only_a_pod_that_holds_memory_there(
    any_bench, reclaims, cold, stall, is_batch, victims, is_tainted
):
    any_bench.machine.numa(0, 8 * GI, 7 * GI)
    any_bench.machine.numa(1, 8 * GI, 100 * MI, cold=cold)
    any_bench.machine.reclaim(1000)
    any_bench.machine.stall(stall)
    any_bench.start()
    any_bench.pod("elsewhere", 2 * GI, batch=True, figures={"numa": 0})
    any_bench.pod("there", GI, batch=is_batch, figures={"numa": 1})
    assert any_bench.run(15, lambda: any_bench.machine.reclaim(reclaims)) == victims
    assert any_bench.taints == ({MEMORY_TAINT} if is_tainted else set())


def test_a_busy_cpu_costs_one_batch_pod_and_the_node_opens_under_the_low_mark(any_bench):
    bench, cores = any_bench, {"service": 2.0, "big": 1.2, "small": 0.4}
    bench.start(period="2s", quietPeriod="10s")
    bench.node = Metadata("n", labels=OVERSUBSCRIBED)
    spent = dict.fromkeys(cores, 0)
    for name in cores:
        bench.pod(name, MI, batch=name != "service")

    def work():
        bench.machine.work(2, busy=sum(cores.values()) / 4)
        for name, amount in cores.items():
            spent[name] += 2 * amount
            bench.use(name, MI, cpu_seconds=spent[name])

    assert (bench.run(60, work), bench.taints) == ([], set())
    assert (bench.run(4, work), bench.taints) == (["big"], {VOLCANO_TAINT})
    assert "cpu in use is 3.6, over the hard threshold of 3.2 (90% against a watermark of 80%)" in bench.evicted[0].why
    del cores["big"]
    bench.remove("big")
    assert (bench.run(40, work), bench.taints) == ([], {VOLCANO_TAINT})
    cores["service"] = 0.4
    assert (bench.run(24, work), bench.taints) == ([], set())


@pytest.mark.parametrize(
    ("labels", "mark", "victims"),
    [
        (OVERSUBSCRIBED, None, ["batch"]),
        ({}, None, []),
        ({}, "65", ["batch"]),
        ({"volcano.sh/oversubscription": "false"}, "65", []),
        (OVERSUBSCRIBED, "90", []),
        ({"volcano.sh/oversubscription": "True"}, None, ["batch"]),
        (OVERSUBSCRIBED, "9O", []),
        (OVERSUBSCRIBED, "0.9", []),
    ],
)
@pytest.mark.parametrize("prefix", ["volcano.sh/", "volcano.sh/oversubscription-"])
def test_the_memory_watermark_follows_the_node(bench, prefix, labels, mark, victims):
    annotations = {f"{prefix}evicting-memory-high-watermark": mark} if mark else {}
    bench.node = Metadata("n", labels=labels, annotations=annotations)
    bench.pod("batch", 3 * GI, batch=True)
    bench.pod("service", 8 * GI)
    bench.machine.memory(4 * GI)
    assert bench.run(62) == victims
    assert [*bench.verdict.failures] == (["watermarks"] if mark in ("9O", "0.9") else [])


def test_a_watermark_never_costs_a_service(bench):
    bench.node = Metadata("n", labels=OVERSUBSCRIBED)
    bench.pod("batch", MI, batch=True)
    bench.pod("service", 8 * GI)
    bench.machine.memory(4 * GI)
    assert (bench.run(62), bench.taints) == ([], {VOLCANO_TAINT})


def test_services_alone_do_not_keep_a_node_closed_between_the_marks(bench):
    bench.start(quietPeriod="10s", taints={VOLCANO_TAINT: bench.now + 10})
    bench.node = Metadata("n", labels=OVERSUBSCRIBED)
    bench.pod("service", 8 * GI)
    bench.machine.memory(8 * GI)
    assert (bench.run(11), bench.taints) == ([], set())


@pytest.mark.parametrize(
    ("space", "age", "victims", "taints"),
    [
        ({}, 0, [], set()),
        ({"free": 13 * GI}, 0, [], {DISK_TAINT}),
        ({"free": 11 * GI}, 0, ["scratch"], {DISK_TAINT}),
        ({"free": 2 * GI}, 0, ["scratch", "logs"], {DISK_TAINT}),
        ({"inodes_free": 60_000}, 0, ["files"], {DISK_TAINT}),
        ({"free": 11 * GI}, 600, [], {DISK_TAINT}),
    ],
)
def test_disk(bench, space, age, victims, taints):
    uses = {"scratch": {"empty_dir": 8 * GI}, "logs": {"logs": 4 * GI}, "files": {"layer": GI, "inodes": 50_000}}
    for name in uses:
        bench.pod(name, MI, batch=True)
    pods = [written(uid(name), bench.now - age, **use) for name, use in uses.items()]
    bench.summary(summary(disk(bench.now, **space), *pods))
    assert (bench.run(35), bench.taints) == (victims, taints)


@pytest.mark.parametrize(
    ("images", "is_batch", "victims"),
    [(10 * GI, True, ["writer"]), (50 * GI, True, []), (None, True, []), (10 * GI, False, [])],
)
@pytest.mark.parametrize("place", ["empty_dir", "layer"])
def test_it_is_ahead_of_the_kubelet_on_the_disk_of_images_unless_those_fill_it(bench, place, images, is_batch, victims):
    bench.pod("writer", MI, batch=is_batch)
    files = disk(bench.now, free=16 * GI)
    used = images and images + (30 * GI if place == "layer" else 0)
    pod = written(uid("writer"), bench.now, **{place: 30 * GI})
    bench.summary(summary(files, pod, image_fs=files | {"usedBytes": used}))
    assert (bench.run(35), bench.taints) == (victims, {DISK_TAINT} if victims else set())
    assert not any(order.is_urgent for order in bench.evicted)


def test_a_disk_figure_that_still_shows_the_last_victim_costs_no_other(bench):
    for name in "ab":
        bench.pod(name, MI, batch=True)
    bench.summary(
        summary(disk(bench.now, free=11 * GI), *(written(uid(name), bench.now, logs=2 * GI) for name in "ab"))
    )
    assert bench.run(32) == ["a"]
    bench.remove("a")
    assert bench.run(100) == []
    bench.summary(summary(disk(bench.now, free=11 * GI), written(uid("b"), bench.now, logs=2 * GI)))
    assert bench.run(32) == ["b"]


@pytest.mark.parametrize("batch_only", [False, True])
@pytest.mark.parametrize("plugin", ["memory", "disk", "overuse"])
def test_a_plugin_can_be_kept_to_batch_pods(bench, plugin, batch_only):
    others = {name: {"enabled": False} for name in ("memory", "disk")}
    bench.start(plugins=others | {plugin: {"hold": "0s", "batchOnly": batch_only}})
    bench.pod("service", 2 * GI, memory="1Gi")
    bench.press(700 * MI)
    bench.summary(summary(disk(bench.now, free=11 * GI), written(uid("service"), bench.now, logs=2 * GI)))
    assert bench.run(1) == ([] if batch_only else ["service"])


def test_overuse_is_opt_in_and_must_last(any_bench):
    bench = any_bench
    bench.pod("greedy", 2 * GI, memory="1Gi")
    bench.pod("brief", 2 * GI, memory="1Gi")
    bench.pod("cached", GI, memory="1Gi", figures={"hot": 4 * GI, "dentries": GI})
    bench.pod("unsized", 2 * GI)
    bench.pod("reclaimed", 2 * GI, batch=True, **{"kubernetes.io/batch-memory": "2Gi"})
    bench.start(period="10s")
    assert bench.run(400) == []
    bench.start(period="10s", plugins={"overuse": None})
    assert bench.run(280) == []
    bench.use("brief", GI)
    assert (bench.run(100), bench.taints) == (["greedy"], set())
    assert bench.evicted[0].why == (
        "it uses 2Gi of memory, over the threshold of 1.2Gi for its request of 1Gi, and has for 5m"
    )


@pytest.mark.parametrize(
    ("layers_on", "full", "victims"),
    [
        ("imagefs", "imagefs", ["layer"]),
        ("imagefs", "nodefs", ["logs"]),
        ("nodefs", "imagefs", []),
        ("nodefs", "nodefs", ["layer"]),
        ("containerfs", "containerfs", ["layer"]),
        ("containerfs", "imagefs", []),
        ("containerfs", "nodefs", ["logs"]),
    ],
)
def test_writable_layers_are_blamed_only_for_the_disk_that_holds_them(bench, layers_on, full, victims):
    sizes = {"nodefs": 100 * GI, "imagefs": 90 * GI, "containerfs": 80 * GI}
    disks = {
        name: disk(bench.now, free=size // (9 if name == full else 2), capacity=size) for name, size in sizes.items()
    }
    for name in ("layer", "logs"):
        bench.pod(name, MI)
    pods = written(uid("layer"), bench.now, layer=30 * GI), written(uid("logs"), bench.now, logs=10 * GI)
    bench.summary(summary(disks["nodefs"], *pods, image_fs=disks["imagefs"], container_fs=disks[layers_on]))
    assert (bench.run(35), bench.taints) == (victims, {DISK_TAINT})
