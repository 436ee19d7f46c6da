"""A node's procfs, sysfs and cgroups as files in a folder, in the kernel's own formats."""

import mmap
from pathlib import Path

MI, GI = 2**20, 2**30
LAYOUTS = ("v2-systemd", "v2-cgroupfs", "v1-systemd", "v1-cgroupfs")

_V2_STAT = """anon {anon}
file {file}
kernel 0
kernel_stack 0
pagetables 0
sock 0
shmem 0
file_mapped 0
file_dirty 0
file_writeback 0
anon_thp 0
inactive_anon {anon}
active_anon 0
inactive_file {cold}
active_file {hot}
unevictable 0
slab_reclaimable 0
workingset_refault_file 615
pgfault 113576
pgmajfault 311
"""
# A pod's own cgroup holds no process: its containers' amounts show only in the totals.
_V1_NAMES = ("cache", "rss", "rss_huge", "shmem", "mapped_file", "dirty", "writeback", "swap", "pgpgin", "pgpgout")
_V1_NAMES += ("pgfault", "pgmajfault", "inactive_anon", "active_anon", "inactive_file", "active_file", "unevictable")


def pod_path(layout: str, uid: str, qos: str = "burstable") -> str:
    """`qos` is empty for a Guaranteed pod."""
    if layout.endswith("cgroupfs"):
        return "/".join(filter(None, ("kubepods", qos, f"pod{uid}")))
    parent = f"kubepods.slice/kubepods-{qos}.slice/kubepods-{qos}" if qos else "kubepods.slice/kubepods"
    return f"{parent}-pod{uid.replace('-', '_')}.slice"


class Machine:
    """Calm until told otherwise. Amounts are in bytes."""

    def __init__(self, folder: Path, layout: str = LAYOUTS[0], total: int = 16 * GI, cpus: int = 4) -> None:
        self.proc, self.sys, self.cgroup = (folder / name for name in ("proc", "sys", "cgroup"))
        self.layout, self.total = layout, total
        self._is_v2 = layout.startswith("v2")
        self._cpus, self._busy, self._idle = cpus, 0, 0
        _write(self.cgroup / ("cgroup.controllers" if self._is_v2 else "memory/memory.stat"), "")
        self.memory(total * 3 // 4)
        self.stall(0)
        self.work(0, 0)

    @property
    def flags(self) -> list[str]:
        return [f"--proc-root={self.proc}", f"--sys-root={self.sys}", f"--cgroup-root={self.cgroup}"]

    def memory(self, available: int, *, cold: int = 0, hot: int = 0) -> None:
        """Page cache is part of what is available."""
        amounts = {"MemTotal": self.total, "MemFree": available - cold - hot, "MemAvailable": available}
        amounts |= {"Cached": cold + hot, "Active(file)": hot, "Inactive(file)": cold}
        _write(
            self.proc / "meminfo", "".join(f"{name + ':':16}{size // 1024:8} kB\n" for name, size in amounts.items())
        )

    def numa(self, number: int, total: int, free: int, *, cold: int = 0, cpus: str = "0-1") -> None:
        folder = self.sys / f"devices/system/node/node{number}"
        amounts = {"MemTotal": total, "MemFree": free, "Active(file)": 0, "Inactive(file)": cold, "SReclaimable": 0}
        _write(
            folder / "meminfo", "".join(f"Node {number} {name}: {size // 1024} kB\n" for name, size in amounts.items())
        )
        _write(folder / "cpulist", f"{cpus}\n")

    def stall(self, percent: float | None, microseconds: int = 0) -> None:
        """None is a kernel without PSI."""
        file = self.proc / "pressure/memory"
        if percent is None:
            file.unlink()
        else:
            rest = f"avg60=0.00 avg300=0.00 total={microseconds}\n"
            _write(file, f"some avg10={percent:.2f} {rest}full avg10=0.00 {rest}")

    def work(self, seconds: float, busy: float) -> None:
        """Lets time pass with this share of the CPUs in use."""
        self._busy += round(100 * self._cpus * seconds * busy)
        self._idle += round(100 * self._cpus * seconds * (1 - busy))
        each = "".join(f"cpu{number} 0 0 0 0 0 0 0 0 0 0\n" for number in range(self._cpus))
        _write(self.proc / "stat", f"cpu  {self._busy} 0 0 {self._idle} 0 0 0 0 0 0\n{each}intr 0\n")

    def pod(self, uid, anon, *, cold=0, hot=0, cpu_seconds=0, numa=0, qos="burstable") -> Path:
        """Returns the folder that has its memory files."""
        path, used = pod_path(self.layout, uid, qos), f"{anon + cold + hot}\n"
        if self._is_v2:
            folder = self.cgroup / path
            _write(folder / "memory.current", used)
            _write(folder / "memory.stat", _V2_STAT.format(anon=anon, file=cold + hot, cold=cold, hot=hot))
            _write(folder / "memory.numa_stat", f"anon N{numa}={anon}\nfile N{numa}={cold + hot}\nanon_thp N0=4096\n")
            _write(folder / "cpu.stat", f"usage_usec {round(cpu_seconds * 1e6)}\nuser_usec 0\nsystem_usec 0\n")
            return folder
        folder, pages = self.cgroup / "memory" / path, anon // mmap.PAGESIZE
        totals = {"cache": cold + hot, "rss": anon, "inactive_anon": anon, "inactive_file": cold, "active_file": hot}
        lines = [f"{name} 0\n" for name in _V1_NAMES] + [f"total_{name} {totals.get(name, 0)}\n" for name in _V1_NAMES]
        _write(folder / "memory.usage_in_bytes", used)
        _write(folder / "memory.stat", "".join(lines))
        _write(folder / "memory.numa_stat", f"anon=0 N0=0\nhierarchical_anon={pages} N{numa}={pages}\n")
        _write(self.cgroup / "cpu,cpuacct" / path / "cpuacct.usage", f"{round(cpu_seconds * 1e9)}\n")
        return folder


def _write(file: Path, text: str) -> None:
    """A reader never sees half of it."""
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{file.name}")
    draft.write_text(text)
    draft.replace(file)
