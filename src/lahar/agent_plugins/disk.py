"""`disk`: the node's disk, or that of its images, is running out of bytes or of inodes."""

from collections.abc import Callable, Iterator
from typing import Annotated

from lahar.agent_plugin import Disk, Duration, Key, Level, Plugin, Pod, Sample, Shortage, Threshold
from lahar.agent_plugins.thresholds import missing_units, urgent_part

_STORAGE = "ephemeral-storage"
_CLEAN_UP_SECONDS = 30
"""The kubelet deletes a pod's files after the pod has gone."""


class DiskPressure(Plugin):
    """Evicts by what pods have written: to their containers, their logs and their emptyDirs."""

    name = "disk"
    enabled: bool = True
    taint: str = "lahar.sh/disk-pressure"
    # Under the 15% at which the kubelet deletes unused images, which a healthy node may well reach.
    soft: Threshold = Threshold("14%")
    hard: Threshold = Threshold("12%")
    imagefs: Threshold = Threshold("17%")
    soft_inodes: Annotated[Threshold, Key("softInodes")] = Threshold("10%")
    hard_inodes: Annotated[Threshold, Key("hardInodes")] = Threshold("7%")
    urgent: Threshold = Threshold("12%")
    hold: Duration = Duration(30)
    batch_only: Annotated[bool, Key("batchOnly")] = False

    def argument_warnings(self) -> Iterator[str]:
        return missing_units(hard=self.hard, soft=self.soft, imagefs=self.imagefs, urgent=self.urgent)

    def shortages(self, sample: Sample) -> Iterator[Shortage]:
        for name, disk in sample.disks.items():
            lag = sample.time - disk.time + _CLEAN_UP_SECONDS
            yield from self._of_disk(name, disk, lag)
            yield from self._beside_images(name, disk, lag, sample)

    def _of_disk(self, name: str, disk: Disk, lag: float) -> Iterator[Shortage]:
        # A quantity of bytes says nothing of inodes.
        urgent_inodes = DiskPressure.urgent if self.urgent.quantity else self.urgent
        for unit, space, thresholds in (
            ("bytes", disk.bytes, (self.soft, self.hard, self.urgent)),
            ("inodes", disk.inodes, (self.soft_inodes, self.hard_inodes, urgent_inodes)),
        ):
            if space is None:
                continue
            soft, hard, urgent = (each.of(space.total) for each in thresholds)
            if space.free >= max(soft, hard):
                continue
            is_hard, is_urgent = space.free < hard, space.free < min(hard, urgent)
            yield Shortage(
                scope=f"free space on {name}" if unit == "bytes" else f"the number of free inodes on {name}",
                level=Level.HARD if is_hard else Level.SOFT,
                resource=_STORAGE if unit == "bytes" else "",
                measured=space.free,
                threshold=min(hard, urgent) if is_urgent else hard if is_hard else soft,
                note=urgent_part(thresholds[1]) if is_urgent and urgent < hard else "",
                hold=self.hold,
                lag=lag,
                is_urgent=is_urgent,
                relief=_relief(name, unit, batch_only=self.batch_only),
            )

    def _beside_images(self, name: str, disk: Disk, lag: float, sample: Sample) -> Iterator[Shortage]:
        """The kubelet evicts early for the disk of images, unless deleting those helps. Where they fill it, it may."""
        if disk.bytes is None or disk.images is None or disk.bytes.free >= self.imagefs.of(disk.bytes.total):
            return
        relief = _relief(name, "bytes", batch_only=True)
        if sum(relief(pod) or 0 for pod in sample.pods) > disk.images:
            yield Shortage(
                scope=f"free space for images on {name}",
                level=Level.HARD,
                resource=_STORAGE,
                measured=disk.bytes.free,
                threshold=self.imagefs.of(disk.bytes.total),
                note="batch pods have written more than the images take",
                hold=self.hold,
                lag=lag,
                relief=relief,
            )


def _relief(disk: str, unit: str, *, batch_only: bool) -> Callable[[Pod], int | None]:
    def relief(pod: Pod) -> int | None:
        use = pod.use.disks.get(disk)
        if use is None or (batch_only and not pod.is_batch):
            return None
        return use.bytes if unit == "bytes" else use.inodes

    return relief
