"""Follows the resource claims of each `Start`, from their first write until its pods are bound or given back."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from prometheus_client import CollectorRegistry

from lahar import kube
from lahar.cluster.devices.allocations import Allocation, Origin
from lahar.objects import Metadata, Pod
from lahar.objects.devices import AllocationResult, ResourceClaim
from lahar.objects.duration import Duration
from lahar.runtime.notice import Notice
from lahar.runtime.work_queue import WorkQueue
from lahar.scheduler.model.decisions import PodRef
from lahar.service.binding.devices.clashes import Clashes
from lahar.service.binding.devices.extended import extended_claim_of
from lahar.service.binding.devices.leftovers import Leftovers
from lahar.service.binding.devices.writer import ClaimWriter, Reservation
from lahar.service.binding.preconditions import Preconditions
from lahar.service.cache import Change
from lahar.service.dependencies import WriterDependencies

log = logging.getLogger(__name__)

LONGEST_UNDO = 5.0
"""A gang keeps its room for at most so many seconds while its claims are undone. The undoing goes on after that."""

_LISTING_POLL_SECONDS = 0.1


class DeviceFailure(NamedTuple):
    """Says why a gang cannot have its devices."""

    why: str
    blamed_node: str | None = None
    """This is given if the driver could not make a device ready for that node, so that others are tried first."""


@dataclass(slots=True, eq=False)
class DeviceWait:
    """The reservations of one `Start`."""

    on_end: Callable[[DeviceFailure | None], None]
    reservations: list[Reservation] = field(default_factory=list)
    unready: dict[Reservation, None] = field(default_factory=dict)
    awaited_driver: set[PodRef] = field(default_factory=set)
    """These pods have had to wait for binding conditions."""
    is_over: bool = False

    def overdue(self, seconds: float) -> DeviceFailure:
        """Says what the gang has waited for in vain."""
        late = next(iter(self.unready or self.reservations))
        if late.pod in self.awaited_driver:
            return DeviceFailure(
                f"the devices of claim {late.claim.name} were not ready in {Duration(seconds)}", late.node
            )
        return DeviceFailure(f"claim {late.claim.name} was not written in {Duration(seconds)}")

    def end(self, failure: DeviceFailure | None) -> None:
        if not self.is_over:
            self.is_over = True
            self.on_end(failure)


class DeviceBinder:
    """Reserves a gang's claims, and says when it may be bound. Each pod must later be passed to `keep` or to `undo`."""

    def __init__(self, dependencies: WriterDependencies, work_queue: WorkQueue, registry: CollectorRegistry) -> None:
        client, self._events, self._cache, self._cluster, self._inbox = dependencies
        self._claims = self._cache.store(ResourceClaim)
        self._writer = ClaimWriter(client, work_queue, self._cluster.devices.catalog, registry)
        self._clashes = Clashes(dependencies, registry)
        self._leftovers = Leftovers(dependencies, self._writer)
        self._by_pod: dict[PodRef, list[Reservation]] = {}
        self._by_claim: dict[str, dict[Reservation, DeviceWait]] = {}
        self._cache.subscribe(ResourceClaim, self._on_claim)

    def take_over(self) -> None:
        self._leftovers.take_over()

    def end_cycle(self) -> None:
        self._clashes.end_cycle()
        self._leftovers.end_cycle()

    def reserve(
        self, preconditions: Preconditions, on_end: Callable[[DeviceFailure | None], None]
    ) -> DeviceWait | None:
        """Begins to write the claims, or returns None if there are none. `on_end` is called later, between cycles."""
        start, wait = preconditions.start, DeviceWait(on_end)
        nodes = dict(start.placements)
        if start.claims:
            for pod, allocations in start.claims.devices:
                sender = kube.Sender(pod.namespace, start.job, preconditions.priority)
                for allocation in allocations:
                    if allocation.origin is not Origin.VGPU:
                        claim = self._claim_for(pod, allocation)
                        self._begin(Reservation(claim, pod, nodes[pod], allocation, sender, self._check_soon), wait)
        return wait if wait.reservations else None

    def keep(self, pods: Iterable[PodRef], *, may_wait: bool = False) -> None:
        """Leaves these pods' claims as they are. If the pods `may_wait` again, their claims can become leftovers."""
        for reservation in self._drop(pods):
            if may_wait:
                self._leftovers.suspect(reservation.claim.key, reservation.pod)

    def undo(self, pods: Iterable[PodRef], then: Callable[[], None]) -> bool:
        """Begins to undo these pods' claims, and says whether there are any. If so, it calls `then` between cycles.

        The pods should keep their room until then, or others could get devices that the claims still have.
        """
        if not (left := set(self._drop(pods))):
            return False

        def finish() -> None:
            if not timer.cancelled():
                timer.cancel()
                self._inbox.call_between_cycles(then)

        def note_undone(reservation: Reservation) -> None:
            left.discard(reservation)
            if not left:
                finish()

        timer = asyncio.get_running_loop().call_later(LONGEST_UNDO, finish)
        for each in left:
            self._writer.undo(each.claim, each.pod, partial(note_undone, each))
        return True

    def _claim_for(self, pod: PodRef, allocation: Allocation) -> Metadata:
        if allocation.origin is Origin.EXTENDED_RESOURCE:
            return extended_claim_of(pod)
        claim = self._claims.get(allocation.claim)
        return Metadata(allocation.claim.partition("/")[2], pod.namespace, claim.metadata.uid if claim else "")

    def _begin(self, reservation: Reservation, wait: DeviceWait) -> None:
        wait.reservations.append(reservation)
        wait.unready[reservation] = None
        self._by_pod.setdefault(reservation.pod, []).append(reservation)
        self._by_claim.setdefault(reservation.claim.key, {})[reservation] = wait
        self._writer.reserve(reservation)

    def _drop(self, pods: Iterable[PodRef]) -> Iterator[Reservation]:
        for pod in pods:
            for reservation in self._by_pod.pop(pod, ()):
                waits = self._by_claim[reservation.claim.key]
                waits.pop(reservation).is_over = True
                if not waits:
                    del self._by_claim[reservation.claim.key]
                yield reservation

    def _on_claim(self, change: Change[ResourceClaim]) -> None:
        for reservation in list(self._by_claim.get(change.key, ())):
            if change.new is None and change.old and _has_write(change.old.metadata, reservation):
                reservation.failure = "was deleted"
            self._check(reservation)

    def _check_soon(self, reservation: Reservation) -> None:
        self._inbox.call_between_cycles(partial(self._check, reservation))

    def _check(self, reservation: Reservation) -> None:
        wait = self._by_claim.get(reservation.claim.key, {}).get(reservation)
        if wait is None or wait.is_over:
            return
        name, claim = reservation.claim.name, self._claims.get(reservation.claim.key)
        if reservation.failure:
            wait.end(DeviceFailure(f"claim {name} {reservation.failure}"))
        elif isinstance(claim, ResourceClaim) and _has_write(claim.metadata, reservation):
            self._check_written(reservation, claim, wait)

    def _check_written(self, reservation: Reservation, claim: ResourceClaim, wait: DeviceWait) -> None:
        name, status = claim.metadata.name, claim.status
        if not (status.allocation and any(each.uid == reservation.pod.uid for each in status.reserved_for)):
            wait.end(DeviceFailure(f"claim {name} was freed by someone else"))
            return
        missing: list[str] = []
        for result in status.allocation.devices.results:
            if result.binding_conditions or result.binding_failure_conditions:
                true = _true_conditions(claim, result)
                if failed := sorted(true.intersection(result.binding_failure_conditions)):
                    why = f"the driver reports {failed[0]} for the device {result.device} of claim {name}"
                    wait.end(DeviceFailure(why, reservation.node))
                    return
                missing += [each for each in result.binding_conditions if each not in true]
        if missing:
            wait.unready[reservation] = None
            self._announce(reservation, missing[0], wait)
        elif reservation in wait.unready:
            del wait.unready[reservation]
            if not wait.unready:
                self._finish_when_in_order(wait)

    def _announce(self, reservation: Reservation, condition: str, wait: DeviceWait) -> None:
        if reservation.pod not in wait.awaited_driver:
            if not wait.awaited_driver:
                log.info("%s waits for its devices to be ready", self._cluster.title_of(reservation.sender.job))
            wait.awaited_driver.add(reservation.pod)
            text = f"Keeps its room on {reservation.node} until claim {reservation.claim.name} is {condition}"
            self._events.tell(Pod.api, reservation.pod.metadata, Notice.cut_to_fit("WaitingForDevices", text))

    def _finish_when_in_order(self, wait: DeviceWait) -> None:
        """Looks for clashes once every write that came before ours has been delivered.

        A watch brings writes in their order, so seeing our own is proof of that. A listing must end first.
        """
        if not self._cache.is_listing(ResourceClaim):
            self._inbox.call_between_cycles(partial(self._finish, wait))
        elif not wait.is_over:
            asyncio.get_running_loop().call_later(_LISTING_POLL_SECONDS, self._finish_when_in_order, wait)

    def _finish(self, wait: DeviceWait) -> None:
        if wait.is_over or wait.unready:
            return
        for key in dict.fromkeys(each.claim.key for each in wait.reservations):
            if (clash := self._clashes.check(key)) and not self._has_other_consumers(key):
                wait.end(DeviceFailure(f"claim {key.partition('/')[2]} {clash}"))
                return
        wait.end(None)

    def _has_other_consumers(self, key: str) -> bool:
        """Says whether the claim would keep its devices even if we gave way, since other pods use it."""
        claim, ours = self._claims.get(key), {each.pod.uid for each in self._by_claim[key]}
        return isinstance(claim, ResourceClaim) and any(each.uid not in ours for each in claim.status.reserved_for)


def _has_write(claim: Metadata, reservation: Reservation) -> bool:
    return reservation.version is not None and int(claim.resource_version) >= reservation.version


def _true_conditions(claim: ResourceClaim, result: AllocationResult) -> set[str]:
    """Returns the conditions that the driver reports for a device as a whole, or for this share of it."""
    return {
        condition.type
        for each in claim.status.devices
        if (each.driver, each.pool, each.device) == (result.driver, result.pool, result.device)
        and each.share_id in ("", result.share_id)
        for condition in each.conditions or ()
        if condition.status == "True"
    }
