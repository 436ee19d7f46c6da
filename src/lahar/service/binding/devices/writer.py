"""Reserves resource claims for pods, and undoes that.

Each claim has one piece of work in a serial queue, which writes whatever is asked of the claim when its turn comes. So
two pods that share a claim, or an undo and the next attempt, never overtake each other. Every write names the version
that it replaces, so nothing that somebody else has written is lost, and a write that lands late is refused.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any

from prometheus_client import CollectorRegistry, Counter

from lahar import kube
from lahar.cluster.devices.allocations import Allocation, DeviceId, Origin, Result
from lahar.cluster.devices.catalog import DeviceCatalog
from lahar.kube.verbs import collection_path, object_path
from lahar.objects import Metadata, Pod, convert, decode
from lahar.objects.devices import FINALIZER, Consumer, ResourceClaim, ResourceClaimSpec
from lahar.runtime.work_queue import WorkQueue
from lahar.scheduler.model.decisions import PodRef
from lahar.service.binding.devices.allocation import allocation_for
from lahar.service.binding.devices.extended import by_resource, is_extended_claim_of, plan_extended_claim
from lahar.service.binding.devices.published import NotAllocatableError

log = logging.getLogger(__name__)

_ATTEMPTS = 8
"""A claim is read again at most so many times, if others keep writing to it."""


@dataclass(slots=True, eq=False)
class Reservation:
    """One pod's need of one claim, and what has come of the writes."""

    claim: Metadata
    """Its UID is empty if the claim is yet to be made."""
    pod: PodRef
    node: str
    allocation: Allocation
    sender: kube.Sender
    on_answer: Callable[["Reservation"], None]
    version: int | None = None
    """This version of the claim has the allocation, and the pod as a consumer."""
    failure: str | None = None
    """These words complete "claim gpus ..."."""


