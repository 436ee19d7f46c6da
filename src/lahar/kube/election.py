"""Leader election on a Lease, in the way of client-go, so that Lahar and Volcano can contend for the same one.

No two clocks are compared. A holder may write for `renew_deadline` from the moment it sent its last good renewal. A
rival takes over once it has itself seen the Lease unchanged for the duration that the Lease states, which is longer.
"""

import asyncio
import logging
import socket
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus
from math import ceil, inf
from typing import Any

from lahar.kube.client import Client
from lahar.kube.errors import KubeError, NoAnswerError, ThrottledError, has_status
from lahar.kube.slots import LEASE_PRIORITY, at_priority
from lahar.kube.verbs import collection_path, create_unless_there, get, object_path
from lahar.objects import Api, Metadata, Namespace, decode

log = logging.getLogger(__name__)

LEASE = Api("coordination.k8s.io/v1", "Lease", "leases", namespaced=True)

_THROTTLED_PAUSE = 0.25

_Lease = dict[str, Any]
"""A Lease is kept whole, so that a renewal drops nobody else's fields."""


class LeadLostError(Exception):
    """This process could not keep its Lease, and another may be leading by now."""


@dataclass(frozen=True, kw_only=True)
class Terms:
    """Says which Lease to contend for, and the timing of the election in seconds."""

    lease: Metadata
    duration: float
    renew_deadline: float
    retry_period: float


