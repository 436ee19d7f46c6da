"""Disks, from the kubelet's Summary API. Nearly every field of it can be absent."""

import asyncio
import logging
import time
from typing import Annotated, NamedTuple

import msgspec

from lahar import kube
from lahar.objects import decode
from lahar.objects.meta import Struct, Timestamp
from lahar.pressure.samples import Disk, DiskUse, Space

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

    def is_same_disk_as(self, other: "_Files") -> bool:
        """No field says so. One disk, measured twice, is as large and about as full."""
        gap = abs((self.available_bytes or 0) - (other.available_bytes or 0))
        return self.capacity_bytes == other.capacity_bytes and gap <= (self.capacity_bytes or 0) / 100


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
    container_fs: _Files = _Files()
    """The disk of the containers' writable layers. If the kubelet names none, they are beside the images."""


class _Node(Struct, frozen=True):
    node_name: str = ""
    fs: _Files = _Files()
    runtime: _Runtime = _Runtime()


class Summary(Struct, frozen=True):
    node: _Node = _Node()
    pods: tuple[_Pod, ...] | None = None

    def disks(self, now: float) -> dict[str, Disk]:
        runtime = self.node.runtime
        every = {"nodefs": self.node.fs, "imagefs": runtime.image_fs, "containerfs": runtime.container_fs}
        measured = {name: every[name] for name in ("nodefs", self._disk_of_images, self._disk_of_layers)}
        return {
            name: Disk(
                files.time.timestamp(),
                bytes=_space(files.capacity_bytes, files.available_bytes),
                inodes=_space(files.inodes, files.inodes_free),
                images=self._image_bytes if name == self._disk_of_images else None,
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
        if self._disk_of_layers == "nodefs":
            return {"nodefs": DiskUse(size, inodes)}
        layers = [container.rootfs for container in pod.containers or ()]
        in_layers = sum(each.used_bytes or 0 for each in layers), sum(each.inodes_used or 0 for each in layers)
        rest = DiskUse(size and max(0, size - in_layers[0]), inodes and max(0, inodes - in_layers[1]))
        return {"nodefs": rest, self._disk_of_layers: DiskUse(*in_layers)}

    @property
    def _image_bytes(self) -> int | None:
        """containerd counts the containers' writable layers among them, which it can only if they share a disk."""
        used = self.node.runtime.image_fs.used_bytes
        if self._disk_of_layers != self._disk_of_images:
            return used
        layers = sum(each.rootfs.used_bytes or 0 for pod in self.pods or () for each in pod.containers or ())
        return None if used is None else max(0, used - layers)

    @property
    def _disk_of_images(self) -> str:
        images = self.node.runtime.image_fs
        return "imagefs" if images.capacity_bytes and not images.is_same_disk_as(self.node.fs) else "nodefs"

    @property
    def _disk_of_layers(self) -> str:
        """CRI-O can keep them apart from the images: on the node's disk, or on one of their own."""
        layers = self.node.runtime.container_fs
        if not layers.capacity_bytes or layers.is_same_disk_as(self.node.runtime.image_fs):
            return self._disk_of_images
        return "nodefs" if layers.is_same_disk_as(self.node.fs) else "containerfs"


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
