"""The `disk` plugin, for a shortage of bytes or inodes on the node's disk, or on that of images or containers."""

from collections.abc import Callable, Iterator
from typing import Annotated, NamedTuple

from lahar.agent_plugin import (
    Disk,
    Duration,
    Key,
    Level,
    Percent,
    Plugin,
    Pod,
    Sample,
    Shortage,
    Space,
    Threshold,
    describe_amount,
)
from lahar.agent_plugins.thresholds import GI, missing_units, urgent_part

_STORAGE = "ephemeral-storage"
_CLEAN_UP_SECONDS = 30
"""The kubelet deletes a pod's files after the pod has gone."""

_KUBELET_BYTES, _KUBELET_INODES = Percent(10), Percent(5)
"""The kubelet's default thresholds for the node's disk."""
_MARGIN = Percent(2)
"""By default, `hard` lies this far above the kubelet's threshold, and `soft` twice as far.

That keeps `soft` under the 15% at which the kubelet deletes unused images, which a healthy node may well reach.
"""
_WIDEST_MARGIN = {"bytes": 20 * GI, "inodes": 1_000_000}
_MOST_URGENT = {"bytes": 50 * GI, "inodes": 1_000_000}
"""With more than this free, a disk is not about to fill up, and by default its evictions keep to the budget."""
_TRACE = Percent(0.1)
"""A pod that has written no more of a disk than this did not fill it. Most pods have some logs, and no request."""


class _Limits(NamedTuple):
    """The three thresholds of one disk, as amounts of free bytes or inodes."""

    soft: int
    hard: int
    urgent: int


