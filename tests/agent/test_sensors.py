import pytest

from lahar.agent.kernel import Cgroups, Machine as Sensor
from lahar.agent.kubelet import Summary
from lahar.objects import convert
from lahar.pressure.samples import Cpu, DiskUse, Memory, Use
from testbed.machine import GI, LAYOUTS, MI, Machine
from testbed.summary import disk, summary, written
from tests.agent.bench import START, uid

A, B = uid("a"), uid("b")


@pytest.mark.parametrize("qos", ["", "burstable", "besteffort"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_pod_is_read_in_every_layout(tmp_path, layout, qos):
    machine = Machine(tmp_path, layout)
    cgroups = Cgroups(machine.cgroup, has_numa=True)
    assert cgroups.read([A], -1) == {}
    for now, cpu_seconds in ((0, 100), (10, 115)):
        machine.pod(A, 64 * MI, cold=GI, hot=32 * MI, dentries=MI, cpu_seconds=cpu_seconds, numa=1, qos=qos)
        uses = cgroups.read([A, B], now)
    assert uses == {A: Use(working_set=97 * MI, memory=64 * MI, numa_memory={0: 0, 1: 64 * MI}, cpu=1500)}


def test_the_kubelet_may_have_a_cgroup_root_of_its_own(machine):
    name = f"kubelet-kubepods-burstable-pod{A.replace('-', '_')}.slice"
    parent = machine.cgroup / "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-burstable.slice"
    parent.mkdir(parents=True)
    machine.pod(A, MI).rename(parent / name)
    assert Cgroups(machine.cgroup, has_numa=False).read([A], 0)[A].memory == MI


@pytest.mark.parametrize("remains", [None, "", "max\n", "\0\xff"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_cgroup_that_vanishes_between_two_files_costs_only_its_own_figures(tmp_path, layout, remains):
    machine = Machine(tmp_path, layout)
    stat, _ = machine.pod(A, GI) / "memory.stat", machine.pod(B, MI)
    cgroups = Cgroups(machine.cgroup, has_numa=True)
    assert cgroups.read([A, B], 0).keys() == {A, B}
    stat.unlink() if remains is None else stat.write_text(remains)
    assert {pod: use.memory for pod, use in cgroups.read([A, B], 1).items()} == {B: MI}


def test_the_machine_is_read(machine):
    machine.memory(5 * GI, cold=GI, hot=3 * GI)
    machine.numa(0, 8 * GI, GI, cold=GI)
    machine.numa(1, 8 * GI, 3 * GI)
    machine.numa(2, 80 * GI, 0, cpus="")
    sensor = Sensor(machine.proc, machine.sys)
    assert sensor.memory() == Memory(16 * GI, 5 * GI, cold=2 * GI)
    assert sensor.numa() == {0: Memory(8 * GI, 2 * GI), 1: Memory(8 * GI, 3 * GI)}
    assert (sensor.cpu(0), sensor.stalls(0)) == (None, {"memory": 0})
    machine.work(2, busy=0.25)
    machine.stall(3, microseconds=800_000)
    assert (sensor.cpu(2), sensor.stalls(2)) == (Cpu(4000, 1000, 2), {"memory": 40})
    assert sensor.stalls(5) == {"memory": 3}


def test_a_file_is_read_to_its_end(tmp_path):
    machine = Machine(tmp_path, cpus=2048)
    sensor = Sensor(machine.proc, machine.sys)
    sensor.cpu(0)
    machine.work(2, busy=0.5)
    assert sensor.cpu(2) == Cpu(2_048_000, 1_024_000, 2)


def test_layers_count_for_the_disk_that_has_them():
    pod = written(A, START, layer=5, logs=30, empty_dir=200)
    one, two = (
        convert(summary(disk(START), pod, image_fs=each), Summary) for each in (None, disk(START, capacity=500 * GI))
    )
    assert ([*one.disks(START)], one.uses(START)) == (["nodefs"], {A: {"nodefs": DiskUse(235, 10)}})
    assert [*two.disks(START)] == ["nodefs", "imagefs"]
    assert two.uses(START) == {A: {"nodefs": DiskUse(230, 9), "imagefs": DiskUse(5, 1)}}


@pytest.mark.parametrize(
    "document",
    [{}, {"node": {"fs": {"availableBytes": 0, "capacityBytes": 9}}, "pods": [{}]}, summary(disk(0), written(A, 0))],
)
def test_a_summary_that_is_bare_or_old_gives_no_figure(document):
    read = convert(document, Summary)
    assert (read.disks(START), read.uses(START)) == ({}, {})


def test_layers_on_another_disk_are_not_taken_off_the_size_of_the_images():
    node_fs, pod = disk(START) | {"usedBytes": 40}, written(A, START, layer=30, logs=5)
    read = convert(summary(node_fs, pod, container_fs=disk(START, capacity=500 * GI)), Summary)
    assert {name: each.images for name, each in read.disks(START).items()} == {"nodefs": 40, "containerfs": None}
    assert read.uses(START) == {A: {"nodefs": DiskUse(5, 9), "containerfs": DiskUse(30, 1)}}
