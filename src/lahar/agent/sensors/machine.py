"""The machine as a whole, from procfs and sysfs."""

import re
from pathlib import Path

from lahar.agent.sensors.files import field, read, sum_of
from lahar.agent.sensors.rates import Rate
from lahar.pressure.samples import Cpu, Memory

CPU_WINDOW = 10
_STALL_WINDOW = 2
_STALL = re.compile(rb"some avg10=(\d+(?:\.\d+)?) .*total=(\d+)")
_RECLAIMS = re.compile(rb"\nallocstall\w* (\d+)")
_ZFS_SIZES = re.compile(rb"\n(size|c_min) +\d+ +(\d+)")
_TICKS = re.compile(rb"cpu +" + rb" ".join([rb"(\d+)"] * 8))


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
