"""The `watermarks` plugin: batch pods give way when an oversubscribed node gets busy, as under Volcano's agent."""

from collections.abc import Iterator
from typing import Annotated

from lahar.agent_plugin import CPU, MEMORY, Duration, Key, Level, Percent, Plugin, Pod, Sample, Shortage

_LABEL = "volcano.sh/oversubscription"
_PREFIXES = ("volcano.sh/", "volcano.sh/oversubscription-")
"""The two spellings of the node's annotations. The second is the older, and counts only without the first."""
_MARKS = [f"evicting-{resource}-{which}-watermark" for resource in (CPU, MEMORY) for which in ("high", "low")]
_ANNOTATIONS = frozenset(prefix + mark for prefix in _PREFIXES for mark in _MARKS)


class Watermarks(Plugin):
    """Evicts batch pods above a high mark, and keeps the node closed until use is under the low one."""

    name = "watermarks"
    enabled: bool = True
    taint: str = "volcano.sh/offline-job-evicting"
    cpu_high: Annotated[Percent, Key("cpuHigh")] = Percent(80)
    """The use of CPU over which it evicts."""
    cpu_low: Annotated[Percent, Key("cpuLow")] = Percent(30)
    """The use of CPU under which its taint may be lifted."""
    memory_high: Annotated[Percent, Key("memoryHigh")] = Percent(60)
    """The use of memory over which it evicts."""
    memory_low: Annotated[Percent, Key("memoryLow")] = Percent(30)
    """The use of memory under which its taint may be lifted."""
    hold: Duration = Duration(60)
    """How long a high mark must be passed."""
    every_node: Annotated[bool, Key("everyNode")] = False
    """Whether it applies on every node, whatever its labels."""

    def argument_warnings(self) -> Iterator[str]:
        for name, high, low in ((CPU, self.cpu_high, self.cpu_low), (MEMORY, self.memory_high, self.memory_low)):
            if high < low:
                yield f"{name}High is under {name}Low: {high} against {low}"

    def shortages(self, sample: Sample) -> Iterator[Shortage]:
        if label := sample.node.labels.get(_LABEL):
            is_oversubscribed = label.lower() in ("true", "t", "1")
        else:
            is_oversubscribed = not _ANNOTATIONS.isdisjoint(sample.node.annotations)
        if not (is_oversubscribed or self.every_node):
            return
        if cpu := sample.cpu:
            yield from self._judge(sample, CPU, cpu.used, cpu.total, lag=cpu.seconds)
        if memory := sample.memory:
            total = memory.total - memory.huge_pages
            yield from self._judge(sample, MEMORY, total - memory.available, total, lag=1)

    def _judge(self, sample: Sample, resource: str, used: int, total: int, lag: float) -> Iterator[Shortage]:
        def relief(pod: Pod) -> int | None:
            return (pod.use.cpu if resource == CPU else pod.use.memory) if pod.is_batch else None

        high, low = (self._mark(sample, resource, which) for which in ("high", "low"))
        if high < low:
            raise ValueError(f"the node's high watermark of {resource} is under its low one: {high} against {low}")
        has_batch = any(pod.is_batch for pod in sample.pods)
        if used > high.of(total):
            level = Level.HARD if has_batch else Level.SOFT
            mark, hold = high, float(self.hold)
        # Services alone may stay between the marks for ever, and must not keep the node closed.
        elif used > low.of(total) and has_batch and self.taint in sample.taints:
            level, mark, hold = Level.SOFT, low, 0
        else:
            return
        yield Shortage(
            scope=f"{resource} in use",
            level=level,
            resource=resource,
            measured=used,
            threshold=mark.of(total),
            note=f"{100 * used / total:.3g}% against a watermark of {mark}",
            hold=hold,
            lag=lag,
            relief=relief,
        )

    def _mark(self, sample: Sample, resource: str, which: str) -> Percent:
        """Returns one watermark, from the node's annotation or else from the arguments.

        A mistyped annotation stops the plugin, because the default in its place might evict far more than was meant.
        """
        for key in (f"{prefix}evicting-{resource}-{which}-watermark" for prefix in _PREFIXES):
            if (text := sample.node.annotations.get(key)) is not None:
                try:
                    return Percent.parse(text)
                except ValueError as error:
                    raise ValueError(f"the node's annotation {key} is {text!r:.40}, but {error}") from None
        return Percent(getattr(self, f"{resource}_{which}"))
