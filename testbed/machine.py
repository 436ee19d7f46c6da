"""A node's procfs, sysfs and cgroups in a folder: files recorded from a kernel, with a test's figures put into them.

The kernel that gave `recorded/` had its memory controller on v1. v2's memory files follow the kernel's documentation.
"""

import mmap
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

MI, GI = 2**20, 2**30
LAYOUTS = ("v2-systemd", "v2-cgroupfs", "v1-systemd", "v1-cgroupfs")
RECORDED = Path(__file__).with_name("recorded")

_V2_NAMES = ("anon", "file", "kernel", "kernel_stack", "pagetables", "sec_pagetables", "percpu", "sock", "vmalloc")
_V2_NAMES += ("shmem", "zswap", "zswapped", "file_mapped", "file_dirty", "file_writeback", "swapcached", "anon_thp")
_V2_NAMES += ("file_thp", "shmem_thp", "inactive_anon", "active_anon", "inactive_file", "active_file", "unevictable")
_V2_NAMES += ("slab_reclaimable", "slab_unreclaimable", "slab", "workingset_refault_anon", "workingset_refault_file")


def pod_path(layout: str, uid: str, qos: str = "burstable") -> str:
    """Returns the path of a pod's cgroup. `qos` is empty for a Guaranteed pod."""
    if layout.endswith("cgroupfs"):
        return "/".join(filter(None, ("kubepods", qos, f"pod{uid}")))
    parent = f"kubepods.slice/kubepods-{qos}.slice/kubepods-{qos}" if qos else "kubepods.slice/kubepods"
    return f"{parent}-pod{uid.replace('-', '_')}.slice"