class ClaimWriter:
    """Writes claims side by side, and each claim's writes in order."""

    def __init__(
        self, client: kube.Client, work_queue: WorkQueue, catalog: DeviceCatalog, registry: CollectorRegistry
    ) -> None:
        self._client = client
        self._catalog = catalog
        self._work_queue = work_queue
        self._to_reserve: dict[str, dict[PodRef, Reservation]] = {}
        self._to_undo: dict[str, dict[PodRef, Callable[[], None]]] = {}
        self._undone = Counter("lahar_undone_claims", "Resource claims taken back from a pod.", registry=registry)

    def reserve(self, reservation: Reservation) -> None:
        """Allocates the claim if need be, and adds the pod to its consumers."""
        key = reservation.claim.key
        _discard(self._to_undo, key, reservation.pod)
        self._to_reserve.setdefault(key, {})[reservation.pod] = reservation
        self._put(reservation.claim, reservation.sender)

    def undo(self, claim: Metadata, pod: PodRef, on_done: Callable[[], None] = lambda: None) -> None:
        """Takes the pod off the claim's consumers, and frees the claim if it was the last. It tries until it has."""
        _discard(self._to_reserve, claim.key, pod)
        self._to_undo.setdefault(claim.key, {})[pod] = on_done
        self._put(claim, kube.Sender(claim.namespace))

    def _put(self, claim: Metadata, sender: kube.Sender) -> None:
        self._work_queue.put(f"the resource claim {claim.key}", partial(self._write, claim, sender.job), sender=sender)

    async def _write(self, claim: Metadata, job: str) -> None:
        if reservations := list(self._to_reserve.pop(claim.key, {}).values()):
            await self._write_reservations(reservations)
        if leavers := dict(self._to_undo.get(claim.key, {})):
            await kube.retry_conflicts(partial(self._undo, claim, job), _ATTEMPTS)
            for pod, on_done in leavers.items():
                if self._to_undo.get(claim.key, {}).get(pod) is on_done:
                    _discard(self._to_undo, claim.key, pod)
                on_done()

    async def _write_reservations(self, reservations: Sequence[Reservation]) -> None:
        first = reservations[0]
        cached = self._catalog.claims.get(first.claim.key)
        # A stale copy is good enough only if it leads to a write, which the API server would then refuse.
        copies = [cached] if cached and not cached.status.allocation else []

        async def attempt() -> None:
            if first.allocation.origin is Origin.EXTENDED_RESOURCE:
                await self._reserve_extended(first)
            else:
                claim = copies.pop() if copies else await self._read(first.claim)
                await self._reserve(claim, reservations, first.allocation.results)

        try:
            await kube.retry_conflicts(attempt, _ATTEMPTS)
        except (NotAllocatableError, kube.KubeError) as error:
            for each in reservations:
                each.failure = f"could not be written: {error}" if isinstance(error, kube.KubeError) else str(error)
        for each in reservations:
            each.on_answer(each)

    async def _reserve(
        self, claim: ResourceClaim | None, reservations: Sequence[Reservation], results: Sequence[Result]
    ) -> None:
        first = reservations[0]
        if claim is None or claim.metadata.deletion_timestamp or first.claim.uid not in ("", claim.metadata.uid):
            raise NotAllocatableError("was deleted")
        status: dict[str, Any] = {}
        if claim.status.allocation:
            devices = devices_of(claim)
        else:
            devices = sorted(each.device for each in results)
            status["allocation"] = allocation_for(claim.spec.devices, results, first.node, self._catalog)
            if FINALIZER not in (finalizers := claim.metadata.finalizers):
                # The API server would drop a finalizer that came with the status.
                claim = await self._patch(claim, first.sender.job, finalizers=[*finalizers, FINALIZER])
        for each in reservations:
            if sorted(result.device for result in each.allocation.results) != devices:
                each.failure = "has been given other devices meanwhile"
        known = {each.uid for each in claim.status.reserved_for}
        new = [Consumer(each.pod.name, each.pod.uid) for each in reservations if not each.failure]
        if new := [each for each in new if each.uid not in known]:
            status["reservedFor"] = _worded([*claim.status.reserved_for, *new])
            claim = await self._patch(claim, first.sender.job, status=status)
        for each in reservations:
            each.version = int(claim.metadata.resource_version)

    async def _reserve_extended(self, reservation: Reservation) -> None:
        """Makes the claim, reserves it, and names it in the pod's status."""
        pod = reservation.pod
        found = await kube.get(self._client, Pod.api, pod.metadata, Pod)
        if found is None or found.metadata.uid != pod.uid:
            raise NotAllocatableError("has lost its pod")
        results, claim = reservation.allocation.results, await self._read(reservation.claim)
        named = by_resource(results, claim, found.spec, self._catalog) if claim else results
        plan = plan_extended_claim(pod, found.spec, named, self._catalog)
        if claim is None:
            path = collection_path(ResourceClaim.api, pod.namespace)
            claim = decode(await self._client.request("POST", path, plan.document), ResourceClaim)
        spec = convert(plan.document["spec"], ResourceClaimSpec)
        if not (is_extended_claim_of(pod, claim) and claim.spec == spec):
            raise NotAllocatableError("exists already, and asks for something else")
        await self._reserve(claim, [reservation], plan.results)
        if not reservation.failure:
            await self._name_in_status(pod, plan.pod_status)

    async def _undo(self, metadata: Metadata, job: str) -> None:
        """Undoes the writes in reverse order. It reads the claim first, since a write may have landed unanswered."""
        claim = await self._read(metadata)
        # Another process's bind may have landed, which the watch has yet to show.
        asked = list(self._to_undo.get(metadata.key, ()))
        pods = [pod for pod in asked if not await kube.is_bound(self._client, pod.metadata)]
        if claim is None or not pods:
            return
        if owner := next((pod for pod in pods if is_extended_claim_of(pod, claim)), None):
            await self._name_in_status(owner, None)
        leaving, consumers = {pod.uid for pod in pods}, claim.status.reserved_for
        staying = [each for each in consumers if each.uid not in leaving]
        # As for Kubernetes' controller, the finalizer is the sign that a scheduler has made the allocation.
        is_freed = not staying and FINALIZER in claim.metadata.finalizers
        if len(staying) < len(consumers):
            rest = {"allocation": None, "devices": None} if is_freed else {}
            claim = await self._patch(claim, job, status={"reservedFor": _worded(staying), **rest})
            self._undone.inc()
            log.info("%s the resource claim %s", "freed" if is_freed else "took a pod off", metadata.key)
        if is_freed and not claim.status.allocation:
            await self._patch(claim, job, finalizers=[each for each in claim.metadata.finalizers if each != FINALIZER])
        if owner:
            await kube.delete(self._client, ResourceClaim.api, claim.metadata)

    async def _name_in_status(self, pod: PodRef, claim_status: dict[str, Any] | None) -> None:
        changes = {"metadata": {"uid": pod.uid}, "status": {"extendedResourceClaimStatus": claim_status}}
        try:
            await kube.patch(self._client, Pod.api, pod.metadata, changes, status=True)
        except kube.ApiError as error:
            # A pod that has gone, or has been replaced, has nothing to clear.
            if claim_status or not kube.has_status(error, HTTPStatus.NOT_FOUND, HTTPStatus.UNPROCESSABLE_ENTITY):
                raise

    async def _read(self, claim: Metadata) -> ResourceClaim | None:
        return await kube.get(self._client, ResourceClaim.api, claim, ResourceClaim)

    async def _patch(
        self, claim: ResourceClaim, job: str, *, finalizers: Sequence[str] = (), status: dict[str, Any] | None = None
    ) -> ResourceClaim:
        """Writes either the status or the finalizers, unless the claim has moved on, and returns the new claim."""
        path, version = object_path(claim.api, claim.metadata), {"resourceVersion": claim.metadata.resource_version}
        changes: dict[str, Any] = {"metadata": version | {"finalizers": finalizers}}
        if status:
            path, changes = f"{path}/status", {"metadata": version, "status": status}
        return decode(await self._client.request("PATCH", path, changes, kube.PatchType.MERGE, job=job), ResourceClaim)


def devices_of(claim: ResourceClaim) -> list[DeviceId]:
    """Returns the devices that the claim has been allocated, sorted."""
    results = claim.status.allocation.devices.results if claim.status.allocation else ()
    return sorted(DeviceId(each.driver, each.pool, each.device) for each in results)


def _worded(consumers: Iterable[Consumer]) -> list[dict[str, str]]:
    return [
        {"apiGroup": each.api_group, "resource": each.resource, "name": each.name, "uid": each.uid}
        for each in consumers
    ]


def _discard(by_claim: dict[str, dict[PodRef, Any]], claim: str, pod: PodRef) -> None:
    if (pods := by_claim.get(claim)) is not None:
        pods.pop(pod, None)
        if not pods:
            del by_claim[claim]
