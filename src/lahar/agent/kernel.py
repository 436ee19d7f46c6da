"""Reads the kernel's figures: the machine's from procfs and sysfs, and each pod's from its cgroup.

Any of these files may be missing, or vanish between two reads. The figure is then None, and nothing is raised.
"""

import mmap
import os
import re
from collections import Counter, deque
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path

from lahar.pressure.samples import Cpu, Memory, Use

CPU_WINDOW = 10
_STALL_WINDOW = 2
_STALL = re.compile(rb"some avg10=(\d+(?:\.\d+)?) .*total=(\d+)")
_RECLAIMS = re.compile(rb"\nallocstall\w* (\d+)")
_ZFS_SIZES = re.compile(rb"\n(size|c_min) +\d+ +(\d+)")
_TICKS = re.compile(rb"cpu +" + rb" ".join([rb"(\d+)"] * 8))

_POD = re.compile(r"(?:^|-)pod([^.]+)(?:\.slice)?$")
_DEEPEST_ROOT = 3
"""The kubelet's own cgroup root may put `kubepods` this many folders down."""
_NUMA_AMOUNT = re.compile(rb" N(\d+)=(\d+)")

_CHUNK = 65536


class Rate:
    """Measures how fast a counter rises, over a sliding window of time."""

    def __init__(self, window: float) -> None:
        self.seconds = 0.0
        """The time over which the last rate was taken. Once there are enough readings, it is the window or a bit more.
        """
        self._window = window
        self._readings: deque[tuple[float, int]] = deque()

    def update(self, now: float, count: int | None) -> float | None:
        """Adds a reading, and returns the rise per second. That is None until a tenth of the window is covered."""
        readings = self._readings
        if count is None or (readings and (now < readings[-1][0] or count < readings[-1][1])):
            readings.clear()
        if count is None:
            return None
        readings.append((now, count))
        while len(readings) > 1 and now - readings[1][0] >= self._window:
            readings.popleft()
        then, earlier = readings[0]
        self.seconds = now - then
        return (count - earlier) / self.seconds if self.seconds >= self._window / 10 else None


class Machine:
    """Reads the memory, CPU and stalls of the machine as a whole."""

    def __init__(self, proc: Path, sys: Path) -> None:
        self._proc = proc
        # A NUMA node without CPUs is the memory of a device, such as a GPU.
        folders = (
            each for each in sys.glob("devices/system/node/node[0-9]*") if _read_file(f"{each}/cpulist") != b"\n"
        )
        self._numa = {int(folder.name.removeprefix("node")): f"{folder}/meminfo" for folder in sorted(folders)}
        self._stalls = {resource: Rate(_STALL_WINDOW) for resource in ("cpu", "memory", "io")}
        self._reclaims = Rate(_STALL_WINDOW)
        self._busy, self._idle = Rate(CPU_WINDOW), Rate(CPU_WINDOW)

    @property
    def has_numa(self) -> bool:
        return len(self._numa) > 1

    def memory(self) -> Memory | None:
        text = _read_file(f"{self._proc}/meminfo")
        total, available = _field(text, "MemTotal"), _field(text, "MemAvailable")
        if not total or available is None:
            return None
        zfs, cold = self._zfs_cache(), _sum_of(text, "MemFree", "Inactive(file)")
        return Memory(total, available + zfs, None if cold is None else cold + zfs, _field(text, "Hugetlb") or 0)

    def _zfs_cache(self) -> int:
        """Returns the bytes that ZFS would give up when memory is needed.

        The kernel does not count them as available.
        """
        sizes = dict(_ZFS_SIZES.findall(_read_file(f"{self._proc}/spl/kstat/zfs/arcstats")))
        return max(0, int(sizes.get(b"size", 0)) - int(sizes.get(b"c_min", 0)))

    def numa(self) -> dict[int, Memory]:
        """Returns the memory of each NUMA node. The kernel gives no MemAvailable for these, so it is estimated."""
        if not self.has_numa:
            return {}
        found = {}
        for number, file in self._numa.items():
            text = _read_file(file)
            total, available = _field(text, "MemTotal"), _sum_of(text, "MemFree", "Inactive(file)", "Active(file)")
            if total and available is not None:
                found[number] = Memory(total, available + (_field(text, "SReclaimable") or 0))
        return found

    def stalls(self, now: float) -> dict[str, float]:
        """Returns the percentage of time in which tasks waited for each resource.

        The kernel's own average is slow to rise, so that of the last two seconds is taken if it is higher.
        """
        found = {}
        for resource, rate in self._stalls.items():
            if line := _STALL.match(_read_file(f"{self._proc}/pressure/{resource}")):
                microseconds = rate.update(now, int(line[2])) or 0
                found[resource] = min(100, max(float(line[1]), microseconds / 1e4))
        return found

    def reclaims(self, now: float) -> float | None:
        """Returns how many allocations a second had to reclaim memory, if there are several NUMA nodes."""
        if not self.has_numa:
            return None
        counts = _RECLAIMS.findall(_read_file(f"{self._proc}/vmstat"))
        return self._reclaims.update(now, sum(map(int, counts)) if counts else None)

    def cpu(self, now: float) -> Cpu | None:
        text = _read_file(f"{self._proc}/stat")
        if not (line := _TICKS.match(text)):
            return None
        user, nice, system, idle, waiting, hard, soft, stolen = map(int, line.groups())
        busy = self._busy.update(now, user + nice + system + hard + soft + stolen)
        rest = self._idle.update(now, idle + waiting)
        total = 1000 * text.count(b"\ncpu")
        if busy is None or rest is None or not (busy + rest and total):
            return None
        return Cpu(total, round(total * busy / (busy + rest)), self._busy.seconds)


