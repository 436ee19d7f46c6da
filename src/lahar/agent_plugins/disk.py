"""`disk`: the node's disk, or that of its images, is running out of bytes or of inodes."""

from collections.abc import Callable, Iterator
from typing import Annotated

from lahar.agent_plugin import Duration, Key, Level, Plugin, Pod, Sample, Shortage, Threshold
from lahar.agent_plugins.units import missing_units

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
    soft_inodes: Annotated[Threshold, Key("softInodes")] = Threshold("10%")
    hard_inodes: Annotated[Threshold, Key("hardInodes")] = Threshold("7%")
    urgent: Threshold = Threshold("20%")
    hold: Duration = Duration(30)
    batch_only: Annotated[bool, Key("batchOnly")] = False

    def argument_warnings(self) -> Iterator[str]:
        return missing_units(hard=self.hard, soft=self.soft, urgent=self.urgent)

    def shortages(self, sample: Sample) -> Iterator[Shortage]:
        for name, disk in sample.disks.items():
            for unit, space, soft, hard in (
                ("bytes", disk.bytes, self.soft, self.hard),
                ("inodes", disk.inodes, self.soft_inodes, self.hard_inodes),
            ):
                if space is None or space.free >= max(soft.of(space.total), hard.of(space.total)):
                    continue
                is_hard = space.free < hard.of(space.total)
                # A quantity of bytes says nothing of inodes.
                urgent = DiskPressure.urgent if unit == "inodes" and self.urgent.quantity else self.urgent
                yield Shortage(
                    scope=f"free space on {name}" if unit == "bytes" else f"the number of free inodes on {name}",
                    level=Level.HARD if is_hard else Level.SOFT,
                    resource="ephemeral-storage" if unit == "bytes" else "",
                    measured=space.free,
                    threshold=(hard if is_hard else soft).of(space.total),
                    hold=self.hold,
                    lag=sample.time - disk.time + _CLEAN_UP_SECONDS,
                    is_urgent=space.free < urgent.of(space.total),
                    relief=self._relief(name, unit),
                )

    def _relief(self, disk: str, unit: str) -> Callable[[Pod], int | None]:
        def relief(pod: Pod) -> int | None:
            use = pod.use.disks.get(disk)
            if use is None or (self.batch_only and not pod.is_batch):
                return None
            return use.bytes if unit == "bytes" else use.inodes

        return relief