class Machine:
    """A node that is calm until it is told otherwise. Amounts are in bytes."""

    def __init__(
        self, folder: Path, layout: str = LAYOUTS[0], total: int = 16 * GI, cpus: int = 4, huge_pages: int = 0
    ) -> None:
        self.proc, self.sys, self.cgroup = (folder / name for name in ("proc", "sys", "cgroup"))
        self.layout, self.total, self._huge_pages = layout, total, huge_pages
        self._is_v2 = layout.startswith("v2")
        self._cpus, self._busy, self._idle, self._reclaims = cpus, 0, 0, 0
        _write(self.cgroup / ("cgroup.controllers" if self._is_v2 else "memory/memory.stat"), "")
        self.memory((total - huge_pages) * 3 // 4)
        self.stall(0)
        self.reclaim(0)
        self.work(0, 0)

    @property
    def flags(self) -> list[str]:
        return [f"--proc-root={self.proc}", f"--sys-root={self.sys}", f"--cgroup-root={self.cgroup}"]

    def memory(self, available: int, *, cold: int = 0, hot: int = 0) -> None:
        """Sets the node's memory. Page cache is part of what is available."""
        amounts = {"MemTotal": self.total, "MemFree": available - cold - hot, "MemAvailable": available}
        amounts |= {"Cached": cold + hot, "Active(file)": hot, "Inactive(file)": cold, "Hugetlb": self._huge_pages}
        _write(self.proc / "meminfo", _filled("proc/meminfo", amounts))

    def zfs(self, cache: int, least: int) -> None:
        """ZFS has a cache of this size, which it will not shrink below `least`."""
        sizes = {"c_min": least, "c_max": self.total, "size": cache, "l2_size": self.total}
        rows = "".join(f"{name:<32}4    {size}\n" for name, size in sizes.items())
        _write(self.proc / "spl/kstat/zfs/arcstats", f"{'name':<32}type data\n{rows}")

    def numa(self, number: int, total: int, free: int, *, cold: int = 0, cpus: str = "0-1") -> None:
        folder = self.sys / f"devices/system/node/node{number}"
        amounts = {"MemTotal": total, "MemFree": free, "Active(file)": 0, "Inactive(file)": cold, "SReclaimable": 0}
        _write(folder / "meminfo", _filled("numa/meminfo", amounts).replace("Node 0", f"Node {number}"))
        _write(folder / "cpulist", f"{cpus}\n")

    def stall(self, percent: float | None, microseconds: int = 0) -> None:
        """Sets the pressure stall figures. None stands for a kernel without PSI."""
        file = self.proc / "pressure/memory"
        if percent is None:
            file.unlink()
        else:
            figures = rf"some avg10={percent:.2f}\1total={microseconds}"
            _write(file, re.sub(r"some avg10=\S+(.*)total=\d+", figures, _recorded("proc/pressure")))

    def reclaim(self, times: int) -> None:
        """So many more allocations have found no free memory where they may take it."""
        self._reclaims += times
        _write(self.proc / "vmstat", _filled("proc/vmstat", {"allocstall_movable": self._reclaims}))

    def work(self, seconds: float, busy: float) -> None:
        """Lets time pass with this share of the CPUs in use."""
        self._busy += round(100 * self._cpus * seconds * busy)
        self._idle += round(100 * self._cpus * seconds * (1 - busy))
        whole, first, _, *rest = _recorded("proc/stat").splitlines(keepends=True)
        ticks = re.sub(r"\d+( \d+ \d+ )\d+", rf"{self._busy}\g<1>{self._idle}", whole, count=1)
        each = [first.replace("cpu0", f"cpu{number}") for number in range(self._cpus)]
        _write(self.proc / "stat", "".join([ticks, *each, *rest]))

    def pod(self, uid, anon, *, cold=0, hot=0, dentries=0, cpu_seconds=0, numa=0, qos="burstable") -> Path:
        """Returns the folder that has its memory files."""
        path, used = pod_path(self.layout, uid, qos), f"{anon + cold + hot + dentries}\n"
        lists = {"inactive_anon": anon - anon // 4, "active_anon": anon // 4, "inactive_file": cold, "active_file": hot}
        if self._is_v2:
            folder = self.cgroup / path
            stat = dict.fromkeys(_V2_NAMES, 0) | lists | {"anon": anon, "file": cold + hot}
            stat |= dict.fromkeys(("kernel", "slab", "slab_reclaimable"), dentries)
            _write(folder / "memory.current", used)
            _write(folder / "memory.stat", "".join(f"{name} {size}\n" for name, size in stat.items()))
            _write(folder / "memory.numa_stat", "".join(f"{name} {_on(numa, size)}\n" for name, size in stat.items()))
            _write(folder / "cpu.stat", _filled("v2/cpu.stat", {"usage_usec": round(cpu_seconds * 1e6)}))
            return folder
        # A pod's own cgroup holds no process: its containers' amounts show only in the totals.
        folder, pages = self.cgroup / "memory" / path, anon // mmap.PAGESIZE
        totals = {f"total_{name}": size for name, size in (lists | {"rss": anon, "cache": cold + hot}).items()}
        by_node = re.sub(
            r"(hierarchical_anon=).*", rf"\g<1>{pages} {_on(numa, pages)}", _recorded("v1/memory.numa_stat")
        )
        _write(folder / "memory.usage_in_bytes", used)
        _write(folder / "memory.stat", _filled("v1/memory.stat", totals))
        _write(folder / "memory.numa_stat", by_node)
        _write(self.cgroup / "cpu,cpuacct" / path / "cpuacct.usage", f"{round(cpu_seconds * 1e9)}\n")
        return folder


@cache
def _recorded(name: str) -> str:
    return (RECORDED / name).read_text()


def _filled(name: str, figures: Mapping[str, int]) -> str:
    """Returns a recorded file with other figures. It must have a line for each."""
    text = _recorded(name)
    for key, figure in figures.items():
        [line] = re.finditer(rf"^(?:Node 0 )?{re.escape(key)}:? +(\d+)( kB)?$", text, re.MULTILINE)
        text = f"{text[: line.start(1)]}{figure // 1024 if line[2] else figure}{text[line.end(1) :]}"
    return text


def _on(node: int, amount: int) -> str:
    """Puts the whole amount on this NUMA node, which is the last."""
    return " ".join(f"N{each}={amount if each == node else 0}" for each in range(node + 1))


def _write(file: Path, text: str) -> None:
    """Writes the file so that a reader never sees half of it."""
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{file.name}")
    draft.write_text(text)
    draft.replace(file)