class Cgroups:
    """Reads what each pod uses from its cgroup, which may be v2 or v1, under the systemd or the cgroupfs driver."""

    def __init__(self, root: Path, *, has_numa: bool) -> None:
        self._is_v2 = (root / "cgroup.controllers").exists()
        accounting = "cpuacct" if (root / "cpuacct").exists() else "cpu,cpuacct"
        self._memory, self._cpu = (str(root if self._is_v2 else root / each) for each in ("memory", accounting))
        self._has_numa = has_numa
        self._roots: list[str] = []
        self._paths: dict[str, str] = {}
        self._rates: dict[str, Rate] = {}

    def read(self, uids: Collection[str], now: float) -> dict[str, Use]:
        """Returns the use of each pod by UID. A pod whose cgroup cannot be read is left out."""
        if any(uid not in self._paths for uid in uids):
            self._paths = self._find_pods()
        self._rates = {uid: self._rates.get(uid) or Rate(CPU_WINDOW) for uid in uids}
        uses = ((uid, self._use(self._paths[uid], self._rates[uid], now)) for uid in uids if uid in self._paths)
        return {uid: use for uid, use in uses if use}

    def _use(self, path: str, rate: Rate, now: float) -> Use | None:
        folder = self._memory + path
        used = _number(_read_file(f"{folder}/memory.current" if self._is_v2 else f"{folder}/memory.usage_in_bytes"))
        stat = _read_file(f"{folder}/memory.stat")
        cold = _field(stat, "inactive_file" if self._is_v2 else "total_inactive_file")
        if used is None or cold is None or (memory := self._without_caches(used, stat)) is None:
            return None
        microseconds = rate.update(now, self._cpu_microseconds(path))
        return Use(
            working_set=max(0, used - cold),
            memory=memory,
            numa_memory=self._numa_memory(folder) if self._has_numa else {},
            cpu=None if microseconds is None else round(microseconds / 1000),
        )

    def _without_caches(self, used: int, stat: bytes) -> int | None:
        """Returns a pod's memory less the page cache, and less the kernel's cache of names and inodes.

        Version 1 does not say how large the latter is, so there the other kinds of memory are added up instead.
        """
        if not self._is_v2:
            return _sum_of(stat, "total_inactive_anon", "total_active_anon", "total_unevictable")
        caches = _sum_of(stat, "inactive_file", "active_file", "slab_reclaimable")
        return None if caches is None else max(0, used - caches)

    def _cpu_microseconds(self, path: str) -> int | None:
        if self._is_v2:
            return _field(_read_file(f"{self._cpu}{path}/cpu.stat"), "usage_usec")
        nanoseconds = _number(_read_file(f"{self._cpu}{path}/cpuacct.usage"))
        return None if nanoseconds is None else nanoseconds // 1000

    def _numa_memory(self, folder: str) -> dict[int, int]:
        kinds, unit = ((b"anon ", b"shmem "), 1) if self._is_v2 else ((b"hierarchical_anon=",), mmap.PAGESIZE)
        amounts: Counter[int] = Counter()
        for line in _read_file(f"{folder}/memory.numa_stat").splitlines():
            if line.startswith(kinds):
                amounts.update({int(node): int(amount) * unit for node, amount in _NUMA_AMOUNT.findall(line)})
        return dict(amounts)

    def _find_pods(self) -> dict[str, str]:
        """Returns the path of each pod's cgroup by UID. It searches for `kubepods` only if it finds no pod."""
        paths = {uid: path for root in self._roots for uid, path in self._pods_below(root)}
        if not paths:
            self._roots = [*self._find_roots("", _DEEPEST_ROOT)]
            paths = {uid: path for root in self._roots for uid, path in self._pods_below(root)}
        return paths

    def _find_roots(self, path: str, depth: int) -> Iterator[str]:
        for name in self._children(path):
            if name.removesuffix(".slice").endswith("kubepods"):
                yield f"{path}/{name}"
            elif depth > 1:
                yield from self._find_roots(f"{path}/{name}", depth - 1)

    def _pods_below(self, path: str) -> Iterator[tuple[str, str]]:
        for name in self._children(path):
            if pod := _POD.search(name):
                yield pod[1].replace("_", "-"), f"{path}/{name}"
            elif name.removesuffix(".slice").endswith(("burstable", "besteffort")):
                yield from self._pods_below(f"{path}/{name}")

    def _children(self, path: str) -> list[str]:
        try:
            with os.scandir(self._memory + path) as entries:
                return [entry.name for entry in entries if entry.is_dir()]
        except OSError:
            return []


def _read_file(path: str) -> bytes:
    """Returns a file's content, or nothing if it cannot be read. With `open`, 250 pods would take twice as long."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            text = b""
            while chunk := os.read(descriptor, _CHUNK):  # Some files give a page at a time.
                text += chunk
            return text
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def _number(text: bytes) -> int | None:
    return int(text) if text.strip().isdigit() else None


def _field(text: bytes, name: str) -> int | None:
    """Returns the number after a name, as in `anon 4096` or `Node 0 MemFree:  12 kB`. Kilobytes become bytes."""
    for found in _pattern(name).finditer(text):
        if found.start() == 0 or text[found.start() - 1] in b" \n":
            return int(found[1]) * (1024 if found[2] else 1)
    return None


def _sum_of(text: bytes, *names: str) -> int | None:
    """Returns the sum of these fields, or None if any of them is missing."""
    figures = [figure for name in names if (figure := _field(text, name)) is not None]
    return sum(figures) if len(figures) == len(names) else None


@cache
def _pattern(name: str) -> re.Pattern[bytes]:
    return re.compile(re.escape(name).encode() + rb":?[ \t]+(\d+)( kB)?")
