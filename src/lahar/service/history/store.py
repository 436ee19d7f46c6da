"""Reads the history when this process begins to lead, and writes it whenever it has changed.

While no job starts or ends, nothing is written. What was stored then stays true, since it says what each user holds,
and the next leader learns from the Lease until when this process was there to notice any change.
"""

import asyncio
import logging
import time
import uuid
from contextlib import suppress
from http import HTTPStatus
from math import inf

from prometheus_client import CollectorRegistry, Gauge

from lahar import kube
from lahar.cluster.history import periods
from lahar.kube.election import Election
from lahar.objects import Metadata, Namespace, Queue
from lahar.objects.history import DATA_KEY, LABEL, HistoryMap, Stored
from lahar.objects.volcano import ROOT_QUEUE
from lahar.runtime.tasks import in_turns, wait_at_most
from lahar.service.dependencies import WriterDependencies
from lahar.service.history.packing import packed_to_fit

log = logging.getLogger(__name__)

WRITE_EVERY = 30.0
"""Changes are written at most this often, so a crash loses no more than that."""
_GATHER_FOR = 5.0
"""A first change waits for so many seconds, as more usually follow, and binds should have the API server."""
_WITHOUT_LEASE_EVERY = 55.0
"""Without a Lease, only these writes show until when the process lived. They are made while any pod runs."""
_LONGEST_WAIT = 2.0
"""Neither the first cycle nor the end of the process waits for longer."""


class UnreadableHistoryError(Exception):
    """The ConfigMap holds something that this release cannot read."""


