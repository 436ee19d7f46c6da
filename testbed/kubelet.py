"""A stand-in for every node's kubelet: it runs nothing, but says that bound pods run, and lets deleted ones go.

For the sandbox it also ends each pod when `testbed/lifetimes.py` says that its containers would have.
"""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from lahar import kube
from lahar.kube.verbs import object_path
from lahar.objects import Pod
from testbed.background import in_background
from testbed.lifetimes import Ending, ending_of

_ROUND_SECONDS = 0.02
_OUTLASTS_A_RESTART = kube.RetryPolicy(attempts=100, longest_pause=1)


def kubelet(kubeconfig: Path, *, ends_pods: bool = False) -> AbstractContextManager["Kubelet"]:
    return in_background(_running(kubeconfig, ends_pods))


class Kubelet:
    """Watches all pods, and answers for whichever node each is on."""

    def __init__(self, client: kube.Client, ends_pods: bool) -> None:
        self.finishes_deletions = True
        """While this is off, deleted pods stay terminating."""
        self._client, self._ends_pods = client, ends_pods
        self._to_end: dict[str, tuple[float, Pod, Ending]] = {}
        self._to_start: dict[str, Pod] = {}
        self._to_finish: dict[str, Pod] = {}

    async def observe(self) -> None:
        async for update in kube.follow(self._client, Pod):
            if isinstance(update, kube.Changed):
                self._notice(update.object)

    async def act(self) -> None:
        while True:
            work = [self._start(pod) for pod in _take(self._to_start)]
            due = [uid for uid, (at, _, _) in self._to_end.items() if at <= time.monotonic()]
            work += [self._end(*self._to_end.pop(uid)[1:]) for uid in due]
            if self.finishes_deletions:
                work += [self._finish(pod) for pod in _take(self._to_finish)]
            await asyncio.gather(*work, asyncio.sleep(_ROUND_SECONDS))

    def _notice(self, pod: object) -> None:
        if isinstance(pod, Pod) and pod.spec.node_name:
            if pod.metadata.deletion_timestamp or pod.status.phase in ("Succeeded", "Failed"):
                self._to_end.pop(pod.metadata.uid, None)
            if pod.metadata.deletion_timestamp:
                self._to_finish[pod.metadata.uid] = pod
            elif pod.status.phase == "Pending":
                self._to_start[pod.metadata.uid] = pod

    # Either write is refused if the pod has changed meanwhile, and then the watch shows it again.

    async def _start(self, pod: Pod) -> None:
        now = datetime.now(UTC).replace(microsecond=0)
        running = {"phase": "Running", "startTime": now, "conditions": [{"type": "Ready", "status": "True"}]}
        if self._ends_pods:
            running["containerStatuses"] = _container_statuses(pod, {"running": {"startedAt": now}})
        changes = {"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": running}
        with suppress(kube.ApiError):
            await kube.patch(self._client, Pod.api, pod.metadata, changes, how=kube.PatchType.STRATEGIC, status=True)
            if self._ends_pods:
                # The struct of a pod leaves out its commands, so the whole pod is fetched.
                whole = json.loads(await self._client.request("GET", object_path(Pod.api, pod.metadata)))
                if ending := ending_of(whole):
                    self._to_end[pod.metadata.uid] = (time.monotonic() + ending.after, pod, ending)

    async def _end(self, pod: Pod, ending: Ending) -> None:
        now, reason = datetime.now(UTC).replace(microsecond=0), "Error" if ending.exit_code else "Completed"
        state = {"terminated": {"exitCode": ending.exit_code, "reason": reason, "finishedAt": now}}
        ended = {
            "phase": "Failed" if ending.exit_code else "Succeeded",
            "reason": ending.reason,
            "conditions": [{"type": "Ready", "status": "False"}],
            "containerStatuses": _container_statuses(pod, state),
        }
        changes = {"metadata": {"uid": pod.metadata.uid}, "status": ended}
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
async def _running(kubeconfig: Path, ends_pods: bool) -> AsyncIterator[Kubelet]:
    async with kube.connect(kubeconfig, retry_policy=_OUTLASTS_A_RESTART) as client, asyncio.TaskGroup() as group:
        stand_in = Kubelet(client, ends_pods)
        tasks = [group.create_task(stand_in.observe()), group.create_task(stand_in.act())]
        yield stand_in
        for task in tasks:
            task.cancel()


def _container_statuses(pod: Pod, state: dict) -> list[dict]:
    same = {"state": state, "ready": "running" in state, "restartCount": 0, "imageID": ""}
    return [{"name": each.name, "image": each.image} | same for each in pod.spec.containers]


def _take(pods: dict[str, Pod]) -> list[Pod]:
    taken = list(pods.values())
    pods.clear()
    return taken