class DiskPressure(Plugin):
    """Evicts by what pods have written: to their containers, their logs and their emptyDirs."""

    name = "disk"
    enabled: bool = True
    taint: str = "lahar.sh/disk-pressure"
    kubelet: Threshold | None = None
    """The kubelet's own `nodefs.available` threshold. Unless set, 10%, or less if the node's allocatable shows that."""
    soft: Threshold | None = None
    """The free bytes under which it taints. Unless set, two margins above `kubelet`."""
    hard: Threshold | None = None
    """The free bytes under which it evicts. Unless set, one margin above `kubelet`."""
    imagefs: Threshold | None = None
    """The same for the disk of images. Unless set, a margin above one and a half times `kubelet`. 0 is off."""
    soft_inodes: Annotated[Threshold | None, Key("softInodes")] = None
    """The free inodes under which it taints. Unless set, two margins above 5%."""
    hard_inodes: Annotated[Threshold | None, Key("hardInodes")] = None
    """The free inodes under which it evicts. Unless set, one margin above 5%."""
    urgent: Threshold | None = None
    """The free bytes, and for a percentage also inodes, under which evictions are urgent.

    Unless set, half a margin above `kubelet`, and at most 50Gi or a million inodes.
    """
    hold: Duration = Duration(30)
    """How long a threshold must be met."""
    batch_only: Annotated[bool, Key("batchOnly")] = False
    """Whether it evicts only batch pods."""

    def argument_warnings(self) -> Iterator[str]:
        return missing_units(
            hard=self.hard, soft=self.soft, imagefs=self.imagefs, urgent=self.urgent, kubelet=self.kubelet
        )

    def shortages(self, sample: Sample) -> Iterator[Shortage]:
        for name, disk in sample.disks.items():
            lag = sample.time - disk.time + _CLEAN_UP_SECONDS
            if space := disk.bytes:
                limits = _limits("bytes", space, self._kubelet(space, sample), self.soft, self.hard, self.urgent)
                yield from self._of_space(name, "bytes", space, limits, lag)
            if space := disk.inodes:
                # A quantity of bytes says nothing of inodes.
                urgent = self.urgent if self.urgent and not self.urgent.quantity else None
                kubelet = _KUBELET_INODES.of(space.total)
                limits = _limits("inodes", space, kubelet, self.soft_inodes, self.hard_inodes, urgent)
                yield from self._of_space(name, "inodes", space, limits, lag)
            yield from self._beside_images(name, disk, lag, sample)

    def _kubelet(self, space: Space, sample: Sample) -> int:
        """Returns the free bytes at which the kubelet evicts.

        The kubelet does not publish that, but it takes it off the node's allocatable storage. So where less than the
        default is taken off, the threshold has been lowered.
        """
        if self.kubelet:
            return self.kubelet.of(space.total)
        withheld = 1 if sample.withheld_storage is None else sample.withheld_storage
        return min(_KUBELET_BYTES.of(space.total), round(withheld * space.total))

    def _of_space(self, name: str, unit: str, space: Space, limits: _Limits, lag: float) -> Iterator[Shortage]:
        """Yields the shortage of one disk in one unit, if too little is free."""
        soft, hard, urgent = limits
        if space.free >= max(soft, hard):
            return
        is_hard, is_urgent = space.free < hard, space.free < min(hard, urgent)
        if is_urgent:
            threshold = min(hard, urgent)
        elif is_hard:
            threshold = hard
        else:
            threshold = soft
        all_of_hard = describe_amount(_STORAGE, hard) if unit == "bytes" else hard
        yield Shortage(
            scope=f"free space on {name}" if unit == "bytes" else f"the number of free inodes on {name}",
            level=Level.HARD if is_hard else Level.SOFT,
            resource=_STORAGE if unit == "bytes" else "",
            measured=space.free,
            threshold=threshold,
            note=urgent_part(all_of_hard) if is_urgent and urgent < hard else "",
            hold=self.hold,
            lag=lag,
            is_urgent=is_urgent,
            relief=_relief(name, unit, space, batch_only=self.batch_only),
        )

    def _beside_images(self, name: str, disk: Disk, lag: float, sample: Sample) -> Iterator[Shortage]:
        """Yields a shortage if batch pods are filling the disk that the images are on.

        The kubelet evicts early for that disk, unless deleting unused images frees enough. While the images take more
        than the batch pods have written, it may well do so, and the agent leaves the disk to it.
        """
        if disk.bytes is None or disk.images is None:
            return
        # The kubelet's default for this disk is one and a half times that for the node's.
        usual = self._kubelet(disk.bytes, sample) * 3 // 2 + _margin("bytes", disk.bytes)
        threshold = self.imagefs.of(disk.bytes.total) if self.imagefs else usual
        if disk.bytes.free >= threshold:
            return
        relief = _relief(name, "bytes", disk.bytes, batch_only=self.batch_only)
        if sum(relief(pod) or 0 for pod in sample.pods if pod.is_batch) > disk.images:
            yield Shortage(
                scope=f"free space for images on {name}",
                level=Level.HARD,
                resource=_STORAGE,
                measured=disk.bytes.free,
                threshold=threshold,
                note="batch pods have written more than the images take",
                hold=self.hold,
                lag=lag,
                relief=relief,
                batch_only=True,
            )


def _limits(unit: str, space: Space, kubelet: int, *chosen: Threshold | None) -> _Limits:
    """Returns the thresholds.

    `chosen` are the configured soft, hard and urgent ones, and None stands for the default.
    """
    margin = _margin(unit, space)
    defaults = kubelet + 2 * margin, kubelet + margin, min(kubelet + margin // 2, _MOST_URGENT[unit])
    return _Limits(*(each.of(space.total) if each else usual for each, usual in zip(chosen, defaults, strict=True)))


def _margin(unit: str, space: Space) -> int:
    return min(_MARGIN.of(space.total), _WIDEST_MARGIN[unit])


def _relief(disk: str, unit: str, space: Space, *, batch_only: bool) -> Callable[[Pod], int | None]:
    def relief(pod: Pod) -> int | None:
        use = pod.use.disks.get(disk)
        if use is None or (batch_only and not pod.is_batch):
            return None
        written = use.bytes if unit == "bytes" else use.inodes
        return written if written and written > _TRACE.of(space.total) else None

    return relief
