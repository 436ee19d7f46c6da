"""The `memory` plugin, for a node that runs out of memory, as a whole or on one of its NUMA nodes."""

from collections.abc import Iterator
from typing import Annotated

from lahar.agent_plugin import (
    MEMORY,
    Duration,
    Key,
    Level,
    Memory,
    Percent,
    Plugin,
    Sample,
    Shortage,
    Threshold,
    describe_amount,
)
from lahar.agent_plugins.thresholds import GI, MI, missing_units, urgent_part

_MARGIN, _WIDEST_MARGIN = Percent(5), 2 * GI
"""By default, `hard` lies this far above the kubelet's threshold. A large node is no nearer to failing for its size."""
_URGENT_MARGIN = 400 * MI
"""By default, `urgent` lies at most this far above the kubelet's threshold."""
_LEAD = 200 * MI
"""Where only the kubelet's own figure is low, it must be this near to the kubelet's threshold."""
_LAG = 1


class MemoryPressure(Plugin):
    """Evicts when little memory is available and tasks stall for it."""

    name = "memory"
    enabled: bool = True
    taint: str = "lahar.sh/memory-pressure"
    hard: Threshold | None = None
    """The available memory under which it evicts. Unless set, `kubelet` plus 5% of the machine, up to 2Gi."""
    soft: Threshold | None = None
    """The available memory under which it taints. Unless set, half as far again above `kubelet` as `hard` is."""
    urgent: Threshold | None = None
    """The available memory under which evictions are urgent. Unless set, `hard`, but at most 400Mi above `kubelet`."""
    kubelet: Threshold = Threshold("100Mi")
    """The kubelet's own `memory.available` threshold. Set it if yours is higher."""
    stall: Percent = Percent(5)
    """Tasks count as stalling if some wait for memory for this part of the time."""
    hold: Duration = Duration(1)
    """How long the hard threshold must be met."""
    soft_hold: Annotated[Duration, Key("softHold")] = Duration(10)
    """The same for the soft one, and for NUMA nodes."""
    numa: bool = True
    """Whether it watches each NUMA node too."""
    batch_only: Annotated[bool, Key("batchOnly")] = False
    """Whether it evicts only batch pods."""

    def argument_warnings(self) -> Iterator[str]:
        return missing_units(hard=self.hard, soft=self.soft, urgent=self.urgent, kubelet=self.kubelet)

    def shortages(self, sample: Sample) -> Iterator[Shortage]:
        if sample.memory is None:
            return
        stall = sample.stalls.get(MEMORY)
        if shortage := self._of_node(sample.memory, stall):
            yield shortage
        # A full NUMA node harms nobody while allocations can spill to another. Stalls alone do not prove that they
        # cannot, because PSI also counts pods that run into their own limits. So tasks must be reclaiming too.
        if self.numa and sample.reclaims and (stall is None or stall >= self.stall):
            share = self._hard(sample.memory) / sample.memory.total
            for number, part in sample.numa.items():
                if part.available < (threshold := part.total * share):
                    yield self._of_numa_node(number, part, threshold, is_confirmed=stall is not None)

    def _of_node(self, memory: Memory, stall: float | None) -> Shortage | None:
        hard, kubelet = self._hard(memory), self.kubelet.of(memory.total)
        soft = max(hard, self.soft.of(memory.total) if self.soft else hard + (hard - kubelet) // 2)
        usual_urgent = kubelet + min(_margin(memory), _URGENT_MARGIN)
        urgent = min(hard, self.urgent.of(memory.total) if self.urgent else usual_urgent)
        emergency = self._under(urgent, memory, stall, is_chosen=self.urgent is not None)
        breach = emergency or self._under(hard, memory, stall, is_chosen=self.hard is not None)
        if breach is None and memory.available >= soft:
            return None
        measured, threshold = breach or (memory.available, soft)
        notes = (
            "without hot page cache" if measured < memory.available else "",
            "" if stall is None else f"tasks stall for memory {stall:.3g}% of the time",
            urgent_part(describe_amount(MEMORY, hard)) if emergency and urgent < hard else "",
        )
        return Shortage(
            scope="available memory",
            level=Level.HARD if breach else Level.SOFT,
            resource=MEMORY,
            measured=measured,
            threshold=threshold,
            note="; ".join(filter(None, notes)),
            hold=self.hold if breach else self.soft_hold,
            lag=_LAG,
            is_urgent=emergency is not None,
            relief=lambda pod: pod.use.memory if pod.is_batch or not self.batch_only else None,
        )

    def _under(self, limit: int, memory: Memory, stall: float | None, *, is_chosen: bool) -> tuple[int, int] | None:
        """Returns the figure and the threshold, if memory is short of this limit in a way that calls for an eviction.

        A kernel without PSI cannot confirm a shortage. There, only a limit that the operator has chosen counts alone.
        """
        kubelet = self.kubelet.of(memory.total)
        # The kubelet counts hot cache as used, so its figure may be the lower one by far.
        least = memory.available if memory.cold is None else min(memory.available, memory.cold)
        is_stalling = stall is not None and stall >= self.stall
        # Without swap or cache to reclaim, nothing stalls until the very end.
        is_near_the_end = least < (kubelet + limit) / 2
        if memory.available < limit and (is_stalling or is_near_the_end or (stall is None and is_chosen)):
            return memory.available, limit
        # A healthy node may well have little but hot cache, so this counts only when the kubelet is about to act.
        near = min(limit, kubelet + _LEAD)
        return (least, near) if is_stalling and least < near else None

    def _of_numa_node(self, number: int, memory: Memory, threshold: float, *, is_confirmed: bool) -> Shortage:
        """Returns the shortage of one NUMA node.

        It harms only the pods that are pinned there. So it is never urgent, and unless PSI confirms it, it costs only
        batch pods.
        """
        return Shortage(
            scope=f"available memory on NUMA node {number}",
            level=Level.HARD,
            resource=MEMORY,
            measured=memory.available,
            threshold=threshold,
            hold=self.soft_hold,
            lag=_LAG,
            relief=lambda pod: pod.use.numa_memory.get(number) if pod.is_batch or not self.batch_only else None,
            batch_only=not is_confirmed,
        )

    def _hard(self, memory: Memory) -> int:
        return self.hard.of(memory.total) if self.hard else self.kubelet.of(memory.total) + _margin(memory)


def _margin(memory: Memory) -> int:
    return min(_MARGIN.of(memory.total - memory.huge_pages), _WIDEST_MARGIN)
