"""Puts a sample together from the kernel's figures, the kubelet's, and the pods that the API server lists."""

from collections.abc import Mapping
from math import inf
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from lahar.agent.kernel import Cgroups, Machine
from lahar.agent.kubelet import Summaries
from lahar.objects import Node
from lahar.pressure.samples import STORAGE, Pod, Sample, Use

POD_SECONDS = 10
"""The pods' cgroups are read this often, unless the judge asks for them sooner."""

_UNKNOWN = Use()


class Roots(NamedTuple):
    """Says where procfs, sysfs and the cgroups are mounted."""

    proc: Path
    sys: Path
    cgroup: Path


class Sampler:
    """Takes samples. It reads the machine for each one, and the pods' cgroups, which cost far more, only seldom."""

    def __init__(self, roots: Roots) -> None:
        self.machine = Machine(roots.proc, roots.sys)
        self.summaries = Summaries()
        self._cgroups = Cgroups(roots.cgroup, has_numa=self.machine.has_numa)
        self._uses: dict[str, Use] = {}
        self._read_at = -inf
        self._known: Mapping[str, Pod] = {}
        self._pods: tuple[Pod, ...] = ()

    def sample(self, now: float, node: Node, pods: Mapping[str, Pod], *, afresh: bool = False) -> Sample:
        """Takes a sample. With `afresh`, the pods' cgroups are read even if that is not due.

        `pods` is taken to be unchanged for as long as it is the same object.
        """
        # The pods are read before the machine. If a victim frees its memory between the two reads, that memory is
        # counted twice, which only makes the agent wait. In the other order it could evict a pod too many.
        is_fresh = afresh or not 0 <= now - self._read_at < POD_SECONDS
        if is_fresh:
            self._uses, self._read_at = self._read_pods([pod.uid for pod in pods.values()], now), now
        if is_fresh or pods is not self._known:
            self._known = pods
            self._pods = tuple(replace(pod, use=self._uses.get(pod.uid, _UNKNOWN)) for pod in pods.values())
        return Sample(
            time=now,
            node=node.metadata,
            memory=self.machine.memory(),
            numa=self.machine.numa(),
            reclaims=self.machine.reclaims(now),
            stalls=self.machine.stalls(now),
            cpu=self.machine.cpu(now),
            disks=self.summaries.latest.disks(now),
            withheld_storage=_withheld_storage(node),
            pods=self._pods,
            is_fresh=is_fresh,
        )

    def _read_pods(self, uids: list[str], now: float) -> dict[str, Use]:
        uses = self._cgroups.read(uids, now)
        for uid, disks in self.summaries.latest.uses(now).items():
            uses[uid] = replace(uses.get(uid, _UNKNOWN), disks=disks)
        return uses


def _withheld_storage(node: Node) -> float | None:
    capacity, allocatable = node.status.capacity[STORAGE], node.status.allocatable[STORAGE]
    return max(0, 1 - allocatable / capacity) if capacity else None
