"""Creates and deletes the objects of one job, and leaves alone every object that the job does not own."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from typing import TypeVar

from lahar import kube
from lahar.objects import Api, Metadata, Object, PodGroup, convert
from lahar.objects.storage import PersistentVolumeClaim
from lahar.runtime.notice import Notice
from lahar.service.job_controller import children
from lahar.service.job_controller.job import Document, Job
from lahar.service.job_controller.objects import JobPod, JobStatus, Replica
from lahar.service.job_controller.plugins.plugin import JobPlugin

T = TypeVar("T")

_SIDE_BY_SIDE = 16


class BlockedError(Exception):
    """A job cannot have something that it needs. That is shown on the job, which waits and is tried again."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.notice = Notice.cut_to_fit(reason, message)


class Writer:
    """Each method raises a `BlockedError` if the API server refuses it, with the reason that Volcano's Event has."""

    def __init__(self, client: kube.Client, job: Job, plugins: Sequence[JobPlugin]) -> None:
        self._client, self._job, self._plugins = client, job, plugins

    async def store_defaults(self) -> bool:
        """Stores the spec with its defaults, and returns whether that has changed the job.

        New claims are made first, because Volcano's controller takes a claim's name to mean that it exists.
        """
        await self.provide_claims()
        changes = {"metadata": {"resourceVersion": self._job.metadata.resource_version}, "spec": self._job.spec}
        with _blocking("Invalid", "cannot store its defaults"):
            stored = await kube.patch(self._client, self._job.workload.api, self._job.metadata, changes)
        return stored.resource_version != self._job.metadata.resource_version

    async def provide_claims(self) -> None:
        for claim in children.new_claims(self._job):
            with _blocking("PVCError", f"cannot create the claim {claim.name}"):
                await self._provide(claim, "PVCError")

    async def check_claims(self) -> None:
        for name in sorted({volume.volume_claim_name for volume in self._job.workload.spec.volumes}):
            with _blocking("PVCError", f"cannot read the claim {name}"):
                if await self._find(PersistentVolumeClaim.api, name) is None:
                    raise BlockedError("PVCError", f"the claim {name} does not exist")

    async def create_group(self, group: PodGroup) -> None:
        with _blocking("PodGroupError", "cannot create its PodGroup"):
            await self._create(PodGroup.api, children.new_group(self._job, group), "PodGroupError")

    async def update_group(self, wanted: PodGroup, stored: PodGroup) -> None:
        if changes := children.group_patch(self._job, wanted, stored):
            with _blocking("PodGroupError", "cannot update its PodGroup"):
                await kube.patch(self._client, PodGroup.api, stored.metadata, changes)

    async def provide_companions(self) -> None:
        for companion in self._companions():
            with _blocking("PluginError", f"cannot write the {companion.api.kind} {companion.name}"):
                await self._provide(companion, "PluginError")

    async def delete_companions(self) -> None:
        for companion in self._companions():
            with _blocking("PluginError", f"cannot delete the {companion.api.kind} {companion.name}"):
                found = await self._find(companion.api, companion.name)
                if found and self._job.owns(metadata := convert(found, Object).metadata):
                    await kube.delete(self._client, companion.api, metadata)

    async def create_pods(self, replicas: Sequence[Replica], status: JobStatus, expect: Callable[[str], None]) -> None:
        """Creates the pods, and calls `expect` with the name of each that exists now."""

        async def create(replica: Replica) -> None:
            name = self._job.pod_name(replica)
            try:
                pod = children.pod_document(self._job, replica, status)
                for plugin in self._plugins:
                    plugin.add_to(pod, self._job, replica)
            except (TypeError, AttributeError) as error:  # No schema checks a template, so any field may be anything.
                raise BlockedError("Invalid", f"the template of task {replica.task} is malformed: {error}") from error
            with _blocking("FailedCreate", f"cannot create the pod {name}"):
                await self._create(JobPod.api, pod, "FailedCreate")
            expect(name)

        # What refuses one pod usually refuses all, so the first goes alone.
        await create(replicas[0])
        await _side_by_side(create, replicas[1:])

    async def delete_pods(self, pods: Sequence[JobPod]) -> None:
        """Tries every pod, so that one which cannot be deleted does not keep the others running."""
        refusals: list[BlockedError] = []

        async def delete(pod: JobPod) -> None:
            try:
                with _blocking("FailedDelete", f"cannot delete the pod {pod.metadata.name}"):
                    await kube.delete(self._client, JobPod.api, pod.metadata)
            except BlockedError as error:
                refusals.append(error)

        await _side_by_side(delete, pods)
        if refusals:
            raise min(refusals, key=str)

    def _companions(self) -> list[children.Companion]:
        return [each for plugin in self._plugins for each in plugin.companions(self._job)]

    async def _find(self, api: Api, name: str) -> Document | None:
        return await kube.get(self._client, api, Metadata(name, self._job.metadata.namespace), Document)

    async def _provide(self, companion: children.Companion, reason: str) -> None:
        """Creates the object unless it exists, and otherwise brings its data up to date."""
        api, data = companion.api, dict(companion.data)
        if (found := await self._find(api, companion.name)) is None:
            fields = await asyncio.to_thread(companion.content)
            fields |= {"data": fields.get("data", {}) | data} if data else {}
            await self._create(api, {"metadata": children.metadata_for(self._job, companion.name)} | fields, reason)
        else:
            metadata = self._own(api, found, reason)
            if not data.items() <= found.get("data", {}).items():
                await kube.patch(self._client, api, metadata, {"metadata": {"uid": metadata.uid}, "data": data})

    async def _create(self, api: Api, document: Document, reason: str) -> None:
        """Creates an object. It is no fault if the job has it already, as after a request whose answer was lost."""
        if not await kube.create_unless_there(self._client, api, document):
            if (found := await self._find(api, name := document["metadata"]["name"])) is None:
                raise BlockedError(reason, f"cannot create the {api.kind} {name}, because of a conflict")
            self._own(api, found, reason)

    def _own(self, api: Api, found: Document, reason: str) -> Metadata:
        metadata = convert(found, Object).metadata
        if not self._job.owns(metadata):
            raise BlockedError(reason, f"the {api.kind} {metadata.name} exists already, and belongs to something else")
        return metadata


@contextmanager
def _blocking(reason: str, what: str) -> Iterator[None]:
    """Makes the API server's answer one that the job's owner sees. A conflict only means that news is on its way."""
    try:
        yield
    except kube.ApiError as error:
        if error.status == HTTPStatus.CONFLICT:
            raise
        raise BlockedError(reason, f"{what}: {error}") from error


async def _side_by_side(work: Callable[[T], Awaitable[None]], items: Sequence[T]) -> None:
    """Works on several items at a time. After an error it begins no more, and raises that once the rest are done."""
    remaining = list(reversed(items))

    async def worker() -> None:
        try:
            while remaining:
                await work(remaining.pop())
        finally:
            remaining.clear()

    workers = (worker() for _ in items[:_SIDE_BY_SIDE])
    for result in await asyncio.gather(*workers, return_exceptions=True):
        if result:
            raise result
