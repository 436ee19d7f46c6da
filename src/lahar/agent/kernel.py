"""The machine as a whole, from procfs and sysfs."""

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
"""The kubelet's own cgroup root may put `kubepods` this far down."""
_NUMA_AMOUNT = re.compile(rb" N(\d+)=(\d+)")

_CHUNK = 65536


class Rate:
    def __init__(self, window: float) -> None:
        self.seconds = 0.0
        """Over how long the last rate was taken: the window or a little more, once there are readings that old."""
        self._window = window
        self._readings: deque[tuple[float, int]] = deque()

    def update(self, now: float, count: int | None) -> float | None:
        """For each second. None until it has been watched for a tenth of the window."""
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
    def __init__(self, proc: Path, sys: Path) -> None:
        self._proc = proc
        # A NUMA node without CPUs is the memory of a device, such as a GPU.
        folders = (each for each in sys.glob("devices/system/node/node[0-9]*") if read(f"{each}/cpulist") != b"\n")
        self._numa = {int(folder.name.removeprefix("node")): f"{folder}/meminfo" for folder in sorted(folders)}
        self._stalls = {resource: Rate(_STALL_WINDOW) for resource in ("cpu", "memory", "io")}
        self._reclaims = Rate(_STALL_WINDOW)
        self._busy, self._idle = Rate(CPU_WINDOW), Rate(CPU_WINDOW)

    @property
    def has_numa(self) -> bool:
        return len(self._numa) > 1

    def memory(self) -> Memory | None:
        text = read(f"{self._proc}/meminfo")
        total, available = field(text, "MemTotal"), field(text, "MemAvailable")
        if not total or available is None:
            return None
        zfs, cold = self._zfs_cache(), sum_of(text, "MemFree", "Inactive(file)")
        return Memory(total, available + zfs, None if cold is None else cold + zfs, field(text, "Hugetlb") or 0)

    def _zfs_cache(self) -> int:
        """ZFS shrinks its cache to a minimum when memory is needed, but the kernel does not count it as available."""
        sizes = dict(_ZFS_SIZES.findall(read(f"{self._proc}/spl/kstat/zfs/arcstats")))
        return max(0, int(sizes.get(b"size", 0)) - int(sizes.get(b"c_min", 0)))

    def numa(self) -> dict[int, Memory]:
        """The kernel gives no MemAvailable for these."""
        found = {}
        for number, file in self._numa.items() if self.has_numa else ():
            text = read(file)
            total, available = field(text, "MemTotal"), sum_of(text, "MemFree", "Inactive(file)", "Active(file)")
            if total and available is not None:
                found[number] = Memory(total, available + (field(text, "SReclaimable") or 0))
        return found

    def stalls(self, now: float) -> dict[str, float]:
        """The kernel's own average is slow to rise, so the last two seconds count too."""
        found = {}
        for resource, rate in self._stalls.items():
            if line := _STALL.match(read(f"{self._proc}/pressure/{resource}")):
                microseconds = rate.update(now, int(line[2])) or 0
                found[resource] = min(100, max(float(line[1]), microseconds / 1e4))
        return found

    def reclaims(self, now: float) -> float | None:
        counts = _RECLAIMS.findall(read(f"{self._proc}/vmstat")) if self.has_numa else ()
        return self._reclaims.update(now, sum(map(int, counts)) if counts else None)

    def cpu(self, now: float) -> Cpu | None:
        text = read(f"{self._proc}/stat")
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
    def __init__(self, root: Path, *, has_numa: bool) -> None:
        self._is_v2 = (root / "cgroup.controllers").exists()
        accounting = "cpuacct" if (root / "cpuacct").exists() else "cpu,cpuacct"
        self._memory, self._cpu = (str(root if self._is_v2 else root / each) for each in ("memory", accounting))
        self._has_numa = has_numa
        self._roots: list[str] = []
        self._paths: dict[str, str] = {}
        self._rates: dict[str, Rate] = {}

    def read(self, uids: Collection[str], now: float) -> dict[str, Use]:
        """Those of the pods whose cgroup is there."""
        if any(uid not in self._paths for uid in uids):
            self._paths = self._find_pods()
        self._rates = {uid: self._rates.get(uid) or Rate(CPU_WINDOW) for uid in uids}
        uses = ((uid, self._use(self._paths[uid], self._rates[uid], now)) for uid in uids if uid in self._paths)
        return {uid: use for uid, use in uses if use}

    def _use(self, path: str, rate: Rate, now: float) -> Use | None:
        folder = self._memory + path
        used = number(read(f"{folder}/memory.current" if self._is_v2 else f"{folder}/memory.usage_in_bytes"))
        stat = read(f"{folder}/memory.stat")
        cold = field(stat, "inactive_file" if self._is_v2 else "total_inactive_file")
        if used is None or cold is None or (held := self._without_caches(used, stat)) is None:
            return None
        microseconds = rate.update(now, self._cpu_microseconds(path))
        return Use(
            working_set=max(0, used - cold),
            memory=held,
            numa_memory=self._numa_memory(folder) if self._has_numa else {},
            cpu=None if microseconds is None else round(microseconds / 1000),
        )

    def _without_caches(self, used: int, stat: bytes) -> int | None:
        """The kernel's cache of names and inodes is charged to pods too. v1 does not say how large it is."""
        if not self._is_v2:
            return sum_of(stat, "total_inactive_anon", "total_active_anon", "total_unevictable")
        caches = sum_of(stat, "inactive_file", "active_file", "slab_reclaimable")
        return None if caches is None else max(0, used - caches)

    def _cpu_microseconds(self, path: str) -> int | None:
        if self._is_v2:
            return field(read(f"{self._cpu}{path}/cpu.stat"), "usage_usec")
        nanoseconds = number(read(f"{self._cpu}{path}/cpuacct.usage"))
        return None if nanoseconds is None else nanoseconds // 1000

    def _numa_memory(self, folder: str) -> dict[int, int]:
        kinds, unit = ((b"anon ", b"shmem "), 1) if self._is_v2 else ((b"hierarchical_anon=",), mmap.PAGESIZE)
        amounts: Counter[int] = Counter()
        for line in read(f"{folder}/memory.numa_stat").splitlines():
            if line.startswith(kinds):
                amounts.update({int(node): int(amount) * unit for node, amount in _NUMA_AMOUNT.findall(line)})
        return dict(amounts)

    def _find_pods(self) -> dict[str, str]:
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


def read(path: str) -> bytes:
    """Empty if it cannot be read. With `open`, a pass over 250 pods would take twice as long."""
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


def number(text: bytes) -> int | None:
    return int(text) if text.strip().isdigit() else None


def field(text: bytes, name: str) -> int | None:
    """The number after a name, as in `anon 4096` or `Node 0 MemFree:  12 kB`. The latter comes in bytes too."""
    for found in _pattern(name).finditer(text):
        if found.start() == 0 or text[found.start() - 1] in b" \n":
            return int(found[1]) * (1024 if found[2] else 1)
    return None


def sum_of(text: bytes, *names: str) -> int | None:
    figures = [figure for name in names if (figure := field(text, name)) is not None]
    return sum(figures) if len(figures) == len(names) else None


@cache
def _pattern(name: str) -> re.Pattern[bytes]:
    return re.compile(re.escape(name).encode() + rb":?[ \t]+(\d+)( kB)?")
