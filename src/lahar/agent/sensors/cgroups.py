"""What each pod uses, from its cgroup: v2 or v1, as laid out by the systemd or the cgroupfs driver."""

import mmap
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from lahar.agent.sensors.files import field, number, read, sum_of
from lahar.agent.sensors.machine import CPU_WINDOW
from lahar.agent.sensors.rates import Rate
from lahar.pressure.pods import Use

_POD = re.compile(r"(?:^|-)pod([^.]+)(?:\.slice)?$")
_DEEPEST_ROOT = 3
"""The kubelet's own cgroup root may put `kubepods` this far down."""
_NUMA_AMOUNT = re.compile(rb" N(\d+)=(\d+)")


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