class HistoryStore:
    """Moves the history between the cluster's state and its ConfigMaps. Only the leader has any use for it."""

    def __init__(
        self,
        dependencies: WriterDependencies,
        namespace: str,
        between_cycles: asyncio.Lock,
        registry: CollectorRegistry,
    ) -> None:
        self._client, self._inbox, self._history = dependencies.client, dependencies.inbox, dependencies.cluster.history
        self._own_namespace, self._between_cycles = namespace, between_cycles
        self._election: Election | None = None
        self._writer = str(uuid.uuid4())
        self._seen: Metadata | None = None
        """This is the ConfigMap as it was last read or written. It has no version if there was none."""
        self._stored_changes = self._stored_limit_changes = 0
        self._has_news, self._is_urgent, self._was_read = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._problem = ""
        self._failing = Gauge("lahar_history_failing", "1 if the history cannot be read or written.", registry=registry)

    async def take_over(self, election: Election | None) -> None:
        """Reads the history ahead of the first cycle. If that fails or takes long, `run` tries again."""
        self._election, self._writer = election, election.identity if election else self._writer
        self._history.is_recorded, self._history.usage.since = True, time.time()
        with suppress(TimeoutError, kube.KubeError, UnreadableHistoryError):
            async with asyncio.timeout(_LONGEST_WAIT):
                await self._read()

    def end_cycle(self) -> None:
        if self._history.changes != self._stored_changes:
            self._has_news.set()
        # Were a new time limit lost, the jobs that start under it would never be ended.
        if self._history.limit_changes != self._stored_limit_changes:
            self._is_urgent.set()

    async def run(self) -> None:
        written_at = -inf
        while True:
            if self._seen and not self._problem:
                needs_proof = self._election is None and self._history.is_anything_held
                await wait_at_most(_WITHOUT_LEASE_EVERY - _GATHER_FOR if needs_proof else inf, self._has_news)
                await wait_at_most(max(written_at + WRITE_EVERY - time.monotonic(), _GATHER_FOR), self._is_urgent)
            written_at = time.monotonic()
            if not await self._try_to_store():
                await asyncio.sleep(_GATHER_FOR if self._seen is None and not self._problem else WRITE_EVERY)

    async def flush(self) -> None:
        """Writes for the last time, as the process stops."""
        if self._seen and (self._history.changes != self._stored_changes or self._history.is_anything_held):
            with suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_WAIT):
                    await self._try_to_store()

    @property
    def _namespace(self) -> str:
        return self._history.namespace or self._own_namespace

    async def _try_to_store(self) -> bool:
        """Returns whether all went well. Each new problem is logged once."""
        try:
            if self._seen is None or self._seen.namespace != self._namespace:
                await self._read()
            await self._was_read.wait()
            if self._history.changes or self._history.is_anything_held:
                await self._write()
        except (kube.KubeError, UnreadableHistoryError) as error:
            self._seen = None
            if isinstance(error, kube.KubeError) and kube.has_status(error, HTTPStatus.CONFLICT):
                return False
            if self._problem != (problem := str(error)):
                log.error(
                    "scheduling goes on, but the history in namespace %s is not stored: %s", self._namespace, error
                )
            self._problem = problem
        else:
            if self._problem:
                log.info("the history is stored again")
            self._problem = ""
        self._failing.set(bool(self._problem))
        return not self._problem

    async def _read(self) -> None:
        """Reads the ConfigMap, and has the cluster go on from it unless this process was the last to write it."""
        place = Metadata(self._history.names.current, self._namespace)
        found = await kube.get(self._client, HistoryMap.api, place, HistoryMap)
        try:
            stored = await asyncio.to_thread(found.content) if found else None
        except ValueError as error:
            advice = "It is left as it is. Mend it, or delete it to go on without it"
            raise UnreadableHistoryError(f"cannot read the ConfigMap {place.key}: {error}. {advice}") from error
        self._seen = found.metadata if found else place
        if stored and stored.writer != self._writer:
            self._was_read.clear()
            self._inbox.call_between_cycles(lambda: self._restore(stored))
        else:
            self._was_read.set()

    def _restore(self, stored: Stored) -> None:
        holder, renewed = (self._election and self._election.predecessor) or ("", 0)
        self._history.restore(stored, time.time(), alive_until=renewed if holder == stored.writer else 0)
        self._was_read.set()

    async def _write(self) -> None:
        history, current = self._history, Stored(1, 0, {}, writer=self._writer)
        async with self._between_cycles:
            self._has_news.clear()
            self._is_urgent.clear()
            await in_turns(history.copy_into(current, time.time()))
            changes = (history.changes, history.limit_changes)
        # Each period that has ended is archived before the ConfigMap that has it is replaced.
        if ended := [name for name in current.periods if not periods.is_open(name, current.as_of)]:
            for name in ended:
                await self._create(
                    history.names.of_period(name), Stored(1, current.as_of, {name: current.periods.pop(name)})
                )
                history.usage.periods.pop(name, None)
            await self._delete_old_periods(current.as_of)
        self._seen = await self._replace(current)
        self._stored_changes, self._stored_limit_changes = changes
        if history.namespace is None:
            pointer = {"metadata": {"annotations": {history.names.annotation: self._seen.namespace}}}
            await kube.patch(self._client, Queue.api, Metadata(ROOT_QUEUE), pointer)

    async def _replace(self, stored: Stored) -> Metadata:
        assert self._seen
        if not self._seen.resource_version:
            created = await self._create(self._seen.name, stored)
            assert created
            return created
        data = {DATA_KEY: await asyncio.to_thread(packed_to_fit, stored)}
        changes = {"metadata": {"resourceVersion": self._seen.resource_version}, "binaryData": data}
        return await kube.patch(self._client, HistoryMap.api, self._seen, changes)

    async def _create(self, name: str, stored: Stored) -> Metadata | None:
        """Creates a ConfigMap. That of a period may be there from before a crash, and is then left as it is."""
        metadata = {"name": name, "namespace": self._namespace, "labels": {LABEL: self._history.names.scheduler}}
        document = {"metadata": metadata, "binaryData": {DATA_KEY: await asyncio.to_thread(packed_to_fit, stored)}}
        try:
            return await kube.create(self._client, HistoryMap.api, document)
        except kube.ApiError as error:
            if error.status == HTTPStatus.CONFLICT and name != self._history.names.current:
                return None
            # Without an election, nothing else has created the namespace.
            is_missing = error.status == HTTPStatus.NOT_FOUND
            namespace = {"metadata": {"name": self._namespace}}
            if not (is_missing and await kube.create_unless_there(self._client, Namespace.api, namespace)):
                raise
        return await kube.create(self._client, HistoryMap.api, document)

    async def _delete_old_periods(self, now: float) -> None:
        names = self._history.names
        for each in await kube.list_all(self._client, HistoryMap, self._namespace):
            period = names.period_in(each.metadata)
            if period and not periods.is_kept(period, now):
                await kube.delete(self._client, HistoryMap.api, each.metadata)
