"""Keeps what the agent knows from the API server: its own node, the pods on it, and the PodGroups it asked for."""

import asyncio
import logging
import time
from collections.abc import Collection, Mapping

import msgspec

from lahar import kube, objects
from lahar.objects import Node
from lahar.objects.podgroups import group_behind
from lahar.pressure.samples import Pod
from lahar.pressure.victims import NO_GANG, UNKNOWN_GANG, GangStatus
from lahar.runtime.tasks import race

log = logging.getLogger(__name__)

GANG_SECONDS = 15
"""A PodGroup that has been read is trusted for this long."""


class View:
    """Watches the node and its pods. PodGroups are not watched, but read when a choice of victim depends on them."""

    def __init__(self, client: kube.Client, node: Node) -> None:
        self.node = node
        self.has_pods = asyncio.Event()
        self._client = client
        self._pods: dict[str, Pod] = {}
        self._snapshot: Mapping[str, Pod] | None = None
        self._gangs: dict[str, tuple[GangStatus, float]] = {}
        self._reading: dict[str, asyncio.Task[None]] = {}

    @property
    def pods(self) -> Mapping[str, Pod]:
        """The node's pods that have not finished, by key. It is the same object until one of them changes."""
        if self._snapshot is None:
            self._snapshot = dict(self._pods)
        return self._snapshot

    def gangs(self) -> dict[str, GangStatus]:
        self._gangs = {key: each for key, each in self._gangs.items() if time.monotonic() - each[1] < GANG_SECONDS}
        return {key: gang for key, (gang, _) in self._gangs.items()}

    async def follow(self) -> None:
        await race(self._follow_node(), self._follow_pods())

    async def read_gangs(self, keys: Collection[str], seconds: float) -> bool:
        """Reads these PodGroups, and says whether all came in time. Those that are late go on being read."""
        self._reading = {key: task for key, task in self._reading.items() if not task.done()}
        self._reading |= {key: asyncio.create_task(self._read_gang(key)) for key in keys if key not in self._reading}
        await asyncio.wait([self._reading[key] for key in keys], timeout=max(0, seconds))
        return all(key in self._gangs for key in keys)

    async def _read_gang(self, key: str) -> None:
        kind, metadata = group_behind(key)
        try:
            for api in kind.api.versions:
                if group := await kube.get(self._client, api, metadata, kind):
                    break
        except (kube.KubeError, msgspec.DecodeError) as error:
            log.warning("cannot read the PodGroup %s: %s", key, error)
            if not (isinstance(error, kube.KubeError) and error.transient):
                self._gangs[key] = UNKNOWN_GANG, time.monotonic()
        else:
            gang = GangStatus.of(group) if group else NO_GANG
            self._gangs[key] = gang, time.monotonic()

    async def _follow_node(self) -> None:
        async for update in kube.follow(self._client, Node, f"metadata.name={self.node.metadata.name}"):
            if isinstance(update, kube.Changed) and isinstance(update.object, Node):
                self.node = update.object

    async def _follow_pods(self) -> None:
        async for update in kube.follow(self._client, objects.Pod, f"spec.nodeName={self.node.metadata.name}"):
            self._snapshot = None
            match update:
                case kube.Changed(objects.Pod() as pod) if not pod.status.has_finished:
                    self._pods[pod.metadata.key] = Pod.of(pod)
                case kube.Changed(finished_or_unreadable):
                    self._pods.pop(finished_or_unreadable.metadata.key, None)
                case kube.Deleted(key=key):
                    self._pods.pop(key, None)
                case kube.Listed():
                    self.has_pods.set()
