"""A stand-in for every node's kubelet: it runs nothing, but says that bound pods run, and lets deleted ones go."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from lahar import kube
from lahar.kube.verbs import object_path
from lahar.objects import Pod
from testbed.background import in_background

_ROUND_SECONDS = 0.02
_OUTLASTS_A_RESTART = kube.RetryPolicy(attempts=100, longest_pause=1)


def kubelet(kubeconfig: Path) -> AbstractContextManager["Kubelet"]:
    return in_background(_running(kubeconfig))


class Kubelet:
    """Watches all pods, and answers for whichever node each is on."""

    def __init__(self, client: kube.Client) -> None:
        self.finishes_deletions = True
        """While this is off, deleted pods stay terminating."""
        self._client = client
        self._to_start: dict[str, Pod] = {}
        self._to_finish: dict[str, Pod] = {}

    async def observe(self) -> None:
        async for update in kube.follow(self._client, Pod):
            if isinstance(update, kube.Changed):
                self._notice(update.object)

    async def act(self) -> None:
        while True:
            work = [self._start(pod) for pod in _take(self._to_start)]
            if self.finishes_deletions:
                work += [self._finish(pod) for pod in _take(self._to_finish)]
            await asyncio.gather(*work, asyncio.sleep(_ROUND_SECONDS))

    def _notice(self, pod: object) -> None:
        if isinstance(pod, Pod) and pod.spec.node_name:
            if pod.metadata.deletion_timestamp:
                self._to_finish[pod.metadata.uid] = pod
            elif pod.status.phase == "Pending":
                self._to_start[pod.metadata.uid] = pod

    # Either write is refused if the pod has changed meanwhile, and then the watch shows it again.

    async def _start(self, pod: Pod) -> None:
        now = datetime.now(UTC).replace(microsecond=0)
        running = {"phase": "Running", "startTime": now, "conditions": [{"type": "Ready", "status": "True"}]}
        changes = {"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": running}
        with suppress(kube.ApiError):
            await kube.patch(self._client, Pod.api, pod.metadata, changes, how=kube.PatchType.STRATEGIC, status=True)

    async def _finish(self, pod: Pod) -> None:
        at_once = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.metadata.uid}}
        with suppress(kube.ApiError):
            # As a real one does, it says how the pod ended before it lets it go.
            if pod.status.phase in ("Pending", "Running"):
                killed = {"metadata": {"uid": pod.metadata.uid}, "status": {"phase": "Failed"}}
                await kube.patch(self._client, Pod.api, pod.metadata, killed, status=True)
            await self._client.request("DELETE", object_path(Pod.api, pod.metadata), at_once)


@asynccontextmanager
async def _running(kubeconfig: Path) -> AsyncIterator[Kubelet]:
    async with kube.connect(kubeconfig, retry_policy=_OUTLASTS_A_RESTART) as client, asyncio.TaskGroup() as group:
        stand_in = Kubelet(client)
        tasks = [group.create_task(stand_in.observe()), group.create_task(stand_in.act())]
        yield stand_in
        for task in tasks:
            task.cancel()


def _take(pods: dict[str, Pod]) -> list[Pod]:
    taken = list(pods.values())
    pods.clear()
    return taken