class Election:
    """Wins, renews and gives up the Lease, and keeps the client's fence open only while this process leads."""

    def __init__(self, client: Client, terms: Terms) -> None:
        """From now on `client` writes only while this process leads."""
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self.has_stood_by = False
        """This says whether another process may have led since this one started."""
        self.predecessor: tuple[str, float] | None = None
        """This names who held the Lease before this process, and the time by its clock at which it last renewed it."""
        self._fence = client.fence
        self._fence.close()
        self._client = client.independent_copy()
        self._terms = terms
        self._lease: _Lease | None = None
        self._spec: dict[str, Any] = {}
        """The Lease's spec as last seen. It outlasts a deletion of the Lease, as does its holder's right to write."""
        self._unchanged_since = inf
        self._may_be_holder = False

    async def win(self) -> None:
        """Returns once this process leads. If the first attempt is refused, that is raised: the set-up is wrong."""
        is_set_up, leader = False, None
        while True:
            try:
                if await self._contend():
                    log.info("leading: took the Lease %s as %s", self._terms.lease.key, self.identity)
                    return
            except KubeError as error:
                if not (is_set_up or error.transient):
                    advice = "choose another with --leader-elect-resource-namespace, or pass --leader-elect=false"
                    raise KubeError(f"cannot take the Lease {self._terms.lease.key} ({advice}): {error}") from error
                log.warning("cannot contend for the Lease %s: %s", self._terms.lease.key, error)
            else:
                is_set_up = True
                if self._holder and self._holder != leader:
                    log.info("standing by: %s holds the Lease %s", self._holder, self._terms.lease.key)
                leader = self._holder
            await asyncio.sleep(self._terms.retry_period)

    async def keep_leading(self) -> None:
        """Renews the Lease for as long as it can, and then raises `LeadLostError`."""
        why, pause = "the process stood still", self._terms.retry_period
        while (left := self._fence.open_until - time.monotonic()) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(left):
                    await asyncio.sleep(pause)
                    pause = self._terms.retry_period
                    try:
                        await self._renew()
                    except ThrottledError as error:
                        # The server may ask for a pause that outlasts the Lease, and our other requests have made way.
                        why, pause = str(error), min(pause, _THROTTLED_PAUSE)
                        log.info("will try again to renew the Lease %s: %s", self._terms.lease.key, why)
                    except KubeError as error:
                        why = str(error)
                        log.warning("cannot renew the Lease %s: %s", self._terms.lease.key, why)
                    else:
                        why = "the process stood still, or the API server was silent"
        raise LeadLostError(f"could not renew the Lease {self._terms.lease.key} in time: {why}")

    async def resign(self) -> None:
        """Lets a standby take over at once. Call it when nothing else is being written."""
        self._fence.close()
        if not self._may_be_holder:
            return
        try:
            async with asyncio.timeout(self._terms.retry_period):
                await self._read()
                if self._lease and self._holder == self.identity:
                    await self._write({"holderIdentity": "", "leaseDurationSeconds": 1})
                    log.info("gave up the Lease %s", self._terms.lease.key)
        except (KubeError, TimeoutError) as error:
            log.warning("cannot give up the Lease %s, so it will run out: %r", self._terms.lease.key, error)

    @property
    def _holder(self) -> str:
        return self._spec.get("holderIdentity") or ""

    async def _contend(self) -> bool:
        """Takes the Lease if it is free or has run out, and says whether this process now leads."""
        try:
            async with asyncio.timeout(self._terms.renew_deadline):
                await self._read()
                if self._lease is not None:
                    self.has_stood_by = True
                lasts = self._spec.get("leaseDurationSeconds", self._terms.duration)
                if self._holder not in ("", self.identity) and time.monotonic() < self._unchanged_since + lasts:
                    return False
                transitions = self._spec.get("leaseTransitions", -1)
                if self._holder != self.identity:
                    transitions += 1
                    renewed = self._spec.get("renewTime")
                    self.predecessor = (self._holder, datetime.fromisoformat(renewed).timestamp()) if renewed else None
                await self._write_as_holder({"acquireTime": _now(), "leaseTransitions": transitions})
        except TimeoutError:
            raise NoAnswerError("the API server is silent") from None
        except KubeError as error:
            if has_status(error, HTTPStatus.NOT_FOUND):  # A cluster that never had Volcano lacks its namespace.
                await self._create_namespace()
                return await self._contend()
            if has_status(error, HTTPStatus.CONFLICT):
                return False
            raise
        return True

    async def _renew(self) -> None:
        try:
            await self._write_as_holder({})
        except KubeError as error:
            if not has_status(error, HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                raise
            await self._read()  # The newer version may be our own, whose answer was lost.
            if self._lease and self._holder != self.identity:
                self._fence.close()
                raise LeadLostError(f"{self._holder or 'nobody'} now holds the Lease {self._terms.lease.key}") from None
            await self._write_as_holder({})

    async def _read(self) -> None:
        with at_priority(LEASE_PRIORITY):
            self._observe(await get(self._client, LEASE, self._terms.lease, _Lease))

    def _observe(self, lease: _Lease | None) -> None:
        if (lease and lease.get("spec")) != (self._lease and self._lease.get("spec")):
            self._unchanged_since = time.monotonic()
        self._lease = lease
        if lease:
            self._spec = lease.get("spec", {})

    async def _write_as_holder(self, spec: dict[str, object]) -> None:
        sent = time.monotonic()
        self._may_be_holder = True  # The write may land even if no answer comes.
        await self._write({"holderIdentity": self.identity, "leaseDurationSeconds": ceil(self._terms.duration)} | spec)
        self._fence.open_until = sent + self._terms.renew_deadline

    async def _write(self, changes: dict[str, object]) -> None:
        """Writes the Lease. That fails with 409 unless the Lease is as it was last seen."""
        place, spec = self._terms.lease, self._spec | changes | {"renewTime": _now()}
        if self._lease:
            method, path, lease = "PUT", object_path(LEASE, place), self._lease | {"spec": spec}
        else:
            lease = {"apiVersion": LEASE.api_version, "kind": LEASE.kind, "metadata": place, "spec": spec}
            method, path = "POST", collection_path(LEASE, place.namespace)
        with at_priority(LEASE_PRIORITY):
            self._observe(decode(await self._client.request_once(method, path, lease), _Lease))

    async def _create_namespace(self) -> None:
        name = self._terms.lease.namespace
        try:
            is_new = await create_unless_there(self._client, Namespace.api, {"metadata": {"name": name}})
        except KubeError as error:
            raise KubeError(f"its namespace does not exist, and cannot be created: {error}") from error
        if is_new:
            log.info("created the namespace %s for the Lease", name)
        else:
            await asyncio.sleep(self._terms.retry_period)


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
