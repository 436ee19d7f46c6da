"""Reads the use of disks from the kubelet's Summary API. Nearly every field of its answer can be absent."""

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
"""This is longer than for a disk, because the kubelet measures a pod's files only about once a minute."""

_Amount = Annotated[int, msgspec.Meta(ge=0)] | None


class _Files(Struct, frozen=True):
    """The kubelet's figures for a file system, or for the part of one that something uses."""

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
        """Guesses what no field tells: one disk that is measured twice is as large, and about as full."""
        gap = abs((self.available_bytes or 0) - (other.available_bytes or 0))
        return self.capacity_bytes == other.capacity_bytes and gap <= (self.capacity_bytes or 0) / 100


class _Container(Struct, frozen=True):
    """A container's entry in the summary. `rootfs` is its writable layer."""

    rootfs: _Files = _Files()


class _Reference(Struct, frozen=True):
    """Says which pod an entry of the summary is about."""

    uid: str = ""


class _Pod(Struct, frozen=True):
    """A pod's entry in the summary."""

    pod_ref: _Reference = _Reference()
    containers: tuple[_Container, ...] | None = None
    written: _Files = msgspec.field(default=_Files(), name="ephemeral-storage")
    """The containers' writable layers, their logs, and the emptyDirs that are on disk."""


class _Runtime(Struct, frozen=True):
    """The disks that the container runtime uses."""

    image_fs: _Files = _Files()
    container_fs: _Files = _Files()
    """The disk of the containers' writable layers. If the kubelet names none, they are beside the images."""


class _Node(Struct, frozen=True):
    """The node's entry in the summary."""

    node_name: str = ""
    fs: _Files = _Files()
    runtime: _Runtime = _Runtime()


class Summary(Struct, frozen=True):
    """One answer of the kubelet, which is read as the node's disks and each pod's use of them."""

    node: _Node = _Node()
    pods: tuple[_Pod, ...] | None = None

    def disks(self, now: float) -> dict[str, Disk]:
        """Returns each distinct disk by name, unless its measurement is stale."""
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
        """Returns what each pod has written, by UID and then by disk, unless its measurement is stale."""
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
        """The bytes that images take. If the writable layers share their disk, containerd counts those too, so they are
        taken off.
        """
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
        """The disk of the writable layers.

        CRI-O can keep them apart from the images, on the node's disk or their own.
        """
        layers = self.node.runtime.container_fs
        if not layers.capacity_bytes or layers.is_same_disk_as(self.node.runtime.image_fs):
            return self._disk_of_images
        return "nodefs" if layers.is_same_disk_as(self.node.fs) else "containerfs"


class Kubelet(NamedTuple):
    """A connection to the kubelet of one node."""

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
    """Polls the kubelet, and keeps its latest summary. If no newer one comes, its own timestamps make it stale."""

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
    """Returns None for a total of 0, which is what a file system with no fixed number of inodes reports."""
    return Space(total, free) if total and free is not None else None
