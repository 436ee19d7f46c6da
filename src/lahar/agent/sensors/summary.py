"""Disks, from the kubelet's Summary API. Nearly every field of it can be absent."""

import asyncio
import logging
import time
from typing import Annotated, NamedTuple

import msgspec

from lahar import kube
from lahar.objects import decode
from lahar.objects.meta import Struct, Timestamp
from lahar.pressure.pods import DiskUse
from lahar.pressure.samples import Disk, Space

log = logging.getLogger(__name__)

POLL_SECONDS = 15
DISK_STALE_AFTER = 60
POD_STALE_AFTER = 180
"""The kubelet measures a pod's files about once a minute."""

_Amount = Annotated[int, msgspec.Meta(ge=0)] | None


class _Files(Struct, frozen=True):
    time: Timestamp | None = None
    available_bytes: _Amount = None
    capacity_bytes: _Amount = None
    used_bytes: _Amount = None
    inodes: _Amount = None
    inodes_free: _Amount = None
    inodes_used: _Amount = None

    def is_newer_than(self, limit: float) -> bool:
        return self.time is not None and self.time.timestamp() > limit


class _Container(Struct, frozen=True):
    rootfs: _Files = _Files()


class _Reference(Struct, frozen=True):
    uid: str = ""


class _Pod(Struct, frozen=True):
    pod_ref: _Reference = _Reference()
    containers: tuple[_Container, ...] | None = None
    written: _Files = msgspec.field(default=_Files(), name="ephemeral-storage")
    """The containers' writable layers, their logs, and the emptyDirs that are on disk."""


class _Runtime(Struct, frozen=True):
    image_fs: _Files = _Files()


class _Node(Struct, frozen=True):
    node_name: str = ""
    fs: _Files = _Files()
    runtime: _Runtime = _Runtime()


class Summary(Struct, frozen=True):
    node: _Node = _Node()
    pods: tuple[_Pod, ...] | None = None

    def disks(self, now: float) -> dict[str, Disk]:
        measured = {"nodefs": self.node.fs} | ({"imagefs": self.node.runtime.image_fs} if self._has_two_disks else {})
        images = {"imagefs" if self._has_two_disks else "nodefs": self._image_bytes}
        return {
            name: Disk(
                files.time.timestamp(),
                bytes=_space(files.capacity_bytes, files.available_bytes),
                inodes=_space(files.inodes, files.inodes_free),
                images=images.get(name),
            )
            for name, files in measured.items()
            if files.time and files.is_newer_than(now - DISK_STALE_AFTER)
        }

    def uses(self, now: float) -> dict[str, dict[str, DiskUse]]:
        """By the pod's UID, and then by disk."""
        fresh = (pod for pod in self.pods or () if pod.written.is_newer_than(now - POD_STALE_AFTER))
        return {pod.pod_ref.uid: self._use(pod) for pod in fresh}

    def _use(self, pod: _Pod) -> dict[str, DiskUse]:
        size, inodes = pod.written.used_bytes, pod.written.inodes_used
        if not self._has_two_disks:
            return {"nodefs": DiskUse(size, inodes)}
        layers = [container.rootfs for container in pod.containers or ()]
        on_images = sum(each.used_bytes or 0 for each in layers), sum(each.inodes_used or 0 for each in layers)
        rest = DiskUse(size and max(0, size - on_images[0]), inodes and max(0, inodes - on_images[1]))
        return {"nodefs": rest, "imagefs": DiskUse(*on_images)}

    @property
    def _image_bytes(self) -> int | None:
        """containerd counts the containers' writable layers among them."""
        used = self.node.runtime.image_fs.used_bytes
        layers = sum(each.rootfs.used_bytes or 0 for pod in self.pods or () for each in pod.containers or ())
        return None if used is None else max(0, used - layers)

    @property
    def _has_two_disks(self) -> bool:
        """No field says so. One disk, measured twice, is as large and about as full."""
        node, images = self.node.fs, self.node.runtime.image_fs
        if not images.capacity_bytes:
            return False
        gap = abs((node.available_bytes or 0) - (images.available_bytes or 0))
        return node.capacity_bytes != images.capacity_bytes or gap > images.capacity_bytes / 100


class Kubelet(NamedTuple):
    client: kube.Client
    node: str

    async def summary(self) -> Summary:
        try:
            summary = decode(await self.client.request_once("GET", "/stats/summary"), Summary)
        except msgspec.DecodeError as error:
            raise kube.KubeError(f"its answer is no summary: {error}") from error
        if summary.node.node_name not in ("", self.node):
            raise kube.KubeError(f"it is that of the node {summary.node.node_name}")
        return summary


class Summaries:
    """Keeps the kubelet's latest. One that cannot be replaced goes stale by its own times."""

    def __init__(self) -> None:
        self.latest = Summary()
        self.read_at = 0.0

    async def poll(self, kubelet: Kubelet) -> None:
        problem = ""
        while True:
            try:
                self.latest, self.read_at, problem = await kubelet.summary(), time.time(), ""
            except kube.KubeError as error:
                if str(error) != problem:
                    log.warning("cannot read disk use from the kubelet: %s", error)
                problem = str(error)
            await asyncio.sleep(POLL_SECONDS)


def _space(total: int | None, free: int | None) -> Space | None:
    """A file system with no fixed number of inodes says that it has none."""
    return Space(total, free) if total and free is not None else None
