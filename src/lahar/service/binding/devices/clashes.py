"""Finds and reports devices that have been given out twice, as happens when two schedulers allocate from one pool."""

import logging
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import prometheus_client

from lahar.cluster.devices.allocations import DeviceId
from lahar.cluster.devices.offers import CounterKey, Offer
from lahar.objects import Metadata, Pod
from lahar.objects.devices import AllocationResult, ResourceClaim
from lahar.runtime.notice import Notice
from lahar.service.binding.devices.published import find_offer
from lahar.service.cache import Change
from lahar.service.dependencies import WriterDependencies

log = logging.getLogger(__name__)

_ADVICE = "Let only one scheduler allocate from each pool"


class Clash(NamedTuple):
    """A device that a claim cannot have, and the key of another claim that stands in its way."""

    device: DeviceId
    rival: str

    def __str__(self) -> str:
        """Completes "claim gpus ...". It does not name the rival, which may be another tenant's."""
        return f"has the device {self.device}, which another claim has been given too"


class Clashes:
    """Knows which claims have each device, by their status alone."""

    def __init__(self, dependencies: WriterDependencies, registry: prometheus_client.CollectorRegistry) -> None:
        _, self._events, self._cache, self._cluster, _ = dependencies
        self._catalog = self._cluster.devices.catalog
        self._claims = self._cache.store(ResourceClaim)
        self._holders: dict[DeviceId, list[tuple[str, AllocationResult]]] = {}
        self._suspects: set[str] = set()
        self._reported: set[str] = set()
        meaning = "Devices of Lahar's pods that another claim was given too."
        self._count = prometheus_client.Counter("lahar_device_clashes", meaning, registry=registry)
        self._cache.subscribe(ResourceClaim, self._on_claim)

    def check(self, key: str) -> Clash | None:
        """Returns the claim's first clash, and reports it if that has not been done."""
        for device, result in _uses(self._claims.get(key)):
            if rival := self._rival_for(key, device, result):
                self._report(key, clash := Clash(device, rival))
                return clash
        return None

    def end_cycle(self) -> None:
        """Reports the new clashes, even those that have come too late to stop a bind."""
        # Until a listing is complete, a claim that has been deleted may still seem to have its devices.
        if self._suspects and not self._cache.is_listing(ResourceClaim):
            for key in sorted(self._suspects):
                self.check(key)
            self._suspects.clear()

    def _on_claim(self, change: Change[ResourceClaim]) -> None:
        key, before, now = change.key, list(_uses(change.old)), list(_uses(change.new))
        if before == now:
            return
        self._suspects.discard(key)
        self._reported.discard(key)
        for device, result in before:
            self._holders[device].remove((key, result))
            if not self._holders[device]:
                del self._holders[device]
        for device, result in now:
            if device in self._holders and not result.share_id:
                self._suspects.add(key)
            self._holders.setdefault(device, []).append((key, result))

    def _rival_for(self, key: str, device: DeviceId, result: AllocationResult) -> str | None:
        others = [(other, use) for other, use in self._holders[device] if other != key]
        if rival := next((other for other, use in others if not (result.share_id and use.share_id)), None):
            return rival
        if (offer := find_offer(self._catalog, device)) is None:
            return None
        if others and self._is_overdrawn(offer):
            return others[0][0]
        return self._rival_for_counters(key, offer) if offer.counters else None

    def _is_overdrawn(self, offer: Offer) -> bool:
        """Says whether the shares of a device add up to more than it has."""
        consumed = Counter[str]()
        for _, use in self._holders[offer.id]:
            consumed.update(use.consumed_capacity)
        return any(consumed[name] > each.value for name, each in offer.spec.capacity.items())

    def _rival_for_counters(self, key: str, offer: Offer) -> str | None:
        """Finds a claim whose device overlaps this one, as two partitions of one GPU can."""
        pool = self._catalog.pool(offer.id.driver, offer.id.pool)
        assert pool
        used, rivals = Counter[CounterKey](), dict[CounterKey, str]()
        for other in pool.offers:
            if holders := self._holders.get(other.id):
                used.update(dict(other.counters))
                rivals.update((name, holder) for name, _ in other.counters for holder, _ in holders if holder != key)
        return next((rivals.get(name) for name, _ in offer.counters if used[name] > pool.counters[name]), None)

    def _report(self, key: str, clash: Clash) -> None:
        ours = [(each, pod) for each in (key, clash.rival) for pod in self._our_consumers(each)]
        if not ours or self._reported.issuperset((key, clash.rival)):
            return
        self._reported.update((key, clash.rival))
        self._count.inc()
        facts = {"event": "device-clash", "device": str(clash.device), "claims": [key, clash.rival]}
        text = "the resource claims %s and %s clash over the device %s. %s"
        log.error(text, key, clash.rival, clash.device, _ADVICE, extra={"facts": facts})
        for claim, pod in ours:
            notice = Notice.cut_to_fit("DeviceClash", f"Its claim {claim.partition('/')[2]} {clash}. {_ADVICE}")
            self._events.warn(Pod.api, pod, notice)

    def _our_consumers(self, key: str) -> Iterator[Metadata]:
        if isinstance(claim := self._claims.get(key), ResourceClaim):
            for each in claim.status.reserved_for:
                metadata = Metadata(each.name, claim.metadata.namespace, each.uid)
                if (pod := self._cluster.pods.get(metadata.key)) and pod.uid == each.uid and pod.is_ours:
                    yield metadata


def _uses(claim: object) -> Iterator[tuple[DeviceId, AllocationResult]]:
    """Yields the devices that the claim uses up. Admin access uses up none."""
    if isinstance(claim, ResourceClaim) and claim.status.allocation:
        for each in claim.status.allocation.devices.results:
            if not each.admin_access:
                yield DeviceId(each.driver, each.pool, each.device), each
