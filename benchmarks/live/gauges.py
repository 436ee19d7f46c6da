"""What is measured, all of it from outside the scheduler. Times are on the monotonic clock."""

import asyncio
import os
import re
import ssl
import subprocess
import time
from collections.abc import AsyncIterator, Collection
from contextlib import AbstractContextManager, asynccontextmanager
from math import inf
from pathlib import Path
from typing import NamedTuple

import aiohttp
import msgspec
from prometheus_client.parser import text_string_to_metric_families

from testbed.background import in_background
from testbed.control_plane import ControlPlane

_POLL_SECONDS = 0.05
_LONGEST_WAIT = 120
_LONGEST_UNREST = 60
# No scheduler asks for pods in this form, so the server's work for our watch saves none of them anything.
_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
_BOUND = {"fieldSelector": "spec.nodeName!="}


class Usage(NamedTuple):
    """The CPU time and memory that a process has used."""

    cpu_seconds: float
    peak_megabytes: float


def usage_of(process: subprocess.Popen) -> Usage:
    """Returns what the process has used since it began. This needs Linux."""
    _require_running(process)
    folder = Path("/proc", str(process.pid))
    user, system = (folder / "stat").read_text().rpartition(")")[2].split()[11:13]
    peak = re.search(r"VmHWM:\s*(\d+) kB", (folder / "status").read_text())[1]
    return Usage((int(user) + int(system)) / os.sysconf("SC_CLK_TCK"), int(peak) * 1024 / 1e6)


class _Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    resource_version: str = ""


class _Pod(msgspec.Struct):
    metadata: _Metadata


class _Pods(msgspec.Struct):
    metadata: _Metadata
    items: list[_Pod]


class _Event(msgspec.Struct):
    type: str
    object: _Pod


class Binds:
    """Notes when a watch first showed each pod on a node."""

    def __init__(self) -> None:
        self._times: dict[str, float] = {}

    def wait_for(self, pods: Collection[str], scheduler: subprocess.Popen) -> list[float]:
        for pod in pods:
            if self.last_of([pod], scheduler, deadline=time.monotonic() + _LONGEST_WAIT) == inf:
                raise RuntimeError(f"{pod} was not seen bound within {_LONGEST_WAIT} s")
        return [self._times[pod] for pod in pods]

    def last_of(self, pods: Collection[str], scheduler: subprocess.Popen, deadline: float) -> float:
        """Returns when the last of the pods was bound, or infinity if that is not by the deadline."""
        while (last := max(self._times.get(pod, inf) for pod in pods)) == inf and time.monotonic() < deadline:
            _require_running(scheduler)
            time.sleep(_POLL_SECONDS)
        return last if last <= deadline else inf

    async def follow(self, http: aiohttp.ClientSession, version: str) -> None:
        while True:  # A busy server drops a watch that it cannot write to at once.
            query = {"watch": "true", "resourceVersion": version, **_BOUND}
            async with http.get("/api/v1/pods", params=query, timeout=aiohttp.ClientTimeout()) as watch:
                async for line in watch.content:
                    event = msgspec.json.decode(line, type=_Event)
                    if event.type == "ERROR":
                        version = await self._list(http)
                        break
                    self._times.setdefault(event.object.metadata.name, time.monotonic())
                    version = event.object.metadata.resource_version

    async def _list(self, http: aiohttp.ClientSession) -> str:
        """After thousands of writes to pods that are not bound, the server has forgotten the last bind's version."""
        async with http.get("/api/v1/pods", params=_BOUND, headers={"Accept": "application/json"}) as answer:
            listed = msgspec.json.decode(await answer.read(), type=_Pods)
        for pod in listed.items:
            self._times.setdefault(pod.metadata.name, time.monotonic())
        return listed.metadata.resource_version


def watching_binds(plane: ControlPlane) -> AbstractContextManager[Binds]:
    version = plane.admin.request("GET", "/api/v1/pods?limit=1")["metadata"]["resourceVersion"]
    return in_background(_watching_binds(plane, version))


@asynccontextmanager
async def _watching_binds(plane: ControlPlane, version: str) -> AsyncIterator[Binds]:
    headers = {"Authorization": f"Bearer {plane.token}", "Accept": _METADATA_ONLY}
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=plane.certificate))
    async with (
        aiohttp.ClientSession(plane.url, headers=headers, connector=connector) as http,
        asyncio.TaskGroup() as tasks,
    ):
        binds = Binds()
        following = tasks.create_task(binds.follow(http, version))
        yield binds
        following.cancel()


class LastWrite(NamedTuple):
    """When anything stored last changed."""

    time: float
    usage: Usage
    """The scheduler's, by then."""


def wait_until_still(plane: ControlPlane, scheduler: subprocess.Popen, seconds: float) -> LastWrite:
    """Returns when nothing stored has changed for so many seconds, or after a minute."""
    began, changes = time.monotonic(), plane.store.changes()
    last = LastWrite(began, usage_of(scheduler))
    while time.monotonic() < min(last.time + seconds, began + _LONGEST_UNREST):
        time.sleep(_POLL_SECONDS)
        if changes != (changes := plane.store.changes()):
            last = LastWrite(time.monotonic(), usage_of(scheduler))
    return last


def count_writes(plane: ControlPlane) -> int:
    """Returns the server's own count of writes, with those that changed nothing and the renewals of its own Lease."""
    lines = plane.admin.request("GET", "/metrics").splitlines()
    page = "\n".join(line for line in lines if line.startswith("apiserver_request_total"))
    return sum(
        int(sample.value)
        for family in text_string_to_metric_families(page)
        for sample in family.samples
        if sample.labels["verb"] not in ("GET", "LIST", "WATCH") and sample.labels["resource"] != "leases"
    )


def _require_running(scheduler: subprocess.Popen) -> None:
    if scheduler.poll() is not None:
        raise RuntimeError(f"{scheduler.args} has exited with the status {scheduler.returncode}")
