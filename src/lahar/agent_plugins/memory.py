"""`memory`: the node, or one of its NUMA nodes, is running out."""

from collections.abc import Iterator
from typing import Annotated

from lahar.agent_plugin import MEMORY, Duration, Key, Level, Memory, Percent, Plugin, Pod, Sample, Shortage, Threshold
from lahar.agent_plugins.units import GI, MI, missing_units

_USUAL_SHARE = Percent(5)
_MOST = 8 * GI
_LEAD = 200 * MI
"""Over the kubelet."""
_LAG = 1


class MemoryPressure(Plugin):
    """Evicts when little memory is available and tasks stall for it."""

    name = "memory"
    enabled: bool = True
    taint: str = "lahar.sh/memory-pressure"
    hard: Threshold | None = None
    soft: Threshold | None = None
    urgent: Threshold | None = None
    kubelet: Threshold = Threshold("100Mi")
    stall: Percent = Percent(5)
    hold: Duration = Duration(1)
    soft_hold: Annotated[Duration, Key("softHold")] = Duration(10)
    numa: bool = True
    batch_only: Annotated[bool, Key("batchOnly")] = False

    def argument_warnings(self) -> Iterator[str]:
        return missing_units(hard=self.hard, soft=self.soft, urgent=self.urgent, kubelet=self.kubelet)

    def shortages(self, sample: Sample) -> Iterator[Shortage]:
        if sample.memory is None:
            return
        stall = sample.stalls.get(MEMORY)
        if shortage := self._of_node(sample.memory, stall):
            yield shortage
        # What may spill to another NUMA node does, and PSI also counts pods that are held to their own limits.
        if self.numa and sample.reclaims and (stall is None or stall >= self.stall):
            share = self._hard(sample.memory) / sample.memory.total
            for number, part in sample.numa.items():
                if part.available < (threshold := part.total * share):
                    yield self._of_numa_node(number, part, threshold, is_confirmed=stall is not None)

    def _of_node(self, memory: Memory, stall: float | None) -> Shortage | None:
        hard = self._hard(memory)
        soft = max(hard, self.soft.of(memory.total) if self.soft else hard * 3 // 2)
        # The kubelet counts hot cache as used, so its figure may be the lower one by far.
        least = memory.available if memory.cold is None else min(memory.available, memory.cold)
        is_stalling = stall is not None and stall >= self.stall
        note = "" if stall is None else f"tasks stall for memory {stall:.3g}% of the time"
        # Without swap or cache to reclaim, nothing stalls until the very end.
        if memory.available < hard and (stall is None or is_stalling or least < hard / 2):
            level, measured, threshold = Level.HARD, memory.available, hard
        # A healthy node may well have little but hot cache, so this counts only when the kubelet is about to act.
        elif is_stalling and least < (near := min(hard, self.kubelet.of(memory.total) + _LEAD)):
            level, measured, threshold, note = Level.HARD, least, near, f"without hot page cache; {note}"
        elif memory.available < soft:
            level, measured, threshold = Level.SOFT, memory.available, soft
        else:
            return None
        urgent = self.urgent.of(memory.total) if self.urgent else 2 * self._usual(memory)
        return Shortage(
            scope="available memory",
            level=level,
            resource=MEMORY,
            measured=measured,
            threshold=threshold,
            note=note,
            hold=self.hold if level is Level.HARD else self.soft_hold,
            lag=_LAG,
            is_urgent=least < urgent,
            relief=lambda pod: pod.use.memory if pod.is_batch or not self.batch_only else None,
        )

    def _of_numa_node(self, number: int, memory: Memory, threshold: float, *, is_confirmed: bool) -> Shortage:
        """It harms only what is pinned there. So it is never urgent, and without PSI costs only batch pods."""

        def relief(pod: Pod) -> int | None:
            may_go = pod.is_batch or (is_confirmed and not self.batch_only)
            return pod.use.numa_memory.get(number) if may_go else None

        return Shortage(
            scope=f"available memory on NUMA node {number}",
            level=Level.HARD,
            resource=MEMORY,
            measured=memory.available,
            threshold=threshold,
            hold=self.soft_hold,
            lag=_LAG,
            relief=relief,
        )

    def _hard(self, memory: Memory) -> int:
        return self.hard.of(memory.total) if self.hard else self._usual(memory)

    def _usual(self, memory: Memory) -> int:
        """Half of it, where no stall is waited for, is still ahead of the kubelet."""
        return max(min(_USUAL_SHARE.of(memory.total), _MOST), 2 * self.kubelet.of(memory.total) + _LEAD // 2)
